"""Turns a map's expression into a graph of steps, with its loads and conversions spelled out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale
from ...dialects.expressions import REDUCTIONS, Primitive
from ...dialects.npu.vector_steps import Opcode, Register, Step

CHANNELS = 2  # the axis of a tile
WITH_CONSTANTS = (Opcode.SET, Opcode.SPLAT, Opcode.WIDEN, Opcode.NARROW)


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
            return node.step._replace(rescale=None, value=positions[node] if has_constant else None)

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
    axis, operands = reduced_axis(kernel), used_operands(kernel)
    known: dict[tuple[str, tuple[Node, ...]], Node] = {}

    def node(step: Step, *sources: Node, dtype: DType = DType.F32) -> Node:
        axes = frozenset[int]().union(*(source.axes for source in sources))
        axes -= {axis} if step.opcode is Opcode.ACCUMULATE else set[int]()
        # By its text, since 0.0 equals -0.0.
        return known.setdefault((repr(step), sources), Node(step, sources, dtype, axes))

    def compute(primitive: Primitive, *sources: Node) -> Node:
        """A constant stays in a scalar register if it can be the second operand."""
        if sources[0].is_constant and primitive in (Primitive.ADD, Primitive.MUL, Primitive.EQUAL):
            sources = sources[::-1]
        if len(sources) == 2 and sources[1].is_constant:
            scalar = node(Step(Opcode.SET, value=sources[1].step.value))
            return node(Step(Opcode.SCALAR, primitive=primitive), sources[0], scalar)
        return node(Step(Opcode.COMPUTE, primitive=primitive), *sources)

    loaded: dict[int, Node] = {}
    for number, (operand, (stored, axes)) in enumerate(zip(operands, inputs, strict=True)):
        value = Node(Step(Opcode.LOAD, (Register(number),)), (), stored, axes)
        rescale = kernel.sources[operand] if kernel.sources else Rescale()
        if (stored, rescale) != (DType.F32, Rescale()):
            value = node(Step(Opcode.WIDEN, dtype=stored, rescale=rescale), value)
        loaded[operand] = value

    values: list[Node] = []
    for term in kernel.body:
        sources = [values[position] for position in term.operands]
        if term.primitive is Primitive.INPUT and int(term.value) in loaded:
            values.append(loaded[int(term.value)])
        elif not sources:  # a constant, or an input that nothing needs
            values.append(node(Step(Opcode.SPLAT, value=float(term.value))))
        elif term.primitive not in REDUCTIONS:
            values.append(compute(term.primitive, *sources))
        elif axis in sources[0].axes:
            values.append(
                node(Step(Opcode.ACCUMULATE, primitive=REDUCTIONS[term.primitive]), *sources)
            )
        elif term.primitive is Primitive.REDUCE_SUM and axis == CHANNELS:
            zero = node(Step(Opcode.SPLAT, value=0.0))  # one value, and the zeros of idle lanes
            values.append(compute(Primitive.ADD, *sources, zero))
        else:
            values += sources

    result = values[-1]
    if (dtype, kernel.result.multiplier) != (DType.F32, 1):
        result = node(Step(Opcode.NARROW, dtype=dtype, rescale=kernel.result), result, dtype=dtype)
    return list(_sources_first(result, set()))


def _sources_first(node: Node, seen: set[Node]) -> Iterator[Node]:
    if node not in seen:
        seen.add(node)
        for source in node.sources:
            yield from _sources_first(source, seen)
        yield node
