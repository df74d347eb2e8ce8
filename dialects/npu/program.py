"""A segment's machine program as plain values: what `npu` ops hold, and what the decoder gives."""

from dataclasses import dataclass

from ..arithmetic import DType
from .instructions import Instruction
from .operands import Operand
from .scalar import Scalar


@dataclass(frozen=True)
class Bundle:
    """At most one instruction for each slot, and one scalar."""

    slots: tuple[Instruction, ...] = ()
    scalar: Scalar | None = None

    @property
    def parts(self) -> tuple[Instruction | Scalar, ...]:
        return (*self.slots, self.scalar) if self.scalar else self.slots


Item = Bundle | Instruction | Scalar  # outside a bundle, each counts as a bundle of its own


def as_bundle(item: Item) -> Bundle:
    if isinstance(item, Bundle):
        return item
    return Bundle(scalar=item) if isinstance(item, Scalar) else Bundle((item,))


@dataclass(frozen=True)
class Placement:
    """A segment's argument or result in DRAM: NHWC, with the strides of a sample, row and pixel."""

    operand: Operand
    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class LayerDescriptor:
    """Describes the instructions that name it.

    `macs` are nominal, and `dtype` is the type that they are done in. `least_bytes` is the DRAM
    traffic that no schedule avoids: weights, and the segment's inputs and outputs. Layers of one
    `group` run interleaved, and `notes` tell what the compiler chose for the layer, and why.
    """

    nodes: tuple[str, ...] = ()
    kind: str = ""
    macs: int = 0
    dtype: DType = DType.I8
    least_bytes: int = 0
    group: int = 0
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Header:
    """All of a program but its code: the content or size of each DRAM region, and descriptors."""

    name: str
    inputs: tuple[Placement, ...] = ()
    outputs: tuple[Placement, ...] = ()
    input_bytes: int = 0
    output_bytes: int = 0
    arena_bytes: int = 0
    layers: tuple[LayerDescriptor, ...] = (LayerDescriptor(),)
    constants: bytes = b""


@dataclass(frozen=True)
class Program:
    header: Header
    cores: tuple[tuple[Item, ...], ...]  # at most as many as the target has
