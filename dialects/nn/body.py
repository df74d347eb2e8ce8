"""The body of `nn.map`: a region of `arith`, `math` and `nn` ops, to and from a list of terms."""

from functools import cache, lru_cache
from math import copysign
from typing import Any, cast

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, i1, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ..arithmetic import DType
from ..expressions import FOLDING, REDUCTIONS, Expression, Primitive, Term, suits
from ..records import RecordAttr
from ..syntax import INTEGERS, ClauseOp, integers, plain
from .tensors import ELEMENT_TYPES, require

PREDICATES = {Primitive.EQUAL: 1, Primitive.LESS: 4}  # `oeq` and `olt` of `arith.cmpf`
UNEQUAL = 13  # `une`


@irdl_attr_definition
class PrimitiveAttr(RecordAttr[Primitive]):
    name = "nn.primitive"
    record_type = Primitive


@irdl_attr_definition
class TableAttr(RecordAttr[bytes]):
    name = "nn.table"
    record_type = bytes


@irdl_op_definition
class ApplyOp(ClauseOp):
    """In a map's body, a primitive on values of any type: i8, i16, i32, f16 or f32.

    Its arguments have one type. Integers take add, sub, mul, min and max, which saturate to the
    result's width. Floats take any primitive, whose f32 value is rounded to the result's width.
    `distance` is `|x - y| - 128` in i8, and `lookup` maps i8 through a `table`, from -128 up.
    `convert` is `(x - zero_points[0]) * y` in f32, for any `x` and a float `y`; an integer result
    is rounded, gets `zero_points[1]` and saturates.
    """

    name = "nn.apply"
    arguments = var_operand_def()
    by = prop_def(PrimitiveAttr)
    zero_points = prop_def(INTEGERS, default_value=integers(0, 0))
    table = opt_prop_def(TableAttr)
    result = result_def()

    traits = traits_def(Pure())

    def verify_(self) -> None:
        primitive, zero_points = self.by.data, plain(self.zero_points)
        require(primitive not in REDUCTIONS, "a reduction is an nn.reduce")
        _require_types(primitive, self)
        require(
            len(plain(self.table, b"")) == (256 if primitive is Primitive.LOOKUP else 0),
            "a lookup, and only a lookup, has a table of 256 bytes",
        )
        limit = 128 if primitive is Primitive.CONVERT else 0
        require(
            len(zero_points) == 2 and all(-limit <= z < max(limit, 1) for z in zero_points),
            "only a conversion has zero points: two, within INT8",
        )


@irdl_op_definition
class ReduceOp(ClauseOp):
    """In a map's body, combines a value along the map's `axis`, `by` add, max or min.

    A sum is in f32, or in i32, which wraps around. The others keep their type.
    """

    name = "nn.reduce"
    value = operand_def()
    by = prop_def(PrimitiveAttr)
    result = result_def()

    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(self.by.data in FOLDING, "a reduction is by add, max or min")
        _require_types(FOLDING[self.by.data], self)


@irdl_op_definition
class YieldOp(ClauseOp):
    """Ends a region with its result."""

    name = "nn.yield"
    value = operand_def()

    traits = traits_def(IsTerminator(), Pure())


def _dtype(value: SSAValue) -> DType:
    if value.type is f32:
        return DType.F32
    found = [dtype for dtype, element in ELEMENT_TYPES.items() if element == value.type]
    require(found, "a map's body computes in f32, f16, i32, i16 or i8")
    return found[0]


def _require_types(primitive: Primitive, op: Operation) -> None:
    dtype, sources = _dtype(op.results[0]), [_dtype(value) for value in op.operands]
    if not suits(primitive, dtype, sources):
        raise VerifyException(f"{primitive} cannot give {dtype} from ({', '.join(sources)})")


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
def _scalar(value: float, sign: float, dtype: DType) -> Attribute:
    """The sign keeps -0.0 apart from 0.0 in the cache."""
    kind = cast(Any, ELEMENT_TYPES[dtype])
    return IntegerAttr(int(value), kind) if dtype.is_integer else FloatAttr(value, kind)


def _operation(term: Term, operands: list[SSAValue], is_stock: bool = True) -> Operation:
    result = ELEMENT_TYPES[term.dtype]
    if term.primitive in REDUCTIONS:
        return ReduceOp.of(operands, result=result, by=PrimitiveAttr(REDUCTIONS[term.primitive]))
    if operands and not is_stock:
        by, table = PrimitiveAttr(term.primitive), TableAttr(term.table) if term.table else None
        zero_points = integers(*term.zero_points)
        return ApplyOp.of(operands, result=result, by=by, zero_points=zero_points, table=table)
    if term.primitive in PREDICATES:
        return _comparison(PREDICATES[term.primitive], operands)
    scalar = float(term.value), copysign(1, term.value), term.dtype
    value = {} if operands else {"value": _scalar(*scalar)}
    kind = _op_types()[term.primitive]
    return kind.create(operands=operands, result_types=[result], properties=value)


def _comparison(predicate: int, operands: list[SSAValue]) -> Operation:
    from xdsl.dialects import arith

    properties = {"predicate": IntegerAttr(predicate, i64)}
    return arith.CmpfOp.create(operands=operands, result_types=[i1], properties=properties)


def region_of(body: Expression, inputs: int) -> Region:
    """A comparison is an `i1` here, which is converted wherever a term takes it as a number."""
    types = {int(t.value): ELEMENT_TYPES[t.dtype] for t in body if t.primitive is Primitive.INPUT}
    block, values = Block(arg_types=[types.get(k, f32) for k in range(inputs)]), list[SSAValue]()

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
        is_stock = all(t.dtype is DType.F32 for t in (term, *(body[k] for k in term.operands)))
        is_stock &= term.primitive is not Primitive.CONVERT
        kinds = [
            truth if term.primitive is Primitive.SELECT and is_stock else number,
            number,
            number,
        ]
        operands = [kind(values[k]) for kind, k in zip(kinds, term.operands, strict=False)]
        values.append(add(_operation(term, operands, is_stock)))
    block.add_op(YieldOp.of(number(values[-1])))
    return Region(block)


def state_of(block: Any) -> object:
    """All that its expression derives from. Passes ask all the time, so it skips xDSL's getters."""
    found, op = list[object](), block._first_op
    while op is not None:
        found += op, op._operands, *op.properties.values()
        op = op._next_op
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
    if isinstance(value, BlockArgument):
        return Term(Primitive.INPUT, value=value.index, dtype=_dtype(value))
    op = cast(Operation, value.owner)
    if isinstance(op, ReduceOp):
        op.verify_()
        return Term(FOLDING[op.by.data], operands, dtype=_dtype(value))
    if isinstance(op, ApplyOp):
        op.verify_()
        zero_points, table = tuple(plain(op.zero_points)), plain(op.table, b"")
        return Term(op.by.data, operands, 0, _dtype(value), zero_points, table)
    require(
        not operands or _dtype(op.operands[-1]) is DType.F32,
        "a map's body computes in f32, but for nn.apply and nn.reduce",
    )
    if (predicate := _predicate(value)) is not None:
        known = [primitive for primitive, code in PREDICATES.items() if code == predicate]
        require(known, "a map's body compares by oeq or olt, and selects by those or by une 0.0")
        return Term(known[0], operands)
    if not (primitive := _primitives().get(type(op))):
        names = ", ".join(kind.name for kind in (*_primitives(), ReduceOp, ApplyOp))
        raise VerifyException(f"a map's body cannot hold {op.name}; it takes {names}, arith.cmpf")
    return Term(primitive, operands, plain(op.properties.get("value"), 0), _dtype(value))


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
