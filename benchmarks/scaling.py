"""Measures how compile time, program size and cycles follow the size of the work.

    python benchmarks/scaling.py [MODEL.onnx | ARCHITECTURE]...

The first table grows a chain of convolutions tenfold. The second runs each model on two cores and
in batches, and sets its arena against the sum of its activations. Cycles are simulated.
"""

import argparse
import time

import onnx
from architectures import ARCHITECTURES, chain, load
from performance import print_tables, random_inputs, table
from rich.table import Table
from xdsl.dialects.builtin import ModuleOp

from npuc.compiler import driver
from npuc.dialects import nn
from npuc.dialects.module import segments, set_target
from npuc.simulator.report import report
from npuc.targets import load_target

BATCH = 8
CHAINS = ((6, 64), (60, 64), (6, 640), (6, 6400))  # layers and rows


def quantized(model: onnx.ModelProto, batch: int | None = None) -> ModuleOp:
    return driver.quantize_model(model, random_inputs(model), batch=batch)


def growth() -> Table:
    rows = table("Layers", "Image", "Schedule s", "Program bytes", "Cycles")
    for layers, height in CHAINS:
        module, started = quantized(chain(layers, height)), time.process_time()
        loadable = driver.build(module)
        seconds, figures = time.process_time() - started, report(loadable)
        sizes = f"{figures['program_bytes']:,}", f"{figures['cycles']:,}"
        rows.add_row(str(layers), f"{height} x 64", f"{seconds:.2f}", *sizes)
    return rows


def sharing(names: list[str]) -> Table:
    rows = table("Model", "Gain on edge32x2", f"Gain a sample, batch {BATCH}", "Arena share")
    for name in names:
        module = quantized(model := load(name))
        ops = [op for segment in segments(module) for op in segment.body.ops if op.operands]
        tensors = [op.tensor for op in ops if isinstance(op, nn.KernelOp)]
        activations = sum(tensor.size * tensor.dtype.bytes for tensor in tensors)
        alone = report(driver.build(module.clone()))
        set_target(module, load_target("edge32x2"))
        paired, batched = (
            report(driver.build(module)),
            report(driver.build(quantized(model, BATCH))),
        )
        rows.add_row(
            name,
            f"{alone['cycles'] / paired['cycles']:.2f}",
            f"{BATCH * alone['cycles'] / batched['cycles']:.2f}",
            f"{alone['arena_bytes'] / activations:.2f}",
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES))
    names = parser.parse_args().models
    print_tables(growth(), sharing(names))


if __name__ == "__main__":
    main()
