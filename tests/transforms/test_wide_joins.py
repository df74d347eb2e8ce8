"""A join of many tensors keeps its bits, and takes time in proportion to their number."""

import pytest
from tiled_graphs import Descent, figures, module_of

from npuc.compiler.pipelines import Optimizations
from npuc.dialects.tile import ops


def mixed_parts(g):
    """Aligned, thin and ragged parts, an input, a repeat, and a part that is read again."""
    x = g.input(1, 5, 6, 32)
    made = [g.conv(x, width, k=1) for width in (32, 64, 8, 8, 16, *[3] * 10, 2, 32, 32, 4)]
    joined = g.join(*made[:2], x, made[0], *made[2:])
    return g.conv(joined, 8), g.conv(made[1], 4), joined


@pytest.mark.parametrize("target", ["edge32", "edge32x2", "edge32-a0", "micro8"])
def test_parts_are_stored_inside_their_join(target):
    seen = Descent(module_of(mixed_parts, target), jitter=1)
    assert sum(bool(op.inside) for op in seen.unrolled.walk() if isinstance(op, ops.AllocOp)) >= 9


def test_without_aliasing_it_is_joined_in_steps():
    seen = Descent(module_of(mixed_parts, "edge32"), Optimizations(frozenset({"aliasing"})))
    assert max(len(op.sources) for op in seen.unrolled.walk() if isinstance(op, ops.ComputeOp)) == 8


@pytest.mark.parametrize("width", [8, 32])
def test_cycles_grow_no_faster_than_the_branches(width):
    def cycles(branches):
        def network(g):
            x = g.input(1, 16, 16, 32)
            return g.conv(g.join(*(g.conv(x, width, k=1) for _ in range(branches))), 32, k=1)

        return figures(module_of(network, "edge32"))["cycles"]

    assert cycles(100) < 100 / 30 * cycles(30)
