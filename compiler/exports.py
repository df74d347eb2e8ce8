"""Runs an exported model, and measures its outputs against those of its original."""

import os
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from xdsl.dialects.builtin import ModuleOp

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.host import open_session
from ..dialects.manifest import Port, Signature
from ..errors import Error
from ..frontend.model_file import read_model
from ..frontend.node import value_of
from ..simulator.interpreter import interpret, manifest_for
from ..transforms.quantize.graph import own_ports
from ..transforms.quantize.native_ports import channels_last
from .distance import Distance
from .driver import load_model, naming
from .pipelines import optimize, run_passes

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Export:
    """`runner` says what computes its values. `grids` are those of its INT8 inputs and outputs."""

    path: str
    inputs: list[Signature]
    outputs: list[str]
    grids: Mapping[str, nn.Quantization]
    runner: str
    compute: Callable[[Tensors], list[Array]]

    def run(self, inputs: Tensors) -> dict[str, Array]:
        try:
            return dict(zip(self.outputs, self.compute(inputs), strict=True))
        except Exception as error:  # neither runtime's exceptions have a common base
            raise Error(f"{self.path}: {self.runner} cannot run it: {error}") from None


def open_export(path: str | os.PathLike[str]) -> Export:
    """A TFLite file runs on LiteRT, and any other on onnxruntime."""
    with naming(path := str(path)):
        return _on_litert(path) if Path(path).suffix.lower() == ".tflite" else _on_onnxruntime(path)


@contextmanager
def _loading(runner: str) -> Generator[None]:
    try:
        yield
    except Exception as error:
        raise Error(f"{runner} cannot load it: {error}") from None


def _on_litert(path: str) -> Export:
    try:
        litert = import_module("ai_edge_litert.interpreter")
    except ImportError:
        raise Error("running a TFLite model needs LiteRT: pip install ai-edge-litert") from None
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with _loading("LiteRT"):
        interpreter = litert.Interpreter(model_path=path, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def compute(feeds: Tensors) -> list[Array]:
        for x in inputs:
            interpreter.set_tensor(x["index"], feeds[x["name"]])
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in outputs]

    return Export(
        path,
        [Signature(x["name"], tuple(x["shape"].tolist()), x["dtype"].__name__) for x in inputs],
        [y["name"] for y in outputs],
        {x["name"]: nn.Quantization(*x["quantization"]) for x in (*inputs, *outputs)},
        "LiteRT",
        compute,
    )


def _on_onnxruntime(path: str) -> Export:
    model = read_model(Path(path))
    with _loading("onnxruntime"):
        session = open_session(model.SerializeToString())
    names = [value.name for value in model.graph.output]
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = {x.name: value_of(x.type) for x in model.graph.input if x.name not in constants}
    return Export(
        path,
        [Signature(name, x.shape, x.dtype.name) for name, x in inputs.items()],
        names,
        {name: grid for name in (*inputs, *names) if (grid := _grid(model.graph, name))},
        "onnxruntime",
        lambda feeds: session.run(names, dict(feeds)),
    )


def _grid(graph: onnx.GraphProto, name: str) -> nn.Quantization | None:
    """That of the nearest DequantizeLinear after an input, or QuantizeLinear before an output."""
    is_input = any(x.name == name for x in graph.input)
    for node in graph.node if is_input else reversed(graph.node):
        near, far = (node.input, node.output) if is_input else (node.output, node.input)
        if name not in near or not far:
            continue
        if node.op_type == ("DequantizeLinear" if is_input else "QuantizeLinear"):
            known = {x.name: x for x in graph.initializer if x.name in node.input[1:]}
            numbers: list[Any] = [
                numpy_helper.to_array(known[k]) for k in node.input[1:] if k in known
            ]
            is_one = numbers and all(x.size == 1 for x in numbers)
            return nn.Quantization(*(x.item() for x in numbers)) if is_one else None
        name = far[0]
    is_handed_on = not is_input and any(x.name == name for x in graph.input)
    return _grid(graph, name) if is_handed_on else None


def _moved(shape: nn.Shape) -> nn.Shape:
    return (*shape[:1], *shape[2:], *shape[1:2])


def _ports(module: ModuleOp) -> dict[str, tuple[Port, nn.Shape]]:
    """With the shape of the tensor behind each."""
    return {port.tensor.name: (port, nn.Tensor.of(x).shape) for port, x in own_ports(module)}


def _cut(model: str, export: Export) -> list[str] | None:
    """None if the export is of the whole model: a cut would drop the inputs that nothing reads."""
    with suppress(Error):
        if [y.name for y in read_model(Path(model)).graph.output] == export.outputs:
            return None
    return export.outputs


def _original(model: str, export: Export, options: Mapping[str, Any]) -> ModuleOp:
    """Unless `options` say otherwise, with the export's outputs and the sizes of its inputs."""
    options = {**options, "outputs": options.get("outputs") or _cut(model, export)}
    own = {x.name: x.shape for x in export.inputs}
    channels_first = {name: (*s[:1], *s[1:][-1:], *s[1:-1]) for name, s in own.items()}
    is_sized = options.get("input_shapes") or options.get("batch")
    for shapes in () if is_sized else (own, channels_first):
        sized: dict[str, Any] = {**options, "input_shapes": shapes}
        with suppress(Error):
            return load_model(model, **sized)
    return load_model(model, **options)


class ExportComparison:
    """`options` are those for reading the original. An export's ports may be native."""

    def __init__(self, model: str, export: Export, options: Mapping[str, Any]) -> None:
        self.export, self._module = export, _original(model, export, options)
        self._imported = _ports(self._module)
        run_passes(self._module, optimize())
        self._optimized, self.manifest = _ports(self._module), manifest_for(self._module)
        ours = {x.name for x in self.manifest.inputs}
        if ours != {x.name for x in export.inputs}:
            raise self._mismatch(f"its inputs are not {', '.join(map(repr, sorted(ours)))}")
        self.outputs = {output.name: Distance() for output in self.manifest.outputs}
        for name in self.outputs.keys() - export.outputs:
            raise self._mismatch(f"it has no output {name!r}")
        self.first_tensors: dict[str, Array] = {}

    def add(self, inputs: Tensors) -> tuple[Tensors, Tensors]:
        """Compares one more pass. Gives the original's outputs, and the export's in their form."""
        reference = interpret(self._module, inputs)
        given = self.export.run({x.name: self._fed(inputs[x.name], x) for x in self.export.inputs})
        outputs = {name: self._read(name, given[name], y) for name, y in reference.items()}
        for name, distance in self.outputs.items():
            if reference[name].shape == outputs[name].shape:
                distance.add(reference[name], outputs[name])
            self.first_tensors.setdefault(f"float/{name}", reference[name])
            self.first_tensors.setdefault(f"compiled/{name}", outputs[name])
        return reference, outputs

    def _mismatch(self, cause: str) -> Error:
        return Error(
            f"{self.export.path}: {cause}; compare it with its own original, "
            "and give the flags that it was read with"
        )

    def _is_moved(self, name: str, own: Array, shape: nn.Shape, dtype: str) -> bool:
        if shape != own.shape:
            if shape != _moved(own.shape) and name in self._imported:
                raise self._mismatch(f"{name!r} has the shape {list(shape)}, not {list(own.shape)}")
            return shape == _moved(own.shape)
        if dtype == own.dtype.name or name not in self._optimized:
            return False
        port, stored = self._optimized[name]  # a cube's shape does not tell
        return shape == _moved(shape) and channels_last(port, stored) != port

    def _affine(self, name: str, dtype: str) -> tuple[float, float]:
        """A native tensor's codes are the original's values over the first, plus the second."""
        grid = self.export.grids.get(name)
        if dtype != "int8" or not (grid and grid.scale) or name not in self._imported:
            raise self._mismatch(f"{name!r} has the type {dtype}")
        port = self._imported[name][0]
        return port.scale[0] * grid.scale, port.offset[0] / grid.scale + grid.zero_point

    def _fed(self, x: Array, wanted: Signature) -> Array:
        if self._is_moved(wanted.name, x, wanted.shape, wanted.dtype):
            x = np.moveaxis(x, 1, -1)
        if x.dtype.name != wanted.dtype:
            scale, offset = self._affine(wanted.name, wanted.dtype)
            x = np.rint(x.astype(np.float64) / scale + offset).clip(-128, 127).astype(np.int8)
        return np.array(x, order="C")

    def _read(self, name: str, y: Array, like: Array) -> Array:
        if self._is_moved(name, like, y.shape, y.dtype.name):
            y = np.moveaxis(y, -1, 1)
        if y.dtype != like.dtype:
            scale, offset = self._affine(name, y.dtype.name)
            real = (y.astype(np.float64) - offset) * scale
            y = (real if like.dtype.kind == "f" else np.rint(real)).astype(like.dtype)
        return y
