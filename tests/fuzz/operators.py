"""Ways to add a random operator to a graph. Each takes a `Draw` and a tensor, and gives a new one.

A way may raise `Unsuitable`, or draw attributes that onnxruntime refuses; the graph then drops it.
"""

from math import prod

import numpy as np

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 33, 40, 48, 64, 65, 96)
MOST_VALUES = 40_000  # in a tensor
WAYS = []


class Unsuitable(Exception):
    pass


def way(weight, ranks=range(1, 6)):
    return lambda add: WAYS.append((add, weight, ranks)) or add


def window(d, x, dilated=True):
    """Attributes of a sliding window over the axes after the second."""
    sizes = x.shape[2:]
    kernel = [d.pick(1, 1, 2, 3, 3, 3, 5, 7) for _ in sizes]
    strides = [d.pick(1, 1, 1, 2, 2, 3) for _ in sizes]
    dilations = [d.pick(1, 1, 1, 1, 2, 3) if dilated else 1 for _ in sizes]
    if d.chance(0.6):
        kernel, strides, dilations = (v[:1] * len(sizes) for v in (kernel, strides, dilations))
    attributes = {"kernel_shape": kernel, "strides": strides}
    if max(dilations) > 1:
        attributes["dilations"] = dilations
    elif d.chance(0.15) and min(np.subtract(kernel, strides)) >= 0:
        auto_pad = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        if auto_pad == "VALID" and min(np.subtract(sizes, kernel)) < 0:
            raise Unsuitable
        return attributes | {"auto_pad": auto_pad}
    pads = [k // 2 if d.chance(0.7) else d.below(k) for k in kernel * 2]
    for axis, size in enumerate(sizes):
        if size + sum(pads[axis :: len(sizes)]) <= (kernel[axis] - 1) * dilations[axis]:
            raise Unsuitable
    return attributes | {"pads": pads}


@way(24, ranks=(3, 4))
def conv(d, x):
    channels = x.shape[1]
    group = d.pick(1, 1, 1, 1, channels, channels, d.divisor(channels))
    filters = group * (d.pick(*CHANNELS) if group == 1 else d.pick(1, 1, 1, 2, 3))
    attributes = window(d, x) if d.chance(0.7) else {"kernel_shape": [1] * (len(x.shape) - 2)}
    weights = d.weights(filters, channels // group, *attributes["kernel_shape"])
    return d.g.Conv(x.name, weights, *d.bias(filters), group=group, **attributes)


@way(3, ranks=(3, 4))
def conv_transpose(d, x):
    attributes = window(d, x)
    attributes.pop("auto_pad", None)
    attributes["output_padding"] = [d.below(stride) for stride in attributes["strides"]]
    group, filters = d.pick(1, 1, d.divisor(x.shape[1])), d.pick(1, 2, 3, 8, 17)
    weights = d.weights(x.shape[1], filters, *attributes["kernel_shape"])
    return d.g.ConvTranspose(x.name, weights, *d.bias(filters * group), group=group, **attributes)


@way(6, ranks=(3, 4))
def pool(d, x):
    ceil_mode = int(d.chance(0.25))
    if d.chance(0.5):
        return d.g.MaxPool(x.name, ceil_mode=ceil_mode, **window(d, x))
    attributes = window(d, x, dilated=False) | {"count_include_pad": d.below(2)}
    return d.g.AveragePool(x.name, ceil_mode=ceil_mode, **attributes)


@way(2, ranks=(3, 4))
def global_pool(d, x):
    return d.pick(d.g.GlobalAveragePool, d.g.GlobalMaxPool)(x.name)


@way(4, ranks=(2, 3, 4))
def dense(d, x):
    width = d.pick(*CHANNELS, 130)
    if d.chance(0.5):
        weights = d.g.Transpose(d.weights(width, x.shape[-1]))
        return d.g.MatMul(x.name, weights)
    weights = d.weights(width, prod(x.shape[1:]))
    scales = {"alpha": d.pick(1.0, 1.0, 0.5), "beta": d.pick(1.0, 1.0, 2.0)}
    return d.g.Gemm(d.g.Flatten(x.name), weights, *d.bias(width), transB=1, **scales)


@way(2, ranks=(2, 3, 4))
def product_of_activations(d, x):
    rank = len(x.shape)
    other = d.partner(lambda shape: shape == x.shape)
    if d.chance(0.3):
        own = "nhik"[-rank:]
        result = "".join(d.shuffled(own.replace("k", "j")))
        return d.g.Einsum(x.name, other.name, equation=f"{own},{own.replace('i', 'j')}->{result}")
    turned = d.g.Transpose(other.name, perm=[*range(rank - 2), rank - 1, rank - 2])
    return d.g.MatMul(*d.shuffled([x.name, turned]))


@way(14)
def activation(d, x):
    g, name = d.g, d.pick(
        *("Relu", "Relu", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid"),
        *("HardSwish", "Elu", "Softplus", "Mish", "Gelu", "Erf", "Abs", "Neg", "Swish"),
    )  # fmt: skip
    match name:
        case "Clip":
            return g.Clip(x.name, d.pick(None, 0.0, -0.5), d.pick(None, 0.75, 6.0))
        case "LeakyRelu" | "Elu" | "HardSigmoid":
            return getattr(g, name)(x.name, alpha=d.pick(0.1, 0.2, 1.5))
        case "Swish":
            return g.Mul(x.name, g.Sigmoid(x.name))
        case _:
            return getattr(g, name)(x.name)


@way(2)
def function_of_a_positive(d, x):
    g, positive = d.g, d.g.Add(d.g.Abs(x.name), 0.5)
    if d.chance(0.3):
        return g.Pow(positive, d.pick(2.0, 0.5, -1.0, 1.5))
    if d.chance(0.3):
        return g.Exp(g.Neg(positive))
    return d.pick(g.Log, g.Sqrt, g.Reciprocal)(positive)


@way(5)
def with_constant(d, x):
    shape = [n if d.chance(0.4) else 1 for n in x.shape][d.below(len(x.shape) + 1) :]
    values = d.rng.uniform(0.5, 1.5, shape) * d.rng.choice([-1, 1], shape)
    name = d.pick("Add", "Sub", "Mul", "Mul", "Div", "PRelu", "Max", "Min")
    operands = [x.name, d.g.constant(values / 2)]
    return getattr(d.g, name)(*(operands if name in ("Div", "PRelu") else d.shuffled(operands)))


@way(8)
def join(d, x):
    def broadcasts(shape):
        pairs = zip(shape[::-1], x.shape[::-1], strict=False)
        return all(a == b or 1 in (a, b) for a, b in pairs)

    name = d.pick("Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min")
    return getattr(d.g, name)(*d.shuffled([x.name, d.partner(broadcasts).name]))


@way(1)
def masked(d, x):
    mask = d.rng.random([n if d.chance(0.6) else 1 for n in x.shape]) < 0.5
    other = d.pick(-1.5, d.partner(lambda shape: shape == x.shape).name)
    return d.g.Where(mask, *d.shuffled([x.name, other]))


@way(3)
def reduce(d, x):
    axes = sorted(set(d.axis(x) for _ in range(d.pick(1, 1, 2, 3))))
    name = d.pick("Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "LogSumExp")
    return getattr(d.g, f"Reduce{name}")(x.name, axes, keepdims=int(d.chance(0.7)))


@way(3)
def softmax(d, x):
    return d.pick(d.g.Softmax, d.g.Softmax, d.g.LogSoftmax)(x.name, axis=d.pick(-1, d.axis(x)))


@way(4, ranks=(2, 3, 4))
def normalize(d, x):
    def gains(*shape):
        return d.g.constant(d.rng.uniform(0.5, 1.5, shape))

    channels, kind = x.shape[1], d.below(4 if len(x.shape) == 4 else len(x.shape))
    if kind == 0:
        axis = d.pick(-1, -1, d.axis(x))
        shape = x.shape[axis:]
        return d.g.LayerNormalization(x.name, gains(*shape), gains(*shape), axis=axis, epsilon=0.01)
    if kind == 1:
        return d.g.BatchNormalization(x.name, *(gains(channels) for _ in range(4)))
    if kind == 2:
        return d.g.InstanceNormalization(x.name, gains(channels), gains(channels), epsilon=0.01)
    return d.g.LRN(x.name, size=d.pick(3, 5), alpha=0.5, beta=0.75, bias=d.pick(1.0, 2.0))


@way(6)
def concat(d, x):
    axis = d.axis(x)

    def lines_up(shape):
        pairs = enumerate(zip(shape, x.shape, strict=False))
        return len(shape) == len(x.shape) and all(a == b or k == axis for k, (a, b) in pairs)

    others = [d.partner(lines_up).name for _ in range(d.pick(1, 1, 2, 3))]
    return d.g.Concat(*d.shuffled([x.name, *others]), axis=axis)


@way(2)
def split(d, x):
    axis = d.axis(x)
    first = 1 + d.below(max(x.shape[axis] - 1, 1))
    return d.g.Split(x.name, [first, x.shape[axis] - first], axis=axis, outputs=2)


@way(3)
def slice_(d, x):
    axis, step = d.axis(x), d.pick(1, 1, 1, 2, 3, -1, -2)
    start = d.below(x.shape[axis])
    end = d.pick(start + step * (1 + d.below(x.shape[axis])), 1000 * step)
    return d.g.Slice(x.name, [start], [end], [axis], [step])


@way(1)
def gather(d, x):
    axis = d.axis(x)
    indices = d.rng.integers(-x.shape[axis], x.shape[axis], d.pick((), (3,), (9,), (2, 2)))
    return d.g.Gather(x.name, indices, axis=axis)


@way(2)
def pad(d, x):
    mode = d.pick("constant", "constant", "reflect", "edge", "wrap")
    pads = [min(d.pick(0, 0, 1, 2), n - 1) for n in x.shape * 2]
    return d.g.Pad(x.name, pads, d.pick(None, None, 0.5), mode=mode)


@way(1)
def repeat(d, x):
    if d.chance(0.5):
        return d.g.Tile(x.name, [d.pick(1, 1, 2, 3) if axis else 1 for axis in range(len(x.shape))])
    return d.g.Expand(x.name, [1, *(d.pick(2, 5, 16) if n == 1 else 1 for n in x.shape[1:])])


@way(3, ranks=range(2, 6))
def transpose(d, x):
    kept = int(d.chance(0.8))
    return d.g.Transpose(x.name, perm=[*range(kept), *d.shuffled(range(kept, len(x.shape)))])


@way(4)
def reshape(d, x):
    shape, axis = list(x.shape), d.axis(x)
    if d.chance(0.5):
        shape[axis : axis + 2] = [prod(shape[axis : axis + 2])]
    elif d.chance(0.7):
        shape[axis : axis + 1] = [d.divisor(shape[axis]), -1]
    else:
        shape = [shape[0], d.divisor(prod(shape[1:])), -1]
    return d.g.Reshape(x.name, shape)


@way(3, ranks=(4,))
def resize(d, x):
    mode = d.pick("nearest", "linear")
    rule = d.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    attributes = {"mode": mode, "coordinate_transformation_mode": rule}
    # Nearest takes only factors that are exact in binary: a tie elsewhere hangs on rounding.
    if mode == "linear" and d.chance(0.4):
        factor = d.pick(0, 0, 2, 3, 8)  # whole between the corners
        sizes = [*x.shape[:2], *((n - 1) * factor + 1 for n in x.shape[2:])]
        sizes[2:] = sizes[2:] if factor else (2 + d.below(2 * n) for n in x.shape[2:])
        return d.g.Resize(x.name, None, None, sizes, **attributes)
    if mode == "nearest":
        attributes["nearest_mode"] = d.pick("floor", "round_prefer_floor")
        attributes["coordinate_transformation_mode"] = d.pick("half_pixel", "asymmetric")
    factor = d.pick(2.0, 2.0, 4.0, 8.0, 0.5)
    return d.g.Resize(x.name, None, [1.0, 1.0, factor, d.pick(factor, factor, 1.0)], **attributes)


@way(2, ranks=(4,))
def shuffle_pixels(d, x):
    if d.chance(0.5):
        return d.g.SpaceToDepth(x.name, blocksize=2)
    return d.g.DepthToSpace(x.name, blocksize=d.pick(2, 2, 3, 4), mode=d.pick("DCR", "CRD"))


@way(1)
def on_the_host(d, x):
    return d.g.Atan(x.name)
