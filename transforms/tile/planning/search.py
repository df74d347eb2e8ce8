"""Chooses the groups of a segment, and which tensors stay in SRAM between them.

This is a shortest path over the layers in order. A step is a group of neighbouring layers, and
the state between steps is the set of tensors that are resident. Only the cheapest few states after
each layer are followed. Steps are priced by sketches. The best path is then worked out exactly; a
step that turns out not to fit gets a margin, and the search runs again. Spans of layers
that are alike share their sketches, the choice among those, and their blueprints.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, product, takewhile
from typing import NamedTuple

from ....dialects.tile.schedule import Dataflow, Schedule
from ....errors import Error
from ....progress import track
from .blueprint import Blueprint, work_out
from .candidates import Candidates
from .limits import check_layers, check_plan
from .model import Model
from .placement import NoRoom, Request, pack
from .sketch import ALL, ENGINES, NONE, Levels, Sketch
from .spans import Span, Spans
from .turns import run_at_once

LONGEST_GROUP = 16
BEAM = 5  # states followed after each layer

State = frozenset[int]  # the tensors that are resident


class Choice(NamedTuple):
    """How an original span runs: which of its tensors are resident, and its level of spare rows."""

    cost: float
    sketch: Sketch
    resident: frozenset[int]
    level: int

    @property
    def sram_needed(self) -> int:
        return self.sketch.sram_needed(self.resident, self.level)


class Step(NamedTuple):
    """A group, and all the tensors that are resident while it runs."""

    span: Span
    resident: frozenset[int]
    choice: Choice

    @property
    def stores(self) -> set[int]:
        return self.span.from_original(self.choice.sketch.stores)


class _Way(NamedTuple):
    """The cost of reaching a state, the state before it, and the step between them."""

    cost: float
    before: State
    step: Step | None = None


class Group(NamedTuple):
    step: Step
    blueprint: Blueprint  # of the original span

    @property
    def schedules(self) -> dict[int, Schedule]:
        return dict(enumerate(self.blueprint.schedules.values(), self.step.span.first))


class _Search:
    """`margins` are the bytes by which sketches of each span of layers have proved too small."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.options = model, model.graph, model.options
        self.capacity = model.target.sram.activation_bytes
        self.margins = Counter[tuple[int, int]]()
        self.spans, self.sketches = Spans(model), cache(Candidates(model).of)
        self.choose, self.steps = cache(self._choose), cache(self._steps)
        self.choices, self.keepings = cache(self._choices), cache(self._keepings)
        self.resident_bytes, self.held = cache(self._resident_bytes), cache(self._held)
        self.group_ends = cache(self._group_ends)
        self.blueprint = cache(partial(work_out, model))

    def _resident_bytes(self, tensor: int) -> int:
        if any(tensor in home.tensors and tensor != home.whole for home in self.graph.on_chip):
            return 0
        return self.model.room_for(self.model.resident_buffer(tensor))

    def _held(self, resident: frozenset[int]) -> int:
        return sum(map(self.resident_bytes, resident))

    def on_one_core(self, step: Step) -> Step | None:
        span, resident, _ = step
        room, margin = self.capacity - self.held(resident), self.margins[span.first, span.last]
        choice = self.choose(*span.original, span.in_original(resident), room, margin, 1)
        return choice and Step(span, resident, choice)

    def _choose(
        self, first: int, last: int, resident: frozenset[int], room: int, margin: int, cores: int
    ) -> Choice | None:
        """The best way to run a group on at most `cores`, with `margin` of its `room` to spare."""
        best: Choice | None = None
        for sketch, needs in self.choices(first, last, resident, first == last and margin > 0):
            if sketch.cores > cores:
                continue
            if sketch.is_pinned:  # with the buffers that it names, or else with the least
                return Choice(0, sketch, resident, NONE if margin else ALL)
            is_exact = sketch.dataflow is Dataflow.OUTPUT and room == self.capacity
            for level in (ALL, ENGINES, NONE):
                if (free := room - needs[level] - (0 if is_exact else margin)) >= 0:
                    cost = self.model.cost(sketch, resident, level, free)
                    if not best or cost < best.cost:
                        best = Choice(cost, sketch, resident, level)
                    break
        return best

    def _choices(
        self, first: int, last: int, resident: frozenset[int], doubted: bool
    ) -> list[tuple[Sketch, Levels]]:
        """Each sketch with its SRAM at each level. Cores exchange data only through DRAM."""
        return [
            (sketch, sketch.sram_levels(resident))
            for sketch in self.sketches(first, last, doubted)
            if sketch.cores == 1 or resident.isdisjoint([*sketch.loads, *sketch.stores])
        ]

    def _keepings(self, first: int, last: int) -> list[frozenset[int]]:
        """The sets of a group's outputs that are worth trying to keep in SRAM."""
        graph = self.graph
        housed = graph.housed(first, last)
        pinned = housed.union(t for t in range(first, last + 1) if graph.pins[t].resident)
        for tensor in sorted(pinned - housed):
            if tensor in graph.has_home or graph.last_read[tensor] <= last:
                raise Error(
                    f"{graph.names[tensor]}: only a result that later layers read can be resident"
                )
        if graph.is_planned(first, last):
            return [pinned]
        outputs = [
            t
            for t in range(first, last + 1)
            if graph.last_read[t] > last
            and t not in graph.has_home
            and self.options.residency
            and self.resident_bytes(t) < self.capacity
        ]
        small = [t for t in outputs if self.resident_bytes(t) <= self.capacity // 4]
        return sorted(set(map(pinned.union, ((), outputs, outputs[-1:], small))), key=sorted)

    def _group_ends(self, first: int) -> list[int]:
        """A group stops before a layer that needs its results from DRAM, such as for weights."""
        graph, ends = self.graph, [first]
        if (group := graph.pins[first].group) is not None:
            later = range(first, len(graph.layers))
            return [max(takewhile(lambda index: graph.pins[index].group == group, later))]
        if not self.options.fusion:
            return ends
        for last in range(first + 1, min(first + LONGEST_GROUP, len(graph.layers))):
            pin = graph.pins[last]
            starts = pin.loop or pin.group is not None or graph.pins[last - 1].resident
            if first <= graph.awaited[last] or starts:
                break
            if self.sketches(*self.spans.of(first, last).original, False):
                ends.append(last)
            elif last > ends[-1] + 1:  # the next layer may be one that joins two unlike results
                break
        return ends

    def _steps(
        self, first: int, last: int, states: tuple[State, ...], margin: int
    ) -> list[tuple[State, State, Choice]]:
        """The ways to run a group: one of `states` before it, the results that it keeps, and how.

        A state may hold a result of each time step. Only its size and its part in the group count.
        """
        span = self.spans.of(first, last)
        cores = 1 if self.graph.in_scan(first) else self.model.target.cores
        keepings, before = (
            [(x, self.held(x), span.in_original(x)) for x in sets]
            for sets in (self.keepings(first, last), states)
        )
        return [
            (state, keeping, choice)
            for (keeping, kept, made), (state, held, read) in product(keepings, before)
            if (room := self.capacity - held - kept) >= 0
            and (choice := self.choose(*span.original, read | made, room, margin, cores))
        ]

    def shortest_path(self) -> list[Step]:
        """`best[n]` has the cheapest way to each state that the first `n` layers can leave."""
        count, last_read, housed = len(self.graph.layers), self.graph.last_read, self.graph.housed()
        best = [dict[State, _Way]() for _ in range(count + 1)]
        best[0][frozenset()], furthest = _Way(0, frozenset()), 0
        for first in track(range(count), "Planning"):
            # With nothing resident, any layer fits, so that state always stays in the beam.
            beam = sorted(best[first].items(), key=lambda x: (bool(x[0]), x[1].cost))[:BEAM]
            ways = best[first] = dict(beam)
            for last in self.group_ends(first):
                span, reached = self.spans.of(first, last), best[last + 1]
                spent = {tensor for tensor in span.twins if last_read[tensor] <= last}
                staying, margin = (
                    {state: state - spent for state in ways},
                    self.margins[first, last],
                )
                for state, keeping, choice in self.steps(first, last, tuple(ways), margin):
                    cost, after = ways[state].cost + choice.cost, staying[state] | keeping - housed
                    if after not in reached or cost < reached[after].cost:
                        reached[after] = _Way(cost, state, Step(span, state | keeping, choice))
                        furthest = max(furthest, last + 1)
            if furthest == first:
                raise self._does_not_fit(first)
        path, way = list[Step](), best[count][frozenset()]
        while way.step:
            path.append(way.step)
            way = best[way.step.span.first][way.before]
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
            core = next((core for core, start in free_from.items() if start <= number), None)
            cost, sketch, resident, _ = step.choice
            stays = sketch.is_pinned or self.graph.in_scan(step.span.first)
            if core and not (stays or resident & {*sketch.loads, *sketch.stores}):
                shadow = list(
                    takewhile(partial(self._runs_beside, step.stores), path[number + 1 :])
                )
                alone = self.on_one_core(step)
                hidden = sum(later.choice.cost for later in shadow)
                if shadow and alone and max(alone.choice.cost, hidden) < cost + hidden:
                    moved = replace(alone.choice.sketch, first_core=core)
                    step = alone._replace(choice=alone.choice._replace(sketch=moved))
                    free_from[core] = number + 1 + len(shadow)
            yield step

    def _runs_beside(self, unfinished: set[int], later: Step) -> bool:
        return later.choice.sketch.cores == 1 and unfinished.isdisjoint(later.span.twins)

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
            if sum(sizes) + self.held(step.resident) > self.capacity:
                over[number] = sum(sizes) - step.choice.sram_needed
        requests += [Request(self.resident_bytes(t), n[0], n[-1]) for t, n in lives.items()]
        requests = [request for request in requests if request.size]
        try:
            if not over:
                pack(requests, self.capacity, both_ends=True)
        except NoRoom as full:
            over[full.group] = 0
        return over

    def run(self) -> list[Group]:
        while True:
            steps = list(self.side_by_side(self.shortest_path()))
            pairs = enumerate(pairwise(step.choice[1:] for step in steps))
            ties = {n + k for n, pair in pairs if run_at_once(self.model, *pair) for k in (0, 1)}
            groups = [
                Group(step, self.blueprint(*step.choice[1:], self.options.loops and n not in ties))
                for n, step in enumerate(track(steps, "Sizing buffers"))
            ]
            if not (over := self.overflows(groups)):
                return groups
            for number, error in over.items():
                (first, last, *_), resident, choice = groups[number].step
                span, held = (first, last), self.held(resident)
                if choice.sketch.is_pinned and choice.level == NONE:
                    raise self._does_not_fit(
                        first,
                        f": its group needs {error + held:,} bytes of {self.capacity:,}"
                        if error
                        else " beside the resident tensors",
                    )
                unused = self.capacity - choice.sram_needed - held
                # Large enough that the same step is not chosen again, so the search ends.
                self.margins[span] = max(error, unused + 1, self.margins[span] + 1)


def plan(model: Model) -> list[Group]:
    """The segment's groups, in order. Their buffers are known to fit activation SRAM."""
    check_layers(model)
    groups = _Search(model).run()
    check_plan(model, [(group.blueprint.loop, group.schedules) for group in groups])
    return groups
