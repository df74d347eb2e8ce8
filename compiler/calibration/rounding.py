"""Rounds weights so that their errors cancel on real inputs, and corrects the bias for the rest.

The weights of a filter are rounded one at a time. Each first takes up what it can of the errors
before it, by the covariance of their inputs. This is the method of GPTQ, in its LDL form.
"""

from collections.abc import Mapping

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import Correction
from ...transforms.nn.fragile import is_softmax
from ...transforms.quantize.encoding import Encoding
from ...transforms.quantize.graph import kernel_of
from ...transforms.quantize.weights import (
    LARGEST_CODE,
    Filters,
    in_code_units,
    nearest_codes,
    pack_rounding,
)
from .moments import Moments

FEWEST_PATCHES = 32
DAMPING = 0.01  # of the mean variance, added to each
SHRINKAGE = 0.25  # of its own, if there are only as many patches as values in a block
PRUNED = 0.01  # a weight of fewer steps stays zero, so that a sparse layer stays sparse
PANEL = 32  # columns between matrix products
COVERAGES = (2.0 ** (-np.arange(33) / 4)).round(4)
SATURATION_WEIGHT = 4  # an input may vary more than it did in the samples


def must_keep_zero(op: nn.KernelOp) -> bool:
    """Whether a layer may take zeros to zeros. On padding, a normalization magnifies any bias."""
    assert isinstance(op.kernel, nn.Conv)
    source = kernel_of(op.inputs[0])
    has_bias = op.kernel.parameters(op.tensor.shape[-1], DType.F32)[0].any()
    return not has_bias and not (source and is_softmax(source))


class Rounder:
    """Corrects the layers whose input has these `moments`, and is stored as `x`."""

    def __init__(self, moments: Moments, x: Encoding, groups: int, keeps_zero: bool) -> None:
        self._groups = groups
        self._moments, self._scale, self._keeps_zero = moments, x.scale, keeps_zero
        self._mean = moments.mean(x.gains).astype(np.float32)
        self._variances = self._feedback = None
        covariance = moments.covariance(x.gains) if moments.count >= FEWEST_PATCHES else None
        if covariance is None:
            return
        self._variances = moments.from_blocks(covariance.diagonal(0, 1, 2)[:, None].clip(min=0))
        if keeps_zero:  # so the weights must also make up for the mean error
            mean = moments.to_blocks(self._mean[None])
            covariance += mean * mean.swapaxes(1, 2)
        self._feedback = _feedback(_damped(covariance, moments.count))

    def correct(self, layers: Mapping[str, Filters], per_tensor: bool) -> list[Correction]:
        """All go through the columns together, as a column costs much the same for any length."""
        scaled = [self._in_code_units(real, per_tensor) for real in layers.values()]
        rounded = self._codes([filters.weights for filters, _ in scaled])
        means = _by_group(self._mean, self._groups).swapaxes(1, 2)
        corrections: list[Correction] = []
        for name, (filters, coverage), codes in zip(layers, scaled, rounded, strict=True):
            drift = (codes - filters.weights).reshape(self._groups, -1, means.shape[1]) @ means
            bias = np.where(self._keeps_zero, 0, -drift.ravel() * filters.scales)
            changes = codes - nearest_codes(filters.weights)
            rounding = pack_rounding(changes) if self._feedback else b""
            corrections.append(Correction(name, bias.astype(np.float32), rounding, coverage))
        return corrections

    def _in_code_units(self, real: Filters, per_tensor: bool) -> tuple[Filters, float]:
        filters = in_code_units(real, self._scale, per_tensor)
        if not per_tensor or self._variances is None:
            return filters, 1.0
        coverage = _best_coverage(filters.rows, _by_group(self._variances, self._groups))
        return in_code_units(real, self._scale, per_tensor, coverage), coverage

    def _codes(self, layers: list[Array]) -> list[Array]:
        if not self._feedback:
            return list(map(nearest_codes, layers))
        # Side by side, the groups' filters line up with the input's channels.
        by_group = [w.reshape(self._groups, -1, *w.shape[1:]) for w in layers]
        groups, filters, *taps, depth = (joined := np.concatenate(by_group, 1)).shape
        wide = np.moveaxis(joined, 0, 3).reshape(filters, *taps, groups * depth)
        wide = self._moments.from_blocks(
            _compensated(self._moments.to_blocks(wide), *self._feedback)
        )
        joined = np.moveaxis(wide.reshape(filters, *taps, groups, depth), 3, 0)
        parts = np.split(joined, np.cumsum([w.shape[1] for w in by_group[:-1]]), 1)
        return [
            np.ascontiguousarray(x).reshape(w.shape) for x, w in zip(parts, layers, strict=True)
        ]


def _by_group(patch: Array, groups: int) -> Array:
    """A patch of all the channels as `[groups, 1, values]`, in the order of a filter's weights."""
    return np.stack(np.split(patch, groups, -1)).reshape(groups, 1, -1)


def _best_coverage(rows: Array, variances: Array) -> float:
    """Lets a few huge weights saturate if their inputs hardly vary, as the bias makes up for that.

    Folding a batch normalization gives such weights to nearly dead channels.
    """
    sizes = np.abs(rows).reshape(len(variances), -1, variances.shape[2])
    shares = np.broadcast_to(variances, sizes.shape)
    mass = np.bincount((sizes * 16).astype(np.intp).ravel(), shares.ravel())
    beyond = np.maximum(np.arange(len(mass)) / 16 - LARGEST_CODE * COVERAGES[:, None], 0)
    errors = SATURATION_WEIGHT * beyond**2 @ mass + mass.sum() * COVERAGES**2 / 12
    return float(COVERAGES[errors.argmin()])


def _damped(covariance: Array, count: int) -> Array:
    """Trusts the correlations less, the fewer patches they come from."""
    size = covariance.shape[1]
    variances = covariance.diagonal(0, 1, 2).clip(min=0)
    extra = DAMPING * variances.mean(1, keepdims=True) + SHRINKAGE * size / count * variances
    covariance[:, range(size), range(size)] = variances + extra + 1e-30
    return covariance


def _feedback(covariance: Array) -> tuple[Array, Array]:
    """The order of each block's weights, with the busiest inputs first, and their shares.

    `shares[b, k, j]` is how much of weight j's error the later weight k takes up.
    """
    order = np.argsort(-covariance.diagonal(0, 1, 2), axis=1, kind="stable")
    pairs = zip(covariance, order[:, ::-1], strict=True)
    lower = _cholesky(np.stack([c.take(k, 0).take(k, 1) for c, k in pairs]))
    upper = lower[:, ::-1, ::-1]
    return order, np.divide(upper.swapaxes(1, 2), upper.diagonal(0, 1, 2)[:, :, None], order="C")


def _cholesky(matrices: Array) -> Array:
    """A panel at a time, in float32, which takes a third of the time that NumPy's own does."""
    lower = np.zeros_like(matrices)
    for first in range(0, matrices.shape[1], PANEL):
        panel = slice(first, first + PANEL)
        known = lower[:, first:, :first]
        rest = matrices[:, first:, panel] - known @ known[:, :PANEL].swapaxes(1, 2)
        lower[:, panel, panel] = corner = np.linalg.cholesky(rest[:, :PANEL])
        if rest.shape[1] > PANEL:
            below = rest[:, PANEL:] @ np.linalg.inv(corner).swapaxes(1, 2)
            lower[:, first + PANEL :, panel] = below
    return lower


def _compensated(weights: Array, order: Array, shares: Array) -> Array:
    """Codes for `[blocks, filters, values]`."""
    block = np.arange(len(order))[:, None]
    columns = weights.swapaxes(1, 2)[block, order]
    errors = np.empty_like(columns)
    for first in range(0, columns.shape[1], PANEL):
        panel = slice(first, first + PANEL)
        # A column holds its target until it is rounded. Its share of its own is 1.
        errors[:, panel] = columns[:, panel] + shares[:, panel, :first] @ errors[:, :first]
        highs = (np.abs(columns[:, panel]) >= PRUNED) * np.float32(LARGEST_CODE)
        limits = zip(-highs.swapaxes(0, 1), highs.swapaxes(0, 1), strict=True)
        for k, (low, high) in enumerate(limits, first):
            target = (shares[:, k, None, first : k + 1] @ errors[:, first : k + 1])[:, 0]
            column, codes = columns[:, k], np.minimum(np.maximum(np.rint(target), low), high)
            np.subtract(column, codes, out=errors[:, k])
            column[...] = codes
    return columns[block, np.argsort(order, axis=1)].swapaxes(1, 2)
