"""Mixed precision: moves to FP16 the layers that buy the most accuracy for their cycles.

Layers whose inputs share a range move together, since a tensor that is read in both precisions
would have to be converted.
"""

import logging
import warnings
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from math import ceil, inf

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.calibration import Calibration
from ...errors import Error
from ...progress import track
from ...transforms.quantize.graph import kernel_of, kernel_ops, repeats, tensor_names
from ...transforms.quantize.quantize import Lowering, Recipe, quantized_copy
from ...transforms.quantize.sharing import range_groups
from ...transforms.quantize.storage import calibrated_storage
from ..backends import Edge, find_backend
from ..tuning import estimated_cycles
from .passes import Ranked, spread
from .trials import Trials, in_int8

DEFAULT_GAIN_DB = 15
DEFAULT_BUDGET = 15 / 16  # of the cycles that FP16 takes more than INT8
HEADROOMS = (4, 3, 2, 1)  # factors on the ranges that stay in INT8, from the most wanted
TRIAL_VALUES = 5e8  # that the trials of all the candidates compute together,
FEWEST_RUNS = 96  # in at least so many runs of the model
OP_VALUES = 1 << 15  # that an op counts as at least, for the time to quantize and to call it
FEWEST_PASSES = 8  # that a choice is measured on
SAVINGS_TRIED = 3
SPARES_TRIED = FEWEST_RUNS // FEWEST_PASSES  # each is a whole model to quantize and measure
MOST_PASSES = 128

log = logging.getLogger("npuc")


@dataclass(frozen=True, eq=False)
class _Candidate:
    """Layers that can move to FP16, the `nodes` that name them, and the cycles that it costs."""

    layers: tuple[nn.KernelOp, ...]
    nodes: tuple[str, ...]
    cycles: float


Choice = tuple[_Candidate, ...]


def calibrate_mixed(
    module: ModuleOp,
    passes: Ranked,
    calibrate: Callable[[Ranked], Calibration],
    goal_db: float | None,
    keep_int8: Collection[str],
) -> Calibration:
    """Takes candidates by noise over cycles until the goal is met, then drops any to spare.

    Half of the samples calibrate and the others are tried first, so that saturation counts too.
    Still, a single input beyond all the samples can cost more than every move has gained. So the
    default goal is met with the widest ranges that the budget allows.
    """
    sampled = spread(len(passes), MOST_PASSES)
    seen, unseen = sampled[::2], sampled[1::2]
    calibration = calibrate(passes.only(seen))
    lowering = Lowering(module, Recipe(calibration=calibration))
    candidates = _candidates(lowering, keep_int8)
    runs = _affordable_runs(module)
    count = max(runs // max(len(candidates), 1), FEWEST_PASSES)
    tried = [*(unseen[k] for k in spread(len(unseen), count)), *seen][:count]
    trials = Trials(module, [passes[rank] for rank in tried])
    noise, spares_left = _noises(candidates, lowering, trials, runs), SPARES_TRIED
    ranked = tuple(sorted(candidates, key=lambda c: -noise[c] / max(c.cycles, 1)))

    @cache
    def accuracy(chosen: Choice, headroom: int = 1) -> float:
        return trials.sqnr_db(_moving(module, calibration, chosen, headroom))

    goal, headroom = goal_db, 1
    if goal is None:
        ranked = max(_within_budget(ranked, noise), key=accuracy)
        goal = min(accuracy(()) + DEFAULT_GAIN_DB, accuracy(ranked))
        headroom = next(factor for factor in HEADROOMS if accuracy(ranked, factor) >= goal)
    count = bisect_left(range(len(ranked)), goal, key=lambda n: accuracy(ranked[:n], headroom))
    chosen = ranked[:count]
    for spare in sorted(chosen, key=lambda candidate: -candidate.cycles):
        others = tuple(candidate for candidate in chosen if candidate is not spare)
        room = _noise_of(goal) - _noise_of(accuracy(chosen, headroom))
        if spares_left and spare.cycles and noise[spare] <= room:
            spares_left -= 1
            chosen = others if accuracy(others, headroom) >= goal else chosen
    final, reached = calibrate(passes), accuracy(chosen, headroom)
    mixed = _moving(module, final, chosen, headroom)
    if log.isEnabledFor(logging.INFO):
        _print_choice(module, chosen, headroom)
        log.info(f"On the samples, {accuracy(()):.1f} dB become {reached:.1f} dB.")
        if nn.constraints_of(module).backend == Edge.name:  # no other has a planner
            _print_cost(module, final, mixed)
    if reached < goal:
        warnings.warn(
            f"mixed precision reaches only {reached:.1f} of {goal:g} dB; "
            "lower --goal, or try --precision fp16",
            stacklevel=1,
        )
    return mixed


def _affordable_runs(module: ModuleOp) -> int:
    """Of the model, to rank the candidates. A deeper one gets fewer, however small its tensors."""
    times = repeats(module)
    work = sum(max(op.tensor.size, OP_VALUES) * times.get(op, 1) for op in kernel_ops(module))
    return max(int(TRIAL_VALUES / max(work, 1)), FEWEST_RUNS)


def _noises(
    candidates: list[_Candidate], lowering: Lowering, trials: Trials, runs: int
) -> dict[_Candidate, float]:
    """What each adds in INT8. Where `runs` are too few for all, neighbours share a trial."""
    size, noises = max(ceil(len(candidates) / runs), 1), dict[_Candidate, float]()
    for first in track(range(0, len(candidates), size), "Trying layers in INT8"):
        some = candidates[first : first + size]
        observer = in_int8(lowering, [layer for candidate in some for layer in candidate.layers])
        noises |= dict.fromkeys(
            some, trials.noise(observer, ceil(runs / len(candidates))) / len(some)
        )
    return noises


def _noise_of(sqnr_db: float) -> float:
    return 10 ** (-max(sqnr_db, -300) / 10)


def _moving(module: ModuleOp, base: Calibration, chosen: Choice, headroom: int) -> Calibration:
    """`base` with the `chosen` in FP16, and `headroom` on the unbounded INT8 ranges that stay."""
    fp16 = (*base.fp16, *(node for candidate in chosen for node in candidate.nodes))
    names, narrow = tensor_names(module), calibrated_storage(module, fp16).int8_tensors()
    unbounded = {names[value] for value in narrow if _is_unbounded(kernel_of(value))}
    ranges = (
        replace(r, low=r.low * headroom, high=r.high * headroom) if r.tensor in unbounded else r
        for r in base.ranges
    )
    return replace(base, fp16=fp16, ranges=tuple(ranges))


def _is_unbounded(kernel: nn.Kernel | None) -> bool:
    if isinstance(kernel, nn.Product):
        return kernel.write_back.clamp[1] == inf
    return isinstance(kernel, nn.Pool)


def _within_budget(ranked: Choice, noise: Mapping[_Candidate, float]) -> list[Choice]:
    """The likeliest ways to save enough: without the last candidates, or without a costly one."""
    costs = np.cumsum([0, *(candidate.cycles for candidate in ranked)])
    last = ranked[np.count_nonzero(costs[1:] <= DEFAULT_BUDGET * costs[-1]) :]
    singles = [(c,) for c in ranked if c.cycles >= (1 - DEFAULT_BUDGET) * costs[-1]]
    savings = sorted([last, *singles], key=lambda some: sum(noise[c] for c in some))
    return [tuple(c for c in ranked if c not in left_out) for left_out in savings[:SAVINGS_TRIED]]


def _candidates(lowering: Lowering, keep_int8: Collection[str]) -> list[_Candidate]:
    ops, backend = (
        kernel_ops(lowering.module),
        find_backend(nn.constraints_of(lowering.module).backend),
    )
    group_of = {value: group[0] for group in range_groups(lowering.storage) for value in group}
    readers = defaultdict[SSAValue, list[nn.KernelOp]](list)
    for op in ops:
        if op in lowering.storage.integer and op.origin.nodes:
            readers[group_of.get(op.inputs[0], op.inputs[0])].append(op)

    mentions = Counter(node for op in ops for node in set(op.origin.nodes))
    movable = (
        [op for op in layers if set(op.origin.nodes).isdisjoint(keep_int8)]
        for layers in readers.values()
    )
    return [
        _Candidate(
            tuple(layers),
            tuple(dict.fromkeys(min(op.origin.nodes, key=mentions.__getitem__) for op in layers)),
            sum(backend.cost(op, DType.F16) - backend.cost(op, DType.I8) for op in layers),
        )
        for layers in movable
        if layers
    ]


def _print_choice(module: ModuleOp, chosen: Choice, headroom: int) -> None:
    moved = sum(len(candidate.layers) for candidate in chosen)
    layers = sum(isinstance(op.kernel, nn.Product) for op in kernel_ops(module))
    log.info(f"Mixed precision moves {moved} of {layers} layers to FP16, at these estimated costs:")
    for candidate in chosen:
        log.info(f"{candidate.cycles:+12,} cycles  {', '.join(map(repr, candidate.nodes))}")
    if headroom > 1:
        log.info(f"The INT8 ranges that stay are {headroom} times wider, for unforeseen inputs.")


def _print_cost(module: ModuleOp, int8: Calibration, mixed: Calibration) -> None:
    costs: list[str] = []
    for label, calibration in {"before": int8, "mixed": mixed, "in FP16": None}.items():
        with suppress(Error):  # FP16 may overflow where gains keep the others from it
            cycles = estimated_cycles(quantized_copy(module, calibration))
            costs.append(f"{cycles:,} {label}")
    log.info(f"Cycles by the planner's estimate: {', '.join(costs)}.")
