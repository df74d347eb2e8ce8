"""The body of `nn.map`: a region of `arith`, `math` and `nn` ops, to and from a list of terms."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import starmap
from math import copysign
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, i1, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..arithmetic import DType
from ..expressions import FOLDING, REDUCTIONS, Expression, Primitive, Term
from ..syntax import integers, plain
from .body_ops import (
    ApplyOp,
    PrimitiveAttr,
    ReduceOp,
    TableAttr,
    YieldOp,
    dtype_of,
    require_parameters,
    require_types,
)
from .tensors import ELEMENT_TYPES, require

V = TypeVar("V")

PREDICATES = {Primitive.EQUAL: 1, Primitive.LESS: 4}  # `oeq` and `olt` of `arith.cmpf`
UNEQUAL = 13  # `une`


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


def _constant(term: Term) -> Attribute:
    return _scalar(float(term.value), copysign(1, term.value), term.dtype)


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
    value = {} if operands else {"value": _constant(term)}
    kind = _op_types()[term.primitive]
    return kind.create(operands=operands, result_types=[result], properties=value)


def _comparison(predicate: int, operands: list[SSAValue]) -> Operation:
    from xdsl.dialects import arith

    properties = {"predicate": IntegerAttr(predicate, i64)}
    return arith.CmpfOp.create(operands=operands, result_types=[i1], properties=properties)


def _is_stock(term: Term, sources: list[DType]) -> bool:
    """Whether `arith` or `math` has an op for it."""
    return {term.dtype, *sources} == {DType.F32} and term.primitive is not Primitive.CONVERT


def _input_types(body: Expression) -> dict[int, DType]:
    return {int(term.value): term.dtype for term in body if term.primitive is Primitive.INPUT}


def _write(block: Block, body: Expression) -> None:
    """A comparison is an `i1` here, which is converted wherever a term takes it as a number."""
    values: list[SSAValue] = []

    def append(op: Operation) -> None:
        if op.parent:  # the block is first read under an `ImplicitBuilder`, which takes new ops
            op.detach()
        block.add_op(op)

    def add(op: Operation) -> SSAValue:
        append(op)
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
        is_stock = _is_stock(term, [body[k].dtype for k in term.operands])
        kinds = [
            truth if term.primitive is Primitive.SELECT and is_stock else number,
            number,
            number,
        ]
        operands = [kind(values[k]) for kind, k in zip(kinds, term.operands, strict=False)]
        values.append(add(_operation(term, operands, is_stock)))
    append(YieldOp.of(number(values[-1])))


class Body(Block):
    """A block that gets the ops for its `terms` only once something looks at them.

    Passes rebuild a map many times, and read just its kernel. From that first look on, the ops
    alone count, so that they can be edited as in any block.
    """

    def __init__(self, terms: Expression, inputs: int) -> None:
        self.terms: Expression | None = terms
        self.inputs = inputs

    def __getattr__(self, name: str) -> Any:
        if name not in ("_args", "_first_op", "_last_op") or (terms := self.terms) is None:
            raise AttributeError(name)
        self.terms, types = None, _input_types(terms)
        super().__init__(
            arg_types=[ELEMENT_TYPES[types.get(k, DType.F32)] for k in range(self.inputs)]
        )
        _write(self, terms)
        return getattr(self, name)

    def drop_all_references(self) -> None:
        if self.terms is None:
            super().drop_all_references()
        self.parent = None

    def erase(self, safe_erase: bool = True) -> None:
        if self.terms is None:
            super().erase(safe_erase)


def region_of(body: Expression, inputs: int) -> Region:
    return Region(Body(body, inputs))


def inputs_of(block: Block) -> int:
    return block.inputs if isinstance(block, Body) and block.terms else len(block.args)


def state_of(block: Any) -> object:
    """All that its expression derives from. Passes ask all the time, so it skips xDSL's getters."""
    if getattr(block, "terms", None):
        return block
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
        return Term(Primitive.INPUT, value=value.index, dtype=dtype_of(value))
    op = cast(Operation, value.owner)
    if isinstance(op, ReduceOp):
        op.verify_()
        return Term(FOLDING[op.by.data], operands, dtype=dtype_of(value))
    if isinstance(op, ApplyOp):
        op.verify_()
        zero_points, table = tuple(plain(op.zero_points)), plain(op.table, b"")
        return Term(op.by.data, operands, 0, dtype_of(value), zero_points, table)
    require(
        not operands or dtype_of(op.operands[-1]) is DType.F32,
        "a map's body computes in f32, but for nn.apply and nn.reduce",
    )
    if (predicate := _predicate(value)) is not None:
        known = [primitive for primitive, code in PREDICATES.items() if code == predicate]
        require(known, "a map's body compares by oeq or olt, and selects by those or by une 0.0")
        return Term(known[0], operands)
    if not (primitive := _primitives().get(type(op))):
        names = ", ".join(kind.name for kind in (*_primitives(), ReduceOp, ApplyOp))
        raise VerifyException(f"a map's body cannot hold {op.name}; it takes {names}, arith.cmpf")
    return Term(primitive, operands, plain(op.properties.get("value"), 0), dtype_of(value))


def _depth_first(result: V, reads: Callable[[V], Sequence[V]]) -> dict[V, tuple[int, ...]]:
    """What `result` needs, from left to right, each with the positions of its operands."""
    places: dict[V, int] = {}
    found: dict[V, tuple[int, ...]] = {}
    pending = [result]
    while pending:
        operands = reads(value := pending.pop())
        if missing := [operand for operand in operands if operand not in places]:
            pending += [value, *reversed(missing)]
        elif value not in places:
            found[value] = tuple([places[operand] for operand in operands])
            places[value] = len(places)
    return found


class _Read(tuple[Term, ...]):
    """An expression as `expression_of` gives it, which another body would give back unchanged."""


def expression_of(block: Block) -> Expression:
    """The terms that the result needs, depth-first and from left to right."""
    if isinstance(block, Body) and block.terms:
        return block.terms if isinstance(block.terms, _Read) else _as_read(block.terms)
    if not isinstance(end := block.last_op, YieldOp):
        raise VerifyException("a map's body ends with nn.yield")
    reads: dict[SSAValue, tuple[SSAValue, ...]] = dict.fromkeys(block.args, ())
    for op in block.ops:
        require(reads.keys() >= {*op.operands}, "a map's body reads only its own, earlier values")
        reads |= dict.fromkeys(op.results, _sources(op))
    return _Read(starmap(_term, _depth_first(_unconverted(end.value), reads.__getitem__).items()))


def _as_read(body: Expression) -> Expression:
    """What the ops for `body` would give back, under the same checks."""
    types, firsts = _input_types(body), dict[float, int]()
    same = [
        firsts.setdefault(term.value, k) if term.primitive is Primitive.INPUT else k
        for k, term in enumerate(body)
    ]
    reads, terms = [[same[k] for k in term.operands] for term in body], list[Term]()
    for k, operands in _depth_first(same[-1], reads.__getitem__).items():
        term, sources = body[k], [terms[operand].dtype for operand in operands]
        primitive, dtype = term.primitive, term.dtype
        if primitive is Primitive.INPUT:
            terms.append(Term(primitive, (), int(term.value), types[int(term.value)]))
        elif primitive is Primitive.CONSTANT:
            terms.append(Term(primitive, (), plain(_constant(term)), dtype))
        elif primitive in REDUCTIONS:
            require_types(primitive, dtype, sources)
            terms.append(Term(primitive, operands, 0, dtype))
        elif _is_stock(term, sources):
            terms.append(Term(primitive, operands))
        else:
            zero_points = tuple(plain(integers(*term.zero_points)))
            require_types(primitive, dtype, sources)
            require_parameters(primitive, zero_points, term.table)
            terms.append(Term(primitive, operands, 0, dtype, zero_points, term.table))
    return _Read(terms)
