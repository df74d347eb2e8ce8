"""Chooses the groups of a segment, and which tensors stay in SRAM between them.

This is a shortest path over the layers in order. A step is a group of neighbouring layers, and
the state between steps is the set of tensors that are resident. Only the cheapest few states after
each layer are followed. Steps are priced by sketches. The best path is then worked out exactly; a
step that turns out not to fit gets a margin, and the search runs again.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice, product, takewhile
from typing import NamedTuple

from ....dialects.tile.schedule import Dataflow, Schedule
from ....errors import Error
from .blueprint import Blueprint, work_out
from .candidates import Candidates
from .limits import check_layers, check_plan
from .model import Model
from .placement import NoRoom, Request, pack
from .sketch import ALL, ENGINES, NONE, Sketch

LONGEST_GROUP = 16
BEAM = 5  # states followed after each layer

State = frozenset[int]  # the tensors that are resident


class Step(NamedTuple):
    """A group, the tensors that are resident while it runs, and its level of spare rows."""

    cost: float
    sketch: Sketch
    resident: frozenset[int]
    level: int


class _Way(NamedTuple):
    """The cost of reaching a state, the last step there, and the state before that step."""

    cost: float
    step: Step | None
    before: State


class Group(NamedTuple):
    step: Step
    blueprint: Blueprint


class _Search:
    """`margins` are the bytes by which sketches of each span of layers have proved too small."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.options = model, model.graph, model.options
        self.capacity = model.target.sram.activation_bytes
        self.margins = Counter[tuple[int, int]]()
        self.sketches = cache(Candidates(model).of)
        self.step = cache(self._step)
        self.resident_bytes = cache(self._resident_bytes)
        self.blueprint = cache(partial(work_out, model))

    def _resident_bytes(self, tensor: int) -> int:
        return self.model.room_for(self.model.resident_buffer(tensor))

    def _step(
        self, first: int, last: int, resident: frozenset[int], margin: int, cores: int
    ) -> Step | None:
        """The best way to run a group on at most `cores`, with `margin` bytes of SRAM to spare."""
        room = self.capacity - sum(map(self.resident_bytes, resident))
        if room < 0:
            return None
        best: Step | None = None
        doubted = first == last and margin > 0
        for sketch in self.sketches(first, last, doubted):
            if sketch.cores > cores:
                continue
            if sketch.cores > 1 and not resident.isdisjoint([*sketch.loads, *sketch.stores]):
                continue  # cores exchange data only through DRAM
            if sketch.is_pinned:  # with the buffers that it names, or else with the least
                return Step(0, sketch, resident, NONE if margin else ALL)
            is_exact = sketch.dataflow is Dataflow.OUTPUT and not resident
            for level in (ALL, ENGINES, NONE):
                if sketch.sram_needed(resident, level) + (0 if is_exact else margin) <= room:
                    cost = sketch.cycles(resident, level, self.model.tuning.traffic)
                    if not best or cost < best.cost:
                        best = Step(cost, sketch, resident, level)
                    break
        return best

    def _keepings(self, first: int, last: int) -> set[frozenset[int]]:
        """The sets of a group's outputs that are worth trying to keep in SRAM."""
        graph = self.graph
        pinned = frozenset(t for t in range(first, last + 1) if graph.pins[t].resident)
        for tensor in sorted(pinned):
            if tensor in graph.needs_dram or graph.last_read[tensor] <= last:
                raise Error(
                    f"{graph.names[tensor]}: only a result that later layers read can be resident"
                )
        if graph.is_planned(first, last):
            return {pinned}
        outputs = [
            t
            for t in range(first, last + 1)
            if graph.last_read[t] > last
            and t not in graph.needs_dram
            and self.options.residency
            and self.resident_bytes(t) < self.capacity
        ]
        small = [t for t in outputs if self.resident_bytes(t) <= self.capacity // 4]
        return set(map(pinned.union, ((), outputs, outputs[-1:], small)))

    def _group_ends(self, first: int) -> Iterator[int]:
        """A group stops before a product whose weights it makes: they must go through DRAM."""
        graph = self.graph
        if (group := graph.pins[first].group) is not None:
            later = range(first, len(graph.layers))
            yield max(takewhile(lambda index: graph.pins[index].group == group, later))
            return
        yield first
        if not self.options.fusion:
            return
        for last in range(first + 1, min(first + LONGEST_GROUP, len(graph.layers))):
            makes_weights = graph.is_weights(last, 1) and first <= graph.inputs[last][1] < last
            pin = graph.pins[last]
            starts = pin.loop or pin.group is not None or graph.pins[last - 1].resident
            if makes_weights or starts or not self.sketches(first, last, False):
                return
            yield last

    def _steps_from(self, first: int, states: list[State]) -> Iterator[tuple[State, Step]]:
        cores = self.model.target.cores
        for last in self._group_ends(first):
            margin = self.margins[first, last]
            for keeping, state in product(sorted(self._keepings(first, last), key=sorted), states):
                if step := self.step(first, last, state | keeping, margin, cores):
                    yield state, step

    def shortest_path(self) -> list[Step]:
        """`best[n]` has the cheapest way to each state that the first `n` layers can leave."""
        count = len(self.graph.layers)
        best = [dict[State, _Way]() for _ in range(count + 1)]
        best[0][frozenset()] = _Way(0, None, frozenset())
        for first, ways in enumerate(best[:count]):
            # With nothing resident, any layer fits, so that state always stays in the beam.
            states = sorted(ways, key=lambda state: (bool(state), ways[state].cost))
            for state, step in self._steps_from(first, states[:BEAM]):
                last, cost = step.sketch.last, ways[state].cost + step.cost
                after = frozenset(t for t in step.resident if self.graph.last_read[t] > last)
                if after not in best[last + 1] or cost < best[last + 1][after].cost:
                    best[last + 1][after] = _Way(cost, step, state)
            if ways and not any(islice(best, first + 1, None)):
                raise self._does_not_fit(first)
        path, way = list[Step](), best[count][frozenset()]
        while way.step:
            path.append(way.step)
            way = best[way.step.sketch.first][way.before]
        return path[::-1]

    def _does_not_fit(self, index: int, need: str = "") -> Error:
        name, target = self.graph.names[index], self.model.target.name
        if self.graph.pins[index] != Schedule() or need:
            return Error(
                f"{name}: its schedule does not fit the SRAMs of {target}{need}; "
                "use smaller bands or more splits, or leave more to the planner"
            )
        return Error(
            f"{name}: even its smallest tile does not fit the SRAMs of {target}; "
            "use a larger target, or a smaller window"
        )

    def side_by_side(self, path: list[Step]) -> Iterator[Step]:
        """Moves a branch to a spare core, if the groups after it need neither it nor that core."""
        free_from = dict.fromkeys(range(1, self.model.target.cores), 0)  # by core: a step's number
        for number, step in enumerate(path):
            sketch, shadow = step.sketch, list[Step]()  # the steps that could run meanwhile
            for later in path[number + 1 :]:
                reads = chain(*self.graph.inputs[later.sketch.first : later.sketch.last + 1])
                if later.sketch.cores > 1 or not sketch.stores.keys().isdisjoint(reads):
                    break
                shadow.append(later)
            core = next((core for core, start in free_from.items() if start <= number), None)
            if (
                shadow
                and core
                and not sketch.is_pinned
                and step.resident.isdisjoint([*sketch.loads, *sketch.stores])
            ):
                span = (sketch.first, sketch.last)
                alone = self.step(*span, step.resident, self.margins[span], 1)
                hidden = sum(later.cost for later in shadow)
                if alone and max(alone.cost, hidden) < step.cost + hidden:
                    step = alone._replace(sketch=replace(alone.sketch, first_core=core))
                    free_from[core] = number + 1 + len(shadow)
            yield step

    def overflows(self, groups: list[Group]) -> dict[int, int]:
        """The groups that miss activation SRAM, each with the bytes that its sketch left out."""
        requests: list[Request] = []
        lives: dict[int, list[int]] = {}
        over: dict[int, int] = {}
        for number, (step, blueprint) in enumerate(groups):
            sizes = list(map(self.model.room_for, blueprint.buffers.values()))
            requests += [Request(size, number, number) for size in sizes]
            for tensor in step.resident:
                lives.setdefault(tensor, []).append(number)
            held = sum(map(self.resident_bytes, step.resident))
            if sum(sizes) + held > self.capacity:
                over[number] = sum(sizes) - step.sketch.sram_needed(step.resident, step.level)
        requests += [Request(self.resident_bytes(t), n[0], n[-1]) for t, n in lives.items()]
        try:
            if not over:
                pack(requests, self.capacity, both_ends=True)
        except NoRoom as full:
            over[full.group] = 0
        return over

    def run(self) -> list[Group]:
        while True:
            steps = self.side_by_side(self.shortest_path())
            groups = [Group(s, self.blueprint(s.sketch, s.resident, s.level)) for s in steps]
            if not (over := self.overflows(groups)):
                return groups
            for number, error in over.items():
                step = groups[number].step
                span = (step.sketch.first, step.sketch.last)
                if step.sketch.is_pinned and step.level == NONE:
                    held = error + sum(map(self.resident_bytes, step.resident))
                    raise self._does_not_fit(
                        span[0],
                        f": its group needs {held:,} bytes of {self.capacity:,}"
                        if error
                        else " beside the resident tensors",
                    )
                used = step.sketch.sram_needed(step.resident, step.level)
                unused = self.capacity - used - sum(map(self.resident_bytes, step.resident))
                # Large enough that the same step is not chosen again, so the search ends.
                self.margins[span] = max(error, unused + 1, self.margins[span] + 1)


def plan(model: Model) -> list[Group]:
    """The segment's groups, in order. Their buffers are known to fit activation SRAM."""
    check_layers(model)
    groups = _Search(model).run()
    check_plan(model, (group.blueprint for group in groups))
    return groups
