"""Random instructions for the vector and pool engines, each with the bytes that it starts from."""

from math import prod
from typing import NamedTuple

import numpy as np

from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import ELEMENTWISE, ON_INTEGERS, Primitive, arity, total_type
from npuc.dialects.npu.vector_check import check_vector, exceeded_limit
from npuc.dialects.npu.vector_steps import (
    IDENTITIES,
    File,
    Opcode,
    Register,
    Step,
    accumulator_lanes,
    pitch,
    registers_for,
    usable_registers,
)
from npuc.dialects.windows import PoolKind, Window

DTYPES = list(DType)
FLOATS, INTEGERS = [DType.F16, DType.F32], [DType.I8, DType.I16, DType.I32]
SPECIAL = [0, 1, 2, 3, 0.5, 1.5, 2.5, 4, 9, 127.5, 128.5, 256, 65504, 65520, 2**31, np.inf, np.nan]
SPECIAL += [2.0**-power for power in (12, 14, 24, 25, 126, 149)] + [np.pi, 88.72284, 3.4028235e38]
WINDOW_UNIT = 128


class DoesNotFit(Exception):
    pass


def values(rng, count, dtype, wild=0.3):
    """Ordinary numbers, and so `wild` a share of special ones, their neighbours and random bits."""
    bits = f"u{dtype.bytes}"
    if dtype.is_integer:
        ordinary = rng.integers(-128, 128, count) << rng.integers(0, 8 * dtype.bytes - 7, count)
        ordinary >>= rng.integers(0, 3, count)
        limits = np.iinfo(dtype.numpy)
        special = rng.choice([0, 1, -1, limits.min, limits.max], count)
    else:
        ordinary = rng.normal(size=count) * 2.0 ** rng.integers(-4, 6, count)
        special = rng.choice(SPECIAL, count) * rng.choice([-1, 1], count)
    with np.errstate(over="ignore"):
        ordinary, special = (x.astype(dtype.numpy).view(bits) for x in (ordinary, special))
    near = special + rng.integers(-2, 3, count).astype(bits)
    kinds = [ordinary, special, near, rng.integers(0, 256**dtype.bytes, count).astype(bits)]
    return np.choose(rng.choice(4, count, p=[1 - wild, *[wild / 3] * 3]), kinds).view(dtype.numpy)


class Scene:
    """Hands out parts of `size` bytes of activation SRAM, and keeps what they should hold."""

    def __init__(self, rng, target, size=8192):
        self.rng, self.target, self.used = rng, target, 0
        self.act = rng.integers(0, 256, size, np.uint8)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def constant(self, wild=0.1):
        return float(values(self.rng, 1, DType.F32, wild)[0])

    def operand(self, counts, run, dtype=DType.I8, still=(), wild=0.05):
        """Runs that do not overlap. Their axes lie in any order, and the `still` ones repeat."""
        strides, span, first, item = [0] * len(counts), run, 0, dtype.bytes
        order = list(range(len(counts)))[::-1]
        for axis in self.rng.permutation(order) if self.chance(0.15) else order:
            if axis not in still:
                strides[axis] = span + item * self.pick([0, 0, 0, 1, 3])
                span = strides[axis] * counts[axis]
                if self.chance(0.07):
                    first, strides[axis] = first + span - strides[axis], -strides[axis]
        start, window = self.used + self.number(0, 9), None
        if self.chance(0.15):
            start = -(-self.used // WINDOW_UNIT) * WINDOW_UNIT
            span = -(-span // WINDOW_UNIT) * WINDOW_UNIT
            window, first = (start, span), item * self.number(0, span // item - 1)
        self.used = start + span
        if self.used > len(self.act):
            raise DoesNotFit
        data = values(self.rng, -(-span // item), dtype, wild).view(np.uint8)
        self.act[start : self.used] = data[:span]
        return npu.Operand(npu.Memory.ACT, start + first, tuple(strides), window)

    def tables(self):
        return npu.Operand(npu.Memory.WEIGHT, self.number(0, 500))


def _copy_shape(scene):
    counts = [scene.pick([1, 2, 3, 5]) for _ in range(scene.number(0, 3))]
    return counts, scene.pick([1, 2, 3, 16, 31, 32, 33, 40, 64, 100])


def move(scene):
    counts, run = _copy_shape(scene)
    still = [axis for axis in range(len(counts)) if scene.chance(0.15)]
    source = scene.operand(counts, run, still=still)
    return npu.Move(source, scene.operand(counts, run), (*counts, run))


def lookup(scene):
    copy = move(scene)
    return npu.Lookup(copy.source, copy.destination, scene.tables(), copy.shape)


def fill(scene):
    (counts, run), dtype = _copy_shape(scene), scene.pick(DTYPES)
    run *= dtype.bytes
    return npu.Fill(scene.operand(counts, run), (*counts, run), scene.constant(0.3), dtype)


def pool(scene):
    def pair(low, high):
        return scene.number(low, high), scene.number(low, high)

    def feature_map(rows, columns, dtype):
        run = channels * dtype.bytes
        if run % depth == 0 and scene.chance(0.5):
            return scene.operand((rows, columns, run // depth), depth, dtype, wild=0.02)
        return scene.operand((rows, columns), run, dtype, wild=0.02)

    depth, kind = scene.target.array.depth, scene.pick(list(PoolKind))
    source, dtype = (scene.pick([DType.I8, DType.I8, DType.F16, *DTYPES]) for _ in range(2))
    channels = scene.pick([1, 3, 16, 20, 32, 40, 64, depth, 3 * depth])
    extent, size = pair(1, 5), pair(1, 3)
    window = Window(pair(1, 3), pair(1, 2), pair(1, 2), pair(0, 2))
    if source is DType.I32 and kind is not PoolKind.MAX:
        window = Window((1, 1), window.stride)  # a total has 32 bits
    scale = np.float32(scene.pick([1, 0.5, -0.25, scene.rng.random() / 4, 3e-37, 1e6]))
    rescale = Rescale(float(scale), scene.number(-128, 127) * source.is_integer)
    maps = feature_map(*extent, source), feature_map(*size, dtype)
    rule = kind, window, source, dtype, rescale, scene.number(-128, 127)
    return npu.Pool(*maps, (*extent, channels), size, *rule)


class Value(NamedTuple):
    register: Register
    dtype: DType
    cells: range
    depth: int  # of the loops in which it may be overwritten


class _Program:
    """Grows a sound program step by step. Most steps take the latest value, so that it shows."""

    def __init__(self, scene):
        self.scene, self.block, room = scene, [1, 1, 1], scene.pick([32, 32, 16, 8])
        self.shape = [scene.pick([1, 1, 2, 3]), scene.pick([1, 2, 3, 7]), 1]
        self.shape[2] = scene.pick([1, 2, 5, 10, 16, 21, 32, 43, 70])
        for axis in (2, 1, 0):
            if scene.chance(0.85):
                self.block[axis] = min(self.shape[axis], room)
                room = room // self.block[axis] if self.block[axis] == self.shape[axis] else 1
        self.lanes = prod(self.block)
        self.turns = [-(-n // size) for n, size in zip(self.shape, self.block, strict=True)]
        self.steps, self.loops, self.live, self.inputs, self.slots = [], [], [], [], 0

    def emit(self, opcode, *registers, **fields):
        self.steps.append(Step(opcode, registers, **fields))

    def name(self, file):
        return Register(self.scene.pick(usable_registers(self.scene.target, file)))

    def new(self, dtype, single=None, indexed=False):
        """It may take the place of this loop's values, the step's own operands among them."""
        scene, depth = self.scene, len(self.loops)
        single = scene.chance(0.1) if single is None else single
        width = 1 if single else registers_for(self.lanes, dtype)
        size = pitch(width) * (self.turns[self.loops[-1]] if indexed else 1)
        taken = {c for x in self.live if x.depth < depth or indexed for c in x.cells}
        taken |= self.touched if indexed else set()
        firsts = range(
            0, len(usable_registers(scene.target, File.VECTOR)) - size + 1, min(width, 2)
        )
        free = [first for first in firsts if taken.isdisjoint(range(first, first + size))]
        if not free:
            raise DoesNotFit
        first = scene.pick(free[: scene.pick([2, 6, None])])
        cells = range(first, first + size)
        self.touched |= set(cells)
        self.live = [x for x in self.live if not set(x.cells) & set(cells)]
        self.live.append(Value(Register(first, indexed, single), dtype, cells, depth - indexed))
        return self.live[-1].register

    def latest(self):
        if not self.live or (self.live[-1].register.indexed and not self.sweeping):
            self.load()
        return self.live[-1]

    def other(self, dtypes):
        usable = [x for x in self.live if self.sweeping or not x.register.indexed]
        return self.scene.pick([x for x in usable if x.dtype in dtypes] or [None])

    def stream(self, dtype, still):
        return self.scene.operand(self.shape, dtype.bytes, dtype, still)

    def load(self):
        scene, dtype = self.scene, self.scene.pick([*DTYPES, DType.F16, DType.F32])
        closed = [a for a in range(3) if a not in self.loops and self.turns[a] > 1]
        still = [a for a in range(3) if a in closed or scene.chance(0.15)]
        self.inputs.append((self.stream(dtype, still), dtype))
        self.emit(Opcode.LOAD, self.new(dtype), Register(len(self.inputs) - 1))

    def convert(self, dtype=None, **how):
        scene, x = self.scene, self.latest()
        dtype, factor = dtype or scene.pick(DTYPES), self.other(FLOATS)
        zero_points = scene.number(-128, 127) * (x.dtype in INTEGERS[:2]), scene.number(-9, 9)
        fields = {"dtype": dtype, "source": x.dtype, "zero_points": zero_points}
        if factor and scene.chance(0.4):
            registers = self.new(dtype, **how), x.register, factor.register
            self.emit(Opcode.SCALE, *registers, factor=factor.dtype, **fields)
        else:
            value = scene.pick([1.0, scene.constant(), scene.constant()])
            self.emit(Opcode.CONVERT, self.new(dtype, **how), x.register, value=value, **fields)

    def compute(self):
        scene, x = self.scene, self.latest()
        dtype = scene.pick([x.dtype, x.dtype, *(INTEGERS if x.dtype.is_integer else FLOATS)])
        primitive = scene.pick(list(ON_INTEGERS if dtype.is_integer else ELEMENTWISE))
        if primitive is Primitive.DISTANCE and {dtype, x.dtype} != {DType.I8}:
            primitive = Primitive.ADD
        fields = {"primitive": primitive, "dtype": dtype, "source": x.dtype}
        if arity(primitive) == 2 and scene.chance(0.35):
            self.emit(Opcode.SET, scalar := self.name(File.SCALAR), value=scene.constant())
            self.emit(Opcode.SCALAR, self.new(dtype), x.register, scalar, **fields)
            return
        sources = [
            x.register,
            *(self.other([x.dtype]).register for _ in range(arity(primitive) - 1)),
        ]
        sources = [sources[i] for i in scene.rng.permutation(len(sources))]
        self.emit(Opcode.COMPUTE, self.new(dtype), *sources, **fields)

    def splat(self):
        dtype = self.scene.pick(DTYPES)
        self.emit(Opcode.SPLAT, self.new(dtype), dtype=dtype, value=self.scene.constant())

    def look_up(self):
        if self.latest().dtype is not DType.I8:
            self.convert(DType.I8)
        source, table = self.live[-1].register, Register(self.scene.number(0, 1))
        self.emit(Opcode.LOOKUP, self.new(DType.I8), source, table)

    def spill(self):
        x = self.latest()
        slot, self.slots = Register(self.slots, single=x.register.single), self.slots + 4
        self.emit(Opcode.SPILL, slot, x.register, dtype=x.dtype)
        self.emit(Opcode.RELOAD, self.new(x.dtype, slot.single), slot, dtype=x.dtype)

    def work(self, most):
        kinds = [self.compute] * 9 + [self.convert] * 3 + [self.load] * 2
        for _ in range(self.scene.number(0, most)):
            self.scene.pick([*kinds, self.splat, self.look_up, self.spill])()

    def open(self, axis, sweeping=False):
        self.emit(Opcode.FOR, Register(axis))
        self.loops.append(axis)
        self.touched, self.sweeping = set(), sweeping

    def close(self):
        self.emit(Opcode.END)
        self.loops.pop()
        self.live, self.sweeping = [x for x in self.live if x.depth <= len(self.loops)], False

    def reduce(self, axis):
        """Perhaps a sweep that leaves its values in indexed registers, and one that sums."""
        scene, total = self.scene, self.name(File.ACCUMULATOR)
        if scene.chance(0.5):
            self.open(axis, sweeping=True)
            self.load()
            self.convert(indexed=True)
            self.close()
        primitive, start = scene.pick([Primitive.ADD, *IDENTITIES]), len(self.steps)
        self.open(axis, sweeping=True)
        if not (self.live and self.live[-1].register.indexed):
            self.load()
        self.work(2)
        x = self.live[-1]
        dtype = total_type(primitive, x.dtype)
        fits = self.lanes <= accumulator_lanes(dtype)
        if not fits and self.block[axis] != self.lanes:
            raise DoesNotFit
        self.steps.insert(start, Step(Opcode.START, (total,), dtype=dtype, value=scene.constant()))
        self.emit(
            Opcode.ACCUMULATE, total, x.register, primitive=primitive, dtype=dtype, source=x.dtype
        )
        self.close()
        if scene.chance(0.7):
            self.emit(Opcode.FOLD, total, total, primitive=primitive, dtype=dtype)
        self.emit(Opcode.READ, self.new(dtype, not fits or scene.chance(0.4)), total, dtype=dtype)

    def build(self):
        scene, self.touched, self.sweeping = self.scene, set(), False
        axes = [int(a) for a in scene.rng.permutation(3) if self.turns[a] > 1 or scene.chance(0.3)]
        swept = axes.pop() if axes and scene.chance(0.5) else None
        for axis in axes:
            self.work(1)
            self.open(axis)
        if swept is not None:
            self.reduce(swept)
            self.work(2)
        if swept is None or scene.chance(0.5):
            if swept is not None:
                self.open(swept, sweeping=True)
            if scene.chance(0.5):
                self.load()
            self.work(4)
        x = self.latest()
        self.emit(Opcode.STORE, x.register)
        still = [
            a
            for a in range(3)
            if (a not in self.loops if self.turns[a] > 1 else scene.chance(0.15))
        ]
        while self.loops:
            self.close()
        return npu.Vector(
            inputs=tuple(operand for operand, _ in self.inputs),
            input_dtypes=tuple(dtype for _, dtype in self.inputs),
            output=self.stream(x.dtype, still),
            dtype=x.dtype,
            shape=tuple(self.shape),
            block=tuple(self.block),
            steps=tuple(self.steps),
            spill_area=scene.operand((), 32 * self.slots) if self.slots else None,
            spill_bytes=32 * self.slots,
            tables=scene.tables() if any(s.opcode is Opcode.LOOKUP for s in self.steps) else None,
        )


def vector(scene):
    instruction = _Program(scene).build()
    check_vector(instruction, scene.target)
    if exceeded_limit(instruction, scene.target):
        raise DoesNotFit
    return instruction


def random_case(rng, target, make):
    """An instruction from `make`, and the first bytes of activation SRAM."""
    while True:
        scene = Scene(rng, target)
        try:
            return make(scene), scene.act[: scene.used]
        except DoesNotFit:
            continue
