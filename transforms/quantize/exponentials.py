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
from ..nn.defer_softmax import exponent_of, scores_of

STEPS = np.arange(256, dtype=np.float32)  # below a row's largest score, for each entry of the table


def _scaled(
    mask: SSAValue, factor: float, dtype: DType, op: nn.KernelOp, build: Builder
) -> SSAValue:
    """What the type cannot hold becomes its least value."""
    given = nn.Tensor.of(mask)
    tensor = nn.Tensor(given.shape, dtype)
    if (known := constant_of(mask)) is not None:
        with np.errstate(over="ignore"):
            return build.op(nn.Constant(convert(known * np.float32(factor), dtype)), [], tensor)
    terms = Terms()
    terms.convert(terms.input(0, given.dtype), dtype, factor)
    return build.op(nn.Map(terms.expression()), [mask], tensor, nn.Origin(op.origin.nodes))


def _in_own_type(
    op: nn.KernelOp, kernel: nn.Map, build: Builder
) -> tuple[Terms, int, list[SSAValue], float] | None:
    """FP16 or INT8 scores plus any mask: the terms, their result, the operands and their unit."""
    found, terms = scores_of(op), Terms()
    dtype, *types = [nn.Tensor.of(x).dtype for x in found] or [DType.F32]
    if dtype is DType.F32 or DType.I8 in types:
        return None
    places = map(op.inputs.index, found)
    unit, *units = (kernel.sources[k].multiplier if kernel.sources else 1 for k in places)
    x, operands = terms.input(0, dtype), found[:1]
    if types:
        parts = 2 if dtype is DType.I8 else 1  # one INT8 addend cannot hide the largest score
        operands.append(_scaled(found[1], units[0] / unit / parts, dtype, op, build))
        for _ in range(parts):
            x = terms.apply(Primitive.ADD, x, terms.input(1, dtype))
    return terms, x, operands, unit


@rule(nn.Map)
def look_up_powers(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    exponent, codes = exponent_of(kernel.body), np.float32(kernel.result.multiplier)
    is_float32 = all(term.dtype is DType.F32 for term in kernel.body)
    if exponent is None or op.tensor.dtype is not DType.I8 or not is_float32 or codes < 1:
        return None
    if found := _in_own_type(op, kernel, build):
        (terms, x, operands, unit), sources = found, ()
    else:
        terms, operands, unit, sources = Terms(), list(op.inputs), 1, kernel.sources
        places: list[int] = []
        for term in kernel.body[: exponent + 1]:
            places.append(
                terms.add(replace(term, operands=tuple(places[k] for k in term.operands)))
            )
        x = places[-1]
    peak = terms.apply(Primitive.REDUCE_MAX, x)
    if terms[x].dtype is DType.I8:
        step, below = np.float32(unit), terms.apply(Primitive.DISTANCE, peak, x)
    else:
        step = functions.log(np.array(2 * codes)) / STEPS[-2]  # so that the last entry rounds to 0
        below = terms.apply(Primitive.SUB, peak, x)
        below = terms.convert(below, DType.I8, unit / float(step), (0, -128))
    powers = functions.exp(-STEPS * step) * codes
    terms.lookup(below, convert(powers, DType.I8, kernel.result.zero_point))
    typed = nn.Map(terms.expression(), kernel.axis, sources, Rescale())
    return build.op(typed, operands, op.tensor, op.origin)


@dataclass(frozen=True)
class TabulateExponentials(ModulePass):
    """Turns `exp(x - max(x))` with an INT8 result into a table of the distance below the maximum.

    FP16 and INT8 scores stay in their type, with a mask that `nn-defer-softmax` has shifted. The
    distance between INT8 scores is exact. For others, the 256 entries span the distances whose
    exponential does not round to zero, so rounding the distance changes a result by 1.2% at most.
    A row that is all masked gives equal results, as in float32.
    """

    name = "nn-tabulate-exponentials"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, look_up_powers, once=True)
