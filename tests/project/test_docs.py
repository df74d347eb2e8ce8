"""The docs' commands run, their links lead somewhere, and the generated pages are current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import npuc
from npuc.tools.commands.demo import FOLDER as DEMO

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(folder, *command):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def demo_loadable():
    return npuc.compile_model(DEMO / "model.onnx", DEMO / "calib.npz")


RUNNABLE = [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_pages_commands_run(page, tmp_path, demo_loadable):
    """The shell blocks run first, and then the Python blocks, beside the demo's files."""
    shutil.copytree(DEMO, tmp_path, dirs_exist_ok=True)
    demo_loadable.save(tmp_path / "model.npu")
    output = run(tmp_path, "bash", "-ec", "\n".join(blocks(page, "sh")))
    output += run(tmp_path, sys.executable, "-c", "\n".join(blocks(page, "python")))
    if page.name == "tutorial.md":  # it quotes that output, but for omissions and tuned numbers
        for line in "".join(blocks(page, "mlir")).splitlines():
            pattern = ".*".join(map(re.escape, line.strip().split("...")))
            assert re.search(re.sub(r"\d+", r"\\d+", pattern), output), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", ["passes.md", "dialects.md", "commands.md", "export.md"])
def test_a_generated_page_is_current(name):
    render = runpy.run_path(str(ROOT / "docs" / "generate.py"))["render"]
    is_current = render(name) == (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert is_current, "run: python docs/generate.py"
