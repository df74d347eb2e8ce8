"""The way of a model from quantized `nn` to bundles, as lists of named passes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..errors import Error
from ..transforms import nn, npu, quantize, tile, vector

OPTIMIZATIONS = {
    "residency": "keep whole tensors in SRAM between groups",
    "fusion": "run chains of layers depth-first, through line buffers",
    "aliasing": "turn channel joins and slices into address offsets",
    "layout": "choose SRAM layouts that avoid lane conflicts",
    "folding": "fill the idle lanes of thin layers",
    "overlap": "overlap transfers and computation",
    "compression": "compress sparse weights",
    "loops": "roll repeating bundles into scalar loops",
}
DATAFLOWS = ("auto", "weight", "input", "output")
PLANNER_OPTIMIZATIONS = ("residency", "fusion", "aliasing", "layout", "folding")


@dataclass(frozen=True)
class Schedule:
    """The choices that change a program's speed, and never its INT8 results."""

    disabled: frozenset[str] = frozenset()
    dataflow: str = "auto"
    variant: int = 0  # which of the cost model's candidates to take

    def __post_init__(self) -> None:
        for name in self.disabled - OPTIMIZATIONS.keys():
            raise Error(f"no optimization is called {name!r}; use {', '.join(OPTIMIZATIONS)}")


UNOPTIMIZED = Schedule(frozenset(OPTIMIZATIONS))


def _unless(schedule: Schedule, optimization: str, step: ModulePass) -> list[ModulePass]:
    return [] if optimization in schedule.disabled else [step]


def to_tile(schedule: Schedule = Schedule()) -> list[ModulePass]:
    """From quantized `nn` to rolled `tile` loops."""
    allowed = {name: name not in schedule.disabled for name in PLANNER_OPTIMIZATIONS}
    return [
        vector.SplitReductions(),
        *nn.LEGALIZE,
        tile.SplitPoolsPass(),
        *_unless(schedule, "fusion", tile.SubsamplePass()),
        tile.GroupPass(**allowed, dataflow=schedule.dataflow, variant=schedule.variant),
    ]


def to_npu(schedule: Schedule = Schedule()) -> list[ModulePass]:
    """From `tile` to instructions in program order."""
    return [tile.UnrollPass(), tile.AllocatePass(), tile.LowerPass()]


def to_bundles(schedule: Schedule = Schedule()) -> list[ModulePass]:
    """From instructions in program order to the code that is encoded."""
    return [
        *_unless(schedule, "overlap", npu.SchedulePass()),
        *_unless(schedule, "compression", npu.CompressPass()),
        npu.AvoidDmaErratumPass(),
        npu.SynchronizePass(serial="overlap" in schedule.disabled),
        npu.BundlePass(),
        *_unless(schedule, "loops", npu.RollPass()),
    ]


PIPELINES: dict[str, Callable[[], Iterable[ModulePass]]] = {
    "nn-optimize": lambda: nn.OPTIMIZE,
    "nn-to-tile": to_tile,
    "tile-to-npu": to_npu,
    "npu-to-bundles": to_bundles,
}


def all_passes() -> list[type[ModulePass]]:
    return [*nn.PASSES, *quantize.PASSES, *vector.PASSES, *tile.PASSES, *npu.PASSES]


def run_passes(module: ModuleOp, passes: Iterable[ModulePass]) -> None:
    for step in passes:
        step.apply(Context(), module)


def finish(module: ModuleOp, schedule: Schedule = Schedule()) -> None:
    """Takes a quantized module, from any stage, to its final `npu` form.

    Each pass leaves alone what is already past it.
    """
    run_passes(module, [*to_tile(schedule), *to_npu(schedule), *to_bundles(schedule)])
