"""What all `nn` ops have in common, and how an op is built from a kernel.

Types are the one place where scales and zero points stand. An op derives its integer parameters
from them each time that it is asked for its kernel, so an edit of a type changes the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from xdsl.dialects.builtin import BytesAttr, DenseIntOrFPElementsAttr, TensorType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ..arithmetic import Array, DType, Rescale
from ..locations import Origin
from ..records import format_values
from ..syntax import INTEGERS, NUMBERS, ClauseOp, integers, numbers, plain
from .kernels import Constant, Kernel
from .tensors import Quantization, Tensor, require

_type_of = attrgetter("_type")

if TYPE_CHECKING:
    derived = property
else:

    def derived(method):
        """A property that is worked out again only once the op has changed."""

        def cached(op):
            state, memo = op.state(), vars(op).get(key)
            if not memo or memo[0] != state:
                memo = vars(op)[key] = state, method(op)
            return memo[1]

        key = f"derived_{method.__name__}"
        return property(cached, doc=method.__doc__)


class KernelOp(ClauseOp):
    """Base of the ops on tensors. A plug-in's op declares its operands, and implements `compute`.

    `scaling` and `offsets` have an entry for each input and for the result. The op takes a stored
    `q` as `(q - zero_point - offset) * scale * scaling`.
    """

    result = result_def(TensorType)
    scaling = opt_prop_def(NUMBERS)
    offsets = opt_prop_def(INTEGERS)

    traits = traits_def(Pure())

    KERNEL: ClassVar[type[Kernel]]

    def state(self) -> object:
        """All that the kernel derives from."""
        return list(map(_type_of, self._operands + self.results)), self.properties.copy()

    @property
    def input_positions(self) -> Sequence[int]:
        """Those of the operands that are data, and no weights or other parameters."""
        return range(len(self._operands))

    @property
    def inputs(self) -> Sequence[SSAValue]:
        operands = tuple(self._operands)  # xDSL's own tuple is slow to index
        if len(positions := self.input_positions) == len(operands):
            return operands
        return tuple([operands[position] for position in positions])

    @property
    def tensor(self) -> Tensor:
        """The result's type."""
        (result,) = self.results
        return Tensor.of(result)

    @derived
    def kernel(self) -> Kernel:
        return Custom(self, tuple(self.rescales()))

    def compute(self, *inputs: Array) -> Array:
        """The real values of the result, from those of the inputs in the same places."""
        raise NotImplementedError

    @property
    def origin(self) -> Origin:
        """The location, as a plain value."""
        return Origin.at(self.location)

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self.location = origin.location

    def rescales(self) -> list[Rescale]:
        """From a stored value to the real one, for each input and for the result."""
        found = [Tensor.of(value).rescale for value in (*self.inputs, *self.results)]
        if self.properties.keys().isdisjoint(("scaling", "offsets")):
            return found
        scaling: list[float] = plain(self.scaling, [1.0] * len(found))
        offsets: list[int] = plain(self.offsets, [0] * len(found))
        require(
            len(scaling) == len(offsets) == len(found),
            "scaling and offsets need an entry for each input, and one for the result",
        )
        is_sound = all(map(isfinite, scaling)) and scaling[-1] and max(map(abs, offsets)) < 256
        require(is_sound, "scaling is finite, and not 0 for the result; an offset is within 255")
        return [
            Rescale(own.multiplier * factor, own.zero_point + offset)
            for own, factor, offset in zip(found, scaling, offsets, strict=True)
        ]

    def adjust(self, wanted: Sequence[Rescale], holds: Callable[[], bool]) -> None:
        """Sets the simplest `scaling` and `offsets` that give `wanted`, as far as `holds` needs."""
        pairs = list(zip(wanted, self.rescales(), strict=True))
        if all(new == own for new, own in pairs):
            return
        if any(offsets := [new.zero_point - own.zero_point for new, own in pairs]):
            self.offsets = integers(*offsets)
        exact = [new.multiplier / own.multiplier for new, own in pairs]
        for digits in (5, 7, 9, 17):
            scaling = [float(f"{factor:.{digits}g}") for factor in exact]
            self.scaling = None if set(scaling) == {1} else numbers(*scaling)
            if scaling == exact or holds():
                return

    def verify_(self) -> None:
        for value in (*self.operands, self.result):
            Tensor.of(value).check()
        try:
            kernel = self.kernel
        except ArithmeticError as error:
            raise VerifyException(f"its scales are too far apart: {error}") from None
        kernel.check([Tensor.of(value) for value in self.inputs], self.tensor)

    @classmethod
    def from_kernel(cls, kernel: Any, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        """An op that computes `kernel`. The constants of its parameters are in no block yet."""
        like = cast(Custom, kernel).op
        properties = {k: v for k, v in like.properties.items() if k not in ("scaling", "offsets")}
        regions = [region.clone() for region in like.regions]
        op = cls.create(
            operands=inputs, result_types=[result.type], properties=properties, regions=regions
        )
        if kernel.rescales:
            op.adjust(kernel.rescales, lambda: False)
        return op


@dataclass(frozen=True, eq=False)
class Custom(Kernel):
    """The kernel of a plug-in's `op`: its `compute`, between conversions by `rescales`."""

    mnemonic = "custom"
    op: KernelOp
    rescales: tuple[Rescale, ...] = ()

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require({x.shape for x in operands} == {result.shape}, "inputs need the result's shape")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        *sources, last = self.rescales or [Rescale()] * (len(operands) + 1)
        with np.errstate(all="ignore"):
            real = self.op.compute(*map(Rescale.to_real, sources, operands))
            return last.to_stored(np.asarray(real, np.float32), result.dtype)


KernelOp.KERNEL = Custom


class FunctionOp(KernelOp):
    """Base of a plug-in's functions of one value. In INT8 they become tables by themselves."""

    input = operand_def(TensorType)


def only_result(op: Operation) -> SSAValue:
    """As xDSL's accessor for `result`, but several times faster."""
    (result,) = op.results
    return result


def bytes_of(value: Array) -> bytes:
    """Weights that pass unchanged from one op to the next keep their bytes."""
    base: Any = value
    while isinstance(base, np.ndarray):
        base = cast(Any, base).base
    is_whole = isinstance(base, bytes) and len(base) == value.nbytes and value.flags.c_contiguous
    return base if is_whole else value.tobytes()


def frozen(value: Array) -> Array:
    """The same values, in memory that a constant will share."""
    return np.frombuffer(bytes_of(value), value.dtype).reshape(value.shape)


def _dense(value: Array) -> DenseIntOrFPElementsAttr[Any]:
    kind: Any = Tensor(value.shape, DType.of(value)).type
    return DenseIntOrFPElementsAttr(kind, BytesAttr(bytes_of(value)))


@irdl_op_definition
class ConstantOp(KernelOp):
    """A tensor that is known at compile time: weights, another parameter, or data."""

    name = "nn.constant"
    value = prop_def(DenseIntOrFPElementsAttr)

    KERNEL: ClassVar = Constant

    def state(self) -> object:
        return [self.properties["value"]]

    @derived
    def kernel(self) -> Constant:
        held, data = Tensor.of(cast(Any, self.value).type), self.value.data.data
        require(len(data) == held.size * held.dtype.bytes, "its bytes do not fill its type")
        return Constant(np.frombuffer(data, held.dtype.numpy).reshape(held.shape))

    @property
    def is_parameter(self) -> bool:
        """Whether it is read, but never as an input."""
        (result,) = self.results
        readers = [use.operation for use in result.uses]
        return bool(readers) and all(
            isinstance(op, KernelOp) and result not in op.inputs for op in readers
        )

    @classmethod
    def from_kernel(cls, kernel: Constant, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        return cls.of(result=result.type, value=_dense(kernel.value))

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" dense<{format_values(self.kernel.value)}> : ")
        printer.print_attribute(self.result.type)
        self.print_location(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_keyword("dense")
        value = parser.parse_dense_int_or_fp_elements_attr(None)
        bare = cast(Any, replace(Tensor.of(value.type), layout=None, quantization=None).type)
        op = cls.of(result=value.type, value=DenseIntOrFPElementsAttr(bare, value.data))
        op.attributes |= attributes
        return op


def constant(value: Array, grid: Quantization | None = None) -> SSAValue:
    """A parameter, for `from_kernel`."""
    kind = Tensor(value.shape, DType.of(value), None, grid)
    return ConstantOp.from_kernel(Constant(value), (), kind).result


def parameter(value: SSAValue, role: str, grid: Quantization | None = None) -> Array:
    if not isinstance(op := value.owner, ConstantOp):
        raise VerifyException(f"its {role} must be an nn.constant")
    wanted = "the result's scale and zero point" if grid else "no quantization in their type"
    require(op.tensor.quantization == grid, f"the values of its {role} need {wanted}")
    return op.kernel.value


OPS: dict[type[Kernel], type[KernelOp]] = {}  # by the kernel that each computes


def op_type(kernel: Kernel) -> type[KernelOp]:
    return type(kernel.op) if isinstance(kernel, Custom) else OPS[type(kernel)]


def ops_for(
    kernel: Kernel, inputs: Sequence[SSAValue], result: Tensor, origin: Origin = Origin()
) -> tuple[list[Operation], KernelOp]:
    """The constants for the parameters of `kernel`, and the op that computes it."""
    op = op_type(kernel).from_kernel(kernel, inputs, result)
    op.origin = origin
    return [cast(Operation, value.owner) for value in op.operands if value not in inputs], op


def build(
    kernel: Kernel, inputs: Sequence[SSAValue], result: Tensor, origin: Origin = Origin()
) -> KernelOp:
    """The op that computes `kernel`. Its parameters go to the start of its inputs' block."""
    constants, op = ops_for(kernel, inputs, result, origin)
    pending = list(inputs) if constants else []
    for value in pending:
        owner = value.owner
        if block := owner if isinstance(owner, Block) else owner.parent:
            Rewriter.insert_op(constants, InsertPoint.at_start(block))
            break
        pending += cast(Operation, owner).operands
    return op
