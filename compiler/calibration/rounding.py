"""Rounds weights so that their errors cancel on real inputs, and corrects the bias for the rest.

The weights of a filter are rounded one at a time. Each first takes up what it can of the errors
before it, by the covariance of their inputs. This is the method of GPTQ, in its LDL form.
"""

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.calibration import Correction
from ...transforms.quantize.weights import LARGEST_CODE, Filters, pack_rounding
from .statistics import Moments

FEWEST_PATCHES = 32
DAMPING = 0.01  # of the mean variance, added to each
SHRINKAGE = 0.25  # of its own, if there are only as many patches as values in a block
PRUNED = 0.01  # a weight of fewer steps stays zero, so that a sparse layer stays sparse
PANEL = 32  # columns between matrix products


def correct(name: str, filters: Filters, moments: Moments, input_gains: Array) -> Correction:
    """`filters` are in code units."""
    weights, groups = filters.weights, moments.conv.groups
    codes = nearest = np.rint(weights)
    covariance = moments.covariance(input_gains) if moments.count >= FEWEST_PATCHES else None
    if covariance is not None:
        # Side by side, the groups' filters line up with the input's channels.
        by_group = weights.reshape(groups, -1, *weights.shape[1:])
        blocks = moments.to_blocks(np.concatenate(by_group, -1) if groups > 1 else weights)
        wide = moments.from_blocks(_compensated(blocks, _damped(covariance, moments.count)))
        codes = np.concatenate(np.split(wide, groups, -1))
    means = np.stack(np.split(moments.mean(input_gains), groups, -1)).reshape(groups, -1, 1)
    drift = (codes - weights).reshape(groups, -1, means.shape[1]) @ means.astype(np.float32)
    bias = (-drift.ravel() * filters.scales).astype(np.float32)
    return Correction(name, bias, b"" if codes is nearest else pack_rounding(codes - nearest))


def _damped(covariance: Array, count: int) -> Array:
    """Trusts the correlations less, the fewer patches they come from."""
    size = covariance.shape[1]
    variances = covariance.diagonal(0, 1, 2).clip(min=0)
    extra = DAMPING * variances.mean(1, keepdims=True) + SHRINKAGE * size / count * variances
    covariance[:, range(size), range(size)] = variances + extra + 1e-30
    return covariance


def _compensated(weights: Array, covariance: Array) -> Array:
    """Codes for `[blocks, filters, values]`. The busiest inputs go first."""
    order = np.argsort(-covariance.diagonal(0, 1, 2), axis=1, kind="stable")
    block = np.arange(len(order))[:, None]
    backwards = order[:, ::-1]
    ordered = covariance[block[..., None], backwards[:, :, None], backwards[:, None, :]]
    factor = np.linalg.cholesky(ordered)[:, ::-1, ::-1]
    # feedback[b, k, j] is the share of weight j's error that the later weight k takes up.
    feedback = (factor / factor.diagonal(0, 1, 2)[:, None, :]).swapaxes(1, 2)
    feedback = np.ascontiguousarray(feedback, np.float32)
    columns = weights.swapaxes(1, 2)[block, order]
    kept = np.abs(columns) >= PRUNED
    errors = np.zeros_like(columns)
    for first in range(0, columns.shape[1], PANEL):
        panel = slice(first, first + PANEL)
        targets = columns[:, panel] + feedback[:, panel, :first] @ errors[:, :first]
        for k in range(first, first + targets.shape[1]):
            recent = feedback[:, k, None, first:k] @ errors[:, first:k]
            codes = np.rint(targets[:, k - first] + recent[:, 0]).clip(-LARGEST_CODE, LARGEST_CODE)
            codes *= kept[:, k]
            errors[:, k] = columns[:, k] - codes
            columns[:, k] = codes
    return columns[block, np.argsort(order, axis=1)].swapaxes(1, 2)
