"""`--tune`: tries the cost model's candidates on the timing simulator."""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ..dialects import npu
from ..dialects.module import target_of
from ..progress import track
from ..transforms.tile.planning.model import TUNINGS
from .pipelines import Optimizations, run_passes, to_machine


def simulated_cycles(module: ModuleOp, chosen: Optimizations) -> int:
    """The cycles of a quantized module under `chosen`. The module is left as it is."""
    from ..simulator.timing import simulate_timing  # an ordinary compile needs no simulator

    trial = module.clone()
    run_passes(trial, to_machine(chosen))
    return sum(simulate_timing(op.program, target_of(trial)).cycles for op in npu.programs(trial))


def fastest(module: ModuleOp, chosen: Optimizations) -> Optimizations:
    """The fastest candidate. The default is one of them, so tuning never loses."""
    candidates = [replace(chosen, variant=variant) for variant in range(len(TUNINGS))]
    return min(track(candidates, "Tuning"), key=lambda trial: simulated_cycles(module, trial))
