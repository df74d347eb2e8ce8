"""Gives a scan's tensors their homes, so that its entries and exits copy nothing.

What enters or leaves is one step of a sequence, and moves on from turn to turn. A state has one
buffer, which each turn overwrites. A home lies in SRAM if the layers that write it are resident.
"""

from collections.abc import Sequence
from typing import cast

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import nn
from ...dialects.locations import refusal
from ...dialects.nn.scans import ScanInOp, ScanNextOp, ScanOutOp
from ...dialects.syntax import integer, integers, plain
from ...dialects.tile import ops
from ...dialects.tile.boxes import extent_of
from ...dialects.tile.buffers import Buffer, BufferType, Space, buffer_of, dram_buffer, one_step
from ...dialects.tile.schedule import schedule_of
from ...targets import Target

Homes = dict[SSAValue, SSAValue]


class Sequences:
    """It adds to the `homes` of tensors that are there, and those `placed` before they are made."""

    def __init__(self, block: Block, target: Target, homes: Homes, placed: Homes) -> None:
        self._block, self._target, self._homes, self._placed = block, target, homes, placed
        self._strides: dict[SSAValue, int] = {}

    def reserve(self, op: Operation) -> None:
        """For an exit, before any layer is lowered."""
        if isinstance(op, ScanOutOp):
            count, steps = len(op.steps), op.tensor.shape[1]
            self._homes[op.result] = whole = self._home(op, op.steps)
            for number, value in enumerate(op.steps):
                at = (steps - 1 - number, -count) if op.backward else (number, count)
                self._placed[value] = self._step(whole, steps, *at)
        elif isinstance(op, ScanNextOp):
            writers = [cast(Operation, op.carried.owner).operands[0], op.value]
            home = self._home(op, writers)
            self._placed |= dict.fromkeys(writers, home)
            self._homes |= dict.fromkeys((op.carried, op.result), home)
            readers = (use.operation for use in op.carried.uses if use.operation is not op)
            writer = cast(Operation, op.value.owner)
            if not writers[0].has_one_use() or not all(
                x.is_before_in_block(writer) for x in readers
            ):
                raise refusal(op, "it overwrites a state that is still read; run nn-house-scans")

    def enter(self, op: ScanInOp) -> None:
        whole, steps = self._homes.get(op.sequence), nn.Tensor.of(op.sequence).shape[1]
        if not whole or ops.whole_of(whole) is not whole:
            raise refusal(op, "its sequence needs its own buffer; run nn-house-scans and nn-plan")
        self._homes[op.result] = self._step(whole, steps, plain(op.first), plain(op.stride))

    def scan(self, loops: Sequence[Operation], times: int) -> None:
        """Moves the groups of a scan into a `tile.scan`."""
        used = dict.fromkeys(x for loop in loops for op in loop.walk() for x in op.operands)
        moving = [x for x in used if self._strides.get(x)]
        steps, body = integers(*(self._strides[x] for x in moving)), Block()
        op = ops.ScanOp.of(moving, regions=[Region(body)], count=integer(times), steps=steps)
        op.location = loops[0].location
        Rewriter.insert_op(op, InsertPoint.after(loops[-1]))
        for loop in loops:
            loop.detach()
            body.add_op(loop)

    def _home(self, op: nn.KernelOp, values: Sequence[SSAValue]) -> SSAValue:
        """The buffer for the result of `op`, to which the layers of `values` write."""
        makers = [value.owner for value in values if value not in self._placed]
        layers = {
            x for x in makers if isinstance(x, nn.KernelOp) and schedule_of(x).group is not None
        }
        if len(layers) < len(values):
            raise refusal(op, "each value needs a layer of its own; run nn-house-scans and nn-plan")
        if len(resident := {schedule_of(layer).resident for layer in layers}) > 1:
            raise refusal(op, "the layers that write its buffer must all be resident, or none")
        extent, dtype = extent_of(op.tensor), op.tensor.dtype
        is_resident = resident.pop()
        buffer = (
            Buffer(Space.ACT, extent, dtype)
            if is_resident
            else dram_buffer(self._target, extent, dtype)
        )
        alloc = ops.AllocOp.of(result=BufferType(buffer))
        Rewriter.insert_op(alloc, InsertPoint.at_start(self._block))
        return alloc.result

    def _step(self, whole: SSAValue, steps: int, first: int, stride: int) -> SSAValue:
        kind = BufferType(one_step(buffer_of(whole), steps))
        op = ops.AllocOp.of(whole, result=kind, step=integer(first))
        Rewriter.insert_op(op, InsertPoint.after(cast(Operation, whole.owner)))
        self._strides[op.result] = stride
        return op.result
