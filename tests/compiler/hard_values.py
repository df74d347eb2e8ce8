"""Models with several inputs and their samples, compiled and run beside onnxruntime."""

import numpy as np
from onnx_graphs import Graph, reference, sqnr_db

import npuc

SAMPLES = 6
LOWEST = np.finfo(np.float32).min
LEAST_DB = {"int8": 20, "fp16": 45}


class Fed(Graph):
    """A graph whose inputs come with their samples."""

    def __init__(self):
        super().__init__()
        self.feeds = [{} for _ in range(SAMPLES)]

    def noise(self, *shape):
        return self.rng.normal(size=(SAMPLES, *shape))

    def kept(self, length):
        """`[samples, 1, length]`: true for tokens, and false for the padding after them."""
        return np.arange(length) < self.rng.integers(2, length - 1, (SAMPLES, 1, 1))

    def fed(self, samples, dtype=np.float32):
        name = self.input(*samples.shape[1:], dtype=dtype)
        for feed, sample in zip(self.feeds, samples, strict=True):
            feed[name] = sample.astype(dtype)
        return name

    def dense(self, x, inputs, outputs, gain=1):
        return self.MatMul(x, self.rng.normal(size=(inputs, outputs)) * gain / np.sqrt(inputs))

    def attention(self, length, masked):
        x = self.fed(self.noise(1, length, 16))
        q, k, v = (self.dense(x, 16, 16) for _ in range(3))
        scores = self.Mul(self.MatMul(q, self.Transpose(k, perm=[0, 2, 1])), 0.25)
        return self.MatMul(self.Softmax(masked(scores)), v)


def run(build, precision, **options):
    """The accuracy of the graph that `build` adds, and the operators that it leaves to the host."""
    g = Fed()
    model = g.model(build(g))
    loadable = npuc.compile_model(
        model, g.feeds if precision == "int8" else None, precision, **options
    )
    with npuc.Session(loadable) as session:
        actual = np.stack([session.run(None, feed)[0] for feed in g.feeds])
    expected = np.stack([next(iter(reference(model, feed).values())) for feed in g.feeds])
    return sqnr_db(expected, actual), {node.op_type for node in loadable.manifest.host_nodes}
