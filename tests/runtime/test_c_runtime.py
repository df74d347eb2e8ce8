"""The C runtime on the device model, against the Python session, bit for bit."""

from ctypes import byref
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from c_rigs import Device, HostFunction, Model, assert_same_bits, needs_gcc
from device_rigs import EDGE32, copy_program, rows
from onnx_graphs import Graph, random_feeds
from test_streams import FRAMES, cached, recurrent

import npuc
from npuc.backend import registers as reg
from npuc.dialects.arithmetic import DType
from npuc.dialects.manifest import NUMBER_TYPES, HostStep, Manifest, NpuStep, Port, Signature, State
from npuc.dialects.npu import Header, LoadAct, Memory, Operand, Placement, Program, Store
from npuc.runtime.c.image import ModelImage
from npuc.runtime.selftest import probes
from npuc.simulator.device import Mishap, Mishaps
from npuc.simulator.steps import Segment, run_manifest

pytestmark = needs_gcc
FIXTURES = Path(__file__).parents[1] / "fixtures"
A0, X2 = map(npuc.load_target, ("edge32-a0", "edge32x2"))


def session_outputs(loadable, data):
    with npuc.Session(loadable) as session:
        return session.run(None, data)


def assert_agrees(loadable, data):
    assert_same_bits(Model(loadable).run(data), session_outputs(loadable, data))


def two_heads():
    g = Graph()
    x, gain = g.input(1, 3, 14, 10), g.input(1, 5, 1, 1)
    y = g.Mul(g.Relu(g.conv(g.Mul(x, np.float32([[[2]], [[0.5]], [[3]]])), 3, 5)), gain)
    return g.model(g.Transpose(y, perm=[0, 3, 1, 2]), g.GlobalAveragePool(y))


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fp16"}, {"batch": 3}, {"target": A0}],
    ids=["int8", "fp16", "batch", "erratum"],
)
def test_a_compiled_model_gives_the_sessions_outputs(options):
    feeds = random_feeds(model := two_heads(), 4)
    assert_agrees(npuc.compile_model(model, feeds, **options), feeds)


def test_a_program_runs_on_two_cores():
    g = Graph()
    feeds = random_feeds(model := g.model(g.conv(g.input(1, 32, 16, 16), 32, 32, k=5)), 2)
    loadable = npuc.compile_model(model, feeds, target=X2)
    assert len(loadable.code[0]) == 2
    assert_agrees(loadable, feeds)


def test_pixels_enter_as_bytes():
    g = Graph()
    model = g.model(g.conv(g.input(1, 3, 20, 18), 3, 4))
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 20, 18), np.uint8)
    options = {"mean": (120, 110, 100), "std": (60, 50, 70), "uint8_input": True}
    assert_agrees(npuc.compile_model(model, pixels, **options), pixels)


def through_ports(port_in, port_out, shape, dtype):
    """A program that copies its input, which has padding after each pixel and each row."""
    pixel = (shape[3] + 1) * dtype.bytes
    row = shape[2] * pixel + 4
    size = -(-(32 + shape[0] * shape[1] * row) // 32) * 32
    source, result = (
        (Placement(Operand(memory, 32, (shape[1] * row, row, pixel)), shape, dtype),)
        for memory in (Memory.INPUT, Memory.OUTPUT)
    )
    code = (
        LoadAct(Operand(Memory.INPUT, 0), Operand(Memory.ACT, 0), (size,), signal=(0,)),
        Store(Operand(Memory.ACT, 0), Operand(Memory.OUTPUT, 0), (size,), wait=(0,)),
    )
    program = Program(Header("copy", source, result, size, size), (code,))
    step = NpuStep("copy", (port_in,), (port_out,))
    manifest = Manifest((port_in.tensor,), (port_out.tensor,), (step,))
    return npuc.Loadable.from_programs(EDGE32, [program], manifest)


def hard_values(rng, dtype, count):
    """Any bits, and small numbers on which roundings tie."""
    noise = rng.integers(0, 2 if dtype == "bool" else 256, count * np.dtype(dtype).itemsize)
    values = noise.astype(np.uint8).view(dtype)
    if values.dtype.kind == "f":
        values[::2] = rng.integers(-1200, 1200, len(values[::2])) / 4
        values[:8] = [np.inf, -np.inf, np.nan, -0.0, 65504, 65519.996, 2.0**-25, 1.5 * 2.0**-24]
    elif values.itemsize > 1:
        values[::2] >>= rng.integers(0, 8 * values.itemsize, len(values[::2])).astype(dtype)
    return values


def random_port(rng, name, dtype, sizes):
    split, axis = tuple(rng.permutation(sizes).tolist()), int(rng.integers(3))
    shape = (split[0], split[1], prod(split[2:]))
    counts = rng.choice([1, shape[axis]], 2)
    scale = rng.choice([1, 1, 0.5, -2, 0.0371, 3e-7, 2.0**33], counts[0])
    offset = rng.choice([0, 0, -128, 3, 0.5, -7.5, 11.3], counts[1])
    axes = tuple(rng.permutation(len(split)).tolist())
    affine = tuple(scale.tolist()), tuple(offset.tolist())
    return Port(Signature(name, shape, dtype), split, axes, *affine, axis)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stored", list(DType))
def test_every_type_passes_random_ports(stored):
    rng, device, types = np.random.default_rng(0), Device(size=1 << 21), sorted(NUMBER_TYPES)
    sizes, shape = (3, 2, 7, 1, 2, 10), (2, 4, 21, 5)
    for taken, given in zip(types * 3, [*types, *rng.permutation(types * 2)], strict=True):
        ports = random_port(rng, "x", taken, sizes), random_port(rng, "y", str(given), sizes)
        loadable = through_ports(*ports, shape, stored)
        inputs = {"x": hard_values(rng, taken, prod(shape)).reshape(ports[0].tensor.shape)}
        copies = {"copy": Segment([(shape, stored)], lambda arguments: arguments)}
        (expected,) = run_manifest(loadable.manifest, copies, [inputs])
        assert_same_bits(Model(loadable, device).run_pass(inputs).values(), expected.values())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_halves_round_as_numpy_does():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = halves + np.diff(halves, append=np.float32(65536)) / 2
    ports = (Port(Signature(name, halves.shape, "float32")) for name in "xy")
    model = Model(through_ports(*ports, (1, 1, 1, len(halves)), DType.F16))
    for x in (halves, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)):
        expected = x.astype(np.float16).astype(np.float32)
        assert_same_bits([model.run_pass({"x": x})["y"]], [expected])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_output_saturates_in_both_runtimes(dtype):
    x, limits = np.float32([np.inf, -np.inf, 3e19, np.nan, 2.5, 3.5]), np.iinfo(dtype)
    ports = Port(Signature("x", (6,), "float32")), Port(Signature("y", (6,), dtype))
    expected = [limits.max, limits.min, limits.max, 0, 2, 4]
    assert ports[1].to_host(x).tolist() == expected
    model = Model(through_ports(*ports, (1, 1, 1, 6), DType.F32))
    assert model.run_pass({"x": x})["y"].tolist() == expected


def with_onnxruntime(model, fails=lambda: False):
    """Gives `model` a host function. It keeps the results that have no room, in `model.kept`."""
    steps = [step for step in model.loadable.manifest.steps if isinstance(step, HostStep)]
    sessions, model.kept = [onnxruntime.InferenceSession(step.model) for step in steps], {}

    def host(_, number):
        inputs, outputs = model.tensors("host_input"), model.tensors("host_output")
        feeds = {name: model.kept[name] if x is None else x for name, x in inputs.items()}
        for name, y in zip(outputs, sessions[number].run(list(outputs), feeds), strict=True):
            if outputs[name] is None:
                model.kept[name] = y
            else:
                outputs[name][...] = y
        return not fails()

    model.fields.host = HostFunction(host)
    return model


def test_host_steps_between_segments_go_to_the_callback():
    g = Graph()
    y = g.CumSum(g.conv(g.input(1, 4, 6, 6), 4, 8), g.constant(3))
    z = g.Relu(g.conv(y, 8, 3))
    feeds = random_feeds(source := g.model(z, g.ArgMax(z, axis=1), g.NonZero(z)))
    loadable = npuc.compile_model(source, feeds)
    assert len(loadable.programs) == 2
    model = Model(loadable)
    assert model.call("run") == "NEEDS_HOST"

    with_onnxruntime(model).fill(feeds)
    assert model.call("run") == "OK"
    found = [model.kept[name] if y is None else y for name, y in model.tensors("output").items()]
    assert_same_bits(found, session_outputs(loadable, feeds))
    assert len(model.kept) == 1  # NonZero's, whose size varies


@pytest.mark.filterwarnings("ignore:.*saturate")
@pytest.mark.parametrize("name", ["loadable-v1.npu", "host-step-v1.npu"])
def test_a_loadable_of_the_first_release_runs(name):
    loadable, rng = npuc.Loadable.load(FIXTURES / name), np.random.default_rng(0)
    feeds = {x.name: rng.uniform(-9, 9, x.shape).astype(x.dtype) for x in loadable.manifest.inputs}
    assert_same_bits(with_onnxruntime(Model(loadable)).run(feeds), session_outputs(loadable, feeds))


@pytest.mark.parametrize(("build", "precision"), [(recurrent, "int8"), (cached, "fp16")])
def test_states_outlast_a_failed_pass_and_end_at_a_reset(build, precision):
    source, states = build()
    loadable = npuc.compile_model(source, FRAMES, precision, states=states)
    expected, failures = session_outputs(loadable, FRAMES[:7]), []
    model = with_onnxruntime(Model(loadable), lambda: failures and failures.pop())
    first = model.run(FRAMES[:3])

    model.fill({"x": FRAMES[9]})
    if loadable.manifest.host_nodes:
        failures.append(True)
        assert model.call("run") == "HOST_FAILED"
    for attempt in range(4):
        model.device.mishaps.plan(Mishap.HUNG_DMA, after=attempt)
    assert model.call("run") == "TIMED_OUT"
    assert_same_bits(map(np.concatenate, zip(first, model.run(FRAMES[3:7]), strict=True)), expected)
    assert model.call("reset") == "OK"
    assert_same_bits(model.run(FRAMES[:7]), expected)


def test_a_kept_state_stays_on_the_device():
    """So what the host holds of it does not matter."""
    source, states = recurrent()
    loadable = npuc.compile_model(source, FRAMES, states=states)
    model, expected = Model(loadable), session_outputs(loadable, FRAMES[:2])
    model.run(FRAMES[0])
    model.workspace[:] = 0
    assert_same_bits(model.run(FRAMES[1]), [y[1:] for y in expected])


def test_states_that_are_outputs_change_at_once():
    """A delay line of two passes, with no steps at all."""
    x, first, second = (Signature(name, (1,), "int32") for name in ("x", "first", "second"))
    states = (State("first", "x"), State("second", "first"))
    manifest = Manifest((x, first, second), (x, first, second), (), states=states)
    loadable = npuc.Loadable.from_programs(EDGE32, [], manifest)
    found = Model(loadable).run(np.int32([1, 2, 3, 4]))
    assert [y.tolist() for y in found] == [[1, 2, 3, 4], [0, 1, 2, 3], [0, 0, 1, 2]]


class Convolution(Model):
    """A probe whose answer NumPy has worked out."""

    def __init__(self, device=None, target=EDGE32):
        self._probe = probes.convolution(target, (4, 3, 3, 3))
        super().__init__(npuc.Loadable.from_programs(target, [self._probe.program]), device)
        self.fill({"input0": self._probe.inputs[0][0]})

    def is_right(self):
        return self.tensors("output")["output0"].tobytes() == self._probe.expected.tobytes()

    def answers_right(self):
        self.tensors("output")["output0"][...] = 0
        assert self.call("run") == "OK"
        return self.is_right()


@pytest.mark.parametrize(("target", "boots"), [(EDGE32, 1), (A0, 3)])
def test_only_the_erratum_makes_a_wake_a_boot(target, boots):
    model = Convolution(target=target)
    model.device.sleep()
    assert model.device.board.read(reg.ID.offset) == reg.ALL_ONES
    assert model.answers_right()
    model.device.mishaps.plan(Mishap.SLEEP_IN_TASK)
    assert model.answers_right()
    assert model.device.fields.boots == boots


def test_a_runtime_that_does_not_know_of_the_erratum_is_wrong():
    stale = replace(EDGE32, errata=replace(EDGE32.errata, stale_after_sleep=True))
    model = Convolution(Device(stale, belief=EDGE32))
    assert model.answers_right()
    model.device.sleep()
    assert not model.answers_right()


@pytest.mark.parametrize("target", [EDGE32, A0, X2], ids=lambda target: target.name)
def test_mishaps_cost_only_time(target):
    rates = dict.fromkeys(Mishap, 0.05) | {Mishap.SLEEP_AT_ACCESS: 0.01}
    model = Convolution(Device(target, mishaps=Mishaps(rates)), target)
    model.device.fields.timeout_us = 1000
    assert all(model.answers_right() for _ in range(100))
    assert all(model.device.mishaps.counts[mishap] for mishap in Mishap)


@pytest.mark.parametrize(
    ("mishap", "statuses"),
    [
        (Mishap.HUNG_DMA, ["TIMED_OUT"]),
        (Mishap.FLIPPED_BIT, ["CORRUPTED", "FAULTED"]),
        (Mishap.SLEEP_AT_ACCESS, ["NO_RESPONSE"]),
        (Mishap.SLEEP_IN_TASK, ["ASLEEP"]),
    ],
)
def test_a_lasting_fault_ends_the_pass_and_no_later_one(mishap, statuses):
    model = Convolution(target=A0)
    device = model.device
    device.fields.timeout_us, device.mishaps.rates, start = 700, {mishap: 1}, device.microseconds
    assert model.call("run") in statuses
    if mishap is Mishap.HUNG_DMA:  # four attempts, and three boots
        assert 4 * 700 <= device.microseconds - start <= 4 * 700 + 3 * 50
    device.mishaps.rates = {}
    assert model.answers_right()


def test_a_stray_access_is_a_fault():
    stray = copy_program(source=Operand(Memory.INPUT, 4096))
    assert Model(npuc.Loadable.from_programs(EDGE32, [stray])).call("run") == "FAULTED"


def test_a_device_is_refused_if_it_is_another_or_dead():
    assert Device(X2, belief=EDGE32).status == "OTHER_DEVICE"
    dead = Device(mishaps=Mishaps({Mishap.DROPPED_WRITE: 1}))
    assert dead.status == "NO_RESPONSE"
    copy = Model(npuc.Loadable.from_programs(EDGE32, [copy_program()]), dead)
    assert (copy.status, copy.call("run"), copy.tensors("input")) == ("NOT_LOADED",) * 2 + ({},)


def test_models_take_turns_on_a_device():
    first = Convolution()
    second = Model(npuc.Loadable.from_programs(EDGE32, [copy_program()]), first.device)
    assert [first.call(name) for name in ("submit", "poll")] == ["OK", "RUNNING"]
    assert {second.call("submit"), first.call("submit"), first.call("reset")} == {"IN_USE"}
    assert first.call("wait") == "OK" and first.is_right()
    assert_same_bits(second.run(rows(2)), [np.roll(rows(2), -32, axis=-1)])
    assert first.answers_right()


def test_opening_again_drops_the_models():
    old = Convolution()
    assert old.answers_right() and old.tensors("host_input") == old.tensors("host_output") == {}
    assert old.device.call("open", byref(old.device.c_board)) == "OK"
    new = Model(npuc.Loadable.from_programs(EDGE32, [copy_program()]), old.device)
    assert old.call("run") == old.call("poll") == "NOT_LOADED" and new.call("run") == "OK"


def test_memory_past_the_last_address_is_refused():
    device = Device()
    device.c_board.memory_address = 2**32 - 1024
    assert device.call("open", byref(device.c_board)) == "NO_ROOM"


def test_loading_says_what_is_wrong():
    loadable, device = npuc.Loadable.from_programs(EDGE32, [copy_program()]), Device(size=1024)
    image = ModelImage(loadable).content
    for status, content in {
        "NOT_AN_IMAGE": loadable.to_bytes(),
        "NEWER_IMAGE": image[:4] + b"\2" + image[5:],
        "DAMAGED_IMAGE": image[:-1],
        "OTHER_MACHINE": ModelImage(npuc.Loadable.from_programs(A0, [copy_program()])).content,
    }.items():
        assert Model(loadable, device, content).status == status
    assert Model(loadable, device, workspace_bytes=191).status == "NO_ROOM"
    erased_flash = image + b"\xff" * 100
    assert Model(loadable, device, erased_flash, workspace_bytes=192).status == "OK"
    assert Model(loadable, device).status == "NO_ROOM"
