"""Finds the inputs of matrix products that outliers leave too coarse, and what is worth doing.

A map can give each channel of its result a gain, which moves outliers into the weights. And a
product can take its input in two rows. Each remedy is priced by the noise that it removes, as a
share of its products' signal, against the share of the model's cycles that it adds.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.nn.rewriting import producer, users
from ...transforms.quantize.equalize import factors_of
from ...transforms.quantize.graph import is_one_input_chain, kernel_ops
from ...transforms.quantize.recurrence import is_only_moved, recurrences, states
from ...transforms.quantize.sharing import channel_count
from ...transforms.quantize.weights import LARGEST_CODE
from ...transforms.quantize.wide import allows_wide, can_be_wide, is_matrix_product
from .rounding import must_keep_zero
from .statistics import Spread

PRICE = 0.25  # the share of noise that is worth all the model's cycles
BUDGET = 0.08  # of the model's cycles, that wide layers may add in all
LEAST_NOISE = 2e-4  # that a remedy must remove; less is ordinary for INT8
SHARES = (0.25, 0.5, 0.75, 1)  # of a channel's importance that stays out of the weights
QUIET = 0.5  # of the median channel's range, that every channel is taken to reach
WEIGHT_RATIO = 1000  # of two channels, beyond which the lesser gets no less precision
FILTERS = 256  # of a layer, that stand for all

# Rough costs, which hold for no machine in particular.
MACS_PER_CYCLE = 1024
FREE_ROWS = 64  # take no longer than loading the weights does
MAP_CYCLES = 0.5  # for each value
SCALING_CYCLES = 0.25  # for each value
ROW_CYCLES = 2  # for each value that is split in two, or summed from two
LATENCY = 400  # of the two maps around a wide product


@dataclass(frozen=True, eq=False)
class Remedy:
    """For one tensor: its channels' `gains`, up to a common factor, and its `wide` readers."""

    tensor: SSAValue
    gains: Array | None
    wide: tuple[nn.KernelOp, ...]
    noise: float  # that it removes
    cycles: float


def matrix_readers(module: ModuleOp) -> dict[SSAValue, list[nn.KernelOp]]:
    """Products with a constant matrix, and a state's feeders, by the tensor that they read."""
    found = defaultdict[SSAValue, list[nn.KernelOp]](list)
    ops, feeders = _outside_recurrences(kernel_ops(module)), state_feeders(module)
    for op in (op for op in ops if is_matrix_product(op) or op in feeders):
        source = op.inputs[0]
        while isinstance(move := source.owner, nn.KernelOp) and _keeps_channels(move):
            source = move.inputs[0]
        found[source].append(op)
    return found


def state_feeders(module: ModuleOp) -> set[nn.KernelOp]:
    """The products of few rows that a recurrent state is computed from.

    They are wide whatever their noise in one pass, since the state adds that up over many.
    """
    ops = kernel_ops(module)
    sources = {result for x, result in states(module) if not is_only_moved(x, result)}
    if not sources or not allows_wide(nn.constraints_of(module)):
        return set()
    for op in reversed(ops):
        sources.update(op.inputs if op.result in sources else ())
    return {
        op
        for op in _outside_recurrences(ops)
        if op.result in sources and can_be_wide(op) and _cycles(op, 2) == _cycles(op)
    }


def _outside_recurrences(ops: Sequence[nn.KernelOp]) -> list[nn.KernelOp]:
    """Unrolled steps get no remedy, so that they keep sharing their weights."""
    steps = {op for recurrence in recurrences(ops) for op in recurrence}
    return [op for op in ops if op not in steps]


def _keeps_channels(op: nn.KernelOp) -> bool:
    kernel = op.kernel
    if isinstance(kernel, nn.Move) and len(op.inputs) == 1:
        last, whole = len(op.tensor.shape) - 1, nn.moves.whole(channel_count(op.result))
        is_moved = all((p.axes[-1], p.runs[-1]) == (last, whole) for p in kernel.pieces)
    else:
        is_moved = isinstance(kernel, nn.Reshape)
    return is_moved and channel_count(op.result) == channel_count(op.inputs[0])


def choose_remedies(
    module: ModuleOp,
    spreads: Mapping[SSAValue, Spread],
    peaks: Mapping[SSAValue, Array],
    gains: Mapping[SSAValue, Array],
) -> list[Remedy]:
    """`peaks` are as `Extremes.seen`. `gains` are those of the tensors without a remedy."""
    total, feeders = max(sum(map(_cycles, kernel_ops(module))), 1), state_feeders(module)

    def worth(remedy: Remedy) -> float:
        return remedy.noise - max(PRICE * remedy.cycles / total, LEAST_NOISE)

    offers = [
        remedy
        for tensor, readers in matrix_readers(module).items()
        for remedy in _remedies(
            tensor,
            readers,
            spreads[tensor],
            peaks[tensor],
            gains[tensor],
            feeders.issuperset(readers),
        )
        if worth(remedy) > 0
    ]
    chosen, left = dict[SSAValue, Remedy](), BUDGET * total
    for remedy in sorted(offers, key=lambda remedy: remedy.cycles / remedy.noise):
        held = chosen.get(remedy.tensor)
        extra = remedy.cycles * bool(remedy.wide) - (held.cycles * bool(held.wide) if held else 0)
        if extra <= left and (not held or worth(remedy) > worth(held)):
            chosen[remedy.tensor], left = remedy, left - extra
    return list(chosen.values())


def _cycles(op: nn.KernelOp, rows: int = 1) -> float:
    """With so many `rows` for each of a product's own."""
    if isinstance(op.kernel, nn.Map) and not is_one_input_chain(op):
        return MAP_CYCLES * op.tensor.size
    least = FREE_ROWS * op.kernel.weights.size if isinstance(op.kernel, nn.Conv) else 0
    return max(rows * op.origin.macs, least) / MACS_PER_CYCLE


def _remedies(
    tensor: SSAValue,
    readers: Sequence[nn.KernelOp],
    spread: Spread,
    peaks: Array,
    gains: Array,
    feeds_state: bool,
) -> Iterator[Remedy]:
    if not peaks.any() or not np.isfinite(spread.variance).all():
        return
    noise = _Noise(tensor, readers, spread, peaks)
    before, scaling = noise.of(gains), _scaling_cycles(tensor)
    if feeds_state:  # its readers are wide already, which leaves the noise of their weights
        if scaling is not None:
            best = min(map(noise.gains, SHARES), key=partial(noise.of, wide=True))
            yield Remedy(tensor, best, (), noise.of(gains, True) - noise.of(best, True), 0)
        return
    sides = (op.tensor.size + nn.Tensor.of(op.inputs[0]).size for op in readers)
    widening = sum(_cycles(op, 2) - _cycles(op) + LATENCY for op in readers)
    widening += ROW_CYCLES * sum(sides)
    # A convolution has evened its channels out. What noise is left averages out over many rows.
    is_even = producer(tensor, nn.Conv) and nn.Tensor.of(tensor).size > FREE_ROWS // 4 * len(gains)
    may_widen = allows_wide(nn.constraints_of(tensor)) and not is_even
    forms = [((), 0.0), *[(tuple(readers), widening)] * may_widen]
    for wide, cycles in forms:
        yield Remedy(tensor, None, wide, before - noise.of(gains, bool(wide)), cycles)
        if scaling is not None:
            tried = {noise.of(g, bool(wide)): g for g in map(noise.gains, SHARES)}
            least = min(tried)
            yield Remedy(tensor, tried[least], wide, before - least, cycles + scaling)


def _scaling_cycles(tensor: SSAValue) -> float | None:
    """What it takes to give each channel a gain, and to undo those that a residual carries on."""
    op = tensor.owner
    if not isinstance(op, nn.KernelOp) or not isinstance(op.kernel, nn.Map):
        return None
    allowed = nn.constraints_of(op)
    if is_one_input_chain(op) or not (allowed.scaling and allowed.expressions):
        return None
    values, pending = 0 if factors_of(op) else op.tensor.size, [tensor]
    while pending:
        for reader in users(value := pending.pop()):
            if not isinstance(reader, nn.KernelOp) or is_one_input_chain(reader):
                return None
            if isinstance(reader.kernel, nn.Conv):
                pending += [reader.result] * (value in reader.inputs[1:])
            elif isinstance(reader.kernel, nn.Map):
                values += nn.Tensor.of(value).size
            elif _keeps_channels(reader):
                pending.append(reader.result)
            else:
                return None
    return SCALING_CYCLES * values


class _Noise:
    """What rounding a tensor and its readers' weights adds to their results, over their signal."""

    def __init__(
        self, tensor: SSAValue, readers: Sequence[nn.KernelOp], spread: Spread, peaks: Array
    ) -> None:
        self._peaks = peaks
        self._layers: list[tuple[Array, Array]] = []
        typical = spread.typical.clip(min=1e-60)
        self._importance = _is_residual(tensor) * np.ones_like(typical) / typical.sum()
        for op in readers:
            conv = cast(nn.Conv, op.kernel)
            some = slice(None, None, -(-len(conv.weights) // FILTERS))
            scales = conv.parameters(len(conv.weights), DType.F32)[1][some, None, None, None]
            sizes = np.abs(conv.weights[some] * scales.astype(np.float64)).max((1, 2))
            if signal := (sizes**2).sum(0) @ typical:
                sizes /= np.sqrt(signal)
                self._importance += (sizes**2).sum(0)
                uncorrected = spread.variance + must_keep_zero(op) * spread.mean**2
                self._layers.append((sizes, uncorrected))

    def of(self, gains: Array, wide: bool = False) -> float:
        step = 0 if wide else (self._peaks * gains).max(1).sum() / 255
        noise = step**2 * (self._importance / gains**2).sum()
        for sizes, energy in self._layers:
            noise += (((sizes / gains).max(1) / LARGEST_CODE) ** 2).sum() * (energy @ gains**2)
        return float(noise / 12)

    def gains(self, share: float) -> Array:
        """A quiet channel is taken for a typical one, since it may only not have fired yet."""
        sizes, weights = self._peaks.max(0), np.sqrt(self._importance)
        sizes = np.hypot(sizes, np.median(sizes[sizes > 0]) * QUIET)
        weights = np.maximum(weights, weights.max() / WEIGHT_RATIO).clip(min=1e-60)
        return weights**share / sizes ** (1 - share)


def _is_residual(value: SSAValue) -> bool:
    ops = (op for op in users(value) if isinstance(op, nn.KernelOp))
    return any(
        (isinstance(op.kernel, nn.Conv) and value in op.inputs[1:])
        or (_keeps_channels(op) and _is_residual(op.result))
        for op in ops
    )
