"""The ladder passes on sound devices, and points to the broken part of others."""

from dataclasses import replace

import pytest
from device_rigs import EDGE32, Rig

import npuc
from npuc.backend import registers as reg
from npuc.dialects import npu
from npuc.runtime.device import DeviceOptions
from npuc.runtime.direct import DirectSimulator
from npuc.runtime.scheduler import Runtime
from npuc.runtime.selftest import climb, probes, run_probe
from npuc.simulator.device import Mishap, SimulatedBoard

A0 = npuc.load_target("edge32-a0")
TINY = {"sram.activation_bytes": 8192, "sram.weight_bytes": 8192, "sram.accumulator_bytes": 8192}


@pytest.mark.parametrize("device", ["simulator", "driver"])
@pytest.mark.parametrize(
    "target", [EDGE32, A0, npuc.load_target("edge32x2"), npuc.load_target("micro8", TINY)]
)
def test_a_sound_device_passes(target, device):
    with Runtime.open(device, target, DeviceOptions(jitter=1)) as runtime:
        rungs = dict(climb(runtime, workarounds=True))
    assert list(rungs)[-1] == "small network"
    assert rungs["registers"].startswith("ok" if device == "driver" else "skipped")


def test_it_finds_the_dma_erratum():
    passed = []
    with pytest.raises(npuc.Error, match=r"DMA erratum: .* multiple of 128 bytes.*declares it"):
        passed.extend(name for name, _ in climb(Runtime.open("driver", A0)))
    assert passed == ["registers", "empty program"]


def test_it_finds_an_erratum_that_the_target_does_not_declare():
    silicon = npuc.load_target("edge32", {"errata.dma_drops_last_beat": 96})
    with pytest.raises(npuc.Error, match=r"set errata\.dma_drops_last_beat = 96"):
        list(climb(Rig(silicon, belief=EDGE32).runtime, workarounds=True))


@pytest.mark.parametrize("workaround", [True, False])
def test_the_dma_erratum_spoils_the_last_beat(workaround):
    probe = probes.round_trip(A0, 256, workaround)
    same = run_probe(Runtime.open("driver", A0), probe) == probe.expected
    assert same[:224].all() and same[224:].any() == workaround


class StuckBit(SimulatedBoard):
    def read(self, offset):
        return super().read(offset) | (offset == reg.SCRATCH.offset) << 9


class StuckAddress(SimulatedBoard):
    def write(self, offset, value):
        super().write(offset & ~0x100, value)


@pytest.mark.parametrize(
    ("board", "message"), [(StuckBit, "SCRATCH reads 0x201"), (StuckAddress, "address 0x118")]
)
def test_it_finds_a_broken_host_bus(board, message):
    with pytest.raises(npuc.Error, match=f"registers failed.*{message}"):
        list(climb(Rig(board=board(EDGE32)).runtime))


def test_it_finds_a_dead_interrupt_line():
    rig = Rig()
    rig.mishaps.rates[Mishap.LOST_INTERRUPT] = 1
    with pytest.raises(npuc.Error, match=r"empty program failed.*interrupt never came"):
        list(climb(rig.runtime))


@pytest.mark.parametrize(
    ("dead", "rung"),
    [
        (npu.LoadAct, "DMA"),
        (npu.Move, "vector engine"),
        (npu.Vector, "vector engine"),
        (npu.LoadWeight, "weight DMA"),
        (npu.Depthwise, "MAC array"),
        (npu.Pool, "pool engine"),
        (npu.Lrn, "channel engine"),
    ],
)
def test_it_stops_at_a_dead_engine(dead, rung):
    def without(bundle):
        return replace(bundle, slots=tuple(s for s in bundle.slots if type(s) is not dead))

    with pytest.raises(npuc.Error, match=f"^{rung} failed, which points to .* wrong"):
        list(climb(broken(EDGE32, without)))


def ignore_events(bundle):
    return replace(bundle, slots=tuple(replace(s, wait=(), signal=()) for s in bundle.slots))


def ignore_adds(bundle):
    return replace(bundle, scalar=None) if isinstance(bundle.scalar, npu.Add) else bundle


def ignore_other_cores(bundle):
    return replace(bundle, scalar=None) if getattr(bundle.scalar, "all_cores", False) else bundle


@pytest.mark.parametrize(
    ("defect", "rung"),
    [
        (ignore_events, "loop, events"),
        (ignore_adds, "loop, events"),
        (ignore_other_cores, "barriers"),
    ],
)
def test_it_stops_at_broken_control(defect, rung):
    with pytest.raises(npuc.Error, match=f"^{rung} failed, which points to .* wrong"):
        list(climb(broken(npuc.load_target("edge32", {"cores": 3}), defect)))


def broken(target, defect):
    class Broken(DirectSimulator):
        def load(self, program):
            cores = tuple(tuple(map(defect, map(npu.as_bundle, core))) for core in program.cores)
            return super().load(replace(program, cores=cores))

    return Runtime(Broken(target, DeviceOptions()))
