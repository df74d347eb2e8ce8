"""Long work shows its progress on a terminal, also within a single sample."""

import io
import re
import sys

from quantized_models import noise, small_cnn

from npuc.compiler.driver import prepare
from npuc.compiler.quantization import calibrate
from npuc.simulator import nn_interpreter


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_long_run_has_a_bar_under_that_of_its_step(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(nn_interpreter, "LONG_RUN_VALUES", 0)
    calibrate(prepare(small_cnn()), calib=noise(1, 4, 8, 8))
    for step in ("Checking the samples", "Finding ranges", "Measuring"):
        assert re.search(f"{step}.*\n.*Running layers", terminal.getvalue())
    assert sys.stderr is terminal
