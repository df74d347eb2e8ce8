"""The source tree's own rules: which folder may import which, and what gets packaged."""

import ast
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).parents[2]
ROWS = [
    ["tools"],
    ["compiler", "runtime"],
    ["hardware"],
    ["frontend", "transforms", "simulator"],
    ["backend", "samples"],
    ["dialects"],
    ["targets"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
SOURCES = sorted(path for folder in ROW_OF for path in (ROOT / folder).rglob("*.py"))
SELDOM_NEEDED = {"onnxruntime", "tflite", "matplotlib", "PIL", "rich", "pydantic"}
TWO_OPS = """
<ir_version: 8, opset_import: ["": 17]>
m (float[1, 8] x) => (float[1, 8] y) { s = Sigmoid(x)  y = Mul(x, s) }
"""


def imports(path):
    """Each imported name as a dotted path, and whether the import is relative."""
    package = ".".join(["npuc", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level > 0) for alias in node.names)


def test_folders_import_only_from_rows_below():
    wrong = []
    for path in SOURCES:
        own = path.relative_to(ROOT).parts[0]
        for name, relative in imports(path):
            parts = name.split(".")[1:]
            if not relative or parts[0] == own:
                continue
            if ROW_OF.get(parts[0], len(ROWS)) <= ROW_OF[own]:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


def test_what_precedes_the_back_ends_does_not_read_the_target():
    folders = ("frontend", "transforms/nn", "transforms/quantize", "compiler/calibration")
    wrong = [
        f"{path.relative_to(ROOT)} imports {name}"
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for name, _ in imports(path)
        if "target" in name.lower()
    ]
    assert not wrong


def test_source_imports_itself_relatively():
    wrong = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in SOURCES
        for name, relative in imports(path)
        if not relative and name.split(".")[0] in ("npuc", *ROW_OF)
    ]
    assert not wrong


def test_every_package_and_data_file_is_shipped():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = [
        path
        for folder in ROW_OF
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    ]
    package_of = {path: ".".join(["npuc", *path.relative_to(ROOT).parent.parts]) for path in files}
    assert set(settings["packages"]) == {"npuc", *package_of.values()}
    for path, package in package_of.items():
        assert any(map(path.match, ["*.py", *settings["package-data"].get(package, [])])), path


def loaded_by(statement):
    code = f"import sys; from npuc.tools import cli, opt; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_the_api_and_the_help_import_nothing_heavy():
    assert not {"numpy", "onnx", "xdsl", *SELDOM_NEEDED} & loaded_by("cli.build_parser()")


def test_a_command_imports_only_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(TWO_OPS), "m.onnx")
    np.save("x.npy", np.ones((1, 8), np.float32))
    Path("m.mlir").write_text("builtin.module {}")
    compiling = {"npuc.runtime", "npuc.simulator", "npuc.frontend.tflite", "xdsl.dialects.arith"}
    for tool, line, unused in [
        ("cli.run", "compile m.onnx --precision fp16 -o m.npu", compiling),
        ("cli.run", "run m.npu --input x.npy -o y.npz", {"onnx", "npuc.dialects.nn"}),
        ("opt.main", "m.mlir -p nn-optimize", {"onnx", "npuc.runtime", "npuc.simulator"}),
    ]:
        loaded = loaded_by(f"assert {tool}({line.split()}) == 0")
        assert not (SELDOM_NEEDED | unused) & loaded, line
