"""`--tune` and `--objective energy`: the timing simulator judges the planner's candidates."""

from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from ..dialects import npu
from ..dialects.module import target_of
from ..progress import track
from ..targets.energy import energy_pj
from ..transforms.tile.planning.model import TUNINGS
from .pipelines import Optimizations, run_passes, to_machine

if TYPE_CHECKING:
    from ..simulator.timeline import Timeline


def _timelines(module: ModuleOp, chosen: Optimizations) -> "list[Timeline]":
    """Of a quantized module under `chosen`. The module is left as it is."""
    from ..simulator.timing import simulate_timing  # an ordinary compile needs no simulator

    trial = module.clone()
    run_passes(trial, to_machine(chosen))
    return [simulate_timing(op.program, target_of(trial)) for op in npu.programs(trial)]


def simulated_cycles(module: ModuleOp, chosen: Optimizations) -> int:
    return sum(timeline.cycles for timeline in _timelines(module, chosen))


def simulated_pj(module: ModuleOp, chosen: Optimizations) -> float:
    target, timelines = target_of(module), _timelines(module, chosen)
    return sum(sum(energy_pj(target, t.actions(target), t.cycles).values()) for t in timelines)


def best(module: ModuleOp, chosen: Optimizations, tune: bool) -> Optimizations:
    """The best candidate by the objective. The default is one of them, so this never loses."""
    variants = range(len(TUNINGS)) if tune else [chosen.variant]
    candidates = [replace(chosen, objective="cycles", variant=variant) for variant in variants]
    measure = simulated_cycles
    if chosen.objective == "energy":
        candidates, measure = [*candidates, chosen], simulated_pj
    if len(candidates) == 1:
        return chosen
    return min(track(candidates, "Tuning"), key=lambda trial: measure(module, trial))
