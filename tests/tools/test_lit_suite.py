"""Runs the lit tests of tests/filecheck, a folder at a time so that workers can share them."""

import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[1] / "filecheck"
FOLDERS = sorted(
    {
        str(test.parent.relative_to(SUITE))
        for test in SUITE.rglob("*.mlir")
        if "Output" not in test.parts
    }
)


@pytest.mark.parametrize("folder", FOLDERS)
def test_lit(folder):
    lit = Path(sys.executable).with_name("lit")
    tests = sorted((SUITE / folder).glob("*.mlir"))
    done = subprocess.run([lit, "-v", "-j1", *tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
