"""The ways in which detectors decode their heads, as their exporters spell them.

Each takes a `Graph`, feature maps, and a number of classes, and gives the model's outputs.
"""

from typing import NamedTuple

import numpy as np


class Level(NamedTuple):
    name: str
    shape: tuple[int, int, int, int]
    stride: int

    @property
    def grid(self):
        """The column and row of each pixel: `[2, rows, columns]`."""
        return np.indices(self.shape[2:])[::-1].astype(np.float32)


def head(g, x, outputs):
    return g.conv(x.name, x.shape[1], outputs, k=1)


def flat(g, x):
    return g.Reshape(x, [0, 0, -1])


def anchors_of(levels):
    """Centres `[2, anchors]`, and strides."""
    centres = np.concatenate([x.grid.reshape(2, -1) + 0.5 for x in levels], axis=1)
    return centres, np.concatenate([np.full(x.grid[0].size, float(x.stride)) for x in levels])


def yolo8(g, levels, classes, bins=16, bins_last=False):
    """Also v9 and v11. Before opset 13, a softmax is exported between two transpositions."""
    heads = (g.Concat(head(g, x, 4 * bins), head(g, x, classes), axis=1) for x in levels)
    joined = g.Concat(*(flat(g, y) for y in heads), axis=2)
    logits, scores = g.Split(joined, [4 * bins, classes], axis=1, outputs=2)
    logits = g.Reshape(logits, [0, 4, bins, -1])
    if bins_last:
        odds = g.Softmax(g.Transpose(logits, perm=[0, 3, 1, 2]), axis=3)
        odds = g.Transpose(odds, perm=[0, 3, 2, 1])
    else:
        odds = g.Softmax(g.Transpose(logits, perm=[0, 2, 1, 3]), axis=1)
    sides = g.Reshape(g.Conv(odds, np.arange(float(bins)).reshape(1, -1, 1, 1)), [0, 4, -1])
    (centres, strides), (near, far) = anchors_of(levels), g.Split(sides, [2, 2], axis=1, outputs=2)
    low, high = g.Sub(centres, near), g.Add(centres, far)
    boxes = g.Concat(g.Div(g.Add(low, high), 2.0), g.Sub(high, low), axis=1)
    return [g.Concat(g.Mul(boxes, strides), g.Sigmoid(scores), axis=1)]


def yolo8_pose(g, levels, classes, joints=5):
    (found,), (centres, strides) = yolo8(g, levels, classes, bins_last=True), anchors_of(levels)
    points = g.Concat(*(flat(g, head(g, x, 3 * joints)) for x in levels), axis=2)
    points = g.Reshape(points, [0, joints, 3, -1])
    place, seen = g.Split(points, [2, 1], axis=2, outputs=2)
    place = g.Mul(g.Add(g.Mul(place, 2.0), centres - 0.5), strides)
    points = g.Reshape(g.Concat(place, g.Sigmoid(seen), axis=2), [0, 3 * joints, -1])
    return [g.Concat(found, points, axis=1)]


def yolo5(g, levels, classes):
    def rows(x):
        y = g.Reshape(head(g, x, 3 * (classes + 5)), [0, 3, classes + 5, *x.shape[2:]])
        y = g.Sigmoid(g.Transpose(y, perm=[0, 1, 3, 4, 2]))
        centre, size, scores = g.Split(y, [2, 2, classes + 1], axis=4, outputs=3)
        grid = np.broadcast_to(x.grid.transpose(1, 2, 0) - 0.5, (1, 3, *x.shape[2:], 2))
        priors = np.broadcast_to(x.stride * g.rng.uniform(1, 4, (3, 1, 1, 2)), grid.shape)
        centre = g.Mul(g.Add(g.Mul(centre, 2.0), grid), float(x.stride))
        size = g.Mul(g.Pow(g.Mul(size, 2.0), 2.0), priors)
        return g.Reshape(g.Concat(centre, size, scores, axis=4), [0, -1, classes + 5])

    return [g.Concat(*map(rows, levels), axis=1)]


def yolox(g, levels, classes):
    def joined(x):
        scores = (g.Sigmoid(head(g, x, count)) for count in (1, classes))
        return flat(g, g.Concat(head(g, x, 4), *scores, axis=1))

    rows = g.Transpose(g.Concat(*map(joined, levels), axis=2), perm=[0, 2, 1])
    centre, size, present, kinds = g.Split(rows, [2, 2, 1, classes], axis=2, outputs=4)
    centres, strides = anchors_of(levels)
    centre = g.Mul(g.Add(centre, centres.T - 0.5), strides[:, None])
    return [g.Concat(centre, g.Mul(g.Exp(size), strides[:, None]), g.Mul(present, kinds), axis=2)]


def _channels_last(g, levels, anchors, width):
    heads = (head(g, x, count * width) for x, count in zip(levels, anchors, strict=False))
    rows = (g.Reshape(g.Transpose(y, perm=[0, 2, 3, 1]), [0, -1, width]) for y in heads)
    return g.Concat(*rows, axis=1)


def ssd(g, levels, classes, anchors=(4, 6, 6)):
    offsets, logits = (_channels_last(g, levels, anchors, width) for width in (4, classes))
    count = sum(x.grid[0].size * n for x, n in zip(levels, anchors, strict=False))
    centres, sizes = g.rng.uniform(0.1, 1, (2, count, 2))
    shift, growth = g.Split(offsets, [2, 2], axis=2, outputs=2)
    centre = g.Add(g.Mul(g.Mul(shift, 0.1), sizes), centres)
    half = g.Div(g.Mul(g.Exp(g.Mul(growth, 0.2)), sizes), 2.0)
    return [g.Concat(g.Sub(centre, half), g.Add(centre, half), axis=2), g.Softmax(logits, axis=2)]


def picodet(g, levels, classes, bins=8):
    """Distances by a product with a vector, and each anchor's best score."""
    logits, scores = (_channels_last(g, levels, [1] * 9, n) for n in (4 * bins, classes))
    odds = g.Softmax(g.Reshape(logits, [-1, bins]), axis=1)
    sides = g.Reshape(g.MatMul(odds, np.arange(float(bins))), [levels[0].shape[0], -1, 4])
    if g.opset < 18:
        best = g.ReduceMax(g.Sigmoid(scores), axes=[2], keepdims=0)
    else:
        best = g.ReduceMax(g.Sigmoid(scores), [2], keepdims=0)
    return [g.Mul(sides, anchors_of(levels)[1][:, None]), best]


HEADS = (yolo8, yolo8_pose, yolo5, yolox, ssd, picodet)
