"""Long steps of the back end show a bar on a terminal, and nowhere else."""

import sys

import pytest
from onnx_graphs import Graph

import npuc
from npuc import progress

STEPS = ("Ordering", "Scheduling", "Bundling", "Rolling loops", "Encoding", "Decoding", "Verifying")


def compiled():
    g = Graph()
    model = g.model(g.conv(g.input(1, 8, 16, 16), 8, 8))
    return npuc.compile_model(model, precision="fp16").to_bytes()


@pytest.mark.parametrize(
    ("is_terminal", "long", "shown"), [(True, 1, STEPS), (True, 10**6, ()), (False, 1, ())]
)
def test_long_steps_show_progress(is_terminal, long, shown, monkeypatch, capsys):
    usual = compiled()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "LONG", long)
    monkeypatch.setenv("TERM", "xterm")
    assert compiled() == usual
    output = capsys.readouterr()
    assert tuple(step for step in STEPS if step in output.err) == shown
    assert not output.out
