"""What a `tile.loop` means: the tiles that it runs, in order."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial, reduce
from itertools import product
from math import lcm
from typing import NamedTuple, cast

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from ...targets import Target
from ...targets.cost import round_up
from .. import nn
from ..arithmetic import DType
from ..syntax import OpT, integer, integers, plain
from . import ops, pipeline, weights
from .boxes import (
    Box,
    Extent,
    Span,
    at_seams,
    corner_of,
    evenly,
    grid,
    hull,
    size_of,
    steps,
    whole,
    widened,
)
from .buffers import Buffer, BufferType, Space, buffer_of, dram_granule
from .layers import ConvLayer, CopyLayer, Layer, MatMulLayer, ProductLayer, RearrangingLayer
from .ops import resolve
from .pipeline import Boxes
from .turns import Steps, outline_of, row_turns, slab_turns


def channel_granule(target: Target) -> int:
    """Slabs share out channels in multiples of this: whole beats, and whole weight blocks."""
    return round_up(target.array.width, target.dram.beat_bytes)


def kept_granule(target: Target, extent: Extent, dtype: DType, whole_blocks: bool = True) -> Extent:
    """Slabs share out a tensor that outlives them in multiples of this."""
    _, columns, channels = dram_granule(target, extent, dtype)
    if whole_blocks and channels < extent[2]:
        channels = lcm(channels, channel_granule(target))
    return 1, columns, channels


def copy_layer(target: Target, extent: Extent, dtype: DType) -> CopyLayer:
    tensor = nn.Tensor((1, *extent), dtype)
    return CopyLayer((tensor,), tensor, nn.Reshape(), dram_granule(target, extent, dtype))


@lru_cache(maxsize=1024)
def _parts_of_sum(everything: Box, depth: Extent | None) -> tuple[Box, ...]:
    return tuple(grid(everything, depth or size_of(everything)))


def parts(layer: Layer, box: Box, depth: Extent | None) -> Sequence[Box | None]:
    """The parts in which `box` is computed."""
    if isinstance(layer, ProductLayer):
        return _parts_of_sum(layer.depth(box[2]), depth)
    if isinstance(layer, RearrangingLayer) and depth:
        operands = range(len(layer.operands))
        needed = reduce(hull, filter(None, (layer.reads(k, box) for k in operands)), None)
        far = (sys.maxsize, sys.maxsize, sys.maxsize)
        cells = grid(widened(needed, depth, far), depth) if needed else [whole(depth)]
        used = [cell for cell in cells if any(layer.reads(k, box, cell) for k in operands)]
        return used or [whole(depth)]
    return (None,)


class _Step(NamedTuple):
    """A step of a loop. `owner` names its layer."""

    stage: pipeline.Stage
    op: ops.CopyOp | ops.ComputeOp
    output: SSAValue
    owner: SSAValue
    scratch: SSAValue | None = None
    piece: Extent | None = None
    depth: Extent | None = None
    fold: int = 1


def step_layer(op: ops.CopyOp | ops.ComputeOp, target: Target) -> Layer:
    if isinstance(op, ops.ComputeOp):
        return ops.layer_of(op.layer)
    dram = next(b for b in map(buffer_of, (op.source, op.destination)) if b.space is Space.DRAM)
    return copy_layer(target, dram.extent, dram.dtype)


def _step(loop: ops.LoopOp, op: ops.CopyOp | ops.ComputeOp, target: Target) -> _Step:
    layer, bands = step_layer(op, target), loop.bands
    granule = kept_granule(target, layer.extent, layer.result.dtype, not loop.narrow)
    band = plain(bands.step if bands and op.at is bands.variable else op.band, 1)
    inputs = tuple(op.sources) if isinstance(op, ops.ComputeOp) else (op.source,)
    stage = pipeline.Stage(layer, inputs, op.destination, band, granule if op.at else None)
    if isinstance(op, ops.CopyOp):
        return _Step(stage, op, op.destination, op.layer)
    return _Step(
        stage, op, op.destination, op.layer, op.scratch, *map(plain, (op.piece, op.depth, op.fold))
    )


class Ring:
    """Follows a ring of weight SRAM as it fills. Positions count all the bytes ever put in."""

    def __init__(self, target: Target, parameters: bool) -> None:
        self.start, self.capacity = weights.ring_of(target, parameters)
        self.alignment, self.head = target.dram.beat_bytes, 0
        self._positions: dict[Hashable, int] = {}

    def put(self, size: int, content: Hashable | None = None) -> int:
        """A `content` that the ring still holds keeps its position."""
        if (position := self._positions.get(content)) is not None and self.holds(position):
            return position
        position = self.head
        self.head += round_up(size, self.alignment)
        if content is not None:
            self._positions[content] = position
        return position

    def holds(self, position: int) -> bool:
        return self.head - position <= self.capacity


def new_rings(target: Target) -> list[list[Ring]]:
    """For each core, that of the weights and that of the parameters."""
    return [[Ring(target, False), Ring(target, True)] for _ in range(target.cores)]


class _Core:
    """Builds the ops of one core."""

    def __init__(self, loop: ops.LoopOp, steps: list[_Step], rings: list[Ring]) -> None:
        self.loop, self.steps, self.rings = loop, steps, rings
        self.stages, self.ops = [step.stage for step in steps], list[Operation]()
        self.line_buffers = {op.results[0] for op in loop.body.ops if isinstance(op, ops.AllocOp)}
        self.next_row: dict[SSAValue, int] = dict.fromkeys(self.line_buffers, 0)
        self.views: dict[SSAValue, SSAValue] = {}
        self.seen: dict[int, list[SSAValue]] = {}  # each step's operands, through those views
        self.home = cache(resolve)
        self.made: dict[tuple[SSAValue, Extent], SSAValue] = {}  # views, by their origins
        self.loaded: dict[tuple[object, ...], tuple[SSAValue, int]] = {}
        self.turn: list[Operation] | None = None  # the body of an open tile.repeat

    def add(self, step: _Step, op: OpT) -> OpT:
        op.location = step.op.location
        (self.ops if self.turn is None else self.turn).append(op)
        return op

    def place(self, boxes: dict[SSAValue, Box]) -> None:
        """Gives each of `boxes` the next rows of its line buffer."""
        spans: dict[SSAValue, Box] = {}
        homes = list(map(self.home, boxes))
        self.seen.clear()
        for (rows, columns, channels), (buffer, (_, _, shift)) in zip(
            boxes.values(), homes, strict=True
        ):
            box = (rows, columns, (channels[0] - shift, channels[1] - shift))
            spans[buffer] = hull(spans.get(buffer), box)
        for value, (buffer, (_, _, shift)) in zip(boxes, homes, strict=True):
            is_line_buffer = buffer in self.line_buffers
            row, column, channel = corner_of(spans[buffer]) if is_line_buffer else (0, 0, 0)
            origin = (row - self.next_row.get(buffer, 0), column, channel + shift)
            if not (view := self.made.get((buffer, origin)) if any(origin) else buffer):
                self.ops.append(ops.ViewOp.of(buffer, result=buffer.type, origin=integers(*origin)))
                view = self.made[buffer, origin] = self.ops[-1].results[0]
            self.views[value] = view
        for buffer in self.line_buffers & spans.keys():
            self.next_row[buffer] += size_of(spans[buffer])[0]

    def operands(self, step: _Step) -> list[SSAValue]:
        """The inputs and then the output, as the current slab sees them."""
        if not (seen := self.seen.get(id(step))):
            values = cast(Sequence[SSAValue], (*step.stage.inputs, step.output))
            seen = self.seen[id(step)] = [self.views.get(x) or self.home(x)[0] for x in values]
        return seen

    def load(
        self, step: _Step, channels: Span, part: Box | None, term: int = 0, row: int = 0
    ) -> SSAValue:
        """The weights of a `part`, or else the parameters, loaded now unless they still are."""
        layer, ring = step.stage.layer, self.rings[part is None]
        key = (step.owner, channels, part, term, row)
        if (earlier := self.loaded.get(key)) and ring.holds(earlier[1]):
            return earlier[0]
        if part:
            count = weights.weight_count(cast(ProductLayer, layer), channels, part, step.fold)
            dtype = layer.operands[0].dtype
            source = self.operands(step)[1] if isinstance(layer, MatMulLayer) else None
            own = {"part": ops.BoxAttr(part), "term": integer(term), "row": integer(row)}
            build = partial(ops.WeightsOp.of, step.owner, source, **own)
        else:
            count = weights.parameter_size(layer, channels, step.fold)
            dtype, build = DType.I8, partial(ops.ParametersOp.of, step.owner)
        is_shared = part and isinstance(layer, ConvLayer) and self.turn is None
        content = (cast(ConvLayer, layer).filters, step.fold, *key[1:]) if is_shared else None
        head, position = ring.head, ring.put(count * dtype.bytes, content)
        if position < head:  # this load takes over another layer's
            self.loaded = {k: x for k, x in self.loaded.items() if not k[2] or x[1] != position}
        address = integer(ring.start + position % ring.capacity)
        result, fold = _type(Space.WEIGHT, (1, 1, count), dtype), integer(step.fold)
        op = build(result=result, channels=integers(*channels), fold=fold, address=address)
        self.loaded[key] = (loaded := self.add(step, op).results[0]), position
        return loaded

    def multiply(self, step: _Step, layer: ProductLayer, box: Box, loads: Sequence[_Step]) -> None:
        """The sums of `box`, part by part, and their write-back."""
        dtype = DType.I32 if layer.operands[0].dtype.is_integer else DType.F32
        result, bounds, sums = _type(Space.ACC, size_of(box), dtype), ops.BoxAttr(box), None
        parameters, terms = self.load(step, box[2], None), range(layer.terms(box[2]))
        all_parts = _parts_of_sum(layer.depth(box[2]), step.depth)
        for part in all_parts:
            self.bring(step, box, part, loads, last=part is all_parts[-1])
            for term in terms:
                if is_matmul := isinstance(layer, MatMulLayer):  # its terms share their weights
                    tile = self.load(step, box[2], part, row=box[0][0])
                else:
                    tile = self.load(step, box[2], part, term)
                source, own = self.operands(step)[0], integer(term * is_matmul)
                op = ops.MultiplyOp.of(source, tile, sums, result=result, box=bounds, term=own)
                sums = self.add(step, op).results[0]
        *residual, output = self.operands(step)[layer.kernel.factors :]
        self.add(step, ops.WriteBackOp.of(sums, parameters, residual, output, box=bounds))

    def compute(self, step: _Step, box: Box, loads: Sequence[_Step] = ()) -> None:
        """One tile of a step. Each of `loads` first brings what each part reads."""
        if isinstance(layer := step.stage.layer, ProductLayer):
            self.multiply(step, layer, box, loads)
            return
        bounds = ops.BoxAttr(box)
        if isinstance(step.op, ops.CopyOp):
            self.add(step, ops.CopyOp.of(*self.operands(step), None, step.owner, box=bounds))
            return
        tables = self.load(step, (0, 0), None) if layer.tables else None
        for number, part in enumerate(parts(layer, box, step.depth)):
            self.bring(step, box, part, loads, last=True)
            *inputs, output = self.operands(step)
            operands = (step.owner, inputs, output, None, step.scratch, tables)
            later, within = UnitAttr() if number else None, part and ops.BoxAttr(part)
            self.add(step, ops.ComputeOp.of(*operands, box=bounds, part=within, later=later))

    def bring(
        self, step: _Step, box: Box, part: Box | None, loads: Sequence[_Step], last: bool
    ) -> None:
        """Loads what one part reads. A residual is needed only with the `last`."""
        layer = step.stage.layer
        for load in loads:
            operand = step.stage.inputs.index(load.stage.output)
            is_residual = isinstance(layer, ProductLayer) and operand > 0
            if (read := layer.reads(operand, box, part)) and (last or not is_residual):
                read = widened(read, load.stage.layer.granule, load.stage.layer.extent)
                self.place({load.output: read})
                self.compute(load, read)

    def held_first(self, step: _Step, spans: list[Span]) -> list[Span]:
        """Weights that overflow their ring start with those that the last band has left there."""
        layer, ring = step.stage.layer, self.rings[0]
        if len(spans) < 2 or not isinstance(layer, ConvLayer):
            return spans

        def position(channels: Span) -> int | None:
            key = (
                step.owner,
                channels,
                parts(layer, ((0, 1), (0, 1), channels), step.depth)[0],
                0,
                0,
            )
            earlier = self.loaded.get(key)
            return earlier[1] if earlier and ring.holds(earlier[1]) else None

        held = [(found, k) for k, span in enumerate(spans) if (found := position(span)) is not None]
        first = min(held)[1] if 0 < len(held) < len(spans) else 0
        return spans[first:] + spans[:first]

    def band(self, step: _Step, box: Box) -> None:
        """Its pieces, with channels changing slowest, so that they share their weights."""
        layer, size = step.stage.layer, size_of(box)
        rows, columns, channels = step.piece or size
        samples = at_seams(box[0], layer.seam)
        spans = self.held_first(step, list(steps(box[2], channels)))
        row_spans = [span for seamless in samples for span in evenly(seamless, rows)]
        for channel_span, row_span, column_span in product(
            spans, row_spans, steps(box[1], columns)
        ):
            self.compute(step, (row_span, column_span, channel_span))

    def run(self, boxes: Boxes) -> None:
        for band in pipeline.interleave(self.stages, boxes):
            self.band(self.steps[band.stage], band.box)

    def repeat(self, turn: Callable[[], None], times: int, moves: Steps) -> None:
        """A turn that loads into a ring cannot count on what that held before the loop."""
        if times == 1:
            return turn()
        heads, rows = [ring.head for ring in self.rings], self.next_row
        moves = {buffer: step for buffer, step in moves.items() if any(step)}
        lasting = {
            key: load
            for key, load in self.loaded.items()
            if not any(resolve(x)[0] in moves for x in cast(Operation, load[0].owner).operands)
        }
        while True:
            tiles = self.turn = list[Operation]()
            self.loaded, self.next_row = dict(lasting), dict(rows)
            turn()
            body, self.turn = Region(Block(tiles)), None
            is_quiet = [ring.head == head for ring, head in zip(self.rings, heads, strict=True)]
            kept = {key: load for key, load in lasting.items() if is_quiet[key[2] is None]}
            if len(kept) == len(lasting):
                break
            body.drop_all_references()
            lasting, (self.rings[0].head, self.rings[1].head) = kept, heads
        used = dict.fromkeys(resolve(value)[0] for op in tiles for value in op.operands)
        moving = [buffer for buffer in used if buffer in moves]
        down, across, deep = ([moves[buffer][axis] for buffer in moving] for axis in range(3))
        op = ops.RepeatOp.of(
            moving,
            regions=[body],
            count=integer(times),
            steps=integers(*down),
            columns=integers(*across) if any(across) else None,
            channels=integers(*deep) if any(deep) else None,
        )
        self.ops.append(op)
        self.loaded = lasting

    def run_all(self, slabs: Sequence[Boxes]) -> None:
        if not (length := plain(self.loop.turn)):
            return self.run_slabs(slabs)
        outlines = [outline_of(self.stages, boxes, _home) for boxes in slabs]
        for first, times, moves in slab_turns(slabs, outlines, length):
            outer = {x: step for x, step in moves.items() if x not in self.line_buffers}
            self.repeat(partial(self.run_slabs, first), times, outer)

    def run_slabs(self, slabs: Sequence[Boxes]) -> None:
        for boxes in slabs:
            regions = [(step, box) for step, box in zip(self.steps, boxes, strict=True) if box]
            if bands := self.loop.bands:
                self.place({step.output: box for step, box in regions})
                found = row_turns(self.stages, boxes, plain(bands.lead), plain(bands.turn), _home)
                for (first,), times, moves in found:
                    self.repeat(partial(self.run, first), times, moves)
            else:
                self.slab_in_parts(regions)

    def slab_in_parts(self, regions: Sequence[tuple[_Step, Box]]) -> None:
        """Output-stationary: loads are not stages of their own, but run for each part."""
        loads = [s for s in self.steps if isinstance(s.op, ops.CopyOp) and not s.stage.kept]
        for step, box in regions:
            if not any(step is load for load in loads):
                self.place({step.output: box})
                for rows in at_seams(box[0], step.stage.layer.seam):
                    self.compute(step, (rows, box[1], box[2]), loads)


def _home(key: Hashable) -> SSAValue:
    return resolve(cast(SSAValue, key))[0]


@lru_cache(maxsize=1024)
def _type(space: Space, extent: Extent, dtype: DType) -> BufferType:
    return BufferType(Buffer(space, extent, dtype))


def unroll(loop: ops.LoopOp, target: Target, rings: list[list[Ring]]) -> ops.UnrolledOp:
    """The tiles that `loop` runs. They use its line buffers."""
    found = [_step(loop, op, target) for op in loop.steps]
    stages, equal = [step.stage for step in found], plain(loop.turn) > 0
    bodies: list[list[Operation]] = [[] for _ in range(plain(loop.first_core))]
    for slabs in pipeline.dealt(stages, plain(loop.splits), plain(loop.cores), equal):
        core = _Core(loop, found, rings[len(bodies)])
        core.run_all(slabs)
        bodies.append(core.ops)
    return ops.UnrolledOp.of(regions=[Region(Block(body)) for body in bodies])
