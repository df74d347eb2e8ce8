"""What a back end asks of the graph passes and the quantizer, as a module attribute."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_attr_definition

from ..calibration import Scheme
from ..records import RecordAttr
from .tensors import Quantization

CONSTRAINTS = "nn.constraints"


@dataclass(frozen=True)
class FixedGrid:
    """`function` is `softmax`, `logistic` or `tanh`."""

    function: str
    grid: Quantization


@dataclass(frozen=True)
class Constraints:
    """Those of the `backend` that is named.

    `scheme` is the quantization that it needs. A product may add a `residual`, and look its result
    up in a `table`, only if the back end has that. It works on `lanes` channels at once, so fewer
    cost as much. That figure may change values, so it must not follow a machine's geometry.

    Without `fp16`, every tensor is INT8. With `native_io`, the model's inputs and outputs are.
    Without `expressions`, a map is one of the simple forms that `nn-split-maps` leaves. Without
    `scaling`, only weights can undo a gain. Without `rescaling_pools`, the mean of a window has
    its input's scale. The results of the functions in `fixed` always have one grid. Maps get typed
    bodies only for `edge`, and with `typed_maps`. Without `symmetric_factors`, both factors of a
    product of activations may have a zero point. Without `lookups`, a function of one INT8 tensor
    stays a map.
    """

    backend: str = "edge"
    scheme: Scheme = Scheme()
    residual: bool = True
    table: bool = True
    lanes: int = 32
    fp16: bool = True
    native_io: bool = False
    expressions: bool = True
    scaling: bool = True
    rescaling_pools: bool = True
    fixed: tuple[FixedGrid, ...] = ()
    typed_maps: bool = False
    symmetric_factors: bool = True
    lookups: bool = True


@irdl_attr_definition
class ConstraintsAttr(RecordAttr[Constraints]):
    name = CONSTRAINTS
    record_type = Constraints


def constraints_of(part: Operation | SSAValue) -> Constraints:
    """Those of the module that holds an op or a value."""
    module = (part.owner if isinstance(part, SSAValue) else part).get_toplevel_object()
    attribute = module.attributes.get(CONSTRAINTS) if isinstance(module, ModuleOp) else None
    return attribute.data if isinstance(attribute, ConstraintsAttr) else Constraints()
