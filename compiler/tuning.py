"""`--tune` and `--objective energy`: the timing simulator judges the planner's candidates."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..dialects import npu
from ..dialects.module import target_of
from ..dialects.tile.schedule import schedule_of
from ..progress import track
from ..targets.energy import energy_pj
from ..transforms.quantize.graph import kernel_ops, repeats
from ..transforms.tile.planning.model import TUNINGS
from .pipelines import Optimizations, plan, run_passes, to_machine

if TYPE_CHECKING:
    from ..simulator.timeline import Timeline

# Settles near-ties in energy: a schedule that takes twice as long must save 0.7% of it.
TIME_EXPONENT = 0.01


class Cost(NamedTuple):
    pj: float
    cycles: int


def _timelines(module: ModuleOp, chosen: Optimizations) -> "list[Timeline]":
    """Of a quantized module under `chosen`. The module is left as it is."""
    from ..simulator.timing import simulate_timing  # an ordinary compile needs no simulator

    gc.collect(0)  # frees the last trial
    trial = module.clone()
    run_passes(trial, to_machine(chosen))
    return [simulate_timing(op.program, target_of(trial)) for op in npu.programs(trial)]


def simulated_cycles(module: ModuleOp, chosen: Optimizations) -> int:
    return sum(timeline.cycles for timeline in _timelines(module, chosen))


def estimated_cycles(module: ModuleOp) -> int:
    """The planner's own figure, which takes a small part of the time of a compile."""
    run_passes(planned := module.clone(), plan())
    loops, times = ((op, schedule_of(op).loop) for op in kernel_ops(planned)), repeats(planned)
    return sum(loop.estimate * times.get(op, 1) for op, loop in loops if loop)


def simulated_cost(module: ModuleOp, chosen: Optimizations) -> Cost:
    target, timelines = target_of(module), _timelines(module, chosen)
    pj = sum(sum(energy_pj(target, t.actions(target), t.cycles).values()) for t in timelines)
    return Cost(pj, sum(timeline.cycles for timeline in timelines))


def most_frugal(costs: Sequence[Cost]) -> int:
    """Its index. The first is the default's, and no gain in time pays for more energy than that."""
    allowed = [cost for cost in costs if cost.pj <= costs[0].pj]
    return costs.index(min(allowed, key=lambda x: (x.pj * x.cycles**TIME_EXPONENT, x.cycles)))


def best(module: ModuleOp, chosen: Optimizations, tune: bool) -> Optimizations:
    """The best candidate by the objective. The default is one of them, so this never loses."""
    variants = range(len(TUNINGS)) if tune else [chosen.variant]
    candidates = [replace(chosen, objective="cycles", variant=variant) for variant in variants]
    if chosen.objective == "energy":
        candidates.append(chosen)
        costs = [simulated_cost(module, trial) for trial in track(candidates, "Tuning")]
        return candidates[most_frugal(costs)]
    if len(candidates) == 1:
        return chosen
    return min(track(candidates, "Tuning"), key=lambda trial: simulated_cycles(module, trial))
