"""Measures cycles, DRAM traffic, compile time and simulation time.

    python benchmarks/performance.py [MODEL.onnx | ARCHITECTURE]... [--target NAME] [--no-gains]

With no model it builds the standard architectures. Float models are calibrated on random inputs,
which does not change their speed. Cycles are simulated; seconds are wall time on this machine.
"""

import argparse
import time
from collections.abc import Callable
from math import prod
from typing import TypeVar

import numpy as np
import onnx
import onnxruntime
from architectures import ARCHITECTURES, load
from rich.box import MARKDOWN
from rich.console import Console
from rich.table import Table
from xdsl.dialects.builtin import ModuleOp

import npuc
from npuc.compiler import driver, pipelines
from npuc.compiler.tuning import estimated_cycles, simulated_cycles
from npuc.dialects import nn
from npuc.dialects.module import manifest_of, segments, target_of
from npuc.targets import cost

SAMPLES = 4
T = TypeVar("T")
UNOPTIMIZED = pipelines.Optimizations(frozenset(pipelines.OPTIMIZATIONS))


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def roofline(module: ModuleOp) -> int:
    """For each product, the longer of its passes on the array and its weights on the bus.

    All else counts as free, and thin layers as unfolded, so a program can beat it.
    """
    target, total = target_of(module), 0
    for op in (op for segment in segments(module) for op in segment.body.ops):
        if not (isinstance(op, nn.KernelOp) and isinstance(op.kernel, nn.Product)):
            continue
        x, (*pixels, filters), kernel = nn.Tensor.of(op.inputs[0]), op.tensor.shape, op.kernel
        item, block = x.dtype.bytes, target.array.depth
        if not isinstance(kernel, nn.Conv):
            passes = cost.conv_passes(target, (1, 1), x.shape[-1] * item, filters, True)
            total += passes * max(prod(pixels), block)
            continue
        window, groups = kernel.window, kernel.groups
        if kernel.is_depthwise:
            each = cost.depthwise_pixel_cycles(target, window.kernel, filters * item, block, 1)
            cycles = each * prod(pixels)
        else:
            depth, spans = kernel.weights.shape[3] * item, groups == window.dilation[1] == 1
            passes = cost.conv_passes(target, window.kernel, depth, filters // groups, spans)
            cycles = groups * passes * max(prod(pixels), block)
        total += max(cycles, cost.bus_cycles(target, kernel.weights.size * item))
    return total


def random_inputs(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    manifest, rng = manifest_of(driver.load_model(model)), np.random.default_rng(0)
    assert manifest
    shapes = {x: (SAMPLES * x.shape[0], *x.shape[1:]) for x in manifest.inputs}
    return {x.name: rng.uniform(0, 2, shape).astype(x.dtype) for x, shape in shapes.items()}


def onnxruntime_seconds(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> float:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    passes = [{k: np.split(x, SAMPLES)[n] for k, x in inputs.items()} for n in range(SAMPLES)]
    session.run(None, passes[0])
    return timed(lambda: [session.run(None, feeds) for feeds in passes])[1] / SAMPLES


def measure(model: onnx.ModelProto, target: str, gains: bool) -> tuple[list[str], list[str]]:
    """A row of figures, and a row with the slow-down from leaving out each optimization."""
    inputs = random_inputs(model)
    module, quantizing = timed(lambda: driver.quantize_model(model, inputs, target=target))
    loadable, scheduling = timed(lambda: driver.build(module.clone()))
    session = npuc.Session(loadable)
    running, report = timed(lambda: session.run(None, inputs))[1], session.report()
    cycles = report["cycles"]
    figures = [
        f"{cycles:,}",
        f"{cycles / roofline(module):.2f}",
        f"{simulated_cycles(module, UNOPTIMIZED) / cycles:.2f}",
        f"{report['dram_bytes'] / 1e6:.1f}",
        f"{estimated_cycles(module) / cycles - 1:+.0%}",
        f"{quantizing:.1f}",
        f"{scheduling:.1f}",
        f"{1000 * running / SAMPLES:.0f}",
        f"{1000 * onnxruntime_seconds(model, inputs):.1f}",
    ]
    without = [
        pipelines.Optimizations(frozenset({name})) for name in pipelines.OPTIMIZATIONS if gains
    ]
    return figures, [f"{simulated_cycles(module, s) / cycles - 1:+.1%}" for s in without]


def table(*headings: str) -> Table:
    return Table(*headings, box=MARKDOWN)


def print_tables(*tables: Table) -> None:
    Console(width=200, markup=False).print(*tables)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--target", default="edge32")
    parser.add_argument("--no-gains", action="store_true", help="skip the second table")
    options = parser.parse_args()
    speeds = ("Cycles", "Over roofline", "Gain over -O0", "DRAM MB", "Model error")
    times = ("Quantize s", "Schedule s", "Simulate ms", "onnxruntime ms")
    figures = table("Model", *speeds, *times)
    gains = table("Cycles without", *pipelines.OPTIMIZATIONS)
    for name in options.models:
        rows = measure(load(name), options.target, not options.no_gains)
        figures.add_row(name, *rows[0])
        gains.add_row(name, *rows[1])
    print_tables(figures, *([] if options.no_gains else [gains]))


if __name__ == "__main__":
    main()
