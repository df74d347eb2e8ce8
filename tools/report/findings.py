"""The few things in a profile that are most worth acting on."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...dialects.npu import Engine
from ...simulator.report import LayerFigures
from ...simulator.report.attribution import Cause
from ..terminal import counted
from .profile import Profile, shortened

MOST_FINDINGS = 5
LAYERS_NAMED = 3
LEAST_SHARE = 0.02  # of the total time
TRANSFERS = (Cause.ACTIVATIONS, Cause.WEIGHTS, Cause.WRITE_BACK)
COMPUTING = (Engine.MAC, Engine.VECTOR, Engine.POOL, Engine.CHANNEL)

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
    """Only the `details` hold names from the model."""

    cycles: float  # at stake
    text: str
    details: list[str]


def findings(profile: Profile) -> list[Finding]:
    """The costliest first, and then what happens outside the NPU."""
    found = [*_waits(profile), _unfilled(profile), _traffic(profile)]
    worthwhile = [f for f in sorted(found, reverse=True) if profile.share(f.cycles) >= LEAST_SHARE]
    return [*worthwhile[:MOST_FINDINGS], *_overheads(profile)]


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


def _waits(profile: Profile) -> Iterator[Finding]:
    for cause, total in profile.causes.items():
        if cause is not Cause.BUSY:
            cycles = total / profile.target.cores
            yield Finding(
                cycles,
                f"Idle array ({cause}): {profile.share(cycles):.0%} of the time. {ADVICE[cause]}",
                _worst(profile, lambda row, cause=cause: row.causes[cause], "cycles"),
            )


def _unfilled(profile: Profile) -> Finding:
    cycles, array = sum(map(profile.unfilled, profile.layers)), profile.target.array
    return Finding(
        cycles,
        f"Low utilization: for {profile.share(cycles):.0%} of the time the array runs with empty "
        f"lanes, starts up or recomputes. A dense layer fills it with multiples of {array.depth} "
        f"input bytes and {array.width} output channels, on at least {array.depth} pixels; "
        "a depthwise layer never does.",
        _worst(profile, profile.unfilled, "cycles"),
    )


def _traffic(profile: Profile) -> Finding:
    def excess(row: LayerFigures) -> int:
        return row.dram_bytes - row.layer.least_bytes

    total = sum(map(excess, profile.layers))
    # Traffic costs time only while the array waits for it.
    waits = sum(profile.causes[cause] for cause in TRANSFERS) / profile.target.cores
    return Finding(
        min(total / profile.target.dram.bytes_per_cycle, waits),
        f"Repeated traffic: {total:,} bytes beyond the least possible, in activations that go "
        "through DRAM, reloaded weights and code.",
        _worst(profile, excess, "bytes", noted=True),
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
