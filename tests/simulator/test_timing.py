"""Every cycle count here is worked out by hand from the machine's time table."""

from dataclasses import replace

import pytest
from machine_programs import EDGE32, acc, act, arena, constants, program, source, variant, weight

from npuc.backend.encoding import bundle_bytes
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu import Barrier, Bundle, Engine, Loop, Nop
from npuc.dialects.windows import Normalization, PoolKind, Window
from npuc.simulator.faults import Fault, FaultKind
from npuc.simulator.timing import simulate_timing
from npuc.targets import load_target

BUNDLE = bundle_bytes(EDGE32)
MICRO8, TWO_CORES = load_target("micro8"), load_target("edge32x2")
FAR = 65536  # an address in banks that the other operands leave alone


def ceil(amount, unit):
    return -(-amount // unit)


def run(*items, target=EDGE32, **more):
    """The instructions, in program order."""
    operations = simulate_timing(program(*items, **more), target).operations
    return sorted((op for op in operations if op.instruction), key=lambda op: (op.core, op.issued))


def fetches(*items, target=EDGE32):
    return [op for op in simulate_timing(program(*items), target).operations if not op.instruction]


def conv(rows, columns, depth, filters, kernel=(1, 1), pitch=None, dtype=DType.I8, **more):
    pitch = pitch or depth * dtype.bytes
    extent = (rows + kernel[0] - 1, columns + kernel[1] - 1, depth)
    operands = act(0, extent[1] * pitch, pitch), weight(), acc()
    window = Window(kernel)
    return npu.Conv(*operands, extent, (rows, columns), filters, window=window, dtype=dtype, **more)


def depthwise(channels, *strides, kernel=(3, 3)):
    extent = (3 + kernel[0], 3 + kernel[1], channels)
    return npu.Depthwise(act(0, *strides), weight(), acc(), extent, (4, 4), window=Window(kernel))


def load(size, to=0, **events):
    return npu.LoadAct(source(), act(to), (size,), **events)


def load_weight(size, **more):
    return npu.LoadWeight(constants(), weight(), (size,), **more)


def drain(destination, extent=(8, 8, 32), **more):
    return npu.Drain(acc(), weight(FAR), destination, extent, **more)


def fill(size, at=0, **events):
    return npu.Fill(act(at), (size,), 0.0, **events)


PADDED = replace(conv(8, 8, 32, 32), window=Window((3, 3), pad=(1, 1)))
POOL = npu.Pool(
    act(0, 512, 64), act(FAR, 256, 64), (8, 8, 64), (4, 4), PoolKind.MAX, Window((2, 2), (2, 2))
)
LRN = npu.Lrn(act(0, 256, 64), act(FAR, 256, 64), (4, 4, 64), Normalization(5, 1.0, 0.75, 1.0))

HALVES = replace(POOL, extent=(8, 8, 32), input_dtype=DType.F16, dtype=DType.F16)

TIME_TABLE = {
    "a pool that widens": (replace(POOL, dtype=DType.I32), 16 * 2 * (4 + 3) + 16),
    "a float maximum": (HALVES, 16 * 2 * 4 + 16),
    "a float sum is rounded after each tap": (replace(HALVES, kind=PoolKind.SUM), 16 * 2 * 8 + 16),
    "one pass": (conv(10, 10, 32, 32), 100 + 37),
    "a short pass takes 32": (conv(1, 5, 32, 32), 32 + 37),
    "ragged depth and width": (conv(8, 8, 33, 65), 2 * 3 * 64 + 37),
    "fp16 is 16 deep": (conv(8, 8, 32, 32, dtype=DType.F16), 2 * 64 + 37),
    "padded taps count": (PADDED, 9 * 64 + 37),
    "a vector spans a kernel row": (conv(8, 8, 3, 32, (7, 7)), 7 * 64 + 37),
    "but not a gap between pixels": (conv(8, 8, 3, 32, (7, 7), pitch=4), 49 * 64 + 37),
    "depthwise in NC1HWC0": (depthwise(128, 192, 32, 1152), 16 * 4 * 3 + 32),
    "depthwise in NHWC, three taps in one lane": (depthwise(128, 768, 128), 16 * 4 * 3 * 3 + 32),
    "depthwise with five taps": (depthwise(32, 256, 32, kernel=(5, 5)), 16 * 5 * 2 + 32),
    "a depthwise pass lasts while three taps load": (
        npu.Depthwise(act(0, 96, 32), weight(), acc(), (3, 3, 32), (1, 1), window=Window((3, 3))),
        3 * 3 + 32,
    ),
    "taps 96 apart clash only off their words": (
        replace(depthwise(32, 1024, 96, kernel=(1, 2)), input=act(1, 1024, 96)),
        16 * 2 + 32,
    ),
    # The last of 20 reads of parameters is in cycle 21, and usable in 23. Its chunk is due in 18.
    "a drain waits for many parameters": (drain(act(0, 640, 320), (1, 2, 320)), 20 + 16 + 5),
    "drain": (drain(act(0, 256, 32)), 64 + 16),
    "drain as fp16": (drain(act(0, 512, 64), dtype=DType.F16), 64 + 16),
    "pool": (POOL, 16 * 4 * 2 + 16),
    "channel": (LRN, 16 * 5 * 2 + 16),
    "store within SRAM": (npu.Store(act(), act(FAR), (1000,)), 32 + 16),
    "vector load and store": (npu.Move(act(), act(FAR), (320,)), 16 + 10 * 2),
    "vector look-up": (npu.Lookup(act(), act(FAR), weight(), (320,)), 16 + 10 * 3),
    "strided access": (npu.Store(act(0, 64), act(FAR, 4), (50, 4)), 50 + 16),
    "DRAM transfer": (load(1088), 100 + 1088 // 17),
    "runs take whole beats": (npu.LoadAct(source(0, 64), act(0, 3), (17, 3)), 100 + 32),
    "store to DRAM": (npu.Store(act(), arena(), (1088,)), 116 + 1088 // 17),
    "drain to DRAM": (drain(arena(0, 256, 32)), 116 + ceil(2048, 17)),
    # Expansion begins 3 cycles before the mask's last beat counts as arrived.
    "expansion": (load_weight(6400, compressed=1088), 100 + ceil(800, 17) + 200 - 3),
    "expansion behind the bus": (load_weight(1280, compressed=1088), 100 + 1088 // 17),
}


@pytest.mark.parametrize(("instruction", "cycles"), TIME_TABLE.values(), ids=TIME_TABLE)
def test_time_table(instruction, cycles):
    (operation,) = run(instruction)
    assert operation.end - operation.start == cycles


@pytest.mark.parametrize(
    ("target", "instruction", "cycles"),
    [
        (MICRO8, conv(2, 2, 16, 24), 2 * 3 * 8 + 8 + 5),
        (MICRO8, npu.Drain(acc(), weight(), act(0, 32, 8), (4, 4, 8)), 16 + 16),
        (variant(array={"depth": 8}), conv(2, 2, 16, 32), 2 * 32 + 32 + 5),
        (MICRO8, load(64), 100 + 16),
        (variant(dram={"bytes_per_cycle": 64}), drain(arena(0, 256, 32)), 116 + 64),
    ],
)
def test_other_machines(target, instruction, cycles):
    (operation,) = run(instruction, target=target)
    assert operation.end - operation.start == cycles


def test_cycles_run_from_the_first_fetch_to_the_last_write():
    timeline = simulate_timing(program(load(1088)), EDGE32)
    decoding = 2 + (1 + 6 + 2) + 2  # the length; the opcode, fields and operands; the scalar
    assert timeline.cycles == 100 + ceil(32 + BUNDLE, 17) + decoding + 1 + 100 + 64
    assert timeline.dram_bytes == 32 + BUNDLE + 1088


def test_macs_do_not_overlap():
    first, second = run(conv(10, 10, 32, 32), conv(10, 10, 32, 32))
    assert (second.start, second.end) == (first.start + 137, first.start + 274)


def test_transfers_share_the_bus_equally():
    short, long = run(Bundle((load(1088), load_weight(3264))))
    assert long.start == short.start + 1  # so each has the bus to itself for a cycle more
    assert short.end - short.start == 100 + 2 * 64 - 1
    assert long.end - long.start == 100 + 2 * 64 + 128 - 1


def test_thirds_of_the_bus_do_not_drift():
    size = 17 * 32 * 50
    store = npu.Store(act(FAR), arena(), (size,))
    target = variant(engines={"startup_cycles": 0})
    operations = run(Bundle((load(size), load_weight(size), store)), target=target)
    # They start a cycle apart, and the shares that end within a cycle are not passed on.
    assert max(op.end for op in operations) - operations[0].start == 100 + 3 * 32 * 50 + 1


def test_the_bus_is_free_during_latency():
    first, second = run(Bundle((load(1088), fill(32 * 46, FAR, signal=(0,)))))[:2]
    assert (first.end - first.start, second.end - second.start) == (164, 63)
    # The second transfer starts at 64, so it reaches the bus just as the first leaves it.
    late = load_weight(1088, wait=(0,))
    first, _, second = run(Bundle((load(1088), fill(32 * 46, FAR, signal=(0,)), late)))
    assert (first.end - first.start, second.end - first.start) == (164, 64 + 164)


def test_cores_share_the_bus():
    operations = run(cores=[[load(1088)], [load(1088)]], target=TWO_CORES)
    assert [op.start for op in operations] == [100 + ceil(2 * (32 + BUNDLE), 17) + 14] * 2
    assert [op.end - op.start for op in operations] == [100 + 128] * 2


NOP_CYCLES = 1 + 2 + (1 + 4 + 1) + 2  # to issue, and then to decode the next


def test_bundles_issue_as_they_are_decoded():
    operations = run(Nop(Engine.MAC), Nop(Engine.POOL), Nop(Engine.STORE))
    assert [op.issued - operations[0].issued for op in operations] == [0, 11, 2 * NOP_CYCLES]
    assert all(op.start == op.issued + 1 for op in operations)


def test_a_full_queue_stalls_issue():
    *macs, other = run(*[conv(30, 10, 32, 32)] * 6, Nop(Engine.STORE))
    # One runs and four wait. The sixth enters once the second has started.
    assert macs[5].issued == macs[0].end + 1
    assert other.issued == macs[5].issued + NOP_CYCLES


def test_an_operation_starts_when_its_events_have_come():
    loads = load(1088, signal=(3,)), load(1088, signal=(3,))
    _, second, mac = run(*loads, replace(conv(1, 1, 32, 32), input=act(FAR, 32, 32), wait=(3, 3)))
    assert mac.start == second.end


@pytest.mark.parametrize(("address", "stalls"), [(4064, True), (4096, False)])
def test_a_later_operation_waits_for_a_bank_port(address, stalls):
    first, second = run(load(1088), fill(32, address))
    assert second.start == (first.end if stalls else second.issued + 1)


def test_an_operation_holds_the_banks_between_its_ends():
    first, second = run(npu.LoadAct(source(0, 32), act(0, 8192), (2, 32)), fill(32, 4096))
    assert second.start == first.end


def test_a_bank_has_one_port_to_read_and_one_to_write():
    first, second = run(load(1088), npu.Store(act(2048), arena(), (32,)))
    assert second.start == second.issued + 1 < first.end


def test_a_drain_holds_the_port_of_its_parameters():
    mac, stored = run(
        conv(8, 8, 32, 32), npu.Drain(acc(32768), weight(2048), arena(0, 0, 0), (1, 1, 8))
    )
    assert stored.start == mac.end


def test_a_barrier_waits_for_its_engines():
    first, second = run(load(1088), Barrier((Engine.LOAD_ACT,)), Nop(Engine.MAC))
    assert second.issued == first.end


def test_a_barrier_releases_100_cycles_after_the_last_core():
    meet = [Barrier(tuple(Engine), all_cores=True), Nop(Engine.MAC)]
    slow, *released = run(cores=[[fill(32000), *meet], meet], target=TWO_CORES)
    assert [op.issued for op in released] == [slow.end + 100] * 2


def test_fetches_grow_to_a_burst_and_bring_every_byte_once():
    count = 16384 // BUNDLE
    done = fetches(*[Nop(Engine.MAC)] * count)
    assert [op.dram_bytes for op in done[:5]] == [32 + 512, 1024, 2048, 4096, 4096]
    assert done[3].end - done[3].start == 100 + ceil(4096, 17)
    assert sum(op.dram_bytes for op in done) == 32 + count * BUNDLE


def test_fetch_runs_ahead_only_into_free_space():
    items = [fill(64000), Barrier((Engine.VECTOR,)), *[Nop(Engine.MAC)] * 200]
    (blocker, *_), done = run(*items), fetches(*items)
    assert (
        sum(op.dram_bytes for op in done if op.start < blocker.end) == 32 + 512 + 1024 + 2048 + 4096
    )


@pytest.mark.parametrize(("extra", "times"), [(0, 1), (1, 5)])
def test_a_loop_is_fetched_once_only_if_it_fits(extra, times):
    body = 8192 // BUNDLE + extra
    items = [Loop(5, body), *[Nop(Engine.MAC)] * body, Nop(Engine.POOL)]
    # Until it first jumps back, fetch does not know where the body ends, and reads on past it.
    bundles = 2 + times * body + (times > 1)
    assert sum(op.dram_bytes for op in fetches(*items)) == 32 * times + bundles * BUNDLE
    assert len(run(*items)) == 5 * body + 1


def test_jitter_is_seeded():
    code = program(*[load(64)] * 10)
    plain, *shaken = (simulate_timing(code, EDGE32, seed).cycles for seed in (None, 0, 0, 1))
    assert plain < shaken[0] == shaken[1] != shaken[2]


FAULTS = {
    "deadlock": ([load(32), load(32, wait=(7,))], FaultKind.DEADLOCK, 1, ""),
    "blocked signal": (
        [*[Nop(Engine.MAC, wait=(0,))] * 5, Nop(Engine.POOL, signal=(0,))],
        *(FaultKind.DEADLOCK, 0, ""),
    ),
    "overflow": ([Loop(256, 1), Nop(Engine.MAC, signal=(0,))], FaultKind.EVENT_OVERFLOW, 1, ""),
    "port": ([Bundle((load(32, 4096), fill(32, 8000)))], FaultKind.PORT_CONFLICT, 0, "act[4096]"),
    "address": ([npu.LoadAct(source(8), act(), (32,))], FaultKind.MISALIGNED, 0, "input[8]"),
    "stride": (
        [npu.LoadAct(source(0, 48), act(0, 32), (2, 32))],
        *(FaultKind.MISALIGNED, 0, "input[0 by 48]"),
    ),
    "end of SRAM": ([load(64, 98304 - 32)], FaultKind.OUT_OF_RANGE, 0, "act[98272]"),
    "end of region": ([load(65537)], FaultKind.OUT_OF_RANGE, 0, "input[0]"),
    "below zero": (
        [npu.Move(act(0, -32), act(FAR, 32), (2, 32))],
        *(FaultKind.OUT_OF_RANGE, 0, "act[0 by -32]"),
    ),
    "no stride": ([npu.Move(act(), act(FAR, 32), (2, 32))], FaultKind.MALFORMED, 0, "act[0]"),
    "no window": ([replace(PADDED, window=Window(stride=(0, 1)))], FaultKind.MALFORMED, 0, ""),
}


@pytest.mark.parametrize(("items", "kind", "bundle", "address"), FAULTS.values(), ids=FAULTS)
def test_faults_name_the_bundle_the_layer_and_the_address(items, kind, bundle, address):
    with pytest.raises(Fault, match=f"bundle {bundle} of core 0, layer 'stem'") as caught:
        run(*items, layers=(npu.LayerDescriptor(("stem",)),))
    assert (caught.value.kind, caught.value.address) == (kind, address)


def test_a_counter_holds_255():
    assert len(run(Loop(255, 1), Nop(Engine.MAC, signal=(0,)))) == 255


def test_touching_runs_need_only_one_aligned_start():
    (operation,) = run(npu.LoadAct(source(0, 64, 3), act(0, 30, 3), (2, 10, 3)))
    assert operation.dram_bytes == 2 * 32


def test_a_barrier_that_a_core_never_reaches_is_a_deadlock():
    with pytest.raises(Fault, match="never reaches"):
        run(cores=[[Barrier((), all_cores=True)], [load(32)]], target=TWO_CORES)
