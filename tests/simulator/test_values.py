"""Hand-written programs, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machine_programs import EDGE32, acc, act, arena, constants, program, result, source, weight
from xdsl.dialects.builtin import ModuleOp

from npuc.backend.encoding import decode_core, encode_core
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, pack_multipliers
from npuc.dialects.module import set_target
from npuc.dialects.npu import Access, Barrier, Engine, Memory, Placement
from npuc.dialects.windows import Normalization, PoolKind, Window
from npuc.errors import Error
from npuc.simulator.faults import Fault, FaultKind
from npuc.simulator.interpreter import interpret
from npuc.simulator.machine import Machine
from npuc.simulator.values.memory import POISON, Location
from npuc.targets import load_target

RANDOM = np.random.default_rng(0)
FAR = 65536


def row(operand, size, dtype=DType.I8):
    return (Placement(operand(0, 0, 0, 0), (1, 1, 1, size), dtype),)


def codes(*shape):
    return RANDOM.integers(-128, 128, shape, dtype=np.int8)


def chained(*instructions):
    """Each waits for the one before it."""
    return [
        replace(part, wait=(index - 1,) * bool(index), signal=(index,))
        for index, part in enumerate(instructions)
    ]


def transform(x, *instructions, size=None, dtype=DType.I8, target=EDGE32, jitter=None, **header):
    """Runs a program from rows of `x` to rows of `size` values."""
    tensors = {"inputs": row(source, x.shape[1], DType.of(x))}
    tensors["outputs"] = row(result, size or x.shape[1], dtype)
    machine = Machine(program(*instructions, **tensors, **header), target, jitter)
    return machine.run([x[:, None, None, None]])[0][:, 0, 0, 0]


def copy_through(size):
    return chained(npu.LoadAct(source(), act(), (size,)), npu.Store(act(), result(), (size,)))


def parameters(bias, multiplier):
    return np.stack([bias.view(np.int32), pack_multipliers(np.full(len(bias), multiplier))], 1)


def matrix_product(weights, bias, multiplier, weights_from=constants):
    """The code and constants of `x @ weights.T`, for one row `x`."""
    (filters, depth), dtype = weights.shape, DType.of(weights)
    sums = DType.I32 if dtype.is_integer else DType.F32
    code = chained(
        npu.LoadAct(source(), act(), (depth * dtype.bytes,)),
        npu.LoadWeight(weights_from(), weight(), (weights.nbytes,)),
        npu.LoadWeight(constants(weights.nbytes), weight(FAR), (8 * filters,)),
        npu.Conv(act(0, 0, 0), weight(), acc(), (1, 1, depth), (1, 1), filters, dtype=dtype),
        npu.Drain(
            acc(), weight(FAR), result(0, 0, 0), (1, 1, filters), sums_dtype=sums, dtype=dtype
        ),
    )
    return code, weights.tobytes() + parameters(bias, multiplier).tobytes()


@pytest.mark.parametrize("jitter", [None, 1, 2])
def test_a_matrix_product_in_more_passes_than_run_at_once(jitter):
    x, weights, bias = codes(37, 64), codes(8, 64), codes(8).astype(np.int32)
    code, data = matrix_product(weights, bias, 2.0**-9)
    expected = np.rint((x.astype(int) @ weights.T.astype(int) + bias) / 512).clip(-128, 127)
    assert (transform(x, *code, size=8, constants=data, jitter=jitter) == expected).all()


def test_passes_do_not_share_weights_that_are_computed():
    x = codes(3, 32)
    code, data = matrix_product(x[:1], np.zeros(1, np.int32), 2.0**-11, weights_from=source)
    expected = np.rint((x.astype(int) ** 2).sum(1, keepdims=True) / 2048).clip(max=127)
    assert (transform(x, *code, size=1, constants=data) == expected).all()


def test_an_fp16_overflow_is_reported_with_its_layer():
    code, data = matrix_product(np.full((1, 16), 100, np.float16), np.zeros(1, np.float32), 1.0)
    layers = (npu.LayerDescriptor(("head",)),)

    def run(value):
        x = np.full((1, 16), value, np.float16)
        return transform(x, *code, size=1, dtype=DType.F16, constants=data, layers=layers)

    assert run(40) == 64000
    with pytest.warns(RuntimeWarning, match="FP16 overflow in layer 'head'"):
        assert run(41) == np.inf


def test_a_tensor_must_suit_its_port():
    code = program(inputs=row(source, 2, DType.F16))
    module = ModuleOp([npu.ProgramOp.of(code)])
    with pytest.raises(Error, match=r"'input0' is float32 \[3\], but"):
        interpret(module, {"input0": np.zeros(3, np.float32)})
    with pytest.warns(RuntimeWarning, match="FP16 overflow in 'input0'"):
        interpret(module, {"input0": np.array([1, 1e5], np.float32)})


def test_a_missing_event_reads_poison():
    load, store = copy_through(64)
    assert (transform(codes(1, 64), load, replace(store, wait=())) == POISON).all()


def test_compressed_weights_expand():
    table = codes(256) * (RANDOM.random(256) < 0.3).astype(np.int8)
    data = np.packbits(table != 0, bitorder="little").tobytes() + table[table != 0].tobytes()
    x = codes(2, 100)
    code = chained(
        npu.LoadWeight(constants(), weight(), (256,), len(data)),
        npu.LoadAct(source(), act(), (100,)),
        npu.Lookup(act(), act(FAR), weight(), (100,)),
        npu.Store(act(FAR), result(), (100,)),
    )
    assert (transform(x, *code, constants=data) == table[x.astype(int) + 128]).all()


def test_pooling_from_a_line_buffer_that_wraps_inside_a_pixel():
    x, ring = codes(2, 4 * 4 * 6), {"window": (1000, 100)}
    code = chained(
        npu.LoadAct(source(), act(1051, **ring), (96,)),
        npu.Pool(
            *(act(1051, 24, 6, **ring), act(FAR, 12, 6), (4, 4, 6), (2, 2)),
            *(PoolKind.MAX, Window((2, 2), (2, 2))),
        ),
        npu.Store(act(FAR), result(), (24,)),
    )
    expected = x.reshape(2, 2, 2, 2, 2, 6).max((2, 4)).reshape(2, 24)
    assert (transform(x, *code, size=24) == expected).all()


def test_a_loop_steps_its_addresses():
    x = codes(1, 128)
    code = chained(
        npu.LoadAct(source(register=1), act(), (32,)),
        npu.Store(act(), result(96, register=2), (32,)),
    )
    steps = [npu.Add(1, 32), npu.Add(2, -32), Barrier((Engine.STORE,))]
    body = [code[0], replace(code[1], signal=()), *steps]
    assert (transform(x, npu.Loop(4, 5), *body).reshape(4, 32) == x.reshape(4, 32)[::-1]).all()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    axes=st.lists(st.tuples(st.integers(1, 5), st.integers(-70, 70)), max_size=3),
    run=st.integers(1, 40),
    address=st.integers(0, 200),
    size=st.integers(1, 150),
)
def test_each_byte_of_an_operand_wraps_in_its_window(axes, run, address, size):
    shape, strides = (*(n for n, _ in axes), run), tuple(stride for _, stride in axes)
    offsets = np.tensordot((*strides, 1), np.indices(shape), 1)
    addresses = 50 + (address + offsets - 50) % size
    location = Location(Access(act(address, *strides, window=(50, size)), shape))
    memory = np.stack([np.arange(256), np.arange(256)[::-1]]).astype(np.uint8, order="C")
    assert (location.read(memory) == memory[:, addresses]).all()
    written, expected = np.zeros_like(memory), np.zeros_like(memory)
    location.write(written, memory[:, addresses])
    expected[:, addresses] = memory[:, addresses]
    assert (written == expected).all()


@pytest.mark.parametrize(("size", "intact"), [(96, 96), (128, 96), (100, 96), (129, 129)])
def test_first_silicon_drops_the_last_beat_of_a_multiple_of_128(size, intact):
    x = codes(2, size).clip(max=100)
    y = transform(x, *copy_through(size), target=load_target("edge32-a0"))
    assert (y[:, :intact] == x[:, :intact]).all()
    assert (y[:, intact:] == POISON).all()


def test_a_fault_carries_the_state_and_leaves_earlier_writes():
    load, store = copy_through(32)
    code = program(replace(load, signal=(0, 4)), replace(store, wait=(0, 1)), *[store] * 5)
    regions = {memory: np.full(1 << 16, 9, np.uint8) for memory in npu.DRAM}
    with pytest.raises(Fault) as caught:
        Machine(code, EDGE32).execute(regions)
    (state,) = caught.value.state
    assert state.program_counter == 5
    assert state.events[:5] == (1, 0, 0, 0, 1)
    assert state.queues[Engine.STORE] == (1, 2, 3, 4)
    assert state.srams[Memory.ACT][30:34].tolist() == [9, 9, POISON, POISON]


def test_a_program_runs_in_place_on_given_regions():
    dram = np.zeros((4, 1 << 16), np.uint8)
    regions = dict(zip(npu.DRAM, dram, strict=True))
    regions[Memory.INPUT][:] = 7
    Machine(program(*copy_through(40)), EDGE32).execute(regions)
    assert regions[Memory.OUTPUT][38:42].tolist() == [7, 7, 0, 0]


def test_code_without_events_is_interpreted_in_order_with_cores_in_step():
    meet = Barrier(tuple(Engine), all_cores=True)
    reader = [meet, npu.LoadAct(arena(), act(), (32,)), npu.Store(act(), result(), (32,))]
    writer = [npu.LoadAct(source(), act(), (32,)), npu.Store(act(), arena(), (32,)), meet]
    code = program(cores=[reader, writer], inputs=row(source, 32), outputs=row(result, 32))
    module = ModuleOp([npu.ProgramOp.of(code)])
    set_target(module, load_target("edge32x2"))
    x = codes(1, 1, 1, 32)
    assert (interpret(module, {"input0": x})["output0"] == x).all()


@pytest.mark.filterwarnings("ignore:FP16 overflow")
@pytest.mark.filterwarnings("ignore:FP16 underflow")
def test_code_with_any_one_bit_flipped_runs_or_is_refused():
    x, ring = codes(1, 64), {"window": (0, 100)}
    product, data = matrix_product(codes(8, 64), np.zeros(8, np.int32), 0.01)
    others = [
        npu.Pool(act(0, 16, 4), act(FAR, 8, 4), (4, 4, 4), (2, 2), PoolKind.MEAN, Window((2, 2))),
        npu.Lrn(act(0, 16, 4), act(FAR, 16, 4), (4, 4, 4), Normalization(3, 1.0, 0.75, 1.0)),
        npu.Depthwise(act(90, 16, 4, **ring), weight(), acc(), (4, 4, 4), (4, 4)),
        npu.Fill(act(), (64,), 1.0),
    ]
    outcomes = set()
    for instruction in [*product, *others]:
        code = encode_core([replace(instruction, wait=())], EDGE32)
        for bit in range(8 * len(code.rstrip(b"\0"))):
            flipped = (int.from_bytes(code, "little") ^ 1 << bit).to_bytes(len(code), "little")
            try:
                transform(x, *decode_core(flipped, EDGE32), size=8, constants=data)
                outcomes.add("ran")
            except Error as error:
                outcomes.add(getattr(error, "kind", "refused"))
    assert outcomes >= {"ran", "refused", FaultKind.MALFORMED, FaultKind.OUT_OF_RANGE}
