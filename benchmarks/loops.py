"""Measures what kept loops save in compile time, and what they cost in cycles.

    python benchmarks/loops.py [--target NAME]

Each model is quantized once, and then scheduled with and without loops. Cycles are simulated.
"""

import argparse
import time
from functools import partial

import onnx
from architectures import Network, chain
from attention import Transformer
from performance import print_tables, random_inputs, table
from xdsl.dialects.builtin import ModuleOp

from npuc.compiler import driver
from npuc.compiler.pipelines import Optimizations
from npuc.simulator.report import report


def inverted_residuals(height: int, width: int) -> onnx.ModelProto:
    net = Network(height, width, 24)
    x = net.input
    for _ in range(2):
        x = net.node("Add", x, net.conv(net.depthwise(net.conv(x, 96), 3, 1), 24, then=None))
    return net.model(x)


def signal(samples: int) -> onnx.ModelProto:
    net = Network(1, samples, 32)
    x = net.input
    for step in (1, 2, 4, 8):
        window = {"dilations": [1, step], "pads": [0, step] * 2}
        x = net.activate(net.node("Conv", x, net.weights(32, 32, 1, 3), **window), "Relu")
    return net.model(x)


def attention(tokens: int) -> onnx.ModelProto:
    net = Transformer(tokens, 384, 6)
    return net.model(net.attend(*net.separate(net.input)))


def lstm(steps: int) -> onnx.ModelProto:
    net = Network(1, 1, 64)
    net.shape = [steps, 1, 64]
    weights = (net.constant(net.rng.normal(size=(1, 512, n)) / n**0.5) for n in (64, 128))
    return net.model(net.node("LSTM", net.input, *weights, hidden_size=128))


MODELS = {  # with their batches
    "6 convolutions, 6400 x 64": (partial(chain, 6, 6400), 1),
    "2 inverted residuals, 2000 x 64": (partial(inverted_residuals, 2000, 64), 1),
    "the same, 64 samples of 32 x 32": (partial(inverted_residuals, 32, 32), 64),
    "4 dilated convolutions, 480,000 x 1": (partial(signal, 480_000), 1),
    "attention, 6 heads of 1,500 tokens": (partial(attention, 1500), 1),
    "an LSTM of 128, 1,000 steps": (partial(lstm, 1000), 1),
}


def scheduled(module: ModuleOp, *disabled: str) -> tuple[float, int]:
    """CPU seconds, and cycles."""
    copy, started = module.clone(), time.process_time()
    loadable = driver.build(copy, Optimizations(frozenset(disabled)))
    return time.process_time() - started, report(loadable)["cycles"]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--target", default="edge32")
    target = parser.parse_args().target
    rows = table("Model", "Schedule, s", "Unrolled, s", "Cycles", "Over unrolled")
    for name, (make, batch) in MODELS.items():
        model = make()
        module = driver.quantize_model(model, random_inputs(model), target=target, batch=batch)
        (seconds, cycles), (slow, straight) = scheduled(module), scheduled(module, "loops")
        cost = f"{cycles / straight - 1:+.1%}"
        rows.add_row(name, f"{seconds:.1f}", f"{slow:.1f}", f"{cycles:,}", cost)
    print_tables(rows)


if __name__ == "__main__":
    main()
