"""The bring-up ladder. Each rung relies only on those below it, so a failure points to one part."""

from collections.abc import Callable, Iterator
from functools import partial
from math import gcd

import numpy as np

from ...dialects.arithmetic import Array, DType
from ...errors import Error
from ...targets.cost import round_up
from ..scheduler import Runtime
from . import probes
from .builder import Probe

LONGEST_TRANSFER = 4096  # fits any target's SRAM


def climb(runtime: Runtime, workarounds: bool = False) -> Iterator[tuple[str, str]]:
    """Each rung's name and outcome, until one fails and raises `Error`.

    With `workarounds`, the errata that the target declares are avoided instead of looked for.
    """
    target = runtime.device.target

    def answers(*programs: Probe) -> Callable[[], str]:
        return partial(_check_answers, runtime, programs)

    rungs: list[tuple[str, Callable[[], str], str]] = [
        ("registers", partial(_check_registers, runtime), "the clock, reset, firmware or host bus"),
        ("empty program", partial(_check_empty, runtime), "the ring, fetch or the interrupt line"),
        ("DMA", partial(_check_dma, runtime, workarounds), "load_act, store or the DRAM bus"),
        (
            "vector engine",
            answers(probes.transposition(target), probes.reduction(target)),
            "the vector engine, its registers or its accumulators",
        ),
        ("loop, events", answers(probes.loop_with_events(target)), "the scalar unit or the events"),
        (
            "weight DMA",
            answers(*(probes.weight_transfer(target, size) for size in (256, 257, 1023, 4096))),
            "load_weight, weight SRAM or table look-up",
        ),
        (
            "MAC array",
            answers(
                probes.convolution(target, (9, 3, 3, 35)),
                probes.convolution(target, (3, 3, 35)),
                probes.convolution(target, (9, 3, 3, 17), DType.F16),
            ),
            "the array, its accumulators or the write-back path",
        ),
        ("pool engine", answers(probes.pooling(target)), "the pool engine"),
        ("channel engine", answers(probes.normalization(target)), "the channel engine"),
        ("barriers", partial(_check_barriers, runtime), "the barrier between cores"),
        ("small network", answers(probes.network(target)), "state left between instructions"),
    ]
    for name, check, suspect in rungs:
        try:
            yield name, check()
        except Error as error:
            raise Error(f"{name} failed, which points to {suspect}: {error}") from None


def run_probe(runtime: Runtime, probe: Probe) -> Array:
    """The program's result, in the type and shape of the expected one."""

    async def request() -> bytes:
        loaded, cores = runtime.device.load(probe.program), len(probe.program.cores)
        try:
            outputs = await runtime.pipeline.run(loaded, cores, lambda: probe.inputs)
        finally:
            runtime.device.unload(loaded)
        return b"".join(output.tobytes() for output in outputs)

    result = runtime.wait(runtime.submit(request))
    return np.frombuffer(result, probe.expected.dtype).reshape(probe.expected.shape)


def _wrong_values(runtime: Runtime, probe: Probe) -> Array:
    """Their flat indices. Cores take turns, so as many runs as there are cores try each."""
    runs = [run_probe(runtime, probe) for _ in range(runtime.device.target.cores)]
    errors = np.abs(np.array(runs, np.float64) - probe.expected)
    return np.flatnonzero(~(errors <= probe.tolerance).all(axis=0))


def _check_registers(runtime: Runtime) -> str:
    has_registers = runtime.wait(runtime.submit(runtime.device.check_registers))
    return "ok" if has_registers else "skipped: this device has none"


def _check_empty(runtime: Runtime) -> str:
    before = runtime.device.statistics().get("interrupts")
    run_probe(runtime, probes.empty())
    if before is None:
        return "ok; this device has no interrupt"
    if runtime.device.statistics()["interrupts"] == before:
        raise Error("the program finished, but its interrupt never came")
    return "ok"


def _check_dma(runtime: Runtime, workarounds: bool) -> str:
    target = runtime.device.target
    beat, declared = target.dram.beat_bytes, target.errata.dma_drops_last_beat
    edges = {*range(beat, 9 * beat, beat), *(1 << power for power in range(8, 13)), declared}
    lengths = {min(edge + step, LONGEST_TRANSFER) for edge in edges - {0} for step in (-1, 0, 1)}
    lengths.add(1)
    wrong = {
        length: bytes_
        for length in sorted(lengths)
        if len(bytes_ := _wrong_values(runtime, probes.round_trip(target, length, workarounds)))
    }
    if not wrong:
        return f"ok, at {len(lengths)} lengths"
    multiple = gcd(*(round_up(length, beat) for length in wrong))
    affected = {length for length in lengths if round_up(length, beat) % multiple == 0}
    in_last_beat = all(at[0] >= round_up(length, beat) - beat for length, at in wrong.items())
    if multiple == beat or not in_last_beat or wrong.keys() != affected:
        length, at = next(iter(wrong.items()))
        raise Error(f"a transfer of {length} bytes has {len(at)} wrong, from byte {at[0]} on")
    way_out = (
        "the target declares it, so compiled models avoid it; --workarounds climbs past it"
        if declared == multiple
        else f"set errata.dma_drops_last_beat = {multiple} in the target"
    )
    raise Error(
        f"it has the DMA erratum: a transfer of a multiple of {multiple} bytes loses its last "
        f"beat; {way_out}"
    )


def _check_barriers(runtime: Runtime) -> str:
    if (target := runtime.device.target).cores == 1:
        return "skipped: this device has one core"
    return _check_answers(runtime, (probes.relay(target),))


def _check_answers(runtime: Runtime, programs: tuple[Probe, ...]) -> str:
    for number, probe in enumerate(programs, 1):
        if len(wrong := _wrong_values(runtime, probe)):
            first = list(np.ndindex(probe.expected.shape))[int(wrong[0])]
            raise Error(
                f"in program {number}, {len(wrong)} of {probe.expected.size} values are wrong, "
                f"first at {first}"
            )
    return "ok"
