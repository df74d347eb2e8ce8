"""Lowers unrolled, placed `tile` ops to `npu` instructions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import Rewriter

from ...backend.execution import unrolled
from ...dialects import nn, npu
from ...dialects.locations import refusal
from ...dialects.module import segments, set_manifest, target_of
from ...dialects.nn.ports import stored_manifest
from ...dialects.npu.loops import Stretch, joined
from ...dialects.npu.vector_steps import address_registers
from ...dialects.syntax import plain
from ...dialects.tile import ops
from ...dialects.tile.boxes import corner_of, size_of
from ...dialects.tile.buffers import Buffer, Space, buffer_of
from ...dialects.tile.layers import MatMulLayer
from ...progress import track
from ..conversion import Patterns, require_lowered
from . import selection
from .exchange import Exchange
from .memory_map import MemoryMap
from .planning.turns import LONGEST_TURN
from .selection import Place, Tile

TO_NPU = Patterns[MemoryMap]()


def _replace(op: Operation, rewriter: PatternRewriter, new: Iterable[npu.Item]) -> None:
    for item in new:
        cast(Block, op.parent).insert_op_before(npu.op_for(item), op)
    rewriter.erase(op)


@TO_NPU.of(ops.ViewOp)
def lower_view(op: ops.ViewOp, rewriter: PatternRewriter, memory: MemoryMap) -> None:
    """It has become part of its users' addresses."""
    rewriter.erase(op)


@TO_NPU.of(ops.CopyOp)
def lower_copy(op: ops.CopyOp, rewriter: PatternRewriter, memory: MemoryMap) -> None:
    *buffers, layer = op.operands
    source, destination = map(memory.place, buffers[:2])
    kind = npu.LoadAct if source.buffer.space is Space.DRAM else npu.Store
    copy = selection.transfer(source, destination, plain(op.box))
    _replace(op, rewriter, [kind(*copy, layer=memory.numbers[layer])])


@TO_NPU.of(ops.WeightsOp, ops.ParametersOp)
def lower_load(
    op: ops.WeightsOp | ops.ParametersOp, rewriter: PatternRewriter, memory: MemoryMap
) -> None:
    layer, number, destination, _, part = memory.load_of(op.results[0])
    buffer = buffer_of(op.results[0])
    if isinstance(op, ops.WeightsOp) and op.source:  # a matrix product's second operand
        box = cast(MatMulLayer, layer).weights_box(plain(op.row), plain(op.channels), part)
        dense = Buffer(Space.WEIGHT, size_of(box), buffer.dtype)
        landing = Place.of(memory.target, dense, destination, corner_of(box))
        source, strided, shape = selection.transfer(memory.place(op.source), landing, box)
        destination = destination._replace(strides=strided.strides)
    else:
        source, shape = memory.stored(op), (buffer.size(memory.target),)
    load = npu.LoadWeight(source, destination, shape, layer=number)
    _replace(op, rewriter, [] if op in memory.needless_loads else [load])


@TO_NPU.of(ops.MultiplyOp)
def lower_multiply(op: ops.MultiplyOp, rewriter: PatternRewriter, memory: MemoryMap) -> None:
    source, weights, *onto = op.operands
    layer, number, filters, fold, part = memory.load_of(weights)
    sizes = op.box.data, part, fold, plain(op.term)
    mac = selection.multiply(layer, *sizes, memory.place(source), filters, bool(onto), number)
    _replace(op, rewriter, [mac])


@TO_NPU.of(ops.WriteBackOp)
def lower_write_back(op: ops.WriteBackOp, rewriter: PatternRewriter, memory: MemoryMap) -> None:
    _, parameters, *buffers = op.operands
    (layer, number, loaded, fold, _), places = (
        memory.load_of(parameters),
        map(memory.place, buffers),
    )
    drain = selection.write_back(layer, op.box.data, fold, list(places), loaded, number)
    _replace(op, rewriter, [drain])


@TO_NPU.of(ops.ComputeOp)
def lower_compute(op: ops.ComputeOp, rewriter: PatternRewriter, memory: MemoryMap) -> None:
    """By the selection for its layer's op."""
    (own,), sources, (destination,), _, scratch, table = op.operand_groups()
    layer, number = memory.layers[own], memory.numbers[own]
    if select := selection.SELECTIONS.get(nn.op_type(layer.kernel)):
        tile = Tile(
            memory.target,
            layer,
            plain(op.box),
            list(map(memory.place, sources)),
            memory.place(destination),
            part=plain(op.part),
            is_first=not op.later,
            table=memory.load_of(table[0]).place if table else None,
            scratch=memory.place(scratch[0]).base._replace(strides=()) if scratch else None,
        )
        _replace(op, rewriter, [new.changed(layer=number) for new in select(tile)])


@TO_NPU.of(ops.RepeatOp)
def lower_repeat(op: ops.RepeatOp, rewriter: PatternRewriter, memory: MemoryMap) -> None:
    _replace(op, rewriter, _kept_loop(op, [op.body], memory))


def _kept_loop(op: ops.Repeating, tiles: Iterable[Region], memory: MemoryMap) -> list[npu.Item]:
    """Buffers that move by as many bytes share a register."""
    target, steps = memory.target, dict[SSAValue, int]()
    for value, move in op.moves.items():
        moved = ops.whole_of(value) if isinstance(op, ops.ScanOp) else value
        step, window = memory.place(moved).distance(move), memory.place(value).base.window
        if step := step % window[1] if window else step:
            steps[value] = step
    registers = {step: register for register, step in enumerate(dict.fromkeys(steps.values()), 1)}
    memory.move_with({value: registers[step] for value, step in steps.items()})
    body = [x.instruction for region in tiles for x in _lowered(region, memory)]
    memory.move_with({})
    adds = tuple(npu.Add(register, step) for step, register in registers.items())
    items, count = joined([Stretch(body, plain(op.count), adds)]), plain(op.count)
    if (
        len(registers) >= address_registers(target)
        or len(body) > LONGEST_TURN
        or max(map(abs, registers), default=0) * count >= 2**31
        or count == 1
        or target.errata.dma_drops_last_beat  # its way round needs SRAM that is free in that turn
    ):
        return [part for _, bundle in unrolled(items) for part in bundle.slots]
    return items


def _lowered(tiles: Region, memory: MemoryMap) -> list[npu.InstructionOp]:
    """Takes the instructions for `tiles` out of their region."""
    TO_NPU.apply(reversed(tiles.ops), memory)  # users first, so that an op can be erased
    require_lowered(tiles.ops, LowerPass.name, lambda op: isinstance(op, npu.InstructionOp))
    return [cast(npu.InstructionOp, tiles.block.detach_op(op)) for op in list(tiles.ops)]


def _core(code: list[Operation]) -> npu.CoreOp:
    """Later passes are faster without the ops, which matter only if a plug-in has marked one."""
    if any(op.attributes for op in code):
        return npu.CoreOp.holding(code)
    return npu.CoreOp.of([cast(npu.InstructionOp, op).instruction for op in code])


def _program(segment: func.FuncOp, memory: MemoryMap) -> npu.ProgramOp:
    count = max([1, *(len(group.regions) for group in memory.groups)])
    cores: list[list[Operation]] = [[] for _ in range(count)]
    exchange = Exchange()
    groups = [op for op in segment.body.ops if isinstance(op, ops.UnrolledOp | ops.ScanOp)]
    for group in track(groups, "Lowering"):
        meet = len(cores) > 1 and exchange.needs_barrier(map(memory.dram_uses, group.regions))
        for core in cores if meet else ():
            core.append(npu.op_for(npu.FULL_BARRIER))
        if isinstance(group, ops.ScanOp):
            items = _kept_loop(group, [each.regions[0] for each in group.body.ops], memory)
            cores[0] += map(npu.op_for, items)
        else:
            for core, region in zip(cores, group.regions, strict=False):
                core += _lowered(region, memory)
    program = npu.ProgramOp.holding(map(_core, cores))
    program.header = memory.header(segment.sym_name.data)
    program.attributes = dict(segment.attributes)
    return program


@dataclass(frozen=True)
class LowerPass(ModulePass):
    """Turns each segment into an `npu.program`, which is right if it runs one op at a time.

    It packs the weights, rewrites each tile to instructions by one pattern for each op, and puts a
    barrier between groups where one core depends on another. All sums still lie at the start of the
    accumulators, and there are no events yet. The types are gone afterwards, so the manifest's
    ports take over their scales. Layers with the same weights share their bytes, and a load of
    bytes that are still in place is left out.
    """

    name = "tile-lower"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        manifest = stored_manifest(op)
        for segment in segments(op):
            require_lowered(ops.outside_groups(segment.body.block), self.name, _is_unrolled)
            Rewriter.replace_op(
                segment, _program(segment, MemoryMap(segment.body.block, target_of(op)))
            )
        if manifest:
            set_manifest(op, manifest)
        require_lowered(op.ops, self.name, lambda op: isinstance(op, npu.ProgramOp))


def _is_unrolled(op: Operation) -> bool:
    if isinstance(op, ops.LoopOp):
        raise refusal(op, "tile-lower needs unrolled loops; run tile-unroll first")
    return op.dialect_name() == "tile" or isinstance(op, nn.ConstantOp | func.ReturnOp)
