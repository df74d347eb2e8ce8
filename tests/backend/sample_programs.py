"""Small compiled programs that between them use every engine, loops, and two cores."""

from functools import cache

from onnx_graphs import Graph, random_feeds

import npuc


def network():
    g = Graph()
    stem = g.Relu(g.conv(g.input(1, 8, 24, 12), 8, 16))
    branch = g.conv(g.Sigmoid(g.conv(stem, 16, 16, group=16)), 16, 16, k=1)
    pooled = g.MaxPool(g.Add(stem, branch), kernel_shape=[2, 2], strides=[2, 2])
    return g.model(g.Softmax(g.LRN(pooled, size=3), axis=1))


def network_with_host_step():
    g = Graph()
    features = g.Relu(g.conv(g.input(1, 3, 6, 6), 3, 8))
    return g.model(features, g.ArgMax(features, axis=1))


@cache
def compiled(build=network, target="edge32", precision="int8"):
    model = build()
    return npuc.compile_model(model, random_feeds(model, 4), precision, target)


def variety():
    return [
        *(compiled(target=name) for name in ("edge32", "micro8", "edge32x2", "edge32-a0")),
        compiled(precision="fp16"),
    ]
