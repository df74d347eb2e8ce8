"""The few things in a profile that are most worth acting on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...dialects.npu import Engine
from ...simulator.report import LayerFigures
from ...simulator.report.attribution import Cause
from ...simulator.report.traffic import Flow
from ..terminal import counted
from .advice import Advisor
from .profile import Profile, shortened

MOST_FINDINGS = 5
LAYERS_NAMED = 3
LEAST_SHARE = 0.02  # of the total time
TRANSFERS = (Cause.ACTIVATIONS, Cause.WEIGHTS, Cause.WRITE_BACK)
COMPUTING = (Engine.MAC, Engine.VECTOR, Engine.POOL, Engine.CHANNEL)

WAITS = {
    Cause.ACTIVATIONS: "It waits for activations from DRAM.",
    Cause.WEIGHTS: "It waits for weights from DRAM.",
    Cause.WRITE_BACK: "It waits for results to leave the accumulators, or to reach DRAM.",
    Cause.ENGINE: "Pooling, normalization, element-wise work and moves run outside it.",
    Cause.BANK: "Operations that could run together share SRAM banks.",
    Cause.LANE: "Neighbouring taps lie in one lane of the SRAM.",
    Cause.QUEUE: "An engine's full queue holds up the instructions behind it.",
    Cause.FETCH: "It waits for instructions from DRAM.",
    Cause.BARRIER: "Nothing overlaps across a barrier, such as ends each turn of a loop.",
    Cause.OTHER_CORE: "One core ends before another.",
}


class Finding(NamedTuple):
    """Only the `details` hold names from the model."""

    cycles: float  # at stake
    text: str
    details: list[str]
    advise: Callable[[], str] = str  # which may take a simulation


def findings(profile: Profile) -> list[Finding]:
    """The costliest first, and then what happens outside the NPU."""
    advisor = Advisor(profile)
    found = [*_waits(profile, advisor), _unfilled(profile), *_traffic(profile, advisor)]
    found.sort(key=lambda finding: -finding.cycles)
    worthwhile = [f for f in found[:MOST_FINDINGS] if profile.share(f.cycles) >= LEAST_SHARE]
    advised = [f._replace(text=f"{f.text} {f.advise()}".rstrip()) for f in worthwhile]
    return [*advised, *_overheads(profile)]


def _worst(
    profile: Profile, amount: Callable[[LayerFigures], float], unit: str, noted: bool = False
) -> list[str]:
    """A line for each of the layers with the most of `amount`."""
    rows = sorted(enumerate(profile.layers), key=lambda pair: -amount(pair[1]))[:LAYERS_NAMED]
    return [
        f"#{number} {shortened(row.name)}: {amount(row):,.0f} {unit}"
        + "".join(f"; {note}" for note in row.layer.notes if noted)
        for number, row in rows
        if amount(row) > 0
    ]


def _waits(profile: Profile, advisor: Advisor) -> Iterator[Finding]:
    for cause, total in profile.causes.items():
        if cause is not Cause.BUSY:
            cycles = total / profile.target.cores
            yield Finding(
                cycles,
                f"Idle array ({cause}): {profile.share(cycles):.0%} of the time. {WAITS[cause]}",
                _worst(profile, lambda row, cause=cause: row.causes[cause], "cycles"),
                partial(advisor.for_waits, cause),
            )


def _unfilled(profile: Profile) -> Finding:
    cycles, array = sum(map(profile.unfilled, profile.layers)), profile.target.array
    depthwise = sum(profile.unfilled(x) for x in profile.layers if x.layer.kind == "depthwise")
    rule = (
        f"A depthwise pass uses at most {array.depth * array.depthwise_taps} of its MACs."
        if 2 * depthwise > cycles
        else f"A dense layer fills it with multiples of {array.depth} input bytes and "
        f"{array.width} output channels, on many more than {array.depth} pixels."
    )
    return Finding(
        cycles,
        f"Low utilization: for {profile.share(cycles):.0%} of the time the array runs with empty "
        f"lanes, starts up or recomputes. {rule}",
        _worst(profile, profile.unfilled, "cycles"),
    )


def _traffic(profile: Profile, advisor: Advisor) -> Iterator[Finding]:
    flows, target = profile.flows, profile.target
    waits = sum(profile.causes[cause] for cause in TRANSFERS) / target.cores

    def at_stake(size: int) -> float:
        """Traffic costs time only while the array waits for it."""
        return min(size / target.dram.bytes_per_cycle, waits)

    # What the array takes as weights goes through DRAM in any case, and is not read back.
    written, read = flows[Flow.SPILLED], flows[Flow.READ_BACK]
    yield Finding(
        at_stake(read + min(written, read)),
        f"Spilled results: layers write {written:,} bytes to DRAM, and read {read:,} back.",
        _worst(profile, lambda row: row.flows[Flow.SPILLED], "bytes", noted=True),
        advisor.for_spills,
    )
    yield Finding(
        at_stake(flows[Flow.RELOADED]),
        f"Reloaded weights: {flows[Flow.RELOADED]:,} bytes cross the bus again.",
        _worst(profile, lambda row: row.flows[Flow.RELOADED], "bytes", noted=True),
        advisor.for_reloads,
    )
    yield Finding(
        at_stake(flows[Flow.REREAD]),
        f"Reread inputs: {flows[Flow.REREAD]:,} bytes cross the bus again.",
        _worst(profile, lambda row: row.flows[Flow.REREAD], "bytes", noted=True),
    )


def _overheads(profile: Profile) -> Iterator[Finding]:
    if nodes := profile.host_nodes:
        text = f"Host: the time of {counted(len(nodes), 'operation')} off the NPU is not counted."
        named = [f"{shortened(n.node)} ({n.op_type}): {n.reason}" for n in nodes[:LAYERS_NAMED]]
        yield Finding(0, text, named)
    ramp = sum(
        next((op.start for op in launch.timeline.operations if op.engine in COMPUTING), 0)
        for launch in profile.launches
    )
    if profile.launches:
        text = (
            f"Launch: {ramp:,} cycles ({profile.share(ramp):.1%}) go to fetching and loading "
            f"before anything is computed, in {counted(len(profile.launches), 'segment')}."
        )
        yield Finding(ramp, text, [])
