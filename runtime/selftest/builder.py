"""Writes a program instruction by instruction, and works out its answer in NumPy."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.context import Context
from xdsl.parser import Parser

from ...dialects import npu
from ...dialects.arithmetic import Array, DType, WriteBack, pack_multipliers
from ...dialects.npu import Memory, Operand
from ...dialects.npu.vector_steps import Step
from ...dialects.windows import Normalization, PoolKind, Window
from ...targets import Target
from ...targets.cost import round_up

SUMS = Operand(Memory.ACC, 0)


@dataclass(frozen=True)
class Probe:
    """`inputs` are for one pass. The program's output is the bytes of `expected`."""

    program: npu.Program
    inputs: list[Array]
    expected: Array
    tolerance: int = 0


@dataclass(frozen=True)
class Held:
    """Values that an SRAM holds densely, if the device works."""

    address: Operand
    values: Array

    @property
    def map(self) -> Operand:
        pixel = self.values.shape[2] * self.values.itemsize
        return self.address._replace(strides=(self.values.shape[1] * pixel, pixel))

    @property
    def extent(self) -> tuple[int, int, int]:
        rows, columns, channels = self.values.shape
        return rows, columns, channels


class Builder:
    """Writes a program whose instructions run one after another, and follows its values.

    With `workaround`, no transfer has a length that the target's DMA erratum affects.
    """

    def __init__(self, target: Target, seed: int = 0, workaround: bool = True) -> None:
        self._beat, self._generator = target.dram.beat_bytes, np.random.default_rng(seed)
        self._erratum = target.errata.dma_drops_last_beat if workaround else 0
        self._activation_bytes = target.sram.activation_bytes
        self._items: list[npu.Item] = []
        self._dram = {Memory.INPUT: b"", Memory.CONSTANTS: b""}
        self._used = {Memory.ACT: 0, Memory.WEIGHT: 0}

    def random(self, *shape: int, limit: int = 100, dtype: DType = DType.I8) -> Array:
        """Whole numbers other than zero, which is what memory that is never written may hold."""
        magnitudes = self._generator.integers(1, limit, shape, endpoint=True)
        return (magnitudes * self._generator.choice([-1, 1], shape)).astype(dtype.numpy)

    def load(self, values: Array, memory: Memory = Memory.ACT) -> Held:
        region = Memory.INPUT if memory is Memory.ACT else Memory.CONSTANTS
        source, held = Operand(region, len(self._dram[region])), self._reserve(values, memory)
        self._dram[region] += values.tobytes().ljust(round_up(values.nbytes, self._beat), b"\0")
        kind = npu.LoadAct if memory is Memory.ACT else npu.LoadWeight
        self._transfer(kind, source, held.address, values.nbytes)
        return held

    def convolve(self, x: Held, weights: Array, pad: int = 0, relu: bool = False) -> Held:
        """`weights` is `[filters, rows, taps, channels]`, or has no filters to be depthwise."""
        dtype, dense = DType.of(x.values), weights.ndim == 4
        rows, taps = weights.shape[-3:-1]
        padded = np.pad(x.values.astype(np.float64), [(pad, pad), (pad, pad), (0, 0)])
        windows = sliding_window_view(padded, (rows, taps), axis=(0, 1))
        formula = "hwcij,fijc->hwf" if dense else "hwcij,ijc->hwc"
        sums = np.einsum(formula, windows, weights.astype(np.float64))
        operands = (
            x.map,
            self.load(weights, Memory.WEIGHT).address,
            SUMS,
            x.extent,
            sums.shape[:2],
        )
        window = Window((rows, taps), pad=(pad, pad))
        self._run(
            npu.Conv(*operands, len(weights), window=window, dtype=dtype)
            if dense
            else npu.Depthwise(*operands, window=window, dtype=dtype)
        )
        return self._drain(sums, dtype, relu)

    def max_pool(self, x: Held) -> Held:
        rows, columns, channels = x.extent
        y = self._reserve(x.values.reshape(rows // 2, 2, columns // 2, 2, channels).max((1, 3)))
        window = Window((2, 2), stride=(2, 2))
        self._run(npu.Pool(x.map, y.map, x.extent, y.extent[:2], PoolKind.MAX, window))
        return y

    def normalize(self, x: Held) -> Held:
        squares = np.pad(x.values.astype(np.float64) ** 2, [(0, 0), (0, 0), (1, 1)])
        totals = sliding_window_view(squares, 3, axis=2).sum(axis=3)
        y = self._reserve(np.rint(x.values / np.sqrt(1 + totals / 3000)).astype(np.int8))
        self._run(npu.Lrn(x.map, y.map, x.extent, Normalization(3, 0.001, 0.5, 1.0)))
        return y

    def look_up(self, x: Held, table: Held) -> Held:
        """The table is the last 256 bytes of `table`."""
        y = self._reserve(table.values[-256:][x.values.astype(int) + 128])
        start = table.address.shifted(len(table.values) - 256)
        self._run(npu.Lookup(x.address, y.address, start, (x.values.size,)))
        return y

    def transpose(self, x: Held) -> Held:
        y = self._reserve(x.values.transpose(1, 0, 2).copy())
        self._run(npu.Move(x.map._replace(strides=x.map.strides[::-1]), y.map, y.extent))
        return y

    def squared_distances(self, x: Held, y: Held) -> Held:
        """For each pixel, the sum over its channels of `(x - y)² / 256`, by a vector program."""
        differences = x.values.astype(np.float64) - y.values
        sums = (differences**2).sum(axis=2, keepdims=True)
        z = self._reserve(np.rint(sums / 256).clip(max=127).astype(np.int8))
        pixel = z.map._replace(strides=(*z.map.strides, 0))
        inputs = tuple(held.map._replace(strides=(*held.map.strides, 1)) for held in (x, y))
        steps = _steps(
            "for(axis0), for(axis1), a0 = start(0.0), for(axis2), "
            "v0 = load(in0), v0 = widen.i8(v0), v2 = load(in1), v2 = widen.i8(v2), "
            "v0 = sub(v0, v2), v0 = mul(v0, v0), a0 = accumulate.add(v0), end, "
            "a0 = fold.add(a0), v0 = read(a0), v0 = narrow.i8(v0, 0.00390625, 0), store(v0), "
            "end, end"
        )
        types = (DType.I8,) * 2
        self._run(npu.Vector(inputs, types, pixel, DType.I8, x.extent, (1, 1, 16), steps))
        return z

    def reverse_rows(self, x: Held) -> Held:
        """By a scalar loop, in which only an event keeps the store behind the slower move."""
        rows, length = x.values.shape
        y = self._reserve(x.values[::-1])
        # In the last bank, so that no stall on a port does the event's work.
        between = Held(Operand(Memory.ACT, self._activation_bytes - x.values.nbytes), x.values)
        source, passed = (held.address._replace(register=1) for held in (x, between))
        first, second = (at._replace(strides=(-1,)).shifted(length - 1) for at in (source, passed))
        move = npu.Move(first, second, (length, 1), signal=(0,))  # byte by byte, from the end
        destination = y.address.shifted(rows * length)._replace(register=2)
        self._items += [
            npu.Bundle((), npu.Loop(rows, 2)),
            npu.Bundle((move,), npu.Add(2, -length)),
            npu.Bundle((npu.Store(passed, destination, (length,), wait=(0,)),), npu.Add(1, length)),
            npu.Bundle((), npu.Barrier((npu.Engine.STORE,))),
        ]
        return y

    def finish(self, result: Held, tolerance: int = 0) -> Probe:
        size = result.values.nbytes
        self._transfer(npu.Store, result.address, Operand(Memory.OUTPUT, 0), size)
        data = np.frombuffer(self._dram[Memory.INPUT], np.int8)
        header = npu.Header(
            "probe",
            inputs=(_flat(Memory.INPUT, len(data)),),
            outputs=(_flat(Memory.OUTPUT, size),),
            input_bytes=len(data),
            output_bytes=round_up(size, self._beat),
            constants=self._dram[Memory.CONSTANTS],
        )
        program = npu.Program(header, (tuple(self._items),))
        return Probe(program, [data.reshape(1, 1, 1, 1, -1)], result.values, tolerance)

    def _drain(self, sums: Array, dtype: DType, relu: bool) -> Held:
        sums_dtype = DType.I32 if dtype is DType.I8 else DType.F32
        bias = self.random(sums.shape[2], dtype=sums_dtype)
        scale = 2.0 ** -np.ceil(np.log2(np.abs(sums).max() / 127))  # exact, and fills INT8
        words = [bias.view(np.int32), pack_multipliers(np.full(len(bias), scale))]
        parameters = self.load(np.stack(words, axis=1).astype(np.int32), Memory.WEIGHT)
        clamp = (0 if relu else -128, 127)
        real = ((sums + bias) * scale).clip(*clamp)
        y = self._reserve((np.rint(real) if dtype is DType.I8 else real).astype(dtype.numpy))
        steps = WriteBack(clamp=clamp)
        self._run(npu.Drain(SUMS, parameters.address, y.map, y.extent, steps, sums_dtype, dtype))
        return y

    def _reserve(self, values: Array, memory: Memory = Memory.ACT) -> Held:
        address = self._used[memory]
        self._used[memory] += values.nbytes
        return Held(Operand(memory, address), values)

    def _transfer(
        self,
        kind: type[npu.LoadAct | npu.LoadWeight | npu.Store],
        source: Operand,
        destination: Operand,
        size: int,
    ) -> None:
        affected = self._erratum and round_up(size, self._beat) % self._erratum == 0
        parts = [(0, self._beat), (self._beat, size - self._beat)] if affected else [(0, size)]
        for start, length in parts:
            self._run(kind(source.shifted(start), destination.shifted(start), (length,)))

    def _run(self, instruction: npu.Instruction) -> None:
        self._items.append(npu.Bundle((instruction,), npu.Barrier((instruction.engine,))))


def _steps(assembly: str) -> tuple[Step, ...]:
    parser = Parser(Context(), assembly)
    return tuple(
        parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: Step.parse(parser))
    )


def _flat(memory: Memory, size: int) -> npu.Placement:
    return npu.Placement(Operand(memory, 0, (size,) * 3), (1, 1, 1, size), DType.I8)
