"""`npuc package`, and its folder as a user builds it. Run this file to write the fixture anew."""

import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_rigs import SANITIZERS, STATUSES, STRICT, Device, Model, command, needs_gcc
from device_rigs import EDGE32, SIZE, copy_program, rows

import npuc
from npuc.dialects.arithmetic import DType
from npuc.dialects.manifest import Manifest, NpuStep, Port, Signature, State
from npuc.dialects.npu import Memory, Operand, Placement
from npuc.runtime.c.image import ModelImage
from npuc.tools import cli

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures"
IMAGE = FIXTURES / "model-v1.image"
NAMES = ('x*/\n#error "escaped"\n/*\\', "y??/\x1b[2J%s%n\0é")


def batch_of_three(names=NAMES):
    """Gives back floats that are whole numbers, if its program copies."""
    x, y = (Signature(name, (3, SIZE // 3), "float32") for name in names)
    manifest = Manifest((x,), (y,), (NpuStep("copy", (Port(x),), (Port(y),)),), batch=3)
    return npuc.Loadable.from_programs(EDGE32, [copy_program(shift=0)], manifest)


def fixture_model():
    """Rotates a state of 64 bytes and an input of 32, left by 32, and gives both back."""

    def placements(memory):
        return tuple(
            Placement(Operand(memory, address, (size,) * 3), (1, 1, 1, size), DType.I8)
            for address, size in [(0, 64), (64, 32)]
        )

    program = copy_program()
    sides = {"inputs": placements(Memory.INPUT), "outputs": placements(Memory.OUTPUT)}
    program = replace(program, header=replace(program.header, **sides))
    state, following = (Signature(name, (1, 64), "int8") for name in ("state", "following"))
    x, y = Signature("x", (1, 2, 16), "float32"), Signature("y", (1, 16, 2), "float16")
    enters = Port(x, (2, 16), (1, 0), scale=(0.5, 2.0), offset=(3.0,), axis=1)
    step = NpuStep("copy", (Port(state), enters), (Port(following), Port(y, scale=(0.25,))))
    manifest = Manifest((state, x), (following, y), (step,), states=(State("state", "following"),))
    return npuc.Loadable.from_programs(EDGE32, [program], manifest)


def packaged(loadable, folder, *flags):
    loadable.save(folder / "model.npu")
    assert cli.run(["package", str(folder / "model.npu"), "-o", str(folder / "c"), *flags]) == 0
    return folder / "c"


@needs_gcc
def test_an_image_of_version_1_runs():
    model = Model(None, Device(), IMAGE.read_bytes())
    x = np.arange(32, dtype=np.float32).reshape(1, 2, 16) * 2
    found = [model.run_pass({"x": x})["y"] for _ in range(3)]
    codes = np.stack([x[0, 0] / 0.5 + 3, x[0, 1] / 2 + 3], axis=1)
    assert not found[0].any() and not found[1].any()
    np.testing.assert_array_equal(found[2][0], codes * 0.25)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The example and the fuzzer, under sanitizers, on a board that only copies."""
    folder = packaged(batch_of_three(), tmp_path_factory.mktemp("package"))
    shutil.copytree(HERE / "c", folder, dirs_exist_ok=True)
    flags = [*STRICT, "-pedantic", *SANITIZERS]
    command("gcc", *flags, "-c", *folder.glob("*.c"), folder=folder)
    runtime = [*folder.glob("npu_*.o"), "board_copy.o"]
    command("gcc", *flags, *runtime, "main.o", "model.o", "-o", "run", folder=folder)
    command("gcc", *flags, *runtime, "damage.o", "-o", "damage", folder=folder)
    return folder


@needs_gcc
@pytest.mark.parametrize("flags", [[], ["-m", "model.image", "-t", "5"]])
def test_the_example_pads_a_short_batch(built, tmp_path, flags):
    x = rows(3).reshape(9, -1)[:7].astype(np.float32)
    x.tofile(tmp_path / "x")
    command("./run", *flags, tmp_path / "x", "-o", tmp_path / "y", folder=built)
    assert (tmp_path / "y").read_bytes() == x.tobytes()


@needs_gcc
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.bin y", r"output 'y??/\x1b[2J%s%n': 384 bytes a pass"),
        ("x.npy -o y", "x.npy: is a .npy file"),
        ("short.bin -o y", "short.bin: does not hold whole samples"),
        ("none.bin -o y", "none.bin: No such file"),
        (". -o y", ".: Is a directory"),
        ("-t soon x.bin -o y", "soon: is no timeout"),
        ("-m x.bin x.bin -o y", "x.bin: not a model image"),
    ],
)
def test_the_example_refuses_bad_input(built, tmp_path, line, message):
    x = np.zeros((3, 32), np.float32)
    np.save(tmp_path / "x.npy", x)
    for name, content in {"x.bin": x.tobytes(), "short.bin": bytes(100), "y": b"earlier"}.items():
        (tmp_path / name).write_bytes(content)
    words = [built / "run", *line.split()]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode in (1, 2) and message in done.stderr and "Sanitizer" not in done.stderr
    assert (tmp_path / "y").read_bytes() == b"earlier"


def damaged_runs(folder, image, seeds):
    lines = command("./damage", image, 0, seeds, folder=folder).splitlines()
    return Counter((kind, STATUSES[int(status)]) for kind, status in map(str.split, lines))


@needs_gcc
@pytest.mark.parametrize("model", ["states", "host steps"])
def test_damaged_images_are_refused_or_stay_in_bounds(built, tmp_path, model):
    image = IMAGE
    if model == "host steps":
        loadable = npuc.Loadable.load(FIXTURES / "host-step-v1.npu")
        (image := tmp_path / "image").write_bytes(ModelImage(loadable).content)
    ends = damaged_runs(built, image, 5000)
    assert min(ends["sealed", "OK"], ends["sealed", "DAMAGED_IMAGE"]) > 500
    assert ends["raw", "OK"] == 0 < ends["raw", "DAMAGED_IMAGE"]


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="there is no arm-none-eabi-gcc")
def test_the_runtime_is_freestanding_and_under_16_kb_on_a_cortex_m0(tmp_path):
    """The smallest core needs the most helpers. No function is dropped as unused."""
    folder = packaged(batch_of_three(), tmp_path)
    flags = [*STRICT, "-Wconversion", "-Os", "-mcpu=cortex-m0", "-mthumb", "-ffreestanding"]
    linking = ["-nostartfiles", "-Wl,-e,npu_run", "-o", "runtime.elf"]
    command("arm-none-eabi-gcc", *flags, *folder.glob("npu_*.c"), *linking, folder=folder)
    text, data, bss = command("arm-none-eabi-size", "runtime.elf", folder=folder).split()[6:9]
    assert int(text) < 16_000 and (data, bss) == ("0", "0")


@needs_gcc
def test_the_manuals_example_compiles(built):
    manual = (HERE.parents[1] / "docs" / "firmware.md").read_text(encoding="utf-8")
    (built / "manual.c").write_text(manual.split("```c\n")[1].split("```")[0])
    command("gcc", *STRICT, "-fsyntax-only", "manual.c", folder=built)


def test_packaging_again_keeps_what_the_user_edited(tmp_path, capsys):
    folder = packaged(batch_of_three(), tmp_path)
    (folder / "main.c").write_text("mine")
    packaged(batch_of_three(("a", "b")), tmp_path)
    assert (folder / "main.c").read_text() == "mine"
    assert 'input 0: "a", float32 [3, 32]' in (folder / "model.h").read_text()
    assert capsys.readouterr().out.count("kept your") == 1


@pytest.mark.parametrize("cause", ["damaged loadable", "is read-only", "align it"])
def test_a_refusal_leaves_the_folder_as_it_was(tmp_path, capsys, cause):
    folder, model = packaged(batch_of_three(), tmp_path), tmp_path / "model.npu"
    before = {path: path.read_bytes() for path in folder.iterdir()}
    program = copy_program()
    if cause == "align it":
        odd = Placement(Operand(Memory.INPUT, 1, (8,) * 3), (1, 1, 1, 4), DType.F16)
        program = replace(program, header=replace(program.header, inputs=(odd,)))
    content = npuc.Loadable.from_programs(EDGE32, [program]).to_bytes()
    model.write_bytes(content[:-1] if cause == "damaged loadable" else content)
    if cause == "is read-only":
        (folder / "model.image").chmod(0o444)
    assert cli.run(["package", str(model), "-o", str(folder)]) == 1
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_host_steps_are_named_and_written_out(tmp_path, capsys):
    loadable = npuc.Loadable.load(FIXTURES / "host-step-v1.npu")
    folder = packaged(loadable, tmp_path)
    assert "write run_host_step" in capsys.readouterr().err
    assert "host step 0: " in (folder / "model.h").read_text()
    models = [step.model for step in loadable.manifest.steps if not isinstance(step, NpuStep)]
    assert [path.read_bytes() for path in sorted(folder.glob("*.onnx"))] == models


if __name__ == "__main__":
    IMAGE.write_bytes(ModelImage(fixture_model()).content)
