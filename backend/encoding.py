"""Bundles to bytes and back.

A bundle holds its count of extensions, a list of instructions and an optional scalar, then zeros.
Its length is the least number of DRAM beats in which any instruction but a vector program fits.
A longer one runs on into extension bundles of the same length.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import inf

from ..dialects.npu import (
    INSTRUCTIONS,
    SCALARS,
    SLOTS,
    Bundle,
    Instruction,
    Item,
    Layer,
    Scalar,
    as_bundle,
)
from ..errors import Error
from ..targets import Target
from ..targets.cost import ceil_div, round_up
from . import codecs
from .codecs import FieldError, Packed, Reader
from .messages import describe

FRAME_BITS = 4  # around a lone instruction: no extensions, a slot, no further slot, no scalar


class Encoding:
    """The instruction format of one target."""

    def __init__(self, target: Target):
        self.instruction = codecs.union(INSTRUCTIONS, target)
        self.slots = codecs.listed(self.instruction, len(set(SLOTS.values())))
        self.scalar = codecs.optional(codecs.union(SCALARS, target), None)
        self.extensions = codecs.optional(codecs.integer(15), 0)
        self.buffer_bytes = target.fetch.buffer_bytes
        fixed = [kind for kind in INSTRUCTIONS if codecs.codec_for(kind, target).widest < inf]
        bits = int(codecs.union(fixed, target).widest) + FRAME_BITS
        self.bundle_bytes = round_up(ceil_div(bits, 8), target.dram.beat_bytes)
        self.slot_bits = lru_cache(maxsize=1 << 15)(self._slot_bits)

    def _slot_bits(self, instruction: Instruction) -> int:
        return 1 + self.instruction.pack(instruction)[1]

    def length(self, content_bits: int) -> int:
        """How many bundle lengths slots and a scalar of this many bits take."""
        room = 8 * self.bundle_bytes
        if content_bits < room:
            return 1
        return ceil_div(content_bits + int(self.extensions.widest), room)

    def content_bits(self, slots: Iterable[Instruction], scalar: Scalar | None) -> int:
        return sum(map(self.slot_bits, slots)) + 1 + self.scalar.pack(scalar)[1]

    def encode(self, bundle: Bundle) -> bytes:
        content, width = _concatenated(
            self.slots.pack(bundle.slots), self.scalar.pack(bundle.scalar)
        )
        length = self.length(width)
        self._check(bundle, length)
        bits, _ = _concatenated(self.extensions.pack(length - 1), (content, width))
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
        room = reader.left
        bundle = Bundle(self.slots.unpack(reader), self.scalar.unpack(reader))
        if reader.bits or self.length(room - reader.left) != length:
            raise FieldError("its fields do not match its length")
        self._check(bundle, length)
        return bundle, stop

    def _check(self, bundle: Bundle, length: int) -> None:
        if len({SLOTS[part.engine] for part in bundle.slots}) < len(bundle.slots):
            raise FieldError("two instructions share a slot")
        if length * self.bundle_bytes > self.buffer_bytes:
            raise FieldError(
                f"it is longer than the instruction buffer ({self.buffer_bytes} bytes)"
            )


def _concatenated(first: Packed, second: Packed) -> Packed:
    return first[0] | second[0] << first[1], first[1] + second[1]


@lru_cache(maxsize=8)
def encoding_of(target: Target) -> Encoding:
    return Encoding(target)


def bundle_bytes(target: Target) -> int:
    """The one length of the target's bundles."""
    return encoding_of(target).bundle_bytes


def encoded_bytes(item: Item, target: Target, layers: Sequence[Layer] = ()) -> int:
    """The bytes of a bundle with its extensions: a multiple of `bundle_bytes`."""
    encoding, bundle = encoding_of(target), as_bundle(item)
    try:
        bits = encoding.content_bits(bundle.slots, bundle.scalar)
    except FieldError as error:
        raise _refusal(bundle, target, layers, error) from None
    return encoding.length(bits) * encoding.bundle_bytes


def encode_core(items: Iterable[Item], target: Target, layers: Sequence[Layer] = ()) -> bytes:
    """The code of one core. `layers` give names to a refusal."""
    encoding, code = encoding_of(target), bytearray()
    for bundle in map(as_bundle, items):
        try:
            code += encoding.encode(bundle)
        except FieldError as error:
            raise _refusal(bundle, target, layers, error) from None
    return bytes(code)


def decode_core(code: bytes, target: Target) -> tuple[Bundle, ...]:
    encoding, start = encoding_of(target), 0
    bundles: list[Bundle] = []
    while start < len(code):
        try:
            bundle, start = encoding.decode(code, start)
        except FieldError as error:
            raise Error(f"bundle {len(bundles)} does not decode: {error}") from None
        bundles.append(bundle)
    return tuple(bundles)


def _refusal(bundle: Bundle, target: Target, layers: Sequence[Layer], error: FieldError) -> Error:
    culprits = bundle.slots
    for instruction in bundle.slots:
        try:
            encoding_of(target).instruction.pack(instruction)
        except FieldError:
            culprits = (instruction,)
            break
    what = " and ".join(describe(part, layers) for part in culprits) or "a scalar"
    return Error(f"cannot encode {what} for {target.name!r}: {error}")
