"""Lowers a whole model: its steps in their order, their ports, and each op by its pattern."""

from dataclasses import replace
from math import isclose

import numpy as np
import onnx
from onnx import helper
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.locations import refusal
from ...dialects.manifest import HostStep, Manifest, NpuStep, Port, Signature
from ...dialects.metadata import METADATA, ModelMetadata
from ...dialects.module import segments
from ...dialects.nn.ports import stored_manifest
from ...dialects.npu.sections import sections_of
from ...errors import Error
from ..export import WAY_OUT, host_grid
from ..nn.parts import inverse
from ..quantize.graph import results_of, segment_ops
from . import host
from .graph import FLOAT, OPSET, Graph, Grid, Tensor
from .patterns import TO_ONNX, Lowering
from .views import View

LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def lower(module: ModuleOp) -> onnx.ModelProto:
    if not (manifest := stored_manifest(module)):
        raise Error("the IR has no manifest, which names a model's inputs and outputs")
    hosted = {
        step: onnx.ModelProto.FromString(step.model)
        for step in manifest.steps
        if isinstance(step, HostStep)
    }
    opsets = {"": OPSET}
    for entry in (entry for model in hosted.values() for entry in model.opset_import):
        opsets[entry.domain] = max(entry.version, opsets.get(entry.domain, 1))
    hosted = {step: host.in_opset(model, opsets[""]) for step, model in hosted.items()}
    taken = _shared_names(manifest)
    # onnxruntime has integer kernels for UINT8 on every processor.
    codes = np.dtype(np.int8 if nn.constraints_of(module).native_io else np.uint8)
    graph = Graph(codes, taken.union(*map(host.names_in, hosted.values())))
    by_name = {segment.sym_name.data: segment for segment in segments(module)}
    results: dict[str, Tensor] = {}
    for step in manifest.steps:
        if isinstance(step, HostStep):
            host.inline(graph, step, hosted[step], taken)
        else:
            _lower_step(graph, step, by_name[step.segment], results)
    return _model(graph, manifest, results, opsets, sections_of(module).get(METADATA, b"{}"))


def _shared_names(manifest: Manifest) -> set[str]:
    """Those of the tensors that steps hand on."""
    made = (y for step in manifest.steps for y in step.outputs)
    return {x.name for x in manifest.inputs} | {
        y if isinstance(y, str) else y.tensor.name for y in made
    }


def _lower_step(
    graph: Graph, step: NpuStep, segment: func.FuncOp, results: dict[str, Tensor]
) -> None:
    lowering = Lowering(graph)
    for port, argument in zip(step.inputs, segment.args, strict=True):
        tensor, given = nn.Tensor.of(argument), port.tensor
        graph.stem = given.name
        x = results.get(given.name) or Tensor(given.name, given.shape, np.dtype(given.dtype))
        view = View.of(_enter(graph, replace(x, grid=None), port, tensor.quantization))
        view = view.reshaped(port.split).transposed(graph, port.axes) if port.axes else view
        lowering.views[argument] = view.reshaped(tensor.shape)
    ops = list(segment_ops(segment))
    for op in ops:
        if not TO_ONNX.find(type(op)):
            raise refusal(op, f"ONNX has no operator for {op.name}; {WAY_OUT}")
    TO_ONNX.apply(ops, lowering)
    for port, result in zip(step.outputs, results_of(segment), strict=True):
        view, graph.stem = lowering.views[result], port.tensor.name
        if port.axes:
            view = view.reshaped(tuple(port.split[axis] for axis in port.axes))
            view = view.transposed(graph, inverse(port.axes))
        y = results[graph.stem] = _leave(
            graph, view.reshaped(port.tensor.shape).stored(graph), port
        )
        graph.nodes.append(helper.make_node("Identity", [y.name], [graph.stem]))


def _codes_of(port: Port, grid: Grid | None) -> Grid | None:
    """The grid of the host's tensor, if it holds codes."""
    if not (grid and (own := host_grid(port, grid))):
        return None
    scale = grid.scale if isclose(own.scale, grid.scale, rel_tol=1e-6) else own.scale
    return Grid(scale, own.zero_point - 128 * (port.tensor.dtype == "uint8"))


def _affine(graph: Graph, x: Tensor, port: Port, *steps: tuple[str, float, Array]) -> Tensor:
    """Each step is an operator, the value that would change nothing, and its operand."""
    for op_type, neutral, values in steps:
        if not np.allclose(values, neutral, rtol=1e-6, atol=0):
            shape = (-1,) + (1,) * (len(x.shape) - 1 - port.axis) if len(values) > 1 else ()
            x = graph.add(op_type, x, graph.constant(values.astype(FLOAT).reshape(shape)))
    return x


def _enter(graph: Graph, x: Tensor, port: Port, grid: Grid | None) -> Tensor:
    if own := _codes_of(port, grid):
        return graph.rounded(graph.real(replace(x, grid=own)), grid)
    step, zero = (grid.scale, grid.zero_point) if grid else (1, 0)
    scale, shift = step / np.array(port.scale), np.subtract(port.offset, zero) * step
    x = _affine(graph, graph.cast(x, FLOAT), port, ("Mul", 1, scale), ("Add", 0, shift))
    return graph.rounded(x, grid)


def _leave(graph: Graph, y: Tensor, port: Port) -> Tensor:
    dtype = np.dtype(port.tensor.dtype)
    if own := _codes_of(port, y.grid):
        return graph.rounded(graph.real(y), own, dtype)
    step, zero = (y.grid.scale, y.grid.zero_point) if y.grid else (1, 0)
    scale, shift = np.array(port.scale) / step, np.subtract(zero, port.offset) * step
    y = _affine(graph, graph.real(y), port, ("Add", 0, shift), ("Mul", 1, scale))
    if dtype.kind in "iu":  # Cast would truncate, and wrap around
        limits = np.iinfo(dtype)
        y = graph.add("Clip", graph.add("Round", y), float(limits.min), float(limits.max))
    return graph.cast(y, dtype)


def _declared(tensor: Signature) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(
        tensor.name, kind, [None if n < 0 else n for n in tensor.shape]
    )


def _model(
    graph: Graph,
    manifest: Manifest,
    results: dict[str, Tensor],
    opsets: dict[str, int],
    section: bytes,
) -> onnx.ModelProto:
    nodes, constants = graph.needed(y.name for y in manifest.outputs)
    if sum(x.ByteSize() for x in constants) > LARGEST_FILE:
        raise Error("its constants exceed the 2 GiB that an ONNX file holds; cut it with --outputs")
    # A step's result needs no Identity if a node makes it, and it has one name.
    made = {name for node in nodes for name in node.output}
    names = {y.name: name for name, y in results.items() if y.name in made and name in made}
    nodes = [n for n in nodes if n.op_type != "Identity" or names.get(n.input[0]) != n.output[0]]
    seen = {""}
    for node in nodes:
        node.name = graph.fresh(node.name or node.op_type) if node.name in seen else node.name
        seen.add(node.name)
    inputs, outputs = (list(map(_declared, side)) for side in (manifest.inputs, manifest.outputs))
    said = ModelMetadata.from_bytes(section)
    body = helper.make_graph(nodes, said.graph_name or "main", inputs, outputs, constants)
    host.rename(body, names)
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = helper.make_model(body, opset_imports=imports, producer_name="npuc")
    model.ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model.doc_string = said.description
    helper.set_model_props(model, said.custom_metadata_map)
    return model
