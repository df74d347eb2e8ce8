"""The rules of the `tile` dialect that reach beyond one op's signature.

People edit this IR by hand, so a loop is judged by the tiles that it would unroll to.
"""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from math import prod
from typing import cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.utils.exceptions import VerifyException

from ...limits import MAX_DRAM_BYTES, MAX_EXECUTED_INSTRUCTIONS
from ...targets import Target
from ...targets.cost import ceil_div
from .. import nn
from ..arithmetic import DType
from ..module import target_of
from ..nn.kernels import require
from ..records import format_record
from . import ops
from .boxes import Extent, extent_of
from .buffers import Buffer, Space, buffer_of
from .layers import Layer, MapLayer, ProductLayer
from .unrolled_checks import TileChecker, layer_numbered, require_copy, require_operands
from .unrolling import copy_layer, unroll

IN_SEGMENT = (ops.Input, ops.Output, ops.Constant, ops.Alloc, ops.Loop, ops.Unrolled)
IN_LOOP = (ops.Alloc, ops.View, ops.Stage)
IN_UNROLLED = (
    ops.View,
    ops.Copy,
    ops.Weights,
    ops.Parameters,
    ops.Multiply,
    ops.WriteBack,
    ops.Compute,
)


def check(op: ops.TileOp) -> None:
    """Ops inside a group are checked with the group, which knows their order."""
    if isinstance(op.parent_op(), ops.TileOp):
        return
    segment, module = op.parent_op(), op.get_toplevel_object()
    if not (isinstance(segment, func.FuncOp) and isinstance(module, ModuleOp)):
        raise VerifyException("tile ops stand in a func.func")
    require(isinstance(op.fields, IN_SEGMENT), "this op stands in a tile.loop or tile.unrolled")
    block, target = cast(Block, op.parent), target_of(module)
    match fields := op.fields:
        case ops.Loop():
            _check_loop(op, fields, ops.layers_of(block), target)
        case ops.Unrolled():
            _check_unrolled(op, ops.layers_of(block), target)
        case ops.Output():
            _require_holds(buffer_of(op.operands[0]), nn.Tensor.of(op.results[0]))
            _check_ports(block)
        case _:
            _check_buffer(op, target)


@contextmanager
def _naming(op: ops.TileOp) -> Generator[None]:
    try:
        yield
    except VerifyException as error:
        raise VerifyException(f"{op.name} {format_record(op.fields)}: {error}") from None


def _require_holds(buffer: Buffer, tensor: nn.Tensor) -> None:
    require(
        len(tensor.shape) == 4
        and (buffer.space, buffer.extent, buffer.dtype)
        == (Space.DRAM, extent_of(tensor), tensor.dtype),
        "expected a dram buffer with the extent and element type of a tensor of rank 4",
    )


def _check_ports(block: Block) -> None:
    inputs, outputs = (
        [op for op in block.ops if isinstance(ops.fields_of(op), kind)]
        for kind in (ops.Input, ops.Output)
    )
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
        len(buffers) == len(outputs)
        and all(isinstance(ops.fields_of(value.owner), ops.Alloc) for value in buffers),
        "each result has a tile.alloc of its own",
    )


def _check_buffer(op: ops.TileOp, target: Target) -> None:
    buffer, start = buffer_of(op.results[0]), 0
    require(buffer.space in (Space.DRAM, Space.ACT), "a buffer lies in dram or act")
    require(min(buffer.extent) >= 1 and buffer.gap >= 0, "an extent is below 1, or a gap below 0")
    require(
        buffer.layout is nn.Layout.NHWC
        or (buffer.layout, buffer.space, buffer.gap) == (nn.Layout.NC1HWC0, Space.ACT, 0),
        "a buffer is in NHWC or, in act and with no gap, in NC1HWC0",
    )
    match op.fields:
        case ops.Input():
            _require_holds(buffer, nn.Tensor.of(op.operands[0]))
        case ops.Constant(value):
            _require_holds(buffer, nn.Tensor(value.shape, DType.of(value)))
        case ops.Alloc(address):
            start = address or 0
        case _:
            pass
    room = target.sram.activation_bytes if buffer.space is Space.ACT else MAX_DRAM_BYTES
    require(
        0 <= start <= room - buffer.size(target),
        f"the buffer lies outside the {room} bytes of {buffer.space}",
    )


def _members(
    group: ops.TileOp, body: Iterable[Operation], kinds: tuple[type, ...]
) -> list[ops.TileOp]:
    members = cast(list[ops.TileOp], list(body))
    for op in members:
        require(isinstance(ops.fields_of(op), kinds), f"{op.name} cannot stand in {group.name}")
        if isinstance(op.fields, ops.View):
            require(
                op.results[0].type == op.operands[0].type
                and buffer_of(op.results[0]).space is Space.ACT,
                "a view has the type of its operand, which lies in act",
            )
    return members


def _check_unrolled(group: ops.TileOp, layers: dict[int, Layer], target: Target) -> None:
    require(len(group.regions) <= target.cores, f"more regions than {target.name} has cores")
    for region in group.regions:
        checker = TileChecker(layers, target)
        for op in _members(group, region.ops, IN_UNROLLED):
            with _naming(op):
                checker.check(op)


def _count(extent: Extent, step: Extent | None) -> int:
    return prod(map(ceil_div, extent, step or extent))


def _stage_layer(op: ops.TileOp, layers: dict[int, Layer], target: Target) -> Layer:
    stage = cast(ops.Stage, op.fields)
    sizes = (stage.band, stage.fold, *(stage.piece or ()), *(stage.depth or ()))
    require(min(sizes) >= 1, "band, piece, depth and fold must be positive")
    if stage.layer is None:
        require_copy(op.operands)
        dram = next(b for b in map(buffer_of, op.operands) if b.space is Space.DRAM)
        layer = copy_layer(target, dram.extent, dram.dtype)
    else:
        layer = layer_numbered(layers, stage.layer)
        count = len(layer.operands) + 1
        require_operands(op.operands, *range(count, count + 1 + isinstance(layer, MapLayer)))
    tiles = _count(layer.extent, stage.piece)
    if isinstance(layer, ProductLayer):
        tiles *= _count(layer.depth_size(1), stage.depth)
    else:
        tiles = max(tiles, *(_count(extent_of(x), stage.depth) for x in layer.operands))
    require(
        tiles <= MAX_EXECUTED_INSTRUCTIONS * target.cores,
        f"the stage needs over {MAX_EXECUTED_INSTRUCTIONS:,} instructions",
    )
    return layer


def _check_order(stages: list[ops.TileOp], dataflow: ops.Dataflow) -> None:
    for position, op in enumerate(stages):
        require(
            all(op.operands[-1] not in other.operands for other in stages[:position])
            and op.operands[-1] not in op.operands[:-1],
            "a stage writes a buffer that it, or an earlier stage, uses",
        )
    if dataflow is ops.Dataflow.OUTPUT:
        working = [op for op in stages if cast(ops.Stage, op.fields).layer is not None]
        require(
            len(working) == 1
            and all(
                op.operands[-1] in working[0].operands or op.operands[0] is working[0].operands[-1]
                for op in stages
            ),
            "an output-stationary loop has one layer, and copies to and from it",
        )


def _check_loop(op: ops.TileOp, loop: ops.Loop, layers: dict[int, Layer], target: Target) -> None:
    require(len(op.regions) == 1, "a loop has one region")
    require(
        0 <= loop.first_core < loop.first_core + loop.cores <= target.cores,
        f"its cores must be among the {target.cores} of {target.name}",
    )
    stages: list[ops.TileOp] = []
    extents: list[Extent] = []
    for member in _members(op, op.regions[0].ops, IN_LOOP):
        with _naming(member):
            if isinstance(member.fields, ops.Alloc):
                _check_buffer(member, target)
            elif isinstance(member.fields, ops.Stage):
                extents.append(_stage_layer(member, layers, target).extent)
                stages.append(member)
    require(
        all(
            any(1 <= count <= extent[axis] * target.cores for extent in extents)
            for axis, count in enumerate(loop.splits)
        )
        and prod(loop.splits) <= MAX_EXECUTED_INSTRUCTIONS,
        "splits must be positive, and no finer than the stages' tensors",
    )
    _check_order(stages, loop.dataflow)
    trial = op.clone()  # unrolling takes a loop's buffers out of it
    unrolled = cast(ops.TileOp, unroll(trial, layers, target)[-1])
    try:
        _check_unrolled(unrolled, layers, target)
    finally:
        trial.drop_all_references()
        unrolled.drop_all_references()
