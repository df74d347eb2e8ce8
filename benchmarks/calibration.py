"""Times calibrating and quantizing, beside onnxruntime's min/max `quantize_static`.

    python benchmarks/calibration.py [MODEL.onnx | ARCHITECTURE] [--calib DATA] [--samples N]
    python benchmarks/calibration.py --frames [--samples N]

Without `--calib`, the samples are random. Both tools start from the ONNX file and from samples in
memory, and give per-channel INT8 weights. Seconds are those of this machine.

`--frames` gives instead the process's peak memory, for three convolutions on 1080p frames.
"""

import argparse
import logging
import resource
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx
from architectures import ARCHITECTURES, Network
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from npuc.compiler import driver
from npuc.samples import load_samples
from npuc.simulator.interpreter import manifest_for

Inputs = Mapping[str, np.ndarray]


class Reader(CalibrationDataReader):
    def __init__(self, passes: list[Inputs]) -> None:
        self._passes, self._next = passes, iter(passes)

    def __len__(self) -> int:
        return len(self._passes)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._next = iter(self._passes[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray]:
        return dict(next(self._next, {}))


def seconds(work: Callable[[], object]) -> np.ndarray:
    """CPU time and wall time."""
    started = np.array([time.process_time(), time.perf_counter()])
    work()
    return np.array([time.process_time(), time.perf_counter()]) - started


def read_passes(model: Path, calib: str | None, count: int) -> list[Inputs]:
    manifest, rng = manifest_for(driver.load_model(model)), np.random.default_rng(0)
    if calib:
        return list(load_samples(calib, manifest))
    return [
        {x.name: rng.uniform(0, 2, x.shape).astype(x.dtype) for x in manifest.inputs}
        for _ in range(count)
    ]


def measure(model: Path, passes: list[Inputs], scratch: Path) -> None:
    arrays = {name: np.concatenate([inputs[name] for inputs in passes]) for name in passes[0]}
    theirs = seconds(lambda: quantize_static(model, scratch, Reader(passes), per_channel=True))
    ours = seconds(lambda: driver.quantize_model(model, arrays))
    print(f"{len(passes)} samples".ljust(16), "CPU s", " wall s")
    for name, (cpu, wall) in {"npuc": ours, "onnxruntime": theirs, "ratio": ours / theirs}.items():
        print(f"{name:14} {cpu:7.2f} {wall:7.2f}")


def measure_frames(count: int, folder: Path) -> None:
    net, rng = Network(1080, 1920), np.random.default_rng(0)
    model = net.model(net.conv(net.conv(net.conv(net.input, 32, 3), 32, 3), 32, 3))
    for index in range(count):
        np.save(folder / f"{index}.npy", rng.random(net.shape, np.float32))
    cpu, _ = seconds(lambda: driver.quantize_model(model, folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    print(f"{count} frames: {cpu:.1f} s of CPU time, and a peak of {peak / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", nargs="?", default="resnet18")
    parser.add_argument("--calib", metavar="DATA")
    parser.add_argument("--samples", type=int, metavar="N")
    parser.add_argument("--frames", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # onnxruntime's advice
    with tempfile.TemporaryDirectory() as name:
        model, folder = Path(options.model), Path(name)
        if options.frames:
            return measure_frames(options.samples or 1, folder)
        if options.model in ARCHITECTURES:
            onnx.save(ARCHITECTURES[options.model](), model := folder / "float.onnx")
        passes = read_passes(model, options.calib, options.samples or 100)
        return measure(model, passes, folder / "int8.onnx")


if __name__ == "__main__":
    main()
