"""Prices a sketch in energy instead of time."""

from ....dialects.npu import Engine
from ....dialects.npu.instructions import SUM_BYTES
from ....targets import Target
from ....targets.actions import Actions
from ....targets.energy import energy_pj, leakage_pj
from .sketch import Sketch


class Prices:
    """Picojoules for a cycle of each engine and of the bus, as if all their lanes were in use."""

    def __init__(self, target: Target) -> None:
        def price(**counts: int) -> float:
            return sum(energy_pj(target, Actions(**counts)).values())

        depth, width = target.array.depth, target.array.width
        sums, window = width * SUM_BYTES, price(window_steps=1, act_reads=depth)
        self.engines = {
            Engine.MAC: price(
                int8_macs=depth * width, act_reads=depth, acc_reads=sums, acc_writes=sums
            ),
            Engine.STORE: price(acc_reads=sums, drained_values=width, act_writes=width),
            Engine.VECTOR: price(vector_steps=1),
            Engine.POOL: window,
            Engine.CHANNEL: window,
        }
        beat = target.dram.beat_bytes
        self.bus = price(dram_beats=1, act_writes=beat) * target.dram.bytes_per_cycle / beat
        self.leakage = leakage_pj(target)

    def of(self, sketch: Sketch, resident: frozenset[int], level: int) -> float:
        """Unlike its time, this counts the work that other work hides."""
        work = sum(self.engines.get(engine, 0) * time for engine, time in sketch.engines.items())
        traffic = self.bus * sketch.bus_cycles(resident)
        return sketch.cores * work + traffic + self.leakage * sketch.cycles(resident, level)
