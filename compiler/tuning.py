"""`--tune`: tries the cost model's candidates on the timing simulator."""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ..dialects import npu
from ..dialects.module import target_of
from ..progress import track
from ..transforms.tile.planning.model import TUNINGS
from .pipelines import Schedule, finish


def simulated_cycles(module: ModuleOp, schedule: Schedule) -> int:
    """The cycles of a quantized module under `schedule`. The module is left as it is."""
    from ..simulator.timing import simulate_timing  # an ordinary compile needs no simulator

    trial = module.clone()
    finish(trial, schedule)
    return sum(simulate_timing(op.program, target_of(trial)).cycles for op in npu.programs(trial))


def fastest_schedule(module: ModuleOp, schedule: Schedule) -> Schedule:
    """The fastest candidate. The default is one of them, so tuning never loses."""
    candidates = [replace(schedule, variant=variant) for variant in range(len(TUNINGS))]
    return min(track(candidates, "Tuning"), key=lambda trial: simulated_cycles(module, trial))
