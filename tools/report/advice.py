"""What to change so that a program runs faster. Each piece is tried, or rests on its traffic."""

from collections import Counter
from functools import cache
from operator import attrgetter

from ...errors import Error
from ...simulator.report.attribution import Cause
from ...simulator.report.traffic import Flow
from ...simulator.timing import simulate_timing
from ...targets import cost, load_target
from .profile import Profile

LEAST_GAIN = 0.01  # of the cycles
WEIGHT_BOUND = 0.6  # the share of the time that weights take on the bus, for a batch to pay
BATCH = 4

Lever = tuple[str, float]  # a field of the target that a program can run under, and a factor

BUS: tuple[Lever, ...] = (("dram.bytes_per_cycle", 2), ("dram.latency", 0.5))
LEVERS: dict[Cause, tuple[Lever, ...]] = {
    Cause.ACTIVATIONS: BUS,
    Cause.WEIGHTS: BUS,
    Cause.WRITE_BACK: (*BUS, ("array.width", 2)),
    Cause.ENGINE: (("engines.bytes_per_cycle", 2), ("engines.startup_cycles", 0.5)),
    Cause.BANK: (("sram.bank_bytes", 0.25),),
    Cause.LANE: (("sram.lanes", 4),),
    Cause.QUEUE: (("engines.queue_depth", 2),),
    Cause.FETCH: (*BUS, ("fetch.buffer_bytes", 4)),
    Cause.BARRIER: (("engines.barrier_cycles", 0.5), ("dram.latency", 0.5)),
}


class Advisor:
    """Each method gives a sentence, or nothing if it knows no remedy."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.target = profile, profile.target
        self._trial = cache(self._try)

    def for_waits(self, cause: Cause) -> str:
        """The change to the machine that gains most when the same program is timed again."""
        gain, flag = max(map(self._trial, LEVERS.get(cause, ())), default=(0, ""))
        tried = f"With {flag} this program takes {gain:.0%} fewer cycles." * (gain >= LEAST_GAIN)
        return " ".join(filter(None, (tried, self._batch() if cause is Cause.WEIGHTS else "")))

    def _try(self, lever: Lever) -> tuple[float, str]:
        key, factor = lever
        value = int(factor * attrgetter(key)(self.target))
        try:
            changed = load_target(self.target, {key: value})
            cycles = sum(simulate_timing(x.program, changed).cycles for x in self.profile.launches)
        except Error:  # no such machine, or none that this program runs on
            return 0, ""
        return 1 - self.profile.share(cycles), f"--set {key}={value}"

    def _batch(self) -> str:
        manifest, weights = self.profile.manifest, self.profile.flows[Flow.WEIGHTS]
        is_bound = self.profile.share(cost.bus_cycles(self.target, weights)) >= WEIGHT_BOUND
        if manifest.batch > 1 or manifest.states or not is_bound:
            return ""
        return f"Compiled with --batch {BATCH}, several samples share each load of weights."

    def for_spills(self) -> str:
        notes = (note for row in self.profile.layers for note in row.layer.notes)
        if any(note.endswith("fusion is off") for note in notes):
            return "Compiled without -O0 or --disable, fewer results leave the chip."
        arena = max(launch.program.header.arena_bytes for launch in self.profile.launches)
        size = self.target.sram.activation_bytes + arena
        return self._larger("sram.activation_bytes", size, "has room to keep them")

    def for_reloads(self) -> str:
        """Twice the weights of a group leave room for their parameters, and for the next loads."""
        weights, reloading = Counter[int](), set[int]()
        for row in self.profile.layers:
            weights[row.layer.group] += row.flows[Flow.WEIGHTS]
            if row.flows[Flow.RELOADED]:
                reloading.add(row.layer.group)
        size = 2 * max(self.target.sram.weight_bytes, *(weights[group] for group in reloading))
        return self._larger("sram.weight_bytes", size, "loads fewer of them again")

    def _larger(self, key: str, size: int, effect: str) -> str:
        if self.target.cores > 1:  # they trade results through DRAM, and each loads its weights
            return ""
        size = cost.round_up(size, self.target.sram.bank_bytes)
        try:
            load_target(self.target, {key: size})
        except Error:
            return ""
        return f"Compiled with --set {key}={size}, it {effect}."
