"""The `nn` ops. Each is a kernel, its operands, one result, and where in the model it came from.

%y = nn.pool(%x) <kind = max, window = <kernel = [2, 2]>> from <nodes = ["pool1"]> : tensor<...>
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, cast

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from ..records import RecordAttr, format_record, parse_record, record_attribute
from .elementwise import Lookup, Map
from .kernels import Constant, Kernel, require
from .movement import Move, Reshape
from .pooling import Lrn, Pool
from .products import Conv, MatMul
from .tensors import Tensor


@dataclass(frozen=True)
class Origin:
    """An op's place in the ONNX model.

    `nodes` are the nodes that it stands for, and `tensor` names the ONNX tensor whose values its
    result holds, perhaps in another order. `macs` are the nodes' nominal multiply-accumulates.
    """

    nodes: tuple[str, ...] = ()
    tensor: str = ""
    macs: int = 0

    @staticmethod
    def fused(origins: Iterable["Origin"]) -> "Origin":
        """The origin of one op that does the work of several, given first to last."""
        chain = list(origins)
        nodes = dict.fromkeys(node for origin in chain for node in origin.nodes)
        return Origin(tuple(nodes), chain[-1].tensor, sum(origin.macs for origin in chain))


@irdl_attr_definition
class OriginAttr(RecordAttr[Origin]):
    name = "nn.origin"
    record_type = Origin


def parse_value(parser: Parser) -> SSAValue:
    """An operand that is defined already, so that its type need not be spelled out."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error("the value is used before it is defined", operand.span)
    return values[operand.index]


class KernelOp(IRDLOperation):
    """Base of the `nn` ops. `define_op` makes one from a kernel class."""

    ATTRIBUTE: ClassVar[type[RecordAttr[Kernel]]]

    inputs = var_operand_def()
    result = result_def()
    parameters = prop_def(Attribute)
    source = prop_def(OriginAttr)

    traits = traits_def(Pure())

    @property
    def kernel(self) -> Kernel:
        return cast("RecordAttr[Kernel]", self.properties["parameters"]).data

    @property
    def origin(self) -> Origin:
        return self.source.data

    @property
    def tensor(self) -> Tensor:
        """The result's type."""
        return Tensor.of(self.result)

    def verify_(self) -> None:
        require(isinstance(self.parameters, self.ATTRIBUTE), "wrong kind of parameters")
        self.kernel.check([Tensor.of(value) for value in self.inputs], self.tensor)

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.inputs, printer.print_ssa_value)
        printer.print_string(f" {format_record(self.kernel)}")
        if self.origin != Origin():
            printer.print_string(f" from {format_record(self.origin)}")
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        inputs = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_value(parser)
        )
        kernel = parse_record(parser, cls.ATTRIBUTE.record_type)
        origin = parse_record(parser, Origin) if parser.parse_optional_keyword("from") else Origin()
        parser.parse_punctuation(":")
        return cls.of(kernel, inputs, parser.parse_type(), origin)

    @classmethod
    def of(
        cls, kernel: Kernel, inputs: Sequence[SSAValue], result: Attribute, origin: Origin
    ) -> Self:
        properties = {"parameters": cls.ATTRIBUTE(kernel), "source": OriginAttr(origin)}
        return cls.create(operands=inputs, result_types=[result], properties=properties)


OPS: dict[type[Kernel], type[KernelOp]] = {}


def define_op(kernel_type: type[Kernel], dialect: str = "nn") -> type[KernelOp]:
    """The op `dialect.mnemonic` for a kernel class. Its attribute is `op.ATTRIBUTE`."""
    name, title = f"{dialect}.{kernel_type.mnemonic}", kernel_type.__name__
    attribute = record_attribute(name, kernel_type)
    members = {"name": name, "__doc__": kernel_type.__doc__}
    op = irdl_op_definition(cast(type[KernelOp], type(f"{title}Op", (KernelOp,), members)))
    op.ATTRIBUTE = attribute
    OPS[kernel_type] = op
    return op


def build(
    kernel: Kernel, inputs: Sequence[SSAValue], result: Tensor, origin: Origin = Origin()
) -> KernelOp:
    """The op that carries `kernel`."""
    return OPS[type(kernel)].of(kernel, inputs, result.type, origin)


KERNEL_OPS = [
    define_op(kernel_type)
    for kernel_type in (Constant, Conv, MatMul, Pool, Lrn, Map, Lookup, Move, Reshape)
]
