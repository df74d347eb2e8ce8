"""Softmax and the normalizations."""

from functools import partial

import numpy as np

from ...dialects import nn
from ...dialects.windows import Normalization
from ..formulas import Formula, compute, exp, largest, log, maximum, sqrt, total
from ..node import Node
from ..registry import constant_parameters, operator
from ..values import (
    Value,
    apply,
    broadcast,
    channels_first,
    channels_last,
    constant,
    reshape,
    with_rank,
)
from .pooling import has_spatial_axes
from .sliding import to_image


def _flattened(x: Value, axis: int) -> Value:
    """`axis` and all that follow it, as one."""
    return reshape(x, (*x.shape[:axis], -1))


def _softmax(x: Formula) -> Formula:
    powers = exp(x - largest(x))
    return powers / total(powers)


def _log_softmax(x: Formula) -> Formula:
    shifted = x - largest(x)
    return shifted - log(total(exp(shifted)))


@operator("Softmax", "LogSoftmax", attributes="axis")
def softmax(node: Node) -> Value:
    """Before opset 13, over `axis` and all that follow it."""
    x = node.inputs[0]
    axis = node.axis(1 if node.opset < 13 else -1)
    rows = _flattened(x, axis) if node.opset < 13 else x
    body = _softmax if node.op_type == "Softmax" else _log_softmax
    return reshape(compute(body, rows, axis=axis), x.shape)


def _as_float32(number: float) -> float:
    return float(np.float32(number))


@operator("LRN", attributes="alpha beta bias size", rules=[has_spatial_axes])
def lrn(node: Node) -> Value:
    """On the `channel` engine."""
    defaults = {"alpha": 0.0001, "beta": 0.75, "bias": 1.0}
    numbers = (_as_float32(node.attribute(name, value)) for name, value in defaults.items())
    x = node.inputs[0]
    image = to_image(x)
    result = apply(nn.Lrn(Normalization(node.attributes["size"], *numbers)), [image], image.shape)
    return channels_first(reshape(result, (x.shape[0], *x.shape[2:], x.shape[1])))


def _affine(x: Formula, gain: Formula, shift: Formula) -> Formula:
    return x * gain + shift


def inference_mode(node: Node) -> bool:
    """It must not be in training mode."""
    return not node.attribute("training_mode", 0) and not any(node.proto.output[1:])


@operator(
    "BatchNormalization",
    attributes="epsilon momentum spatial training_mode",
    rules=[constant_parameters, inference_mode],
)
def batch_norm(node: Node) -> Value:
    x = node.inputs[0]
    scale, bias, mean, variance = (value.array.astype(np.float64) for value in node.inputs[1:])
    gain = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    shape = gain.shape + (1,) * (x.rank - 1 - gain.ndim)
    terms = (constant(term.reshape(shape)) for term in (gain, bias - mean * gain))
    return reshape(compute(_affine, x, *terms), x.shape)


def _mean(x: Formula, count: int) -> Formula:
    return total(x) / count


def _inverse_rms(x: Formula, count: int, epsilon: float) -> Formula:
    return 1 / sqrt(_mean(x * x, count) + epsilon)


def _normalized(node: Node, x: Value, axis: int, *terms: Value, centre: bool = True) -> Value:
    """`x` with unit variance along `axis`, times the first of `terms`, plus the second."""
    count, epsilon = x.shape[axis], node.attribute("epsilon", 1e-5)

    def body(x: Formula, gain: Formula | None = None, shift: Formula | None = None) -> Formula:
        x = x - _mean(x, count) if centre else x
        x = x * _inverse_rms(x, count, epsilon)
        x = x * gain if gain else x
        return x + shift if shift else x

    return compute(body, x, *terms, axis=axis)


@operator("LayerNormalization", "RMSNormalization", attributes="axis epsilon stash_type")
def layer_norm(node: Node) -> list[Value]:
    x, axis = node.inputs[0], node.axis(-1)
    rows = _flattened(x, axis)
    terms = [with_rank(term, x.rank) for term in node.inputs[1:]]
    terms = [_flattened(broadcast(t, t.shape[:axis] + x.shape[axis:]), axis) for t in terms]
    y = _normalized(node, rows, axis, *terms, centre=node.op_type == "LayerNormalization")
    count, epsilon = rows.shape[axis], node.attribute("epsilon", 1e-5)

    def inverse_deviation(x: Formula) -> Formula:
        return _inverse_rms(x - _mean(x, count), count, epsilon)

    shape = x.shape[:axis] + (1,) * (x.rank - axis)
    statistics = (partial(_mean, count=count), inverse_deviation)
    return [reshape(y, x.shape), *(reshape(compute(f, rows, axis=axis), shape) for f in statistics)]


@operator("InstanceNormalization", attributes="epsilon", rules=[has_spatial_axes])
def instance_norm(node: Node) -> Value:
    x = channels_last(node.inputs[0])
    pixels = reshape(x, (x.shape[0], -1, x.shape[-1]))
    return channels_first(reshape(_normalized(node, pixels, 1, *node.inputs[1:]), x.shape))


@operator("GroupNormalization", attributes="epsilon num_groups stash_type")
def group_norm(node: Node) -> Value:
    x = node.inputs[0]
    grouped = _normalized(node, reshape(x, (x.shape[0], node.attributes["num_groups"], -1)), 2)
    # Scale and bias are per group before opset 21, and per channel since.
    scaled = reshape(grouped, (x.shape[0], node.inputs[1].size, -1))
    terms = (reshape(term, (-1, 1)) for term in node.inputs[1:])
    return reshape(compute(_affine, scaled, *terms), x.shape)


@operator("LpNormalization", attributes="axis p")
def lp_norm(node: Node) -> Value:
    def body(x: Formula) -> Formula:
        norms = {1: total(abs(x)), 2: sqrt(total(x * x))}
        # A vector of zeros stays one.
        return x / maximum(norms[node.attribute("p", 2)], float(np.finfo(np.float32).tiny))

    return compute(body, node.inputs[0], axis=node.axis(-1))
