"""Turns what `--calib` names, samples or a table, into a calibration."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects.arithmetic import DType
from ...dialects.calibration import Calibration, Scheme
from ...dialects.expressions import roughly
from ...dialects.nn import constraints_of
from ...errors import Error
from ...progress import track
from ...samples import Data, Samples, load_samples
from ...simulator.bands import Band
from ...simulator.interpreter import manifest_for, segments_of
from ...simulator.steps import run_stream
from ...transforms.quantize.graph import describe, require_nodes, tensor_names
from ...transforms.quantize.quantize import quantized_copy
from ...transforms.quantize.storage import given_storage
from ...transforms.quantize.width import FP16_MAX, overflows_fp16
from .digest import is_digest_of
from .earlier import OtherModel, tables_in
from .finite import warn_of_culprit
from .learning import learn
from .mixed import calibrate_mixed
from .options import QuantizationOptions
from .passes import Ranked
from .rescue import Check, unfit_for_int8
from .running import Runner
from .screening import screened


def read(module: ModuleOp, calib: Data | Calibration) -> Samples | Calibration:
    if tables := tables_in(calib):
        from .table import load_table

        table = load_table(path := tables[0])
        if isinstance(calib, list | tuple) and len(calib) > 1:
            raise Error(
                f"{path}: a table cannot be combined with samples or another; give it alone"
            )
        if not is_digest_of(table.model, module):
            backend = constraints_of(module).backend
            flag = "" if backend == "edge" else f" --backend {backend}"
            raise OtherModel(
                f"{path}: was made for another model; "
                f"run npuc calibrate{flag} on this one, with the same flags"
            )
        return table
    if not isinstance(calib, Calibration):
        return _samples(module, calib)
    if not is_digest_of(calib.model, module):
        raise Error("the calibration was made for another model")
    return calib


def _samples(module: ModuleOp, calib: Data) -> Samples:
    """Samples that lack the model's states are one stream, and get those of the float model."""
    manifest = manifest_for(module)
    samples = load_samples(calib, manifest, may_hold_states=True)
    if not samples.lacks_states:
        return samples
    with roughly(), np.errstate(all="ignore"):
        stream = run_stream(manifest, segments_of(module), track(samples, "Running the stream"))
        return samples.with_states([manifest.first_states(), *map(manifest.states_after, stream)])


def from_samples(
    module: ModuleOp,
    samples: Samples,
    mixed: bool,
    options: QuantizationOptions,
    keep: Callable[[ModuleOp], None],
) -> Calibration:
    demanded = constraints_of(module).scheme
    scheme = Scheme(
        options.per_tensor or demanded.per_tensor, options.symmetric or demanded.symmetric
    )

    passes = screened(module, samples, options.keep_strays)
    check = Check(module, passes)

    def learn_from(some: Ranked) -> Calibration:
        keep = check.keep if some is passes else None
        found = learn(module, some, scheme, options.calibrator, keep)
        return _pinned(replace(found, fp16=tuple(unfit_for_int8(module))), options)

    if mixed:
        found = calibrate_mixed(module, passes, learn_from, options.goal_db, options.int8)
    else:
        found = learn_from(passes)
    if options.goal_db is not None:  # it has been met, or warned of
        return found
    quantized = quantized_copy(module, found)
    if (rescued := check.rescued(found, quantized, options.int8)) is found:
        keep(quantized)
    return rescued


def from_table(
    module: ModuleOp, table: Calibration, mixed: bool, options: QuantizationOptions
) -> Calibration:
    require_nodes(module, table.fp16)
    if mixed and (options.goal_db is not None or not (table.fp16 or options.fp16)):
        raise Error(
            "mixed precision measures accuracy on samples: give them to --calib, "
            "or make the table with npuc calibrate --precision mixed"
        )
    scheme = table.scheme
    if options.per_tensor > scheme.per_tensor or options.symmetric > scheme.symmetric:
        raise Error("the calibration table has another scheme; give the options to npuc calibrate")
    if options.calibrator != QuantizationOptions().calibrator:
        warnings.warn("--calibrator has no effect on the ranges of a table", stacklevel=1)
    if options.keep_strays:
        warnings.warn("--keep-strays has no effect on the ranges of a table", stacklevel=1)
    return _pinned(table, options)


def _pinned(calibration: Calibration, options: QuantizationOptions) -> Calibration:
    nodes = dict.fromkeys((*calibration.fp16, *options.fp16))
    return replace(calibration, fp16=tuple(node for node in nodes if node not in options.int8))


def require_fp16_range(module: ModuleOp, samples: Samples) -> None:
    dtypes, names = given_storage(module, keep_grids=False).dtypes, tensor_names(module)

    def see(value: SSAValue, band: Band) -> None:
        if dtypes[value] is DType.F16 and overflows_fp16(values := band.values):
            raise Error(
                f"{describe(value.owner)} overflows FP16: {names[value]!r} reaches "
                f"{np.abs(values[np.isfinite(values)]).max():.3g}, beyond {FP16_MAX:.0f}; "
                "use --precision int8 or mixed, which scale it"
            )

    runner, check = Runner(module), Check(module, samples)
    for index, inputs in enumerate(track(samples, "Checking FP16's range", len(samples))):
        check.keep(index, outcome := runner.run(inputs, see))
        if not outcome.is_finite:
            warn_of_culprit(module, inputs)
    check.warn_if_ruined(None, check.sqnr_db(None))
