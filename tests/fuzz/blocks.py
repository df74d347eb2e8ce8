"""Ways to add the blocks that real models are made of, since graph passes look for those."""

from math import prod

import numpy as np
from detector_heads import HEADS, Level

from .operators import MOST_VALUES, Unsuitable, way


def pointwise(d, name, inputs, outputs):
    return d.g.Conv(name, d.weights(outputs, inputs, 1, 1), *d.bias(outputs))


def linear(d, name, inputs, outputs):
    return d.g.MatMul(name, d.g.Transpose(d.weights(outputs, inputs)))


@way(2, ranks=(4,))
def squeeze_excite(d, x):
    gate = pointwise(d, d.g.GlobalAveragePool(x.name), x.shape[1], x.shape[1])
    gate = d.pick(d.g.Sigmoid, d.g.HardSigmoid)(gate)
    return d.g.Mul(x.name, d.g.Expand(gate, x.shape) if d.chance(0.3) else gate)


@way(5, ranks=(4,))
def residual(d, x):
    channels = x.shape[1]
    branch = d.g.conv(x.name, channels, channels, d.pick(1, 3), group=d.pick(1, channels))
    return d.g.Add(*d.shuffled([branch, x.name]))


@way(3, ranks=(4,))
def separable_residual(d, x):
    """Wide enough for its input to lie in blocks, or with gaps."""
    width = d.pick(32, 64, 72, 96, 128)
    wide = d.g.Relu(pointwise(d, x.name, x.shape[1], width))
    branch = d.g.conv(wide, width, width, d.pick(3, 5), group=width)
    return d.g.Add(pointwise(d, branch, width, width) if d.chance(0.5) else branch, wide)


@way(2, ranks=(4,))
def preactivation(d, x):
    channels = x.shape[1]
    if d.chance(0.5):
        y = d.g.PRelu(x.name, d.rng.uniform(-0.5, 1.5, (channels, 1, 1)))
    else:
        y = d.g.Relu(d.g.BatchNormalization(x.name, *d.rng.uniform(0.3, 1, (4, channels))))
    return pointwise(d, y, channels, d.pick(8, 32))


@way(1, ranks=(4,))
def normalized_branches(d, x):
    widths = [d.pick(3, 8, 32) for _ in range(d.pick(2, 3))]
    joined = d.g.Concat(*(pointwise(d, x.name, x.shape[1], n) for n in widths), axis=1)
    return d.g.Relu(d.g.BatchNormalization(joined, *d.rng.uniform(0.3, 1, (4, sum(widths)))))


@way(2, ranks=(4,))
def shuffle_channels(d, x):
    grouped = d.g.Reshape(x.name, [x.shape[0], d.divisor(x.shape[1]), -1, *x.shape[2:]])
    return d.g.Reshape(d.g.Transpose(grouped, perm=[0, 2, 1, 3, 4]), x.shape)


@way(2, ranks=(4,))
def shuffle_groups(d, x):
    """As in ShuffleNet: two grouped convolutions, with a shuffle between them."""
    g, (samples, channels, *size) = d.g, x.shape
    groups = d.divisor(channels)
    width = groups * d.pick(1, 2, 5, 12, groups)
    y = g.Relu(g.conv(x.name, channels, width, 1, group=groups))
    y = g.Transpose(g.Reshape(y, [samples, groups, -1, *size]), perm=[0, 2, 1, 3, 4])
    y = g.Reshape(y, [samples, width, *size])
    y = g.conv(y, width, width, group=width) if d.chance(0.5) else y
    return g.Add(x.name, g.conv(y, width, channels, d.pick(1, 3), group=groups))


@way(1, ranks=(4,))
def many_branches(d, x):
    axis, widths = d.pick(1, 1, 2, 3), d.pick((8,), (32,), (3, 16, 32))
    widths = [d.pick(*widths) if axis == 1 else widths[0] for _ in range(d.pick(17, 20))]
    return d.g.Concat(*(pointwise(d, x.name, x.shape[1], n) for n in widths), axis=axis)


@way(1, ranks=(4,))
def focus(d, x):
    corners = d.shuffled([[0, 0], [0, 1], [1, 0], [1, 1]])
    return d.g.Concat(*(d.g.Slice(x.name, at, [999] * 2, [2, 3], [2, 2]) for at in corners), axis=1)


@way(1, ranks=(3, 4))
def group_norm(d, x):
    groups = d.divisor(x.shape[1])
    rows = d.g.Reshape(x.name, [x.shape[0], groups, -1])
    rows = d.g.InstanceNormalization(rows, np.ones(groups), np.zeros(groups), epsilon=0.01)
    return d.g.Reshape(rows, x.shape)


@way(2, ranks=(4,))
def work_on_windows(d, x):
    """As in Swin and MobileViT: an image becomes tokens, and they become an image again."""
    g, (samples, channels, rows, columns) = d.g, x.shape
    down, across = d.divisor(rows), d.divisor(columns)
    split = (samples, channels, rows // down, down, columns // across, across)
    order = [0, *d.shuffled([2, 3, 4, 5]), 1]
    tokens = g.Transpose(g.Reshape(x.name, split), perm=order)
    tokens = g.Reshape(tokens, [-1, split[order[3]] * split[order[4]], channels])
    normalized = g.LayerNormalization(tokens, np.ones(channels), epsilon=0.01)
    tokens = g.Add(tokens, linear(d, d.pick(tokens, normalized), channels, channels))
    tokens = g.Reshape(tokens, [split[axis] for axis in order])
    return g.Reshape(g.Transpose(tokens, perm=np.argsort(order).tolist()), x.shape)


@way(2, ranks=(3, 4))
def attention(d, x):
    g, depth, heads, size = d.g, x.shape[-1], d.pick(1, 2, 3), d.pick(4, 16, 32)
    if prod(x.shape[:-1]) * heads * max(3 * size, x.shape[-2]) > MOST_VALUES:
        raise Unsuitable
    tokens = g.Reshape(x.name, [-1, *x.shape[-2:]])
    joined = g.Reshape(linear(d, tokens, depth, 3 * heads * size), [0, 0, 3, heads, size])
    q, k, v = (g.Gather(g.Transpose(joined, perm=[2, 0, 3, 1, 4]), index) for index in range(3))
    k = g.Transpose(k, perm=[0, 1, 3, 2])
    scores = g.MatMul(g.Mul(q, size**-0.25), g.Mul(k, size**-0.25))
    if d.chance(0.3):
        scores = g.Where(np.tri(x.shape[-2], dtype=bool), scores, d.pick(-1e9, -np.inf))
    mixed = g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3])
    y = g.Add(tokens, linear(d, g.Reshape(mixed, [0, 0, -1]), heads * size, depth))
    return g.Reshape(y, x.shape)


@way(2, ranks=(4,))
def detector_heads(d, x):
    """Heads at two scales, joined as rows of boxes and scores in the manner of SSD or YOLO."""
    g, (samples, channels, *_) = d.g, x.shape
    images = [x.name, g.MaxPool(x.name, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)]
    widths = d.pick(2, 4), d.pick(2, 2, 5, 21)
    if d.chance(0.5):
        anchors = d.pick(1, 3)

        def rows(image, width):
            head = g.Transpose(pointwise(d, image, channels, anchors * width), perm=[0, 2, 3, 1])
            return g.Reshape(head, [samples, -1, width])

        axis = 2
        boxes, scores = (g.Concat(*(rows(y, width) for y in images), axis=1) for width in widths)
    else:
        heads = (g.Concat(*(pointwise(d, y, channels, n) for n in widths), axis=1) for y in images)
        axis, joined = 1, g.Concat(*(g.Reshape(y, [0, 0, -1]) for y in heads), axis=2)
        boxes, scores = g.Split(joined, widths, axis=1, outputs=2)
    scores = g.Sigmoid(scores) if d.chance(0.5) else g.Softmax(scores, axis=axis)
    boxes = g.Exp(g.Mul(boxes, 0.2))
    return [boxes, scores] if d.chance(0.5) else g.Concat(boxes, scores, axis=axis)


@way(2, ranks=(4,))
def decoded_heads(d, x):
    coarse = d.g.MaxPool(x.name, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    halved = (*x.shape[:2], *(-(-size // 2) for size in x.shape[2:]))
    levels = [Level(x.name, x.shape, 1), Level(coarse, halved, 2)]
    return d.pick(*HEADS)(d.g, levels[: d.pick(1, 2, 2)], d.pick(1, 3, 20))


@way(4, ranks=(3, 4))
def recurrence(d, x):
    """Long enough, mostly, to become a scan."""
    g, kind = d.g, d.pick("LSTM", "GRU", "RNN")
    rows, channels = prod(x.shape[:-1]), x.shape[-1]
    batch, size = d.pick(*(n for n in (1, 1, 2, 3, 4) if rows % n == 0)), d.pick(1, 5, 16, 32, 40)
    if not 4 <= (steps := rows // batch) <= 48:
        raise Unsuitable
    direction = d.pick("forward", "forward", "reverse", "bidirectional")
    count, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * size
    weights = [d.rng.normal(size=(count, gates, n)) / np.sqrt(n) for n in (channels, size)]
    lengths = np.int32([steps - d.below(3) for _ in range(batch)]) if d.chance(0.2) else None
    first = d.rng.uniform(-1, 1, (count, batch, size)) if d.chance(0.3) else None
    own = {"linear_before_reset": d.below(2)} if kind == "GRU" else {}
    every, *last = getattr(g, kind)(
        g.Reshape(x.name, [steps, batch, channels]),
        *weights,
        d.rng.normal(size=(count, 2 * gates)) / 4,
        lengths,
        first,
        outputs=2 + (kind == "LSTM"),
        hidden_size=size,
        direction=direction,
        **own,
    )
    if d.chance(0.3):
        return g.Reshape(every, [1, steps, -1])
    if d.chance(0.3):  # some steps are then computed for nobody
        return g.Slice(every, *d.pick(([0], [1]), ([1], [-1]), ([-1], [steps])), [0])
    return d.pick(every, d.pick(*last), [every, last[-1]])
