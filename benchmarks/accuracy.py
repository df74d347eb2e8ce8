"""INT8 accuracy over random splits of the data, for judging calibration and its constants.

    python benchmarks/accuracy.py [MODEL.onnx DATA]... [--calib N]... [--test N] [--splits N]
                                  [--logits] [--classes] [--baseline] [--set NAME=VALUE[,...]]...

Each split calibrates on N samples, by default half, and tests on others. A figure is the
signal-to-noise ratio of the worst output against onnxruntime, as the mean and standard deviation
over the splits. The `nn` interpreter gives the values, which are the simulator's.

Without a model, it takes the demo's, and two networks of random weights on drawn images.
`--logits` leaves out a last Softmax, whose figure rests on its few unsaturated samples.
`--classes` adds how often the top class is onnxruntime's.
`--baseline` adds the best of onnxruntime's three calibrators on each split.
Each `--set`, such as MARGIN_WEIGHT=1 or per_tensor=True,LIVE=0.3, adds the gain from that change.
"""

import argparse
import ast
import io
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, redirect_stdout
from dataclasses import fields
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
from architectures import Network, inverted_residual
from calibration import Inputs, Reader
from onnxruntime.quantization import CalibrationMethod, quantize_static

import npuc
from npuc.compiler.calibration import gains, learning, moments, ranges, rounding, statistics
from npuc.compiler.distance import Distance
from npuc.compiler.driver import load_model, quantize_model
from npuc.samples import load_samples
from npuc.simulator.interpreter import interpret, manifest_for

DIGITS = Path(npuc.__file__).parent / "tools" / "digits"
TUNABLE = (gains, learning, moments, ranges, rounding, statistics)
METHODS = (CalibrationMethod.MinMax, CalibrationMethod.Percentile, CalibrationMethod.Entropy)
SIDE = 32  # of a drawn image


class Uneven(Network):
    """Filters differ in size, as they do once a batch normalization is folded in."""

    def weights(self, *shape: int) -> str:
        if not shape[1:]:
            return super().weights(*shape)
        sizes = self.rng.lognormal(-0.5, 0.7, (shape[0], *[1] * len(shape[1:])))
        spread = np.sqrt(2 / np.prod(shape[1:]))
        return self.constant(self.rng.standard_normal(shape) * sizes * spread)


def residual_network() -> onnx.ModelProto:
    net = Uneven(SIDE, SIDE)
    x = net.input
    for filters in (16, 32, 48):
        x = net.conv(x, filters, 3, 2)
        y = net.conv(net.conv(x, filters, 3), filters, 3, then=None)
        x = net.node("Relu", net.node("Add", x, y))
    return net.model(net.dense(x, 10, pixels=(SIDE // 8) ** 2))


def gated_network() -> onnx.ModelProto:
    """Dense outputs, as of a detector."""
    net = Uneven(SIDE, SIDE)
    x = net.conv(net.input, 16, 3, 2, "HardSwish")
    for stride, then in ((1, "Relu"), (2, "HardSwish"), (1, "HardSwish")):
        x = inverted_residual(net, x, 3, 48, 16, stride, then, 12)
    return net.model(net.conv(x, 8, then=None))


def drawn_images(count: int) -> np.ndarray:
    """Overlapping discs of all sizes, which have much the statistics of photos."""
    rng, (rows, columns) = np.random.default_rng(0), np.indices((SIDE, SIDE))
    images = np.zeros((count, 3, SIDE, SIDE))
    for image in images:
        for row, column, size in rng.random((60, 3)):
            inside = np.hypot(rows - row * SIDE, columns - column * SIDE) < 2 / np.sqrt(size)
            image[:, inside] = rng.normal() + 0.4 * rng.normal(size=(3, 1))
        image *= rng.lognormal(0, 0.4)
    return images.astype(np.float32)


def workloads(paths: list[str]) -> Iterator[tuple[str, onnx.ModelProto, list[Inputs]]]:
    for path, data in zip(paths[::2], paths[1::2], strict=True):
        yield path, *with_samples(onnx.load(path), data)
    if not paths:
        yield "digits", *with_samples(onnx.load(DIGITS / "model.onnx"), DIGITS / "calib.npz")
        for build in (residual_network, gated_network):
            yield build.__name__, *with_samples(build(), drawn_images(100))


def with_samples(
    model: onnx.ModelProto, data: str | Path | np.ndarray
) -> tuple[onnx.ModelProto, list[Inputs]]:
    return model, list(load_samples(data, manifest_for(load_model(model))))


def drop_last_softmax(model: onnx.ModelProto) -> None:
    makers = {name: node for node in model.graph.node for name in node.output}
    for output in model.graph.output:
        node = makers[output.name]
        while node.op_type == "Identity":
            node = makers[node.input[0]]
        if node.op_type == "Softmax":
            node.op_type = "Identity"
            del node.attribute[:]


def on_onnxruntime(model: bytes | Path, passes: list[Inputs]) -> list[Inputs]:
    session = open_session(model, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, inputs), strict=True)) for inputs in passes]


def open_session(
    model: bytes | Path, level: onnxruntime.GraphOptimizationLevel, save_as: str = ""
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, save_as
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def ours(
    model: onnx.ModelProto, calib: list[Inputs], test: list[Inputs], change: str = ""
) -> list[Inputs]:
    pairs = (setting.split("=") for setting in change.split(",") if setting)
    values = {name: ast.literal_eval(value) for name, value in pairs}
    names = [field.name for field in fields(npuc.QuantizationOptions)]
    options = npuc.QuantizationOptions(**{n: values.pop(n) for n in names if n in values})
    with ExitStack() as stack:
        for name, value in values.items():
            (home,) = (module for module in TUNABLE if name in vars(module))
            stack.enter_context(patch.object(home, name, value))
        module = quantize_model(model, calib, quantization=options)
    return [interpret(module, inputs) for inputs in test]


def theirs(
    model: onnx.ModelProto, calib: list[Inputs], test: list[Inputs]
) -> Iterator[list[Inputs]]:
    return (on_onnxruntime(their_model(model, calib, calibrate_method=x), test) for x in METHODS)


def their_model(model: onnx.ModelProto, calib: list[Inputs], **options: object) -> bytes:
    """With per-channel weights, which need opset 13, and with batch normalization folded."""
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    model = onnx.version_converter.convert_version(model, max(opset, 13))
    constants = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in constants]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        basic = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        open_session(model.SerializeToString(), basic, str(source))
        # It holds all the tensors of this many samples at once.
        few = {"CalibStridedMinMax": max(k for k in range(1, 11) if len(calib) % k == 0)}
        quantize = partial(quantize_static, source, result, extra_options=few, **options)
        try:
            quantize(Reader(calib), per_channel=True)
        except ValueError:  # on a bias of rank 2
            quantize(Reader(calib), per_channel=False)
        return result.read_bytes()


def sqnr_db(expected: list[Inputs], actual: list[Inputs]) -> float:
    distances = {name: Distance() for name in expected[0]}
    for wanted, found in zip(expected, actual, strict=True):
        for name, distance in distances.items():
            distance.add(wanted[name], found[name])
    return min(distance.sqnr_db for distance in distances.values())


def same_class(expected: list[Inputs], actual: list[Inputs]) -> float:
    pairs = zip(expected, actual, strict=True)
    return 100 * float(np.mean([a[k].argmax() == b[k].argmax() for a, b in pairs for k in a]))


def measure(
    model: onnx.ModelProto, calib: list[Inputs], test: list[Inputs], options: argparse.Namespace
) -> dict[str, float]:
    expected = on_onnxruntime(model.SerializeToString(), test)
    runs = {"npuc": [ours(model, calib, test)]}
    if options.baseline:
        runs["onnxruntime"] = list(theirs(model, calib, test))
    row = {name: max(sqnr_db(expected, run) for run in some) for name, some in runs.items()}
    if options.baseline:
        row["lead"] = row["npuc"] - row["onnxruntime"]
    for name, some in runs.items() if options.classes else ():
        row[f"{name}, % in the same class"] = max(same_class(expected, run) for run in some)
    for change in options.set:
        row[change] = sqnr_db(expected, ours(model, calib, test, change)) - row["npuc"]
    return row


def show(title: str, rows: list[Mapping[str, float]]) -> None:
    print(title)
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        spread = values.std(ddof=1) if len(values) > 1 else np.nan
        extremes = f"{values.min():.1f} to {values.max():.1f}"
        print(f"  {name:32} {values.mean():6.1f} ± {spread:4.1f}   {extremes}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--calib", type=int, action="append", default=[])
    parser.add_argument("--test", type=int)
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--logits", action="store_true")
    parser.add_argument("--classes", action="store_true")
    parser.add_argument("--baseline", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # onnxruntime's advice
    for name, model, passes in workloads(options.paths):
        if options.logits:
            drop_last_softmax(model)
        for count in options.calib or [(len(passes) + 1) // 2]:
            tested, rows = min(options.test or len(passes), len(passes) - count), []
            for split in range(options.splits):
                shuffled = [
                    passes[k] for k in np.random.default_rng(split).permutation(len(passes))
                ]
                rows.append(measure(model, shuffled[:count], shuffled[-tested:], options))
            show(f"{name}: {count} + {tested} samples, {options.splits} splits, in dB", rows)


if __name__ == "__main__":
    main()
