"""Takes a softmax's exponentials from a table."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import functions, nn
from ...dialects.arithmetic import DType, Rescale, convert
from ...dialects.expressions import Primitive
from ...dialects.nn.rewriting import Builder, apply_rules, constant_of, rule
from ...dialects.terms import Terms
from ..nn.defer_softmax import exponent_of, is_levelled

STEPS = np.arange(256, dtype=np.float32)  # below a row's largest score, for each entry of the table


def _in_fp16(
    op: nn.KernelOp, kernel: nn.Map, exponent: int, build: Builder
) -> tuple[Terms, int, list[SSAValue], float] | None:
    """FP16 scores plus any levelled mask: the terms, their result, the operands and their unit."""
    top, terms = kernel.body[exponent], Terms()
    leaves = [kernel.body[k] for k in top.operands] if top.primitive is Primitive.ADD else [top]
    if any(leaf.primitive is not Primitive.INPUT for leaf in leaves):
        return None
    places = sorted((int(x.value) for x in leaves), key=lambda k: -nn.Tensor.of(op.inputs[k]).size)
    scores, *masks = operands = [op.inputs[k] for k in places]
    unit, *units = (kernel.sources[k].multiplier if kernel.sources else 1 for k in places)
    types = [nn.Tensor.of(x).dtype for x in operands]
    if types[0] is not DType.F16 or DType.I8 in types or not all(map(is_levelled, masks)):
        return None
    x = terms.input(0, DType.F16)
    for mask in masks:  # what FP16 cannot hold becomes minus infinity
        if (known := constant_of(mask)) is None:
            own = terms.convert(terms.input(1, types[1]), DType.F16, units[0] / unit)
        else:
            with np.errstate(over="ignore"):
                half = (known * np.float32(units[0] / unit)).astype(np.float16)
            tensor = nn.Tensor(half.shape, DType.F16)
            operands, own = (
                [scores, build.op(nn.Constant(half), [], tensor)],
                terms.input(1, DType.F16),
            )
        x = terms.apply(Primitive.ADD, x, own)
    return terms, x, operands, unit


@rule(nn.Map)
def look_up_powers(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    exponent, codes = exponent_of(kernel.body), np.float32(kernel.result.multiplier)
    is_float32 = all(term.dtype is DType.F32 for term in kernel.body)
    if exponent is None or op.tensor.dtype is not DType.I8 or not is_float32 or codes < 1:
        return None
    if found := _in_fp16(op, kernel, exponent, build):
        (terms, x, operands, unit), sources = found, ()
    else:
        terms, operands, unit, sources = Terms(), list(op.inputs), 1, kernel.sources
        places: list[int] = []
        for term in kernel.body[: exponent + 1]:
            places.append(
                terms.add(replace(term, operands=tuple(places[k] for k in term.operands)))
            )
        x = places[-1]
    step = functions.log(np.array(2 * codes)) / STEPS[-2]  # so that the last entry rounds to 0
    table = convert(functions.exp(-STEPS * step) * codes, DType.I8, kernel.result.zero_point)
    below = terms.apply(Primitive.SUB, terms.apply(Primitive.REDUCE_MAX, x), x)
    terms.lookup(terms.convert(below, DType.I8, unit / float(step), (0, -128)), table)
    typed = nn.Map(terms.expression(), kernel.axis, sources, Rescale())
    return build.op(typed, operands, op.tensor, op.origin)


@dataclass(frozen=True)
class TabulateExponentials(ModulePass):
    """Turns `exp(x - max(x))` with an INT8 result into a table of the distance below the maximum.

    The 256 entries span the distances whose exponential does not round to zero, so rounding the
    distance changes a result by 1.2% at most. FP16 scores stay in FP16, with a mask that
    `nn-defer-softmax` has shifted. A row that is all masked gives equal results, as in float32.
    """

    name = "nn-tabulate-exponentials"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, look_up_powers, once=True)
