"""Runs a segment in the `nn` dialect."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.arithmetic import Array, DType
from ..errors import Error

Observer = Callable[[nn.KernelOp, Sequence[Array], Array], Array | None]


def evaluate(op: nn.KernelOp, operands: Sequence[Array]) -> Array:
    tensor = op.tensor
    return _on_grid(op.kernel.evaluate(operands, tensor), tensor)


def _on_grid(values: Array, tensor: nn.Tensor) -> Array:
    """A float32 tensor whose type has a quantization is rounded to that grid."""
    if tensor.dtype is not DType.F32 or (grid := tensor.quantization) is None:
        return values
    scale, zero = np.float32(grid.scale), grid.zero_point
    return np.rint(values / scale).clip(-128 - zero, 127 - zero) * scale


def run_nn(
    segment: func.FuncOp, inputs: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    """The segment's results. `observe` sees each op's operands and result, and may replace it."""
    block = segment.body.block
    values: dict[SSAValue, Array] = {
        argument: _on_grid(x, nn.Tensor.of(argument))
        for argument, x in zip(block.args, inputs, strict=True)
    }
    uses_left = Counter(operand for op in block.ops for operand in op.operands)
    for op in block.ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, func.ReturnOp):
            return operands
        if not isinstance(op, nn.KernelOp):
            raise Error(f"{op.name} has no interpreter; lower it to nn ops first")
        values[op.result] = evaluate(op, operands)
        if observe and (replaced := observe(op, operands, values[op.result])) is not None:
            values[op.result] = replaced
        for operand in op.operands:
            uses_left[operand] -= 1
            if not uses_left[operand]:
                del values[operand]
    return []
