"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from typing import NamedTuple

from ...dialects.windows import Window
from ...errors import Error
from ..node import Node
from ..values import Value, channels_first, channels_last, reshape

WINDOW_ATTRIBUTES = "auto_pad dilations kernel_shape pads strides"


class Slide(NamedTuple):
    """A window's way along one axis, with the padding `before` and `after` the input."""

    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def stated_slides(node: Node, kernel: Sequence[int]) -> list[Slide]:
    """What the attributes say of each spatial axis, before any automatic padding."""
    rank = len(kernel)
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = node.attribute("pads", [0] * 2 * rank)
    mode = node.attribute("auto_pad", "NOTSET")
    if mode not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Error(f"auto_pad is {mode!r}, which ONNX does not define")
    if mode == "VALID" and any(pads):
        raise Error("auto_pad and pads contradict each other")
    if list(kernel) != node.attribute("kernel_shape", list(kernel)):
        raise Error("kernel_shape is not the shape of the weights")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise Error("kernel, strides and dilations must be positive, and pads not negative")
    axes = zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Slide(0, *axis) for axis in axes]


def slides(node: Node, kernel: Sequence[int]) -> list[Slide]:
    """The window's way along each spatial axis of the first input."""
    mode = node.attribute("auto_pad", "NOTSET")
    found: list[Slide] = []
    for size, slide in zip(node.inputs[0].shape[2:], stated_slides(node, kernel), strict=True):
        if mode.startswith("SAME"):
            outputs = -(-size // slide.stride)
            padding = max((outputs - 1) * slide.stride + slide.extent - size, 0)
            before = (padding + (mode == "SAME_LOWER")) // 2
            slide = slide._replace(before=before, after=padding - before)
        else:
            steps, rest = divmod(slide.before + size + slide.after - slide.extent, slide.stride)
            # With ceil_mode, a last window may overhang, but must not start in the padding.
            overhangs = rest and (steps + 1) * slide.stride < slide.before + size
            outputs = steps + 1 + bool(node.attribute("ceil_mode", 0) and overhangs)
        if outputs < 1:
            raise Error(f"its window does not fit an input of shape {list(node.inputs[0].shape)}")
        found.append(slide._replace(outputs=outputs))
    return found


def window_of(rows: Slide, columns: Slide) -> Window:
    return Window(
        (rows.kernel, columns.kernel),
        (rows.stride, columns.stride),
        (rows.dilation, columns.dilation),
        (rows.before, columns.before),
    )


def to_image(x: Value) -> Value:
    """NCHW as NHWC. A sequence is an image of one row."""
    x = channels_last(x)
    return reshape(x, (x.shape[0], -1, *x.shape[-2:]))


def from_image(image: Value, rank: int) -> Value:
    """Undoes `to_image` for a tensor of `rank`."""
    return channels_first(reshape(image, (image.shape[0], *image.shape[5 - rank :])))
