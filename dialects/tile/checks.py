"""The rules of the `tile` dialect that reach beyond one op's signature.

People edit this IR by hand, so a loop is judged by the tiles that it would unroll to.
"""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from ...limits import MAX_DRAM_BYTES, MAX_EXECUTED_INSTRUCTIONS
from ...targets import Target
from .. import nn
from ..locations import Located, describe
from ..module import target_of
from ..nn.tensors import require
from ..syntax import plain
from . import ops
from .boxes import Extent, extent_of, grid_size, whole
from .buffers import Buffer, Space, buffer_of, dram_buffer, is_stretch_of, one_step, some_channels
from .layers import Layer, ProductLayer
from .unrolled_checks import TileChecker, require_copy, require_operands
from .unrolling import new_rings, step_layer, unroll


@dataclass(frozen=True)
class InContext(OpTrait):
    """The rules below. Ops inside a group are checked with the group, which knows their order."""

    def verify(self, op: Operation) -> None:
        module = op.get_toplevel_object()
        in_segment = isinstance(op.parent_op(), func.FuncOp | ops.ScanOp)
        if not (in_segment and isinstance(module, ModuleOp)):
            return
        match op:
            case ops.LoopOp():
                _check_loop(op, target_of(module))
            case ops.UnrolledOp():
                _check_unrolled(op, target_of(module))
            case ops.ScanOp():
                _check_scan(op)
            case ops.OutputOp():
                _check_output(op, target_of(module))
                _check_ports(cast(Block, op.parent))
            case ops.InputOp() | ops.ConstantOp() | ops.AllocOp():
                _check_buffer(op, target_of(module))
            case _:
                pass


@contextmanager
def _naming(op: Operation) -> Generator[None]:
    try:
        yield
    except VerifyException as error:
        box = op.properties.get("box")
        place = box.spelling() if isinstance(box, ops.BoxAttr) else ""
        if describe(op).endswith(op.name):  # it has no node to go by
            raise Located(op, f"{place and f'at {place}: '}{error}") from None
        raise Located(op, f"{op.name}{place and f' of {place}'}: {error}") from None


def _require_holds(buffer: Buffer, tensor: nn.Tensor) -> None:
    require(
        len(tensor.shape) == 4
        and (buffer.space, buffer.extent, buffer.dtype, buffer.spacing)
        == (Space.DRAM, extent_of(tensor), tensor.dtype, 1),
        "expected a dram buffer with the extent and element type of a tensor of rank 4",
    )


def _check_output(op: ops.OutputOp, target: Target) -> None:
    tensor, parts = nn.Tensor.of(op.result), [*map(buffer_of, op.operands)]
    if not op.further or len(tensor.shape) != 4:
        return _require_holds(parts[0], tensor)
    result = dram_buffer(target, extent_of(tensor), tensor.dtype)
    require(
        sum(prod(part.extent) for part in parts) == tensor.size
        and all(is_stretch_of(target, x, result, k == len(parts)) for k, x in enumerate(parts, 1)),
        "its buffers, end to end, must lie as the tensor does in dram",
    )


def _check_ports(block: Block) -> None:
    inputs = [op for op in block.ops if isinstance(op, ops.InputOp)]
    outputs = [op for op in block.ops if isinstance(op, ops.OutputOp)]
    require(
        [op.operands[:] for op in inputs] == [(argument,) for argument in block.args],
        "each argument has one tile.input, in order",
    )
    require(
        [value.owner for value in cast(Operation, block.last_op).operands] == outputs,
        "each result has one tile.output, in order",
    )
    buffers = {value for op in outputs for value in op.operands}
    require(
        len(buffers) == sum(len(op.operands) for op in outputs)
        and all(isinstance(x.owner, ops.AllocOp) and not x.owner.inside for x in buffers),
        "each result has a tile.alloc of its own",
    )


def _check_inside(op: ops.AllocOp, target: Target) -> None:
    first, buffer = plain(op.channel), buffer_of(op.result)
    require(op.step is not None or buffer.spacing == 1, "only a time step has a spacing")
    if not op.inside:
        return require(
            not first and op.step is None, "only a buffer inside another has a channel or a step"
        )
    outer, owner, beat = buffer_of(op.inside), op.inside.owner, target.dram.beat_bytes
    if op.step is not None:
        return require(
            0 <= plain(op.step) < buffer.spacing
            and buffer == one_step(outer, buffer.spacing)
            and outer.extent[0] % buffer.spacing == 0
            and ops.whole_of(op.inside) is op.inside
            and not first
            and op.address is None,
            "a time step must be one row of each sample, in a buffer that lies in no other",
        )
    require(
        isinstance(owner, ops.AllocOp) and not (owner.inside or op.address),
        "it has no address, and lies inside a tile.alloc that lies inside no other",
    )
    require(
        buffer == some_channels(outer, buffer.extent[2])
        and buffer.space is Space.DRAM
        and 0 <= first <= outer.extent[2] - buffer.extent[2]
        and first * buffer.dtype.bytes % beat == outer.pixel_bytes % beat == 0,
        "it must be some channels of a dram buffer, and start on a beat in each pixel",
    )


def _check_buffer(op: ops.InputOp | ops.ConstantOp | ops.AllocOp, target: Target) -> None:
    buffer, start = buffer_of(op.results[0]), 0
    require(buffer.space in (Space.DRAM, Space.ACT), "a buffer lies in dram or act")
    require(min(buffer.extent) >= 1 and buffer.gap >= 0, "an extent is below 1, or a gap below 0")
    require(
        buffer.layout is nn.Layout.NHWC
        or (buffer.layout, buffer.space, buffer.gap) == (nn.Layout.NC1HWC0, Space.ACT, 0),
        "a buffer is in NHWC or, in act and with no gap, in NC1HWC0",
    )
    if isinstance(op, ops.AllocOp):
        start = plain(op.address, 0)
        _check_inside(op, target)
    else:
        _require_holds(buffer, nn.Tensor.of(op.tensor))
    room = target.sram.activation_bytes if buffer.space is Space.ACT else MAX_DRAM_BYTES
    require(
        0 <= start <= room - buffer.size(target),
        f"the buffer lies outside the {room} bytes of {buffer.space}",
    )


def _check_unrolled(group: ops.UnrolledOp, target: Target) -> None:
    require(len(group.regions) <= target.cores, f"more regions than {target.name} has cores")
    for region in group.regions:
        _check_tiles(region.ops, TileChecker(target))


def _check_scan(scan: ops.ScanOp) -> None:
    for value, (stride, _, _) in scan.moves.items():
        first = plain(value.owner.step, -1) if isinstance(value.owner, ops.AllocOp) else -1
        require(
            first >= 0 and 0 <= first + (plain(scan.count) - 1) * stride < buffer_of(value).spacing,
            "each moving buffer must be a time step, and stay inside its sequence",
        )
    for op in scan.body.ops:
        if isinstance(op, ops.LoopOp):
            is_plain = plain(op.first_core) + plain(op.cores) == 1
            is_plain &= not (plain(op.turn) or (op.bands and plain(op.bands.turn)))
        else:
            is_plain = isinstance(op, ops.UnrolledOp) and len(op.regions) == 1
            is_plain &= not any(isinstance(tile, ops.RepeatOp) for tile in op.walk())
        require(
            is_plain, "it holds only groups on the first core, which have no turns of their own"
        )


def _check_tiles(tiles: Iterable[Operation], checker: TileChecker) -> None:
    for op in tiles:
        if isinstance(op, ops.RepeatOp):
            require(
                plain(op.count) * len(op.body.ops) <= MAX_EXECUTED_INSTRUCTIONS,
                f"a tile.repeat runs over {MAX_EXECUTED_INSTRUCTIONS:,} tiles",
            )
            for turn in range(plain(op.count)):
                checker.moves, checker.turn = op.moves, turn
                _check_tiles(op.body.ops, checker)
            checker.moves = {}
        else:
            with _naming(op):
                checker.check(op)


def _check_step(loop: ops.LoopOp, op: ops.CopyOp | ops.ComputeOp, target: Target) -> Layer:
    piece, depth = (plain(op.properties.get(name)) for name in ("piece", "depth"))
    sizes = (plain(op.band, 1), plain(op.properties.get("fold"), 1), *(piece or ()), *(depth or ()))
    require(min(sizes) >= 1, "band, piece, depth and fold must be positive")
    require(
        all(x is None or len(x) == 3 for x in (piece, depth)), "piece and depth have three sizes"
    )
    require(not op.properties.keys() & {"box", "part", "later"}, "in a loop, a step has no box")
    is_last, bands = op is loop.steps[-1], loop.bands
    outlives = not loop.is_ancestor(cast(Operation, op.destination.owner))
    require(outlives or not is_last, "the last step writes a buffer that outlives the loop")
    require(
        op.at is (bands.variable if bands and is_last else loop.variable if outlives else None),
        "the last step runs at the band, another at the slab if its buffer outlives the loop",
    )
    require(
        bool(op.band) == bool(bands and not is_last),
        "in a tile.for, each step but the last has a band",
    )
    if isinstance(op, ops.CopyOp):
        require_copy(op)
    layer = step_layer(op, target)
    if isinstance(op, ops.ComputeOp):
        require_operands(op, layer)
    tiles = grid_size(layer.extent, piece)
    if isinstance(layer, ProductLayer):
        tiles *= grid_size(layer.depth_size(1), depth)
    else:
        tiles = max(tiles, *(grid_size(extent_of(x), depth) for x in layer.operands))
    require(
        tiles <= MAX_EXECUTED_INSTRUCTIONS * target.cores,
        f"the step needs over {MAX_EXECUTED_INSTRUCTIONS:,} instructions",
    )
    return layer


def _check_order(loop: ops.LoopOp) -> None:
    steps = loop.steps
    for position, op in enumerate(steps):
        written = {op.destination, ops.whole_of(op.destination)}
        require(
            all(written.isdisjoint(other.operands) for other in steps[:position])
            and list(op.operands).count(op.destination) == 1,
            "a step writes a buffer that it, or an earlier step, uses",
        )
    if not loop.bands:
        working = [op for op in steps if isinstance(op, ops.ComputeOp)]
        require(
            len(working) == 1
            and all(
                op.destination in working[0].operands or op.operands[0] is working[0].destination
                for op in steps
            ),
            "a loop with no tile.for has one layer, and copies to and from it",
        )


def _check_loop(loop: ops.LoopOp, target: Target) -> None:
    require(loop.body.block.args, "its body has one argument, a box")
    first_core, splits, bands = plain(loop.first_core), plain(loop.splits), loop.bands
    require(
        0 <= first_core < first_core + plain(loop.cores) <= target.cores,
        f"its cores must be among the {target.cores} of {target.name}",
    )
    require(
        not bands
        or (
            bands.slab is loop.variable
            and plain(bands.step) > 0 <= min(plain(bands.turn), plain(bands.lead))
        ),
        "a tile.for walks its loop's slab, by a positive step",
    )
    require(
        plain(loop.turn) == 0 or (plain(loop.turn) > 0 and not (bands and plain(bands.turn))),
        "a turn is some slabs or some rows, since loops do not nest",
    )
    extents: list[Extent] = []
    for op in (*loop.body.ops, *(bands.body.ops if bands else ())):
        with _naming(op):
            if isinstance(op, ops.AllocOp):
                _check_buffer(op, target)
            elif isinstance(op, ops.CopyOp | ops.ComputeOp) and op in loop.steps:
                extents.append(_check_step(loop, op, target).extent)
            else:
                require(isinstance(op, ops.ViewOp) or op is bands, "it cannot stand here")
    require(
        extents and loop.bounds.data == whole(extents[-1]),
        "its bounds must be all that its last step makes",
    )
    require(
        len(splits) == 3
        and all(
            any(1 <= count <= extent[axis] * target.cores for extent in extents)
            for axis, count in enumerate(splits)
        )
        and prod(splits) <= MAX_EXECUTED_INSTRUCTIONS,
        "splits must be positive, and no finer than the steps' tensors",
    )
    _check_order(loop)
    unrolled = unroll(loop, target, new_rings(target))
    try:
        _check_unrolled(unrolled, target)
    finally:
        unrolled.drop_all_references()
