"""Each kind of advice that `npuc profile` gives, tested by following it."""

import re
from dataclasses import replace

import onnx
import pytest
from machine_programs import EDGE32, acc, act, constants, program, result, source, weight
from onnx_graphs import Graph
from tiled_graphs import module_of

import npuc
from npuc.compiler.driver import build
from npuc.compiler.pipelines import OPTIMIZATIONS, Optimizations
from npuc.dialects import npu
from npuc.dialects.windows import PoolKind, Window
from npuc.simulator.report import report
from npuc.simulator.report.traffic import Flow
from npuc.tools.report.advice import LEVERS
from npuc.tools.report.findings import findings
from npuc.tools.report.profile import Profile

CONV = npu.Conv(act(0, 544, 32), weight(), acc(), (1, 17, 32), (1, 17), 32)
AFTER = replace(CONV, wait=(0,))
TAPS = Window((1, 3))
SUMS = npu.Drain(acc(), weight(), act(0, 6400, 64), (1, 100, 64))
POOL = npu.Pool(
    act(0, 0, 64), act(8192, 0, 64), (1, 102, 64), (1, 100), PoolKind.MAX, TAPS, signal=(0,)
)
SLOW, QUICK = npu.Fill(act(8192), (64000,), 0.0), npu.Fill(act(8192), (32,), 0.0)
LONG = replace(CONV, extent=(1, 200, 32), size=(1, 200))
NEIGHBOUR = npu.Store(act(1024), act(8192), (3000,))
MEETING = [npu.Barrier(tuple(npu.Engine), all_cores=True), CONV] * 4
WAITING = [  # a cause, a field that cures it, and the code of each core
    ("activations", "dram.bytes_per_cycle", [[npu.LoadAct(source(), act(), (9600,))]]),
    ("activations", "dram.latency", [[npu.LoadAct(source(), act(), (32,))] * 8]),
    ("weights", "dram.bytes_per_cycle", [[npu.LoadWeight(constants(), weight(), (9600,))]]),
    ("write-back", "dram.bytes_per_cycle", [[npu.Store(act(), result(), (9600,))]]),
    ("write-back", "array.width", [[SUMS] * 4]),
    ("another engine", "engines.bytes_per_cycle", [[POOL, AFTER]]),
    ("another engine", "engines.startup_cycles", [[QUICK] * 20]),
    ("bank conflict", "sram.bank_bytes", [[NEIGHBOUR, CONV]]),
    (
        "lane conflict",
        "sram.lanes",
        [[npu.Depthwise(act(0, 0, 128), weight(), acc(), (1, 32, 128), (1, 30), window=TAPS)]],
    ),
    ("full queue", "engines.queue_depth", [[SLOW, *[QUICK] * 5, LONG, LONG]]),
    ("instruction fetch", "dram.bytes_per_cycle", [[*[npu.Set(1, 0)] * 400, CONV]]),
    ("instruction fetch", "fetch.buffer_bytes", [[npu.Loop(5, 200), *[npu.Set(1, 0)] * 200, CONV]]),
    ("barrier", "engines.barrier_cycles", [MEETING, MEETING]),
]


def finding(loadable, start):
    """The text of the finding that starts so, or nothing."""
    return "".join(f.text for f in findings(Profile.of(loadable)) if f.text.startswith(start))


def settings(text):
    return {key: int(value) for key, value in re.findall(r"--set (\S+)=(\d+)", text)}


@pytest.mark.parametrize(("cause", "key", "cores"), WAITING)
def test_a_change_to_the_machine_gains_what_it_promises(cause, key, cores):
    target, code = npuc.load_target(EDGE32, {"cores": len(cores)}), [program(cores=cores)]
    before = npuc.Loadable.from_programs(target, code)
    text = finding(before, f"Idle array ({cause})")
    assert list(settings(text)) == [key]
    after = npuc.Loadable.from_programs(npuc.load_target(target, settings(text)), code)
    gain = 1 - report(after)["cycles"] / report(before)["cycles"]
    assert gain > 0.05
    assert f"takes {gain:.0%} fewer cycles" in text


def test_each_cause_and_each_field_has_a_case():
    assert {cause for cause, _, _ in WAITING} == set(LEVERS)
    assert {key for _, key, _ in WAITING} == {key for each in LEVERS.values() for key, _ in each}


def test_a_change_that_gains_nothing_is_not_advised():
    loadable = npuc.Loadable.from_programs(EDGE32, [program(SLOW)])
    assert finding(loadable, "Idle array (another engine)").endswith("run outside it.")


def compiled(network, overrides=None, disabled=(), target="micro8"):
    return build(module_of(network, target, overrides), Optimizations(frozenset(disabled)))


def flows(loadable):
    return Profile.of(loadable).flows


def test_a_layer_that_only_reads_the_input_gets_a_faster_bus_and_no_more_sram():
    def network(g):
        return g.conv(g.input(1, 32, 32, 64), 4, k=1)

    before = compiled(network, target="edge32")
    assert "sram." not in finding(before, "")
    text = finding(before, "Idle array (activations)")
    after = compiled(network, settings(text), target="edge32")
    assert report(after)["cycles"] < 0.8 * report(before)["cycles"]


def turned(g):
    """The sum of a result and its transpose needs that result whole."""
    x = g.conv(g.input(1, 48, 48, 8), 8, k=1)
    return g.average(x, g.transpose(x, (0, 2, 1, 3)))


def test_more_activation_sram_keeps_spilled_results_on_chip():
    before = compiled(turned)
    after = compiled(turned, settings(finding(before, "Spilled results")))
    assert flows(before)[Flow.READ_BACK] > flows(after)[Flow.READ_BACK] == 0
    assert report(after)["cycles"] < report(before)["cycles"]
    assert "--set" not in finding(compiled(turned, {"cores": 2}), "Spilled results")


def test_results_that_spill_for_want_of_optimization_need_no_sram():
    def network(g):
        return g.conv(g.conv(g.input(1, 16, 16, 8), 8, k=1), 8, k=1)

    text = finding(compiled(network, disabled=OPTIMIZATIONS), "Spilled results")
    assert "without -O0" in text and not settings(text)
    assert flows(compiled(network))[Flow.READ_BACK] == 0


def test_more_weight_sram_loads_weights_once():
    def network(g):
        return g.conv(g.input(1, 8, 8, 512), 64, k=1)

    slow_bus = {"dram.bytes_per_cycle": 1}
    before = compiled(network, slow_bus)
    after = compiled(network, slow_bus | settings(finding(before, "Reloaded weights")))
    assert flows(before)[Flow.RELOADED] > flows(after)[Flow.RELOADED] == 0
    assert report(after)["cycles"] < report(before)["cycles"]


def test_a_batch_shares_the_weights(tmp_path):
    g = Graph()
    onnx.save(g.model(g.conv(g.input(1, 128, 2, 2), 128, 128)), path := tmp_path / "m.onnx")
    before = npuc.compile_model(path, precision="fp16")
    (batch,) = re.findall(r"--batch (\d+)", finding(before, "Idle array (weights)"))
    after = npuc.compile_model(path, precision="fp16", batch=int(batch))
    assert report(after)["frames_per_second"] > 1.5 * report(before)["frames_per_second"]
    assert "--batch" not in finding(after, "")


def macs_a_cycle(loadable):
    figures = report(loadable)
    return figures["actions"]["int8_macs"] / figures["cycles"]


def test_whole_blocks_of_channels_fill_the_array():
    def dense(channels):
        return compiled(lambda g: g.conv(g.conv(g.input(1, 16, 16, channels), channels), channels))

    assert "multiples of 8 input bytes and 8 output" in finding(dense(9), "Low utilization")
    assert macs_a_cycle(dense(9)) < 0.6 * 64 < 0.85 * 64 < macs_a_cycle(dense(16))
    depthwise = compiled(lambda g: g.depthwise(g.input(1, 16, 16, 8)))
    assert "at most 24 of its MACs" in finding(depthwise, "Low utilization")
    assert macs_a_cycle(depthwise) <= 24


def test_compressed_weights_never_go_below_the_least():
    sparse = compiled(lambda g: g.conv(g.input(1, 2, 2, 64), 64, density=0.2), target="edge32")
    profile = Profile.of(sparse)
    moved, least = re.search(
        r"([\d,]+) bytes of DRAM traffic \(([\d,]+)", profile.summary()
    ).groups()
    weights = 64 * 64 * 9
    assert weights / 8 < int(least.replace(",", "")) < int(moved.replace(",", "")) < weights / 2
