"""Measures `npuc compile` on three 3 x 3 convolutions, of 3 to 32 channels, as the frame grows.

    python benchmarks/video.py [--run]

Each row is one process: its CPU time and its peak memory. All sizes are compiled from quantized IR,
and 1080p and 4K from ONNX too, with one calibration frame. `--run` also holds the simulated 1080p
program to the values of the `nn` interpreter. Cycles are simulated.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from architectures import Network
from performance import print_tables, table

import npuc
from npuc.compiler.ir import read_module
from npuc.simulator.interpreter import interpret
from npuc.simulator.report import report

SMALL, FULL_HD, ULTRA_HD = (340, 608), (1080, 1920), (2160, 3840)
# A child starts with its parent's peak, so a small process stands between.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])
"""


def timed_compile(*arguments: object) -> tuple[float, float]:
    """CPU seconds, and gigabytes at the peak."""
    command = [Path(sys.executable).with_name("npuc"), "compile", *arguments]
    output = subprocess.check_output([sys.executable, "-c", METER, *map(str, command)])
    user, system, peak = map(float, output.split())
    return user + system, peak * 1024 / 1e9  # Linux counts in KiB


def write_model(frame: tuple[int, int], model: Path, sample: Path) -> None:
    net = Network(*frame)
    onnx.save(net.model(net.conv(net.conv(net.conv(net.input, 32, 3), 32, 3), 32, 3)), model)
    np.save(sample, np.random.default_rng(0).random(net.shape, np.float32))


def runs_as_interpreted(loadable: npuc.Loadable, ir: Path, sample: Path) -> bool:
    feeds = {loadable.manifest.inputs[0].name: np.load(sample)}
    with npuc.Session(loadable) as session:
        (simulated,) = session.run(None, feeds)
    (expected,) = interpret(read_module(ir), feeds).values()
    return np.array_equal(simulated, expected)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--run", action="store_true")
    options = parser.parse_args()
    rows = table("Frame", "From", "CPU s", "Peak GB", "Program bytes", "Cycles")
    with tempfile.TemporaryDirectory() as folder:
        model, sample, ir, out = (Path(folder, f"m.{x}") for x in ("onnx", "npy", "mlir", "npu"))
        for frame in (SMALL, FULL_HD, ULTRA_HD):
            write_model(frame, model, sample)
            timed_compile(model, "--calib", sample, "--emit", "quantized", "-o", ir)
            sources = {"IR": [ir], "ONNX": [model, "--calib", sample]}
            for source in sources if frame != SMALL else ["IR"]:
                cost = timed_compile(*sources[source], "-o", out)
                figures = report(loadable := npuc.Loadable.load(out))
                sizes = (f"{figures[key]:,}" for key in ("program_bytes", "cycles"))
                rows.add_row(
                    f"{frame[0]} x {frame[1]}", source, *(f"{x:.2f}" for x in cost), *sizes
                )
            if options.run and frame == FULL_HD:
                print(
                    "1080p gives the interpreter's values:",
                    runs_as_interpreted(loadable, ir, sample),
                )
    print_tables(rows)


if __name__ == "__main__":
    main()
