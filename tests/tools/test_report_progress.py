"""The steps of a report on a long program show a bar on a terminal, and nowhere else."""

import multiprocessing
import sys

import pytest
from machine_programs import EDGE32, act, program

from npuc import Loadable, progress
from npuc.dialects import npu
from npuc.simulator.report import report
from npuc.simulator.report.trace import trace
from npuc.tools.report.page import page
from npuc.tools.report.profile import Profile

FIGURES = ("Timing", "Explaining waits", "Sorting traffic", "Charging traffic", "Counting actions")
STEPS = {
    report: FIGURES,
    trace: ("Timing", "Tracing"),
    lambda x: page(Profile.of(x), [], ""): (*FIGURES, "Drawing the timeline", "Finding live bytes"),
}


def looping(turns):
    """Two bundles, so only what runs can make it long."""
    return Loadable.from_programs(EDGE32, [program(npu.Loop(turns, 1), npu.Fill(act(), (64,), 0))])


@pytest.fixture
def drawn(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LONG", 50)
    monkeypatch.setenv("TERM", "xterm")

    def by(work, turns, is_terminal=True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        work(looping(turns))
        output = capsys.readouterr()
        assert not output.out
        return output.err

    return by


@pytest.mark.parametrize("work", STEPS, ids=["report", "trace", "page"])
def test_long_steps_show_progress(work, drawn):
    shown = drawn(work, 100)
    assert [step for step in STEPS[work] if step not in shown] == []
    assert drawn(work, 10) == ""
    assert drawn(work, 100, is_terminal=False) == ""


def test_a_worker_of_a_sweep_leaves_the_terminal_to_its_parent(drawn, monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", multiprocessing.current_process)
    assert drawn(report, 100) == ""
