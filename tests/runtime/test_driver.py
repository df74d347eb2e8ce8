"""The driver on the device model: its order of work, its recovery, and the errata."""

import runpy
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from device_rigs import EDGE32, SIZE, Rig, copy_program, rows

import npuc
from npuc.backend import registers as reg
from npuc.dialects.npu import Memory, Operand
from npuc.runtime.driver.pool import Buffer, Pool
from npuc.runtime.driver.ring import describe_task
from npuc.runtime.driver.state_dump import describe_state_dump, is_state_dump
from npuc.simulator.device import Mishap, SimulatedBoard

ROOT = Path(__file__).parents[2]
A0 = npuc.load_target("edge32-a0")
BENCHMARKS = {
    name: runpy.run_path(str(ROOT / "benchmarks" / f"{name}.py")) for name in ("faults", "pipeline")
}


def seen(rig, point):
    return [
        event["name"] for event in rig.session.trace()["traceEvents"] if event.get("cat") == point
    ]


def test_it_boots_in_order_and_only_the_chosen_points_are_traced():
    rig = Rig(observe=("registers", "tasks"))
    assert rig.answers_right()
    writes = [name for name in seen(rig, "registers") if name.startswith(("COMMAND", "DOORBELL"))]
    assert writes == ["COMMAND = 0x1", "COMMAND = 0x2", "COMMAND = 0x4", "DOORBELL = 0x1"]
    assert seen(rig, "tasks") == ["start task 0", "end task 0"]
    assert not seen(rig, "interrupts")


def test_an_unknown_observation_point_is_refused():
    with pytest.raises(npuc.Error, match="no observation point 'bus', only registers"):
        Rig(observe=("bus",))


def test_a_misaligned_buffer_is_refused():
    regions = dict.fromkeys(reg.REGIONS, Buffer(64, 32)) | {Memory.INPUT: Buffer(80, 32)}
    with pytest.raises(npuc.Error, match="input buffer at 0x50 is misaligned"):
        describe_task(1, regions, 32)


def test_the_pool_reuses_a_buffer_once_it_is_free():
    pool = Pool(1000, 32)
    first, second, third = pool.allocate(100), pool.allocate(100), pool.allocate(100)
    assert [first.address, second.address, third.address] == [0, 128, 256]
    pool.free(second)
    assert pool.allocate(129).address == 384
    assert pool.allocate(128).address == 128
    with pytest.raises(npuc.Error, match="no room for 500 more bytes"):
        pool.allocate(500)


def test_memory_does_not_grow_with_requests_and_is_all_returned():
    rig = Rig()
    assert rig.answers_right(10)
    peak = rig.count("pool_peak_bytes")
    assert rig.answers_right(60)
    assert rig.count("pool_peak_bytes") == peak
    rig.session.close()
    assert rig.count("pool_bytes") == 0


def test_a_model_that_does_not_fit_is_refused():
    rig = Rig(board=SimulatedBoard(EDGE32, dram_bytes=400_000))
    program = copy_program()
    header = replace(program.header, arena_bytes=1 << 20)
    with pytest.raises(npuc.Error, match="no room for 1,048,576 more bytes"):
        rig.load(replace(program, header=header)).run(None, rows())
    assert rig.answers_right()


@pytest.mark.parametrize(
    ("target", "mishap"),
    [
        (EDGE32, Mishap.DROPPED_WRITE),
        (EDGE32, Mishap.SLEEP_AT_ACCESS),
        (A0, Mishap.SLEEP_AT_ACCESS),
    ],
)
def test_a_mishap_at_any_register_access_needs_no_recovery(target, mishap):
    calm = Rig(target)
    assert calm.answers_right()
    for moment in range(calm.mishaps.chances[mishap]):
        rig = Rig(target)
        rig.mishaps.plan(mishap, after=moment)
        assert rig.answers_right() and rig.answers_right(), moment
        assert (rig.mishaps.counts[mishap], rig.count("recoveries")) == (1, 0)


@pytest.mark.parametrize("mishap", [Mishap.LOST_INTERRUPT, Mishap.DOUBLED_INTERRUPT])
def test_progress_does_not_come_from_interrupts(mishap):
    rig = Rig()
    rig.mishaps.rates[mishap] = 1
    assert rig.answers_right(5)
    assert (rig.count("tasks"), rig.count("recoveries")) == (5, 0)
    assert rig.mishaps.counts[mishap]


def test_the_watchdog_finds_a_hung_transfer_and_the_task_runs_again(tmp_path):
    rig = Rig(dump_folder=tmp_path / "dumps")
    rig.mishaps.plan(Mishap.HUNG_DMA, after=1)
    assert rig.answers_right(3)
    assert (rig.count("recoveries"), rig.count("boots")) == (1, 2)
    text = describe_state_dump(tmp_path / "dumps" / "fault-0.npudump")
    assert "watchdog" in text and "layer 'stem'" in text and "queue of " in text


@pytest.mark.parametrize("seed", range(8))
def test_a_flipped_bit_is_found_and_mended(seed):
    rig = Rig()
    rig.mishaps.random.seed(seed)
    rig.mishaps.plan(Mishap.FLIPPED_BIT, after=1)
    assert rig.answers_right(4)
    assert rig.count("reloads") == 1
    assert rig.count("checksum_seconds") == pytest.approx(rig.count("checksum_bytes") / 8e9)


def test_without_the_checksum_a_flipped_weight_gives_a_wrong_answer(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(rig.driver, "_is_whole", lambda image: True)
    weights = rig.board.dram[: 1 << 20].tobytes().index(rig.probe.program.header.constants)
    rig.board.dram[weights] ^= 0x40
    assert not rig.answers_right()
    monkeypatch.undo()
    assert rig.answers_right()


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (Mishap.HUNG_DMA, "watchdog"),
        (Mishap.FLIPPED_BIT, ""),
        (Mishap.DROPPED_WRITE, "clock does not start"),
        (Mishap.SLEEP_AT_ACCESS, "clock does not start"),
    ],
)
def test_a_lasting_fault_ends_in_an_error_and_the_device_serves_again_after_it(mishap, cause):
    rig = Rig()
    rig.mishaps.rates[mishap] = 1
    with pytest.raises(npuc.Error, match=f"'probe' failed 4 times: .*{cause}"):
        rig.answers_right()
    rig.mishaps.rates.clear()
    assert rig.answers_right()


def test_a_device_that_sleeps_in_each_task_ends_in_an_error():
    rig = Rig(A0)
    rig.mishaps.rates[Mishap.SLEEP_IN_TASK] = 1
    with pytest.raises(npuc.Error, match="keeps falling asleep"):
        rig.answers_right()


@pytest.mark.parametrize(
    ("target", "workaround", "right", "boots"),
    [(EDGE32, False, True, 1), (A0, True, True, 2), (A0, False, False, 1)],
)
def test_the_sleep_erratum_needs_its_workaround(target, workaround, right, boots):
    rig = Rig(target, npuc.load_target(target, {"errata.stale_after_sleep": workaround}))
    assert rig.answers_right()
    rig.runtime.call(rig.board.chip.sleep)
    assert rig.answers_right() == right
    assert rig.count("boots") == boots


@pytest.mark.parametrize("target", ["edge32", "edge32x2"])
@pytest.mark.parametrize("writes", [True, False])
def test_a_program_that_leaves_its_buffers_faults_and_harms_no_other(target, writes):
    rig = Rig(npuc.load_target(target))
    assert rig.answers_right()
    for offset in (32, 128, 1024):
        stray = {"destination" if writes else "source": Operand(Memory.ARENA, offset)}
        with rig.load(copy_program("stray", **stray)) as session:
            futures = [session.submit(None, rows()) for _ in range(3)]
            assert rig.answers_right(6)
            for future in futures:
                with pytest.raises(npuc.Error, match=rf"range at arena\[{offset}\].*'rotate'"):
                    future.result()
    assert rig.count("reloads") == 0


def test_a_dump_holds_the_state_at_the_fault(tmp_path):
    rig = Rig(dump_folder=tmp_path)
    rig.mishaps.rates[Mishap.HUNG_DMA] = 1
    rig.mishaps.random.choice = lambda transfers: transfers[-1]
    with pytest.raises(npuc.Error, match=r"bundle 1 of core 0, layer 'rotate'; see `npuc dump"):
        rig.load(copy_program()).run(None, rows())
    path = tmp_path / "fault-3.npudump"
    with zipfile.ZipFile(path) as archive:
        assert archive.read("core0/act.bin")[:SIZE] == rows().tobytes()
    text = describe_state_dump(path)
    assert "program counter: 2" in text and "queue of store: bundles [1]" in text
    assert text == describe_state_dump(ROOT / "tests" / "fixtures" / "state-v1.npudump")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ('{"format_version": 2}', "newer npuc"),
        ('{"format_version": 1}', "damaged"),
        ("{", "damaged"),
    ],
)
def test_a_bad_dump_is_refused(tmp_path, state, message):
    with zipfile.ZipFile(path := tmp_path / "bad.npudump", "w") as archive:
        archive.writestr("state.json", state)
    assert is_state_dump(path) and not is_state_dump(__file__)
    with pytest.raises(npuc.Error, match=message):
        describe_state_dump(path)


@pytest.mark.parametrize("target", ["edge32", "edge32-a0", "edge32x2"])
def test_a_short_campaign_ends_each_request_once_and_none_wrongly(target):
    faults = BENCHMARKS["faults"]
    counts = faults["campaign"](npuc.load_target(target), 300, seed=1)
    assert not any(counts[failure] for failure in faults["FAILURES"])
    assert counts["right"] + counts["refused"] == 300 and counts["right"] > 290
    assert all(counts[mishap] for mishap in Mishap)


@pytest.mark.parametrize("balance", [(1, 1, 1), (3, 1, 1), (1, 3, 1), (0.3, 0.3, 0.3), (1, 1, 3)])
def test_pipelined_throughput_is_that_of_the_slowest_stage(balance):
    pipeline = BENCHMARKS["pipeline"]
    loadable = npuc.Loadable.from_programs(EDGE32, [copy_program()])
    row = pipeline["measure"](loadable, pipeline["balanced"](loadable, balance), 120)
    assert 1 <= row.pipelined / max(row.stages) < 1.05
    assert row.serial == pytest.approx(sum(row.stages), rel=0.02)


def test_independent_requests_take_both_cores():
    def seconds(target):
        rig = Rig(npuc.load_target(target))
        assert rig.answers_right()
        started = rig.count("seconds")
        x = rig.probe.inputs[0][0]
        futures = rig.runtime.call(lambda: [rig.session.submit(None, x) for _ in range(40)])
        assert all(
            future.result()[0].tobytes() == rig.probe.expected.tobytes() for future in futures
        )
        return rig.count("seconds") - started

    assert seconds("edge32") / seconds("edge32x2") > 1.7
