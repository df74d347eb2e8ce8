"""Turns a loadable into a model image: flat records, with every buffer's place worked out."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, cast

import numpy as np

from ...backend.loadable import Loadable
from ...backend.registers import code_region
from ...dialects import manifest as model
from ...dialects.manifest import NUMBER_TYPES, HostStep, NpuStep, Signature
from ...dialects.npu import Header, Placement
from ...errors import Error
from ...limits import MAX_DRAM_BYTES
from ...targets.cost import round_up
from ..stream import kept_count
from . import records as r

MAX_BYTES = 2 * MAX_DRAM_BYTES  # of an image, its workspace, and its device memory
CHECKED_FROM = 4 * r.Image._fields.index("bytes")


class Room:
    """Hands out places one after another."""

    def __init__(self, name: str, alignment: int) -> None:
        self.bytes, self._name, self._alignment = 0, name, alignment

    def take(self, size: int) -> int:
        offset, self.bytes = self.bytes, round_up(self.bytes + size, self._alignment)
        if self.bytes > MAX_BYTES:
            raise Error(f"its {self._name} would exceed {MAX_BYTES:,} bytes; use a smaller batch")
        return offset


class ModelImage:
    """`content` is the image, and `header` its first record."""

    def __init__(self, loadable: Loadable) -> None:
        self._loadable, manifest = loadable, loadable.manifest
        self._parts, self._room = list[bytes](), Room("image", 4)
        self._memory = Room("device memory", r.ALIGNMENT)
        self._workspace = Room("workspace", r.TENSOR_ALIGNMENT)
        self._tensors: list[r.TensorEntry] = []
        self._known: dict[str, int] = {}
        self._steps: list[r.Step] = []
        header_bytes = len(_encode(self._header(0, *[r.Span()] * 4)))
        self._room.take(header_bytes)

        # Programs take turns, so they share an arena, and unless they keep states, the rest too.
        headers = {header.name: header for header in loadable.headers}
        steps = [(s, headers[s.segment]) for s in manifest.steps if isinstance(s, NpuStep)]
        sharing = [header for step, header in steps if not kept_count(manifest, step, header)]
        self._shared = [
            self._memory.take(max((header.arena_bytes for _, header in steps), default=0)),
            self._memory.take(max((header.input_bytes for header in sharing), default=0)),
            self._memory.take(max((header.output_bytes for header in sharing), default=0)),
        ]
        given = manifest.given_inputs
        states = {x.name: self._add_tensor(x) for x in manifest.inputs if x not in given}
        state_bytes = self._workspace.bytes
        inputs = [self._add_tensor(x) for x in given]
        for step in manifest.steps:
            self._add_program(step) if isinstance(step, NpuStep) else self._add_host_step(step)
        results = {output.name for output in manifest.outputs}
        for x in manifest.inputs:  # one that is also an output must outlast its next value
            if x.name in results and (source := self._known[x.name]) < len(manifest.inputs):
                self._add_copy(source, self._add_tensor(x))
        for state in manifest.states:  # last, so that a pass that fails leaves them alone
            self._add_copy(self._known[state.output], states[state.input])

        outputs = [self._known[output.name] for output in manifest.outputs]
        lists = [self._list(items) for items in (self._tensors, inputs, outputs, self._steps)]
        header, rest = self._header(state_bytes, *lists), b"".join(self._parts)
        checksum = zlib.crc32(rest, zlib.crc32(_encode(header)[CHECKED_FROM:]))
        self.header = header._replace(checksum=checksum)
        self.content = _encode(self.header) + rest

    def _header(self, state_bytes: int, *lists: r.Span) -> r.Image:
        machine, batch = r.machine_checksum(self._loadable.target), self._loadable.manifest.batch
        sizes = (self._memory.bytes, self._workspace.bytes, state_bytes)
        return r.Image(
            r.MAGIC, r.FORMAT_VERSION, 0, self._room.bytes, machine, batch, *sizes, *lists
        )

    def _string(self, content: bytes) -> r.Span:
        self._parts += [content, bytes(-len(content) % 4)]
        return r.Span(self._room.take(len(content)), len(content))

    def _list(self, items: Sequence[Any]) -> r.Span:
        return r.Span(self._string(b"".join(map(_encode, items))).offset, len(items))

    def _add_tensor(self, tensor: Signature) -> int:
        has_room = tensor.dtype in NUMBER_TYPES and -1 not in tensor.shape
        size = prod(tensor.shape) * np.dtype(tensor.dtype).itemsize if has_room else 0
        name = self._string(tensor.name.encode() + b"\0")
        shape = self._list([r.VARIES if size < 0 else size for size in tensor.shape])
        entry = r.TensorEntry(name, shape, _type(tensor.dtype), self._workspace.take(size), size)
        self._known[tensor.name] = len(self._tensors)
        self._tensors.append(entry)
        return self._known[tensor.name]

    def _add_copy(self, source: int, destination: int) -> None:
        if self._tensors[source].bytes != self._tensors[destination].bytes:
            raise Error("a state and its output differ in size; compile it again")
        ends = self._list([source]), self._list([destination])
        self._steps.append(r.Step(r.StepKind.COPY, 0, *ends))

    def _add_host_step(self, step: HostStep) -> None:
        """Only its readers tell the form of a result. One that only the host reads gets no room."""
        manifest = self._loadable.manifest
        ports = (port for s in manifest.steps if isinstance(s, NpuStep) for port in s.inputs)
        forms = {x.name: x for x in (*manifest.outputs, *(port.tensor for port in ports))}
        inputs = [self._known[name] for name in step.inputs]
        outputs = [self._add_tensor(forms.get(x, Signature(x, (), "object"))) for x in step.outputs]
        number = sum(earlier.kind == r.StepKind.HOST for earlier in self._steps)
        self._steps.append(r.Step(r.StepKind.HOST, number, self._list(inputs), self._list(outputs)))

    def _add_program(self, step: NpuStep) -> None:
        loadable = self._loadable
        index = [header.name for header in loadable.headers].index(step.segment)
        header = loadable.headers[index]
        kept = kept_count(loadable.manifest, step, header)
        program = self._list([self._program(header, loadable.code[index], kept)])
        inputs = list(map(self._port, step.inputs, header.inputs))
        for port in step.outputs:
            self._add_tensor(port.tensor)
        outputs = list(map(self._port, step.outputs, header.outputs))
        sides = self._list(inputs), self._list(outputs)
        self._steps.append(r.Step(r.StepKind.PROGRAM, program.offset, *sides))

    def _program(self, header: Header, cores: Sequence[bytes], kept: int) -> r.Program:
        contents = code_region(cores), header.constants
        sizes = (*map(len, contents), header.arena_bytes, header.input_bytes, header.output_bytes)
        places = [*(self._memory.take(len(content)) for content in contents), *self._shared]
        if kept:
            places[-2:] = [self._memory.take(max(sizes[-2:])) for _ in range(2)]
        code, constants = map(self._string, contents)
        regions: Any = map(r.Region, places, sizes)
        kept_bytes = max(map(_end, header.inputs[:kept]), default=0)
        return r.Program._make([len(cores), code, constants, *regions, kept, kept_bytes])

    def _port(self, port: model.Port, placement: Placement) -> r.Port:
        name, shape, size = port.tensor.name, port.tensor.shape, placement.dtype.bytes
        address, strides = placement.operand.address, placement.operand.strides
        if any(distance % size for distance in (address, *strides)):
            raise Error(f"{name!r} lies at {placement.operand}; align it to its {size}-byte values")
        split, axes = (port.split, port.axes) if port.axes else ((prod(shape),), (0,))
        host_walk = _joined(r.Axis(split[axis], prod(split[axis + 1 :])) for axis in axes)
        device_walk = _joined(map(r.Axis, placement.shape, (*(x // size for x in strides), 1)))
        scales, offsets = np.array(np.broadcast_arrays(port.scale, port.offset), np.float32)
        channels = list(map(r.Channel, scales.tolist(), offsets.tolist()))
        return r.Port(
            tensor=self._known[name],
            type=_type(placement.dtype.numpy.name),
            start=address // size,
            host_walk=self._list(host_walk),
            device_walk=self._list(device_walk),
            channels=self._list(channels),
            channel_stride=prod(shape[port.axis + 1 :]),
        )


def _type(dtype: str) -> r.Type:
    return r.Type[dtype.upper()] if dtype in NUMBER_TYPES else r.Type.OTHER


def _end(placement: Placement) -> int:
    *pixels, channels = placement.shape
    last = sum((n - 1) * step for n, step in zip(pixels, placement.operand.strides, strict=True))
    return placement.operand.address + last + channels * placement.dtype.bytes


def _joined(axes: Iterable[r.Axis]) -> list[r.Axis]:
    """The same walk in the fewest loops."""
    joined: list[r.Axis] = []
    for turns, stride in (axis for axis in axes if axis.turns > 1):
        if joined and joined[-1].stride == turns * stride:
            turns *= joined.pop().turns
        joined.append(r.Axis(turns, stride))
    return joined


def _encode(value: object) -> bytes:
    if isinstance(value, tuple):
        return b"".join(map(_encode, cast(tuple[object, ...], value)))
    return struct.pack("<f" if isinstance(value, float) else "<I", value)
