"""The RTL against the simulator, and as a user meets it."""

import json
import subprocess
from collections import Counter
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from machine_programs import acc, act, constants, program, result, source, variant, weight
from onnx_graphs import random_feeds
from quantized_models import quantized
from random_programs import features, random_program
from recurrent_models import recurrent
from tiled_graphs import kept_loops

import npuc
from npuc.backend import registers as reg
from npuc.backend.descriptors import region_bytes
from npuc.backend.encoding import encode_core
from npuc.compiler.driver import build
from npuc.compiler.pipelines import Optimizations
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu import Engine, Memory, Nop
from npuc.dialects.windows import Normalization
from npuc.hardware.cosimulation import compare
from npuc.hardware.machine import RtlMachine
from npuc.hardware.support import check_program
from npuc.simulator.timing import simulation
from npuc.targets import load_target
from npuc.tools import cli

pytestmark = pytest.mark.filterwarnings("ignore:FP16")

MICRO8, DIGITS = load_target("micro8"), files("npuc.tools.digits")
BYTES = np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8)
COPY = (
    npu.LoadAct(source(), act(), (500,), signal=(0,)),
    npu.Store(act(), result(), (500,), wait=(0,)),
)


@pytest.mark.parametrize("target", [["micro8"], ["edge32", "--set", "array.width=16"]])
def test_the_sources_are_clean(verilator, tmp_path, target):
    assert cli.run(["rtl", "--target", *target, "-o", str(tmp_path)]) == 0
    command = ["verilator", "--lint-only", "-Wall", "--unroll-count", "4", "-f", "files.f"]
    done = subprocess.run([*command, "--top-module", "npu_top"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")


def test_random_programs_agree_in_bytes_cycles_and_actions(rtl):
    covered = Counter()
    for seed in range(40):
        code, inputs = random_program(seed, MICRO8)
        found = compare(rtl, code, inputs)
        assert not found.bytes_differ, seed
        assert found.measured.cycles == pytest.approx(found.simulated.cycles, rel=0.01), seed
        assert found.measured_actions == found.simulated_actions, seed
        covered += features(code, MICRO8)
    kinds = {kind.mnemonic for kind in (*npu.INSTRUCTIONS, *npu.SCALARS)} - {"lrn"}
    assert kinds | {"compression", "wrapping", "loop longer than the buffer"} <= covered.keys()


def test_a_loop_over_time_steps_agrees(rtl):
    model = recurrent("LSTM", (12, 1, 5))
    module = quantized(model, random_feeds(model, 2), target=MICRO8)
    loadable = build(module, Optimizations(turn=2))
    assert kept_loops(loadable)
    found = compare(rtl, loadable.programs[0], BYTES[: loadable.programs[0].header.input_bytes])
    assert not found.bytes_differ
    assert found.measured.cycles == pytest.approx(found.simulated.cycles, rel=0.01)


def test_stalls_on_the_bus_change_time_and_no_value(verilator):
    stalling = RtlMachine(MICRO8, stalls=1)
    for seed in range(100, 110):
        found = compare(stalling, *random_program(seed, MICRO8))
        assert not found.bytes_differ, seed
        assert found.measured.cycles > found.simulated.cycles


def test_without_its_wait_a_store_copies_poison(rtl):
    hasty = COPY[0], replace(COPY[1], wait=())
    for code, is_right in ((COPY, True), (hasty, False)):
        rtl.command(reg.CLEAR_SRAM)
        rtl.execute(program(*code), BYTES)
        assert np.array_equal(rtl.memory(Memory.OUTPUT)[:500], BYTES[:500]) == is_right


def test_cosimulation_names_the_first_difference(rtl, monkeypatch):
    def values(self, reads, target):
        return [reads[0] ^ (np.arange(500) == 7).astype(np.uint8)]

    found = compare(rtl, program(*COPY), BYTES)
    assert (found.bytes_differ, found.cycles_differ) == ("", "")
    monkeypatch.setattr(npu.Store, "values", values)
    monkeypatch.setattr(simulation, "LENGTH_CYCLES", 3)
    found = compare(rtl, program(*COPY, arena_bytes=0), BYTES)
    assert found.bytes_differ.startswith("store of bundle 1 (layer 'layer 0') leaves 1 of 500")
    assert "in output; at [7]" in found.bytes_differ
    issued = 100 + (32 + 2 * 96) // 4 + 13
    assert found.cycles_differ == (
        f"load_act of bundle 0 (layer 'layer 0') is issued in cycle {issued} on the RTL, "
        f"and {issued + 1} on the simulator"
    )


def test_the_demo_gives_the_same_files_on_the_rtl(verilator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    npuc.compile_model(DIGITS / "model.onnx", DIGITS / "calib.npz", target="micro8").save("m.npu")
    with np.load(DIGITS / "test.npz") as samples:
        np.savez("x.npz", **{name: x[:2] for name, x in samples.items()})
    for device in ("simulator", "rtl"):
        line = f"run m.npu --input x.npz -o {device}.npz --report {device}.json --device {device}"
        assert cli.run(line.split()) == 0
    with np.load("simulator.npz") as expected, np.load("rtl.npz") as found:
        assert {k: x.tobytes() for k, x in found.items()} == {
            k: x.tobytes() for k, x in expected.items()
        }
    simulated, measured = (
        json.loads((tmp_path / f"{x}.json").read_text()) for x in ("simulator", "rtl")
    )
    assert measured["cycles"] == simulated["cycles"]
    with npuc.Session("m.npu", device="rtl", jitter=1) as stalled:
        assert stalled.report()["cycles"] > simulated["cycles"]


FAULTS = {
    "deadlock": [Nop(Engine.MAC, wait=(3,))],
    "overflow": [npu.Loop(256, 1), Nop(Engine.MAC, signal=(0,))],
    "end of a region": [npu.Store(act(), result(65536 - 32), (33,))],
    "end of an SRAM": [npu.LoadAct(source(), act(16384 - 32), (33,))],
    "misaligned": [npu.LoadAct(source(0, 48), act(0, 32), (2, 32))],
    "one port twice": [npu.Bundle((COPY[0], npu.Fill(act(900), (8,), 0.0)))],
    "a short compressed run": [npu.LoadWeight(source(), weight(), (512,), compressed=70)],
}


@pytest.mark.parametrize("items", FAULTS.values(), ids=FAULTS)
def test_the_rtl_faults_by_itself_and_recovers_at_reset(rtl, items):
    header = program().header
    rtl.load_code(encode_core(items, MICRO8), header.constants, region_bytes(header))
    rtl.memory(Memory.INPUT)[:] = BYTES
    rtl.ring_doorbell()
    assert rtl.board.run(10_000)
    assert rtl.board.read(reg.IRQ_STATUS.offset) == reg.FAULT.mask
    assert rtl.board.read(reg.STATUS.offset) & reg.FAULTED.mask
    rtl.boot()
    assert not compare(rtl, program(*COPY), BYTES).bytes_differ


def test_the_registers_count_tasks_and_refuse_a_stale_descriptor(rtl):
    board, timeline = rtl.board, rtl.execute(program(*COPY), BYTES).timeline
    expected = {reg.ID: reg.IDENTITY, reg.TASKS: 1, reg.RING_TAIL: 1}
    expected |= {reg.BUSY_CYCLES: timeline.cycles, reg.DRAM_BEATS: timeline.dram_bytes // 32}
    assert {register: board.read(register.offset) for register in expected} == expected
    board.write(reg.POWER.offset, 0)
    assert board.read(reg.ID.offset) == reg.ALL_ONES
    board.write(reg.POWER.offset, 1)
    board.write(reg.DOORBELL.offset, 2)  # the ring still has the first task's checksum
    assert board.run(1000)
    assert board.read(reg.IRQ_STATUS.offset) == reg.FAULT.mask


CONV = npu.Conv(act(0, 8, 8), weight(), acc(), (1, 1, 4), (1, 1), 4)
LACKS = {
    "no FP16 array": replace(CONV, dtype=DType.F16),
    "no LRN": npu.Lrn(act(0, 8, 8), act(64, 8, 8), (1, 1, 8), Normalization(5, 1.0, 0.75, 1.0)),
    "multiples of 128 bytes; compile the model again": npu.Fill(act(window=(0, 96)), (8,), 0.0),
    "around its window only once": npu.Fill(act(window=(0, 128)), (300,), 0.0),
    "at most 8,192 bytes": npu.LoadWeight(constants(), weight(), (9000,), compressed=2000),
    "multiples of 4 bytes": replace(CONV, sums=acc(2)),
}


@pytest.mark.parametrize("lack", LACKS)
def test_what_the_rtl_lacks_is_refused_by_name(lack):
    with pytest.raises(npuc.Error, match=f"of bundle 1 .*{lack}"):
        check_program(program(Nop(Engine.MAC), LACKS[lack]), MICRO8)


@pytest.mark.parametrize(
    ("target", "lack"),
    [
        (load_target("edge32x2"), "no second core"),
        (load_target("edge32-a0"), "no errata"),
        (variant(dram={"bytes_per_cycle": 64}), "at most dram.beat_bytes"),
    ],
)
def test_targets_that_it_cannot_be_are_refused_by_name(target, lack):
    with pytest.raises(npuc.Error, match=lack):
        RtlMachine(target)


def test_without_verilator_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(npuc.Error, match="apt install verilator"):
        RtlMachine(MICRO8)


def test_only_the_rtl_has_waves(tmp_path):
    with pytest.raises(npuc.Error, match="use --device rtl"):
        npuc.Session(npuc.Loadable.from_programs(MICRO8, [program()]), waves=tmp_path / "x.fst")
