"""Lists the ways to run a group that are worth pricing: its cuts into slabs, and its bands."""

from collections.abc import Iterator, Sequence

from ....dialects.tile.boxes import Extent
from ....dialects.tile.layers import ConvLayer, MatMulLayer, ProductLayer, WindowLayer
from ....dialects.tile.schedule import Dataflow
from ....targets.cost import ceil_div
from .bands import Cutting, Grain, Sketcher
from .model import Model
from .parts import sketches_in_parts
from .pinned import pinned_sketch
from .sketch import ALL, Sketch

LONGEST_STREAMING_GROUP = 3  # of layers whose weights do not fit together
LONGEST_NARROWED_GROUP = 11  # in slabs of columns, whose halos grow with each layer
GRAINS = tuple(Grain(cycles=cycles) for cycles in (256, 512, 1024, 2048))
SLAB_GRAINS = GRAINS[1::2]  # thin slabs have little work in a row, so bands are tall
COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024, 4096)
FEW_SLABS = (2, 3, 4)
MOST_BANDS = 24  # of a group that loads its weights again for each
NARROWEST_SLAB = 8  # columns
WIDE_SLAB = 256  # columns, beside which halos hardly count


class Candidates:
    """Each family of cuts goes from coarse to fine, and stops where finer ones cannot help."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.sketcher = model, model.graph, Sketcher(model)
        self.capacity = model.target.sram.activation_bytes

    def of(self, first: int, last: int, doubted: bool) -> list[Sketch]:
        """For layers `first` to `last`.

        A layer is `doubted` once a sketch of it has proved too small. It then also gets exact ones.
        """
        graph, pins = self.graph, self.graph.pins[first : last + 1]
        if graph.is_planned(first, last):
            return [pinned_sketch(self.model, first, last)]
        if (loop := pins[0].loop) and loop.dataflow is not Dataflow.OUTPUT:
            return self._grains(first, last, loop.splits, loop.cores)
        if loop:
            return [pinned_sketch(self.model, first, last)] if first == last else []
        forced, most = self.model.options.dataflow, self.model.target.cores
        # Each core loads weights of its own over the one bus, so fewer cores can be faster.
        core_counts = sorted({1, ceil_div(most, 2), most})
        found = [s for cores in core_counts for s in self._on_cores(first, last, cores)]
        stationary = [sketch for sketch in found if sketch.dataflow is Dataflow.WEIGHT]
        if forced == Dataflow.OUTPUT:
            found = []
        elif forced == Dataflow.INPUT:
            found = [sketch for sketch in found if sketch.splits[2] <= sketch.cores]
        elif forced == Dataflow.WEIGHT and (first < last or stationary):
            found = stationary
        streams_weights = forced == "auto" and len(stationary) < len(found)
        may_part = first == last and not (pins[0].band or pins[0].piece or pins[0].fold)
        if may_part and (streams_weights or doubted or not self._is_roomy(found)):
            for cores in core_counts:
                found += sketches_in_parts(self.model, first, cores)
        return found

    def _is_roomy(self, sketches: list[Sketch], share: float = 1) -> bool:
        """Whether any of them, with all its spare rows, fits a `share` of activation SRAM."""
        return any(s.sram_needed(frozenset(), ALL) <= share * self.capacity for s in sketches)

    def _on_cores(self, first: int, last: int, cores: int) -> list[Sketch]:
        """Each core takes some rows. Finer slabs are tried only while they could help."""
        by_channel = self._splits_by_channel(first, last)
        has_heads = any(isinstance(x, MatMulLayer) for x in self.graph.layers[first : last + 1])
        if not (by_channel or has_heads) and self._has_too_many_weights(first, last):
            return []
        down = cores if self.graph.layers[last].extent[0] >= cores else 1
        found = self._grains(first, last, (down, cores // down, 1), cores)
        if by_channel:
            found += list(self._channel_slabs(first, last, cores, found if cores == 1 else []))
        if has_heads:
            return found + list(self._query_slabs(first, last, cores, found))
        return found + list(self._column_slabs(first, last, cores, found))

    def _column_slabs(
        self, first: int, last: int, cores: int, coarser: list[Sketch]
    ) -> Iterator[Sketch]:
        layers = self.graph.layers[first : last + 1]
        rows, columns, _ = layers[-1].extent
        down = cores if rows >= cores else 1
        one_band = rows < 4 and columns >= 256  # only slabs let the engines overlap
        if len(layers) > LONGEST_NARROWED_GROUP and not one_band:
            return
        halos = first < last and any(
            isinstance(x, WindowLayer) and x.window.kernel[1] > 1 for x in layers
        )
        for count in FEW_SLABS if one_band and halos else COUNTS[1:]:
            is_enough = self._is_roomy(coarser) and not (one_band and count in FEW_SLABS)
            narrowest = WIDE_SLAB if halos and count not in FEW_SLABS else NARROWEST_SLAB
            if is_enough or columns < count * narrowest:
                return
            found = self._grains(first, last, (down, count * cores // down, 1), cores)
            coarser = coarser + found
            yield from found

    def _query_slabs(
        self, first: int, last: int, cores: int, coarser: list[Sketch]
    ) -> Iterator[Sketch]:
        """Blocks of a matrix product's rows: of all heads, or of a few, whose weights then stay."""
        rows, columns, _ = self.graph.layers[last].extent
        kept = (k for k in range(first, last + 1) if self.graph.last_read[k] > last)
        granules = {self.model.kept[index][1] for index in kept}
        most = columns // NARROWEST_SLAB
        for count in sorted({min(count, most) for count in COUNTS}.difference((0, 1))):
            if self._is_roomy(coarser, 1 / 2):
                return
            if len(granules) > 1 and columns % (count * max(granules)):
                continue  # the results' shares would differ, and slabs compute both
            coarser = []
            for down in sorted({cores if rows >= cores else 1, max(rows // 2, 1), rows}):
                coarser += self._grains(first, last, (down, count, 1), cores, GRAINS[:1])
            yield from coarser

    def _has_too_many_weights(self, first: int, last: int) -> bool:
        convs = (x for x in self.graph.layers[first : last + 1] if isinstance(x, ConvLayer))
        weights = sum(conv.kernel.weights.size for conv in convs)
        return last - first >= LONGEST_STREAMING_GROUP and weights > self.model.mapper.weight_ring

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

    def _channel_slabs(
        self, first: int, last: int, cores: int, coarser: list[Sketch]
    ) -> Iterator[Sketch]:
        """Ever thinner, until the weights stay and most of the SRAM is left for other tensors."""
        most = ceil_div(self.graph.layers[last].extent[2], self.model.kept[last][2])
        for count in (n * cores for n in COUNTS if 1 < n * cores <= most):
            if self._is_roomy([s for s in coarser if s.dataflow is Dataflow.WEIGHT], 1 / 4):
                return
            coarser = self._grains(first, last, (1, 1, count), cores, SLAB_GRAINS)
            yield from coarser

    def _grains(
        self, first: int, last: int, splits: Extent, cores: int, grains: Sequence[Grain] = GRAINS
    ) -> list[Sketch]:
        """Sketches with ever larger bands, while they can fit."""

        def sketch_with(grain: Grain) -> Sketch | None:
            return self.sketcher.sketch(first, Cutting(last, splits, cores, grain), self.capacity)

        found: list[Sketch] = []
        for sketch in map(sketch_with, grains):
            if not sketch:
                break
            if sketch.dataflow is Dataflow.INPUT:  # each band loads all weights, so try few bands
                if last - first >= LONGEST_STREAMING_GROUP:
                    return []
                rows = self.graph.layers[last].extent[0]
                tall = (Grain(bands=n) for n in COUNTS if n <= MOST_BANDS and n < 2 * rows)
                found.append(sketch)
                for fewer in filter(None, map(sketch_with, tall)):
                    found.append(fewer)
                    if self._is_roomy([fewer], 1 / 2):
                        break
                break
            if not found or sketch.bands != found[-1].bands:
                found.append(sketch)
        return found
