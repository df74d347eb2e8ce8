"""Keeps an output's narrow parts from being rounded to the scale of its wide ones."""

import warnings
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.locations import describe
from ...dialects.nn.rewriting import REARRANGING, Builder, producer
from ..nn.ports import boundaries
from .encoding import Encoding
from .graph import computing_readers
from .kernels import IDENTITY, conversion

RUINOUS = 16  # the ratio of two scales at which the finer part keeps half of its bits


def may_be_widened(value: SSAValue) -> bool:
    return not (nn.constraints_of(value).fp16 or computing_readers(value))


def _move(value: SSAValue) -> nn.KernelOp | None:
    """The op that makes `value`, if all its values are those of its operands."""
    op = producer(value, *REARRANGING)
    return None if op and isinstance(op.kernel, nn.Move) and not op.kernel.covers(op.tensor) else op


def _unrounded(value: SSAValue) -> SSAValue:
    op = value.owner
    return op.inputs[0] if isinstance(op, nn.MapOp) and op.kernel.body == IDENTITY else value


def _scale(value: SSAValue) -> float:
    return nn.Tensor.of(value).rescale.multiplier


def _ruinous_join(result: SSAValue) -> nn.KernelOp | None:
    pending = [result]
    for value in pending:
        if op := _move(value):
            if any(_scale(_unrounded(x)) * RUINOUS < _scale(result) for x in op.inputs):
                return op
            pending += [x for x in op.inputs if x not in pending]
    return None


def _in_float32(value: SSAValue, build: Builder, made: dict[SSAValue, SSAValue]) -> SSAValue:
    if value not in made:
        tensor = replace(nn.Tensor.of(value), dtype=DType.F32, quantization=None)
        if op := _move(value):
            operands = [_in_float32(x, build, made) for x in op.inputs]
            made[value] = build.op(op.kernel, operands, tensor, replace(op.origin, tensor=""))
        else:
            source = _unrounded(value)
            codes = Encoding(DType.I8, nn.Tensor.of(source).quantization)
            made[value] = build.op(conversion(codes, Encoding(DType.F32)), [source], tensor)
    return made[value]


@dataclass(frozen=True)
class WidenOutputs(ModulePass):
    """For a back end without FP16, joins the parts of an output in float32 if one scale ruins some.

    That is where a part is requantized to a scale 16 times its own, as a detector's scores are
    beside boxes in pixels. Each part then leaves INT8 on its own grid. Under `native_io` the output
    must stay INT8, so the pass warns instead.
    """

    name = "nn-widen-outputs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        allowed = nn.constraints_of(op)
        for boundary in () if allowed.fp16 else boundaries(op):
            for index, result in enumerate(boundary.exit.operands):
                if (join := _ruinous_join(result)) and allowed.native_io:
                    warnings.warn(
                        f"{describe(join)} joins parts of an output whose ranges differ over "
                        f"{RUINOUS} times, and one INT8 scale ruins the narrow ones; name the "
                        "parts with --outputs, or drop --native-io",
                        stacklevel=1,
                    )
                elif join:
                    build = Builder(PatternRewriter(boundary.exit))
                    boundary.set_result(index, _in_float32(result, build, {}))
