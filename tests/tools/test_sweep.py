import csv
from pathlib import Path

import onnx
import pytest
from onnx_graphs import Graph

import npuc
from npuc.compiler.calibration import sources
from npuc.tools.outputs import csv_bytes
from npuc.tools.sweep.points import Point, Work
from npuc.tools.sweep.table import best_points

SWEEP = ("sweep", "model.onnx", "--calib", "calib.npz", "--jobs", 1)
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


def test_the_best_points_are_those_that_nothing_beats():
    def point(model, bandwidth, cycles):
        target = npuc.load_target("edge32", {"dram.bytes_per_cycle": bandwidth})
        return Point(model, {}, Work(b"", target), {"cycles": cycles})

    cheap, fast, other_model = point("a", 4, 90), point("a", 8, 50), point("b", 32, 99)
    points = [point("a", 16, 50), cheap, point("a", 8, 60), fast, other_model]
    assert best_points(points) == [fast, cheap, other_model]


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
