"""Times calibrating and quantizing, beside onnxruntime's min/max `quantize_static`.

    python benchmarks/calibration.py [MODEL.onnx | ARCHITECTURE] [--calib DATA] [--samples N]

Without `--calib`, the samples are random. Both tools start from the ONNX file and from samples in
memory, and give per-channel INT8 weights. Seconds are those of this machine.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from architectures import ARCHITECTURES
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from npuc.compiler import driver
from npuc.samples import load_samples
from npuc.simulator.interpreter import manifest_for

Inputs = Mapping[str, np.ndarray]


class Reader(CalibrationDataReader):
    def __init__(self, passes: Iterable[Inputs]) -> None:
        self._passes = iter(passes)

    def get_next(self) -> dict[str, np.ndarray]:
        return dict(next(self._passes, {}))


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


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", nargs="?", default="resnet18")
    parser.add_argument("--calib", metavar="DATA")
    parser.add_argument("--samples", type=int, default=100, metavar="N")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # onnxruntime's advice
    with tempfile.TemporaryDirectory() as name:
        model, folder = Path(options.model), Path(name)
        if options.model in ARCHITECTURES:
            onnx.save(ARCHITECTURES[options.model](), model := folder / "float.onnx")
        measure(model, read_passes(model, options.calib, options.samples), folder / "int8.onnx")


if __name__ == "__main__":
    main()
