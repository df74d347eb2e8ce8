"""The records of a model image, declared once for its writer and for the C runtime.

A field is a little-endian 32-bit word, or a `Span` of two. Changing one makes another version.
"""

import zlib
from enum import IntEnum
from operator import attrgetter
from typing import Annotated as Doc
from typing import NamedTuple

from ...targets import Target

MAGIC = int.from_bytes(b"NPUI", "little")
FORMAT_VERSION = 1
ALIGNMENT = 64  # of each place in device memory: the longest beat, and a common cache line
TENSOR_ALIGNMENT = 8  # of each place in the workspace
VARIES = 0xFFFF_FFFF  # in a shape

# What a program's meaning depends on. Rates, latencies and prices are not among them.
MACHINE = (
    "cores array.depth array.width array.depthwise_taps sram.activation_bytes sram.weight_bytes "
    "sram.accumulator_bytes sram.bank_bytes dram.beat_bytes dram.address_bits fetch.buffer_bytes "
    "engines.queue_depth events.count events.bits events.max_waits events.max_signals "
    "registers.scalar registers.vector registers.accumulator vector.max_steps vector.max_inputs "
    "vector.max_tables errata.dma_drops_last_beat errata.stale_after_sleep"
)


def machine_checksum(target: Target) -> int:
    figures = attrgetter(*MACHINE.split())(target)
    return zlib.crc32(b"".join(int(figure).to_bytes(4, "little") for figure in figures))


class Type(IntEnum):
    """An element's type, by NumPy's name."""

    OTHER = 0
    BOOL = 1
    INT8 = 2
    UINT8 = 3
    INT16 = 4
    UINT16 = 5
    INT32 = 6
    UINT32 = 7
    INT64 = 8
    UINT64 = 9
    FLOAT16 = 10
    FLOAT32 = 11
    FLOAT64 = 12


class StepKind(IntEnum):
    """What a step does: run a program, call the host, or copy its one input to its one output."""

    PROGRAM = 0
    HOST = 1
    COPY = 2


class Span(NamedTuple):
    """A list in the image."""

    offset: Doc[int, "from the image's start; a multiple of 4"] = 0
    length: Doc[int, "in items"] = 0


class Image(NamedTuple):
    """The start of an image."""

    magic: Doc[int, "NPUI"]
    version: Doc[int, "of this format"]
    checksum: Doc[int, "CRC-32 of all that follows it"]
    bytes: Doc[int, "of the whole image"]
    machine: Doc[int, "CRC-32 of the target's figures that its code depends on"]
    batch: Doc[int, "samples in one pass"]
    memory_bytes: Doc[int, "that it needs in device memory"]
    workspace_bytes: Doc[int, "that its tensors need in host memory"]
    state_bytes: Doc[int, "at the workspace's start, which begin as zeros"]
    tensors: Doc[Span, "tensor entries; other lists of tensors index this one"]
    inputs: Doc[Span, "the tensors that the caller fills"]
    outputs: Doc[Span, "the tensors that the caller reads"]
    steps: Doc[Span, "steps, in the order in which they run"]


class TensorEntry(NamedTuple):
    """A tensor on the host."""

    name: Doc[Span, "bytes of UTF-8, with a zero as the last"]
    shape: Doc[Span, "words; all ones for a size that varies"]
    type: Doc[int, "of its elements"]
    offset: Doc[int, "in the workspace"]
    bytes: Doc[int, "0 if it has no room there"]


class Step(NamedTuple):
    """One step of a pass."""

    kind: Doc[int, "what it does"]
    detail: Doc[int, "a program's offset in the image, or a host step's number"]
    inputs: Doc[Span, "ports for a program, and otherwise tensors"]
    outputs: Doc[Span, "likewise"]


class Region(NamedTuple):
    """A part of the model's device memory."""

    offset: Doc[int, "from the start of that memory"]
    bytes: Doc[int, "its length"]


class Program(NamedTuple):
    """An NPU segment. With kept ports, its input and output change places after each pass."""

    cores: Doc[int, "how many it runs on"]
    code_content: Doc[Span, "bytes"]
    constants_content: Doc[Span, "bytes"]
    code: Doc[Region, "gets code_content"]
    constants: Doc[Region, "gets constants_content"]
    arena: Region
    input: Region
    output: Region
    kept_ports: Doc[int, "how many of its first outputs are its next inputs, as they lie"]
    kept_bytes: Doc[int, "where those end in either region"]


class Port(NamedTuple):
    """How a tensor enters or leaves a program. Its two walks visit the same values in step."""

    tensor: Doc[int, "its index"]
    type: Doc[int, "of its elements on the device"]
    start: Doc[int, "in the input or output region, in elements"]
    host_walk: Doc[Span, "axes through the tensor, outermost first"]
    device_walk: Doc[Span, "axes through the region"]
    channels: Doc[Span, "channels; element i of the tensor has i / channel_stride % length"]
    channel_stride: Doc[int, "in elements"]


class Axis(NamedTuple):
    """One loop of a walk."""

    turns: Doc[int, "how many"]
    stride: Doc[int, "in elements"]


class Channel(NamedTuple):
    """On the device, the host's x is x / scale + offset."""

    scale: float
    offset: float


ENUMERATIONS = (Type, StepKind)
RECORDS = (Span, Image, TensorEntry, Step, Region, Program, Port, Axis, Channel)
