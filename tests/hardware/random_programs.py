"""Seeded random programs for the RTL, and a count of the features that they cover.

A program is a few scenes. Each loads its operands and works on them, in memory that other scenes
use too, so the compiler's own passes find the events between them.
"""

from collections import Counter
from dataclasses import replace
from math import prod

import numpy as np
import vector_cases
from vector_cases import DoesNotFit, Scene

from npuc.backend.encoding import bundle_bytes, encoding_of
from npuc.backend.execution import operands, with_operands
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, Rescale, WriteBack, pack_multipliers, to_float32
from npuc.dialects.expressions import ELEMENTWISE, Primitive
from npuc.dialects.npu import Engine, Memory, Operand
from npuc.dialects.npu.footprint import reach
from npuc.dialects.npu.loops import Stretch, joined
from npuc.dialects.npu.vector_steps import Opcode
from npuc.dialects.windows import Window
from npuc.errors import Error
from npuc.hardware.support import check_program
from npuc.targets.cost import round_up
from npuc.transforms.npu.bundle import Part, pack, ports_on
from npuc.transforms.npu.compress import compressed
from npuc.transforms.npu.synchronize import _synchronize

INPUT_BYTES = WRITABLE_BYTES = 16384
SCENE_BYTES = 8192
UNIT = 256  # of windows, on any target
ON_OTHER_ENGINES = [getattr(vector_cases, x) for x in ("move", "fill", "lookup", "pool", "vector")]


class Builder(Scene):
    def __init__(self, rng, target):
        super().__init__(rng, target, SCENE_BYTES)
        self.constants = bytearray()

    def stored(self, data):
        address = len(self.constants)
        self.constants += bytes(data) + bytes(-len(data) % self.target.dram.beat_bytes)
        return Operand(Memory.CONSTANTS, address)

    def in_dram(self, memory, counts, run):
        """Dense, or with each run on a beat."""
        beat, strides, span, is_dense = self.target.dram.beat_bytes, [], run, True
        for count in reversed(counts):
            is_dense &= self.chance(0.6)
            strides.insert(0, span if is_dense else round_up(span, beat) + beat * self.number(0, 1))
            span = strides[0] * count
        if span > WRITABLE_BYTES:
            raise DoesNotFit
        return Operand(memory, beat * self.number(0, (WRITABLE_BYTES - span) // beat), (*strides,))

    def in_sram(self, memory, size, unit=4):
        """One run, which may wrap around a window."""
        room, span = min(npu.sram_bytes(self.target, memory), 4 * SCENE_BYTES), round_up(size, UNIT)
        if span + UNIT > room:
            raise DoesNotFit
        start = UNIT * self.number(0, (room - span) // UNIT - 1)
        if self.chance(0.25):
            return Operand(
                memory, start + unit * self.number(0, span // unit - 1), (), (start, span)
            )
        return Operand(memory, start + unit * self.number(0, UNIT // unit))

    def load_weights(self, data, place):
        if self.chance(0.3) and len(data) <= self.target.sram.weight_bytes // 2:
            packed = compressed(bytes(data))
            return npu.LoadWeight(self.stored(packed), place, (len(data),), len(packed))
        return npu.LoadWeight(self.stored(data), place, (len(data),))

    def feature_map(self, extent, dtype, may_block=True):
        rows, columns, channels = extent
        run, block = channels * dtype.bytes, self.target.array.depth
        if may_block and run % block == 0 and self.chance(0.4):
            return self.operand([rows, columns, run // block], block, dtype)
        return self.operand([rows, columns], run, dtype)

    def transfer(self):
        counts = [self.pick([1, 2, 3, 5]) for _ in range(self.number(0, 3))]
        run = self.pick([1, 3, 8, 24, 32, 33, 64, 100, 700])
        shape, place = (*counts, run), self.operand(counts, run)
        source = self.in_dram(self.pick([Memory.INPUT, Memory.ARENA]), counts, run)
        if self.chance(0.2):
            return [npu.LoadWeight(source, place._replace(memory=Memory.WEIGHT), shape)]
        memory = self.pick([Memory.ACT, Memory.ARENA, Memory.OUTPUT])
        to = (
            self.operand(counts, run) if memory is Memory.ACT else self.in_dram(memory, counts, run)
        )
        return [npu.LoadAct(source, place, shape), npu.Store(place, to, shape)]

    def product(self):
        def pair(*choices):
            return self.pick(choices), self.pick(choices)

        depth, width = self.target.array.depth, self.target.array.width
        window = Window(pair(1, 1, 2, 3, 3, 5), pair(1, 1, 2), pair(1, 1, 1, 2), pair(0, 0, 1, 2))
        extent = (*pair(1, 2, 3, 5, 7), self.pick([1, 3, 8, 20, depth, depth + 1, 2 * depth, 128]))
        size, is_depthwise = pair(1, 1, 2, 3, 4, 7), self.chance(0.4)
        filters = self.pick([1, 3, 8, 24, width, width + 1, 2 * width, 200])
        if not is_depthwise and self.chance(0.03):  # more than the parameter buffer holds
            window, extent, size = Window(), (1, 2, 3), (1, self.number(1, 2))
            filters = 32 * width + self.number(-width, 9)
        filters = extent[2] if is_depthwise else filters
        count = prod(window.kernel) * extent[2] * (1 if is_depthwise else filters)
        source, weights = self.feature_map(extent, DType.I8), self.in_sram(Memory.WEIGHT, count, 1)
        sums = self.in_sram(Memory.ACC, 4 * prod(size) * filters)
        fields = {"window": window, "pad_value": self.number(-128, 127)}
        shape = (extent, size) if is_depthwise else (extent, size, filters)
        mac = (npu.Depthwise if is_depthwise else npu.Conv)(source, weights, sums, *shape, **fields)
        data = self.rng.integers(0, 256, count, np.uint8)
        data[self.rng.random(count) < self.pick([0, 0.5, 0.95])] = 0
        again = [replace(mac, accumulate=True)] * self.chance(0.3)
        drain = self.drain(sums, (*size, filters), count // filters)
        return [self.load_weights(data, weights), mac, *again, *drain]

    def drain(self, sums, extent, depth):
        def rescale(zero_point):
            return Rescale(to_float32(self.rng.uniform(-0.5, 2)), zero_point)

        if self.chance(0.2):  # a part of the sums
            sums = sums._replace(strides=(4 * extent[1] * extent[2], 4 * extent[2]))
            extent = tuple(self.number(1, size) for size in extent)
        dtype, other = (self.pick([DType.I8, DType.I8, DType.F16]) for _ in range(2))
        scales = self.rng.uniform(-1, 1, extent[2]) / (40 * depth**0.5)
        scales = self.pick([scales, scales, 2.0 ** self.rng.integers(-40, 9, extent[2])])
        most = self.pick([5000, 5000, 2**30])
        words = [self.rng.integers(-most, most, extent[2]), pack_multipliers(scales)]
        data = np.stack(words, 1).astype(np.int32).tobytes() + self.rng.bytes(256)
        parameters, fields = self.in_sram(Memory.WEIGHT, len(data)), {}
        steps = WriteBack(zero_point=self.number(-128, 127) * (dtype is DType.I8))
        if self.chance(0.3):
            steps = replace(steps, rounded=rescale(self.number(-127, 126)))
        if dtype is DType.I8 and self.chance(0.3):
            fields["table"] = parameters.shifted(8 * extent[2])
        elif self.chance(0.5):
            steps = replace(steps, clamp=(self.number(-140, 0) / 2, self.pick([6.0, 90.5, np.inf])))
        if self.chance(0.4):
            fields |= {"residual": self.feature_map(extent, other), "residual_dtype": other}
            steps = replace(steps, residual=rescale(self.number(-128, 127) * (other is DType.I8)))
        if self.chance(0.3):
            destination = self.in_dram(Memory.OUTPUT, extent[:2], extent[2] * dtype.bytes)
        else:
            destination = self.feature_map(
                extent, dtype, "residual" not in fields or other is dtype
            )
        drain = npu.Drain(sums, parameters, destination, extent, steps, dtype=dtype, **fields)
        return [self.load_weights(data, parameters), drain]

    def elsewhere(self):
        tables = self.load_weights(self.rng.bytes(1024), Operand(Memory.WEIGHT, 0))
        instruction = self.pick([*ON_OTHER_ENGINES, vector_cases.vector])(self)
        reads_tables = any(x.memory is Memory.WEIGHT for x in operands(instruction))
        return [tables] * reads_tables + [instruction]

    def scene(self, makers):
        """With a load of its activations first, somewhere in the SRAM."""
        make = self.pick(makers)
        while True:
            self.used, kept = 0, len(self.constants)
            try:
                items = make(self)
                check_program(npu.Program(npu.Header("scene"), (tuple(items),)), self.target)
                break
            except (DoesNotFit, Error):
                del self.constants[kept:]
        room = min(self.target.sram.activation_bytes, 4 * SCENE_BYTES) - self.used
        base = UNIT * self.number(0, room // UNIT)

        def moved(operand):
            if operand.memory is not Memory.ACT:
                return operand
            window = operand.window and (operand.window[0] + base, operand.window[1])
            return operand._replace(address=operand.address + base, window=window)

        data = self.stored(self.act[: self.used])
        load = npu.LoadAct(data, Operand(Memory.ACT, 0), (self.used,))
        return list(with_operands((load, *items), moved))

    def loop(self, makers):
        """A load goes round a ring and is stored elsewhere in each turn, beside another scene."""
        turns, beat, run = self.number(2, 4), self.target.dram.beat_bytes, self.number(1, 200)
        ring = Operand(Memory.ACT, self.number(0, 767), (), (0, 768), 2)
        source = Operand(Memory.INPUT, 0, register=1)
        body = [
            npu.LoadAct(source, ring, (run,)),
            npu.Store(ring, source._replace(memory=Memory.OUTPUT), (run,)),
            *self.scene(makers) * self.chance(0.5),
        ]
        if self.chance(0.3):  # about as long as the instruction buffer, or longer
            count = self.target.fetch.buffer_bytes // bundle_bytes(self.target) + self.number(-9, 9)
            body += [npu.Nop(Engine.CHANNEL)] * count
        steps = npu.Add(1, beat * self.number(1, 9)), npu.Add(2, self.number(-(10**7), 10**7))
        return Stretch(_synchronize(body, self.target, serial=True), turns, steps)

    def straight(self, makers):
        items = [item for _ in range(self.number(1, 4)) for item in self.scene(makers)]
        for _ in range(self.number(0, 2)):
            engines = tuple(engine for engine in Engine if self.chance(0.4))
            extra = [npu.Nop(self.pick(list(Engine))), npu.Barrier(engines, self.chance(0.2))]
            items.insert(self.number(0, len(items)), self.pick(extra))
        return Stretch(_synchronize(items, self.target, serial=False))


MAKERS = (Builder.transfer, Builder.product, Builder.product, Builder.elsewhere, Builder.elsewhere)


def random_program(seed, target, makers=MAKERS):
    """A program, and the bytes of its input region."""
    builder, encoding = Builder(np.random.default_rng(seed), target), encoding_of(target)

    def bundled(stretch):
        parts = (Part(x, encoding.bits(x), ports_on(target)(x)) for x in stretch.items)
        return stretch._replace(items=list(pack(parts, encoding)))

    stretches = [builder.straight(makers)]
    if builder.chance(0.3):
        stretches += [builder.loop(makers), *[builder.straight(makers)] * builder.chance(0.5)]
    sizes = {f"{name}_bytes": WRITABLE_BYTES for name in ("input", "output", "arena")}
    header = npu.Header("random", constants=bytes(builder.constants), **sizes)
    program = npu.Program(header, (tuple(joined(list(map(bundled, stretches)))),))
    return program, builder.rng.integers(0, 256, INPUT_BYTES, np.uint8)


def features(program, target):
    """How often the program uses each thing that `all_features` lists."""
    found = Counter()
    for part in (part for item in program.cores[0] for part in npu.as_bundle(item).parts):
        found[part.mnemonic] += 1
        if isinstance(part, npu.Loop):
            is_long = part.bundles * bundle_bytes(target) > target.fetch.buffer_bytes
            found["loop longer than the buffer"] += is_long
        for step in getattr(part, "steps", ()):
            found[f"step {step.opcode}"] += 1
            found[f"primitive {step.primitive}"] += step.primitive is not None
        if isinstance(part, npu.Instruction):
            found["compression"] += bool(getattr(part, "compressed", 0))
            found["wrapping"] += any(map(_wraps, part.accesses(target)))
            found["scalar register"] += any(operand.register for operand in operands(part))
            found["event"] += bool(part.wait)
    return +found


def _wraps(access):
    address, strides, window = access.operand[1:4]
    low, high = reach(access.shape, strides)
    return window is not None and not window[0] <= address + low < address + high <= sum(window)


def all_features():
    kinds = (kind for kind in (*npu.INSTRUCTIONS, *npu.SCALARS) if kind is not npu.Lrn)
    return {
        *(kind.mnemonic for kind in kinds),
        *(f"step {opcode}" for opcode in Opcode),
        *(f"primitive {primitive}" for primitive in (*ELEMENTWISE, Primitive.DISTANCE)),
        *("compression", "wrapping", "scalar register", "event", "loop longer than the buffer"),
    }
