"""The IR and the op API of the first release. Nothing else knows these spellings.

There, an op held all its fields in one record, weights included, and ignored the scales in types:

    %y = nn.pool(%x) <kind = max, window = <kernel = [2, 2]>> from <nodes = ["p"]> : tensor<...>

The parser asks `op_spelled` for each op, and ends with `upgrade`. Old `tile` IR is lifted to `nn`,
and the reader plans it again.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, make_dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self, cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, var_operand_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import AlreadyRegisteredConstructException, VerifyException

from ..targets import BUILT_IN, load_target, validate_target
from . import nn, npu
from .arithmetic import Array, DType
from .expressions import Primitive, Term, arity
from .locations import Located, Origin, refusal
from .manifest import Port
from .module import TARGET, set_manifest, set_target
from .nn.base import OPS
from .nn.ports import stored_manifest
from .nn.tensors import require
from .records import RecordAttr, format_record, parse_float, parse_record, record_attribute
from .syntax import parse_value, plain
from .tile.boxes import Box, Extent, Span, extent_of
from .tile.buffers import buffer_of
from .tile.layers import MoveLayer
from .tile.schedule import Dataflow

_Origin = make_dataclass(
    "Origin", [("nodes", tuple[str, ...], ()), ("tensor", str, ""), ("macs", int, 0)], frozen=True
)
OriginAttr = record_attribute("nn.origin", cast(type[Any], _Origin))


class _RecordOp(nn.KernelOp):
    """An op that holds its kernel whole."""

    ATTRIBUTE: ClassVar[type[RecordAttr[Any]]]

    sources = var_operand_def()
    parameters = prop_def(Attribute)

    @property
    def kernel(self) -> nn.Kernel:
        require(isinstance(self.parameters, self.ATTRIBUTE), "wrong kind of parameters")
        return plain(self.parameters)

    @classmethod
    def from_kernel(cls, kernel: Any, inputs: Sequence[SSAValue], result: nn.Tensor) -> Self:
        return cls.create(
            operands=inputs,
            result_types=[result.type],
            properties={"parameters": cls.ATTRIBUTE(kernel)},
        )

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(f" {format_record(self.kernel)}")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)
        self.print_location(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        inputs = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_value(parser)
        )
        properties: dict[str, Attribute] = {
            "parameters": cls.ATTRIBUTE(cls.ATTRIBUTE.parse_parameter(parser))
        }
        if parser.parse_optional_keyword("from"):
            properties["source"] = OriginAttr(parse_record(parser, _Origin))
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(
            operands=inputs,
            result_types=[parser.parse_type()],
            properties=properties,
            attributes=attributes,
        )


def _record_op(name: str, kernel_type: type[nn.Kernel]) -> type[_RecordOp]:
    members = {"name": name, "__doc__": kernel_type.__doc__}
    op = irdl_op_definition(
        cast(type[_RecordOp], type(f"{kernel_type.__name__}Op", (_RecordOp,), members))
    )
    op.KERNEL, op.ATTRIBUTE = kernel_type, record_attribute(name, kernel_type)
    return op


def define_op(kernel_type: type[nn.Kernel], dialect: str = "nn") -> type[_RecordOp]:
    """The op `dialect.mnemonic` for a kernel class. Its attribute is `op.ATTRIBUTE`."""
    OPS[kernel_type] = op = _record_op(f"{dialect}.{kernel_type.mnemonic}", kernel_type)
    return op


class _Term(Term):
    @classmethod
    def parse(cls, parser: AttrParser) -> Term:
        primitive = Primitive(parser.parse_keyword_in(list(Primitive)))
        if primitive in (Primitive.INPUT, Primitive.CONSTANT):
            with parser.in_parens():
                return Term(primitive, value=float(np.float32(parse_float(parser))))
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_integer)
        if len(operands) != arity(primitive) or min(operands) < 0:
            parser.raise_error(f"{primitive} needs {arity(primitive)} earlier terms")
        return Term(primitive, tuple(operands))


@dataclass(frozen=True)
class _Map(nn.Map):
    body: tuple[_Term, ...]


KERNELS = {
    f"nn.{kind.mnemonic}": kind
    for kind in (
        nn.Constant,
        nn.Conv,
        nn.MatMul,
        nn.Pool,
        nn.Lrn,
        _Map,
        nn.Lookup,
        nn.Move,
        nn.Reshape,
    )
}
TILE_FIELDS = {
    "tile.alloc": "address",
    "tile.compute": "layer box part first",
    "tile.constant": "value",
    "tile.copy": "layer box",
    "tile.input": "",
    "tile.layer": "index origin notes",
    "tile.loop": "splits cores dataflow whole_blocks first_core estimate",
    "tile.multiply": "box",
    "tile.output": "",
    "tile.parameters": "layer channels fold",
    "tile.stage": "band layer piece depth fold",
    "tile.unrolled": "",
    "tile.view": "origin",
    "tile.weights": "layer channels part term fold row",
    "tile.write_back": "box",
}
_HINTS: dict[str, Any] = {
    **dict.fromkeys(("box", "part"), Box),
    **dict.fromkeys(("splits", "piece", "depth", "origin"), Extent),
    **dict.fromkeys(("first", "whole_blocks"), bool),
    **{"value": Array, "channels": Span, "dataflow": Dataflow, "notes": tuple[str, ...]},
}


@cache
def attributes() -> dict[str, type[RecordAttr[Any]]]:
    """Those that held an op's fields, by name."""
    records: dict[str, Any] = {"npu.header": npu.Header}
    records |= {f"npu.{kind.mnemonic}": kind for kind in (*npu.INSTRUCTIONS, *npu.SCALARS)}
    for name, fields in TILE_FIELDS.items():
        hints = _HINTS | ({"origin": _Origin} if name == "tile.layer" else {})
        records[name] = make_dataclass(
            "Fields", [(f, hints.get(f, int), None) for f in fields.split()], frozen=True
        )
    found = {name: record_attribute(name, record) for name, record in records.items()}
    return found | {name: _nn_op(name).ATTRIBUTE for name in KERNELS} | {"nn.origin": OriginAttr}


@cache
def _nn_op(name: str) -> type[_RecordOp]:
    return _record_op(name, KERNELS[name])


class _TileOp(IRDLOperation):
    """It lives only until `upgrade`, so it declares nothing."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if cls.name == "tile.layer":
            about, kernel = parser.parse_attribute(), parser.parse_attribute()
            parser.parse_punctuation(":")
            return cls.create(
                properties={
                    "description": about,
                    "kernel": kernel,
                    "signature": parser.parse_type(),
                }
            )
        inputs = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_value(parser)
        )
        kind = attributes()[cls.name]
        record = kind(kind.parse_parameter(parser))
        types = [parser.parse_type()] if parser.parse_optional_punctuation(":") else []
        regions = list(iter(parser.parse_optional_region, None))
        return cls.create(
            operands=inputs or [],
            result_types=types,
            properties={"record": record},
            regions=regions,
        )


@cache
def _tile_op(name: str) -> type[_TileOp]:
    return irdl_op_definition(cast(type[_TileOp], type("OldOp", (_TileOp,), {"name": name})))


_OLD_FORM = re.compile(
    r"\([^()]*\)\s*<(?!\{)|\([^()]*\)\s*<\{(parameters|record|description) =|<|#tile\.layer"
)
_OLD_ATTRIBUTE = re.compile(r"#tile\.layer<|(?:parameters|record|fields|header) = #\w+\.")


def prepare(context: Context, text: str) -> None:
    """Lets `context` parse the old attributes, if `text` has any."""
    for kind in attributes().values() if _OLD_ATTRIBUTE.search(text) else ():
        with suppress(AlreadyRegisteredConstructException):
            context.load_attr_or_type(kind)


def op_spelled(name: str, text: str, position: int) -> type[Operation] | None:
    """The class that reads an op, if `text` goes on in the old way after its name."""
    if (name in KERNELS or name in TILE_FIELDS) and _OLD_FORM.match(text, position):
        return _nn_op(name) if name in KERNELS else _tile_op(name)
    return None


def upgrade(module: ModuleOp) -> int:
    """How many of tiling, unrolling and allocation it has undone."""
    if isinstance(target := module.attributes.get(TARGET), StringAttr):
        try:
            text = target.data
            set_target(
                module,
                load_target(text)
                if text in BUILT_IN
                else validate_target(dict(ast.literal_eval(text)), TARGET),
            )
        except (ValueError, TypeError, SyntaxError):
            raise refusal(
                module, f'{TARGET} must be an attribute such as #{TARGET}<"edge32">'
            ) from None
    was_old, tiles = False, [op for op in module.walk() if isinstance(op, _TileOp)]
    is_unrolled = any(op.name == "tile.unrolled" for op in tiles)
    records = (plain(op.properties.get("record")) for op in tiles)
    is_allocated = is_unrolled and any(getattr(x, "address", None) is not None for x in records)
    for op in [
        op
        for op in module.walk()
        if op.properties.keys() & {"parameters", "fields", "header", "signature"}
    ]:
        try:
            was_old |= _upgrade(op)
        except (
            VerifyException,
            ArithmeticError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
        ) as error:
            cause = (
                error
                if isinstance(error, VerifyException)
                else "its operands and fields do not fit together"
            )
            raise refusal(error.op if isinstance(error, Located) else op, cause) from None
    if was_old and (manifest := stored_manifest(module, _real)):
        set_manifest(module, manifest)
    return bool(tiles) + is_unrolled + is_allocated


def _upgrade(op: Operation) -> bool:
    """Whether `op` was one of `nn` or `tile`."""
    if isinstance(op, npu.InstructionOp | npu.ProgramOp):
        if isinstance(
            whole := op.properties.pop("fields", None) or op.properties.pop("header", None),
            RecordAttr,
        ):
            op.record = plain(cast(Attribute, whole))
    elif isinstance(op, _RecordOp):
        if source := plain(op.properties.pop("source", None)):
            op.origin = replace(op.origin, **vars(source))
        if op.name in KERNELS:
            origin = replace(op.origin, macs=source.macs if source else 0)
            new = _built(op.kernel, op.operands, op.tensor, origin, InsertPoint.before(op))
            new.name_hint = op.result.name_hint
            Rewriter.replace_op(op, [], [new])
        return True
    elif isinstance(op, _TileOp) and isinstance(segment := op.parent_op(), func.FuncOp):
        _lift(segment)
        return True
    return False


def _built(
    kernel: nn.Kernel,
    inputs: Sequence[SSAValue],
    result: nn.Tensor,
    origin: Origin,
    at: InsertPoint,
) -> SSAValue:
    """A move copied codes whatever its types said, as a table of all codes does."""

    def on_grid(value: SSAValue) -> SSAValue:
        tensor = nn.Tensor.of(value)
        if tensor.rescale == result.rescale or tensor.dtype is not DType.I8:
            return value
        same = nn.Lookup(np.arange(-128, 128, dtype=np.int8))
        return _built(same, [value], replace(tensor, quantization=result.quantization), origin, at)

    if isinstance(kernel, _Map):
        kernel = nn.Map(**vars(kernel))
    if isinstance(kernel, nn.Product):
        count = kernel.factors + bool(kernel.write_back.residual)
        require(len(inputs) == count, f"expected {count} operands")
    inputs = list(map(on_grid, inputs) if isinstance(kernel, nn.Move | nn.Reshape) else inputs)
    kernel.check(list(map(nn.Tensor.of, inputs)), result)
    constants, op = nn.ops_for(kernel, inputs, result, origin)
    Rewriter.insert_op([*constants, op], at)
    return op.result


def _real(port: Port, tensor: nn.Tensor) -> Port:
    """An old port had its tensor's scale and zero point too."""
    step, zero_point = tensor.rescale.multiplier, tensor.rescale.zero_point
    scale, offset = (
        tuple(x / step for x in port.scale),
        tuple((x - zero_point) * step for x in port.offset),
    )
    return replace(port, scale=scale, offset=offset)


def _fields(op: object) -> Any:
    return plain(cast(Operation, op).properties["record"])


def _signature(layer: Operation) -> tuple[tuple[nn.Tensor, ...], nn.Tensor]:
    kind = cast(FunctionType, layer.properties["signature"])
    return tuple(map(nn.Tensor.of, kind.inputs)), nn.Tensor.of(kind.outputs.data[0])


class _Flow:
    """Follows each tensor of an old segment through its buffers, to learn what each layer reads.

    A tensor goes by the `tile.layer`, `tile.input` or `tile.constant` that gives it. Several may
    pass through one buffer, such as a join and its parts, so a reader takes the last that fits.
    """

    def __init__(self, block: Block) -> None:
        declared = (op for op in block.ops if op.name == "tile.layer")
        self.layers = {plain(op.properties["description"]).index: op for op in declared}
        self.held = defaultdict[SSAValue, list[Operation]](list)
        self.reads: dict[tuple[Operation, int], Operation] = {}
        for op in block.walk():
            if "record" in op.properties:
                self._follow(op)

    def _follow(self, op: Operation) -> None:
        fields, buffers = _fields(op), op.operands
        match op.name.removeprefix("tile."):
            case "input" | "constant":
                self._write(op.results[0], [op])
            case name if name == "copy" or (name == "stage" and fields.layer is None):
                self._write(buffers[1], self.held[buffers[0]])
            case "stage" | "compute":
                layer = self.layers[fields.layer]
                for operand in self._operands_read(layer, fields):
                    self._read(layer, operand, buffers[operand])
                self._write(buffers[-1], [layer])
            case "weights" if buffers:
                self._read(self.layers[fields.layer], 1, buffers[0])
            case "multiply":
                self._read(self.layers[_fields(buffers[1].owner).layer], 0, buffers[0])
            case "write_back":
                layer = self.layers[_fields(buffers[1].owner).layer]
                for residual in buffers[2:-1]:
                    self._read(layer, len(_signature(layer)[0]) - 1, residual)
                self._write(buffers[-1], [layer])
            case _:
                pass

    @staticmethod
    def _operands_read(layer: Operation, fields: Any) -> Sequence[int]:
        """A tile of a move names a buffer even for an operand of which it takes nothing."""
        (inputs, result), kernel = _signature(layer), plain(layer.properties["kernel"])
        if not (isinstance(kernel, nn.Move) and hasattr(fields, "box")):
            return range(len(inputs))
        move = MoveLayer(inputs, result, kernel)
        return [k for k in range(len(inputs)) if move.reads(k, fields.box, fields.part)]

    def _write(self, buffer: SSAValue, tensors: list[Operation]) -> None:
        self.held[buffer] = [x for x in self.held[buffer] if x not in tensors] + tensors

    def _read(self, layer: Operation, operand: int, buffer: SSAValue) -> None:
        if (layer, operand) not in self.reads:
            self.reads[layer, operand] = self.find(buffer, _signature(layer)[0][operand], layer)

    def find(self, buffer: SSAValue, wanted: nn.Tensor, reader: Operation) -> Operation:
        for tensor in reversed(self.held[buffer]):
            if tensor.name == "tile.layer":
                found = _signature(tensor)[1]
                fits = (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
                fits = fits and tensor.is_before_in_block(reader)
            else:
                whole = buffer_of(tensor.results[0])
                fits = (whole.extent, whole.dtype) == (extent_of(wanted), wanted.dtype)
            if fits:
                return tensor
        raise Located(reader, "it reads a buffer that holds no tensor of its shape")


def _lift(segment: func.FuncOp) -> None:
    """Replaces the body by its layers' `nn` ops."""
    old, new = segment.body.block, Block(arg_types=segment.body.block.arg_types)
    flow, end = _Flow(old), InsertPoint.at_end(new)
    arguments = dict[SSAValue, SSAValue](zip(old.args, new.args, strict=True))
    made = {op: arguments[op.operands[0]] for op in old.ops if op.name == "tile.input"}

    def value_of(tensor: Operation | None, kind: nn.Tensor) -> SSAValue:
        """A constant gets its scale from its reader. Zeros stand for what no tile reads."""
        if tensor and tensor.name != "tile.constant":
            return made[tensor]
        values = _fields(tensor).value if tensor else np.zeros(kind.shape, kind.dtype.numpy)
        return _built(nn.Constant(values.reshape(kind.shape)), [], kind, Origin(), end)

    for layer in flow.layers.values():
        kinds, result = _signature(layer)
        inputs = [value_of(flow.reads.get((layer, k)), kind) for k, kind in enumerate(kinds)]
        about = plain(layer.properties["description"]).origin or _Origin()
        origin = replace(Origin.at(layer.location), **vars(about))
        made[layer] = _built(plain(layer.properties["kernel"]), inputs, result, origin, end)
    results: list[SSAValue] = []
    for value in cast(Operation, old.last_op).operands:
        output, kind = cast(Operation, value.owner), nn.Tensor.of(value)
        results.append(value_of(flow.find(output.operands[0], kind, output), kind))
    new.add_op(func.ReturnOp(*results))
    segment.body.detach_block(old)
    segment.body.add_block(new)
