"""The `npu` ops, derived from the declarations of the instructions.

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
from functools import lru_cache
from typing import Any, ClassVar, Self, cast

from xdsl.dialects.builtin import (
    FusedLoc,
    LocationAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Block, Operation, Region
from xdsl.irdl import IRDLOperation, irdl_op_definition, lazy_traits_def, region_def, traits_def
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.printer import Printer
from xdsl.traits import (
    HasCanonicalizationPatternsTrait,
    HasParent,
    MemoryReadEffect,
    MemoryWriteEffect,
    NoTerminator,
)
from xdsl.utils.exceptions import VerifyException

from ...errors import Error
from ..arithmetic import DType, Rescale, WriteBack
from ..syntax import blank
from ..windows import Normalization, PoolKind, Window
from . import instructions, scalar
from .instructions import SLOTS, Engine, Instruction
from .operands import Operand
from .program import Bundle, Header, Item, LayerDescriptor, Placement, Program
from .properties import RecordOp, record_op, value_attribute
from .scalar import Scalar
from .vector_instruction import Vector
from .vector_steps import Step

FINAL = "npu.final"  # marks the dump of a loadable, whose code no pass may change

BytesAttr = value_attribute("npu.bytes", bytes)
DTypeAttr = value_attribute("npu.dtype", DType)
EngineAttr = value_attribute("npu.engine", Engine)
LayerAttr = value_attribute("npu.layer", LayerDescriptor)
NormalizationAttr = value_attribute("npu.normalization", Normalization)
OperandAttr = value_attribute("npu.operand", Operand)
PlacementAttr = value_attribute("npu.placement", Placement)
PoolKindAttr = value_attribute("npu.pool_kind", PoolKind)
RescaleAttr = value_attribute("npu.rescale", Rescale)
StepAttr = value_attribute("npu.step", Step)
WindowAttr = value_attribute("npu.window", Window)
WriteBackAttr = value_attribute("npu.write_back", WriteBack)


class EraseIdle(RewritePattern):
    """Erases a `nop` without events, an `add` of zero, and a write to r0."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        match cast(InstructionOp, op).instruction:
            case (
                instructions.Nop(wait=(), signal=())
                | scalar.Add(value=0)
                | (scalar.Add(register=0) | scalar.Set(register=0))
            ) if FINAL not in getattr(op.get_toplevel_object(), "attributes", ()):
                core = op.parent_op()  # a loop counts bundles, and an op outside one is one
                if not isinstance(core, CoreOp) or LoopOp not in map(type, core.walk()):
                    rewriter.erase(op)
            case _:
                pass


class MayBeIdle(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (EraseIdle(),)


class InstructionOp(RecordOp):
    """Base of the ops that hold one instruction, or one scalar. Events and registers are memory."""

    traits = lazy_traits_def(
        lambda: (HasParent(CoreOp, BundleOp), MemoryReadEffect(), MemoryWriteEffect())
    )

    @property
    def instruction(self) -> Instruction | Scalar:
        return self.record

    @property
    def location(self) -> LocationAttr:
        """The nodes of its layer. If there are none, the location that it was given."""
        program, index = self.parent_op(), getattr(self.record, "layer", -1)
        while program and not isinstance(program, ProgramOp):
            program = program.parent_op()
        layers = program.header.layers if program else ()
        return (0 <= index < len(layers) and _location(layers[index].nodes)) or self._location

    @location.setter
    def location(self, location: LocationAttr) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._location = location

    def print(self, printer: Printer) -> None:
        self.print_fields(printer)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = cls.create().parse_fields(parser)
        op.attributes = parser.parse_optional_attr_dict()
        return op


@lru_cache(maxsize=4096)
def _location(nodes: tuple[str, ...]) -> LocationAttr | None:
    names = tuple(NameLoc(StringAttr(node), NoneAttr()) for node in nodes if node)
    return FusedLoc(names, NoneAttr()) if names[1:] else next(iter(names), None)


INSTRUCTION_OPS: dict[type, type[InstructionOp]] = {}


def _define_op(kind: type[Instruction | Scalar], dialect: str = "npu") -> type[InstructionOp]:
    may_be_idle = kind in (instructions.Nop, scalar.Set, scalar.Add)
    members = {
        "name": f"{dialect}.{kind.mnemonic}",
        "RECORD": kind,
        "traits": traits_def(*[MayBeIdle()] * may_be_idle),
        "__annotations__": {"RECORD": ClassVar[type]},
        "__doc__": kind.__doc__,
        "__module__": __name__ if dialect == "npu" else kind.__module__,
    }
    op = type(f"{kind.__name__}Op", (InstructionOp,), members)
    INSTRUCTION_OPS[kind] = record_op(cast(type[InstructionOp], op))
    return INSTRUCTION_OPS[kind]


# An opcode is a place in one of these two lists.
NopOp = _define_op(instructions.Nop)
LoadActOp = _define_op(instructions.LoadAct)
LoadWeightOp = _define_op(instructions.LoadWeight)
ConvOp = _define_op(instructions.Conv)
DepthwiseOp = _define_op(instructions.Depthwise)
PoolOp = _define_op(instructions.Pool)
LrnOp = _define_op(instructions.Lrn)
MoveOp = _define_op(instructions.Move)
FillOp = _define_op(instructions.Fill)
LookupOp = _define_op(instructions.Lookup)
VectorOp = _define_op(Vector)
DrainOp = _define_op(instructions.Drain)
StoreOp = _define_op(instructions.Store)
INSTRUCTIONS = tuple(kind for kind in INSTRUCTION_OPS if issubclass(kind, Instruction))

SetOp = _define_op(scalar.Set)
AddOp = _define_op(scalar.Add)
LoopOp = _define_op(scalar.Loop)
BarrierOp = _define_op(scalar.Barrier)
SCALARS = tuple(kind for kind in INSTRUCTION_OPS if issubclass(kind, Scalar))

PLUG_IN_OPCODE_BITS = 16
PLUG_IN_INSTRUCTIONS: dict[int, type[Instruction]] = {}  # by their opcodes


def define_instruction(kind: type[Instruction], dialect: str) -> type[InstructionOp]:
    """Adds a plug-in's instruction to the machine, and gives its op, `dialect.mnemonic`."""
    lacks = [name for name in ("mnemonic", "ENGINE") if not hasattr(kind, name)]
    methods = ("accesses", "timing", "values")
    lacks += [name for name in methods if getattr(kind, name) is getattr(Instruction, name)]
    lacks += ["@dataclass(frozen=True)"] * ("__dataclass_fields__" not in vars(kind))
    if lacks or kind.OPCODE is None or not 0 <= kind.OPCODE < 1 << PLUG_IN_OPCODE_BITS:
        needs = ", ".join(lacks) or f"an OPCODE of {PLUG_IN_OPCODE_BITS} bits"
        raise Error(f"the instruction {kind.__name__} needs {needs}")
    name = f"{dialect}.{kind.mnemonic}"
    if other := PLUG_IN_INSTRUCTIONS.get(kind.OPCODE):
        both = f"{name} and {INSTRUCTION_OPS[other].name}"
        raise Error(f"{both} both have the opcode {kind.OPCODE:#06x}; change or remove one")
    if dialect == "npu" or any(op.name == name for op in INSTRUCTION_OPS.values()):
        raise Error(f"the name {name} is taken; use a dialect of the plug-in's own")
    op, PLUG_IN_INSTRUCTIONS[kind.OPCODE] = _define_op(kind, dialect), kind
    return op


def op_for(item: Item) -> Operation:
    """A new op for an instruction, a scalar or a bundle."""
    if isinstance(item, Bundle):
        return BundleOp.holding(map(op_for, item.parts))
    return INSTRUCTION_OPS[type(item)].of_record(item)


class ContainerOp(IRDLOperation):
    """Base of the ops that hold a list of others. Even an empty one counts, so none is dead."""

    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def holding(cls, ops: Iterable[Operation]) -> Self:
        (op := blank(cls)).add_region(Region(Block(ops)))
        return op

    def require_children(self, *kinds: type[Operation]) -> None:
        for op in self.body.ops:
            if not isinstance(op, kinds):
                raise VerifyException(f"{self.name} cannot hold {op.name}")

    def print(self, printer: Printer) -> None:
        if isinstance(self, RecordOp):
            self.print_fields(printer)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = cls.create()
        if isinstance(op, RecordOp):
            op.parse_fields(parser)
        if attributes := parser.parse_optional_attr_dict_with_keyword():
            op.attributes = dict(attributes.data)
        body = parser.parse_region()
        op.add_region(body if body.blocks else Region(Block()))
        return op


@irdl_op_definition
class BundleOp(ContainerOp):
    """Instructions that issue in one cycle: at most one for each slot, and one scalar."""

    name = "npu.bundle"
    traits = lazy_traits_def(lambda: (HasParent(CoreOp),))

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
    traits = lazy_traits_def(lambda: (HasParent(ProgramOp),))

    @property
    def regions(self) -> tuple[Region, ...]:
        """Passes that rewrite a whole core work on its `items`, so ops are built on demand."""
        if (items := self._items) is not None:
            self._items = None
            self.add_region(Region(Block(map(op_for, items))))
        return self._regions

    @regions.setter
    def regions(self, regions: tuple[Region, ...]) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._regions = regions
        self._items: tuple[Item, ...] | None = None  # the code, while it has no ops

    def verify_(self) -> None:
        self.require_children(InstructionOp, BundleOp)

    @property
    def items(self) -> tuple[Item, ...]:
        return tuple(map(_item_of, self.body.ops)) if self._items is None else self._items

    @classmethod
    def of(cls, items: Iterable[Item]) -> Self:
        (op := blank(cls))._items = tuple(items)
        return op

    def refill(self, items: Iterable[Item]) -> None:
        """Replaces the code. What is unchanged keeps its op, and so its attributes.

        Comparing instructions is slow, so they are told by identity unless they have attributes.
        """
        items = tuple(items)
        if self._items is not None:
            self._items = items
            return
        marked, old = defaultdict[Item, list[Any]](list), defaultdict[int, list[Any]](list)

        def take_apart(block: Block) -> None:
            while op := block.last_op:
                block.detach_op(op)
                if op.attributes:
                    marked[_item_of(op)].append(op)
                elif isinstance(op, InstructionOp):
                    old[id(op.record)].append(op)
                if op.regions:
                    take_apart(op.regions[0].block)

        def op_of(item: Item) -> Operation:
            found = old.get(id(item)) or (marked.get(item) if marked else None)
            if not isinstance(item, Bundle):
                return found.pop() if found else op_for(item)
            op = found.pop() if found else BundleOp.holding(())
            op.regions[0].block.add_ops(map(op_of, item.parts))
            return op

        take_apart(self.body.block)
        self.body.block.add_ops(map(op_of, items))

    def substitute(self, items: Iterable[Item]) -> None:
        """Gives each op of straight code a new instruction, and leaves it its attributes."""
        if self._items is not None:
            self._items = tuple(items)
        else:
            for op, item in zip(self.body.ops, items, strict=True):
                cast(InstructionOp, op).record = item


@record_op
class ProgramOp(ContainerOp, RecordOp):
    """One segment: its DRAM regions and descriptors, and an `npu.core` for each core it uses."""

    name = "npu.program"
    RECORD: ClassVar[type] = Header

    def verify_(self) -> None:
        self.require_children(CoreOp)

    @property
    def header(self) -> Header:
        return self.record

    @header.setter
    def header(self, header: Header) -> None:
        self.record = header

    @property
    def cores(self) -> list[CoreOp]:
        return cast(list[CoreOp], list(self.body.ops))

    @property
    def program(self) -> Program:
        return Program(self.header, tuple(core.items for core in self.cores))

    @classmethod
    def of(cls, program: Program) -> Self:
        op = cls.holding(map(CoreOp.of, program.cores))
        op.header = program.header
        return op


def _item_of(op: Any) -> Item:
    if not op.regions:
        return op.record
    parts = [part.record for part in op.regions[0].first_block.ops]
    slots = tuple([part for part in parts if isinstance(part, Instruction)])
    return Bundle(slots, *[part for part in parts if isinstance(part, Scalar)][:1])


def programs(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]
