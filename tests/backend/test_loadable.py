"""The file format, and what it makes of damage.

`PYTHONPATH=tests python tests/backend/test_loadable.py` wrote the version 1 fixtures. Once a format
is released they must stay as they are.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from fuzz import damage
from machine_programs import EDGE32
from onnx_graphs import Graph
from pipelined_programs import after, expected_product, matrix_product, random_inputs
from sample_programs import compiled, network_with_host_step

from npuc import Error, Session, compile_model
from npuc.backend.container import sealed
from npuc.backend.listing import listing
from npuc.backend.loadable import Loadable
from npuc.backend.verifier import verify
from npuc.compiler.ir import parse_module, read_module
from npuc.dialects.manifest import HostStep
from npuc.dialects.npu import LayerDescriptor
from npuc.transforms.npu import BundlePass, RollPass

FIXTURE = Path(__file__).parents[1] / "fixtures" / "loadable-v1.npu"
EVERY_INSTRUCTION = FIXTURE.with_name("instructions-v2.npu")


def small(**header):
    program = after(matrix_product(12), BundlePass(), RollPass())
    program = replace(program, header=replace(program.header, **header))
    return Loadable.from_programs(EDGE32, [program], sections={"notes": b"\0\1"})


def every_instruction(path=EVERY_INSTRUCTION):
    return Loadable.from_module(read_module(path.with_suffix(".mlir")))


def test_version_1_still_runs():
    loadable = Loadable.load(FIXTURE)
    verify(loadable)
    ((x,),) = random_inputs(loadable.programs[0])
    assert np.array_equal(*Session(loadable).run(None, {"input0": x}), expected_product(x))


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_still_decodes_every_instruction(version):
    path = FIXTURE.with_name(f"instructions-v{version}.npu")
    assert Loadable.load(path).programs == every_instruction(path).programs


@pytest.mark.parametrize("make", [small, compiled, lambda: compiled(network_with_host_step)])
def test_bytes_and_assembly_give_the_same_loadable_back(make, tmp_path):
    loadable = make()
    loadable.save(tmp_path / "model.npu")
    assert Loadable.load(tmp_path / "model.npu").programs == loadable.programs
    assembled = Loadable.from_module(parse_module(listing(loadable).encode()))
    assert assembled.to_bytes() == (tmp_path / "model.npu").read_bytes()


def test_a_dump_is_not_optimized_again(tmp_path):
    unrolled = Loadable.from_programs(EDGE32, [after(matrix_product(12), BundlePass())])
    (tmp_path / "dump.mlir").write_text(listing(unrolled))
    assert compile_model(tmp_path / "dump.mlir") == unrolled


def test_names_stay_text_in_a_listing():
    name = 'a\n}\x1b[31m "模型"'
    loadable = small(name=name, layers=(LayerDescriptor((name,)),))
    text = listing(loadable)
    assert "\x1b" not in text
    assert Loadable.from_module(parse_module(text.encode())) == loadable


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("not a loadable", lambda data: b"version https://git-lfs"),
        ("not a loadable", lambda data: b""),
        ("and should have", lambda data: data[:-1]),
        ("and should have", lambda data: data + b"\0"),
        ("checksum", lambda data: data[:-1] + b"\7"),
        ("format 3 is newer", lambda data: data[:8] + b"\3" + data[9:]),
        ("not JSON", lambda data: sealed(data[:32] + b"[" + data[33:])),
        (
            "bundle 0 does not decode",
            lambda data: sealed(data.replace(small().code[0][0][:96], b"\xf6" * 96)),
        ),
    ],
)
def test_a_damaged_file_is_refused_by_name(cause, spoil, tmp_path):
    (tmp_path / "model.npu").write_bytes(spoil(small().to_bytes()))
    with pytest.raises(Error, match=rf"model\.npu: .*{cause}"):
        Loadable.load(tmp_path / "model.npu")


PORT = "manifest.steps.0.NpuStep.inputs.0"


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("target.cores", 0, "its target: cores"),
        ("headers.0.arena_bytes", "64", "bad value for arena_bytes"),
        ("headers.0.arena_bytes", -1, "negative size"),
        ("headers.0.arena_bytes", 2**40, "the limit is"),
        ("headers.0.constants", 2**40, "bad value for constants"),
        ("headers.0.constants", 0, "do not add up"),
        ("headers.0.layers", [], "at least one layer"),
        ("headers.0.layers.0.macs", -1, "negative count"),
        ("headers.0.input_bytes", 64, "lie in the input region"),
        ("headers.0.outputs.0.operand.memory", "arena", "lie in the output region"),
        ("headers.0.name", "other", "no program 'main'"),
        ("manifest.batch", 0, "batch of 0"),
        ("manifest.batch", 5, "cannot hold a batch of 5"),
        ("manifest.inputs.0.shape", [0, 4], "cannot hold a batch of 1"),
        ("manifest.inputs.0.shape", [-1], "needs a fixed shape"),
        ("manifest.image.mean", [0.0, 0.0], "one value or three"),
        ("manifest.image.std", [0.0], "non-zero std"),
        ("manifest.inputs.0.dtype", "V1000000", "unknown type"),
        ("manifest.inputs.0.shape", [2**20, 2**20], "impossible shape"),
        ("manifest.inputs.0.shape", [7], "two sizes"),
        ("manifest.outputs.0.name", "other", "before any step makes it"),
        ("manifest.steps.0.NpuStep.inputs", [], "other tensors than ports"),
        (f"{PORT}.scale", [1.0, 2.0], "does not fit"),
        (f"{PORT}.scale", [float("inf")], "bad value for scale"),
        (f"{PORT}.axes", [0, 0], "does not fit"),
        (f"{PORT}.axis", 4, "does not fit"),
    ],
)
def test_descriptors_are_checked_under_a_right_checksum(path, value, cause):
    def change(node):
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        for key in parents:
            node = node[key]
        node[last] = value

    with pytest.raises(Error, match=cause):
        Loadable.from_bytes(damage.with_description(small().to_bytes(), change))


def host_models():
    g = Graph()
    outside = onnx.TensorProto(name="w", data_location=onnx.TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value="weights.bin")
    constant = onnx.helper.make_node("Constant", [], ["w"], value=outside)
    branch = onnx.helper.make_graph([constant], "branch", [], [])
    yield "external file", g.model(g.If(g.input(1), then_branch=branch)).SerializeToString()
    g = Graph()
    yield "loads other code", g.model(g.EPContext(domain="com.microsoft")).SerializeToString()
    yield "not an ONNX model", b"\xff\xff"


@pytest.mark.parametrize(("cause", "model"), list(host_models()), ids=range(3))
def test_a_host_model_reaches_nothing_outside(cause, model):
    loadable = small()
    steps = (*loadable.manifest.steps, HostStep((), (), (), model))
    with pytest.raises(Error, match=cause):
        replace(loadable, manifest=replace(loadable.manifest, steps=steps))


if __name__ == "__main__":
    every_instruction().save(EVERY_INSTRUCTION)
