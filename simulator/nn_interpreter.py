"""Runs a segment in the `nn` dialect."""

from collections import Counter
from collections.abc import Callable, Sequence

from xdsl.dialects import func
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..errors import Error

Observer = Callable[[nn.KernelOp, Sequence[Array], Array], None]


def run_nn(
    segment: func.FuncOp, inputs: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    """The segment's results. `observe` sees each op with its operands and result."""
    block = segment.body.block
    values: dict[SSAValue, Array] = dict(zip(block.args, inputs, strict=True))
    uses_left = Counter(operand for op in block.ops for operand in op.operands)
    for op in block.ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, func.ReturnOp):
            return operands
        if not isinstance(op, nn.KernelOp):
            raise Error(f"{op.name} has no interpreter; lower it to nn ops first")
        values[op.result] = op.kernel.evaluate(operands, op.tensor)
        if observe:
            observe(op, operands, values[op.result])
        for operand in op.operands:
            uses_left[operand] -= 1
            if not uses_left[operand]:
                del values[operand]
    return []
