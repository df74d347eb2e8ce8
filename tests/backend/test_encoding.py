"""The instruction format, and the scalar unit."""

import contextlib
import math
import random
from dataclasses import replace
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin, get_type_hints

import pytest
from machine_programs import EDGE32, acc, act, arena, constants, source, variant, weight

from npuc.backend.encoding import bundle_bytes, decode_core, encode_core, encoded_bytes
from npuc.backend.execution import unrolled
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, Rescale, WriteBack
from npuc.dialects.npu import Add, Bundle, Engine, LayerDescriptor, Loop, Nop, Set, as_bundle
from npuc.dialects.npu.fields import SHARED_RECORDS, AtMost, Bits, In, Only
from npuc.dialects.npu.vector_steps import Opcode, Register, Step
from npuc.dialects.records import record_fields
from npuc.errors import Error
from npuc.targets import load_target

TARGETS = [
    EDGE32,
    load_target("micro8"),
    variant(sram={"activation_bytes": 2 << 20}, events={"count": 1}, dram={"beat_bytes": 4}),
]


def draw(hint, target, rng, integers=None):
    """A value of a declared type, with numbers mostly at the ends of their range."""
    note = integers
    if get_origin(hint) is Annotated:
        hint, note = get_args(hint)
    items = get_args(hint)
    if get_origin(hint) in (Union, UnionType):
        choice = rng.choice(items)
        return None if choice is NoneType else draw(choice, target, rng)
    if get_origin(hint) is tuple:
        most = note.count(target) if isinstance(note, AtMost) else 3
        count = rng.randint(0, most) if items[-1] is Ellipsis else len(items)
        return tuple(draw(items[0], target, rng, integers) for _ in range(count))
    if isinstance(note, In):
        memory = rng.choice(note.memories)
        in_sram = memory in npu.SRAMS
        size = npu.sram_bytes(target, memory) if in_sram else 2**31 - 1
        strides = tuple(
            rng.choice([-size, 3, size]) for _ in range(rng.randint(0, note.max_strides))
        )
        window = rng.choice([None, (0, size), (size - 1, 1)]) if in_sram else None
        return npu.Operand(memory, rng.choice([0, size - 1]), strides, window, rng.choice([0, 63]))
    if isinstance(note, Only):
        return rng.choice(note.dtypes)
    if hint is int:
        span = 1 << note.bits(target)
        return rng.choice([0, span - 1, rng.randrange(span)]) - span // 2 * note.signed
    if hint in (float, bool) or issubclass(hint, Enum):
        return rng.choice(
            {float: [0.375, -math.inf, 2.0**-140], bool: [False, True]}.get(hint) or list(hint)
        )
    hints = get_type_hints(hint, include_extras=True)
    own = SHARED_RECORDS.get(hint, Bits(32, signed=True))
    return hint(**{f.name: draw(hints[f.name], target, rng, own) for f in record_fields(hint)})


@pytest.mark.parametrize("target", TARGETS, ids=range(3))
def test_every_instruction_survives_and_fits_one_bundle(target):
    rng = random.Random(0)
    items = [
        draw(kind, target, rng) for kind in (*npu.INSTRUCTIONS, *npu.SCALARS) for _ in range(20)
    ]
    code = encode_core(items, target)
    assert decode_core(code, target) == tuple(map(as_bundle, items))
    assert len(code) == sum(encoded_bytes(item, target) for item in items)
    lengths = {encoded_bytes(item, target) for item in items if not isinstance(item, npu.Vector)}
    assert lengths == {bundle_bytes(target)}
    assert bundle_bytes(target) % target.dram.beat_bytes == 0


def test_the_bits_of_a_bundle():
    bundle = Bundle((Nop(Engine.MAC, wait=(5,)),), Set(3, -2))
    fields = [
        (0, 1),  # no extensions
        *[(1, 1), (0, 4), (2, 3)],  # a slot: nop, on mac
        *[(1, 1), (5, 5), (0, 1), (0, 1), (0, 1)],  # one wait, no signal, layer 0
        (0, 1),  # no more slots
        *[(1, 1), (0, 2), (3, 6), (0, 1), (0xFFFE, 16)],  # a scalar: set, r3, the short form of -2
    ]
    bits = "".join(f"{value:0{width}b}" for value, width in reversed(fields))
    assert encode_core([bundle], EDGE32) == int(bits, 2).to_bytes(96, "little")


def test_a_product_its_drain_and_a_load_share_a_bundle():
    ring, extent = act(64, 1792, 32, window=(0, 7168)), (2, 56, 32)
    steps = WriteBack(zero_point=-128, clamp=(-128.0, 127.0))
    slots = (
        npu.LoadWeight(constants(3_000_000), weight(8192), (9216,), wait=(1,), signal=(2,)),
        npu.Conv(ring, weight(), acc(), extent, (2, 56), 32, wait=(3, 4), signal=(5,), layer=50),
        npu.Drain(acc(8192), weight(4096), ring, extent, steps, wait=(5,), signal=(3, 6), layer=49),
    )
    assert encoded_bytes(Bundle(slots), EDGE32) == 96


def vector(steps):
    splat = Step(Opcode.SPLAT, (Register(0),), value=-0.0)
    return npu.Vector((), (), act(0, 1, 1, 1), DType.I8, (1, 1, 1), (1, 1, 1), (splat,) * steps)


def test_a_vector_program_runs_on_into_extensions():
    items = [Bundle((vector(steps),), Add(1, 1)) for steps in range(1, 60)]
    code = encode_core(items, EDGE32)
    assert len(code) == sum(encoded_bytes(item, EDGE32) for item in items) > 96 * len(items)
    decoded = decode_core(code, EDGE32)
    assert decoded == tuple(items)
    assert math.copysign(1, decoded[0].slots[0].steps[0].value) == -1


LOAD = npu.LoadAct(source(), act(), (64,), layer=1)
DRAIN = npu.Drain(acc(), weight(), act(0, 1, 1), (1, 1, 1), layer=1)


@pytest.mark.parametrize(
    ("cause", "item"),
    [
        (r"shape: 262144 is not in 0\.\.262143", replace(LOAD, shape=(1 << 18,))),
        ("destination: address: -1 is not in", replace(LOAD, destination=act(-1))),
        ("wait: 4 are too many", replace(LOAD, wait=(0, 1, 2, 3))),
        ("signal: 3 are too many", replace(LOAD, signal=(0, 1, 2))),
        ("wait: 32 is not in", replace(LOAD, wait=(32,))),
        ("arena must be one of act", replace(LOAD, destination=arena())),
        ("window: .* must be left out", replace(LOAD, source=source(window=(0, 64)))),
        ("window: .* 0 is not in 1", replace(LOAD, destination=act(window=(0, 0)))),
        ("zero_point: 128 is not in", replace(DRAIN, write_back=WriteBack(zero_point=128))),
        ("dtype: i32 must be one of i8, f16", replace(DRAIN, dtype=DType.I32)),
        ("beyond float32", replace(DRAIN, write_back=WriteBack(Rescale(1e39)))),
        ("share a slot", Bundle((LOAD, LOAD))),
        ("longer than the instruction buffer", replace(vector(2000), layer=1)),
    ],
)
def test_what_does_not_fit_is_refused_by_its_layer(cause, item):
    with pytest.raises(Error, match=f"of layer 'stem'.*{cause}"):
        encode_core([item], EDGE32, [LayerDescriptor(), LayerDescriptor(("stem",))])


def test_any_bytes_decode_or_are_refused():
    rng = random.Random(0)
    code = encode_core([draw(kind, EDGE32, rng) for kind in npu.INSTRUCTIONS], EDGE32)
    decoded = 0
    for bit in rng.sample(range(8 * len(code)), 600):
        flipped = (int.from_bytes(code, "little") ^ 1 << bit).to_bytes(len(code), "little")
        with contextlib.suppress(Error):
            bundles = decode_core(flipped, EDGE32)
            decoded += 1
            assert encode_core(bundles, EDGE32) == flipped or "nan" in repr(bundles)
    assert 0 < decoded < 600
    with pytest.raises(Error, match="past the end"):
        decode_core(code[:-1], EDGE32)


def test_registers_take_effect_after_their_bundle_and_wrap_in_windows():
    load = npu.LoadAct(source(100, register=1), act(32, window=(32, 96), register=2), (32,))
    items = [Set(1, 7), Set(0, 9), Loop(3, 2), Bundle((load,), Add(1, -2)), Add(2, 64), load]
    issued = [(index, slot) for index, bundle in unrolled(items) for slot in bundle.slots]
    found = [(index, slot.source, slot.destination.address) for index, slot in issued]
    assert found == [
        (3, source(107), 32),
        (3, source(105), 96),
        (3, source(103), 64),
        (5, source(101), 32),
    ]


@pytest.mark.parametrize(
    ("cause", "items"),
    [
        ("do not nest", [Loop(2, 2), Loop(2, 1), LOAD]),
        ("bundles that exist", [Loop(2, 2), LOAD]),
        ("at least once", [Loop(0, 1), LOAD]),
        ("the limit is", [Loop(16_000_000, 1), LOAD]),
    ],
)
def test_malformed_loops(cause, items):
    with pytest.raises(Error, match=cause):
        next(unrolled(items))


def test_values_that_recur_are_told_apart_by_their_last_bit():
    """The programs are equal in Python, and all their bits but the sign of a zero are too."""

    def splat(value):
        steps = (Step(Opcode.END),) * 4 + (Step(Opcode.SPLAT, value=value),)
        return npu.Vector((), (), act(), DType.I8, (1, 1, 1), (1, 1, 1), steps)

    values = [0.0, -0.0, -0.0, 0.0]
    bundles = decode_core(encode_core(list(map(splat, values)), EDGE32), EDGE32)
    assert [str(bundle.slots[0].steps[-1].value) for bundle in bundles] == list(map(str, values))
