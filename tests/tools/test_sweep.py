import csv
import re
from pathlib import Path

import onnx
import pytest
from onnx_graphs import Graph

import npuc
from npuc.compiler import driver, ir
from npuc.compiler.calibration import sources
from npuc.tools.outputs import csv_bytes
from npuc.tools.sweep.points import Point, Work
from npuc.tools.sweep.ranking import Limits, best_points, pick
from npuc.tools.sweep.workers import dask_workers

SWEEP = ("sweep", "model.onnx", "--calib", "calib.npz", "--jobs", 1)
QUICK = ("sweep", "model.onnx", "--precision", "fp16", "--jobs", 1)
GRID = ("--vary", "array.width=3,16,32", "--vary", "dram.bytes_per_cycle=4,17")


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_a_sweep_calibrates_once_records_failures_and_resumes(digits, npuc_command, monkeypatch):
    calibrations, learn = [], sources.learn
    monkeypatch.setattr(sources, "learn", lambda *a: calibrations.append(a) or learn(*a))
    summary = npuc_command(*SWEEP, *GRID, "-o", "t.csv").out
    table = rows("t.csv")
    assert len(calibrations) == 1
    assert "6 points: 0 kept from before, 2 failed" in summary
    assert ["array.width" in row["error"] for row in table] == [True] * 2 + [False] * 4
    alone = npuc.Session(npuc.compile_model("model.onnx", "calib.npz")).report()
    assert int(table[-1]["cycles"]) == alone["cycles"] < int(table[-2]["cycles"])
    assert "best trade-offs" in Path("t.svg").read_text()

    whole = Path("t.csv").read_bytes()
    Path("t.csv").write_bytes(b"".join(whole.splitlines(keepends=True)[:-1]))
    assert "3 kept from before" in npuc_command(*SWEEP, *GRID, "-o", "t.csv").out
    assert Path("t.csv").read_bytes() == whole
    other_scales = (*SWEEP, "--symmetric", "--vary", "array.width=32", "-o", "t.csv")
    assert "0 kept from before" in npuc_command(*other_scales).out


def test_dask_gives_the_same_table(digits, npuc_command):
    distributed = pytest.importorskip("distributed")
    npuc_command(*SWEEP, *GRID, "-o", "local.csv")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=str(digits),
    ) as cluster:
        npuc_command(*SWEEP, *GRID, "-o", "dask.csv", "--scheduler", cluster.scheduler_address)
    assert rows("dask.csv") == rows("local.csv")


def test_losing_a_dask_worker_loses_no_point(digits):
    distributed = pytest.importorskip("distributed")
    model = ir.print_module(driver.quantize_model("model.onnx", precision="fp16")).encode()
    first, *others = (Work(model, npuc.load_target("edge32", {"clock_mhz": n})) for n in (1, 2, 3))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": digits}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", **local
        ) as cluster,
        dask_workers(cluster.scheduler_address) as submit,
    ):
        cycles, scheduler = submit(first).result()["cycles"], cluster.scheduler
        holder = max(scheduler.workers.values(), key=lambda worker: worker.nbytes)  # of the model
        cluster.sync(scheduler.remove_worker, holder.address, stimulus_id="lost")
        assert [submit(work).result()["cycles"] for work in others] == [cycles] * 2


def test_a_sweep_says_that_its_figures_leave_out_the_host(digits, npuc_command):
    g = Graph()
    onnx.save(g.model(g.Det(g.conv(g.input(1, 1, 8, 8), 1, 8))), "det.onnx")
    sweep = ("sweep", "model.onnx", "det.onnx", *QUICK[2:], "--vary", "cores=1", "-o", "t.csv")
    expected = npuc.Session(npuc.compile_model("det.onnx", precision="fp16")).report()["host_ops"]
    for _ in ("measured", "resumed"):
        warned = npuc_command(*sweep, "--min-fps", 30).err
        assert f"det.onnx: its rates and energies leave out {len(expected)} operations" in warned
        assert "model.onnx" not in warned
        assert [int(row["host_ops"]) for row in rows("t.csv")] == [0, len(expected)]


def test_names_stay_text(digits, npuc_command):
    g = Graph()
    onnx.save(g.model(g.conv(g.input(1, 1, 8, 8), 1, 8, name="<b>[red]=1+1")), "=$x$.onnx")
    flags = ("--precision", "fp16", "--vary", "cores=1", "-o", "t.csv")
    assert "=$x$.onnx" in npuc_command("sweep", "=$x$.onnx", *flags).out
    (row,) = rows("t.csv")
    assert (row["model"], row["slowest_layer"]) == ("'=$x$.onnx", "<b>[red]=1+1")
    assert "=$x$.onnx" in Path("t.svg").read_text()


def test_a_cell_is_never_a_formula():
    cells = {"a": "=1+1", "b": " @x", "c": -1, "d": "1,\n2"}
    assert csv_bytes("abcde", [cells]).splitlines()[1] == rb"""'=1+1,' @x,-1,"1,\n2","""


def point(model, machine, rate, energy, area):
    figures = {"frames_per_second": rate, "energy_uj": energy, "area_mm2": area}
    return Point(model, {"machine": machine}, figures=figures)


def test_the_best_points_are_those_that_nothing_beats():
    fast, frugal = point("a", 0, 90, 7, 3), point("a", 1, 50, 5, 3)
    small, other_model = point("a", 2, 20, 9, 1), point("b", 0, 10, 99, 3)
    beaten = [point("a", 3, 90, 7, 4), point("a", 4, 49, 5, 3), Point("a", {}, error="failed")]
    found = best_points([*beaten, small, other_model, frugal, fast])
    assert found == [fast, frugal, small, other_model]


def test_the_chosen_machine_meets_the_limits_on_every_model():
    machines = {  # frames a second on two models, energy and area
        "too large": (90, 90, 1, 2.5),
        "too slow for one": (90, 29, 2, 1),
        "frugal": (30, 40, 3, 2),
        "small": (40, 40, 4, 1.5),
        "fast": (50, 50, 5, 1.9),
    }
    points = [
        point(model, name, rate, energy, area)
        for name, (*rates, energy, area) in machines.items()
        for model, rate in zip("ab", rates, strict=True)
    ]
    points += [point("a", "fails", 99, 1, 1), Point("b", {"machine": "fails"}, error="no room")]
    limits = Limits(min_fps=30, max_area=2)
    for goal, name in (("energy", "frugal"), ("area", "small"), ("fps", "fast")):
        assert [p.fields["machine"] for p in pick(points, limits, goal)] == [name] * 2
    with pytest.raises(npuc.Error, match=r"fastest gives 90\.0 .* 1\.00 uJ, .* 1\.00 mm2"):
        pick(points, limits._replace(max_energy=2.9), "energy")


def test_a_sweep_honours_the_clock_and_picks_one_machine(digits, npuc_command):
    sweep = (*QUICK, "--vary", "clock_mhz=400,800", "--vary", "array.width=16,32", "-o", "t.csv")
    npuc_command(*sweep)
    table = rows("t.csv")
    for row in table:
        rate = int(row["clock_mhz"]) * 1e6 / int(row["cycles"])
        assert float(row["frames_per_second"]) == pytest.approx(rate)
    assert [row["best"] for row in table] == ["", "", "yes", "yes"]
    assert re.search(r">1 +800 +32<.*>2 +800 +16<", Path("t.svg").read_text(), re.DOTALL)

    narrow = ("--max-area", table[0]["area_mm2"])
    chosen = npuc_command(*sweep, *narrow, "--min-fps", 30).out.partition("Chosen")[2]
    assert chosen.endswith("clock_mhz=800 array.width=16\n")
    assert [row["chosen"] for row in rows("t.csv")] == ["", "", "yes", ""]
    both = (*narrow, "--min-fps", table[3]["frames_per_second"])
    assert "no machine of the grid meets the limits" in npuc_command(*sweep, *both, status=1).err


def test_rows_of_the_first_release_or_of_another_objective_are_measured_again(digits, npuc_command):
    Path("t.csv").write_text(
        "model,cores,sram_kib,array_macs,dram_bytes_per_cycle,cycles,mac_utilization,dram_bytes,"
        "arena_bytes,program_bytes,slowest_layer,best,error,fingerprint\n"
        "model.onnx,1,288,1024,17,2774,0.2678,17000,0,1600,conv,yes,,p0123456789abcdef\n"
    )
    energies = []
    for objective in ("cycles", "energy"):
        flags = ("--vary", "cores=1", "--objective", objective, "-o", "t.csv")
        assert "0 kept from before, 0 failed" in npuc_command(*QUICK, *flags).out
        energies.append(float(rows("t.csv")[0]["energy_uj"]))
    assert energies[1] < energies[0]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--vary", "cores=1", "-o", "other.csv"), "other.csv: is not a table"),
        (("--vary", "array.widht=8,16", "-o", "t.csv"), "array.widht: no such key"),
        (("--vary", "cores=1", "--vary", "cores=2", "-o", "t.csv"), "names a field twice"),
        (("--vary", "cores=1", "-o", "t.csv", "--plot", "t.doc"), "t.doc: a plot's name"),
    ],
)
def test_a_wrong_sweep_is_refused(digits, npuc_command, flags, reason):
    Path("other.csv").write_text("precious\n")
    assert reason in npuc_command(*SWEEP, *flags, status=1).err
    assert Path("other.csv").read_text() == "precious\n"
    assert not Path("t.csv").exists()
