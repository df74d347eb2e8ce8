"""Sessions on hand-built loadables, on both devices."""

import gc
import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from device_rigs import EDGE32, SIZE, Rig, copy_program, rows
from onnx import TensorProto, helper
from onnx_graphs import Graph

import npuc
from npuc.dialects.manifest import HostNode, HostStep, Manifest, NpuStep, Port, Signature
from npuc.dialects.npu import Memory, Operand

both_devices = pytest.mark.parametrize("device", ["simulator", "driver"])


def tensor(name, shape=(1, SIZE)):
    return Signature(name, shape, "float32")


def rotate(segment, source, result, shape=(1, SIZE)):
    ports = [(Port(tensor(name, shape), scale=(0.5,)),) for name in (source, result)]
    return NpuStep(segment, *ports)


def host(nodes, inputs, output, output_type=TensorProto.FLOAT, constants=()):
    graph = helper.make_graph(
        nodes,
        "host",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs],
        [helper.make_tensor_value_info(output, output_type, None)],
        constants,
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    return HostStep(tuple(inputs), (output,), (HostNode("n", nodes[0].op_type, "test"),), model)


def rotation(shape=(1, SIZE), shift=32):
    step = rotate("copy", "x", "y", shape)
    manifest = Manifest((tensor("x", shape),), (tensor("y", shape),), (step,), batch=shape[0])
    return npuc.Loadable.from_programs(EDGE32, [copy_program(shift=shift)], manifest)


def values(count=1, seed=0):
    return rows(count, seed).reshape(count, SIZE).astype(np.float32) / 2


@both_devices
def test_any_number_of_samples_runs_in_order(device):
    x = values(300 if device == "simulator" else 20)
    with npuc.Session(rotation(), device=device) as session:
        (y,) = session.run(None, {"x": x})
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, np.roll(x, -32, axis=1))


@both_devices
def test_a_short_last_batch_is_padded(device):
    x = values(3).reshape(9, 32)[:7]
    (y,) = npuc.Session(rotation((3, 32)), device=device).run(["y"], {"x": x})
    np.testing.assert_array_equal(y, x[[1, 2, 0, 4, 5, 3, 6]])


def test_it_stands_in_for_an_onnxruntime_session(tmp_path):
    rotation().save(tmp_path / "model.npu")
    session = npuc.Session(str(tmp_path / "model.npu"), providers=["CPUExecutionProvider"])
    (source,), (result,) = session.get_inputs(), session.get_outputs()
    assert (source.name, source.shape, source.type) == ("x", [1, SIZE], "tensor(float)")
    (y,) = session.run([result.name], input_feed={source.name: values()})
    np.testing.assert_array_equal(y, np.roll(values(), -32))


def test_both_devices_report_the_same_pass():
    direct, driven = (npuc.Session(rotation(), device=name) for name in ("simulator", "driver"))
    driven.run(None, values())
    report = driven.report()
    assert report.pop("device")["busy_cycles"] == report["cycles"]
    assert report == direct.report() and driven.trace() == direct.trace()


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (["z"], {"x": values()}, "no output 'z'"),
        (None, {"w": values()}, "no input 'w'"),
        (None, {"x": values()[:, 1:]}, "has shape"),
        (None, {"x": values() * np.nan}, "NaN"),
    ],
)
def test_a_bad_request_is_refused_at_once(names, feeds, message):
    session = npuc.Session(rotation())
    for call in (session.run, session.submit):
        with pytest.raises(npuc.Error, match=message):
            call(names, feeds)


def test_bad_choices_of_device_are_refused():
    with pytest.raises(npuc.Error, match=r"no device 'fpga'; choose one of .*driver"):
        npuc.Session(rotation(), device="fpga")
    with pytest.raises(npuc.Error, match="use --device driver"):
        npuc.Session(rotation(), observe=["tasks"])
    with pytest.raises(npuc.Error, match=r"compiled for 'edge32'.*'micro8'"):
        npuc.Session(rotation(), device=Rig(npuc.load_target("micro8")).runtime)


@both_devices
def test_a_faulting_program_gives_an_error_that_names_its_layer(device):
    program = copy_program(source=Operand(Memory.INPUT, 32))
    session = npuc.Session(npuc.Loadable.from_programs(EDGE32, [program]), device=device)
    with pytest.raises(npuc.Error, match=r"out of range.* bundle 0 of core 0, layer 'rotate'"):
        session.run(None, rows())


@both_devices
def test_threads_submit_to_models_that_share_a_device(device):
    first = npuc.Session(rotation(shift=32), device=device)
    sessions = {32: first, 64: npuc.Session(rotation(shift=64), device=first.runtime)}

    def client(seed):
        shift, x = 32 + seed % 2 * 32, values(40, seed)
        scratch, futures = np.empty((1, SIZE), np.float32), []
        for sample in x:
            scratch[:] = sample  # reused as soon as submit returns, as a camera's buffer is
            futures.append(sessions[shift].submit(None, {"x": scratch}))
        y = np.concatenate([future.result(timeout=60)[0] for future in futures])
        return np.array_equal(y, np.roll(x, -shift, axis=1))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(client, range(8)))


@both_devices
def test_closing_lets_requests_finish_and_refuses_later_ones(device):
    with npuc.Session(rotation(), device=device) as session:
        futures = [session.submit(None, values(2)) for _ in range(50)]
    assert all(future.done() and not future.exception() for future in futures)
    session.close()
    with pytest.raises(npuc.Error, match="closed"):
        session.run(None, values())


def test_a_forgotten_session_leaves_no_thread():
    before = set(threading.enumerate())
    npuc.Session(rotation()).run(None, values())
    for thread in set(threading.enumerate()) - before:
        for _ in range(100):
            gc.collect()
            thread.join(0.05)
            if not thread.is_alive():
                break
    assert set(threading.enumerate()) <= before


def test_steps_start_when_their_inputs_are_ready_on_the_cores_that_are_free():
    steps = (
        rotate("left", "x", "a"),
        rotate("right", "x", "b"),
        host([helper.make_node("Max", ["a", "b"], ["c"])], "ab", "c"),
        rotate("left", "c", "y"),
    )
    rig = Rig(npuc.load_target("edge32x2"), observe=("tasks",))
    programs = copy_program("left", 32), copy_program("right", 64)
    session = rig.load(*programs, manifest=Manifest((tensor("x"),), (tensor("y"),), steps))
    x = values()
    (y,) = session.run(None, x)
    np.testing.assert_array_equal(y, np.roll(np.maximum(np.roll(x, -32), np.roll(x, -64)), -32))
    tasks = [event["name"] for event in session.trace()["traceEvents"] if event["ph"] == "i"]
    assert [name.split()[0] for name in tasks] == ["start", "start", "end", "end", "start", "end"]


@both_devices
def test_outputs_whose_length_varies_are_concatenated(device):
    nodes = [
        helper.make_node("Relu", ["y"], ["positive"]),
        helper.make_node("NonZero", ["positive"], ["columns"]),
        helper.make_node("Transpose", ["columns"], ["found"]),
    ]
    steps = (rotate("copy", "x", "y"), host(nodes, "y", "found", TensorProto.INT64))
    manifest = Manifest((tensor("x"),), (Signature("found", (-1, 2), "int64"),), steps)
    loadable = npuc.Loadable.from_programs(EDGE32, [copy_program()], manifest)
    session, x = npuc.Session(loadable, device=device), values(3)
    assert session.get_outputs()[0].shape == [None, 2]
    expected = np.concatenate([np.argwhere(np.roll(row, -32)[None] > 0) for row in x])
    np.testing.assert_array_equal(session.run(None, x)[0], expected)


PLUG_IN = """
from npuc.runtime.device import Device

class Echo(Device):
    def load(self, program):
        return program

    async def compute(self, job, cores):
        job.outputs = job.inputs

def scale(node, x):
    return [x * node.attribute[0].f]
"""
ENTRY_POINTS = """
[npuc.devices]
echo = acme_npu:Echo
missing = acme_npu:Missing
[npuc.host_kernels]
acme.Scale = acme_npu:scale
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    (tmp_path / "acme_npu.py").write_text(PLUG_IN)
    (info := tmp_path / "acme_npu-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-npu\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)


def test_another_package_adds_a_device(plug_in):
    with pytest.raises(npuc.Error, match="one of simulator, driver, rtl, echo"):
        npuc.Session(rotation(), device="ecko")
    (y,) = npuc.Session(rotation(), device="echo").run(None, values(3))
    np.testing.assert_array_equal(y, values(3))
    with pytest.raises(npuc.Error, match="cannot load 'missing'"):
        npuc.Session(rotation(), device="missing")


@pytest.mark.parametrize("batch", [1, 2])
def test_another_package_adds_a_host_kernel(plug_in, batch):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "acme": 1]>
        scaled (float[1, 8] x) => (float[1, 8] y) {
            a = Atan(x)
            b = acme.Scale<by = 3.0>(a)
            y = Relu(b)
        }""")
    x = np.linspace(-3, 3, 24, dtype=np.float32).reshape(3, 8)
    (y,) = npuc.Session(npuc.compile_model(model, x, batch=batch)).run(None, x)
    np.testing.assert_allclose(y, np.maximum(3 * np.arctan(x), 0), atol=0.02)


@pytest.mark.parametrize("described", [False, True])
def test_the_models_metadata_is_onnxruntimes(described):
    g = Graph()
    model = g.model(g.Relu(g.input(1, 4)))
    if described:
        model.producer_name, model.domain, model.doc_string = "maker", "org.example", "模型"
        model.model_version, model.graph.doc_string = 3, "one layer"
        helper.set_model_props(model, {"names": "{0: 'cat'}"})
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).get_modelmeta()
    stored = npuc.compile_model(model, precision="fp16").to_bytes()
    with npuc.Session(path_or_bytes=stored) as session:
        ours = session.get_modelmeta()
    assert vars(ours) == {name: getattr(theirs, name) for name in dir(theirs) if name[0] != "_"}


def test_a_session_takes_one_model_and_needs_no_metadata():
    with npuc.Session(loadable=rotation()) as session:
        assert session.get_modelmeta().custom_metadata_map == {}
    for models in ({}, {"loadable": rotation(), "path_or_bytes": rotation()}):
        with pytest.raises(TypeError, match="one model"):
            npuc.Session(**models)


def test_run_async_calls_back_with_outputs_or_a_message():
    calls, x = queue.Queue(), values(2)
    with npuc.Session(rotation()) as session:
        session.run_async(["y"], {"x": x}, lambda *arguments: calls.put(arguments), "mine")
        (y,), user_data, message = calls.get(timeout=60)
    np.testing.assert_array_equal(y, np.roll(x, -32, axis=1))
    assert (user_data, message) == ("mine", "")

    step = host([helper.make_node("Missing", ["x"], ["y"], domain="acme")], ["x"], "y")
    manifest = Manifest((tensor("x"),), (tensor("y"),), (step,))
    with npuc.Session(npuc.Loadable.from_programs(EDGE32, [], manifest)) as session:
        session.run_async(None, {"x": x}, lambda *arguments: calls.put(arguments), None)
        outputs, _, message = calls.get(timeout=60)
    assert outputs == [] and "the host cannot run" in message


def test_a_stream_is_warned_once_of_each_kind_of_odd_input():
    loadable = rotation()
    (step,) = loadable.manifest.steps
    step = replace(step, inputs=(replace(step.inputs[0], saturation=0.0),))
    loadable = replace(loadable, manifest=replace(loadable.manifest, steps=(step,)))
    with warnings.catch_warnings(record=True, action="always") as said, npuc.Session(loadable) as s:
        for factor in (0.001, 0.002, 1, 0.003, 5, 9):
            s.run(None, {"x": values() * factor})
    quiet, loud = (str(warning.message) for warning in said)
    assert "span only" in quiet and "saturate" in loud
