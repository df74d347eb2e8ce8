"""What a loadable leaves to the host, beyond the free work at the model's inputs and outputs."""

from collections.abc import Iterator

from ..dialects.arithmetic import DType
from ..dialects.manifest import HostNode, HostStep, Port
from .loadable import Loadable


def host_operations(loadable: Loadable) -> list[HostNode]:
    """The nodes of host steps, then what the ports of inner tensors do, each under its tensor."""
    manifest, headers = loadable.manifest, {header.name: header for header in loadable.headers}
    inputs, outputs = ({x.name for x in side} for side in (manifest.inputs, manifest.outputs))
    found = list(manifest.host_nodes)
    for step in manifest.steps:
        if isinstance(step, HostStep):
            continue
        header = headers[step.segment]
        for ports, places, free, way in (
            (step.inputs, header.inputs, inputs, "to"),
            (step.outputs, header.outputs, outputs, "from"),
        ):
            for port, place in zip(ports, places, strict=True):
                found += [] if port.tensor.name in free else _work_at(port, place.dtype, way)
    return found


def _work_at(port: Port, stored: DType, way: str) -> Iterator[HostNode]:
    name, held = port.tensor.name, port.tensor.dtype
    moved = [axis for axis in port.axes if port.split[axis] > 1]
    if moved != sorted(moved):
        yield HostNode(name, "Transpose", f"This tensor is reordered on its way {way} the NPU.")
    if held != stored.numpy.name or set(port.scale) != {1} or any(port.offset):
        quantizing = "QuantizeLinear" if way == "to" else "DequantizeLinear"
        reason = (
            f"This {held} tensor is converted on its way {way} the NPU, which has it in {stored}."
        )
        yield HostNode(name, quantizing if stored.is_integer else "Cast", reason)
