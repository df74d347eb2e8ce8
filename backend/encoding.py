"""Bundles to bytes and back.

A bundle holds its count of extensions, a list of instructions and an optional scalar, then zeros.
Its length is the least number of DRAM beats in which any instruction but a vector program fits.
A longer one runs on into extension bundles of the same length. Plug-ins change no length: their
instructions share the last opcode, which their own follows.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import inf

from .. import plugins
from ..dialects.npu import (
    INSTRUCTION_OPS,
    INSTRUCTIONS,
    PLUG_IN_INSTRUCTIONS,
    SCALARS,
    SLOTS,
    Bundle,
    Instruction,
    Item,
    LayerDescriptor,
    Scalar,
    as_bundle,
)
from ..dialects.npu.instructions import remembered
from ..dialects.npu.ops import PLUG_IN_OPCODE_BITS
from ..errors import Error
from ..progress import track_long
from ..targets import Target
from ..targets.cost import ceil_div, round_up
from . import codecs, format1
from .codecs import Codec, FieldError, Packed, Reader
from .container import FORMAT_VERSION
from .messages import describe

EMPTY_BITS = 3  # no extensions, no slots, no scalar
EXTENSION_BITS = 15
OPCODE_BITS = codecs.tag_width(len(INSTRUCTIONS))
ESCAPE = (1 << OPCODE_BITS) - 1


class MissingPlugIn(Error):
    """The code may be whole, and yet not decode here."""


def _instruction_codec(kinds: Sequence[type[Instruction]], target: Target) -> Codec:
    built_in = codecs.union(kinds, target)

    def pack(instruction: Instruction) -> Packed:
        if type(instruction) not in INSTRUCTION_OPS:
            raise FieldError("it was not given to `npu.define_instruction`")
        if instruction.OPCODE is None:
            return built_in.pack(instruction)
        opcodes = ESCAPE | instruction.OPCODE << OPCODE_BITS, OPCODE_BITS + PLUG_IN_OPCODE_BITS
        return _concatenated(opcodes, codecs.record(type(instruction), target).pack(instruction))

    def unpack(reader: Reader) -> Instruction:
        if reader.bits & ESCAPE != ESCAPE:
            return format1.upgraded(built_in.unpack(reader))
        opcode = reader.take(OPCODE_BITS + PLUG_IN_OPCODE_BITS) >> OPCODE_BITS
        if opcode not in PLUG_IN_INSTRUCTIONS:
            try:
                plugins.load_all()
            except Error as error:
                raise MissingPlugIn(str(error)) from None
        if opcode not in PLUG_IN_INSTRUCTIONS:
            raise MissingPlugIn(
                f"the loadable needs a plug-in for the instruction with opcode {opcode:#06x}; "
                "install the one that it was compiled with"
            )
        return codecs.record(PLUG_IN_INSTRUCTIONS[opcode], target).unpack(reader)

    return built_in._replace(pack=pack, unpack=unpack)


class Encoding:
    """The instruction format of one target. That of an earlier `version` only decodes."""

    def __init__(self, target: Target, version: int = FORMAT_VERSION):
        kinds = format1.INSTRUCTIONS if version == 1 else INSTRUCTIONS
        self.instruction = _instruction_codec(kinds, target)
        # Bundling and rolling ask for an instruction's bits before they are written.
        self._packed = remembered(self.instruction.pack)
        slot = self.instruction._replace(pack=self._packed)
        self.slots = codecs.listed(slot, len(set(SLOTS.values())))
        self.scalar = codecs.optional(codecs.union(SCALARS, target), None)
        self.extensions = codecs.optional(codecs.integer(EXTENSION_BITS), 0)
        self.buffer_bytes = target.fetch.buffer_bytes
        widths = (codecs.record(kind, target).widest for kind in kinds)
        bits = EMPTY_BITS + 1 + OPCODE_BITS + int(max(width for width in widths if width < inf))
        self.bundle_bytes = round_up(ceil_div(bits, 8), target.dram.beat_bytes)
        self._target_name = target.name

    def bits(self, part: Instruction | Scalar, layers: Sequence[LayerDescriptor] = ()) -> int:
        """What a part adds to an empty bundle. `layers` give names to a refusal."""
        try:
            if isinstance(part, Instruction):
                return self._packed(part)[1] + 1
            return self.scalar.pack(part)[1] - 1
        except FieldError as error:
            raise self._refusal([part], layers, error) from None

    def length(self, bits: int) -> int:
        """How many bundle lengths it takes to hold parts that add this many bits."""
        room = 8 * self.bundle_bytes - EMPTY_BITS
        return 1 if bits <= room else 1 + ceil_div(bits + EXTENSION_BITS - room, room + EMPTY_BITS)

    def encoded_bytes(self, bundle: Bundle) -> int:
        return self.length(sum(map(self.bits, bundle.parts))) * self.bundle_bytes

    def encode(self, bundle: Bundle, layers: Sequence[LayerDescriptor] = ()) -> bytes:
        try:
            content = _concatenated(self.slots.pack(bundle.slots), self.scalar.pack(bundle.scalar))
            length = self.length(content[1] + 1 - EMPTY_BITS)
            self._check(bundle, length)
        except FieldError as error:
            for part in bundle.parts:
                self.bits(part, layers)  # so that the refusal names only the part at fault
            raise self._refusal(bundle.parts, layers, error) from None
        bits, _ = _concatenated(self.extensions.pack(length - 1), content)
        return bits.to_bytes(length * self.bundle_bytes, "little")

    def decode(self, code: bytes, start: int) -> tuple[Bundle, int]:
        """The bundle at `start`, and where the next begins."""
        first = Reader(int.from_bytes(code[start : start + 2], "little"), 16)
        length = 1 + self.extensions.unpack(first)
        stop = start + length * self.bundle_bytes
        if stop > min(len(code), start + self.buffer_bytes):
            raise FieldError("it runs past the end of the code or of the instruction buffer")
        reader = Reader(int.from_bytes(code[start:stop], "little"), 8 * (stop - start))
        self.extensions.unpack(reader)
        room = reader.left + 1 - EMPTY_BITS
        bundle = Bundle(self.slots.unpack(reader), self.scalar.unpack(reader))
        if reader.bits or self.length(room - reader.left) != length:
            raise FieldError("its fields do not match its length")
        self._check(bundle, length)
        return bundle, stop

    def _check(self, bundle: Bundle, length: int) -> None:
        if len({SLOTS[part.engine] for part in bundle.slots}) < len(bundle.slots):
            raise FieldError("two instructions share a slot")
        if length * self.bundle_bytes > self.buffer_bytes:
            room = f"{self.buffer_bytes} bytes"
            raise FieldError(f"it is longer than the instruction buffer ({room})")

    def _refusal(
        self,
        parts: Sequence[Instruction | Scalar],
        layers: Sequence[LayerDescriptor],
        error: FieldError,
    ) -> Error:
        what = " and ".join(describe(part, layers) for part in parts)
        return Error(f"cannot encode {what} for {self._target_name!r}: {error}")


def _concatenated(first: Packed, second: Packed) -> Packed:
    return first[0] | second[0] << first[1], first[1] + second[1]


@lru_cache(maxsize=8)
def encoding_of(target: Target) -> Encoding:
    return Encoding(target)


def bundle_bytes(target: Target) -> int:
    """The one length of the target's bundles."""
    return encoding_of(target).bundle_bytes


def encoded_bytes(item: Item, target: Target) -> int:
    """The bytes of a bundle with its extensions: a multiple of `bundle_bytes`."""
    return encoding_of(target).encoded_bytes(as_bundle(item))


def encode_core(
    items: Sequence[Item], target: Target, layers: Sequence[LayerDescriptor] = ()
) -> bytes:
    """The code of one core. `layers` give names to a refusal."""
    encoding, tracked = encoding_of(target), track_long(items, "Encoding", len(items))
    return b"".join(encoding.encode(as_bundle(item), layers) for item in tracked)


def decode_core(code: bytes, target: Target, version: int = FORMAT_VERSION) -> tuple[Bundle, ...]:
    encoding, start = (
        encoding_of(target) if version == FORMAT_VERSION else Encoding(target, version),
        0,
    )
    bundles: list[Bundle] = []
    places = range(0, len(code), encoding.bundle_bytes)
    for place in track_long(places, "Decoding", len(places)):
        if place < start:
            continue  # an extension
        try:
            bundle, start = encoding.decode(code, place)
        except FieldError as error:
            raise Error(f"bundle {len(bundles)} does not decode: {error}") from None
        bundles.append(bundle)
    return tuple(bundles)
