"""The strided blocks of a reshape's tile, against NumPy's reshape."""

import numpy as np
import pytest
from tiled_graphs import Descent, module_of

from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.tile.blocks import flat_hull, reshape_blocks
from npuc.dialects.tile.boxes import size_of, whole
from npuc.dialects.tile.buffers import Buffer, Space
from npuc.dialects.tile.schedule import SCHEDULE, Loop, Schedule, ScheduleAttr
from npuc.errors import Error


def random_extent(rng, factors):
    axes = rng.integers(0, 3, len(factors))
    return tuple(int(np.prod(factors[axes == axis])) for axis in range(3))


def random_box(rng, extent):
    ends = (sorted(rng.choice(size + 1, 2, replace=False).tolist()) for size in extent)
    return tuple(
        tuple(span) if rng.random() < 0.5 else (0, size)
        for span, size in zip(ends, extent, strict=True)
    )


def inside(values, box):
    return values[tuple(slice(*span) for span in box)]


def test_blocks_copy_each_element_of_a_tile_once():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        factors = rng.choice([2, 2, 3, 5, 7], rng.integers(1, 7))
        source, result = random_extent(rng, factors), random_extent(rng, factors)
        box, part = random_box(rng, result), random_box(rng, [size + 1 for size in source])
        values = np.arange(1, factors.prod() + 1).reshape(source)
        available = np.zeros_like(values)
        inside(available, part)[:] = inside(values, part)
        _, columns, channels = size_of(box)
        tile = np.zeros(size_of(box), int)  # as a dense buffer that holds the tile alone
        for _, start, landing, dimensions in reshape_blocks(source, result, box, part):
            lengths, source_steps, result_steps = zip(*dimensions, strict=True)
            counters = np.indices(lengths).reshape(len(lengths), -1).T
            placed = counters @ result_steps + landing - [low for low, _ in box]
            taken = values[tuple((counters @ source_steps + start).T)]
            np.add.at(tile.reshape(-1), placed @ (columns * channels, channels, 1), taken)
        assert np.array_equal(tile, inside(available.reshape(result), box))


@pytest.mark.parametrize(
    ("source", "result", "box", "count"),
    [
        ((80, 80, 144), (1, 6400, 144), ((0, 1), (0, 6400), (32, 64)), 1),
        ((80, 80, 144), (1, 6400, 144), ((0, 1), (70, 6010), (32, 64)), 3),  # two partial rows
        ((1, 257, 384), (257, 6, 64), ((0, 257), (2, 4), (0, 32)), 1),
        ((257, 6, 64), (1, 257, 384), ((0, 1), (9, 200), (32, 224)), 3),  # two partial heads
        ((600, 4, 9), (400, 6, 9), ((0, 400), (1, 6), (0, 8)), 4),  # two rows lie in three
    ],
)
def test_a_tile_takes_a_few_blocks_however_many_pixels_it_has(source, result, box, count):
    assert len(list(reshape_blocks(source, result, box, whole(source)))) == count


def test_the_hull_of_consecutive_elements_is_tight():
    extent = (3, 4, 2)
    for low in range(24):
        for high in range(low + 1, 25):
            positions = np.unravel_index(np.arange(low, high), extent)
            assert flat_hull((low, high), extent) == tuple(
                (p.min(), p.max() + 1) for p in positions
            )


def reshaped(schedule):
    def network(g):
        result = g.reshape(g.depthwise(g.input(1, 4, 8, 128)), 1, 8, 4, 128)
        result.owner.attributes[SCHEDULE] = ScheduleAttr(schedule)
        return g.depthwise(result)

    return module_of(network, "edge32")


def test_a_slab_of_channels_is_one_move():
    descent = Descent(reshaped(Schedule(band=8, loop=Loop(splits=(1, 1, 2)))))
    assert len(descent.instructions(npu.Move)) == 2


@pytest.mark.parametrize("extent", [(8, 6, 128), (8, 4, 160)])
def test_a_buffer_that_is_wider_than_a_reshape_is_refused(extent):
    with pytest.raises(Error, match="no more columns or channels than its result"):
        Descent(reshaped(Schedule(buffer=Buffer(Space.ACT, extent, DType.I8))))
