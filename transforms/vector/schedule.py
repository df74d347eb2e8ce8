"""Orders a graph of steps into a nest of loops, on values that have no registers yet.

The reduced axis is innermost, and is swept once for each stage of reductions and once more for
the result. Of two sources, the one that needs more registers is computed first.
"""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ...dialects.arithmetic import DType
from ...dialects.expressions import LANES, Primitive
from ...dialects.npu.vector import Routine
from ...dialects.npu.vector_steps import (
    IDENTITIES,
    File,
    Opcode,
    Register,
    Step,
    registers_for,
)
from .dataflow import CHANNELS, Node


@dataclass(eq=False)
class Value:
    """What takes `width` registers of a file; with `turns`, that many for each turn of a sweep."""

    file: File
    width: int = 1
    turns: int = 0
    spillable: bool = False
    dtype: DType = DType.F32
    single: bool = False


class Op(NamedTuple):
    """`values` go before any registers that `step` has. It runs `repeats` times."""

    step: Step
    values: tuple[Value, ...] = ()
    repeats: int = 1


class Reuse(NamedTuple):
    """How far to trade registers for cycles.

    A step runs outside a sweep that does not change its value and, with `hoist`, outside any such
    loop, and on one lane if all are equal. Sweeps from `first_kept` on leave their values in
    indexed registers for later ones. With `shared`, so does a sweep before all loops, for the
    values that every row has in common.
    """

    hoist: bool
    first_kept: int | None = None
    shared: bool = False


def schedule(
    graph: Sequence[Node], space: Routine, axis: int | None, reuse: Reuse, accumulators: int
) -> list[Op]:
    """The program that stores the last node over `space`, reducing along `axis`."""
    reductions = [node for node in graph if node.reduces]
    swept = axis if any(axis in node.axes for node in graph) else None
    # The fewer steps change along an axis, the more can leave its loop: so it goes further in.
    outer = [a for a in range(len(space.shape)) if a != swept and space.turns(a) > 1]
    outer.sort(key=lambda a: -sum(a in node.axes for node in graph))
    nest = _Nest(space, reuse, 0 if reuse.hoist else len(outer))
    if reuse.shared and swept is not None:
        with nest.loops([swept]):
            nest.kept |= {node: nest.value(node) for node in shared_nodes(graph, swept)}
    with nest.loops(outer):
        for stage in range(1, graph[-1].stage + 1):
            ready = [node for node in reductions if node.stage == stage]
            for first in range(0, len(ready), accumulators):
                assert swept is not None
                nest.reduce(ready[first : first + accumulators], swept)
        with nest.loops([a for a in graph[-1].axes if a == swept]):
            nest.append(Step(Opcode.STORE), nest.value(graph[-1]))
    return nest.scopes[0].ops


def shared_nodes(graph: Sequence[Node], axis: int | None) -> list[Node]:
    """Those that change only along the swept axis, and feed one that differs from row to row."""
    found = (x for node in graph if node.axes - {axis} for x in node.sources)
    return list(dict.fromkeys(x for x in found if [*x.axes] == [axis] and not x.stage))


class _Scope(NamedTuple):
    """The body of an open loop. A nested loop joins it when it closes, after what was hoisted."""

    axis: int | None
    ops: list[Op]
    values: dict[Node, Value]


class _Nest:
    def __init__(self, space: Routine, reuse: Reuse, floor: int) -> None:
        self.space, self.first_kept, self.hoists = space, reuse.first_kept, reuse.hoist
        self.floor = floor  # how many of the outer loops no step leaves
        self.scopes = [_Scope(None, [], {})]
        self.sweeps = 0
        self.kept: dict[Node, Value] = {}

    @contextmanager
    def loops(self, axes: Sequence[int]) -> Generator[None]:
        self.scopes += [_Scope(axis, [], {}) for axis in axes]
        yield
        for axis in reversed(axes):
            body = self.scopes.pop().ops
            loop = Op(Step(Opcode.FOR, (Register(axis),)))
            self.scopes[-1].ops.extend([loop, *body, Op(Step(Opcode.END))])

    def append(self, step: Step, *values: Value, depth: int | None = None) -> None:
        scopes = self.scopes[: None if depth is None else depth + 1]
        repeats = prod(self.space.turns(scope.axis) for scope in scopes if scope.axis is not None)
        scopes[-1].ops.append(Op(step, values, repeats))

    def value(self, node: Node) -> Value:
        """The node's value, computed now unless it is at hand."""
        for scope in self.scopes:
            if node in scope.values:
                return scope.values[node]
        if (kept := self.kept.get(node)) and (axis := self.scopes[-1].axis) is not None:
            kept.turns, kept.spillable = self.space.turns(axis), False
            return kept
        sources = {x: self.value(x) for x in sorted(node.sources, key=lambda x: -x.need)}
        depth = max(
            level
            for level, scope in enumerate(self.scopes)
            if level == self.floor
            or scope.axis in node.axes
            or any(source in scope.values for source in node.sources)
        )
        value = self.scopes[depth].values[node] = self._new_value(node)
        self.append(node.step, value, *(sources[x] for x in node.sources), depth=depth)
        return value

    def reduce(self, nodes: Sequence[Node], axis: int) -> None:
        """One sweep, with an accumulator for each of `nodes`."""
        totals = {node: Value(File.ACCUMULATOR) for node in nodes}
        for node, total in totals.items():
            self.append(Step(Opcode.START, dtype=node.dtype, value=self._start(node, axis)), total)
        with self.loops([axis]):
            for node, total in totals.items():
                self.append(node.step, total, self.value(node.sources[0]))
            if self.first_kept is not None and self.sweeps >= self.first_kept:
                self.kept |= self.scopes[-1].values
        self.sweeps += 1
        for node, total in totals.items():
            if self.space.block[axis] > 1:
                self.append(Step(Opcode.FOLD, (), node.step.primitive, node.dtype), total, total)
            value = self.scopes[-1].values[node] = self._new_value(node)
            self.append(Step(Opcode.READ, dtype=node.dtype), value, total)

    def _start(self, node: Node, axis: int) -> float:
        assert node.step.primitive
        padded = axis == CHANNELS and self.space.shape[axis] % LANES  # as `expressions.reduce` pads
        is_sum = node.step.primitive is Primitive.ADD
        return 0.0 if padded and is_sum else IDENTITIES[node.step.primitive]

    def _new_value(self, node: Node) -> Value:
        if node.step.opcode is Opcode.SET:
            return Value(File.SCALAR, spillable=True)
        is_uniform = all(self.space.block[axis] == 1 for axis in node.axes)
        single = self.hoists and is_uniform and self.space.lanes > 1
        width = 1 if single else registers_for(self.space.lanes, node.dtype)
        return Value(File.VECTOR, width, spillable=True, dtype=node.dtype, single=single)
