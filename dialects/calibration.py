"""What calibration learnt from data, as a module attribute. A calibration table is the same record.

Tensors and layers go by the names of their ONNX tensors.
"""

from contextvars import ContextVar
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_attr_definition

from .arithmetic import Array
from .records import RecordAttr

CALIBRATION = "nn.calibration"
# While set, a model becomes the float graph that the first release's tables describe.
FIRST_GRAPH = ContextVar("first_graph", default=False)


@dataclass(frozen=True)
class Scheme:
    """The default has a weight scale for each channel, and activations with zero points."""

    per_tensor: bool = False
    symmetric: bool = False


@dataclass(frozen=True)
class Range:
    """The values, gains included, that INT8 covers in `tensor` and in all that share its scale.

    `saturation` is the share of the calibration values that lay outside.
    """

    tensor: str
    low: float
    high: float
    saturation: float = 0.0


@dataclass(frozen=True, eq=False)
class Gains:
    """Each channel of `tensor` is stored times its gain, which its consumers' weights undo."""

    tensor: str
    values: Array


@dataclass(frozen=True, eq=False)
class Correction:
    """Improves on rounding to nearest, for the INT8 layer that makes `tensor`.

    `bias` is added to each channel. `rounding` holds one signed byte for each weight, to add to
    its nearest code, compressed by zlib. The codes reach `coverage` times the largest weight.
    """

    tensor: str
    bias: Array
    rounding: bytes = b""
    coverage: float = 1.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """`model` is a digest of the calibrated model. The layers of the `fp16` nodes stay in FP16.

    The `requantized` tensors are too narrow to share the range of a join that reads them.
    The maps that make the `equalized` tensors give each channel a gain of its own. The layers that
    make the `wide` ones take their input in two INT8 rows. The `carried` ones go from one time step
    to the next, and are never INT8.
    """

    model: str = ""
    scheme: Scheme = Scheme()
    fp16: tuple[str, ...] = ()
    requantized: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()
    gains: tuple[Gains, ...] = ()
    corrections: tuple[Correction, ...] = ()
    equalized: tuple[str, ...] = ()
    wide: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()


@irdl_attr_definition
class CalibrationAttr(RecordAttr[Calibration]):
    name = CALIBRATION
    record_type = Calibration


def calibration_of(module: ModuleOp) -> Calibration | None:
    attribute = module.attributes.get(CALIBRATION)
    return attribute.data if isinstance(attribute, CalibrationAttr) else None


def set_calibration(module: ModuleOp, calibration: Calibration) -> None:
    module.attributes[CALIBRATION] = CalibrationAttr(calibration)
