"""Counts of actions, energy and area, against arithmetic that is worked out here."""

from dataclasses import replace
from pathlib import Path

import pytest
from machine_programs import EDGE32, acc, act, constants, program, result, source, variant, weight
from xdsl.context import Context
from xdsl.parser import Parser

from npuc import Error, load_target
from npuc.backend.encoding import bundle_bytes
from npuc.backend.loadable import Loadable
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu import Engine, LayerDescriptor
from npuc.dialects.npu.vector_steps import Step
from npuc.dialects.windows import Normalization, PoolKind, Window
from npuc.simulator.report import report
from npuc.simulator.timing import simulate_timing
from npuc.targets.actions import Actions
from npuc.targets.area import area_mm2, logic_gates

FIXTURES = Path(__file__).parents[1] / "fixtures"
WINDOW = Window((3, 3))
CONV = npu.Conv(act(0, 240, 40), weight(), acc(), (6, 6, 40), (4, 4), 48, window=WINDOW)


def test_a_convolution_counts_each_pass():
    # 16 pixels; a kernel row is 120 bytes, or 4 vectors; 48 filters are two blocks.
    sums = 16 * 48 * 4
    assert CONV.actions(EDGE32) == Actions(
        int8_macs=16 * 48 * 360,
        act_reads=2 * 16 * 360,
        weight_reads=48 * 360,
        acc_reads=11 * sums,
        acc_writes=12 * sums,
    )
    assert replace(CONV, accumulate=True).actions(EDGE32).acc_reads == 12 * sums
    assert CONV.actions(variant(array={"width": 64})).act_reads == 16 * 360


def test_a_depthwise_pass_takes_three_taps():
    taps = Window((2, 5))
    half = npu.Depthwise(
        act(0, 160, 16), weight(), acc(), (2, 10, 8), (1, 6), window=taps, dtype=DType.F16
    )
    assert half.actions(EDGE32) == Actions(
        fp16_macs=6 * 8 * 10,
        act_reads=6 * 10 * 16,
        weight_reads=10 * 16,
        acc_reads=3 * 6 * 32,
        acc_writes=4 * 6 * 32,
    )


@pytest.mark.parametrize(
    ("instruction", "counts"),
    [
        (npu.LoadWeight(constants(), weight(), (1000,), compressed=200), {"weight_writes": 1000}),
        (npu.Store(act(0, 64), result(0, 32), (3, 20)), {"act_reads": 60}),
        (
            npu.Move(act(), act(8192), (320,)),
            {"act_reads": 320, "act_writes": 320, "vector_steps": 20},
        ),
        (
            npu.Drain(acc(), weight(), act(0, 50, 10), (2, 5, 10), residual=act(8192, 50, 10)),
            # A chunk of 32 runs on across pixels, so 31 channels are read again.
            {"acc_reads": 400, "weight_reads": 8 * (10 + 31), "drained_values": 100}
            | {"act_reads": 100, "act_writes": 100},
        ),
        (
            npu.Pool(act(0, 256, 64), act(8192, 128, 64), (4, 4, 64), (2, 2), PoolKind.MAX, WINDOW),
            {"act_reads": 4 * 9 * 64, "act_writes": 4 * 64, "window_steps": 4 * 9 * 2},
        ),
        (
            npu.Pool(act(0, 64, 32), act(8192, 32, 32), (2, 2, 32), (1, 1), PoolKind.MAX, WINDOW),
            {"act_reads": 4 * 32, "act_writes": 32, "window_steps": 9},
        ),
        (
            npu.Lrn(act(0, 64, 32), act(8192, 64, 32), (1, 2, 32), Normalization(5, 1, 0.5, 1)),
            {"act_reads": 5 * 64, "act_writes": 64, "window_steps": 10},
        ),
        (npu.Nop(Engine.VECTOR), {}),
    ],
)
def test_the_actions_of_an_instruction(instruction, counts):
    assert instruction.actions(EDGE32) == Actions(**counts)


def test_a_vector_program_counts_what_its_steps_move():
    text = "for(axis2); v0 = load(in0); v1 = load(in1); s0 = spill(v1); v2 = reload(s0); "
    text += "v0 = add(v0, v2); store(v0); end"
    steps = tuple(Step.parse(Parser(Context(), step)) for step in text.split("; "))
    inputs, types = (act(0, 0, 0, 4), act(512, 0, 0, 0)), (DType.F32,) * 2
    add = npu.Vector(
        inputs, types, act(1024, 0, 0, 4), DType.F32, (1, 1, 20), (1, 1, 8), steps, act(2048), 32
    )
    # Three turns, the last of four lanes. The second input is one value, read in each.
    assert add.actions(EDGE32) == Actions(
        act_reads=80 + 3 * 4 + 3 * 32, act_writes=80 + 3 * 32, vector_steps=3 * (6 + 5)
    )


def test_every_turn_of_a_loop_counts_and_its_code_is_fetched_once():
    code = program(npu.Loop(50, 1), npu.LoadAct(source(), act(), (40,)))
    fetched = 1 + 2 * bundle_bytes(EDGE32) // 32
    assert simulate_timing(code, EDGE32).actions(EDGE32) == Actions(
        act_writes=50 * 40, dram_beats=50 * 2 + fetched, fetch_beats=fetched
    )


def report_on(target):
    layers = (LayerDescriptor(("conv",), "conv"), LayerDescriptor(("copy",), "copy"))
    code = program(CONV, npu.Store(act(8192), result(), (640,), layer=1), layers=layers)
    return report(Loadable.from_programs(target, [code]))


def test_energy_is_the_counts_times_the_table():
    sizes = {"activation_bytes": 32768, "weight_bytes": 131072, "accumulator_bytes": 8192}
    prices = {"int8_mac_pj": 0.5, "sram_byte_pj": 1, "dram_byte_pj": 100}
    leaks = {"gate_leakage_nw": 0, "sram_byte_leakage_nw": 1000}
    found = report_on(variant(sram=sizes, energy=prices | leaks))
    code, leaking = 32 + found["program_bytes"], sum(sizes.values()) + 3 * 8192 + 6 * 128 * 18
    picojoules = {
        "array": 16 * 48 * 360 * 0.5,
        "activation_sram": (2 * 16 * 360 + 640) * 2,
        "weight_sram": 48 * 360 * 4,
        "accumulator_sram": 23 * 16 * 48 * 4,
        "write_back": 0,
        "vector": 0,
        "pool": 0,
        "fetch": 2 * code,
        "dram": (640 + code) * 100,
        "leakage": leaking * 1e-6 * found["cycles"] * 1e-9 * 1e12,  # watts times seconds
    }
    assert found["energy_by_part_uj"] == pytest.approx({k: v / 1e6 for k, v in picojoules.items()})
    assert found["energy_uj"] == pytest.approx(sum(picojoules.values()) / 1e6)
    conv, copy = (row["energy_uj"] for row in found["layers"])
    assert conv + copy == pytest.approx(found["energy_uj"])
    assert 640 * 102 < copy * 1e6 < 640 * 102 + picojoules["leakage"]


def test_a_slower_clock_gives_fewer_frames_and_leaks_for_longer():
    fast, slow = report_on(EDGE32), report_on(load_target("edge32", {"clock_mhz": 250}))
    assert fast["frames_per_second"] == 1e9 / fast["cycles"] == 4 * slow["frames_per_second"]
    parts = fast["energy_by_part_uj"]
    assert slow["energy_by_part_uj"] == pytest.approx(parts | {"leakage": 4 * parts["leakage"]})


def test_area_is_gates_and_memories():
    memories = ((96 + 128 + 64 + 3 * 8) * 1024 + 6 * 128 * 18) * 4 / 1e6
    assert area_mm2(variant(area={"gate_um2": 0})) == pytest.approx(memories)
    assert area_mm2(EDGE32) == pytest.approx(memories + logic_gates(EDGE32) * 0.798 / 1e6)
    assert area_mm2(load_target("edge32x2")) == pytest.approx(2 * area_mm2(EDGE32))
    for key in ("array.depth", "array.width"):
        assert logic_gates(load_target("edge32", {key: 16})) < logic_gates(EDGE32)


def test_what_format_1_stored_gets_the_default_table():
    stored = Loadable.load(FIXTURES / "loadable-v1.npu")
    for target in (load_target(FIXTURES / "target-v1.toml"), stored.target):
        assert (target.energy, target.area) == (EDGE32.energy, EDGE32.area)
    assert report(stored)["energy_uj"] > 0


def test_a_price_survives_the_ir_and_the_loadable():
    target = load_target("edge32", {"energy.dram_byte_pj": 40, "energy.int8_mac_pj": 1.23456789e-7})
    context = Context()
    context.load_dialect(npu.NPU)
    assert Parser(context, str(npu.TargetAttr(target))).parse_attribute().data == target
    stored = Loadable.from_programs(target, [program(CONV)]).to_bytes()
    assert Loadable.from_bytes(stored).target == target


@pytest.mark.parametrize("price", [-1, float("nan"), float("inf"), "3", True])
def test_a_wrong_price_is_refused(price):
    with pytest.raises(Error, match=r"energy\.dram_byte_pj"):
        load_target("edge32", {"energy.dram_byte_pj": price})
