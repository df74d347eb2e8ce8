"""Stores the tables that the host looks up as the NPU reads their rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.manifest import HostStep, Manifest, NpuStep, Port
from ...dialects.module import manifest_of, set_manifest
from ...dialects.nn.ports import stored_port
from .graph import input_ports, is_quantized

VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class StoreLookups(ModulePass):
    """Converts an embedding table once, so that its rows need no conversion on their way in.

    It takes each Gather of rows from a constant that the host runs only for one argument in INT8
    or FP16. The table gets that type and scale, and the port has nothing left to do. No value
    changes, so a table of which any row would overflow FP16 stays as it is.
    """

    name = "nn-store-lookups"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        manifest = manifest_of(op)
        if not manifest or not manifest.host_nodes or not is_quantized(op):
            return
        readers = Counter(_names_read(manifest))
        wanted = {
            port.tensor.name: (port, argument)
            for argument, port in input_ports(op).items()
            if readers[port.tensor.name] == 1 and nn.Tensor.of(argument).dtype.bytes <= 2
        }
        steps, stored = list[NpuStep | HostStep](), dict[str, Port]()
        for step in manifest.steps:
            if isinstance(step, NpuStep):
                ports = (stored.get(port.tensor.name, port) for port in step.inputs)
                steps.append(replace(step, inputs=tuple(ports)))
            elif any(node.op_type == "Gather" for node in step.nodes):
                model, changed = _with_stored_tables(step.model, wanted)
                steps.append(replace(step, model=model))
                stored |= changed
            else:
                steps.append(step)
        set_manifest(op, replace(manifest, steps=tuple(steps)))


def _names_read(manifest: Manifest) -> list[str]:
    names = [tensor.name for tensor in manifest.outputs]
    for step in manifest.steps:
        names += step.inputs if isinstance(step, HostStep) else [x.tensor.name for x in step.inputs]
    return names


def _with_stored_tables(
    serialized: bytes, wanted: Mapping[str, tuple[Port, SSAValue]]
) -> tuple[bytes, dict[str, Port]]:
    """A host step's model, and the new port of each lookup in it."""
    import onnx  # slow to load, and most models have no host step

    from ...dialects.host import defined_in, names_read

    model, ports = onnx.ModelProto.FromString(serialized), dict[str, Port]()
    graph = model.graph
    tables = {tensor.name: tensor for tensor in graph.initializer}
    read = {name for node in graph.node for name in names_read(node)}
    taken = defined_in(graph)
    for node in graph.node:
        is_lookup = (node.domain, node.op_type) == ("", "Gather") and node.input[0] in tables
        if not is_lookup or (name := node.output[0]) not in wanted or name in read:
            continue
        port, tensor = wanted[name][0], nn.Tensor.of(wanted[name][1])
        table = _converted(onnx.numpy_helper.to_array(tables[node.input[0]]), port, tensor)
        if table is None or any(axis.i for axis in node.attribute):
            continue
        while node.input[0] in taken:
            node.input[0] += "'"
        taken.add(node.input[0])
        graph.initializer.append(onnx.numpy_helper.from_array(table, node.input[0]))
        ports[name] = _passing_on(port, tensor)
    needed = {name for node in graph.node for name in names_read(node)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    return model.SerializeToString() if ports else serialized, ports


def _converted(table: Array, port: Port, tensor: nn.Tensor) -> Array | None:
    """None if there is nothing to gain, or the port's work cannot be done in advance."""
    if table.dtype.kind != "f" or len(port.scale + port.offset) > 2 or not table.size:
        return None
    whole = stored_port(port, tensor)
    if table.dtype == tensor.dtype.numpy and (whole.scale, whole.offset) == ((1,), (0,)):
        return None
    flat = replace(whole, tensor=replace(port.tensor, shape=(-1,)), split=(), axes=(), axis=0)
    parts = np.array_split(table.ravel(), -(-prod(table.shape) // VALUES_AT_ONCE))
    stored = np.concatenate([flat.to_device(part, (-1,), tensor.dtype) for part in parts])
    is_lost = np.isinf(table).any() if tensor.dtype is DType.I8 else np.isinf(stored).any()
    return None if is_lost else stored.reshape(table.shape)


def _passing_on(port: Port, tensor: nn.Tensor) -> Port:
    """The port of a host that already holds the stored values."""
    step, zero = (tensor.rescale.multiplier, tensor.rescale.zero_point)
    held = replace(port.tensor, dtype=tensor.dtype.numpy.name)
    return replace(port, tensor=held, scale=(1 / step,), offset=(-zero * step,), saturation=None)
