"""What each optimization gains, in simulated cycles and bytes."""

import pytest
from tiled_graphs import figures, module_of

from npuc.compiler.pipelines import OPTIMIZATIONS, Optimizations
from npuc.errors import Error
from npuc.transforms.tile.planning.model import TUNINGS


def chain(sizes, layers, k=3):
    def network(g):
        x = g.input(*sizes)
        for _ in range(layers):
            x = g.conv(x, sizes[3], k)
        return x

    return network


def joined(g):
    x = g.conv(g.input(1, 32, 32, 32), 64, k=1)
    halves = (g.conv(g.take(x, 3, range(first, first + 32)), 32, k=1) for first in (0, 32))
    return g.conv(g.join(*halves), 32, k=1)


SUITED = {
    "residency": chain((1, 24, 24, 32), 18, k=1),  # too many layers for one group
    "fusion": chain((1, 64, 64, 32), 3, k=1),
    "aliasing": joined,
    "layout": lambda g: g.conv(g.depthwise(g.conv(g.input(1, 28, 28, 32), 128, k=1)), 32, k=1),
    "folding": chain((1, 64, 64, 4), 1),
    "overlap": chain((1, 64, 64, 32), 1),
    "compression": lambda g: g.conv(g.input(1, 1, 1, 512), 256, k=1, density=0.2),
    "loops": chain((1, 300, 64, 32), 1),
}


@pytest.mark.parametrize("optimization", OPTIMIZATIONS)
def test_each_optimization_pays(optimization):
    module = module_of(SUITED[optimization], "edge32")
    figure = "program_bytes" if optimization == "loops" else "cycles"
    without = figures(module, Optimizations(frozenset({optimization})))
    assert figures(module)[figure] < 0.95 * without[figure]


def test_fused_layers_move_only_their_edges():
    found = figures(module_of(SUITED["fusion"], "edge32"))
    assert found["arena_bytes"] == 0
    assert found["dram_bytes"] < 1.05 * 2 * 64 * 64 * 32


def test_a_batch_shares_its_weight_loads():
    weights = 2 * 512 * 512
    one, eight = (figures(module_of(chain((n, 1, 1, 512), 2, k=1), "edge32")) for n in (1, 8))
    assert weights < one["dram_bytes"] < eight["dram_bytes"] < 1.1 * weights
    assert eight["cycles"] < 1.1 * one["cycles"]


def test_two_cores_beat_one():
    network = chain((1, 56, 56, 64), 2)
    one, two = (figures(module_of(network, target)) for target in ("edge32", "edge32x2"))
    assert two["cycles"] < 0.6 * one["cycles"]


def test_work_too_small_for_four_cores_still_gains_from_two_of_them():
    network = chain((1, 12, 12, 64), 2)
    one, four = (figures(module_of(network, "edge32", {"cores": n})) for n in (1, 4))
    assert four["cycles"] < 0.75 * one["cycles"]


def test_tuning_takes_the_fastest_variant():
    module = module_of(chain((1, 40, 40, 32), 2), "edge32")
    cycles = [figures(module, Optimizations(variant=n))["cycles"] for n in range(len(TUNINGS))]
    assert len(set(cycles)) > 1
    assert figures(module, tune=True)["cycles"] == min(cycles)


def test_ten_times_the_rows_need_under_twice_the_code():
    short, tall = (figures(module_of(chain((1, n, 64, 32), 3), "edge32")) for n in (96, 960))
    assert tall["cycles"] > 8 * short["cycles"]
    assert tall["program_bytes"] < 2 * short["program_bytes"]


def test_the_arena_is_reused():
    module = module_of(chain((1, 32, 32, 32), 7, k=1), "edge32")
    found = figures(module, Optimizations(frozenset({"fusion", "residency"})))
    assert found["arena_bytes"] == 2 * 32 * 32 * 32


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (chain((1, 8192, 8192, 16), 1), "node 'conv0' needs more than 1024 MiB of DRAM"),
        (chain((3_000_000, 1, 1, 8), 1), "by node 'conv0' the model needs over 2,000,000"),
        (chain((1, 3000, 3000, 32), 1, k=63), "by node 'conv0' the model needs over 2,000,000"),
    ],
    ids=["memory", "samples", "window"],
)
def test_an_oversized_model_is_refused(network, cause):
    with pytest.raises(Error, match=f"{cause}.*smaller input"):
        figures(module_of(network))
