"""The `tile` ops. Each is a record of fields, some operands, and perhaps a result or regions.

Tiling first gives one `tile.loop` for each group of layers, with a `tile.stage` for each copy and
layer in it. Unrolling turns that into a `tile.unrolled`, with one op for each tile. Boxes are in
the coordinates of the tensor; a `tile.view` says where those lie in a buffer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Self, TypeVar, cast

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_result_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_region_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from ...limits import MAX_NODES
from .. import nn
from ..arithmetic import Array
from ..records import RecordAttr, format_record, parse_record, record_attribute
from .boxes import Box, Extent, Span
from .buffers import BufferType, Space
from .layers import Layer, layer_for


class Dataflow(StrEnum):
    """What stays in place while the rest streams past."""

    WEIGHT = "weight"
    INPUT = "input"
    OUTPUT = "output"


class Fields:
    """Base of the records that `tile` ops carry."""


@dataclass(frozen=True)
class Signature:
    """How many operands an op takes, where its result lies if that is a buffer, and its regions."""

    operands: range
    result: Space | type[Attribute] | None = None
    regions: bool = False


class TileOp(IRDLOperation):
    """Base of the `tile` ops other than `tile.layer`."""

    ATTRIBUTE: ClassVar[type[RecordAttr[Fields]]]
    SIGNATURE: ClassVar[Signature]

    inputs = var_operand_def()
    output = opt_result_def()
    bodies = var_region_def("single_block")
    record = prop_def(Attribute)

    traits = traits_def(NoTerminator())

    @property
    def fields(self) -> Fields:
        return cast("RecordAttr[Fields]", self.properties["record"]).data

    def verify_(self) -> None:
        expected, found = self.SIGNATURE, self.output.type if self.output else None
        if not isinstance(self.record, self.ATTRIBUTE):
            raise VerifyException("wrong kind of fields")
        if len(self.inputs) not in expected.operands:
            raise VerifyException("wrong number of operands")
        if not isinstance(self.fields, Input) and not all(
            isinstance(value.type, BufferType) for value in self.inputs
        ):
            raise VerifyException("operands must be buffers")
        if isinstance(expected.result, Space):
            if not (isinstance(found, BufferType) and found.data.space is expected.result):
                raise VerifyException(f"the result must be a buffer in {expected.result}")
        elif not isinstance(found, expected.result or type(None)):
            raise VerifyException("wrong kind of result")
        if bool(self.regions) != expected.regions:
            raise VerifyException("wrong number of regions")
        from .checks import check  # it is written in terms of the ops below

        check(self)

    def print(self, printer: Printer) -> None:
        if self.inputs:
            with printer.in_parens():
                printer.print_list(self.inputs, printer.print_ssa_value)
        printer.print_string(f" {format_record(self.fields)}")
        if self.output:
            printer.print_string(" : ")
            printer.print_attribute(self.output.type)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        inputs = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, lambda: nn.parse_value(parser)
        )
        record = cls.ATTRIBUTE(parse_record(parser, cls.ATTRIBUTE.record_type))
        types = [parser.parse_type()] if parser.parse_optional_punctuation(":") else []
        parsed = iter(parser.parse_optional_region, None)
        regions = [region if region.blocks else Region(Block()) for region in parsed]
        return cls.create(
            operands=inputs or [],
            result_types=types,
            properties={"record": record},
            regions=regions,
        )


OPS: dict[type[Fields], type[TileOp]] = {}
F = TypeVar("F", bound=Fields)
ANY = range(1, 1 << 16)


def _op(name: str, signature: Signature) -> Callable[[type[F]], type[F]]:
    """Declares an op whose record is the decorated class, and enters it in `OPS`."""

    def define(kind: type[F]) -> type[F]:
        members = {"name": name, "__doc__": kind.__doc__}
        op = irdl_op_definition(cast(type[TileOp], type(f"{kind.__name__}Op", (TileOp,), members)))
        op.ATTRIBUTE, op.SIGNATURE = record_attribute(name, cast(type[Fields], kind)), signature
        OPS[kind] = op
        return kind

    return define


def build(
    fields: Fields,
    inputs: Sequence[SSAValue] = (),
    result: Attribute | None = None,
    bodies: Sequence[Sequence[Operation]] = (),
) -> TileOp:
    op = OPS[type(fields)]
    return op.create(
        operands=inputs,
        result_types=[result] if result else [],
        properties={"record": op.ATTRIBUTE(fields)},
        regions=[Region(Block(body)) for body in bodies],
    )


def fields_of(op: object) -> Fields | None:
    return op.fields if isinstance(op, TileOp) else None


@_op("tile.input", Signature(range(1, 2), Space.DRAM))
@dataclass(frozen=True)
class Input(Fields):
    """The DRAM buffer that holds an argument of the segment."""


@_op("tile.output", Signature(range(1, 2), Attribute))
@dataclass(frozen=True)
class Output(Fields):
    """The tensor in a DRAM buffer, as a result of the segment."""


@_op("tile.constant", Signature(range(1), Space.DRAM))
@dataclass(frozen=True, eq=False)
class Constant(Fields):
    """A DRAM buffer that holds `value`."""

    value: Array


@_op("tile.alloc", Signature(range(1), BufferType))
@dataclass(frozen=True)
class Alloc(Fields):
    """A buffer in DRAM or activation SRAM. In a loop, it is a line buffer. It is placed last."""

    address: int | None = None


@_op("tile.view", Signature(range(1, 2), BufferType))
@dataclass(frozen=True)
class View(Fields):
    """The same buffer, for a tensor whose element at `origin` is the operand's first."""

    origin: Extent


@_op("tile.loop", Signature(range(1), regions=True))
@dataclass(frozen=True)
class Loop(Fields):
    """Runs its stages depth-first on each of `splits` slabs of rows, columns and channels.

    The slabs are dealt out over `cores`, from `first_core` on. They share out channels in whole
    DRAM beats and, with `whole_blocks`, in whole blocks of the array too.

    Weights stay in SRAM for as long as they fit, so a `dataflow` of `weight` or `input` only
    records what follows from that. With `output`, the one layer finishes each slab in parts, and
    loads its operands anew for each. `estimate` is the cost model's, in cycles.
    """

    splits: Extent = (1, 1, 1)
    cores: int = 1
    dataflow: Dataflow = Dataflow.WEIGHT
    whole_blocks: bool = True
    first_core: int = 0
    estimate: int = 0


@_op("tile.stage", Signature(ANY))
@dataclass(frozen=True)
class Stage(Fields):
    """A loop over bands of at most `band` rows, from the other operands into the last.

    Without a `layer` it is a copy. A product cuts each band into `piece`s that fit the
    accumulators, and each sum into parts of `depth`. It computes `fold` neighbouring pixels as
    one with more channels, to fill the lanes. A move or reshape may take its source by `depth`.
    """

    band: int
    layer: int | None = None
    piece: Extent | None = None
    depth: Extent | None = None
    fold: int = 1


@_op("tile.unrolled", Signature(range(1), regions=True))
@dataclass(frozen=True)
class Unrolled(Fields):
    """The tiles of a group, in order: one region for each core."""


@_op("tile.copy", Signature(range(2, 3)))
@dataclass(frozen=True)
class Copy(Fields):
    """Copies `box` from the first buffer to the second, on behalf of `layer`."""

    layer: int
    box: Box


@_op("tile.weights", Signature(range(2), Space.WEIGHT))
@dataclass(frozen=True)
class Weights(Fields):
    """Loads a layer's weights for some output `channels` and a `part` of the sum.

    `term` 1 is the second pass of weights that exceed INT8. A matrix product takes them from
    `row` of the DRAM buffer that holds its second operand.
    """

    layer: int
    channels: Span
    part: Box
    term: int = 0
    fold: int = 1
    row: int = 0


@_op("tile.parameters", Signature(range(1), Space.WEIGHT))
@dataclass(frozen=True)
class Parameters(Fields):
    """Loads a layer's biases and multipliers for some output `channels`, and its table."""

    layer: int
    channels: Span
    fold: int = 1


@_op("tile.multiply", Signature(range(2, 4), Space.ACC))
@dataclass(frozen=True)
class Multiply(Fields):
    """The sums for `box`, from an input and weights, added to any earlier sums."""

    box: Box


@_op("tile.write_back", Signature(range(3, 5)))
@dataclass(frozen=True)
class WriteBack(Fields):
    """Takes sums, parameters and any residual to `box` of the last operand."""

    box: Box


@_op("tile.compute", Signature(ANY))
@dataclass(frozen=True)
class Compute(Fields):
    """Computes `box` of a layer that is no product, into the last operand.

    The layer's operands come first, then its table or its room for spills, if it has one. A move
    or reshape may take only a `part` of its source, and only its `first` part fills.
    """

    layer: int
    box: Box
    part: Box | None = None
    first: bool = True


@dataclass(frozen=True)
class Description:
    """A layer's number, its place in the model, and the choices made for it."""

    index: int
    origin: nn.Origin = nn.Origin()
    notes: tuple[str, ...] = ()


DescriptionAttr = record_attribute("tile.layer", Description)


@irdl_op_definition
class LayerOp(IRDLOperation):
    """Declares a layer: an `nn` kernel and the types of its whole operands and result."""

    name = "tile.layer"

    description = prop_def(Attribute)
    kernel = prop_def(Attribute)
    signature = prop_def(FunctionType)

    assembly_format = "$description $kernel `:` $signature attr-dict"

    @property
    def about(self) -> Description:
        if not isinstance(self.description, DescriptionAttr):
            raise VerifyException("a layer starts with a #tile.layer")
        return cast(RecordAttr[Description], self.properties["description"]).data

    def layer(self) -> Layer:
        kernel = cast(Any, getattr(self.kernel, "data", None))
        operands = tuple(map(nn.Tensor.of, self.signature.inputs))
        results = tuple(map(nn.Tensor.of, self.signature.outputs))
        shapes = [tensor.shape for tensor in (*operands, *results)]
        if not operands or len(results) != 1 or any(len(s) != 4 or min(s) < 1 for s in shapes):
            raise VerifyException("a layer has operands and one result, each of 4 positive sizes")
        if not (layer := layer_for(kernel, operands, results[0])):
            raise VerifyException("the machine has no engine for this kernel")
        return layer

    def verify_(self) -> None:
        layer = self.layer()
        cast(RecordAttr[nn.Kernel], self.kernel).data.check(layer.operands, layer.result)
        earlier = self.prev_op
        while earlier and not isinstance(earlier, LayerOp):
            earlier = earlier.prev_op
        if not (earlier.about.index if earlier else -1) < self.about.index < MAX_NODES:
            raise VerifyException(f"layer indices must rise from 0, and stay below {MAX_NODES:,}")


def layers_of(block: Block) -> dict[int, Layer]:
    return {op.about.index: op.layer() for op in block.ops if isinstance(op, LayerOp)}


def resolve(value: SSAValue) -> tuple[SSAValue, Extent]:
    """The buffer under any views, and the origin of `value` in it."""
    rows = columns = channels = 0
    while isinstance(view := fields_of(value.owner), View):
        rows += view.origin[0]
        columns += view.origin[1]
        channels += view.origin[2]
        value = cast(Operation, value.owner).operands[0]
    return value, (rows, columns, channels)
