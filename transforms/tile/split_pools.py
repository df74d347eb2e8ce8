"""Splits pooling windows that are too large for activation SRAM."""

from dataclasses import dataclass, replace
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    RewritePattern,
    op_type_rewrite_pattern,
)

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale, multiplier
from ...dialects.module import target_of
from ...dialects.nn.rewriting import Builder, apply_rules
from ...dialects.tile.boxes import extent_of
from ...dialects.tile.buffers import dram_granule
from ...dialects.tile.unrolling import channel_granule
from ...dialects.windows import Pair, PoolKind, Window
from ...targets import Target
from ...targets.cost import ceil_div

WINDOW_SHARE = 4  # a window may take this part of activation SRAM


def _along(axis: int, value: int, others: Pair) -> Pair:
    return (value, others[1]) if axis == 0 else (others[0], value)


def _split(
    window: Window, source: Pair, result: Pair, most: int
) -> tuple[Window, Pair, Window] | None:
    """A first window and the size of its result, and the window that finishes the work."""
    for axis in (1, 0):
        covers_all = window.pad[axis] == 0 and window.dilation[axis] == 1 == result[axis]
        if covers_all and window.kernel[axis] == source[axis] > most:  # in chunks, then over them
            chunk, count = _along(axis, most, (1, 1)), ceil_div(source[axis], most)
            rest = replace(window, kernel=_along(axis, count, window.kernel))
            return Window(chunk, chunk), _along(axis, count, source), rest
    if min(window.kernel) == 1:
        return None
    fields = (window.kernel, window.stride, window.dilation, window.pad)
    neutral = (1, 1, 1, 0)
    across, down = (
        Window(*(_along(axis, plain, pair) for pair, plain in zip(fields, neutral, strict=True)))
        for axis in (0, 1)
    )
    return across, (source[0], result[1]), down


@dataclass
class SplitPool(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        pool = op.kernel
        x, window = nn.Tensor.of(op.inputs[0]), pool.window
        source, result = ((t.shape[1], t.shape[2]) for t in (x, op.tensor))
        pixel = min(x.shape[3], channel_granule(self.target)) * x.dtype.bytes
        most = max(2, self.target.sram.activation_bytes // WINDOW_SHARE // pixel)
        # Thin pixels lie packed in DRAM, so a load or a store takes several columns at the least.
        narrowest = min(dram_granule(self.target, extent_of(x), x.dtype)[1], source[1])
        rows, columns = (min(window.extent(axis), source[axis]) for axis in (0, 1))
        padded = any(window.pad) or any(window.extent(a, result[a]) > source[a] for a in (0, 1))
        if (
            rows * max(columns, narrowest) <= most
            or (pool.kind is PoolKind.MEAN and padded)  # its divisor varies from pixel to pixel
            or not (found := _split(window, source, result, max(2, most // narrowest)))
        ):
            return
        first, size, rest = found
        scale, zero = pool.rescale.multiplier, pool.rescale.zero_point
        if pool.kind is PoolKind.MAX:
            dtype, early, late = x.dtype, nn.Pool(pool.kind, first), replace(pool, window=rest)
        else:
            scale = multiplier(scale / prod(window.kernel)) if pool.kind is PoolKind.MEAN else scale
            dtype = DType.I32 if x.dtype.is_integer else DType.F32
            early = nn.Pool(PoolKind.SUM, first, Rescale(1.0, zero))
            late = nn.Pool(PoolKind.SUM, rest, Rescale(scale), pool.zero_point)
        grid = x.quantization and (
            x.quantization if dtype is x.dtype else nn.Quantization(x.quantization.scale)
        )
        build, partial = (
            Builder(rewriter),
            nn.Tensor((x.shape[0], *size, x.shape[3]), dtype, x.layout, grid),
        )
        begin = build.op(early, op.inputs, partial, replace(op.origin, tensor=""))
        build.commit(op, build.op(late, [begin], op.tensor, op.origin))


@dataclass(frozen=True)
class SplitPoolsPass(ModulePass):
    """Pools a large window in steps: along rows, then down columns, and long ones in chunks.

    Partial sums of INT8 values are 32-bit integers, so the result does not change. A mean that
    leaves padding out of its count is left whole.
    """

    name = "nn-split-pools"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, SplitPool(target_of(op)))
