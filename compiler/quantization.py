"""Decides a model's precision, calibrates it if it needs that, and quantizes it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..dialects.calibration import Calibration, calibration_of, set_calibration
from ..dialects.module import QUANTIZED_WEIGHTS
from ..dialects.nn import constraints_of
from ..dialects.nn.rewriting import watching_pins
from ..errors import Error
from ..samples import Data
from ..transforms.quantize import Quantize
from ..transforms.quantize.graph import describe, is_quantized, kernel_ops, require_nodes
from ..transforms.quantize.quantize import Lowering, Recipe
from .calibration.options import QuantizationOptions, check_options

__all__ = ["QuantizationOptions", "Uncalibrated", "calibrate", "is_quantized", "quantize"]


class Uncalibrated(Error):
    """INT8 is wanted, and nothing gives the ranges."""


def quantize(
    module: ModuleOp,
    precision: str | None = None,
    calib: Data | Calibration | None = None,
    options: QuantizationOptions = QuantizationOptions(),
    single: Callable[[], ModuleOp] | None = None,
) -> None:
    """Takes an optimized float32 module to INT8 and FP16. `calib` is samples or a table."""
    checked: list[ModuleOp] = []
    if calibration := calibrate(module, precision, calib, options, single, checked.append):
        set_calibration(module, calibration)
    with watching_pins(module):
        if checked:
            module.attributes = checked[0].attributes
            module.body.erase_block(module.body.block)
            checked[0].body.move_blocks(module.body)
        else:
            Quantize(fp16=precision == "fp16").apply(Context(), module)


def calibrate(
    module: ModuleOp,
    precision: str | None = None,
    calib: Data | Calibration | None = None,
    options: QuantizationOptions = QuantizationOptions(),
    single: Callable[[], ModuleOp] | None = None,
    keep: Callable[[ModuleOp], None] = lambda quantized: None,
) -> Calibration | None:
    """All that quantization needs from data, or None if it needs nothing. The module is kept.

    `single` gives the same model without its batch. Calibrating that one keeps the batch from
    changing any result. `keep` gets a copy quantized by the result, if checking has made one.
    """
    check_options(precision, options)
    _check_pins(module, options)
    allowed = constraints_of(module)
    if not allowed.fp16 and (precision in ("fp16", "mixed") or options.fp16):
        raise Error(f"the {allowed.backend} back end has no FP16; drop --precision and --fp16")
    if allowed.native_io and precision == "fp16":
        raise Error("--native-io needs the scales of INT8; drop it, or --precision fp16")
    source = module.attributes.get("nn.source_precision", StringAttr("float32"))
    if source == StringAttr("quantized") and precision != "fp16":
        if precision == "mixed" or options != QuantizationOptions():
            raise Error("the model is quantized already and keeps its own scales; drop the options")
        if calib is not None:
            warnings.warn("the model is quantized already, so --calib has no effect", stacklevel=1)
        return None
    may_be_fp16 = allowed.fp16 and not allowed.native_io
    is_fp16 = precision is None and source == StringAttr("float16")
    wants_fp16 = precision == "fp16" or (is_fp16 and may_be_fp16)
    if calib is None and (calib := calibration_of(module)) is None:
        if wants_fp16 or (may_be_fp16 and not kernel_ops(module)):
            return None
        is_plain = precision != "mixed" and options == QuantizationOptions()
        if is_plain and may_be_fp16 and QUANTIZED_WEIGHTS in module.attributes:
            message = "the model quantizes only its weights, so it runs in FP16; INT8 needs --calib"
            warnings.warn(message, stacklevel=1)
            return None
        raise Uncalibrated(
            "INT8 needs calibration: give --calib some typical inputs or a table"
            + ", or use --precision fp16" * may_be_fp16
        )
    from .calibration import (  # with the interpreters, which other compiles never load
        digest,
        sources,
    )

    given, mixed = sources.read(module, calib), precision == "mixed"
    if isinstance(given, Calibration):
        return None if precision == "fp16" else sources.from_table(module, given, mixed, options)
    if wants_fp16:
        sources.require_fp16_range(module, given)
        return None
    if single and (found := calibrate(single(), precision, calib, options)):
        found = replace(found, model=digest.model_digest(module))
        with suppress(Error):  # unless batching has changed the layers
            Lowering(module, Recipe(calibration=found))
            return found
    return sources.from_samples(module, given, mixed, options, keep)


def _check_pins(module: ModuleOp, options: QuantizationOptions) -> None:
    if not (pinned := (*options.fp16, *options.int8)):
        return
    require_nodes(module, pinned)
    for op in kernel_ops(module):
        if all(set(op.origin.nodes) & set(pins) for pins in (options.fp16, options.int8)):
            raise Error(f"the layer of {describe(op)} is pinned to both INT8 and FP16")
