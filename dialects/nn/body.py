"""The body of `nn.map`: a region of `arith` and `math` ops, to and from a list of terms."""

from functools import cache, lru_cache
from math import copysign
from typing import Any, cast

from xdsl.dialects.builtin import FloatAttr, f32
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ..expressions import REDUCTIONS, Expression, Primitive, Term
from ..records import RecordAttr
from ..syntax import ClauseOp, plain
from .tensors import require

FOLDING = {combine: reduction for reduction, combine in REDUCTIONS.items()}


@irdl_attr_definition
class PrimitiveAttr(RecordAttr[Primitive]):
    name = "nn.primitive"
    record_type = Primitive


@irdl_op_definition
class ReduceOp(ClauseOp):
    """In a map's body, combines a value along the map's `axis`, `by` add, max or min."""

    name = "nn.reduce"
    value = operand_def(f32)
    by = prop_def(PrimitiveAttr)
    result = result_def(f32)

    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(self.by.data in FOLDING, "a reduction is by add, max or min")


@irdl_op_definition
class YieldOp(ClauseOp):
    """Ends a region with its result."""

    name = "nn.yield"
    value = operand_def()

    traits = traits_def(IsTerminator(), Pure())


@cache
def _op_types() -> dict[Primitive, Any]:
    from xdsl.dialects import arith, math  # slow to import, and many models have no map

    return {
        Primitive.CONSTANT: arith.ConstantOp,
        Primitive.ADD: arith.AddfOp,
        Primitive.SUB: arith.SubfOp,
        Primitive.MUL: arith.MulfOp,
        Primitive.DIV: arith.DivfOp,
        Primitive.MIN: arith.MinimumfOp,
        Primitive.MAX: arith.MaximumfOp,
        Primitive.NEG: arith.NegfOp,
        Primitive.POW: math.PowFOp,
        Primitive.ABS: math.AbsFOp,
        Primitive.EXP: math.ExpOp,
        Primitive.LOG: math.LogOp,
        Primitive.SQRT: math.SqrtOp,
        Primitive.TANH: math.TanhOp,
        Primitive.ERF: math.ErfOp,
        Primitive.ROUND: math.RoundEvenOp,
    }


@cache
def _primitives() -> dict[type[Operation], Primitive]:
    return {kind: primitive for primitive, kind in _op_types().items()}


@lru_cache(maxsize=1024)
def _scalar(value: float, sign: float) -> Attribute:
    """The sign keeps -0.0 apart from 0.0 in the cache."""
    return FloatAttr(value, f32)


def region_of(body: Expression, inputs: int) -> Region:
    block, values = Block(arg_types=[f32] * inputs), list[SSAValue]()
    for term in body:
        operands = [values[position] for position in term.operands]
        if term.primitive is Primitive.INPUT:
            values.append(block.args[int(term.value)])
            continue
        if term.primitive in REDUCTIONS:
            op = ReduceOp.of(operands, result=f32, by=PrimitiveAttr(REDUCTIONS[term.primitive]))
        else:
            value = (
                {} if operands else {"value": _scalar(float(term.value), copysign(1, term.value))}
            )
            op = _op_types()[term.primitive].create(
                operands=operands, result_types=[f32], properties=value
            )
        block.add_op(op)
        values.append(op.results[0])
    block.add_op(YieldOp.of(values[-1]))
    return Region(block)


def state_of(block: Block) -> object:
    """All that its expression derives from. Passes ask for it all the time."""
    found, op = list[object](), block.first_op
    while op:
        found += op, op._operands, *op.properties.values()  # pyright: ignore[reportPrivateUsage]
        op = op.next_op
    return found


def _term(value: SSAValue, operands: tuple[int, ...]) -> Term:
    require(value.type is f32 or value.type == f32, "a map's body computes in f32")
    if isinstance(value, BlockArgument):
        return Term(Primitive.INPUT, value=value.index)
    op = cast(Operation, value.owner)
    if isinstance(op, ReduceOp):
        op.verify_()
        return Term(FOLDING[op.by.data], operands)
    if not (primitive := _primitives().get(type(op))):
        names = ", ".join(kind.name for kind in (*_primitives(), ReduceOp))
        raise VerifyException(f"a map's body cannot hold {op.name}; it takes {names}")
    return Term(primitive, operands, plain(op.properties.get("value"), 0))


def expression_of(block: Block) -> Expression:
    """The terms that the result needs, depth-first and from left to right."""
    if not isinstance(end := block.last_op, YieldOp):
        raise VerifyException("a map's body ends with nn.yield")
    reads: dict[SSAValue, tuple[SSAValue, ...]] = dict.fromkeys(block.args, ())
    for op in block.ops:
        operands = tuple(op.operands)
        require(reads.keys() >= {*operands}, "a map's body reads only its own, earlier values")
        reads |= dict.fromkeys(op.results, operands)
    places: dict[SSAValue, int] = {}
    terms: list[Term] = []
    pending = [end.value]
    while pending:
        value = pending.pop()
        operands = reads[value]
        if missing := [operand for operand in operands if operand not in places]:
            pending += [value, *reversed(missing)]
        elif value not in places:
            places[value] = len(terms)
            terms.append(_term(value, tuple(places[operand] for operand in operands)))
    return tuple(terms)
