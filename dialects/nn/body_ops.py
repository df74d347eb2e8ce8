"""The ops of a map's body that `arith` and `math` lack."""

from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ..arithmetic import DType
from ..expressions import FOLDING, REDUCTIONS, Primitive, suits
from ..records import RecordAttr
from ..syntax import INTEGERS, ClauseOp, integers, plain
from .tensors import ELEMENT_TYPES, require


@irdl_attr_definition
class PrimitiveAttr(RecordAttr[Primitive]):
    name = "nn.primitive"
    record_type = Primitive


@irdl_attr_definition
class TableAttr(RecordAttr[bytes]):
    name = "nn.table"
    record_type = bytes


@irdl_op_definition
class ApplyOp(ClauseOp):
    """In a map's body, a primitive on values of any type: i8, i16, i32, f16 or f32.

    Its arguments have one type. Integers take add, sub, mul, min and max, which saturate to the
    result's width. Floats take any primitive, whose f32 value is rounded to the result's width.
    `distance` is `|x - y| - 128` in i8, and `lookup` maps i8 through a `table`, from -128 up.
    `convert` is `(x - zero_points[0]) * y` in f32, for any `x` and a float `y`; an integer result
    is rounded, gets `zero_points[1]` and saturates.
    """

    name = "nn.apply"
    arguments = var_operand_def()
    by = prop_def(PrimitiveAttr)
    zero_points = prop_def(INTEGERS, default_value=integers(0, 0))
    table = opt_prop_def(TableAttr)
    result = result_def()

    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(self.by.data not in REDUCTIONS, "a reduction is an nn.reduce")
        require_types(self.by.data, dtype_of(self.result), [*map(dtype_of, self.operands)])
        require_parameters(self.by.data, plain(self.zero_points), plain(self.table, b""))


@irdl_op_definition
class ReduceOp(ClauseOp):
    """In a map's body, combines a value along the map's `axis`, `by` add, max or min.

    A sum is in f32, or in i32, which wraps around. The others keep their type.
    """

    name = "nn.reduce"
    value = operand_def()
    by = prop_def(PrimitiveAttr)
    result = result_def()

    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(self.by.data in FOLDING, "a reduction is by add, max or min")
        require_types(FOLDING[self.by.data], dtype_of(self.result), [dtype_of(self.value)])


@irdl_op_definition
class YieldOp(ClauseOp):
    """Ends a region with its result."""

    name = "nn.yield"
    value = operand_def()

    traits = traits_def(IsTerminator(), Pure())


def dtype_of(value: SSAValue) -> DType:
    if value.type is f32:
        return DType.F32
    found = [dtype for dtype, element in ELEMENT_TYPES.items() if element == value.type]
    require(found, "a map's body computes in f32, f16, i32, i16 or i8")
    return found[0]


def require_types(primitive: Primitive, dtype: DType, sources: list[DType]) -> None:
    if not suits(primitive, dtype, sources):
        raise VerifyException(f"{primitive} cannot give {dtype} from ({', '.join(sources)})")


def require_parameters(primitive: Primitive, zero_points: tuple[int, ...], table: bytes) -> None:
    require(
        len(table) == (256 if primitive is Primitive.LOOKUP else 0),
        "a lookup, and only a lookup, has a table of 256 bytes",
    )
    limit = 128 if primitive is Primitive.CONVERT else 0
    require(
        len(zero_points) == 2 and all(-limit <= z < max(limit, 1) for z in zero_points),
        "only a conversion has zero points: two, within INT8",
    )
