"""The body of `nn.map`: a region of `arith` and `math` ops, to and from a list of terms."""

from functools import cache, lru_cache
from math import copysign
from typing import Any, cast

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, i1, i64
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
PREDICATES = {Primitive.EQUAL: 1, Primitive.LESS: 4}  # `oeq` and `olt` of `arith.cmpf`
UNEQUAL = 13  # `une`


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
        Primitive.SIN: math.SinOp,
        Primitive.COS: math.CosOp,
        Primitive.SELECT: arith.SelectOp,
    }


@cache
def _primitives() -> dict[type[Operation], Primitive]:
    return {kind: primitive for primitive, kind in _op_types().items()}


@lru_cache(maxsize=1024)
def _scalar(value: float, sign: float) -> Attribute:
    """The sign keeps -0.0 apart from 0.0 in the cache."""
    return FloatAttr(value, f32)


def _operation(term: Term, operands: list[SSAValue]) -> Operation:
    if term.primitive in REDUCTIONS:
        return ReduceOp.of(operands, result=f32, by=PrimitiveAttr(REDUCTIONS[term.primitive]))
    if term.primitive in PREDICATES:
        return _comparison(PREDICATES[term.primitive], operands)
    value = {} if operands else {"value": _scalar(float(term.value), copysign(1, term.value))}
    kind = _op_types()[term.primitive]
    return kind.create(operands=operands, result_types=[f32], properties=value)


def _comparison(predicate: int, operands: list[SSAValue]) -> Operation:
    from xdsl.dialects import arith

    properties = {"predicate": IntegerAttr(predicate, i64)}
    return arith.CmpfOp.create(operands=operands, result_types=[i1], properties=properties)


def region_of(body: Expression, inputs: int) -> Region:
    """A comparison is an `i1` here, which is converted wherever a term takes it as a number."""
    block, values = Block(arg_types=[f32] * inputs), list[SSAValue]()

    def add(op: Operation) -> SSAValue:
        block.add_op(op)
        return op.results[0]

    def number(value: SSAValue) -> SSAValue:
        from xdsl.dialects import arith

        return add(arith.UIToFPOp(value, f32)) if value.type is i1 else value

    def truth(value: SSAValue) -> SSAValue:
        if value.type is i1:
            return value
        return add(_comparison(UNEQUAL, [value, add(_operation(Term(Primitive.CONSTANT), []))]))

    for term in body:
        if term.primitive is Primitive.INPUT:
            values.append(block.args[int(term.value)])
            continue
        kinds = [truth if term.primitive is Primitive.SELECT else number, number, number]
        operands = [kind(values[k]) for kind, k in zip(kinds, term.operands, strict=False)]
        values.append(add(_operation(term, operands)))
    block.add_op(YieldOp.of(number(values[-1])))
    return Region(block)


def state_of(block: Block) -> object:
    """All that its expression derives from. Passes ask for it all the time."""
    found, op = list[object](), block.first_op
    while op:
        found += op, op._operands, *op.properties.values()  # pyright: ignore[reportPrivateUsage]
        op = op.next_op
    return found


def _predicate(value: SSAValue) -> int | None:
    if isinstance(op := value.owner, Operation) and op.name == "arith.cmpf":
        return plain(op.properties.get("predicate"))
    return None


def _unconverted(value: SSAValue) -> SSAValue:
    """The value that is the same term, without the conversions that `region_of` adds."""
    op = value.owner
    if isinstance(op, Operation) and op.name == "arith.uitofp" and value.type == f32:
        return op.operands[0]
    return value


def _sources(op: Operation) -> tuple[SSAValue, ...]:
    sources = list(op.operands)
    if op.name == "arith.select" and _predicate(sources[0]) == UNEQUAL:
        tested, other = cast(Operation, sources[0].owner).operands
        if (
            isinstance(other.owner, Operation)
            and plain(other.owner.properties.get("value"), 1) == 0
        ):
            sources[0] = tested
    return tuple(map(_unconverted, sources))


def _term(value: SSAValue, operands: tuple[int, ...]) -> Term:
    if (predicate := _predicate(value)) is not None:
        known = [primitive for primitive, code in PREDICATES.items() if code == predicate]
        require(known, "a map's body compares by oeq or olt, and selects by those or by une 0.0")
        return Term(known[0], operands)
    require(value.type is f32 or value.type == f32, "a map's body computes in f32")
    if isinstance(value, BlockArgument):
        return Term(Primitive.INPUT, value=value.index)
    op = cast(Operation, value.owner)
    if isinstance(op, ReduceOp):
        op.verify_()
        return Term(FOLDING[op.by.data], operands)
    if not (primitive := _primitives().get(type(op))):
        names = ", ".join(kind.name for kind in (*_primitives(), ReduceOp))
        raise VerifyException(f"a map's body cannot hold {op.name}; it takes {names}, arith.cmpf")
    return Term(primitive, operands, plain(op.properties.get("value"), 0))


def expression_of(block: Block) -> Expression:
    """The terms that the result needs, depth-first and from left to right."""
    if not isinstance(end := block.last_op, YieldOp):
        raise VerifyException("a map's body ends with nn.yield")
    reads: dict[SSAValue, tuple[SSAValue, ...]] = dict.fromkeys(block.args, ())
    for op in block.ops:
        require(reads.keys() >= {*op.operands}, "a map's body reads only its own, earlier values")
        reads |= dict.fromkeys(op.results, _sources(op))
    places: dict[SSAValue, int] = {}
    terms: list[Term] = []
    pending = [_unconverted(end.value)]
    while pending:
        value = pending.pop()
        operands = reads[value]
        if missing := [operand for operand in operands if operand not in places]:
            pending += [value, *reversed(missing)]
        elif value not in places:
            places[value] = len(terms)
            terms.append(_term(value, tuple(places[operand] for operand in operands)))
    return tuple(terms)
