"""Conv and ConvTranspose."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ...dialects.arithmetic import Array
from ...errors import Error
from ..formulas import Formula, compute
from ..node import Node
from ..registry import constant_parameters, newer_operator, operator
from ..values import (
    Value,
    channels_first,
    channels_last,
    check_size,
    concatenate,
    pad,
    reshape,
    take,
    transpose,
)
from .filters import Filters
from .phases import MAX_PHASES, spread_blocks
from .sliding import (
    WINDOW_ATTRIBUTES,
    Slide,
    from_image,
    slides,
    stated_slides,
    to_image,
    window_of,
)


def one_or_two_spatial_axes(node: Node) -> bool:
    """The input must have one or two spatial axes."""
    return node.inputs[0].rank in (3, 4)


_RULES = (constant_parameters, one_or_two_spatial_axes)


@operator("Conv", attributes=f"{WINDOW_ATTRIBUTES} group", rules=_RULES)
def conv(node: Node) -> Value:
    x, weights = node.inputs[:2]
    rows, columns = [Slide(1), *slides(node, weights.shape[2:])][-2:]
    filters = Filters.of(to_image(weights), node.parameter(2))
    size, groups = (rows.outputs, columns.outputs), node.attribute("group", 1)
    return from_image(filters.convolve(to_image(x), window_of(rows, columns), size, groups), x.rank)


def three_spatial_axes(node: Node) -> bool:
    """With three spatial axes."""
    return node.inputs[0].rank == 5


@newer_operator(
    "Conv",
    takes=three_spatial_axes,
    attributes=f"{WINDOW_ATTRIBUTES} group",
    rules=[constant_parameters],
)
def conv_3d(node: Node) -> Value:
    x, weights = map(channels_last, node.inputs[:2])
    bias, groups, samples = node.parameter(2), node.attribute("group", 1), x.shape[0]
    frames, rows, columns = slides(node, weights.shape[1:4])
    size = rows.outputs, columns.outputs

    def convolve(image: Value, taps: Value, bias: Array | None) -> Value:
        filters = Filters.of(reshape(taps, (*weights.shape[:1], *weights.shape[2:4], -1)), bias)
        images = reshape(image, (-1, *x.shape[2:4], image.shape[-1]))
        return filters.convolve(images, window_of(rows, columns), size, groups)

    if (rows, columns) == tuple(map(Slide, x.shape[2:4])):  # frames are rows, and pixels columns
        filters = Filters.of(reshape(weights, (*weights.shape[:2], 1, -1)), bias)
        image = reshape(x, (*x.shape[:2], -1, x.shape[4]))
        pixels = Slide(image.shape[2])
        y = filters.convolve(
            image, window_of(frames, pixels), (frames.outputs, pixels.outputs), groups
        )
    else:
        x = pad(x, (0, frames.before, 0, 0, 0), (0, frames.after, 0, 0, 0))
        reach = frames.outputs * frames.stride
        starts = range(0, frames.extent, frames.dilation)
        shifted = [take(x, {1: range(start, start + reach, frames.stride)}) for start in starts]
        if groups == 1:  # the frames under the kernel are further channels
            y = convolve(concatenate(shifted, 4), transpose(weights, (0, 2, 3, 1, 4)), bias)
        else:  # which would make a depthwise convolution a grouped one
            terms = (
                convolve(image, take(weights, {1: range(k, k + 1)}), None if k else bias)
                for k, image in enumerate(shifted)
            )
            y = reduce(partial(compute, Formula.__add__), terms)
    return channels_first(reshape(y, (samples, frames.outputs, *size, -1)))


@operator(
    "ConvTranspose",
    attributes=f"{WINDOW_ATTRIBUTES} group output_padding output_shape",
    rules=_RULES,
)
def conv_transpose(node: Node) -> Value:
    x, weights = node.inputs[:2]
    groups = node.attribute("group", 1)
    rows, columns = [Slide(1), *_transposed_slides(node)][-2:]
    kernel, depth = (rows.kernel, columns.kernel), weights.shape[0] // groups
    by_group = transpose(reshape(weights, (groups, depth, -1, *kernel)), (0, 2, 3, 4, 1))
    filters = Filters.of(reshape(by_group, (-1, *kernel, depth)), node.parameter(2))
    macs = x.size // x.shape[1] * weights.size
    return from_image(scatter(to_image(x), filters, (rows, columns), groups, macs), x.rank)


def _transposed_slides(node: Node) -> list[Slide]:
    """`before` is how much of the full output is cut from its start."""
    sizes = node.inputs[0].shape[2:]
    mode = node.attribute("auto_pad", "NOTSET")
    extras = node.attribute("output_padding", [0] * len(sizes))
    wanted = node.attribute("output_shape", [0] * len(sizes))[-len(sizes) :]
    stated = stated_slides(node, node.inputs[1].shape[2:])
    found: list[Slide] = []
    for size, slide, extra, outputs in zip(sizes, stated, extras, wanted, strict=True):
        full = (size - 1) * slide.stride + slide.extent + extra
        if outputs or mode.startswith("SAME"):
            outputs = outputs or min(size * slide.stride, full)
            before = (max(full - outputs, 0) + (mode != "SAME_UPPER")) // 2
        else:
            outputs, before = full - slide.before - slide.after, slide.before
        if outputs < 1:
            raise Error("its padding leaves no output")
        found.append(slide._replace(outputs=outputs, before=before))
    return found


def scatter(x: Value, filters: Filters, axes: Sequence[Slide], groups: int, macs: int) -> Value:
    """The transposed convolution of NHWC `x`, without stuffing it with zeros.

    Output `stride * q + phase` is an ordinary convolution of the inputs up to `q` with every
    `stride`th weight. So each phase is computed at the input's resolution, and then interleaved.
    """
    weights = filters.weights
    if axes[0].stride * axes[1].stride > MAX_PHASES:
        weights, groups = _ungrouped(weights, groups), 1
    gathers: list[Slide] = []
    kept: list[range] = []
    for axis, slide in enumerate(axes, 1):
        weights, dilation = _split_phases(weights, axis, slide)
        taps = weights.shape[axis]
        reach = (taps - 1) * dilation
        skipped = min(slide.before // slide.stride, reach)
        first = slide.before - skipped * slide.stride
        kept.append(range(first, first + slide.outputs))
        outputs = -(-kept[-1].stop // slide.stride)
        gathers.append(Slide(outputs, taps, 1, dilation, reach - skipped))
    phases = np.ascontiguousarray(np.moveaxis(weights.reshape(*weights.shape[:4], -1), -1, 0))
    # Phases share one convolution, unless that would break up its groups.
    shared = len(phases) if groups == 1 else 1
    bias, scales = (v if v is None else np.tile(v, shared) for v in (filters.bias, filters.scales))
    window, size = window_of(*gathers), tuple(slide.outputs for slide in gathers)
    parts = [
        Filters(part, bias, scales).convolve(x, window, size, groups, 0 if index else macs)
        for index, part in enumerate(phases.reshape(len(phases) // shared, -1, *phases.shape[2:]))
    ]
    return spread_blocks(parts, (axes[0].stride, axes[1].stride), kept)


def _ungrouped(weights: Array, groups: int) -> Array:
    """The same filters on all input channels, with zeros for those of other groups."""
    check_size((groups, *weights.shape))
    is_own = np.eye(groups, dtype=np.float32).repeat(len(weights) // groups, 0)
    return (weights[..., None, :] * is_own[:, None, None, :, None]).reshape(*weights.shape[:3], -1)


def _split_phases(weights: Array, axis: int, slide: Slide) -> tuple[Array, int]:
    """Reverses the taps along `axis` and deals them out to a new last axis; and their dilation."""
    if slide.stride == 1:
        return np.flip(weights, axis)[..., None], slide.dilation
    taps = np.moveaxis(weights, axis, -1)
    shape = (*taps.shape[:-1], -(-slide.extent // slide.stride), slide.stride)
    check_size(shape)
    dense = np.zeros(shape, np.float32)
    dense.reshape(*shape[:-2], -1)[..., : slide.extent : slide.dilation] = taps
    return np.moveaxis(np.flip(dense, -2), -2, axis), 1
