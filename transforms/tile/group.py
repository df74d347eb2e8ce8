"""Lowers `nn` ops that have schedules to `tile` loops."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.locations import refusal
from ...dialects.module import segments, target_of
from ...dialects.nn.rewriting import PLANNED
from ...dialects.nn.scans import ScanInOp, gather, phases
from ...dialects.syntax import integer, integers
from ...dialects.tile import ops
from ...dialects.tile.boxes import extent_of, whole
from ...dialects.tile.buffers import Buffer, BufferType, Space, dram_buffer, some_channels
from ...dialects.tile.schedule import SCHEDULE, Dataflow, Loop, Schedule, schedule_of
from ...dialects.tile.unrolling import step_layer
from ...targets import Target
from ..conversion import Patterns, require_lowered
from .sequences import Sequences

Step = ops.CopyOp | ops.ComputeOp


def awaits_tiling(segment: func.FuncOp) -> bool:
    return all(op.dialect_name() != "tile" for op in segment.body.ops)


def layer_ops(segment: func.FuncOp) -> list[nn.KernelOp]:
    """The ops that compute. Dead ones are erased, and those of each scan are put together."""
    for op in reversed(list(segment.body.ops)):
        if isinstance(op, nn.KernelOp) and is_trivially_dead(op):
            Rewriter.erase_op(op)
    gather(segment.body.block)
    found = (op for op in segment.body.ops if isinstance(op, nn.KernelOp))
    return [op for op in found if not isinstance(op, nn.ConstantOp | nn.StackOp | nn.ScanningOp)]


def tensors_of(segment: func.FuncOp, layers: list[nn.KernelOp]) -> list[SSAValue]:
    """The results of the layers, and then all else that they may read."""
    ops = list(segment.body.ops)
    data = (op for op in ops if isinstance(op, nn.ConstantOp) and not op.is_parameter)
    others = (*data, *channel_stacks(segment), *(op for op in ops if isinstance(op, nn.ScanningOp)))
    return [*(op.result for op in layers), *segment.args, *(op.result for op in others)]


def stored_parts(result: SSAValue) -> list[SSAValue]:
    """The tensors that make up a segment's result in DRAM."""
    op = result.owner
    return list(op.inputs) if isinstance(op, nn.StackOp) and not op.channels else [result]


def channel_stacks(segment: func.FuncOp) -> list[nn.StackOp]:
    return [op for op in segment.body.ops if isinstance(op, nn.StackOp) and op.channels]


@dataclass
class Group:
    """The loop that is being built. `lines` has the SRAM buffer of each tensor in it."""

    members: list[nn.KernelOp]
    lines: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    loads: list[tuple[int, Step]] = field(default_factory=list[tuple[int, Step]])
    work: list[Step] = field(default_factory=list[Step])
    stores: list[Step] = field(default_factory=list[Step])


class Tiling:
    """The state of a segment's lowering. `homes` has the lasting buffer of each tensor."""

    def __init__(self, segment: func.FuncOp, target: Target) -> None:
        self.target, self.homes = target, dict[SSAValue, SSAValue]()
        self.placed: dict[SSAValue, SSAValue] = {}  # homes in stacks and sequences, still empty
        layers = layer_ops(segment)
        self.schedules = {op: schedule_of(op) for op in layers}
        self.inputs = {op: tuple(op.inputs) for op in layers}
        self.rank = {value: number for number, value in enumerate(tensors_of(segment, layers))}
        self.groups: dict[Operation, Group] = {}
        self.loops: list[Operation] = []  # of the current phase
        self.phases = phases(segment.body.block)
        phase = {op: number for number, each in enumerate(self.phases) for op in each.ops}
        for _, members in groupby(layers, lambda op: (phase[op], self.schedules[op].group)):
            group = Group(list(members))
            self.groups |= dict.fromkeys(group.members, group)

    def in_dram(self, value: SSAValue) -> BufferType:
        tensor = nn.Tensor.of(value)
        return BufferType(dram_buffer(self.target, extent_of(tensor), tensor.dtype))

    def place_stack(self, stack: nn.StackOp) -> list[ops.AllocOp]:
        """Its buffer in DRAM, and those of its parts inside that."""
        allocs, first = [ops.AllocOp.of(result=(kind := self.in_dram(stack.result)))], 0
        self.homes[stack.result] = outer = allocs[0].result
        for part in stack.inputs:
            own = some_channels(kind.data, nn.Tensor.of(part).shape[-1])
            allocs.append(ops.AllocOp.of(outer, result=BufferType(own), channel=integer(first)))
            self.placed[part], first = allocs[-1].result, first + own.extent[2]
        return allocs

    def line(self, group: Group, value: SSAValue, buffer: Buffer | None) -> SSAValue | None:
        """Where `value` passes through SRAM: in its own `buffer`, or in that of a move."""
        if buffer:
            return ops.AllocOp.of(result=BufferType(buffer)).result
        for move in (op for op in group.members if isinstance(op, nn.MoveOp)):
            schedule, inputs = self.schedules[move], self.inputs[move]
            for piece in move.kernel.pieces:
                source, run = inputs[piece.operand], piece.runs[-1][0]
                if source is value and piece.operand in schedule.holds:
                    return _view(self.result_buffer(group, move), run.at)
                if move.result is value and piece.operand == schedule.within:
                    return _view(group.lines.get(source) or self.homes.get(source), run.start)
        return None

    def result_buffer(self, group: Group, op: nn.KernelOp) -> SSAValue | None:
        if self.schedules[op].resident and (home := self.placed.pop(op.result, None)):
            group.lines[op.result] = home
        if op.result not in group.lines and (
            found := self.line(group, op.result, self.schedules[op].buffer)
        ):
            group.lines[op.result] = found
        return group.lines.get(op.result)


def _view(buffer: SSAValue | None, channel: int) -> SSAValue | None:
    if not buffer:
        return None
    home, (_, _, shift) = ops.resolve(buffer)
    return ops.ViewOp.of(home, result=home.type, origin=integers(0, 0, shift - channel)).result


TO_TILE = Patterns[Tiling]()


@TO_TILE.of(nn.ConstantOp)
def lower_constant(op: nn.ConstantOp, rewriter: PatternRewriter, tiling: Tiling) -> None:
    """Data gets a buffer in DRAM. Weights stay as they are, for the layers that read them."""
    if op.result in tiling.rank:
        buffer = ops.ConstantOp.of(op.result, result=tiling.in_dram(op.result))
        tiling.homes[op.result] = rewriter.insert(buffer, InsertPoint.after(op)).result


@TO_TILE.of(nn.KernelOp)
def lower_layer(op: nn.KernelOp, rewriter: PatternRewriter, tiling: Tiling) -> None:
    """The op moves into a `tile.layer`, and its copies and its work join its group's loop."""
    schedule, group, inputs = tiling.schedules[op], tiling.groups[op], tiling.inputs[op]
    loop = tiling.schedules[group.members[0]].loop
    if not loop or (schedule.band is None and loop.dataflow is not Dataflow.OUTPUT):
        raise refusal(op, "its schedule is not complete; run nn-plan first")
    layer = _declare(op, schedule, rewriter)

    def step(new: Step) -> Step:
        new.location = op.location
        return new

    def copy(source: SSAValue | None, destination: SSAValue | None, band: int) -> Step:
        if not (source and destination):
            raise refusal(op, "its schedule copies a tensor that has no buffer; run nn-plan first")
        return step(ops.CopyOp.of(source, destination, None, layer.result, band=integer(band)))

    loaded: dict[int, SSAValue | None] = {}
    for load in (load for load in schedule.loads if load.input in range(len(inputs))):
        value = inputs[load.input]
        loaded[load.input] = tiling.line(group, value, load.buffer)
        rank = 0 if loop.dataflow is Dataflow.OUTPUT else tiling.rank[value]
        group.loads.append((rank, copy(tiling.homes.get(value), loaded[load.input], load.band)))
        group.lines[value] = group.loads[-1][1].destination
    sources = [
        loaded.get(k) or group.lines.get(x) or tiling.homes.get(x) for k, x in enumerate(inputs)
    ]
    if isinstance(op, nn.MatMulOp):  # only DRAM can fill weight SRAM
        sources[1] = tiling.homes.get(inputs[1])
    if None in sources:
        raise refusal(op, "an input has no buffer that outlives its group; run nn-plan first")

    destination = tiling.result_buffer(group, op)
    if schedule.resident and destination:
        tiling.homes[op.result] = destination
        if not destination.owner.parent:
            rewriter.insert(cast(Operation, destination.owner))
    elif schedule.store or not destination:
        home = tiling.placed.pop(op.result, None)
        home = home or rewriter.insert(ops.AllocOp.of(result=tiling.in_dram(op.result))).result
        group.stores += [copy(destination, home, schedule.store)] if schedule.store else []
        tiling.homes[op.result], destination = home, destination or home
    scratch = Buffer(Space.ACT, (1, 1, schedule.scratch), DType.I8) if schedule.scratch else None
    work = ops.ComputeOp.of(
        layer.result,
        list(filter(None, sources)),
        destination,
        None,
        scratch and ops.AllocOp.of(result=BufferType(scratch)).result,
        None,
        band=integer(schedule.band or 1),
        piece=schedule.piece and integers(*schedule.piece),
        depth=schedule.depth and integers(*schedule.depth),
        fold=integer(schedule.fold or 1),
    )
    group.work.append(step(work))
    if op is group.members[-1]:
        tiling.loops.append(rewriter.insert(_loop(group, loop, tiling.target)))


@TO_TILE.of(func.ReturnOp)
def lower_return(op: func.ReturnOp, rewriter: PatternRewriter, tiling: Tiling) -> None:
    results = [(value, stored_parts(value)) for value in op.operands]
    if tiling.placed or not all(part in tiling.homes for _, parts in results for part in parts):
        raise refusal(op, "a result is never stored; run nn-plan first")
    outputs = [
        ops.OutputOp.of(tiling.homes[first], [tiling.homes[x] for x in further], result=value.type)
        for value, (first, *further) in results
    ]
    rewriter.replace(op, [*outputs, func.ReturnOp(*outputs)], [])


def _declare(op: nn.KernelOp, schedule: Schedule, rewriter: PatternRewriter) -> ops.LayerOp:
    """Moves `op` into a layer. The rewriter goes on after that."""
    block = Block(arg_types=[value.type for value in op.inputs])
    layer = ops.LayerOp.of(
        result=ops.LayerType(), regions=[Region(block)], notes=ops.NotesAttr(schedule.notes)
    )
    rewriter.insert(layer).result.name_hint = op.name.rpartition(".")[2]
    layer.location, rewriter.insertion_point = op.location, InsertPoint.after(op)
    op.detach()
    del op.attributes[SCHEDULE]
    for position, argument in zip(op.input_positions, block.args, strict=True):
        op.operands[position] = argument
    block.add_ops([op, nn.YieldOp.of(op.result)])
    return layer


def _loop(group: Group, loop: Loop, target: Target) -> ops.LoopOp:
    """Loads, then layers, then stores. The buffers that only they use are the loop's own."""
    steps = [
        *(op for _, op in sorted(group.loads, key=lambda load: load[0])),
        *group.work,
        *group.stores,
    ]
    slab, band = Block(arg_types=[ops.BoxType()]), Block(arg_types=[ops.BoxType()])
    slab.args[0].name_hint, band.args[0].name_hint = "slab", "band"
    written = [op.destination for op in steps]
    homes = [ops.resolve(value)[0] for value in written]
    scratch = [op.scratch for op in group.work if isinstance(op, ops.ComputeOp) and op.scratch]
    own = [
        value.owner
        for value in dict.fromkeys([*homes, *scratch, *written])
        if not value.owner.parent
    ]
    slab.add_ops(op for op in own if isinstance(op, Operation))
    last, in_bands = steps[-1], loop.dataflow is not Dataflow.OUTPUT
    bounds, step = whole(step_layer(last, target).extent), last.band
    for op in steps:
        variable = band if in_bands and op is last else slab
        op.assign("at", None if op.destination.owner in own else variable.args[0])
        op.band = op.band if in_bands and op is not last else None
        (band if in_bands else slab).add_op(op)
    if in_bands:
        slab.add_op(
            ops.ForOp.of(
                slab.args[0],
                regions=[Region(band)],
                step=step,
                turn=integer(loop.turn),
                lead=integer(loop.lead),
            )
        )
    op = ops.LoopOp.of(
        regions=[Region(slab)],
        bounds=ops.BoxAttr(bounds),
        splits=integers(*loop.splits),
        cores=integer(loop.cores),
        first_core=integer(loop.first_core),
        narrow=None if loop.whole_blocks else UnitAttr(),
        turn=integer(loop.slab_turn),
    )
    op.location = group.members[0].location
    return op


@dataclass(frozen=True)
class GroupPass(ModulePass):
    """Lowers `nn` ops to `tile` as their schedules say, by one pattern for each op.

    It decides nothing. Each op moves into a `tile.layer`, and each group becomes a `tile.loop`.
    The groups of a scan stand in a `tile.scan`.
    """

    name = "nn-lower"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in filter(awaits_tiling, segments(op)):
            self._lower(segment, target_of(op))

    def _lower(self, segment: func.FuncOp, target: Target) -> None:
        block, tiling = segment.body.block, Tiling(segment, target)
        segment.attributes.pop(PLANNED, None)
        inputs = [ops.InputOp.of(x, result=tiling.in_dram(x)) for x in block.args]
        tiling.homes |= {x: buffer.result for x, buffer in zip(block.args, inputs, strict=True)}
        places = [op for op in block.ops if isinstance(op, nn.StackOp | nn.ScanningOp)]
        allocs = [x for stack in channel_stacks(segment) for x in tiling.place_stack(stack)]
        block.insert_ops_before([*inputs, *allocs], cast(Operation, block.first_op))
        sequences = Sequences(block, target, tiling.homes, tiling.placed)
        for op in places:
            sequences.reserve(op)
        for members, times in tiling.phases:
            tiling.loops.clear()
            for op in members:
                if isinstance(op, ScanInOp):
                    sequences.enter(op)
                elif not isinstance(op, nn.StackOp | nn.ScanningOp):
                    TO_TILE.apply([op], tiling)  # one that is left would be blamed on its readers
                    require_lowered([op] * (op.parent is block), self.name, _is_tile)
            if times and tiling.loops:
                sequences.scan(tiling.loops, times)
        for op in reversed(places):
            Rewriter.erase_op(op)
        require_lowered(block.ops, self.name, _is_tile)


def _is_tile(op: Operation) -> bool:
    return op.dialect_name() == "tile" or isinstance(op, nn.ConstantOp | func.ReturnOp)
