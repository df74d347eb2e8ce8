"""Max and average pooling."""

from collections.abc import Sequence

from ...dialects import nn
from ...dialects.arithmetic import Rescale
from ...dialects.windows import PoolKind
from ..node import Node
from ..registry import float_or_8_bit_data, operator
from ..values import Value, apply, channels_first, channels_last, pad, reshape
from .sliding import WINDOW_ATTRIBUTES, Slide, slides, window_of


def pool_image(x: Value, kind: PoolKind, rows: Slide, columns: Slide, gain: float = 1) -> Value:
    """Pools NHWC `x`."""
    kernel = nn.Pool(kind, window_of(rows, columns), Rescale(gain))
    shape = (x.shape[0], rows.outputs, columns.outputs, x.shape[3])
    return apply(kernel, [x], shape, grid=x.grid if kind is PoolKind.MAX else None)


def _pool(x: Value, kind: PoolKind, axes: Sequence[Slide], padding_counts: bool = False) -> Value:
    """Pools `x`, whose channels are last, two spatial axes at a time."""
    if len(axes) > 2:
        inner = _pool(reshape(x, (-1, *x.shape[2:])), kind, axes[1:], padding_counts)
        planes = reshape(inner, (*x.shape[:2], -1, x.shape[-1]))
        pooled = _pool(planes, kind, [axes[0], Slide(planes.shape[2])], padding_counts)
    else:
        rows, columns = [Slide(1), *axes][-2:]
        image, gain = reshape(x, (x.shape[0], -1, *x.shape[-2:])), 1.0
        if padding_counts and any(map(_overhangs, (rows, columns), image.shape[1:3])):
            # What lies beyond the padding still does not count.
            before, after = (0, rows.before, columns.before, 0), (0, rows.after, columns.after, 0)
            image = pad(image, before, after)
            rows, columns = rows._replace(before=0), columns._replace(before=0)
        elif padding_counts and any(slide.before or slide.after for slide in axes):
            kind, gain = PoolKind.SUM, 1 / (rows.kernel * columns.kernel)
        pooled = pool_image(image, kind, rows, columns, gain)
    return reshape(pooled, (x.shape[0], *(slide.outputs for slide in axes), x.shape[-1]))


def _overhangs(slide: Slide, size: int) -> bool:
    return (slide.outputs - 1) * slide.stride + slide.extent > slide.before + size + slide.after


@operator(
    "MaxPool", attributes=f"{WINDOW_ATTRIBUTES} ceil_mode storage_order", data=float_or_8_bit_data
)
def max_pool(node: Node) -> Value:
    """Without its second output."""
    axes = slides(node, node.attributes["kernel_shape"])
    return channels_first(_pool(channels_last(node.inputs[0]), PoolKind.MAX, axes))


@operator("AveragePool", attributes=f"{WINDOW_ATTRIBUTES} ceil_mode count_include_pad")
def average_pool(node: Node) -> Value:
    axes = slides(node, node.attributes["kernel_shape"])
    padding_counts = bool(node.attribute("count_include_pad", 0))
    return channels_first(_pool(channels_last(node.inputs[0]), PoolKind.MEAN, axes, padding_counts))


def pool_globally(x: Value, kind: PoolKind) -> Value:
    """Pools all the axes between the first and the last, and leaves them with size 1."""
    image = reshape(x, (x.shape[0], -1, *x.shape[-2:]))
    pooled = pool_image(image, kind, Slide(1, image.shape[1]), Slide(1, image.shape[2]))
    return reshape(pooled, (x.shape[0], *[1] * (x.rank - 2), x.shape[-1]))


def has_spatial_axes(node: Node) -> bool:
    """The input must have a spatial axis."""
    return node.inputs[0].rank > 2


@operator("GlobalAveragePool", "GlobalMaxPool", rules=[has_spatial_axes])
def global_pool(node: Node) -> Value:
    kind = PoolKind.MAX if node.op_type == "GlobalMaxPool" else PoolKind.MEAN
    return channels_first(pool_globally(channels_last(node.inputs[0]), kind))
