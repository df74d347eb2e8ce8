"""Rounds weights so that their errors cancel on real inputs, and corrects the bias for the rest.

The weights of a filter are rounded one at a time. Each first takes up what it can of the errors
before it, by the covariance of their inputs. This is the method of GPTQ, in its LDL form.
"""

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
from .statistics import Moments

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


def correct(
    name: str,
    real: Filters,
    moments: Moments,
    x: Encoding,
    per_tensor: bool,
    keeps_zero: bool = False,
) -> Correction:
    """The correction of a layer whose input has these `moments`, and is stored as `x`."""
    filters, groups, coverage = in_code_units(real, x.scale, per_tensor), moments.conv.groups, 1.0
    covariance = moments.covariance() if moments.count >= FEWEST_PATCHES else None
    if per_tensor and covariance is not None:
        variances = moments.from_blocks(covariance.diagonal(0, 1, 2)[:, None].clip(min=0))
        coverage = _best_coverage(filters.rows, _by_group(variances, groups))
        filters = in_code_units(real, x.scale, per_tensor, coverage)
    weights = filters.weights
    codes = nearest = nearest_codes(weights)
    if covariance is not None:
        if keeps_zero:  # so the weights must also make up for the mean error
            mean = moments.to_blocks(moments.mean()[None])
            covariance = covariance + mean * mean.swapaxes(1, 2)
        # Side by side, the groups' filters line up with the input's channels.
        by_group = weights.reshape(groups, -1, *weights.shape[1:])
        blocks = moments.to_blocks(np.concatenate(by_group, -1) if groups > 1 else weights)
        wide = moments.from_blocks(_compensated(blocks, _damped(covariance, moments.count)))
        codes = np.concatenate(np.split(wide, groups, -1))
    means = _by_group(moments.mean(), groups).swapaxes(1, 2).astype(np.float32)
    drift = (codes - weights).reshape(groups, -1, means.shape[1]) @ means
    bias = np.where(keeps_zero, 0, -drift.ravel() * filters.scales).astype(np.float32)
    rounding = b"" if codes is nearest else pack_rounding(codes - nearest)
    return Correction(name, bias, rounding, coverage)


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


def _compensated(weights: Array, covariance: Array) -> Array:
    """Codes for `[blocks, filters, values]`. The busiest inputs go first."""
    order = np.argsort(-covariance.diagonal(0, 1, 2), axis=1, kind="stable")
    block = np.arange(len(order))[:, None]
    backwards = order[:, ::-1]
    ordered = np.stack([c[k].take(k, 1) for c, k in zip(covariance, backwards, strict=True)])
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
            codes = nearest_codes(targets[:, k - first] + recent[:, 0])
            codes *= kept[:, k]
            errors[:, k] = columns[:, k] - codes
            columns[:, k] = codes
    return columns[block, np.argsort(order, axis=1)].swapaxes(1, 2)
