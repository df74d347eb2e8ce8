"""The `tile` ops.

Lowering gives one `tile.loop` for each group of layers, whose body has a `tile.copy` or a
`tile.compute` for each step. Unrolling turns that into a `tile.unrolled`, with an op for each tile.
Boxes are in the coordinates of the tensor; a `tile.view` says where those lie in a buffer.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from xdsl.dialects import func
from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Block, Operation, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_attr_definition,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_region_def,
)
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.printer import Printer
from xdsl.traits import HasCanonicalizationPatternsTrait, HasParent, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ...limits import MAX_EXECUTED_INSTRUCTIONS
from .. import nn
from ..locations import Origin
from ..nn.tensors import require
from ..records import RecordAttr
from ..syntax import INTEGER, INTEGERS, ClauseOp, integer, integers, plain
from .boxes import Box, Extent
from .buffers import BufferType
from .layers import Layer, layer_for

SEGMENTS = (AttrSizedOperandSegments(as_property=True),)


@irdl_attr_definition
class BoxAttr(RecordAttr[Box]):
    name = "tile.box"
    record_type = Box


@irdl_attr_definition
class NotesAttr(RecordAttr[tuple[str, ...]]):
    name = "tile.notes"
    record_type = tuple[str, ...]


@irdl_attr_definition
class BoxType(ParametrizedAttribute, TypeAttribute):
    """The type of a loop's induction variable: some rows, columns and channels."""

    name = "tile.box"


@irdl_attr_definition
class LayerType(ParametrizedAttribute, TypeAttribute):
    """The type of the value by which ops name a layer."""

    name = "tile.layer"


class EraseUnused(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not op.results[0].uses:
            rewriter.erase(op)


@dataclass(frozen=True)
class OnlyDefines(HasCanonicalizationPatternsTrait):
    """The op matters only through its result. It is not pure: two equal ones stay two."""

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (EraseUnused(),)


IN_SEGMENT = HasParent(func.FuncOp)


class TileOp(ClauseOp):
    """Base of the `tile` ops. Each has the location of its layer, which alone prints it."""

    def print_location(self, printer: Printer) -> None:
        pass

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        near = [*(op.body.ops if isinstance(op, LayerOp) else ()), *(x.owner for x in op.operands)]
        for named in [x for x in near if isinstance(x, nn.KernelOp | LayerOp | LoadOp)][:1]:
            op.location = replace(Origin.at(named.location), position=None).location
        return op


@irdl_op_definition
class InputOp(TileOp):
    """The DRAM buffer that holds an argument of the segment."""

    name = "tile.input"
    tensor = operand_def(TensorType)
    result = result_def(BufferType)
    traits = traits_def(IN_SEGMENT)


@irdl_op_definition
class OutputOp(TileOp):
    """The tensor in a DRAM buffer, as a result of the segment.

    It may go on `then` through further buffers, which are placed end to end.
    """

    name = "tile.output"
    buffer = operand_def(BufferType)
    further = var_operand_def(BufferType)
    result = result_def(TensorType)
    traits = traits_def(IN_SEGMENT)

    KEYWORDS: ClassVar[Mapping[str, str]] = {"further": "then"}


@irdl_op_definition
class ConstantOp(TileOp):
    """A DRAM buffer that holds an `nn.constant`."""

    name = "tile.constant"
    tensor = operand_def(TensorType)
    result = result_def(BufferType)
    traits = traits_def(IN_SEGMENT, OnlyDefines())

    def verify_(self) -> None:
        require(isinstance(self.tensor.owner, nn.ConstantOp), "its operand must be an nn.constant")


@irdl_op_definition
class AllocOp(TileOp):
    """A buffer in DRAM or activation SRAM. In a loop, it is a line buffer. It is placed last.

    One `inside` another has no room of its own. It is some channels in DRAM, from `channel` on,
    or one time `step` of each sample.
    """

    name = "tile.alloc"
    inside = opt_operand_def(BufferType)
    channel = prop_def(INTEGER, default_value=integer(0))
    step = opt_prop_def(INTEGER)
    address = opt_prop_def(INTEGER)
    result = result_def(BufferType)
    traits = lazy_traits_def(lambda: (HasParent(func.FuncOp, LoopOp), OnlyDefines()))


@irdl_op_definition
class ViewOp(TileOp):
    """The same buffer, for a tensor whose element at `origin` is the operand's first."""

    name = "tile.view"
    buffer = operand_def(BufferType)
    origin = prop_def(INTEGERS)
    result = result_def(BufferType)
    traits = lazy_traits_def(lambda: (HasParent(LoopOp, UnrolledOp), OnlyDefines()))

    def verify_(self) -> None:
        require(len(self.origin) == 3, "an origin has a row, a column and a channel")
        require(
            self.result.type == self.buffer.type and self.result.type.data.space == "act",
            "a view has the type of its operand, which lies in act",
        )


@irdl_op_definition
class LayerOp(TileOp):
    """Declares a layer: one `nn` op on whole tensors, which other ops compute tile by tile."""

    name = "tile.layer"
    notes = prop_def(NotesAttr, default_value=NotesAttr(()))
    body = region_def("single_block")
    result = result_def(LayerType)
    traits = traits_def(IN_SEGMENT, OnlyDefines())

    @property
    def op(self) -> nn.KernelOp:
        match list(self.body.ops):
            case [nn.KernelOp() as op, nn.YieldOp() as end] if end.value is op.result:
                require(tuple(op.inputs) == self.body.block.args, "its op reads each argument once")
                return op
            case _:
                raise VerifyException("a layer holds one nn op, and yields its result")

    def verify_(self) -> None:
        layer_for(self.op)


def layer_op(value: SSAValue) -> LayerOp:
    if not isinstance(value.owner, LayerOp):
        raise VerifyException("expected the result of a tile.layer")
    return value.owner


def layer_of(value: SSAValue) -> Layer:
    return layer_for(layer_op(value).op)


class _Looping(TileOp):
    """Base of the loops, which print as `%variable in BOUNDS`, then their clauses and body."""

    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @property
    def variable(self) -> SSAValue:
        return self.body.block.args[0]

    def verify_(self) -> None:
        require(self.body.block.arg_types == (BoxType(),), "its body has one argument, a box")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.variable)
        printer.print_string(" in ")
        printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(self.bounds.spelling() if isinstance(self, LoopOp) else "")
        self.print_properties(printer, "bounds")
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variable = parser.parse_argument(expect_type=False).resolve(BoxType())
        parser.parse_keyword("in")
        bounds = BoxAttr(BoxAttr.parse_spelling(parser)) if cls is LoopOp else None
        operands, properties = cls.parse_clauses(parser)
        body = parser.parse_region([variable])
        op = cls.of(*operands, regions=[body], **properties | {"bounds": bounds})
        op.attributes |= parser.parse_optional_attr_dict()
        return op


@irdl_op_definition
class LoopOp(_Looping):
    """Cuts `bounds`, the tensor that its last step makes, into `splits` nearly equal slabs.

    A step that runs `at` the slab makes the same share of its own tensor. The other steps make
    what those need, halos included. The slabs are dealt out over `cores`, from `first_core` on.
    They share out channels in whole DRAM beats and, unless `narrow`, in whole blocks of the array.

    The steps stand in a `tile.for`. Without one the loop is output-stationary: its one layer
    finishes each slab in parts, and the copies before it run again for each part.

    With `turn`, the slabs are equal but for the last along each axis. Turns of that many slabs
    that are alike become one `tile.repeat`.
    """

    name = "tile.loop"
    bounds = prop_def(BoxAttr)
    splits = prop_def(INTEGERS, default_value=integers(1, 1, 1))
    cores = prop_def(INTEGER, default_value=integer(1))
    first_core = prop_def(INTEGER, default_value=integer(0))
    narrow = opt_prop_def(UnitAttr)
    turn = prop_def(INTEGER, default_value=integer(0))
    traits = lazy_traits_def(lambda: (HasParent(func.FuncOp, ScanOp),))

    @property
    def bands(self) -> "ForOp | None":
        return last if isinstance(last := self.body.block.last_op, ForOp) else None

    @property
    def steps(self) -> "list[CopyOp | ComputeOp]":
        return [op for op in (self.bands or self).body.ops if isinstance(op, CopyOp | ComputeOp)]


@irdl_op_definition
class ForOp(_Looping):
    """Walks down the rows of a slab, in nearly equal bands of at most `step` rows.

    The last step runs `at` the band. Each other step runs whenever a later one lacks rows that it
    makes, at most its own `band` at once. So a buffer between two steps needs only a few rows.

    With `turn`, the rows are first cut into turns of that many, after a first of `lead`. All steps
    catch up at the end of a turn, and turns that are alike become one `tile.repeat`.
    """

    name = "tile.for"
    slab = operand_def(BoxType)
    step = prop_def(INTEGER)
    turn = prop_def(INTEGER, default_value=integer(0))
    lead = prop_def(INTEGER, default_value=integer(0))
    traits = traits_def(HasParent(LoopOp))


def _in_loop_or_unrolled() -> tuple[HasParent]:
    return (HasParent(LoopOp, ForOp, UnrolledOp, RepeatOp),)


@irdl_op_definition
class CopyOp(TileOp):
    """Copies between DRAM and activation SRAM, for a layer: in a loop, or else one `box`."""

    name = "tile.copy"
    source = operand_def(BufferType)
    destination = operand_def(BufferType)
    at = opt_operand_def(BoxType)
    layer = operand_def(LayerType)
    band = opt_prop_def(INTEGER)
    box = opt_prop_def(BoxAttr)
    traits = lazy_traits_def(_in_loop_or_unrolled)

    KEYWORDS: ClassVar[Mapping[str, str]] = {"destination": "to", "layer": "for"}


@irdl_op_definition
class ComputeOp(TileOp):
    """Computes a layer: in a loop, or else one `box` of a layer that is no product.

    In a loop, `piece`, `depth` and `fold` are as in a schedule. For a box, a lookup has its `table`
    loaded, and a move or reshape may take only a `part` of its source; a `later` one fills nothing.
    """

    name = "tile.compute"
    layer = operand_def(LayerType)
    sources = var_operand_def(BufferType)
    destination = operand_def(BufferType)
    at = opt_operand_def(BoxType)
    scratch = opt_operand_def(BufferType)
    table = opt_operand_def(BufferType)
    band = opt_prop_def(INTEGER)
    piece = opt_prop_def(INTEGERS)
    depth = opt_prop_def(INTEGERS)
    fold = prop_def(INTEGER, default_value=integer(1))
    box = opt_prop_def(BoxAttr)
    part = opt_prop_def(BoxAttr)
    later = opt_prop_def(UnitAttr)
    traits = lazy_traits_def(_in_loop_or_unrolled)
    irdl_options = SEGMENTS

    KEYWORDS: ClassVar[Mapping[str, str]] = {"sources": "from", "destination": "to"}


@irdl_op_definition
class UnrolledOp(TileOp):
    """The tiles of a group, in order: one region for each core."""

    name = "tile.unrolled"
    cores = var_region_def("single_block")
    traits = lazy_traits_def(lambda: (HasParent(func.FuncOp, ScanOp), NoTerminator()))


class Repeating(TileOp):
    """Base of the kept loops, which stay loops in the binary."""

    moving = var_operand_def(BufferType)
    count = prop_def(INTEGER)
    steps = prop_def(INTEGERS)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    KEYWORDS: ClassVar[Mapping[str, str]] = {"moving": "moving"}

    @property
    def moves(self) -> dict[SSAValue, Extent]:
        rows, columns, channels = self._axes()
        return dict(zip(self.moving, zip(rows, columns, channels, strict=True), strict=True))

    def _axes(self) -> list[tuple[int, ...]]:
        still = (0,) * len(self.moving)
        return [plain(self.properties.get(x), still) for x in ("steps", "columns", "channels")]

    def verify_(self) -> None:
        require(0 < plain(self.count) <= MAX_EXECUTED_INSTRUCTIONS, "its count is out of range")
        require(
            {len(self.moving), *map(len, self._axes())} == {len(set(self.moving))}
            and all(isinstance(x.owner, AllocOp | InputOp | ConstantOp) for x in self.moving),
            "it needs one step for each moving buffer, which is no view",
        )


@irdl_op_definition
class RepeatOp(Repeating):
    """Runs its tiles `count` times. Each time, the `moving` buffers are `steps` rows further on.

    They may also move by `columns` and `channels`. It stays a loop in the binary. All engines
    finish before it, and after each turn.
    """

    name = "tile.repeat"
    count = prop_def(INTEGER)  # these two again, so that they print first
    steps = prop_def(INTEGERS)
    columns = opt_prop_def(INTEGERS)
    channels = opt_prop_def(INTEGERS)
    traits = traits_def(HasParent(UnrolledOp))


@irdl_op_definition
class ScanOp(Repeating):
    """Runs its groups `count` times, on the first core, as a loop like that of `tile.repeat`.

    Each `moving` buffer is one time step of a sequence, and each time it is `steps` further on.
    """

    name = "tile.scan"
    traits = traits_def(IN_SEGMENT)


def outside_groups(block: Block) -> list[Operation]:
    """A segment's ops, with the groups of each scan in its place."""
    return [x for op in block.ops for x in (op.body.ops if isinstance(op, ScanOp) else [op])]


def groups_of(block: Block) -> list[UnrolledOp]:
    return [op for op in outside_groups(block) if isinstance(op, UnrolledOp)]


class LoadOp(TileOp):
    """Base of the loads into weight SRAM, for some output `channels` of a layer, to `address`."""

    channels = prop_def(INTEGERS)
    fold = prop_def(INTEGER, default_value=integer(1))
    address = prop_def(INTEGER)
    result = result_def(BufferType)
    traits = traits_def(HasParent(UnrolledOp, RepeatOp), OnlyDefines())


@irdl_op_definition
class WeightsOp(LoadOp):
    """Loads a layer's weights for some output `channels` and a `part` of the sum, to `address`.

    `term` 1 is the second pass of weights that exceed INT8. A matrix product takes them `from`
    a `row` of the DRAM buffer that holds its second operand.
    """

    name = "tile.weights"
    layer = operand_def(LayerType)
    source = opt_operand_def(BufferType)
    part = prop_def(BoxAttr)
    term = prop_def(INTEGER, default_value=integer(0))
    row = prop_def(INTEGER, default_value=integer(0))

    KEYWORDS: ClassVar[Mapping[str, str]] = {"source": "from"}


@irdl_op_definition
class ParametersOp(LoadOp):
    """Loads a layer's biases and multipliers for some `channels`, and its table, to `address`."""

    name = "tile.parameters"
    layer = operand_def(LayerType)


@irdl_op_definition
class MultiplyOp(TileOp):
    """The sums for `box`, from an input and weights, added `onto` any earlier sums.

    A matrix product's `term`s after the first make up for the zero point of that input.
    """

    name = "tile.multiply"
    source = operand_def(BufferType)
    weights = operand_def(BufferType)
    onto = opt_operand_def(BufferType)
    box = prop_def(BoxAttr)
    term = prop_def(INTEGER, default_value=integer(0))
    result = result_def(BufferType)
    traits = traits_def(HasParent(UnrolledOp, RepeatOp))


@irdl_op_definition
class WriteBackOp(TileOp):
    """Takes sums, their parameters and any residual to `box` of a buffer."""

    name = "tile.write_back"
    sums = operand_def(BufferType)
    parameters = operand_def(BufferType)
    residual = opt_operand_def(BufferType)
    destination = operand_def(BufferType)
    box = prop_def(BoxAttr)
    traits = traits_def(HasParent(UnrolledOp, RepeatOp))

    KEYWORDS: ClassVar[Mapping[str, str]] = {"destination": "to"}


def tiles_in(*regions: Region) -> list[Operation]:
    """Like `walk`, but several times faster."""
    found: list[Operation] = []
    for op in (op for region in regions for op in region.block.ops):
        found.append(op)
        if op.regions:
            found += tiles_in(*op.regions)
    return found


def whole_of(value: SSAValue) -> SSAValue:
    """The buffer that `value` is allocated inside, or else `value`."""
    return (isinstance(value.owner, AllocOp) and value.owner.inside) or value


def resolve(value: SSAValue) -> tuple[SSAValue, Extent]:
    """The buffer under any views, and the origin of `value` in it."""
    rows = columns = channels = 0
    while isinstance(view := value.owner, ViewOp):
        down, across, deep = plain(view.origin)
        rows, columns, channels = rows + down, columns + across, channels + deep
        (value,) = view.operands
    return value, (rows, columns, channels)
