"""The few things in a profile that are most worth acting on."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...dialects.npu import Engine
from ...simulator.attribution import Cause
from ...simulator.report import LayerFigures
from .profile import Profile, shortened

MOST_FINDINGS = 5
LAYERS_NAMED = 3
LEAST_SHARE = 0.02  # of the total time

ADVICE = {
    Cause.ACTIVATIONS: "More activation SRAM would keep these tensors on chip.",
    Cause.WEIGHTS: "--batch N shares each weight among N samples; pruned weights load faster.",
    Cause.WRITE_BACK: "Sums leave slower than they are made: these layers do little for each "
    "output, or write it to DRAM.",
    Cause.ENGINE: "Pooling, normalization, element-wise work and moves run outside the array.",
    Cause.BANK: "Buffers share SRAM banks; smaller banks would part them.",
    Cause.LANE: "Neighbouring taps lie in one lane of the SRAM.",
    Cause.QUEUE: "Deeper queues would let issue run further ahead.",
    Cause.FETCH: "The instructions are short for the time that it takes to fetch them.",
    Cause.BARRIER: "Nothing overlaps across a barrier.",
    Cause.OTHER_CORE: "The work is not spread evenly over the cores.",
}


class Finding(NamedTuple):
    cycles: float  # at stake
    text: str


def findings(profile: Profile) -> list[str]:
    """The costliest first, and then what happens outside the NPU."""
    found = [*_waits(profile), _unfilled(profile), _traffic(profile)]
    worthwhile = [f for f in sorted(found, reverse=True) if profile.share(f.cycles) >= LEAST_SHARE]
    return [finding.text for finding in worthwhile[:MOST_FINDINGS]] + list(_overheads(profile))


def _worst(profile: Profile, amount: Callable[[LayerFigures], float]) -> dict[str, LayerFigures]:
    """The layers with the most of `amount`, by their number and name."""
    rows = sorted(enumerate(profile.layers), key=lambda pair: -amount(pair[1]))[:LAYERS_NAMED]
    return {f"#{number} {shortened(row.name)}": row for number, row in rows if amount(row) > 0}


def _listed(profile: Profile, amount: Callable[[LayerFigures], float], unit: str) -> str:
    rows = _worst(profile, amount).items()
    return ", ".join(f"{name} ({amount(row):,.0f} {unit})" for name, row in rows)


def _waits(profile: Profile) -> Iterator[Finding]:
    for cause, total in profile.causes.items():
        if cause is not Cause.BUSY:
            cycles = total / profile.target.cores
            layers = _listed(profile, lambda row, cause=cause: row.causes[cause], "cycles")
            text = f"Idle array ({cause}): {profile.share(cycles):.0%} of the time."
            yield Finding(cycles, f"{text} Most in {layers}. {ADVICE[cause]}")


def _unfilled(profile: Profile) -> Finding:
    cycles, array = sum(map(profile.unfilled, profile.layers)), profile.target.array
    return Finding(
        cycles,
        f"Low utilization: for {profile.share(cycles):.0%} of the time the array runs with empty "
        f"lanes, starts up or recomputes. Most in {_listed(profile, profile.unfilled, 'cycles')}. "
        f"A dense layer fills it with multiples of {array.depth} input bytes and {array.width} "
        f"output channels, on at least {array.depth} pixels; a depthwise layer never does.",
    )


def _traffic(profile: Profile) -> Finding:
    def excess(row: LayerFigures) -> int:
        return row.dram_bytes - row.layer.least_bytes

    total = sum(map(excess, profile.layers))
    reasons = [
        f" {name}: {note}."
        for name, row in _worst(profile, excess).items()
        for note in row.layer.notes
    ]
    return Finding(
        total / profile.target.dram.bytes_per_cycle,
        f"Repeated traffic: {total:,} bytes beyond the least possible, in spilled activations, "
        f"reloads and code. Most in {_listed(profile, excess, 'bytes')}.{''.join(reasons)}",
    )


def _overheads(profile: Profile) -> Iterator[str]:
    if nodes := profile.host_nodes:
        named = "; ".join(
            f"{shortened(n.node)} ({n.op_type}: {n.reason})" for n in nodes[:LAYERS_NAMED]
        )
        yield f"Host: {len(nodes)} node(s) run outside the NPU, in time not counted here: {named}."
    computing = (Engine.MAC, Engine.VECTOR, Engine.POOL, Engine.CHANNEL)
    ramp = sum(
        next((op.start for op in launch.timeline.operations if op.engine in computing), 0)
        for launch in profile.launches
    )
    if profile.launches:
        yield (
            f"Launch: {ramp:,} cycles ({profile.share(ramp):.1%}) go to fetching and loading "
            f"before anything is computed, in {len(profile.launches)} segment(s)."
        )
