"""Chooses the groups of a segment, and which tensors stay in SRAM between them.

This is a shortest path over the layers in order. A step is a group of neighbouring layers, and
the state between steps is the set of tensors that are resident. Steps are priced by sketches. The
best path is then worked out exactly; a step that turns out not to fit gets a margin, and the search
runs again.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from ....dialects.tile.boxes import Extent
from ....dialects.tile.layers import ProductLayer
from ....dialects.tile.ops import Dataflow
from ....errors import Error
from ....targets.cost import ceil_div
from .bands import Cutting, Grain, Sketcher
from .blueprint import Blueprint, work_out
from .limits import check_layers, check_plan
from .model import Model
from .parts import sketches_in_parts
from .placement import NoRoom, Request, pack
from .sketch import ALL, ENGINES, NONE, Sketch

LONGEST_GROUP = 16
LONGEST_STREAMING_GROUP = 3  # of layers whose weights do not fit together
BEAM = 5
GRAINS = tuple(Grain(cycles=cycles) for cycles in (256, 512, 1024, 2048))
COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024, 4096)
NARROWEST_SLAB = 8


class Step(NamedTuple):
    """A group, the tensors that are resident while it runs, and its level of spare rows."""

    cost: float
    sketch: Sketch
    resident: frozenset[int]
    level: int


class Group(NamedTuple):
    step: Step
    blueprint: Blueprint


class _Search:
    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.options = model, model.graph, model.options
        self.capacity = model.target.sram.activation_bytes
        self.margins = Counter[tuple[int, int]]()
        self.sketcher = Sketcher(model)
        self.sketches = cache(self._sketches)
        self.step = cache(self._step)
        self.resident_bytes = cache(self._resident_bytes)
        self.blueprint = cache(partial(work_out, model))

    def _resident_bytes(self, tensor: int) -> int:
        return self.model.padded(self.model.resident_buffer(tensor).size(self.model.target))

    def _grains(self, first: int, last: int, splits: Extent, cores: int) -> list[Sketch]:
        """Sketches with ever larger bands, while they can fit."""
        found: list[Sketch] = []
        for grain in GRAINS:
            sketch = self.sketcher.sketch(first, Cutting(last, splits, cores, grain))
            if not sketch or sketch.sram[NONE] > self.capacity:
                break
            if sketch.dataflow is Dataflow.INPUT:
                if last - first >= LONGEST_STREAMING_GROUP:
                    return []
                rows = self.graph.layers[last].extent[0]
                grains = [Grain(bands=count) for count in COUNTS[:9] if count < 2 * rows]
                tall = (
                    self.sketcher.sketch(first, Cutting(last, splits, cores, g)) for g in grains
                )
                return [*found, sketch, *filter(None, tall)]
            if not found or sketch.bands != found[-1].bands:
                found.append(sketch)
        return found

    def _is_roomy(self, sketches: list[Sketch], share: float) -> bool:
        return any(s.sram_needed(frozenset(), ALL) <= share * self.capacity for s in sketches)

    def _splits_by_channel(self, first: int, last: int) -> bool:
        """Whether slabs of channels would compute nothing twice."""
        graph, channels = self.graph, self.graph.layers[last].extent[2]
        return all(
            graph.layers[index].extent[2] == channels
            and all(
                graph.layers[reader].is_channelwise
                or (operand and isinstance(graph.layers[reader], ProductLayer))
                for reader, operand in graph.readers[index]
                if reader <= last
            )
            for index in range(first, last + 1)
        )

    def _on_cores(self, first: int, last: int, cores: int) -> Iterator[Sketch]:
        rows, columns, channels = self.graph.layers[last].extent
        down = cores if rows >= cores else 1
        plain = self._grains(first, last, (down, cores // down, 1), cores)
        yield from plain
        roomy = self._is_roomy(plain, 1)
        if self._splits_by_channel(first, last):
            found = plain if cores == 1 else []
            for count in (n * cores for n in COUNTS if n * cores > 1):
                stationary = [s for s in found if s.dataflow is Dataflow.WEIGHT]
                if self._is_roomy(stationary, 1 / 4) or count > ceil_div(
                    channels, self.model.kept[last][2]
                ):
                    break
                found = self._grains(first, last, (1, 1, count), cores)
                roomy |= self._is_roomy(found, 1)
                yield from found
        for count in COUNTS[1 : None if first == last else 4]:
            one_band = rows < 4 and count <= 4 and columns >= 256  # slabs let the engines overlap
            if (roomy and not one_band) or columns < count * NARROWEST_SLAB:
                break
            found = self._grains(first, last, (down, count * cores // down, 1), cores)
            roomy |= self._is_roomy(found, 1)
            yield from found

    def _sketches(self, first: int, last: int, doubted: bool) -> list[Sketch]:
        """The ways to run a group. A `doubted` layer gets one that is sure to fit an empty SRAM."""
        forced, core_counts = self.options.dataflow, sorted({1, self.model.target.cores})
        found = [s for cores in core_counts for s in self._on_cores(first, last, cores)]
        if forced == Dataflow.OUTPUT:
            found = []
        elif forced == Dataflow.INPUT:
            found = [s for s in found if s.splits[2] <= s.cores]
        elif forced == Dataflow.WEIGHT and (
            first < last or any(s.dataflow == forced for s in found)
        ):
            found = [s for s in found if s.dataflow == forced]
        streams = any(sketch.dataflow is Dataflow.INPUT for sketch in found) and forced == "auto"
        if first == last and (streams or doubted or not self._is_roomy(found, 1)):
            found += (
                s for cores in core_counts for s in sketches_in_parts(self.model, first, cores)
            )
        return found

    def _step(
        self, first: int, last: int, resident: frozenset[int], margin: int, cores: int
    ) -> Step | None:
        """The best way to run a group on at most `cores`."""
        room = self.capacity - sum(map(self.resident_bytes, resident))
        best: Step | None = None
        for sketch in self.sketches(first, last, first == last and margin > 0) if room >= 0 else ():
            if sketch.cores > cores:
                continue
            if sketch.cores > 1 and not resident.isdisjoint([*sketch.loads, *sketch.stores]):
                continue  # cores exchange data only through DRAM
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
        outputs = [
            t
            for t in range(first, last + 1)
            if graph.last_read[t] > last
            and t not in graph.needs_dram
            and self.options.residency
            and self.resident_bytes(t) < self.capacity
        ]
        small = [t for t in outputs if self.resident_bytes(t) <= self.capacity // 4]
        return set(map(frozenset, ((), outputs, outputs[-1:], small)))

    def _group_ends(self, first: int) -> Iterator[int]:
        graph = self.graph
        for last in range(first, min(first + LONGEST_GROUP, len(graph.layers))):
            weights = graph.inputs[last][1] if graph.is_weights(last, 1) else -1
            if last > first and (
                not self.options.fusion
                or first <= weights < last
                or not self.sketches(first, last, False)
            ):
                return
            yield last

    def shortest_path(self) -> list[Step]:
        count, cores = len(self.graph.layers), self.model.target.cores
        best: list[dict[frozenset[int], tuple[float, Step | None, frozenset[int]]]]
        best = [{} for _ in range(count + 1)]
        best[0][frozenset()] = (0, None, frozenset())
        for first in range(count):
            states = sorted(best[first], key=lambda state: (bool(state), best[first][state][0]))
            for last in self._group_ends(first):
                for keeping in sorted(self._keepings(first, last), key=sorted):
                    for state in states[:BEAM]:
                        step = self.step(
                            first, last, state | keeping, self.margins[first, last], cores
                        )
                        if not step:
                            continue
                        after = frozenset(
                            t for t in step.resident if self.graph.last_read[t] > last
                        )
                        cost = best[first][state][0] + step.cost
                        if after not in best[last + 1] or cost < best[last + 1][after][0]:
                            best[last + 1][after] = (cost, step, state)
            if not best[first + 1]:
                raise Error(
                    f"node {self.graph.names[first]!r}: even its smallest tile does not fit the "
                    f"SRAMs of {self.model.target.name}; use a larger target, or a smaller window"
                )
        path, (_, step, state) = list[Step](), best[count][frozenset()]
        while step:
            path.append(step)
            _, step, state = best[step.sketch.first][state]
        return path[::-1]

    def side_by_side(self, path: list[Step]) -> Iterator[Step]:
        """Moves a branch to a spare core, if the groups after it need neither it nor that core."""
        free_from = dict.fromkeys(range(1, self.model.target.cores), 0)
        for number, step in enumerate(path):
            sketch, shadow = step.sketch, list[Step]()
            for later in path[number + 1 :]:
                reads = {
                    t
                    for i in range(later.sketch.first, later.sketch.last + 1)
                    for t in self.graph.inputs[i]
                }
                if later.sketch.cores > 1 or not reads.isdisjoint(sketch.stores):
                    break
                shadow.append(later)
            core = next((core for core, start in free_from.items() if start <= number), None)
            if shadow and core and step.resident.isdisjoint([*sketch.loads, *sketch.stores]):
                span = (sketch.first, sketch.last)
                alone = self.step(*span, step.resident, self.margins[span], 1)
                hidden = sum(later.cost for later in shadow)
                if alone and max(alone.cost, hidden) < step.cost + hidden:
                    step = alone._replace(sketch=replace(alone.sketch, first_core=core))
                    free_from[core] = number + 1 + len(shadow)
            yield step

    def overflows(self, groups: list[Group]) -> dict[int, int]:
        """By how many bytes each group misses activation SRAM, if it does."""
        requests: list[Request] = []
        lives: dict[int, list[int]] = {}
        over: dict[int, int] = {}
        for number, (step, blueprint) in enumerate(groups):
            sizes = [
                self.model.padded(b.size(self.model.target)) for b in blueprint.buffers.values()
            ]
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
            groups = [Group(step, self.blueprint(*step[1:])) for step in steps]
            if not (over := self.overflows(groups)):
                return groups
            for number, error in over.items():
                step = groups[number].step
                span = (step.sketch.first, step.sketch.last)
                used = step.sketch.sram_needed(step.resident, step.level)
                unused = self.capacity - used - sum(map(self.resident_bytes, step.resident))
                self.margins[span] = max(error, unused + 1, self.margins[span] + 1)


def plan(model: Model) -> list[Group]:
    check_layers(model)
    groups = _Search(model).run()
    check_plan(model, (group.blueprint for group in groups))
    return groups
