"""Files as users bring them, through the command line."""

import csv
import errno
import json
import re
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from PIL import Image

from npuc import Error, Loadable
from npuc.backend import container
from npuc.simulator.report import report

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMPILE = ("compile", "model.onnx", "--calib", "x.npy", "-o", "out")
RUN = ("run", "model.npu", "--input", "x.npy", "-o", "out")


def small_model():
    g = Graph()
    return g.model(g.conv(g.Relu(g.conv(g.input("N", 3, 6, 8), 3, 8)), 8, 4, k=1))


X = random_feeds(small_model(), samples=5)["x"]
EXPECTED = reference(small_model(), {"x": X})["t2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_model(), "model.onnx")
    np.save("x.npy", X)
    return tmp_path


@pytest.fixture
def outputs(npuc_command):
    def compile_and_run(model="model.onnx", *flags, data="x.npy"):
        npuc_command("compile", model, "--calib", data, "-o", "model.npu", *flags)
        npuc_command("run", "model.npu", "--input", data, "-o", "out.npz")
        with np.load("out.npz") as arrays:
            return dict(arrays)

    return compile_and_run


@pytest.fixture
def refused(npuc_command, folder):
    def check(arguments, reason, status=1):
        Path("out").write_text("precious")
        before = set(folder.iterdir())
        message = npuc_command(*arguments, status=status).err
        assert re.search(reason, message), message
        assert len(message) < 500 and message.count("\n") <= 3
        assert Path("out").read_text() == "precious"
        assert set(folder.iterdir()) == before

    return check


def save_with_external_weights(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)


def renamed(*names):
    def save(model, path):
        for node, name in zip(model.graph.node, names, strict=True):
            node.name = name
        onnx.save(model, path)

    return save


def save_with_initializers_as_inputs(model, path):
    for weights in model.graph.initializer:
        value = onnx.helper.make_tensor_value_info(weights.name, weights.data_type, weights.dims)
        model.graph.input.append(value)
    onnx.save(model, path)


@pytest.mark.parametrize(
    "save",
    [
        save_with_external_weights,
        save_with_initializers_as_inputs,
        renamed("", "", ""),
        renamed("same", "same", "same"),
        renamed('<b>[red]=1+1 "\\', "卷积/1:0", "\x1b[2J\n"),
    ],
)
def test_a_model_as_exporters_save_it_gives_the_clean_result(outputs, save):
    clean = outputs()["t2"]
    assert sqnr_db(EXPECTED, clean) > 30
    Path("我的 模型").mkdir()
    save(small_model(), "我的 模型/final v2.ONNX")
    np.savez_compressed("我的 模型/数据.npz", np.asfortranarray(X, np.float64))
    found = outputs("我的 模型/final v2.ONNX", data="我的 模型/数据.npz")["t2"]
    np.testing.assert_array_equal(found, clean, strict=True)


def test_a_short_last_batch_is_padded_and_dropped(outputs):
    np.testing.assert_array_equal(outputs("model.onnx", "--batch", 2)["t2"], outputs()["t2"])


@pytest.mark.parametrize("flag", ["-O0", "--disable=overlap", "--tune", "--target=micro8"])
def test_scheduling_flags_change_cycles_and_no_value(outputs, flag):
    expected, cycles = outputs()["t2"], report(Loadable.load("model.npu"))["cycles"]
    np.testing.assert_array_equal(outputs("model.onnx", flag)["t2"], expected)
    assert (report(Loadable.load("model.npu"))["cycles"] <= cycles) == (flag == "--tune")


def test_malformed_assembly_is_refused(refused):
    Path("bad.mlir").write_text("""npu.program <name = "main", input_bytes = 64> { npu.core {
        npu.load_act <source = input[0], destination = act[-5], shape = [64]>
    } }""")
    refused(("compile", "bad.mlir", "-o", "out"), r"bad\.mlir:2:9: cannot encode")
    refused(("run", "bad.mlir", *RUN[2:]), r"bad\.mlir:2:9: cannot encode")


def test_outputs_cut_the_model(outputs):
    assert {name: y.shape for name, y in outputs("model.onnx", "--outputs", "t1,t2").items()} == {
        "t1": (5, 8, 6, 8),
        "t2": (5, 4, 6, 8),
    }


@pytest.mark.parametrize(
    "name", ["file", "allow_pickle", "a/b:0", "/head/Conv_output_0", "a..b/.."]
)
def test_an_output_keeps_any_name(outputs, name):
    model = small_model()
    model.graph.node[-1].output[0] = model.graph.output[0].name = name
    onnx.save(model, "model.onnx")
    assert list(outputs()) == [name]


@pytest.mark.parametrize("flags", [[], ["--uint8-input"]])
def test_the_loadable_remembers_how_to_read_images(outputs, flags):
    pixels = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)
    Path("photos").mkdir()
    for index, photo in enumerate(pixels):
        Image.fromarray(photo).save(f"photos/{index}.PNG")
    x = ((pixels - [100, 120, 140]) / [50, 60, 70])[..., ::-1].transpose(0, 3, 1, 2)
    flags = ["--mean", "100,120,140", "--std", "50,60,70", "--bgr", *flags]
    found = outputs("model.onnx", *flags, data="photos")
    assert sqnr_db(reference(small_model(), {"x": np.float32(x)}), found) > 30


def test_a_table_saved_on_windows_gives_the_same_bytes(npuc_command):
    npuc_command(*COMPILE)
    npuc_command("calibrate", "model.onnx", "--calib", "x.npy", "-o", "table.toml")
    text = Path("table.toml").read_text(encoding="utf-8")
    Path("table.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    npuc_command("compile", "model.onnx", "--calib", "table.toml", "-o", "again")
    assert Path("again").read_bytes() == Path("out").read_bytes()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (small_model().SerializeToString()[:700], "truncated|cut short"),
        (b"", "not an ONNX model"),
        (LFS_POINTER, "Git LFS"),
        (b"\x1c\0\0\0TFL3" + bytes(100), "TFLite|TensorFlow Lite"),
    ],
    ids=["truncated", "empty", "lfs", "tflite"],
)
def test_a_file_that_is_no_model_is_refused(refused, content, reason):
    Path("model.onnx").write_bytes(content)
    refused(COMPILE, rf"model\.onnx: .*({reason})")


def test_a_missing_model_is_refused(refused):
    Path("model.onnx").unlink()
    refused(COMPILE, r"model\.onnx: .*No such file")


def test_missing_external_weights_are_refused(refused):
    save_with_external_weights(small_model(), "model.onnx")
    Path("weights.bin").unlink()
    refused(COMPILE, r"model\.onnx: .*weights\.bin")


def test_weights_outside_the_models_folder_are_refused(refused):
    save_with_external_weights(model := small_model(), "model.onnx")
    for weights in model.graph.initializer:
        weights.external_data[0].value = "../weights.bin"
    Path("inner").mkdir()
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    refused(("compile", "inner/model.onnx", *COMPILE[2:]), r"model\.onnx: .*outside")


@pytest.mark.parametrize(
    ("data", "reason"),
    [(X * np.nan, "NaN"), (X[..., :7], "has shape"), (X.transpose(0, 2, 3, 1), "NHWC for an NCHW")],
)
def test_wrong_data_is_refused(outputs, refused, data, reason):
    outputs()
    np.save("x.npy", data)
    refused(COMPILE, rf"x\.npy.*{reason}")
    refused((*RUN, "--report", "report.json"), rf"x\.npy.*{reason}")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], r"model\.onnx: .*--calib"),
        (["--calib", "empty"], "empty: the folder holds no samples"),
        (["--set", "array.depth=3"], r"array\.depth"),
        (["--disable", "speed"], "no optimization is called 'speed'"),
        (["--batch", "100000"], "--batch 100000 exceeds the limit"),
        (["--std", "0"], "--std"),
        (["--mean", "1,2"], "--mean"),
        (["-o", "model.onnx"], "also reads"),
        (["-o", "nowhere/model.npu"], "folder does not exist"),
        (["-o", "nowhere/"], "is a folder"),
        (["-o", ""], "is a folder"),
        (["--calib", ""], "'': no such file"),
        (["-o", "model.mlir"], "--emit"),
        (["--emit", "tile", "-o", "model.npu"], "--emit"),
    ],
)
def test_wrong_flags_are_refused(refused, flags, reason):
    Path("empty").mkdir()
    refused(("compile", "model.onnx", "-o", "out", *flags), reason)


@pytest.mark.parametrize(
    "arguments",
    [[], ["fly"], COMPILE[:2], [*COMPILE, "--batch", "0"], [*COMPILE, "--input-shape", "1,3"]],
)
def test_wrong_usage_has_status_2(npuc_command, arguments):
    assert "usage: npuc" in npuc_command(*arguments, status=2).err


def test_a_newer_loadable_is_refused(outputs, refused, monkeypatch):
    outputs()
    loadable = Loadable.load("model.npu")
    with monkeypatch.context() as newer:
        newer.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        loadable.save("model.npu")
    refused(RUN, r"model\.npu: .*newer")


def test_an_onnx_model_is_not_run_as_a_loadable(refused):
    refused(("run", "model.onnx", *RUN[2:]), r"model\.onnx: .*compile")


@pytest.mark.parametrize("arguments", [COMPILE, RUN])
@pytest.mark.parametrize(
    ("failure", "reason", "status"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "out: .*No space left", 1),
        (KeyboardInterrupt(), "interrupted", 130),
    ],
)
def test_a_write_that_stops_half_way_leaves_nothing(
    outputs, refused, monkeypatch, arguments, failure, reason, status
):
    def write_half(path, data, write=Path.write_bytes):
        write(path, data[: len(data) // 2])
        raise failure

    outputs()
    monkeypatch.setattr(Path, "write_bytes", write_half)
    refused(arguments, reason, status)


def test_outputs_are_replaced_together_or_not_at_all(outputs, refused):
    outputs()
    refused((*RUN, "--report", "/dev/full"), "No space left")
    refused((*RUN[:-1], "/dev/full", "--report", "out"), "No space left")


def test_a_replaced_file_keeps_its_permissions(npuc_command):
    Path("out").touch(0o600)
    npuc_command(*COMPILE)
    assert Path("out").stat().st_mode & 0o777 == 0o600


def test_a_repeated_flag_adds_to_the_first(outputs, npuc_command):
    found = outputs("model.onnx", "--outputs", "t1", "--outputs", "t2")
    npuc_command(*RUN, "--input", "x.npy")
    np.testing.assert_array_equal(np.load("out")["t1"], np.concatenate([found["t1"]] * 2))


@pytest.mark.parametrize("setting", ["array.width=64", "array.width = 0x40", "array.width=6_4"])
def test_a_field_is_set_as_toml_spells_it(npuc_command, setting):
    assert "width = 64" in npuc_command("target", "edge32", "--set", setting).out


def test_compile_names_what_it_leaves_to_the_host(npuc_command):
    g = Graph()
    onnx.save(g.model(g.Atan(g.Relu(g.input("N", 3, 6, 8)), name="wave")), "model.onnx")
    assert "1 node left to the host:\n  wave (Atan)" in npuc_command(*COMPILE).out


def test_ir_that_cannot_be_read_again_is_refused(npuc_command, npu_opt, refused):
    npuc_command(*COMPILE)
    npuc_command("dump", "out", "--elide-constants", "-o", "short.mlir")
    Path("out").rename("binary.mlir")
    refused(("compile", "short.mlir", "-o", "out"), r"short\.mlir:.* without --elide-constants")
    refused(("compile", "binary.mlir", "-o", "out"), r"binary\.mlir: not UTF-8")
    assert "also reads" in npu_opt("model.onnx", "-o", "model.onnx", status=1).err


def test_a_profile_keeps_the_telling_end_of_a_name_and_writes_csv(npuc_command):
    path = "/model/backbone/encoder/stages.2/layers.0/shortcut/convolution"
    renamed(f"{path}/Conv", f"{path}/Relu", "=1+1<b>[red]")(small_model(), "model.onnx")
    npuc_command(*COMPILE)
    shown = npuc_command("profile", "out", "-o", "layers.csv").out
    assert "/stages.2/layers.0/shortcut/convolution/Conv + Relu " in shown
    rows = list(csv.DictReader(Path("layers.csv").read_text("utf-8-sig").splitlines()))
    names = [row["layer, fused nodes"] for row in rows]
    assert names == [f"{path}/Conv + {path}/Relu", "'=1+1<b>[red]"]
    assert sum(int(row["cycles"]) for row in rows) == report(Loadable.load("out"))["cycles"]


def test_a_message_does_not_pass_on_control_characters(npuc_command):
    message = npuc_command("compile", "\x1b[2J.onnx", "-o", "out", status=1).err
    assert r"\x1b[2J.onnx" in message


def test_run_writes_a_report_a_trace_and_rtl_vectors(outputs, npuc_command):
    clean = outputs()["t2"]
    extras = ("--report", "report.json", "--trace", "trace.json", "--export-rtl", "rtl")
    npuc_command(*RUN, "--jitter", 3, *extras)
    np.testing.assert_array_equal(np.load("out")["t2"], clean)
    figures = json.loads(Path("report.json").read_text())
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert figures["macs"] == 6 * 8 * (3 * 3 * 3 * 8 + 8 * 4)
    assert max(event["args"]["end"] for event in events if event["ph"] == "X") == figures["cycles"]
    assert list(Path("rtl").glob("*.hex"))


@pytest.mark.parametrize(("name", "key"), [("../x", "__/x"), ("a\\..\\../x", "a\\__\\__/x")])
def test_an_outputs_name_does_not_climb_out_of_the_archive(outputs, name, key):
    model = small_model()
    model.graph.node[-1].output[0] = model.graph.output[0].name = name
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = key
    model.graph.output.add(name=key)
    onnx.save(model, "model.onnx")
    found = outputs()
    assert zipfile.ZipFile("out.npz").namelist() == [f"{key}_.npy", f"{key}.npy"]
    assert sqnr_db(EXPECTED, found[f"{key}_"]) > 30


def test_a_read_only_file_is_kept(outputs, refused):
    outputs()
    Path("kept").write_text("precious")
    Path("kept").chmod(0o444)
    refused((*COMPILE[:-1], "kept"), "kept: is read-only")
    refused((*RUN, "--report", "kept"), "kept: is read-only")
    with pytest.raises(Error, match="kept: is read-only"):
        Loadable.load("model.npu").save("kept")
    assert Path("kept").read_text() == "precious"


def test_an_output_must_not_join_the_samples(outputs, refused, npuc_command):
    for folder in ("data/inner", "linked"):
        Path(folder).mkdir(parents=True)
    Path("data/link").symlink_to("../linked")
    np.save("data/x.npy", X)
    outputs(data="data")
    run = ("run", "model.npu", "--input", "data", "-o")
    for path in ("data/y.npz", "data/inner/y.NPZ", "linked/y.npz", "data/x.npy"):
        refused((*run, path), f"{path}: would be read as a sample of data")
    compare = ("compare", "model.onnx", "model.npu", "--input", "data", "--save", "data/y.npz")
    refused(compare, "would be read as a sample")
    npuc_command(*run, "data/.y.npz", "--report", "data/report.json")


def test_calib_may_be_repeated_for_samples_only(npuc_command, refused):
    np.save("a.npy", X[:2])
    np.save("b.npy", X[2:])
    parts = ("--calib", "a.npy", "--calib", "b.npy")
    npuc_command(*COMPILE[:-1], "whole")
    npuc_command("compile", "model.onnx", *parts, "-o", "parts")
    npuc_command("calibrate", "model.onnx", *parts, "-o", "table.toml")
    npuc_command("compile", "model.onnx", "--calib", "table.toml", "-o", "tabled")
    assert len({Path(name).read_bytes() for name in ("whole", "parts", "tabled")}) == 1
    refused((*COMPILE, "--calib", "table.toml"), r"table\.toml: .*give it alone")


def test_a_table_that_is_cut_at_any_line_is_refused(npuc_command, refused):
    npuc_command("calibrate", "model.onnx", "--calib", "x.npy", "-o", "table.toml")
    lines = Path("table.toml").read_text().splitlines(keepends=True)
    for kept in range(len(lines)):
        Path("table.toml").write_text("".join(lines[:kept]))
        refused((*COMPILE[:3], "table.toml", *COMPILE[4:]), r"table\.toml: |no range for")


@pytest.mark.parametrize("before", ["[gains]", '"t1" = \'', "[corrections]"])
def test_a_table_with_its_ranges_first_is_refused_if_cut_after_them(refused, before):
    text = (FIXTURES / "calibration-v1.toml").read_text()
    Path("table.toml").write_text(text[: text.index(before)])
    refused((*COMPILE[:3], "table.toml", *COMPILE[4:]), r"table\.toml: .*may be cut short")


def test_the_printed_size_counts_the_hosts_weights(npuc_command):
    g = Graph()
    rows = g.Gather(g.weights(5000, 8), g.input(1, 4, dtype=np.int64))
    onnx.save(g.model(g.Relu(rows)), "model.onnx")
    shown = npuc_command("compile", "model.onnx", "--precision", "fp16", "-o", "out").out
    weights = int(re.search(r"([\d,]+) of weights", shown)[1].replace(",", ""))
    assert 5000 * 8 * 2 <= weights <= Path("out").stat().st_size


@pytest.mark.parametrize("name", ["fault.npudump", "renamed"])
@pytest.mark.parametrize("cut", [True, False])
def test_a_damaged_state_dump_is_called_one(refused, name, cut):
    data = (FIXTURES / "state-v1.npudump").read_bytes()
    at = data.index(b"core0/weight.bin") + 30
    Path(name).write_bytes(data[:at] + (b"" if cut else bytes([data[at] ^ 1]) + data[at + 1 :]))
    refused(("dump", name), f"{name}: damaged, or not a state dump")


def test_a_loadable_takes_another_format_s_suffix_only_on_demand(npuc_command):
    npuc_command(*COMPILE[:-1], name := "out.ONNX")
    onnx.checker.check_model(Path(name).read_bytes())
    npuc_command(*COMPILE[:-1], name, "--backend", "edge")
    assert Loadable.load(name).programs


def test_profile_says_how_to_quantize_float_ir(refused, npuc_command):
    npuc_command("compile", "model.onnx", "--emit", "float", "-o", "f.mlir")
    refused(("profile", "f.mlir"), "npuc compile --emit quantized")
    npuc_command("compile", "f.mlir", "--calib", "x.npy", "--emit", "quantized", "-o", "q.mlir")
    npuc_command("profile", "q.mlir")


def test_emitting_a_stage_that_is_past_warns(npuc_command):
    stages = ["float", "quantized", "planned", "tile", "npu"]
    for earlier, stage in pairwise(stages):
        npuc_command(*COMPILE[:-1], "in.mlir", "--emit", stage)
        again = ("compile", "in.mlir", "-o", "out.mlir", "--emit")
        assert f"the output is {stage} IR" in npuc_command(*again, earlier).err
        assert not npuc_command(*again, stage).err
