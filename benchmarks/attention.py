"""Measures two blocks of several kinds of transformer, with dense random weights.

python benchmarks/attention.py [NAME]...
"""

import sys
import time
from functools import partial

import numpy as np
import onnx
from architectures import Network, Value
from performance import print_tables, random_inputs, roofline, table

from npuc.compiler import driver
from npuc.simulator.report import report

BLOCKS = 2


class Transformer(Network):
    """Its values are `[1, tokens, width]`, and heads `[1, heads, tokens, depth]`."""

    def __init__(self, tokens: int, width: int, heads: int) -> None:
        super().__init__(1, 1, width)
        self.shape, self.tokens, self.heads = [1, tokens, width], tokens, heads
        self.width, self.depth = width, width // heads

    def linear(self, x: Value, features: int) -> Value:
        weights = self.rng.standard_normal((x.channels, features)) / np.sqrt(x.channels)
        y = self.node("MatMul", x, self.constant(weights), channels=features)
        return self.node("Add", y, self.weights(features))

    def norm(self, x: Value) -> Value:
        scale = self.constant(self.rng.uniform(0.5, 1.5, x.channels))
        return self.node("LayerNormalization", x, scale, self.weights(x.channels))

    def rms_norm(self, x: Value) -> Value:
        mean = self.node("ReduceMean", self.node("Pow", x, self.constant(2)), axes=[-1])
        root = self.node("Sqrt", self.node("Add", mean, self.constant(1e-6)))
        scale = self.constant(self.rng.uniform(0.5, 1.5, x.channels))
        return self.node("Mul", self.node("Div", x, root), scale)

    def gelu(self, x: Value) -> Value:
        erf = self.node("Erf", self.node("Div", x, self.constant(2**0.5)))
        doubled = self.node("Mul", x, self.node("Add", erf, self.constant(1)))
        return self.node("Mul", doubled, self.constant(0.5))

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.node("Reshape", x, self.constant(shape, np.int64), channels=shape[-1])

    def split_heads(self, x: Value) -> Value:
        heads = self.reshape(x, 1, self.tokens, x.channels // self.depth, self.depth)
        return self.node("Transpose", heads, perm=[0, 2, 1, 3])

    def separate(self, x: Value) -> list[Value]:
        return [self.split_heads(self.linear(x, self.width)) for _ in "qkv"]

    def joined(self, x: Value) -> list[Value]:
        """One projection for queries, keys and values, as in timm."""
        parts = self.linear(x, 3 * self.width)
        parts = self.reshape(parts, 1, self.tokens, 3, self.heads, self.depth)
        parts = self.node("Transpose", parts, perm=[2, 0, 3, 1, 4])
        return [self.node("Gather", parts, self.constant(k, np.int64)) for k in range(3)]

    def rotated(self, x: Value) -> Value:
        """Rotary position embeddings."""
        half = self.depth // 2
        angles = np.tile(np.outer(np.arange(self.tokens), 1e4 ** (-np.arange(half) / half)), 2)
        low, high = (
            self.node("Slice", x, *(self.constant([k], np.int64) for k in (at, at + half, 3)))
            for at in (0, half)
        )
        turned = self.node("Concat", self.node("Neg", high), low, axis=3)
        sines = self.node("Mul", turned, self.constant(np.sin(angles)))
        return self.node("Add", self.node("Mul", x, self.constant(np.cos(angles))), sines)

    def attend(self, q: Value, k: Value, v: Value, causal: bool = False) -> Value:
        scores = self.node("MatMul", q, self.node("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.node("Mul", scores, self.constant(self.depth**-0.5))
        if causal:
            scores = self.node("Add", scores, self.constant((np.tri(self.tokens) - 1) * 1e9))
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), v)
        merged = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.linear(self.reshape(merged, 1, self.tokens, self.width), self.width)

    def feed_forward(self, x: Value) -> Value:
        return self.linear(self.gelu(self.linear(x, 4 * self.width)), self.width)


def bert(tokens: int, width: int, heads: int) -> onnx.ModelProto:
    n = Transformer(tokens, width, heads)
    x = n.norm(n.input)
    for _ in range(BLOCKS):
        x = n.norm(n.node("Add", x, n.attend(*n.separate(x))))
        x = n.norm(n.node("Add", x, n.feed_forward(x)))
    return n.model(x)


def norm_first(tokens: int, width: int, heads: int, joined: bool = False) -> onnx.ModelProto:
    n = Transformer(tokens, width, heads)
    x = n.input
    for _ in range(BLOCKS):
        x = n.node("Add", x, n.attend(*(n.joined if joined else n.separate)(n.norm(x))))
        x = n.node("Add", x, n.feed_forward(n.norm(x)))
    return n.model(n.norm(x))


def llama(tokens: int, width: int, heads: int) -> onnx.ModelProto:
    n = Transformer(tokens, width, heads)
    x, inner = n.input, 8 * width // 3
    for _ in range(BLOCKS):
        q, k, v = n.separate(n.rms_norm(x))
        x = n.node("Add", x, n.attend(n.rotated(q), n.rotated(k), v, causal=True))
        y = n.rms_norm(x)
        gated = n.node("Mul", n.activate(n.linear(y, inner), "Swish"), n.linear(y, inner))
        x = n.node("Add", x, n.linear(gated, width))
    return n.model(n.rms_norm(x))


NETWORKS = {
    "bert-base": partial(bert, 128, 768, 12),
    "deit-tiny": partial(norm_first, 197, 192, 3, joined=True),
    "vit-small": partial(norm_first, 197, 384, 6, joined=True),
    "llama-prompt": partial(llama, 128, 576, 9),
    "whisper-tiny": partial(norm_first, 1500, 384, 6),
}


def main() -> None:
    figures = table("Model", "Input", "Cycles", "Over roofline", "DRAM, MB", "Schedule, s")
    for name in sys.argv[1:] or NETWORKS:
        model = NETWORKS[name]()
        inputs = random_inputs(model)
        module = driver.quantize_model(model, inputs)
        ideal, started = roofline(module), time.process_time()
        loadable = driver.build(module)
        seconds, found = time.process_time() - started, report(loadable)
        cycles, size = found["cycles"], " x ".join(map(str, inputs["image"].shape[1:]))
        traffic = f"{found['dram_bytes'] / 1e6:.1f}"
        figures.add_row(
            name, size, f"{cycles:,}", f"{cycles / ideal:.2f}", traffic, f"{seconds:.1f}"
        )
    print_tables(figures)


if __name__ == "__main__":
    main()
