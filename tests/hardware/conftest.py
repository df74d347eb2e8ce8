"""The RTL's tests share one build, of micro8."""

import os

import pytest

from npuc.hardware.build import INSTALL, has_verilator
from npuc.hardware.machine import RtlMachine
from npuc.targets import load_target


@pytest.fixture(scope="session")
def verilator():
    if not has_verilator():
        refuse = pytest.fail if os.environ.get("NPUC_TESTS_NEED_VERILATOR") else pytest.skip
        refuse(f"the RTL's tests need Verilator: {INSTALL}")


@pytest.fixture
def rtl(verilator):
    return RtlMachine(load_target("micro8"))
