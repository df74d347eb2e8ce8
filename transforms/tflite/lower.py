"""Lowers a whole model: its ports, and each op by its pattern."""

from math import isclose

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...backend.tflite.flatbuffer import Operator, Tensor
from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.locations import refusal
from ...dialects.manifest import HostStep, NpuStep, Port
from ...dialects.module import manifest_of, segments
from ...dialects.nn.ports import stored_manifest
from ...errors import Error
from ..export import WAY_OUT, host_grid
from ..nn.parts import inverse
from ..quantize.graph import kernel_ops, results_of
from .graph import FLOAT, ORIGINAL, Graph, Grid, codes, grid_of, shaped
from .moves import transpose
from .patterns import TO_TFLITE


def require_no_host(module: ModuleOp) -> None:
    if not (manifest := manifest_of(module)):
        return
    for node in manifest.host_nodes:
        raise Error(
            f"node {node.node!r} ({node.op_type}) needs the host, which a TFLite model "
            f"lacks: {node.reason.rstrip('.')}; {WAY_OUT}"
        )
    for step in manifest.steps:
        if isinstance(step, HostStep):
            raise Error(
                f"the output {step.outputs[0]!r} is a constant, and a TFLite model gives only what "
                "its layers compute; name the others with --outputs"
            )


def lower(module: ModuleOp) -> tuple[list[Tensor], list[Tensor], list[Operator]]:
    """The inputs, outputs and operators of the model."""
    require_no_host(module)
    manifest = stored_manifest(module)
    if not manifest:
        raise Error("the IR has no manifest, which names a model's inputs and outputs")
    step, *others = manifest.steps or [None]
    if others or not isinstance(step, NpuStep):
        raise Error("a TFLite model is one run of layers, and this model is not")
    (segment,) = segments(module)
    graph = Graph([tensor.name for tensor in (*manifest.inputs, *manifest.outputs)])
    ends = {x.name: Tensor(x.name, x.shape, x.dtype) for x in manifest.inputs}
    inputs = list(ends.values())
    for port, argument in zip(step.inputs, segment.args, strict=True):
        tensor, graph.stem = nn.Tensor.of(argument), port.tensor.name
        if tensor.dtype is not DType.I8 or not tensor.quantization:
            raise Error(
                f"the model leaves {graph.stem!r} a float, and in TFLite every tensor is INT8; "
                + ORIGINAL
            )
        x = _enter(graph, ends[port.tensor.name], port, tensor.quantization)
        x = _permute(graph, x, port.split, port.axes) if port.axes else x
        graph.values[argument] = graph.reshape(x, tensor.shape)
    for op in kernel_ops(module):
        if not TO_TFLITE.find(type(op)):
            raise refusal(op, f"TFLite has no INT8 operator for {op.name}; {WAY_OUT}")
    TO_TFLITE.apply(kernel_ops(module), graph)
    for port, result in zip(step.outputs, results_of(segment), strict=True):
        y, graph.stem = graph.values[result], port.tensor.name
        if port.axes:
            y = _permute(
                graph, y, tuple(port.split[axis] for axis in port.axes), inverse(port.axes)
            )
        y = _leave(graph, graph.reshape(y, port.tensor.shape), port)
        if y not in graph.makers or y in ends.values():
            y = graph.copy(y, y.shape)
        y.name, ends[port.tensor.name] = port.tensor.name, y
    outputs = [ends[tensor.name] for tensor in manifest.outputs]
    return inputs, outputs, graph.operators(outputs)


def _permute(graph: Graph, x: Tensor, split: nn.Shape, axes: nn.Shape) -> Tensor:
    """An image keeps its rows and columns apart, since NPUs limit the size of each axis."""
    if len(x.shape) == 4 and axes == (1, 0):
        for order in ((0, 2, 3, 1), (0, 3, 1, 2)):
            if x.shape[0] == 1 and np.prod(x.shape[: order[1]]) == split[0]:
                return transpose(graph, x, order)
    return transpose(graph, graph.reshape(x, split), axes)


def _affine(graph: Graph, x: Tensor, port: Port, *steps: tuple[str, float, np.ndarray]) -> Tensor:
    """Each step is an operator, the value that would change nothing, and its operand."""
    for code, neutral, values in steps:
        if not np.allclose(values, neutral, rtol=1e-6, atol=0):
            shape = [len(values) if axis == port.axis else 1 for axis in range(len(x.shape))]
            operand = Tensor("", shape, FLOAT, data=values)
            x = graph.add(code, [x, operand], shaped(x, x.shape))
    return x


def _enter(graph: Graph, x: Tensor, port: Port, grid: Grid) -> Tensor:
    """From the host's values to codes."""
    if own := host_grid(port, grid):
        x.scales, x.zero_points = [own.scale], [own.zero_point]
        is_same = x.dtype == "int8" and own == grid
        return x if is_same else graph.add("QUANTIZE", [x], codes(x.shape, grid))
    if x.dtype in ("int8", "uint8"):
        x.scales, x.zero_points = [1.0], [0]
        x = graph.add("DEQUANTIZE", [x], Tensor("", x.shape, FLOAT))
    elif x.dtype != FLOAT:
        x = graph.add("CAST", [x], Tensor("", x.shape, FLOAT))
    scale, shift = grid.scale / np.array(port.scale), np.subtract(port.offset, grid.zero_point)
    x = _affine(graph, x, port, ("MUL", 1, scale), ("ADD", 0, shift * grid.scale))
    return graph.add("QUANTIZE", [x], codes(x.shape, grid))


def _leave(graph: Graph, y: Tensor, port: Port) -> Tensor:
    """From codes to the host's values."""
    is_widened, dtype = y.dtype == FLOAT, port.tensor.dtype
    grid = Grid(1.0) if is_widened else grid_of(y)
    if not is_widened and (own := host_grid(port, grid)):
        if dtype == "int8" and own.zero_point == grid.zero_point and isclose(own.scale, grid.scale):
            return y
        return graph.add("QUANTIZE", [y], Tensor("", y.shape, dtype, [own.scale], [own.zero_point]))
    y = y if is_widened else graph.add("DEQUANTIZE", [y], Tensor("", y.shape, FLOAT))
    scale, shift = np.array(port.scale) / grid.scale, np.subtract(grid.zero_point, port.offset)
    y = _affine(graph, y, port, ("ADD", 0, shift * grid.scale), ("MUL", 1, scale))
    return y if dtype == FLOAT else graph.add("CAST", [y], Tensor("", y.shape, dtype))
