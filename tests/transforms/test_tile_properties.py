"""The pure functions under tiling and scheduling, against brute force on seeded random cases."""

from itertools import combinations, product

import numpy as np
import pytest
from tiled_graphs import Int8Graph

from npuc.dialects import nn, npu
from npuc.dialects.npu import Access, Memory, Operand
from npuc.dialects.npu.footprint import footprint
from npuc.dialects.tile import pipeline
from npuc.dialects.tile.boxes import evenly, whole
from npuc.dialects.tile.layers import layer_for
from npuc.dialects.windows import PoolKind, Window
from npuc.targets import load_target
from npuc.transforms.npu.dependences import dependences
from npuc.transforms.tile.planning.placement import NoRoom, Request, pack, spread


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def layer_of(value):
    return layer_for(value.owner)


@pytest.mark.parametrize("place", [pack, lambda *problem: spread(*problem, 256)])
def test_live_buffers_never_overlap(rng, place):
    for _ in range(100):
        requests = [Request(32 * n, *sorted(draw(rng, 0, 6, 2))) for n in draw(rng, 1, 20, 8)]
        capacity = sum(request.size for request in requests)
        placed = list(zip(place(requests, capacity), requests, strict=True))
        assert all(at % 32 == 0 and 0 <= at <= capacity - r.size for at, r in placed)
        for (p, a), (q, b) in combinations(placed, 2):
            assert a.last < b.first or b.last < a.first or p + a.size <= q or q + b.size <= p


def test_placement_names_the_fullest_group():
    with pytest.raises(NoRoom) as refusal:
        pack([Request(64, 0, 2), Request(32, 0, 0), Request(48, 1, 1)], 100)
    assert refusal.value.group == 1


def test_even_cuts_cover_a_span(rng):
    for low, size, most, granule in (draw(rng, 1, 40, 4) for _ in range(300)):
        spans = evenly((low, low + size), most, granule)
        assert [row for span in spans for row in range(*span)] == list(range(low, low + size))
        assert all(0 < b - a <= max(most, granule) and (a - low) % granule == 0 for a, b in spans)


def random_operand(rng, dimensions):
    window = (4000, int(rng.integers(50, 300))) if rng.random() < 0.5 else None
    return Operand(
        Memory.ACT, int(rng.integers(4000, 4200)), draw(rng, -40, 41, dimensions), window
    )


def bytes_of(access):
    operand, found = access.operand, set()
    for index in product(*map(range, access.shape)):
        address = operand.address + int(np.dot(index, (*operand.strides, 1)))
        first, size = operand.window or (0, 1 << 30)
        found.add(first + (address - first) % size)
    return found


def test_a_footprint_holds_exactly_the_bytes_touched(rng):
    for dimensions in draw(rng, 0, 4, 200):
        access = Access(random_operand(rng, dimensions), draw(rng, 1, 6, dimensions + 1), False)
        start, stop, mask = footprint(access)
        assert {at for at in range(start, stop) if mask >> at - start & 1} == bytes_of(access)


def scaled(operand, factor):
    _, address, strides, window, _ = operand
    strides, window = (x and tuple(factor * n for n in x) for x in (strides, window))
    return Operand(operand.memory, factor * address, strides, window)


@pytest.mark.parametrize(("alignment", "exact"), [(1, True), (4, True), (4, False), (6, False)])
def test_dependences_order_exactly_the_instructions_that_conflict(rng, alignment, exact):
    target = load_target("edge32")
    moves = [
        npu.Move(*(scaled(random_operand(rng, 1), alignment) for _ in "ab"), draw(rng, 1, 9, 2))
        for _ in range(120)
    ]
    touched = [[(bytes_of(a), a.writes) for a in move.accesses(target)] for move in moves]
    ancestors = []
    for later, direct in enumerate(dependences([move.accesses(target) for move in moves], exact)):
        conflicting = {
            earlier
            for earlier in range(later)
            for (mine, writes), (theirs, wrote) in product(touched[later], touched[earlier])
            if (writes or wrote) and mine & theirs
        }
        ancestors.append(direct.union(*(ancestors[earlier] for earlier in direct)))
        assert direct <= conflicting <= ancestors[later]


def spread_access(rng, memory, unit):
    """In one of three ranges of addresses, each with an alignment of its own."""
    region, dimensions = int(rng.integers(3)), int(rng.integers(3))
    operand = Operand(memory, int(rng.integers(100, 160)), draw(rng, -12, 13, dimensions))
    operand = scaled(operand, unit << region).shifted(unit * 10_000 * region)
    *counts, run = draw(rng, 1, 5, dimensions + 1)
    return Access(operand, (*counts, run << region), bool(rng.integers(2)))


@pytest.mark.parametrize("memory", [Memory.ACT, Memory.ARENA])
@pytest.mark.parametrize(("cell", "exact"), [(1, True), (3, False)])
def test_dependences_are_on_each_cells_last_writer_and_its_readers_since(rng, memory, cell, exact):
    code = [[spread_access(rng, memory, cell) for _ in range(n)] for n in draw(rng, 0, 4, 300)]
    writer, readers, expected = {}, {}, []
    for index, accesses in enumerate(code):
        earlier = set()
        for access in accesses:
            for at in {address // cell for address in bytes_of(access)}:
                earlier.add(writer.get(at, index))
                if access.writes:
                    earlier.update(readers.pop(at, ()))
                    writer[at] = index
                else:
                    readers.setdefault(at, []).append(index)
        expected.append(earlier - {index})
    assert dependences(code, exact) == expected


@pytest.mark.parametrize(("shape", "strides"), [((2, 0), (32,)), ((2, 2, 32), ()), ((32,), (8, 8))])
def test_dependences_leave_malformed_operands_to_the_verifier(shape, strides):
    access = Access(Operand(Memory.ARENA, 0, strides), shape, True)
    assert len(dependences([[access], [access]])) == 2


def random_window(g, x):
    window = Window(*(draw(g.rng, 1, n, 2) for n in (4, 4, 3)), draw(g.rng, 0, 3, 2))
    samples, *_, depth = nn.Tensor.of(x).shape
    weights = g.rng.integers(-9, 9, (6, *window.kernel, depth // 2), np.int8)
    conv = nn.Conv(weights=weights, multipliers=g.scales(6, 1), window=window, groups=2)
    kernel, channels = (conv, 6) if g.rng.random() < 0.5 else (nn.Pool(PoolKind.MAX, window), depth)
    return g.add(kernel, [x], (samples, *draw(g.rng, 1, 5, 2), channels))


def broadcast(g, x):
    sizes = [size if g.rng.random() < 0.5 else 1 for size in nn.Tensor.of(x).shape]
    return g.average(x, g.input(*sizes))


LAYERS = {
    "window": random_window,
    "broadcast": broadcast,
    "matmul": lambda g, x: g.matmul(x, g.input(2, 5, 3, 4)),
    "gather": lambda g, x: g.take(x, int(g.rng.integers(1, 4)), g.rng.integers(-1, 4, 7)),
    "transpose": lambda g, x: g.transpose(x, (0, *g.rng.permutation([1, 2, 3]).tolist())),
    "join": lambda g, x: g.join(x, g.input(2, 5, 6, 3)),
    "reshape": lambda g, x: g.reshape(x, *g.rng.permutation([2, 3, 4, 10])),
}


def inside(array, box):
    return array.reshape(-1, *array.shape[2:])[tuple(slice(*span) for span in box)]


@pytest.mark.parametrize("kind", LAYERS)
def test_a_tile_depends_on_nothing_outside_what_it_reads(rng, kind):
    g = Int8Graph()
    for _ in range(60):
        layer = layer_of(LAYERS[kind](g, g.input(2, 5, 6, 4)))
        box = tuple(tuple(sorted(rng.choice(n + 1, 2, False).tolist())) for n in layer.extent)
        clean, noisy = (
            [rng.integers(-128, 128, x.shape, np.int8) for x in layer.operands] for _ in range(2)
        )
        for operand, (source, copy) in enumerate(zip(clean, noisy, strict=True)):
            if read := layer.reads(operand, box):
                inside(copy, read)[...] = inside(source, read)
        expected, actual = (layer.kernel.evaluate(x, layer.result) for x in (clean, noisy))
        np.testing.assert_array_equal(inside(actual, box), inside(expected, box))


def test_a_kept_tensor_is_finished_though_its_reader_skips_its_last_row():
    g = Int8Graph()
    kept = g.conv(g.input(1, 8, 4, 8), 8)
    stages = [
        pipeline.Stage(layer_of(kept), ("x",), "kept", 1, (1, 1, 1)),
        pipeline.Stage(layer_of(g.take(kept, 1, range(0, 8, 2))), ("kept",), "y", 1, (1, 1, 1)),
    ]
    bands = pipeline.interleave(stages, [whole(stage.layer.extent) for stage in stages])
    assert [band.box[0] for band in bands if band.stage == 0] == [(r, r + 1) for r in range(8)]
