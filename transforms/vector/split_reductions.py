"""Splits the reductions that are too long for one tile, and the maps too large for one program."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term
from ...dialects.nn import Origin, Shape, Tensor, moves
from ...dialects.nn.rewriting import Builder, apply_rules, rule, shape_of
from ...dialects.npu.vector import FUNCTIONS
from ...dialects.terms import Terms, live
from ...targets.cost import round_up
from .lower import fits_any_engine, scratch_bytes, used_operands

# Fixed figures, since a split changes the order of a sum: no result may depend on the target.
SMALLEST_SRAM = 8192
BEAT = 32
SHORTEST_CHUNK = 2
SHORT_ROW, MANY_ROWS = 64, 256  # beyond which another instruction costs more than it saves


def _resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _tile_bytes(tensors: Sequence[Tensor], axis: int) -> int:
    """The smallest tiles that hold all of `axis`, and start on whole beats in DRAM."""
    last = len(tensors[0].shape) - 1
    # Pixels thinner than a beat lie densely, so a tile takes several of them, with all channels.
    thin = [tensor for tensor in tensors if tensor.shape[last] * tensor.dtype.bytes < BEAT]
    pixels = max((BEAT // gcd(BEAT, t.shape[last] * t.dtype.bytes) for t in thin), default=1)
    channels = max(BEAT // tensor.dtype.bytes for tensor in tensors)
    total = 0
    for tensor in tensors:
        shape = tensor.shape
        beside = prod(shape[:last] if axis == last else shape[axis + 1 : last])
        depth = shape[last] if axis == last else shape[axis] * min(channels, shape[last])
        total += round_up(min(pixels, beside) * depth * tensor.dtype.bytes, BEAT)
    return total


def _fits(kernel: nn.Map, tensors: Sequence[Tensor], axis: int) -> bool:
    """Whether a map on these operands and result can run, a tile at a time, on any target."""
    lengths = [tensor.shape[axis] for tensor in tensors]
    if len(set(lengths) - {1}) > 1:  # one program sweeps one length
        return False
    shapes, dtypes = [(1, 1, 1, n) for n in lengths], [tensor.dtype for tensor in tensors]
    spills = scratch_bytes(replace(kernel, axis=3), shapes, dtypes, None)
    return max(lengths) <= SHORTEST_CHUNK or _tile_bytes(tensors, axis) + spills <= SMALLEST_SRAM


def _result_shape(body: Expression, shapes: Sequence[Shape], axis: int | None) -> Shape:
    found: list[Shape] = []
    for term in body:
        sources = [found[position] for position in term.operands]
        if term.primitive is Primitive.INPUT:
            sources = [shapes[int(term.value)]]
        shape = tuple(map(max, zip((1,) * len(shapes[0]), *sources, strict=True)))
        found.append(_resized(shape, axis or 0, 1) if term.primitive in REDUCTIONS else shape)
    return found[-1]


@dataclass(frozen=True)
class _Splitter:
    """Builds the parts of one map. Each is matched in turn, and split again if it must be."""

    op: nn.KernelOp
    kernel: nn.Map
    build: Builder

    def map(
        self, body: Expression, inputs: Sequence[SSAValue], axis: int | None, final: bool = False
    ) -> SSAValue:
        """A map of the terms and inputs that the last term needs. Unless `final`, to its type.

        `inputs` stand for the op's own, and then any partial results.
        """
        body = live(body, len(body) - 1)
        used = sorted({int(t.value) for t in body if t.primitive is Primitive.INPUT}) or [0]
        shape = _result_shape(body, [shape_of(value) for value in inputs], axis)
        sources = (*self.kernel.sources, *[Rescale()] * len(inputs))
        kernel = nn.Map(
            tuple(
                replace(t, value=used.index(int(t.value))) if t.primitive is Primitive.INPUT else t
                for t in body
            ),
            axis if any(term.primitive in REDUCTIONS for term in body) else None,
            tuple(sources[index] for index in used) if self.kernel.sources else (),
            self.kernel.result if final else Rescale(),
        )
        result = self.op.tensor if final else Tensor(shape, body[-1].dtype)
        origin = self.op.origin if final else Origin(self.op.origin.nodes)
        return self.build.op(kernel, [inputs[index] for index in used], result, origin)

    def rest(self, position: int) -> Expression:
        """The body that takes the term at `position` from one more input."""
        body = self.kernel.body
        read = Term(Primitive.INPUT, value=len(self.op.inputs), dtype=body[position].dtype)
        return live((*body[:position], read, *body[position + 1 :]), len(body) - 1)

    def peel(self, position: int) -> SSAValue:
        """The term at `position` as a map of its own, whose result the rest reads."""
        inputs, axis = self.op.inputs, self.kernel.axis
        part = self.map(self.kernel.body[: position + 1], inputs, axis)
        return self.map(self.rest(position), [*inputs, part], axis, True)

    def is_one_program(self, position: int, dtype: DType) -> bool:
        """Whether one program can compute the term at `position`."""
        body, axis = live(self.kernel.body, position), self.kernel.axis
        reduces = any(term.primitive in REDUCTIONS for term in body)
        kernel = replace(self.kernel, body=body, axis=3 if reduces else None)
        tensors = list(map(Tensor.of, self.op.inputs))
        shapes = [(1, 1, 1, 2 if axis is None else min(x.shape[axis], 2)) for x in tensors]
        dtypes = [*(x.dtype for x in tensors), dtype]
        return bool(used_operands(kernel)) and fits_any_engine(kernel, [*shapes, (1,) * 4], dtypes)

    def in_chunks(self, axis: int) -> SSAValue:
        """The one reduction, which is the last term: of each chunk, and then of their results."""
        body, inputs = self.kernel.body, self.op.inputs
        length = max(shape_of(value)[axis] for value in inputs)
        size = self._chunk_size(axis, length)
        count, rest = divmod(length, size)

        def chunked(value: SSAValue) -> SSAValue:
            shape = shape_of(value)
            sizes = (count, size) if shape[axis] > 1 else (1, 1)
            return self.build.reshape(value, _resized(shape, axis, *sizes))

        chunks = [chunked(value) for value in self._sliced(axis, range(count * size))]
        partial = self.map(body, chunks, axis + 1)
        parts = [self.build.reshape(partial, _resized(self.op.tensor.shape, axis, count))]
        terms, reduction, dtype = Terms(), body[-1].primitive, body[-1].dtype
        total = terms.apply(reduction, terms.input(len(inputs), dtype))
        if rest:
            parts.append(self.map(body, self._sliced(axis, range(length - rest, length)), axis))
            terms.apply(REDUCTIONS[reduction], total, terms.input(len(inputs) + 1, dtype))
        return self.map(terms.expression(), [*inputs, *parts], axis, final=True)

    def _chunk_size(self, axis: int, length: int) -> int:
        """A long chunk that fits; if possible one that leaves no rest, and fills whole beats."""
        tensors = [*map(Tensor.of, self.op.inputs), Tensor(self.op.tensor.shape)]

        def too_long(size: int) -> bool:
            chunked = [
                replace(t, shape=_resized(t.shape, axis, length // size, min(size, t.shape[axis])))
                for t in tensors
            ]
            return not _fits(self.kernel, chunked, axis + 1)

        sizes = range(SHORTEST_CHUNK, min(length, SMALLEST_SRAM))
        sizes = sizes[: max(1, bisect(sizes, False, key=too_long))]
        return max(sizes[len(sizes) // 8 :], key=lambda n: (not length % n, not n % BEAT, n))

    def _sliced(self, axis: int, taken: range) -> list[SSAValue]:
        def sliced(value: SSAValue) -> SSAValue:
            tensor = Tensor.of(value)
            if tensor.shape[axis] in (1, len(taken)):
                return value
            result = replace(tensor, shape=_resized(tensor.shape, axis, len(taken)))
            move = moves.take(tensor.shape, {axis: taken})
            return self.build.op(move, [value], result, Origin(self.op.origin.nodes))

        return [sliced(value) for value in self.op.inputs]


@rule(nn.Map)
def split_reduction(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    axis, body = kernel.axis, kernel.body
    if axis is None or _fits(kernel, [*map(Tensor.of, op.inputs), op.tensor], axis):
        return None
    splitter = _Splitter(op, kernel, build)
    operands = {term.value for term in body if term.primitive is Primitive.INPUT}
    if len(operands) < len(op.inputs) or live(body, len(body) - 1) != body:
        return splitter.map(body, op.inputs, axis, final=True)
    first = next(k for k, term in enumerate(body) if term.primitive in REDUCTIONS)
    return splitter.in_chunks(axis) if first == len(body) - 1 else splitter.peel(first)


@rule(nn.Map)
def split_program(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """Peels off the term that takes the most with it."""
    splitter, body = _Splitter(op, kernel, build), kernel.body
    if splitter.is_one_program(len(body) - 1, op.tensor.dtype):
        return None
    inner = [k for k, term in enumerate(body[:-1]) if term.operands]
    for position in sorted(inner, key=lambda k: len(splitter.rest(k))):
        if splitter.is_one_program(position, body[position].dtype):
            return splitter.peel(position)
    return None


@rule(nn.Map)
def split_row_function(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """Beside its row, a function of the row's one value uses one lane. Alone it fills them all."""
    shapes, (*rows, length) = list(map(shape_of, op.inputs)), (1, *op.tensor.shape)
    if kernel.axis is not None or not 1 < length <= SHORT_ROW:
        return None
    for position, term in reversed(list(enumerate(kernel.body))):
        if term.primitive in FUNCTIONS:
            shape = _result_shape(live(kernel.body, position), shapes, None)
            if shape[-1] == 1 and prod(shape) == prod(rows) >= MANY_ROWS:
                return _Splitter(op, kernel, build).peel(position)
    return None


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    """Splits each map whose reduced axis is too long for a tile in the smallest SRAM, of 8 KiB.

    Reductions are peeled off, first to last, as maps of their own, until the rest fits or
    is element-wise. One that is still too long reduces chunks of its axis, and then their results.
    That changes the order of a sum, so the pass never looks at the target.

    A map is split too if its program could exceed 128 steps, 8 inputs or 2 tables, the least that
    a target holds. So is one with many short rows, which takes a quotient or a function of one
    value for each. A term is then stored in its own type, which changes no value.
    """

    name = "nn-split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, split_program, split_reduction, split_row_function)
