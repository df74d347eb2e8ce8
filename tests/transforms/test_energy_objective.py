"""`--objective energy` trades cycles for energy, and never loses any."""

import pytest
from tiled_graphs import Descent, figures, module_of

import npuc
from npuc.compiler import tuning
from npuc.compiler.pipelines import Optimizations
from npuc.tools.commands.demo import FOLDER as DEMO
from npuc.transforms.tile.planning.energy import Prices

ENERGY = Optimizations(objective="energy")
EXPORT = {"backend": "tflite", "objective": "energy"}


def wide_rows(g):
    x = g.input(1, 12, 96, 16)
    for _ in range(4):
        x = g.conv(x, 16)
    return x


def test_the_schedule_changes_and_the_energy_falls():
    module = module_of(wide_rows)
    fast, frugal = figures(module), figures(module, ENERGY)
    assert frugal["energy_uj"] < 0.95 * fast["energy_uj"]
    assert frugal["dram_bytes"] < fast["dram_bytes"]
    assert frugal["cycles"] > fast["cycles"]
    assert Descent(module, ENERGY).loops != Descent(module).loops  # both give the bits of `nn`


def test_a_planner_that_misjudges_energy_is_overruled(monkeypatch):
    right = Prices.of
    monkeypatch.setattr(Prices, "of", lambda *arguments: -right(*arguments))
    module = module_of(lambda g: g.conv(g.conv(g.input(1, 8, 8, 8), 8), 8))
    default = figures(module)
    assert tuning.simulated_cost(module, ENERGY).pj > default["energy_uj"] * 1e6
    assert figures(module, ENERGY) == default


@pytest.mark.parametrize(
    ("rivals", "winner"),
    [
        ([(999, 1330)], 0),  # a third more time, for a thousandth of the energy
        ([(980, 1330)], 1),
        ([(999, 1000)], 1),
        ([(1000, 900)], 1),
        ([(1001, 100)], 0),  # never more energy than the default
        ([(900, 1100), (899, 2000)], 1),
    ],
)
def test_a_near_tie_in_energy_goes_to_the_faster_schedule(rivals, winner):
    assert tuning.most_frugal([tuning.Cost(*x) for x in [(1000, 1000), *rivals]]) == winner


def test_where_nothing_costs_energy_the_faster_schedule_wins():
    assert tuning.most_frugal([tuning.Cost(0, 1000), tuning.Cost(0, 900)]) == 1


def test_the_objective_in_the_python_api():
    def energy(**options):
        loadable = npuc.compile_model(DEMO / "model.onnx", precision="fp16", **options)
        return npuc.Session(loadable).report()["energy_uj"]

    assert energy(objective="energy") < energy()
    with pytest.raises(npuc.Error, match="the objective is cycles or energy, not 'power'"):
        energy(objective="power")
    with pytest.raises(npuc.Error, match="--objective times schedules on the simulator"):
        npuc.compile_model(DEMO / "model.onnx", DEMO / "calib.npz", **EXPORT)
