"""Writes a schedule on each `nn` op."""

from contextlib import suppress
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from ...dialects import nn
from ...dialects.locations import describe, refusal
from ...dialects.module import segments, target_of
from ...dialects.nn.rewriting import PLANNED
from ...dialects.nn.scans import ScanOutOp, phases
from ...dialects.tile.layers import Layer, layer_for
from ...dialects.tile.schedule import SCHEDULE, Dataflow, Schedule, ScheduleAttr, schedule_of
from ...dialects.verification import verify
from ...errors import Error
from ...targets import Target
from ..conversion import require_lowered
from .group import GroupPass, awaits_tiling, channel_stacks, layer_ops, stored_parts, tensors_of
from .planning.explain import explained
from .planning.graph import OBJECTIVES, Graph, Options
from .planning.model import Model
from .planning.pinned import check_fields
from .planning.scans import on_chip, with_scans
from .planning.search import plan
from .selection import SELECTIONS


def checked_layer(op: nn.KernelOp) -> Layer:
    if not isinstance(op, nn.ProductOp) and type(op) not in SELECTIONS:
        way_out = (
            "compile its layer in INT8" if isinstance(op, nn.FunctionOp) else "lower it to nn ops"
        )
        raise refusal(op, f"no instruction computes {op.name}; {way_out}")
    try:
        return layer_for(op)
    except VerifyException as error:
        raise refusal(op, error) from None


def _graph(segment: func.FuncOp, ops: list[nn.KernelOp]) -> Graph:
    block, stacks = segment.body.block, channel_stacks(segment)
    values = tensors_of(segment, ops)
    numbers = {value: number for number, value in enumerate(values)}
    results = [numbers[x] for value in list(block.ops)[-1].operands for x in stored_parts(value)]
    parts = [(numbers.get(x, -1), numbers[op.result]) for op in stacks for x in op.inputs]
    whole = {stack for _, stack in parts}
    graph = Graph(
        layers=tuple(map(checked_layer, ops)),
        inputs=tuple(tuple(numbers[value] for value in op.inputs) for op in ops),
        tensors=tuple(map(nn.Tensor.of, values)),
        results=tuple(x for x in results if x not in whole) + tuple(x for x, _ in parts),
        names=tuple(map(describe, ops)),
        pins=tuple(map(schedule_of, ops)),
        stacks=dict(parts),
    )
    sequences = {numbers[op.result] for op in block.ops if isinstance(op, ScanOutOp)}
    made = {number for number in graph.results if 0 <= number < len(ops) or number in sequences}
    if any(len(t.shape) != 4 for t in graph.tensors) or not 0 < len(made) == len(graph.results):
        raise Error(f"segment {segment.sym_name.data!r} is not in device form; legalize it first")
    check_fields(graph)
    return with_scans(graph, phases(block), numbers)


@dataclass(frozen=True)
class PlanPass(ModulePass, Options):
    """Chooses how each layer runs, and writes that on its op as a `schedule`.

    One search against the cost rules chooses the groups of fused layers, the tensors that stay in
    SRAM between them, each group's slabs, bands, pieces and dataflow, and each buffer's layout. A
    layer that no line buffer can hold runs output-stationary, in parts. So any product fits, and
    another layer does if one window or reduction of it fits activation SRAM. No choice changes an
    INT8 result.

    What a schedule already says is kept, or refused with the reason. Each Boolean option allows one
    optimization. `dataflow` forces `weight`, `input` or `output` stationary order wherever that
    fits, and `turn` turns of that many rows. `variant` picks one of the cost model's settings.
    `objective` is what the search minimizes by its estimates: `cycles` or `energy`.

    A long group is cut into turns, so that it compiles to a loop, if by the cost model that takes
    under 1.5% more cycles.
    """

    name = "nn-plan"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.dataflow not in ("auto", *Dataflow):
            raise Error(f"{self.name}: dataflow must be auto, {', '.join(Dataflow)}")
        if self.objective not in OBJECTIVES:
            raise Error(f"{self.name}: objective must be {' or '.join(OBJECTIVES)}")
        is_pinned = False
        for segment in filter(awaits_tiling, segments(op)):
            require_lowered(
                segment.body.ops, self.name, lambda op: isinstance(op, nn.KernelOp | func.ReturnOp)
            )
            ops = layer_ops(segment)
            graph = _graph(segment, ops)
            for layer, schedule in zip(ops, self._schedules(graph, target_of(op)), strict=True):
                layer.attributes[SCHEDULE] = ScheduleAttr(schedule)
            segment.attributes[PLANNED] = UnitAttr()
            is_pinned |= any(pin != Schedule() for pin in graph.pins)
        if is_pinned:  # the rules of `tile` say what the machine allows
            trial = op.clone()
            GroupPass().apply(ctx, trial)
            verify(trial, "its schedule cannot be kept: ")

    def _schedules(self, graph: Graph, target: Target) -> list[Schedule]:
        def schedules(graph: Graph) -> list[Schedule]:
            model = Model(graph, target, self)
            return explained(model, plan(model))

        if graph.homes and (self.residency or any(pin.resident for pin in graph.pins)):
            with suppress(Error):  # homes in SRAM may leave some layer no room
                return schedules(on_chip(graph, target))
        return schedules(graph)


@dataclass(frozen=True)
class PlanAndGroupPass(ModulePass, Options):
    """Runs `nn-plan` with these options, and then `nn-lower`."""

    name = "tile-group"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PlanPass(**vars(self)).apply(ctx, op)
        GroupPass().apply(ctx, op)
