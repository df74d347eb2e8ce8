"""Resize and Upsample: where in the input each output lies. Nearest is then one move."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...errors import Error
from ..node import Node
from ..registry import constant_parameters, float_or_8_bit_data, operator
from ..values import (
    Value,
    check_size,
    positions,
    take,
)
from .interpolation import interpolate


class Stretch(NamedTuple):
    """One axis: its size before and after, and the scale that positions are mapped by."""

    old: int
    new: int
    scale: np.float32


def _half_pixel(x: Array, axis: Stretch) -> Array:
    return (x + 0.5) / axis.scale - 0.5


def _symmetric(x: Array, axis: Stretch) -> Array:
    offset = axis.old / 2 * (1 - axis.new / (axis.scale * axis.old))
    return (offset + _half_pixel(x.astype(np.float64), axis)).astype(np.float32)


# Where in the input each output lies. In float32, so that ties fall as they do in onnxruntime.
_COORDINATES: dict[str, Callable[[Array, Stretch], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, axis: _half_pixel(x, axis) if axis.new > 1 else x,
    "align_corners": lambda x, axis: x * (axis.old - 1) / max(axis.new - 1, 1),
    "asymmetric": lambda x, axis: x / axis.scale,
    "tf_half_pixel_for_nn": lambda x, axis: (x + 0.5) / axis.scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _is_legacy(node: Node) -> bool:
    return node.op_type == "Upsample" or node.opset < 11


def _coordinates(node: Node) -> str:
    default = "asymmetric" if _is_legacy(node) else "half_pixel"
    return node.attribute("coordinate_transformation_mode", default)


def nearest_or_linear(node: Node) -> bool:
    """The mode must be nearest or, for floats, linear."""
    mode = node.attribute("mode", "nearest")
    return mode == "nearest" or (mode in ("linear", "bilinear") and node.inputs[0].is_float)


def whole_image(node: Node) -> bool:
    """The coordinate transformation must not be tf_crop_and_resize."""
    return _coordinates(node) in _COORDINATES


def no_antialiasing(node: Node) -> bool:
    """With antialias, no axis may shrink."""
    return not node.attribute("antialias", 0) or all(
        s.scale >= 1 for s in _stretches(node).values()
    )


def _stretches(node: Node) -> dict[int, Stretch]:
    x = node.inputs[0]
    axes = [range(x.rank)[axis] for axis in node.attribute("axes", list(range(x.rank)))]
    old = np.array([x.shape[axis] for axis in axes], np.float32)
    if sizes := node.integers(3):
        new = np.array(sizes)
        scales = new.astype(np.float32) / old
        if (policy := node.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = {"not_larger": scales.min(), "not_smaller": scales.max()}[policy]
            new = np.floor(scales * old + 0.5)
    else:
        scales = np.asarray(node.parameter(1 if _is_legacy(node) else 2, "scales"), np.float32)
        new = np.floor(scales * old)
    if not (new >= 1).all():
        raise Error("its scales or sizes must be positive")
    found = zip(axes, new, scales, strict=True)
    return {axis: Stretch(x.shape[axis], int(size), scale) for axis, size, scale in found}


@operator(
    "Resize",
    "Upsample",
    attributes="antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
    "extrapolation_value keep_aspect_ratio_policy mode nearest_mode scales",
    rules=[constant_parameters, nearest_or_linear, whole_image, no_antialiasing],
    data=float_or_8_bit_data,
)
def resize(node: Node) -> Value:
    """Linear magnification by 2, 3 or 4 without align_corners is fastest."""
    x, stretches = node.inputs[0], _stretches(node)
    if all(stretch.new == stretch.old for stretch in stretches.values()):
        return x
    check_size([stretches[a].new if a in stretches else size for a, size in enumerate(x.shape)])
    locate = _COORDINATES[_coordinates(node)]
    sources = {
        axis: locate(positions(stretch.new).astype(np.float32), stretch)
        for axis, stretch in stretches.items()
        if stretch.scale != 1
    }
    if node.attribute("mode", "nearest") == "nearest":
        return take(x, {a: _nearest(node, at, stretches[a]) for a, at in sources.items()})
    return interpolate(x, sources)


def _nearest(node: Node, sources: Array, axis: Stretch) -> Array:
    legacy = "ceil" if axis.scale < 1 else "floor"
    mode = node.attribute("nearest_mode", legacy if _is_legacy(node) else "round_prefer_floor")
    return _ROUNDINGS[mode](sources.astype(np.float64)).clip(0, axis.old - 1).astype(np.int64)
