"""Models with states and fixed inputs, against onnxruntime fed back by hand."""

import numpy as np
import onnx
import pytest
from device_rigs import Rig
from onnx import helper
from onnx_graphs import Graph, reference, sqnr_db

import npuc
from npuc.simulator.device import Mishap
from npuc.tools import cli

FRAMES = np.random.default_rng(0).uniform(0, 2, (24, 8)).astype(np.float32)


def recurrent():
    """Its state is far from centred, so that a code of 0 is no real zero."""
    g = Graph()
    x, state = g.input(1, 8), g.input(1, 40, name="state")
    drive = g.Add(g.Gemm(x, g.weights(40, 8), transB=1), g.MatMul(state, g.weights(40, 40)))
    following = g.Add(g.Mul(state, 0.5), g.Sigmoid(drive))
    return g.model(g.Gemm(following, g.weights(3, 40), transB=1), following), {"state": following}


def cached():
    """A causal convolution whose last inputs wait in a cache, and a count that the host keeps."""
    g = Graph()
    x, cache = g.input(1, 8), g.input(1, 8, 2, name="cache")
    count = g.input(1, name="count", dtype=np.int64)
    window = g.Concat(cache, g.Unsqueeze(x, [2]), axis=2)
    y, rest, counted = (
        g.Conv(window, g.weights(4, 8, 3)),
        g.Slice(window, [1], [3], [2]),
        g.Add(count, 1),
    )
    return g.model(y, rest, counted), {"cache": rest, "count": counted}


def streamed(model, states, frames=FRAMES):
    """The feeds and the outputs of each frame."""
    held = {}
    for value in (value for value in model.graph.input if value.name in states):
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        held[value.name] = np.zeros([size.dim_value for size in tensor.shape.dim], dtype)
    feeds, outputs = [], []
    for frame in frames:
        feeds.append({"x": frame[None], **held})
        outputs.append(reference(model, feeds[-1]))
        held = {name: outputs[-1][source] for name, source in states.items()}
    return feeds, {name: np.concatenate([y[name] for y in outputs]) for name in outputs[0]}


@pytest.fixture(scope="module")
def loadable():
    model, states = recurrent()
    return npuc.Loadable.from_bytes(npuc.compile_model(model, FRAMES, states=states).to_bytes())


@pytest.fixture(scope="module")
def whole(loadable):
    return npuc.Session(loadable).run(None, FRAMES)[0]


@pytest.mark.parametrize("build", [recurrent, cached])
@pytest.mark.parametrize(("precision", "floor"), [("int8", 30), ("fp16", 55)])
def test_a_run_is_one_stream_on_either_device(build, precision, floor):
    model, states = build()
    compiled = npuc.compile_model(model, FRAMES, precision, states=states)
    expected = streamed(model, states)[1]
    session = npuc.Session(compiled)
    assert [x.name for x in session.get_inputs()] == ["x"]
    found = session.run(None, FRAMES)
    assert sqnr_db(expected, dict(zip(expected, found, strict=True))) > floor
    assert sqnr_db(*(y[:1] for y in (next(iter(expected.values())), found[0]))) > floor - 5
    driven = npuc.Session(compiled, device="driver").run(None, FRAMES)
    assert all(map(np.array_equal, found, driven))


@pytest.mark.parametrize("device", ["simulator", "driver"])
def test_calls_continue_the_stream_until_a_reset(loadable, whole, device):
    with npuc.Session(loadable, device=device) as session:
        parts = [session.run(None, FRAMES[:5])[0], session.run(None, FRAMES[5])[0]]
        futures = [session.submit(None, FRAMES[k : k + 3]) for k in range(6, 24, 3)]
        session.reset()
        np.testing.assert_array_equal(
            np.concatenate(parts + [f.result()[0] for f in futures]), whole
        )
        other = npuc.Session(loadable, device=session.runtime)
        for k in range(3):
            for each in (session, other):
                np.testing.assert_array_equal(each.run(None, FRAMES[k])[0], whole[k : k + 1])


def test_calibration_runs_the_stream_unless_its_samples_have_the_states():
    model, states = recurrent()

    def first_output(calib):
        return npuc.Session(npuc.compile_model(model, calib, states=states)).run(None, FRAMES)[0]

    feeds = streamed(model, states)[0]
    assert sqnr_db(first_output(feeds), first_output([FRAMES[:9], FRAMES[9:]])) > 40
    halved = [feed | {"state": feed["state"] / 4} for feed in feeds]
    assert sqnr_db(first_output(feeds), first_output(halved)) < 30


def test_faults_lose_no_state(loadable, whole):
    rig = Rig()
    session = npuc.Session(loadable, device=rig.runtime)
    for after, mishap in enumerate([Mishap.HUNG_DMA, Mishap.FLIPPED_BIT, Mishap.SLEEP_IN_TASK]):
        rig.mishaps.plan(mishap, after=2 + 3 * after)
    np.testing.assert_array_equal(session.run(None, FRAMES[:12])[0], whole[:12])
    assert rig.count("recoveries") == 2

    for attempt in range(4):  # the third pass fails for good
        rig.mishaps.plan(Mishap.HUNG_DMA, after=2 + attempt)
    with pytest.raises(npuc.Error, match="failed 4 times"):
        session.run(None, FRAMES[12:])
    with pytest.raises(npuc.Error, match="holds NaN"):
        session.run(None, np.concatenate([FRAMES[:2], FRAMES[:1] * np.nan]))
    np.testing.assert_array_equal(session.run(None, FRAMES[12:])[0], whole[12:])
    session.close()
    rig.session.close()
    assert rig.count("pool_bytes") == 0


def test_a_state_is_no_input(loadable):
    with pytest.raises(npuc.Error, match="'state' is a state"):
        npuc.Session(loadable).run(None, {"x": FRAMES[:1], "state": np.zeros((1, 40))})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": {"h": "t5"}}, "no input 'h' for --state, only 'x', 'state'"),
        ({"states": {"state": "h"}}, "no output 'h' for --state"),
        ({"states": {"state": "t6"}}, r"'state' is float32 \[1, 40\] and 't6' is float32 \[1, 3\]"),
        ({"states": {"state": "t5"}, "batch": 2}, "with --state each waits for the last"),
        ({"states": {"state": "t5"}, "input_values": {"x": 1}}, "leaves no input"),
        ({"input_values": {"y": 1}}, "has no input 'y'"),
        ({"input_values": {"x": [1, 2]}}, "takes one number or 8, not 2"),
        ({"input_values": {"x": "high"}}, "needs a number for 'x'"),
    ],
)
def test_what_cannot_stream_is_refused(options, message):
    with pytest.raises(npuc.Error, match=message):
        npuc.compile_model(recurrent()[0], precision="fp16", **options)


def with_rate():
    g = Graph()
    x, rate = g.input(1, 8), g.input(name="rate", dtype=np.int64)
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op_type, [x], [side])],
            side,
            [],
            [helper.make_tensor_value_info(side, onnx.TensorProto.FLOAT, [1, 8])],
        )
        for side, op_type in (("then", "Neg"), ("else", "Sqrt"))
    }
    return g.model(g.If(g.Equal(rate, 16000), **branches))


def test_a_fixed_input_folds_its_if():
    with pytest.warns(match="nothing in the model runs on the NPU.*--input-value"):
        npuc.compile_model(with_rate())
    with pytest.raises(npuc.Error, match="int64, which cannot hold"):
        npuc.compile_model(with_rate(), input_values={"rate": 0.5})
    for rate, expected in ((16000, -FRAMES), (8000, np.sqrt(FRAMES))):
        options = {"no_host": True, "input_values": {"rate": rate}}
        session = npuc.Session(npuc.compile_model(with_rate(), precision="fp16", **options))
        assert [x.name for x in session.get_inputs()] == ["x"]
        assert sqnr_db(expected, session.run(None, {"x": FRAMES, "rate": rate})[0]) > 60
        with pytest.raises(npuc.Error, match="is not what --input-value gave 'rate'"):
            session.run(None, {"x": FRAMES, "rate": 44100})


def test_the_commands(tmp_path, monkeypatch, capsys, whole):
    monkeypatch.chdir(tmp_path)
    model, states = recurrent()
    model.graph.input.append(helper.make_tensor_value_info("gain", onnx.TensorProto.FLOAT, [2]))
    model.graph.node.append(helper.make_node("Neg", ["gain"], ["negated"]))
    model.graph.output.add(name="negated")
    onnx.save(model, "m.onnx")
    np.save("x.npy", FRAMES)
    flags = ["m.onnx", f"--state=state={states['state']}", "--input-value=gain=1,-2.5"]
    assert cli.run(["calibrate", *flags, "--calib", "x.npy", "-o", "t.toml"]) == 0
    assert cli.run(["compile", *flags, "--calib", "t.toml", "-o", "m.npu"]) == 0
    assert (
        cli.run(["compile", *flags, "--calib", "t.toml", "--emit=quantized", "-o", "m.mlir"]) == 0
    )
    for program in ("m.npu", "m.mlir"):
        assert cli.run(["run", program, "--input", "x.npy", "-o", "y.npz"]) == 0
        np.testing.assert_array_equal(np.load("y.npz")["t6"], whole)
        assert np.load("y.npz")["negated"][:2].tolist() == [-1, 2.5]
    assert cli.run(["compare", "m.onnx", "m.npu", "--input", "x.npy"]) == 0
    measured = sqnr_db(streamed(recurrent()[0], states)[1]["t6"], whole)
    assert f"output t6: {measured:.1f} dB" in capsys.readouterr().out
