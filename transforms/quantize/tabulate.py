"""Turns functions of one INT8 tensor into tables."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.nn.rewriting import POINTWISE, Builder, apply_rules, producer, rule

CODES = np.arange(-128, 128, dtype=np.int8)


def _as_table(value: SSAValue) -> tuple[SSAValue, Array]:
    """A tensor, and the table that makes `value` of it."""
    op = producer(value, nn.Lookup)
    if op and isinstance(op.kernel, nn.Lookup):
        return op.inputs[0], op.kernel.table
    return value, CODES


@rule(*POINTWISE)
def to_one_table(op: nn.KernelOp, kernel: nn.Kernel, builder: Builder) -> SSAValue | None:
    earlier = [found for value in op.inputs if (found := producer(value, nn.Lookup))]
    is_map = isinstance(kernel, nn.Custom) or (isinstance(kernel, nn.Map) and kernel.axis is None)
    if not is_map and not (isinstance(kernel, nn.Lookup) and earlier):
        return None
    sources, tables = zip(*map(_as_table, op.inputs), strict=True)
    if len(set(sources)) > 1 or {op.tensor.dtype, nn.Tensor.of(sources[0]).dtype} != {DType.I8}:
        return None
    table = kernel.evaluate(tables, nn.Tensor(CODES.shape, DType.I8))
    origin = nn.Origin.fused([*(found.origin for found in earlier), op.origin])
    return builder.op(nn.Lookup(table), sources[:1], op.tensor, origin)


@dataclass(frozen=True)
class Tabulate(ModulePass):
    """Turns the element-wise ops between one INT8 tensor and another into one table.

    That covers a chain, and branches that meet again, as in `x * sigmoid(x)`. No value changes.
    """

    name = "nn-tabulate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, to_one_table)
