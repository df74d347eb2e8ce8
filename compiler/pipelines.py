"""The way of a model from float `nn` to bundles, as lists of named passes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .. import plugins
from ..dialects.module import segments
from ..dialects.nn.rewriting import PLANNED, watching_pins
from ..dialects.npu import programs
from ..errors import Error
from ..transforms import nn, npu, quantize, tile, vector
from ..transforms.quantize.graph import is_quantized
from ..transforms.tile.planning.graph import OBJECTIVES
from .ir import verify_module

P = TypeVar("P", bound=type[ModulePass])

OPTIMIZATIONS = {
    "residency": "keep whole tensors in SRAM between groups",
    "fusion": "run chains of layers depth-first, through line buffers",
    "aliasing": "turn joins and channel slices into address offsets",
    "layout": "choose SRAM layouts that avoid lane conflicts",
    "folding": "fill the idle lanes of thin layers",
    "overlap": "overlap transfers and computation",
    "compression": "compress sparse weights",
    "loops": "compile repeated rows and time steps once, and roll other repeats into scalar loops",
}
PLANNER_OPTIMIZATIONS = ("residency", "fusion", "aliasing", "layout", "folding", "loops")
POINTS = {
    "after-import": "float nn, as the importer made it",
    "before-quantization": "float nn, optimized",
    "after-quantization": "quantized nn, before the back end's own passes",
    "before-planning": "quantized nn of rank 4, in its final order",
    "after-tiling": "tile loops",
    "before-ordering": "npu instructions in program order, with no events",
}
_inserted: dict[str, list[type[ModulePass]]] = {point: [] for point in POINTS}


def runs_at(point: str) -> Callable[[P], P]:
    """Has a plug-in's pass run at one of `POINTS`, with its default options."""
    if point not in POINTS:
        raise Error(f"no point of the pipeline is called {point!r}; use {', '.join(POINTS)}")

    def insert(kind: P) -> P:
        _inserted[point].append(kind)
        return kind

    return insert


def inserted(point: str) -> list[type[ModulePass]]:
    """The passes of plug-ins, in the order that they run."""
    plugins.load_all()
    entries = plugins.registered(plugins.LOWERINGS).values() if point == "after-import" else ()
    return [*map(plugins.load, entries), *_inserted[point]]


def plug_in_passes() -> list[type[ModulePass]]:
    return [kind for point in POINTS for kind in inserted(point)]


@dataclass(frozen=True)
class Optimizations:
    """Which optimizations and plug-ins' passes run. Ours change speed, and never INT8 results."""

    disabled: frozenset[str] = frozenset()
    dataflow: str = "auto"
    variant: int = 0  # which of the cost model's candidates to take
    turn: int = 0  # rows, or time steps; by default the planner chooses
    objective: str = "cycles"

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise Error(f"the objective is {' or '.join(OBJECTIVES)}, not {self.objective!r}")
        if unknown := self.disabled - OPTIMIZATIONS.keys():
            known = [*OPTIMIZATIONS, *(kind.name for kind in plug_in_passes())]
            for name in unknown.difference(known):
                raise Error(f"no optimization is called {name!r}; use {', '.join(known)}")

    def unless(self, optimization: str, step: ModulePass) -> list[ModulePass]:
        return [] if optimization in self.disabled else [step]

    def at(self, point: str) -> list[ModulePass]:
        return [kind() for kind in inserted(point) if kind.name not in self.disabled]


def optimize(chosen: Optimizations = Optimizations()) -> list[ModulePass]:
    """From an imported graph to one that is ready to quantize."""
    return [*chosen.at("after-import"), *nn.OPTIMIZE, *chosen.at("before-quantization")]


def plan(chosen: Optimizations = Optimizations()) -> list[ModulePass]:
    """From quantized `nn` to the same with a schedule on each op."""
    allowed = {name: name not in chosen.disabled for name in PLANNER_OPTIMIZATIONS}
    return [
        quantize.StoreLookups(),
        *([] if allowed["loops"] else [nn.UnrollScans()]),
        vector.SplitReductions(),
        *nn.LEGALIZE,
        tile.CutScansPass(turn=chosen.turn),
        tile.AddressHeadsPass(),
        tile.SplitPoolsPass(),
        *chosen.unless("fusion", tile.SubsamplePass()),
        *chosen.at("before-planning"),
        tile.HouseScansPass(),
        *chosen.unless("aliasing", tile.StackJoinsPass()),
        tile.SplitJoinsPass(),
        tile.PlanPass(
            **allowed,
            dataflow=chosen.dataflow,
            variant=chosen.variant,
            turn=chosen.turn,
            objective=chosen.objective,
        ),
    ]


def to_tile(chosen: Optimizations = Optimizations()) -> list[ModulePass]:
    """From quantized `nn` to `tile` loops."""
    return [*plan(chosen), tile.GroupPass(), *chosen.at("after-tiling")]


def to_npu(chosen: Optimizations = Optimizations()) -> list[ModulePass]:
    """From `tile` to instructions in program order."""
    return [tile.UnrollPass(), tile.AllocatePass(), tile.LowerPass(), *chosen.at("before-ordering")]


def to_bundles(chosen: Optimizations = Optimizations()) -> list[ModulePass]:
    """From instructions in program order to the code that is encoded."""
    return [
        *chosen.unless("overlap", npu.SchedulePass()),
        *chosen.unless("compression", npu.CompressPass()),
        npu.AvoidDmaErratumPass(),
        npu.SynchronizePass(serial="overlap" in chosen.disabled),
        npu.BundlePass(),
        *chosen.unless("loops", npu.RollPass()),
    ]


def to_machine(chosen: Optimizations = Optimizations()) -> list[ModulePass]:
    """From any stage after quantization to the end. Each pass leaves alone what is past it."""
    return [*to_tile(chosen), *to_npu(chosen), *to_bundles(chosen)]


PIPELINES: dict[str, Callable[..., Iterable[ModulePass]]] = {
    "nn-optimize": optimize,
    "nn-to-planned": plan,
    "nn-to-tile": to_tile,
    "tile-to-npu": to_npu,
    "npu-to-bundles": to_bundles,
}


def all_passes() -> list[type[ModulePass]]:
    return [*nn.PASSES, *quantize.PASSES, *vector.PASSES, *tile.PASSES, *npu.PASSES]


def stage_of(module: ModuleOp) -> str:
    """By the names of `--emit`."""
    if programs(module):
        return "npu"
    if any(op.dialect_name() == "tile" for each in segments(module) for op in each.body.ops):
        return "tile"
    if any(PLANNED in each.attributes for each in segments(module)):
        return "planned"
    return "quantized" if is_quantized(module) else "float"


def run_passes(module: ModuleOp, passes: Iterable[ModulePass]) -> None:
    """Verifying is slow, so it follows only the passes of plug-ins."""
    for step in passes:
        with watching_pins(module):
            step.apply(Context(), module)
        if not type(step).__module__.startswith(("npuc.", "xdsl.")):
            verify_module(module, f"after {step.name}: ")
