"""Reports, traces, profiles and the RTL export of programs whose timing is plain to see."""

from collections import Counter
from dataclasses import replace
from html import escape
from itertools import pairwise

import numpy as np
import pytest
from machine_programs import EDGE32, acc, act, arena, constants, program, result, source, weight

from npuc.backend.encoding import bundle_bytes
from npuc.backend.loadable import Loadable
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu import Barrier, Bundle, Engine, LayerDescriptor, Memory, Nop, Placement
from npuc.dialects.windows import Window
from npuc.simulator.report import report
from npuc.simulator.report.attribution import Cause, account
from npuc.simulator.report.occupancy import occupancy
from npuc.simulator.report.trace import trace
from npuc.simulator.report.traffic import Flow, traffic
from npuc.simulator.rtl import export_rtl
from npuc.simulator.timing import simulate_timing
from npuc.targets import load_target
from npuc.tools import cli
from npuc.tools.report.profile import Profile

NAME = "<b>[red]=1+1"
LAYERS = (
    LayerDescriptor(
        (NAME, "relu\x1b[31m"), "conv", macs=17 * 32 * 16, least_bytes=1088, notes=("$x$ <i>",)
    ),
    LayerDescriptor(("out",), "copy"),
)
LOAD = npu.LoadAct(source(), act(), (544,), signal=(0,))  # 100 + 32 cycles
WEIGHTS = npu.LoadWeight(constants(), weight(), (1088,), wait=(0,), signal=(1,))  # 100 + 64
CONV = npu.Conv(act(0, 544, 32), weight(), acc(), (1, 17, 32), (1, 17), 32)  # 32 + 37
DRAIN = npu.Drain(acc(), weight(), act(8192, 544, 32), (1, 17, 32), wait=(2,))  # 17 + 16
STORE = npu.Store(act(8192), result(), (544,), layer=1)  # 116 + 32
CHAIN = (LOAD, WEIGHTS, replace(CONV, wait=(1,), signal=(2,)), DRAIN, STORE)
CODE_BYTES = 5 * bundle_bytes(EDGE32)
FETCH = 100 + -(-(32 + CODE_BYTES) // 17) + 14  # with a beat more, until the first load starts
CYCLES = FETCH + 132 + 164 + 69 + 33 + 148


def loadable(target=EDGE32, segments=1):
    tensor = Placement(source(0, 0, 0, 0), (1, 1, 1, 544), DType.I8)
    code = program(*CHAIN, layers=LAYERS, inputs=(tensor,))
    renamed = [replace(code, header=replace(code.header, name=f"s{n}")) for n in range(segments)]
    return Loadable.from_programs(target, renamed)


def causes(*items, target=EDGE32):
    timeline = simulate_timing(program(*items, layers=LAYERS), target)
    found = Counter()
    for (_, cause), cycles in account(timeline, target).items():
        found[cause] += cycles
    assert found.total() == timeline.cycles * target.cores
    return found


def test_a_wait_is_followed_back_through_what_was_waited_for():
    assert causes(*CHAIN) == {
        Cause.FETCH: FETCH,
        Cause.ACTIVATIONS: 132,
        Cause.WEIGHTS: 164,
        Cause.BUSY: 69,
        Cause.WRITE_BACK: 33 + 148,
    }


def test_work_that_the_array_does_not_wait_for_is_no_cause():
    short = npu.Fill(act(), (32 * 47,), 0.0, signal=(5,))
    long = npu.Fill(act(), (32 * 400,), 0.0)
    load = replace(LOAD, destination=act(65536))
    found = causes(Bundle((short, load)), replace(CONV, wait=(5,)), long)
    assert Cause.ACTIVATIONS not in found
    assert found[Cause.ENGINE] == 64 + (417 - 69) + 1  # `long` starts a cycle after `CONV`


def test_conflicts_queues_and_barriers_are_causes():
    reader = npu.Store(act(), act(8192), (3200,))
    assert causes(reader, CONV)[Cause.BANK] == 116 - 22  # `CONV` is decoded meanwhile
    assert causes(reader, Barrier((Engine.STORE,)), CONV)[Cause.BARRIER] > 116
    slow = npu.Fill(act(8192), (64000,), 0.0)
    assert causes(slow, *[Nop(Engine.VECTOR)] * 5, CONV)[Cause.QUEUE] > 2017
    window = Window((1, 3))
    wide = npu.Depthwise(act(0, 0, 128), weight(), acc(), (1, 12, 128), (1, 10), window=window)
    assert causes(wide)[Cause.LANE] == 10 * 4 * (3 - 1)


def test_an_unused_core_is_idle_throughout():
    assert causes(*CHAIN, target=load_target("edge32x2"))[Cause.OTHER_CORE] == CYCLES


@pytest.mark.parametrize(("name", "peak"), [("edge32", 1024), ("edge32x2", 2048)])
def test_report(name, peak):
    figures = report(loadable(load_target(name), segments=2))
    traffic = 32 + CODE_BYTES + 544 + 1088
    energies = [row.pop("energy_uj") for row in figures["layers"]]
    assert sum(energies) == pytest.approx(figures.pop("energy_uj"))
    for key in ("energy_by_part_uj", "actions", "area_mm2"):  # test_energy.py holds these
        del figures[key]
    assert figures.pop("frames_per_second") == 1e9 / (2 * CYCLES)
    assert figures.pop("layers") == 2 * [
        {
            "nodes": list(LAYERS[0].nodes),
            "cycles": CYCLES - 148,
            "macs": 8704,
            "dram_bytes": traffic,
        },
        {"nodes": ["out"], "cycles": 148, "macs": 0, "dram_bytes": 544},
    ]
    assert figures == {
        "cycles": 2 * CYCLES,
        "macs": 2 * 8704,
        "mac_utilization": pytest.approx(8704 / peak / CYCLES),
        "dram_bytes": 2 * (traffic + 544),
        "arena_bytes": 1 << 16,
        "program_bytes": 2 * CODE_BYTES,
        "host_ops": [],
    }


def test_a_load_of_weights_is_charged_to_the_layers_that_read_it():
    second = replace(CONV, weights=weight(1024), filters=96, layer=1)
    load = replace(WEIGHTS, shape=(4096,), wait=())
    timeline = simulate_timing(
        program(load, replace(CONV, wait=(1,)), second, layers=LAYERS), EDGE32
    )
    assert traffic(timeline, EDGE32) == {
        0: Counter({Flow.CODE: 32 + 3 * bundle_bytes(EDGE32), Flow.WEIGHTS: 1024}),
        1: Counter({Flow.WEIGHTS: 3072}),
    }


def test_traffic_is_told_apart_by_what_it_is():
    code = program(
        npu.LoadAct(source(0, 128), act(0, 40), (4, 40)),  # beats 0, 1, 4, 5, 8, 9, 12 and 13
        npu.LoadAct(source(), act(), (160,)),  # of which 2 and 3 are new
        *[npu.LoadWeight(constants(64), weight(), (64,))] * 3,
        npu.Store(act(), arena(), (96,)),
        npu.LoadAct(arena(), act(), (32,)),
        npu.LoadWeight(arena(32), weight(), (64,)),
    )
    assert traffic(simulate_timing(code, EDGE32), EDGE32)[0] == {
        Flow.PORTS: 10 * 32,
        Flow.REREAD: 3 * 32,
        Flow.WEIGHTS: 64,
        Flow.RELOADED: 128,
        Flow.SPILLED: 96,
        Flow.READ_BACK: 32,
        Flow.OPERANDS: 64,
        Flow.CODE: 32 + 8 * bundle_bytes(EDGE32),
    }


@pytest.mark.parametrize("clock", [333, 600, 800, 1000, 2500])
def test_the_slices_of_a_track_never_overlap(clock):
    fills = [npu.Fill(act(), (32 * n,), 0.0) for n in range(100, 160)]
    target = load_target("edge32", {"clock_mhz": clock})
    events = trace(Loadable.from_programs(target, [program(*fills)]))["traceEvents"]
    slices = [event for event in events if event.get("cat") == "fill"]
    for one, following in pairwise(slices):
        assert one["ts"] + one["dur"] <= following["ts"]
        # Perfetto keeps whole nanoseconds.
        assert round(1000 * one["ts"]) + round(1000 * one["dur"]) == round(1000 * following["ts"])
        assert one["ts"] == pytest.approx(one["args"]["start"] / clock, abs=0.00051)


def test_a_trace_lays_segments_end_to_end_and_counts_only_real_macs():
    events = [e for e in trace(loadable(segments=2))["traceEvents"] if e["ph"] == "X"]
    engines = ["fetch", "load_act", "load_weight", "mac", "store", "store"]
    assert [event["args"]["engine"] for event in events] == 2 * engines
    fetch, _, _, mac, drain, store = (event["args"] for event in events[6:])
    assert (fetch["start"], store["end"]) == (CYCLES, 2 * CYCLES)
    assert (mac["macs"], drain["values"], store["dram_bytes"]) == (8704, 544, 544)
    assert (events[3]["name"], events[3]["dur"]) == (NAME, pytest.approx(0.069))


def test_bytes_are_live_from_their_write_to_their_last_read():
    timeline = simulate_timing(loadable().programs[0], EDGE32)
    levels = dict(occupancy(timeline, EDGE32)[Memory.ACC])
    mac = FETCH + 132 + 164
    assert levels == {mac: 544 * 4, mac + 69: 544 * 4, mac + 69 + 33: 0}


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_stay_text_in_the_terminal_and_the_page(tmp_path, capsys):
    loadable().save(tmp_path / "m.npu")
    assert cli.run(["profile", str(tmp_path / "m.npu"), "-o", str(tmp_path / "m.html")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "m.html").read_text("utf-8")
    assert f"{NAME} + relu\\x1b[31m" in printed
    assert f"{CYCLES} simulated cycles" in printed
    assert escape("$x$ <i>") in page
    assert escape(NAME) in page
    assert not any(text in page for text in ("<b>", "<i>", "\x1b", 'src="http', 'href="http'))
    assert page.count("<svg") == 2


def test_the_rtl_export_holds_what_each_instruction_writes():
    x = np.arange(544).astype(np.int8).reshape(1, 1, 1, 544)
    files = export_rtl(loadable(), {"input0": x})

    def memory(name):
        lines = files[f"segment0_{name}.hex"].decode().splitlines()[1:]
        return b"".join(int(line, 16).to_bytes(32, "little") for line in lines)

    assert memory("code0") == loadable().code[0][0]
    assert memory("input")[:544] == memory("results")[:544] == x.tobytes()
    load, _, mac, *_ = np.frombuffer(memory("index"), "<u4").reshape(5, 8).tolist()
    assert load == [0, 0, 0, FETCH + 132, 0, 0, 0, 544]
    assert mac == [0, 2, 2, FETCH + 132 + 164 + 69, 2, 0, 17 + 34, 544 * 4]


@pytest.mark.parametrize(
    ("code", "macs", "limit"),
    [
        ([replace(CONV, extent=(1, 400, 32), size=(1, 400))], 400 * 1024, "array"),
        ([replace(CONV, extent=(1, 400, 3), size=(1, 400))], 400 * 96, "lanes"),
        ([replace(WEIGHTS, shape=(32768,), wait=()), replace(CONV, wait=(1,))], 1, "DRAM"),
        ([npu.Fill(act(), (32000,), 0.0)], 0, "another engine"),
    ],
)
def test_what_limits_a_layer(code, macs, limit):
    layers = (LayerDescriptor(macs=macs), LayerDescriptor())
    profile = Profile.of(Loadable.from_programs(EDGE32, [program(*code, layers=layers)]))
    assert list(map(profile.limit, profile.layers)) == [limit, "hidden"]


def test_cycles_are_summed_by_kind_of_layer():
    rows = Profile.of(loadable(segments=2)).kind_table().rows
    storing = 2 * 148
    assert [row[:3] for row in rows] == [("conv", 2, 2 * CYCLES - storing), ("copy", 2, storing)]
