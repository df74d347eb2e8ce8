"""The accuracy of exported models, run by the runtime of their format.

    python benchmarks/exports.py [MODEL.onnx CALIB TEST]... [--format NAME]... [--baseline] [--vela]
                                 [--time]

A figure is the signal-to-noise ratio of the worst output, against onnxruntime on the original.
Without a model, it takes those of accuracy.py, and calibrates on half of their samples.
`--baseline` adds the best of onnxruntime's three calibrators.
`--vela` adds how many operators Vela leaves on the CPU of an Ethos-U55-128, under `--native-io`.
`--time` adds onnxruntime's time on one thread for the ONNX export, and for its own INT8 model.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import accuracy
import numpy as np
import onnx
import onnxruntime
import tflite
from calibration import Inputs
from onnxruntime.quantization import QuantType

import npuc
from npuc.compiler.exports import open_export

FORMATS = ("tflite", "onnx")
TIMED_RUNS = 100


def workloads(
    paths: list[str],
) -> Iterator[tuple[str, onnx.ModelProto, list[Inputs], list[Inputs]]]:
    for path, *data in zip(paths[::3], paths[1::3], paths[2::3], strict=True):
        model = onnx.load(path)
        calib, test = (accuracy.with_samples(model, samples)[1] for samples in data)
        yield path, model, calib, test
    for name, model, passes in () if paths else accuracy.workloads([]):
        yield name, model, passes[::2], passes[1::2]


def exported(model: onnx.ModelProto, calib: list[Inputs], path: Path, **options: bool) -> Path:
    path.write_bytes(npuc.compile_model(model, calib, backend=path.suffix[1:], **options))
    return path


def left_on_cpu(path: Path) -> int:
    """Vela turns each run of operators that it takes into one custom operator."""
    flags = ["--accelerator-config", "ethos-u55-128", "--output-dir", path.parent]
    subprocess.run(
        [sys.executable, "-m", "ethosu.vela", path, *flags], check=True, capture_output=True
    )
    model = tflite.Model.GetRootAs(path.with_stem(f"{path.stem}_vela").read_bytes())
    graph = model.Subgraphs(0)
    indices = [graph.Operators(k).OpcodeIndex() for k in range(graph.OperatorsLength())]
    return sum(model.OperatorCodes(index).CustomCode() != b"ethos-u" for index in indices)


def microseconds(models: list[bytes], inputs: Inputs) -> list[float]:
    """The median processor time of a pass. The models take turns, so that noise hits all alike."""
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    sessions = [accuracy.open_session(model, level) for model in models]

    def timed(session: onnxruntime.InferenceSession) -> float:
        start = time.thread_time()
        session.run(None, inputs)
        return 1e6 * (time.thread_time() - start)

    return np.median([list(map(timed, sessions)) for _ in range(TIMED_RUNS)], 0).tolist()


def measure(
    model: onnx.ModelProto,
    calib: list[Inputs],
    test: list[Inputs],
    folder: Path,
    options: argparse.Namespace,
) -> dict[str, float]:
    expected = accuracy.on_onnxruntime(model.SerializeToString(), test)
    row: dict[str, float] = {}
    for name in options.format or FORMATS:
        export = open_export(exported(model, calib, folder / f"model.{name}"))
        row[f"{name}, dB"] = accuracy.sqnr_db(expected, list(map(export.run, test)))
    if options.baseline:
        runs = accuracy.theirs(model, calib, test)
        row["onnxruntime's INT8, dB"] = max(accuracy.sqnr_db(expected, run) for run in runs)
    if options.vela:
        native = exported(model, calib, folder / "native.tflite", native_io=True)
        row["operators on Vela's CPU"] = left_on_cpu(native)
    if options.time:
        path = folder / "model.onnx"
        models = [(path if path.exists() else exported(model, calib, path)).read_bytes()]
        for kind in (QuantType.QInt8, QuantType.QUInt8):
            models.append(accuracy.their_model(model, calib[:10], activation_type=kind))
        ours, *theirs = microseconds(models, test[0])
        row |= {"onnx, us": ours, "onnxruntime's INT8, us": min(theirs)}  # the faster type counts
    return row


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--format", choices=FORMATS, action="append")
    parser.add_argument("--baseline", action="store_true")
    parser.add_argument("--vela", action="store_true")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # onnxruntime's advice
    for name, model, calib, test in workloads(options.paths):
        print(f"{name}: {len(calib)} + {len(test)} samples")
        with tempfile.TemporaryDirectory() as folder:
            for key, value in measure(model, calib, test, Path(folder), options).items():
                print(f"  {key:28} {np.round(value, 1):6}", flush=True)


if __name__ == "__main__":
    main()
