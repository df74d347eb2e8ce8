"""The `npu` ops, derived from the instruction table.

npu.program <name = "main", ...> {
  npu.core {
    npu.bundle {
      npu.load_act <source = input[0], destination = act[0], shape = [64], signal = [0]>
    }
  }
}
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import ClassVar, Self, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from ..records import RecordAttr, format_record, parse_record, record_attribute
from . import instructions, scalar, vector
from .instructions import SLOTS, Instruction
from .program import Bundle, Header, Item, Program
from .scalar import Scalar

INSTRUCTIONS: tuple[type[Instruction], ...] = (
    instructions.Nop,
    instructions.LoadAct,
    instructions.LoadWeight,
    instructions.Conv,
    instructions.Depthwise,
    instructions.Pool,
    instructions.Lrn,
    instructions.Move,
    instructions.Fill,
    instructions.Lookup,
    vector.Vector,
    instructions.Drain,
    instructions.Store,
)
SCALARS: tuple[type[Scalar], ...] = (scalar.Set, scalar.Add, scalar.Loop, scalar.Barrier)


class InstructionOp(IRDLOperation):
    """Base of the ops that hold one instruction, or one scalar."""

    ATTRIBUTE: ClassVar[type[RecordAttr[Instruction | Scalar]]]

    fields = prop_def(Attribute)

    @property
    def instruction(self) -> Instruction | Scalar:
        return cast("RecordAttr[Instruction | Scalar]", self.properties["fields"]).data

    @classmethod
    def blank(cls) -> Self:
        return cls.create()

    def verify_(self) -> None:
        if not isinstance(self.fields, self.ATTRIBUTE):
            raise VerifyException("wrong kind of fields")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {format_record(self.instruction)}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        fields = cls.ATTRIBUTE(parse_record(parser, cls.ATTRIBUTE.record_type))
        return cls.create(properties={"fields": fields})


def _define_op(kind: type[Instruction | Scalar]) -> type[InstructionOp]:
    name = f"npu.{kind.mnemonic}"
    members = {"name": name, "__doc__": kind.__doc__}
    op = type(f"{kind.__name__}Op", (InstructionOp,), members)
    op = irdl_op_definition(cast(type[InstructionOp], op))
    op.ATTRIBUTE = record_attribute(name, kind)
    return op


INSTRUCTION_OPS: dict[type[Instruction | Scalar], type[InstructionOp]] = {
    kind: _define_op(kind) for kind in (*INSTRUCTIONS, *SCALARS)
}


class ContainerOp(IRDLOperation):
    """Base of the ops that hold a list of others."""

    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def holding(cls, ops: Iterable[Operation], **properties: Attribute) -> Self:
        return cls.create(properties=properties, regions=[Region(Block(ops))])

    @classmethod
    def blank(cls) -> Self:
        return cls.holding(())

    def require_children(self, *kinds: type[Operation]) -> None:
        for op in self.body.ops:
            if not isinstance(op, kinds):
                raise VerifyException(f"{self.name} cannot hold {op.name}")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_region(self.body, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        body = parser.parse_region()
        return cls.create(regions=[body if body.blocks else Region(Block())])


@irdl_op_definition
class BundleOp(ContainerOp):
    """Instructions that issue in one cycle: at most one for each slot, and one scalar."""

    name = "npu.bundle"

    def verify_(self) -> None:
        self.require_children(InstructionOp)
        parts = [cast(InstructionOp, op).instruction for op in self.body.ops]
        slots = [
            SLOTS[part.engine] if isinstance(part, Instruction) else "scalar" for part in parts
        ]
        for slot in slots:
            if slots.count(slot) > 1:
                raise VerifyException(f"a bundle has one {slot} slot")


@irdl_op_definition
class CoreOp(ContainerOp):
    """The code of one core, in the order of issue."""

    name = "npu.core"

    def verify_(self) -> None:
        self.require_children(InstructionOp, BundleOp)

    @property
    def items(self) -> tuple[Item, ...]:
        return tuple(map(_item_of, self.body.ops))

    @classmethod
    def of(cls, items: Iterable[Item]) -> Self:
        core = cls.blank()
        core.refill(items)
        return core

    def refill(self, items: Iterable[Item]) -> None:
        """Replaces the code. Building an op is slow, so the old ones take the new instructions."""
        spare = defaultdict[str, list[Operation]](list)
        for op in list(self.body.ops):
            for part in (*op.regions[0].ops, op) if op.regions else (op,):
                part.detach()
                spare[part.name].append(part)

        def op_of(item: Item) -> Operation:
            kind = BundleOp if isinstance(item, Bundle) else INSTRUCTION_OPS[type(item)]
            op = spare[kind.name].pop() if spare[kind.name] else kind.blank()
            if isinstance(item, Bundle):
                op.regions[0].block.add_ops(map(op_of, item.parts))
            else:
                op.properties["fields"] = INSTRUCTION_OPS[type(item)].ATTRIBUTE(item)
            return op

        self.body.block.add_ops(map(op_of, items))


@irdl_attr_definition
class HeaderAttr(RecordAttr[Header]):
    name = "npu.header"
    record_type = Header


@irdl_op_definition
class ProgramOp(ContainerOp):
    """One segment: its DRAM regions and descriptors, and an `npu.core` for each core it uses."""

    name = "npu.program"
    header = prop_def(HeaderAttr)

    def verify_(self) -> None:
        self.require_children(CoreOp)

    @property
    def cores(self) -> list[CoreOp]:
        return cast(list[CoreOp], list(self.body.ops))

    @property
    def program(self) -> Program:
        return Program(self.header.data, tuple(core.items for core in self.cores))

    @classmethod
    def of(cls, program: Program) -> Self:
        return cls.holding(map(CoreOp.of, program.cores), header=HeaderAttr(program.header))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {format_record(self.header.data)}")
        super().print(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        header = HeaderAttr(parse_record(parser, Header))
        op = super().parse(parser)
        op.properties["header"] = header
        return op


def _item_of(op: Operation) -> Item:
    if not op.regions:
        return cast(InstructionOp, op).instruction
    parts = [cast(InstructionOp, part).instruction for part in op.regions[0].ops]
    slots = tuple(part for part in parts if isinstance(part, Instruction))
    return Bundle(slots, next((part for part in parts if isinstance(part, Scalar)), None))


def programs(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]
