"""Takes a softmax's exponentials from a table."""

from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import functions, nn
from ...dialects.arithmetic import FP16_HOLDS, DType, Rescale, WriteBack, convert, multiplier
from ...dialects.expressions import Primitive
from ...dialects.nn.rewriting import (
    Builder,
    apply_rules,
    constant_of,
    kernel_of,
    producer,
    rule,
    shape_of,
)
from ...dialects.terms import Terms
from ..nn.defer_softmax import exponent_of, scores_of

STEPS = np.arange(256, dtype=np.float32)  # below a row's largest score, for each entry of the table


def _in_fp16(mask: SSAValue, op: nn.KernelOp, build: Builder) -> SSAValue:
    """What FP16 cannot hold becomes minus infinity: by choice, since an overflow is reported."""
    given = nn.Tensor.of(mask)
    tensor = nn.Tensor(given.shape, DType.F16)
    if given.dtype is DType.F16:
        return mask
    if (known := constant_of(mask)) is not None:
        return build.op(nn.Constant(convert(known, DType.F16)), [], tensor)
    terms = Terms()
    x = terms.input(0)
    is_beyond = terms.apply(Primitive.LESS, x, terms.constant(-FP16_HOLDS[1]))
    terms.convert(terms.apply(Primitive.SELECT, is_beyond, terms.constant(-inf), x), DType.F16)
    return build.op(nn.Map(terms.expression()), [mask], tensor, nn.Origin(op.origin.nodes))


def _narrow_scores(
    op: nn.KernelOp, kernel: nn.Map, build: Builder, halves: dict[SSAValue, SSAValue]
) -> tuple[SSAValue, float] | None:
    """FP16 or INT8 scores, to which their product has added any mask; and their unit."""
    if not (found := scores_of(op)) or nn.Tensor.of(found[0]).dtype is DType.F32:
        return None
    scores, *masks = found
    places = map(op.inputs.index, found)
    unit, *units = (kernel.sources[k].multiplier if kernel.sources else 1 for k in places)
    if not masks:
        return scores, unit
    source, product, mask = producer(scores, nn.MatMul), kernel_of(scores, nn.MatMul), masks[0]
    is_bare = product and product.write_back == WriteBack(zero_point=product.write_back.zero_point)
    fits = nn.Tensor.of(mask).dtype is not DType.I8 and shape_of(mask)[3] == shape_of(scores)[3]
    if not (source and product and is_bare and fits and scores.has_one_use()):
        return None
    if mask not in halves:
        halves[mask] = _in_fp16(mask, op, build)
    steps = replace(product.write_back, residual=Rescale(multiplier(units[0] / unit)))
    masked, origin = replace(product, write_back=steps), replace(source.origin, tensor="")
    return build.op(masked, [*source.inputs, halves[mask]], source.tensor, origin), unit


def _look_up_powers(
    halves: dict[SSAValue, SSAValue], op: nn.KernelOp, kernel: nn.Map, build: Builder
) -> SSAValue | None:
    """`halves` are the FP16 forms of the masks so far."""
    exponent, codes = exponent_of(kernel.body), np.float32(kernel.result.multiplier)
    is_float32 = all(term.dtype is DType.F32 for term in kernel.body)
    if exponent is None or op.tensor.dtype is not DType.I8 or not is_float32 or codes < 1:
        return None
    terms, operands, unit, sources = Terms(), list(op.inputs), 1, kernel.sources
    if found := _narrow_scores(op, kernel, build, halves):
        (*operands, unit), sources = found, ()
        x = terms.input(0, nn.Tensor.of(operands[0]).dtype)
    else:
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

    FP16 and INT8 scores stay in their type. A mask that `nn-defer-softmax` has shifted becomes the
    residual of their product. The distance between INT8 scores is exact. For others, the 256
    entries span the distances whose exponential does not round to zero, so rounding the distance
    changes a result by 1.2% at most. A row that is all masked gives equal results.
    """

    name = "nn-tabulate-exponentials"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, rule(nn.Map)(partial(_look_up_powers, {})), once=True)
