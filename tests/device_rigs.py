"""Drivers on simulated boards, and programs whose answers are plain to see."""

from dataclasses import replace

import numpy as np

import npuc
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu import (
    Header,
    LayerDescriptor,
    LoadAct,
    Memory,
    Operand,
    Placement,
    Program,
    Store,
)
from npuc.runtime.device import DeviceOptions
from npuc.runtime.driver import Driver
from npuc.runtime.scheduler import Runtime
from npuc.runtime.selftest import probes
from npuc.simulator.device import SimulatedBoard

EDGE32 = npuc.load_target("edge32")
SIZE = 96


def copy_program(name="copy", shift=32, source=Operand(Memory.INPUT, 0), destination=None):
    """Copies SIZE bytes, rotated left by `shift`, in a layer named 'rotate'."""

    def flat(memory):
        return (Placement(Operand(memory, 0, (SIZE,) * 3), (1, 1, 1, SIZE), DType.I8),)

    ring = Operand(Memory.ACT, shift, window=(0, SIZE))
    code = (
        LoadAct(source, Operand(Memory.ACT, 0), (SIZE,), signal=(3,), layer=1),
        Store(ring, destination or Operand(Memory.OUTPUT, 0), (SIZE,), wait=(3,), layer=1),
    )
    layers = (LayerDescriptor(), LayerDescriptor(("rotate",)))
    return Program(
        Header(name, flat(Memory.INPUT), flat(Memory.OUTPUT), SIZE, SIZE, SIZE, layers), (code,)
    )


def rows(count=1, seed=0):
    return np.random.default_rng(seed).integers(-100, 100, (count, 1, 1, SIZE), np.int8)


class Rig:
    """A small convolution on the driver. `belief` is the target that the driver takes it for."""

    def __init__(self, target=EDGE32, belief=None, board=None, **options):
        self.board = board or SimulatedBoard(target)
        self.mishaps, self.target = self.board.mishaps, belief or target
        self.driver = Driver(self.target, DeviceOptions(**options), self.board)
        self.runtime = Runtime(self.driver)
        self.probe = probes.convolution(target, (4, 3, 3, 3))
        header = replace(self.probe.program.header, layers=(LayerDescriptor(("stem",)),))
        self.session = self.load(replace(self.probe.program, header=header))

    def load(self, *programs, manifest=None):
        loadable = npuc.Loadable.from_programs(self.target, programs, manifest)
        return npuc.Session(loadable, device=self.runtime)

    def answers_right(self, requests=1):
        (y,) = self.session.run(None, np.concatenate([self.probe.inputs[0][0]] * requests))
        return y.tobytes() == self.probe.expected.tobytes() * requests

    def count(self, name):
        return self.driver.statistics()[name]
