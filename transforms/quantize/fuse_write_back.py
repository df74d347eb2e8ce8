"""Moves tables and residual additions onto the write-back path of INT8 products."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale, WriteBack, convert, look_up, multiplier
from ...dialects.expressions import Primitive
from ...dialects.nn.rewriting import Builder, apply_rules, rule
from .tabulate import CODES

NO_CLAMP = WriteBack().clamp


def _private_product(value: SSAValue) -> tuple[nn.KernelOp, nn.Product] | None:
    """The matrix product that makes the INT8 `value` for a single reader."""
    op = value.owner
    if isinstance(op, nn.KernelOp) and isinstance(op.kernel, nn.Product) and value.has_one_use():
        return (op, op.kernel) if op.tensor.dtype is DType.I8 else None
    return None


def _ending_in(kernel: nn.Product, table: Array) -> nn.Product:
    """`kernel`, with `table` as its last step, or a clamp that does the same."""
    low, high = int(table[0]), int(table[-1])
    if low <= high and np.array_equal(table, CODES.clip(low, high)):
        clamp = (low if low > -128 else -inf, high if high < 127 else inf)
        return replace(kernel, write_back=replace(kernel.write_back, clamp=clamp), table=None)
    return replace(kernel, write_back=replace(kernel.write_back, clamp=NO_CLAMP), table=table)


def _clamped_sum(kernel: nn.Map) -> tuple[float, float] | None:
    """The limits of a map that adds its two operands and clamps the sum."""
    body, low, high = kernel.body, -inf, inf
    term = body[-1]
    while term.primitive in (Primitive.MIN, Primitive.MAX):
        inner, limit = sorted(
            (body[k] for k in term.operands), key=lambda t: t.primitive is Primitive.CONSTANT
        )
        if limit.primitive is not Primitive.CONSTANT:
            return None
        bound = min(max(limit.value, low), high)
        low, high = (bound, high) if term.primitive is Primitive.MAX else (low, bound)
        term = inner
    addends = {(body[k].primitive, body[k].value) for k in term.operands}
    is_sum = term.primitive is Primitive.ADD and addends == {(Primitive.INPUT, k) for k in (0, 1)}
    return (low, high) if is_sum else None


@rule(nn.Lookup)
def fuse_table(op: nn.KernelOp, lookup: nn.Lookup, builder: Builder) -> SSAValue | None:
    if not (found := _private_product(op.inputs[0])):
        return None
    producer, kernel = found
    clamped = CODES.astype(float).clip(*kernel.write_back.clamp).astype(np.int8)
    table = look_up(lookup.table, clamped if kernel.table is None else kernel.table)
    origin = nn.Origin.fused([producer.origin, op.origin])
    if kernel.table is None:
        kernel = replace(kernel, table_scale=producer.tensor.rescale.multiplier)
    return builder.op(_ending_in(kernel, table), producer.inputs, op.tensor, origin)


@rule(nn.Map)
def fuse_rounded_residual(op: nn.KernelOp, add: nn.Map, builder: Builder) -> SSAValue | None:
    types = [nn.Tensor.of(value) for value in (*op.inputs, op.result)]
    if [(t.shape, t.dtype) for t in types] != [(op.tensor.shape, DType.I8)] * 3:
        return None
    candidates = [
        (index, *found)
        for index, source in enumerate(add.sources)
        if (found := _private_product(op.inputs[index]))
        and found[1].table is None
        and found[1].write_back == WriteBack(zero_point=source.zero_point)
    ]
    if not candidates or not (limits := _clamped_sum(add)):
        return None
    # Of two products the later takes the sum, since its residual is ready by then.
    index, producer, kernel = candidates[candidates[0][1].is_before_in_block(candidates[-1][1])]
    rounded, residual = (
        Rescale(multiplier(source.multiplier * add.result.multiplier), source.zero_point)
        for source in (add.sources[index], add.sources[1 - index])
    )
    zero = add.result.zero_point
    low, high = convert(np.array(limits) * add.result.multiplier, DType.I8, zero)
    kernel = replace(kernel, write_back=WriteBack(rounded, residual, zero))
    inputs = [*producer.inputs, op.inputs[1 - index]]
    origin = nn.Origin.fused([producer.origin, op.origin])
    return builder.op(_ending_in(kernel, CODES.clip(low, high)), inputs, op.tensor, origin)


@dataclass(frozen=True)
class FuseWriteBack(ModulePass):
    """Moves tables and residual additions onto the write-back path of an INT8 matrix product.

    A table changes no value. A sum keeps the rounding of the product before it, as a
    pre-quantized model demands, and is then made in fixed point.
    """

    name = "nn-fuse-write-back"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        allowed = nn.constraints_of(op)
        apply_rules(op, *[fuse_table] * allowed.table, *[fuse_rounded_residual] * allowed.residual)
