"""The `nn-tabulate` pass."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType, look_up
from ..nn.rewriting import Builder, apply_rules, producer, rule
from .graph import is_one_input_chain

CODES = np.arange(-128, 128, dtype=np.int8)


@rule(nn.Map)
def map_to_lookup(op: nn.KernelOp, kernel: nn.Map, builder: Builder) -> SSAValue | None:
    dtypes = {op.tensor.dtype, nn.Tensor.of(op.inputs[0]).dtype}
    if not is_one_input_chain(op) or dtypes != {DType.I8}:
        return None
    table = kernel.evaluate([CODES] * len(op.inputs), nn.Tensor(CODES.shape, DType.I8))
    return builder.op(nn.Lookup(table), op.inputs[:1], op.tensor, op.origin)


@rule(nn.Lookup)
def compose_lookups(op: nn.KernelOp, kernel: nn.Lookup, builder: Builder) -> SSAValue | None:
    first = producer(op.inputs[0], nn.Lookup)
    if not first or not isinstance(first.kernel, nn.Lookup):
        return None
    both = nn.Lookup(look_up(kernel.table, first.kernel.table))
    return builder.op(both, first.inputs, op.tensor, nn.Origin.fused([first.origin, op.origin]))


@dataclass(frozen=True)
class Tabulate(ModulePass):
    """Turns each chain of one-input maps from INT8 to INT8 into one table. No value changes."""

    name = "nn-tabulate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, map_to_lookup, compose_lookups)
