"""Commands that are told to stop, as real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

START = "import sys; from npuc.tools.start import npuc; sys.exit(npuc())"
# Sends Ctrl-C as the module in argv[1] is looked for. C extensions turn that into an ImportError.
INTERRUPTED_IMPORT = """
import signal, sys
wanted = sys.argv.pop(1)
class Finder:
    def find_spec(self, name, *_):
        if name == wanted:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed")
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize("module", ["argparse", "npuc.tools.terminal", "numpy"])
def test_ctrl_c_during_start_up_gives_no_traceback(module):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT + START, module, "target", "edge32"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) in [(-signal.SIGINT, ""), (130, "npuc: interrupted\n")]


def has_worker(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return any(b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes() for child in children)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_sweep_takes_its_workers_with_it(digits, number):
    grid = ["--vary", "dram.latency=" + ",".join(map(str, range(200))), "--jobs", "1"]
    sweep = subprocess.Popen(
        [sys.executable, "-c", START, "sweep", "model.onnx", "--precision=fp16", *grid, "-o=t.csv"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while sweep.poll() is None and not has_worker(sweep.pid):
        time.sleep(0.05)
    time.sleep(0.3)  # the worker is then amid its imports
    (os.killpg if number == signal.SIGINT else os.kill)(sweep.pid, number)  # as a terminal does
    _, message = sweep.communicate(timeout=120)  # a worker that lives on keeps the pipe open
    if number != signal.SIGKILL:
        assert (sweep.returncode, message) == (128 + number, "npuc: interrupted\n")
