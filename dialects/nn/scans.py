"""Loops over time steps. A *scan* runs some ops of a segment several `times`.

    %x = nn.scan_in %inputs times 30
    %h = nn.scan_state %first times 30
    %new = nn.conv %h, %weights residual %x
    %last = nn.scan_next %h, %new times 30
    %outputs = nn.scan_out %new times 30

A scan has no region, so that every pass sees its ops as it sees any others. It is all that the
data flows through from its entries, `scan_in` and `scan_state`, to its exits, `scan_next` and
`scan_out`. Time is the second of four axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np
from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryWriteEffect

from ...limits import MAX_STEPS
from ..arithmetic import Array
from ..locations import Located
from ..syntax import INTEGER, integer, plain
from .base import KernelOp
from .kernels import Kernel
from .ops import OnCodes
from .tensors import Tensor, require


@dataclass(frozen=True)
class Scanning(Kernel):
    """Base of the kernels that enter or leave a scan. They only pass values on."""

    times: int

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require(0 < self.times <= MAX_STEPS, f"a scan runs from 1 to {MAX_STEPS:,} times")
        require(
            len(result.shape) == 4 and len(set(map(_one_step, (*operands, result)))) == 1,
            "operands and result need rank 4, and may differ only in their number of steps",
        )
        *given, made = (tensor.shape[1] for tensor in (*operands, result))
        require(self.fits(given, made), "the steps of its operands do not give those of its result")

    def fits(self, given: list[int], made: int) -> bool:
        return {*given, made} == {1}

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return operands[-1]


def _one_step(tensor: Tensor) -> object:
    return tensor.shape[:1], tensor.shape[2:], len(tensor.shape), tensor.dtype, tensor.rescale


@dataclass(frozen=True)
class ScanIn(Scanning):
    mnemonic = "scan_in"
    first: int = 0
    stride: int = 1

    def after(self, turns: int) -> Self:
        """The same, as the scan meets it after so many turns."""
        return replace(self, first=self.first + turns * self.stride)

    def fits(self, given: list[int], made: int) -> bool:
        return made == 1 and all(0 <= self.after(k).first < given[0] for k in (0, self.times - 1))

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return operands[0][:, self.first, None]


@dataclass(frozen=True)
class ScanState(Scanning):
    mnemonic = "scan_state"


@dataclass(frozen=True)
class ScanNext(Scanning):
    mnemonic = "scan_next"


@dataclass(frozen=True)
class ScanOut(Scanning):
    """`evaluate` takes the operands of all turns."""

    mnemonic = "scan_out"
    backward: bool = False

    def fits(self, given: list[int], made: int) -> bool:
        return set(given) == {1} and made == self.times * len(given)

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return np.concatenate(operands[::-1] if self.backward else operands, 1)


class ScanningOp(OnCodes):
    """Base of a scan's entries and exits. Their properties are their kernels' fields."""

    times = prop_def(INTEGER)

    @property
    def kernel(self) -> Scanning:
        given = {name: isinstance(x, UnitAttr) or plain(x) for name, x in self.properties.items()}
        return cast(type[Scanning], self.KERNEL)(**given)

    @classmethod
    def from_kernel(cls, kernel: Scanning, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        given = ((each.name, getattr(kernel, each.name)) for each in fields(kernel))
        properties = {
            k: UnitAttr() if x is True else integer(x) for k, x in given if x is not False
        }
        return cls.of(inputs, result=result.type, regions=(), **properties)

    def verify_(self) -> None:
        super().verify_()
        block = cast(Block, self.parent)
        if self is next(op for op in reversed(block.ops) if isinstance(op, ScanningOp)):
            phases(block)


# Two equal entries are not one, and a state goes on whether or not its last value is read.
HAS_EFFECT = MemoryWriteEffect()


@irdl_op_definition
class ScanInOp(ScanningOp):
    """In each turn of a scan, one step of a sequence: the `first`, and then `stride` further on."""

    name = "nn.scan_in"
    sequence = operand_def(TensorType)
    first = prop_def(INTEGER, default_value=integer(0))
    stride = prop_def(INTEGER, default_value=integer(1))
    traits = traits_def(HAS_EFFECT)

    KERNEL: ClassVar = ScanIn


@irdl_op_definition
class ScanStateOp(ScanningOp):
    """Its operand in a scan's first turn, and then what its `nn.scan_next` took the turn before."""

    name = "nn.scan_state"
    initial = operand_def(TensorType)
    traits = traits_def(HAS_EFFECT)

    KERNEL: ClassVar = ScanState

    @property
    def setters(self) -> "list[ScanNextOp]":
        uses = (use.operation for use in self.result.uses if use.index == 0)
        return [op for op in uses if isinstance(op, ScanNextOp)]

    def verify_(self) -> None:
        require(len(self.setters) == 1, "a state needs exactly one nn.scan_next")
        super().verify_()


@irdl_op_definition
class ScanNextOp(ScanningOp):
    """Gives a state its value for the next turn. The result is that value after the last turn."""

    name = "nn.scan_next"
    carried = operand_def(TensorType)
    value = operand_def(TensorType)
    traits = traits_def(HAS_EFFECT)

    KERNEL: ClassVar = ScanNext

    def verify_(self) -> None:
        require(
            isinstance(self.carried.owner, ScanStateOp), "its first operand is an nn.scan_state"
        )
        super().verify_()


@irdl_op_definition
class ScanOutOp(ScanningOp):
    """Its operands in all turns of a scan, as a sequence. With `backward`, the last comes first."""

    name = "nn.scan_out"
    steps = var_operand_def(TensorType)
    backward = opt_prop_def(UnitAttr)

    KERNEL: ClassVar = ScanOut


SCAN_OPS = ScanInOp, ScanStateOp, ScanNextOp, ScanOutOp
ENTRIES, EXITS = SCAN_OPS[:2], SCAN_OPS[2:]


class Phase(NamedTuple):
    """The ops of one scan, which runs so many `times`; or else those between two, with 0."""

    ops: list[Operation]
    times: int = 0


def _makers(op: Operation) -> list[Operation]:
    return [x.owner for x in op.operands if isinstance(x.owner, Operation)]


def scans_of(block: Block) -> dict[Operation, Phase]:
    """The scan of each op that is part of one."""
    scans: dict[Operation, Phase] = {}
    for op in block.ops if any(isinstance(op, ScanningOp) for op in block.ops) else ():
        feeding = [scans[x] for x in _makers(op) if x in scans and not isinstance(x, EXITS)]
        if feeding and (isinstance(op, ENTRIES) or not isinstance(op, KernelOp)):
            raise Located(op, "it cannot read a value inside a scan; use nn.scan_out or scan_next")
        if joined := feeding + ([Phase([], plain(op.times))] if isinstance(op, ScanningOp) else []):
            scan = scans[op] = joined[0]
            for other in joined:
                if other.times != scan.times:
                    raise Located(op, f"it would run both {scan.times} and {other.times} times")
                for member in [x for x in other.ops if scans[x] is not scan]:
                    scans[member] = scan
                    scan.ops.append(member)
            scan.ops.append(op)
    position = {op: number for number, op in enumerate(scans)}
    for scan in {id(scan): scan for scan in scans.values()}.values():
        scan.ops.sort(key=position.__getitem__)
    return scans


def phases(block: Block) -> list[Phase]:
    """The block's ops in an order that runs, with those of each scan together."""
    if not (scans := scans_of(block)):
        return [Phase(list(block.ops))]
    position = {op: number for number, op in enumerate(block.ops)}
    found, done, waiting = [Phase([])], set[Operation](), set[Operation]()
    pending = list(reversed(block.ops))
    while pending:
        if (op := pending.pop()) in done:
            continue
        ops = scans[op].ops if op in scans else [op]
        read = {x for each in ops for x in _makers(each) if x not in done}
        if missing := read.difference(x for x in ops if not isinstance(x, EXITS)):
            if ops[0] in waiting:
                raise Located(op, "its scan needs a result of its own before it has ended")
            waiting.add(ops[0])
            pending += [op, *sorted(missing, key=position.__getitem__, reverse=True)]
            continue
        done.update(ops)
        if op in scans:
            found += [scans[op], Phase([])]
        else:
            found[-1].ops.append(op)
    return found


def erase_unread(block: Block) -> bool:
    """Erases what a scan computes for no reader outside it, and says whether there was any.

    A state keeps itself in use, so this follows what is needed, and not what has no reader.
    """
    if not (scans := scans_of(block)):
        return False
    needed, pending = set[Operation](), [op for op in block.ops if op not in scans]
    while pending:
        if (op := pending.pop()) not in needed:
            needed.add(op)
            pending += [*_makers(op), *(op.setters if isinstance(op, ScanStateOp) else ())]
    unread = [op for op in reversed(block.ops) if op not in needed]
    for op in unread:
        block.erase_op(op)
    return bool(unread)


def gather(block: Block) -> list[Phase]:
    """The block's `phases`, after putting its ops in their order."""
    found = phases(block)
    for op in (op for phase in found for op in phase.ops) if found[1:] else ():
        block.add_op(block.detach_op(op))
    return found
