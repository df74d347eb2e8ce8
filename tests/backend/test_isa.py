"""The manual and the C header."""

import shutil
import subprocess
from pathlib import Path

import pytest

from npuc.tools.cli import run


def test_the_manual_is_current(capsys):
    assert run(["isa"]) == 0
    page = (Path(__file__).parents[2] / "docs" / "isa.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == page, "run: npuc isa -o docs/isa.md"


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_header_compiles_and_follows_the_target(tmp_path):
    assert run(["isa", "--target", "micro8", "-o", str(tmp_path / "npu.h")]) == 0
    facts = [
        "NPU_ARRAY_DEPTH == 8",
        "NPU_OP_CONV == 3",
        "NPU_CONV_FILTERS_BITS == 1 + 15",  # the choice of form, and a count up to 16384
        "NPU_REG_DOORBELL == 0x40",
        "sizeof(struct npu_descriptor) == 48",
    ]
    checks = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    (tmp_path / "use.c").write_text(f'#include "npu.h"\n{checks}')
    flags = ["-std=c11", "-Wall", "-Werror", "-pedantic", "-fsyntax-only"]
    subprocess.run(["gcc", *flags, tmp_path / "use.c"], check=True)
