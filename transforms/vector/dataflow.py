"""Turns a map's expression into a graph of steps, with its loads and conversions spelled out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale
from ...dialects.expressions import REDUCTIONS, Primitive, Term, constant
from ...dialects.npu.vector_steps import CODES, Opcode, Register, Step

CHANNELS = 2  # the axis of a tile
WITH_CONSTANTS = (Opcode.SET, Opcode.SPLAT, Opcode.CONVERT, Opcode.SCALE)
COMMUTING = (Primitive.ADD, Primitive.MUL, Primitive.EQUAL, Primitive.DISTANCE)


@dataclass(frozen=True, eq=False)
class Node:
    """A step that has no registers yet, but for the input of a load.

    `axes` are those along which its value changes.
    """

    step: Step
    sources: tuple["Node", ...]
    dtype: DType
    axes: frozenset[int]

    @property
    def reduces(self) -> bool:
        return self.step.opcode is Opcode.ACCUMULATE

    @property
    def is_constant(self) -> bool:
        return self.step.opcode is Opcode.SPLAT

    @property
    def only_widens(self) -> bool:
        """Whether it does only what any conversion starts with: to float32, and centred."""
        return (self.step.opcode, self.dtype, self.step.value) == (Opcode.CONVERT, DType.F32, 1)

    @property
    def in_fp16(self) -> "Node | None":
        """An FP16 node with the same values."""
        is_exact = (
            self.only_widens and self.step.source is DType.F16 and not self.step.zero_points[0]
        )
        return self.sources[0] if is_exact else None

    @cached_property
    def stage(self) -> int:
        """The longest chain of reductions that leads to it."""
        return max((source.stage for source in self.sources), default=0) + self.reduces

    @cached_property
    def need(self) -> int:
        """How many values are live at once while it is computed: its Sethi-Ullman number."""
        if self.step.opcode is Opcode.SET:  # it takes no vector register
            return 0
        needs = [] if self.reduces else sorted((x.need for x in self.sources), reverse=True)
        return max((need + held for held, need in enumerate(needs)), default=1)


class Outline(NamedTuple):
    """A graph as a plain value, without its constants: those steps hold their node's position."""

    nodes: tuple[tuple[Step, tuple[int, ...], DType, frozenset[int]], ...]

    @staticmethod
    def of(graph: Sequence[Node]) -> "Outline":
        positions = {node: position for position, node in enumerate(graph)}

        def blank(node: Node) -> Step:
            has_constant = node.step.opcode in WITH_CONSTANTS
            return node.step._replace(
                zero_points=(0, 0), value=positions[node] if has_constant else None
            )

        return Outline(
            tuple(
                (blank(x), tuple(positions[s] for s in x.sources), x.dtype, x.axes) for x in graph
            )
        )

    def graph(self) -> list[Node]:
        nodes: list[Node] = []
        for step, sources, dtype, axes in self.nodes:
            nodes.append(Node(step, tuple(nodes[source] for source in sources), dtype, axes))
        return nodes


def with_constant(step: Step, graph: Sequence[Node]) -> Step:
    """A step that was compiled from the outline of `graph`, with its constant put back."""
    if step.opcode not in WITH_CONSTANTS:
        return step
    return graph[int(step.value or 0)].step._replace(registers=step.registers)


def reduced_axis(kernel: nn.Map) -> int | None:
    """The axis of a tile along which a map of rank 4 reduces."""
    return None if kernel.axis is None else kernel.axis - 1


def used_operands(kernel: nn.Map) -> list[int]:
    """The operands on which the result depends. They become the instruction's inputs."""
    live = {len(kernel.body) - 1}
    for position in reversed(range(len(kernel.body))):
        if position in live:
            live.update(kernel.body[position].operands)
    terms = (kernel.body[position] for position in live)
    return sorted({int(term.value) for term in terms if term.primitive is Primitive.INPUT})


def build_graph(
    kernel: nn.Map, inputs: Sequence[tuple[DType, frozenset[int]]], dtype: DType
) -> list[Node]:
    """The nodes that lead to the stored value, which is last. Equal terms share a node.

    `inputs` has the type and the axes of each of `used_operands`.
    """
    graph, loads = _Graph(kernel), dict(zip(used_operands(kernel), enumerate(inputs), strict=True))
    uses = Counter(position for term in kernel.body for position in term.operands)
    values: list[Node] = []
    for term in kernel.body:
        sources = [values[position] for position in term.operands]
        if term.primitive is Primitive.INPUT and int(term.value) in loads:
            number, (stored, axes) = loads[int(term.value)]
            load = graph.node(Step(Opcode.LOAD, (Register(number),)), dtype=stored, axes=axes)
            source = kernel.source(int(term.value))
            values.append(graph.at_edge(load, source, (source.zero_point, 0), term.dtype))
        elif not sources:  # a constant, or an input that nothing needs
            values.append(graph.constant(term.value, term.dtype))
        elif term.primitive is Primitive.CONVERT:
            is_private = uses[term.operands[0]] == 1
            values.append(
                graph.convert(sources[0], sources[1], term.zero_points, term.dtype, is_private)
            )
        else:
            values.append(graph.apply(term, sources))
    result = graph.at_edge(values[-1], kernel.result, (0, kernel.result.zero_point), dtype)
    if result.step.opcode is Opcode.LOAD and not dtype.is_integer:  # a copy would keep a NaN's bits
        result = graph.node(Step(Opcode.CONVERT, dtype=dtype, source=dtype, value=1.0), result)
    return list(_sources_first(result, set()))


class _Graph:
    """Makes the nodes of terms. A conversion joins its neighbour wherever that changes no bit."""

    def __init__(self, kernel: nn.Map) -> None:
        self.axis, self.tables = reduced_axis(kernel), kernel.tables
        self.known: dict[tuple[str, tuple[Node, ...]], Node] = {}

    def node(
        self,
        step: Step,
        *sources: Node,
        dtype: DType | None = None,
        axes: frozenset[int] = frozenset(),
    ) -> Node:
        axes = axes.union(*(source.axes for source in sources))
        axes -= {self.axis} if step.opcode is Opcode.ACCUMULATE else set[int]()
        made = Node(step, sources, dtype or step.dtype, axes)
        return self.known.setdefault((repr(step), sources), made)  # by text: 0.0 equals -0.0

    def constant(self, value: float, dtype: DType = DType.F32) -> Node:
        return self.node(Step(Opcode.SPLAT, dtype=dtype, value=float(constant(value, dtype))))

    def at_edge(self, x: Node, by: Rescale, zero_points: tuple[int, int], dtype: DType) -> Node:
        """The conversion of an operand, or of the result."""
        if (x.dtype, by) == (dtype, Rescale()):
            return x
        return self.convert(x, self.constant(by.multiplier), zero_points, dtype, is_private=True)

    def convert(
        self,
        x: Node,
        factor: Node,
        zero_points: tuple[int, int],
        dtype: DType,
        is_private: bool = False,
    ) -> Node:
        """If `x` is private, its own step may round to `dtype`."""
        before, after = zero_points[0], zero_points[1] * dtype.is_integer
        if before and x.dtype not in CODES:
            wide = self.convert(x, self.constant(1), (0, 0), DType.F32)
            x, before = self.compute(Primitive.SUB, [wide, self.constant(before)], DType.F32), 0
            is_private = False
        is_unit = factor.is_constant and factor.step.value == 1
        is_exact = (x.step.source, x.dtype, x.step.value) == (DType.I8, DType.F16, 1)
        if (x.only_widens or (is_exact and x.step.opcode is Opcode.CONVERT)) and not before:
            x, before, is_private = x.sources[0], x.step.zero_points[0], False
        if is_unit and x.dtype is dtype is not DType.I32 and before == after:
            return x
        if is_unit and is_private and x.dtype is DType.F32 and not before:
            if x.step.opcode in (Opcode.CONVERT, Opcode.SCALE):
                zero_points = x.step.zero_points[0], after
                return self.node(x.step._replace(dtype=dtype, zero_points=zero_points), *x.sources)
            if x.step.opcode is Opcode.COMPUTE and x.step.primitive is Primitive.MUL:
                return self.convert(x.sources[0], x.sources[1], (0, after), dtype)
            if x.step.opcode in (Opcode.COMPUTE, Opcode.SCALAR) and dtype is DType.F16:
                return self.node(x.step._replace(dtype=dtype), *x.sources)
        step = Step(Opcode.CONVERT, dtype=dtype, source=x.dtype, zero_points=(before, after))
        if factor.is_constant:
            return self.node(step._replace(value=factor.step.value), x)
        factor = factor.in_fp16 or factor
        return self.node(step._replace(opcode=Opcode.SCALE, factor=factor.dtype), x, factor)

    def apply(self, term: Term, sources: Sequence[Node]) -> Node:
        first = sources[0]
        if term.primitive is Primitive.LOOKUP:
            table = Register(self.tables.index(term.table))
            return self.node(Step(Opcode.LOOKUP, (table,)), first, dtype=DType.I8)
        if term.primitive not in REDUCTIONS:
            return self.compute(term.primitive, sources, term.dtype)
        if self.axis in first.axes:
            primitive = REDUCTIONS[term.primitive]
            if first.only_widens and primitive is not Primitive.ADD:  # it keeps the order
                stored = first.sources[0]
                extreme = self.apply(replace(term, dtype=stored.dtype), [stored])
                return self.node(first.step, extreme)
            first = first.in_fp16 or first
            return self.node(Step(Opcode.ACCUMULATE, (), primitive, term.dtype, first.dtype), first)
        value = self.at_edge(first, Rescale(), (0, 0), term.dtype)
        if term.primitive is Primitive.REDUCE_SUM and self.axis == CHANNELS:
            zero = self.constant(0, term.dtype)  # one value, and the zeros of idle lanes
            return self.compute(Primitive.ADD, [value, zero], term.dtype)
        return value

    def compute(self, primitive: Primitive, sources: Sequence[Node], dtype: DType) -> Node:
        """A constant stays in a scalar register if it can be the second operand."""
        if sources[0].is_constant and primitive in COMMUTING:
            sources = sources[::-1]
        if primitive is Primitive.MUL and any(x.only_widens or x.is_constant for x in sources):
            x, factor = sorted(sources, key=lambda x: not x.only_widens or bool(x.in_fp16))
            if x.dtype is DType.F32 and x is not factor:
                return self.convert(x, factor, (0, 0), dtype)
        narrow = [x for source in sources if (x := source.in_fp16)]
        sources = narrow if len(narrow) == len(sources) else sources
        step = Step(Opcode.COMPUTE, (), primitive, dtype, sources[0].dtype)
        if len(sources) == 2 and sources[1].is_constant:
            scalar = self.node(Step(Opcode.SET, value=sources[1].step.value))
            return self.node(step._replace(opcode=Opcode.SCALAR), sources[0], scalar)
        return self.node(step, *sources)


def _sources_first(node: Node, seen: set[Node]) -> Iterator[Node]:
    if node not in seen:
        seen.add(node)
        for source in node.sources:
            yield from _sources_first(source, seen)
        yield node
