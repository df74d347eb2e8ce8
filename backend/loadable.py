"""A compiled model: all that a device needs to run it, and nothing about where it is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from ..dialects.manifest import (
    FixedInput,
    HostNode,
    HostStep,
    ImageFormat,
    Manifest,
    NpuStep,
    Port,
    Signature,
    State,
)
from ..dialects.module import manifest_of, set_manifest, set_target, target_of
from ..dialects.npu import (
    FINAL,
    Header,
    LayerDescriptor,
    Operand,
    Placement,
    Program,
    ProgramOp,
    programs,
)
from ..dialects.npu.sections import Section, add_sections, sections_of
from ..errors import Error
from ..files import read_bytes, write_atomically
from ..targets import Target
from . import container
from .descriptors import check_descriptors
from .encoding import MissingPlugIn, decode_core, encode_core


@dataclass(frozen=True)
class Contents:
    """What the file holds."""

    target: Target
    manifest: Manifest
    headers: tuple[Header, ...]
    code: tuple[tuple[bytes, ...], ...]
    sections: tuple[Section, ...]


# The file's own spellings. They stay as they are, whatever the classes and their fields are called.
KEYS: container.Keys = {
    Contents: ("", "target manifest headers code sections"),
    Manifest: ("", "inputs outputs steps batch image states? fixed?"),
    State: ("", "input output"),
    FixedInput: ("", "tensor content"),
    Signature: ("", "name shape dtype"),
    NpuStep: ("NpuStep", "segment inputs outputs"),
    Port: ("", "tensor split axes scale offset axis saturation"),
    HostStep: ("HostStep", "inputs outputs nodes model batch"),
    HostNode: ("", "node op_type reason"),
    ImageFormat: ("", "mean std bgr"),
    Header: ("", "name inputs outputs input_bytes output_bytes arena_bytes layers constants"),
    Placement: ("", "operand shape dtype"),
    Operand: ("", "memory address strides window register"),
    LayerDescriptor: ("", "nodes kind macs dtype least_bytes group notes"),
    Section: ("", "name content"),
}


@dataclass(frozen=True, repr=False)
class Loadable:
    """`code[i][c]` is what core `c` runs of the program that `headers[i]` describes.

    `programs` are always decoded from `code`. `sections` carry data for tools, not for the device.
    """

    target: Target
    manifest: Manifest
    headers: tuple[Header, ...]
    code: tuple[tuple[bytes, ...], ...]
    sections: dict[str, bytes] = field(default_factory=dict[str, bytes])
    programs: tuple[Program, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        check_descriptors(self.target, self.manifest, self.headers, self.code)
        decoded = tuple(
            Program(header, tuple(decode_core(core, self.target) for core in cores))
            for header, cores in zip(self.headers, self.code, strict=True)
        )
        object.__setattr__(self, "programs", decoded)

    def __repr__(self) -> str:
        return f"<Loadable for {self.target.name!r}, with {len(self.programs)} NPU segment(s)>"

    @classmethod
    def from_programs(
        cls,
        target: Target,
        programs: Sequence[Program],
        manifest: Manifest | None = None,
        sections: Mapping[str, bytes] | None = None,
    ) -> Self:
        """Without a manifest, the programs' tensors are the model's: `input0`, `output0`, ..."""
        headers = tuple(program.header for program in programs)
        code = tuple(
            tuple(encode_core(core, target, program.header.layers) for core in program.cores)
            for program in programs
        )
        manifest = manifest or default_manifest(headers)
        return cls(target, manifest, headers, code, dict(sections or {}))

    @classmethod
    def from_module(cls, module: ModuleOp) -> Self:
        for op in module.ops:
            if not isinstance(op, ProgramOp):
                raise Error(f"cannot encode {op.name}; lower the module to npu.program ops first")
        segments = [op.program for op in programs(module)]
        sections = sections_of(module)
        return cls.from_programs(target_of(module), segments, manifest_of(module), sections)

    def to_module(self) -> ModuleOp:
        """It is marked final, so that no pass changes its code."""
        module = ModuleOp([ProgramOp.of(program) for program in self.programs], {FINAL: UnitAttr()})
        set_target(module, self.target)
        set_manifest(module, self.manifest)
        add_sections(module, self.sections)
        return module

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        parts = container.unpack(data, Contents, KEYS)
        sections = {section.name: section.content for section in parts.sections}
        target, code, version = parts.target, parts.code, container.version_of(data)
        try:
            if version < container.FORMAT_VERSION:
                code = tuple(
                    tuple(encode_core(decode_core(core, target, version), target) for core in cores)
                    for cores in code
                )
            return cls(target, parts.manifest, parts.headers, code, sections)
        except MissingPlugIn:
            raise
        except Error as error:
            raise container.damaged(str(error)) from None

    def to_bytes(self) -> bytes:
        sections = tuple(Section(*item) for item in sorted(self.sections.items()))
        parts = Contents(self.target, self.manifest, self.headers, self.code, sections)
        return container.pack(parts, KEYS)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        data = read_bytes(path)
        try:
            return cls.from_bytes(data)
        except Error as error:
            raise Error(f"{path}: {error}") from None

    def save(self, path: str | Path) -> None:
        write_atomically(path, self.to_bytes())


def default_manifest(headers: Sequence[Header]) -> Manifest:
    numbers = {"input": count(), "output": count()}

    def ports(role: str, placements: Sequence[Placement]) -> tuple[Port, ...]:
        return tuple(
            Port(Signature(f"{role}{next(numbers[role])}", tensor.shape, tensor.dtype.numpy.name))
            for tensor in placements
        )

    steps = tuple(
        NpuStep(header.name, ports("input", header.inputs), ports("output", header.outputs))
        for header in headers
    )
    inputs = tuple(port.tensor for step in steps for port in step.inputs)
    return Manifest(inputs, tuple(port.tensor for step in steps for port in step.outputs), steps)
