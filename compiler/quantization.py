"""Decides a model's precision, calibrates it if it needs that, and quantizes it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue

from ..dialects.arithmetic import Array, DType
from ..dialects.calibration import Calibration, Scheme, calibration_of, set_calibration
from ..dialects.module import target_of
from ..errors import Error
from ..progress import track
from ..runtime.samples import SUFFIXES, Data, Samples, load_samples
from ..simulator.interpreter import manifest_for
from ..transforms.quantize import Quantize
from ..transforms.quantize.graph import describe, is_quantized, kernel_ops, tensor_names
from ..transforms.quantize.quantize import Lowering, Recipe, demanded_scheme
from ..transforms.quantize.storage import FP16_MAX, given_storage, overflows_fp16
from .calibration.learning import Passes, learn, model_digest
from .calibration.ranges import CALIBRATORS
from .calibration.statistics import observe
from .mixed import choose_fp16_nodes

__all__ = ["QuantizationOptions", "calibrate", "is_quantized", "quantize"]

PRECISIONS = ("int8", "fp16", "mixed")


@dataclass(frozen=True)
class QuantizationOptions:
    """How a float model goes to INT8.

    `per_tensor` weights and `symmetric` activations also apply when the target demands them.
    The layers of the ONNX nodes in `fp16` stay in FP16. Mixed precision never moves those in
    `int8`, and aims for a signal-to-noise ratio of `goal_db` at the worst output.
    """

    calibrator: str = "auto"
    per_tensor: bool = False
    symmetric: bool = False
    fp16: tuple[str, ...] = ()
    int8: tuple[str, ...] = ()
    goal_db: float | None = None


def quantize(
    module: ModuleOp,
    precision: str | None = None,
    calib: Data | Calibration | None = None,
    options: QuantizationOptions = QuantizationOptions(),
    single: Callable[[], ModuleOp] | None = None,
) -> None:
    """Takes an optimized float32 module to INT8 and FP16. `calib` is samples or a table."""
    if calibration := calibrate(module, precision, calib, options, single):
        set_calibration(module, calibration)
    Quantize(fp16=precision == "fp16").apply(Context(), module)


def calibrate(
    module: ModuleOp,
    precision: str | None = None,
    calib: Data | Calibration | None = None,
    options: QuantizationOptions = QuantizationOptions(),
    single: Callable[[], ModuleOp] | None = None,
) -> Calibration | None:
    """All that quantization needs from data, or None if it needs nothing. The module is kept.

    `single` gives the same model without its batch. Calibrating that one keeps the batch from
    changing any result.
    """
    _check_options(module, precision, options)
    source = module.attributes.get("nn.source_precision", StringAttr("float32"))
    if source == StringAttr("quantized") and precision != "fp16":
        if precision == "mixed" or options != QuantizationOptions():
            raise Error("the model is quantized already and keeps its own scales; drop the options")
        return None
    given = _read(module, calib)
    if precision == "fp16" or (precision is None and source == StringAttr("float16")):
        if isinstance(given, Samples):
            _require_fp16_range(module, given)
        return None
    if not kernel_ops(module) and given is None:
        return None
    if given is None:
        raise Error(
            "INT8 needs calibration: give --calib some typical inputs or a table, "
            "or use --precision fp16"
        )
    demanded = demanded_scheme(target_of(module))
    scheme = Scheme(
        options.per_tensor or demanded.per_tensor, options.symmetric or demanded.symmetric
    )
    if isinstance(given, Calibration):
        _check_table(module, given, precision, options)
        return _pinned(given, options)
    if single and (found := calibrate(single(), precision, calib, options)):
        found = replace(found, model=model_digest(module))
        with suppress(Error):  # unless batching has changed the layers
            Lowering(module, Recipe(calibration=found))
            return found

    def learn_from(passes: Passes) -> Calibration:
        return _pinned(learn(module, passes, scheme, options.calibrator), options)

    if precision != "mixed":
        return learn_from(given)
    fp16 = choose_fp16_nodes(module, given, learn_from, options.goal_db, options.int8)
    return replace(learn_from(given), fp16=fp16)


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in SUFFIXES


def _read(module: ModuleOp, calib: Data | Calibration | None) -> Samples | Calibration | None:
    if calib is None:
        return calibration_of(module)
    if isinstance(calib, str | PathLike) and _is_table(Path(calib)):
        from .calibration.table import load_table

        table = load_table(Path(calib))
        if table.model != model_digest(module):
            raise Error(f"{calib}: was made for another model; run npuc calibrate on this one")
        return table
    if not isinstance(calib, Calibration):
        return load_samples(calib, manifest_for(module))
    if calib.model != model_digest(module):
        raise Error("the calibration was made for another model")
    return calib


def _check_options(module: ModuleOp, precision: str | None, options: QuantizationOptions) -> None:
    if precision not in (None, *PRECISIONS):
        raise Error(f"no precision is called {precision!r}; use {', '.join(PRECISIONS)}")
    if options.calibrator not in CALIBRATORS:
        raise Error(f"no calibrator is called {options.calibrator!r}; use {', '.join(CALIBRATORS)}")
    if options.goal_db is not None and (precision != "mixed" or not np.isfinite(options.goal_db)):
        raise Error("--goal takes a number of decibels, and needs --precision mixed")
    if options.int8 and precision == "fp16":
        raise Error("--int8 needs --precision mixed")
    _require_nodes(module, (*options.fp16, *options.int8))
    for op in kernel_ops(module):
        if all(set(op.origin.nodes) & set(pins) for pins in (options.fp16, options.int8)):
            raise Error(f"the layer of {describe(op)} is pinned to both INT8 and FP16")


def _require_nodes(module: ModuleOp, nodes: tuple[str, ...]) -> None:
    known = {node for op in kernel_ops(module) for node in op.origin.nodes}
    for node in nodes:
        if node not in known:
            raise Error(f"no layer on the NPU has a node {node!r}; npuc profile lists them")


def _check_table(
    module: ModuleOp, table: Calibration, precision: str | None, options: QuantizationOptions
) -> None:
    _require_nodes(module, table.fp16)
    if precision == "mixed" and (options.goal_db is not None or not (table.fp16 or options.fp16)):
        raise Error(
            "mixed precision measures accuracy on samples: give them to --calib, "
            "or make the table with npuc calibrate --precision mixed"
        )
    scheme = table.scheme
    if options.per_tensor > scheme.per_tensor or options.symmetric > scheme.symmetric:
        raise Error("the calibration table has another scheme; give the options to npuc calibrate")
    if options.calibrator != QuantizationOptions().calibrator:
        warnings.warn("--calibrator has no effect on the ranges of a table", stacklevel=1)


def _pinned(calibration: Calibration, options: QuantizationOptions) -> Calibration:
    nodes = dict.fromkeys((*calibration.fp16, *options.fp16))
    return replace(calibration, fp16=tuple(node for node in nodes if node not in options.int8))


def _require_fp16_range(module: ModuleOp, samples: Samples) -> None:
    dtypes, names = given_storage(module, keep_grids=False).dtypes, tensor_names(module)

    def see(value: SSAValue, values: Array) -> None:
        if dtypes[value] is DType.F16 and overflows_fp16(values):
            raise Error(
                f"{describe(value.owner)} overflows FP16: {names[value]!r} reaches "
                f"{np.abs(values[np.isfinite(values)]).max():.3g}, beyond {FP16_MAX:.0f}; "
                "use --precision int8 or mixed, which scale it"
            )

    for inputs in track(samples, "Checking FP16's range", len(samples)):
        observe(module, inputs, see)
