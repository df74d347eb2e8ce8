"""The C runtime as a shared library, whose board calls back into the Python device model."""

import asyncio
import ctypes
import re
import shutil
import subprocess
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_bool, c_char_p, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import npuc
from npuc.files import write_folder
from npuc.runtime.c import records
from npuc.runtime.c.image import ModelImage
from npuc.runtime.c.package import LIBRARY, runtime_files
from npuc.samples import load_samples
from npuc.simulator.device import SimulatedBoard

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc on PATH")
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
STATUSES = re.findall(r"^    NPU_(\w+)", (LIBRARY / "npu.h").read_text(), re.MULTILINE)
MEMORY_ADDRESS, LINE = 0x4000, 64


def command(*words, folder):
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


class Board(Structure):
    _fields_ = (
        ("context", c_void_p),
        ("read", CFUNCTYPE(c_uint32, c_void_p, c_uint32)),
        ("write", CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)),
        ("now", CFUNCTYPE(c_uint32, c_void_p)),
        ("wait", CFUNCTYPE(None, c_void_p, c_uint32)),
        ("sync", CFUNCTYPE(None, c_void_p, c_void_p, c_uint32)),
        ("memory", c_void_p),
        ("memory_address", c_uint32),
        ("memory_bytes", c_uint32),
    )


HostFunction = CFUNCTYPE(c_bool, c_void_p, c_uint32)
PRIVATE = ("private", c_void_p * 64)


class DeviceFields(Structure):
    _fields_ = (("timeout_us", c_uint32), ("boots", c_uint32), PRIVATE)


class ModelFields(Structure):
    _fields_ = (("host", HostFunction), ("context", c_void_p), ("checks_weights", c_bool), PRIVATE)


class Tensor(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", ctypes.c_int),
        ("rank", c_uint32),
        ("shape", POINTER(c_uint32)),
        ("data", c_void_p),
        ("bytes", c_uint32),
    )

    @property
    def array(self):
        if not self.data:
            return None
        content = (ctypes.c_char * self.bytes).from_address(self.data)
        dtype = records.Type(self.type).name.lower()
        return np.frombuffer(content, dtype).reshape(self.shape[: self.rank])


@cache
def library(target):
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_folder(folder, runtime_files(target))
        flags = [*STRICT, "-ffreestanding", "-shared", "-fPIC"]
        command("gcc", *flags, *folder.glob("*.c"), "-o", "runtime.so", folder=folder)
        loaded = ctypes.CDLL(str(folder / "runtime.so"))
    for name in ("input", "output", "host_input", "host_output"):
        getattr(loaded, f"npu_{name}").restype = Tensor
    return loaded


def aligned_noise(size):
    content = np.random.default_rng(0).integers(0, 256, size + LINE, np.uint8)
    return content[-content.ctypes.data % LINE :][:size]


def pointer(array):
    return c_void_p(array.ctypes.data)


class Device:
    """The runtime sees DRAM through a cache that only `sync` writes back or fills, and a clock that
    soon wraps. `belief` is the target that it is built for."""

    def __init__(self, target=npuc.load_target(), belief=None, mishaps=None, size=1 << 18):
        self.c, self.fields = library(belief or target), DeviceFields()
        self.board = SimulatedBoard(target, mishaps=mishaps, dram_bytes=MEMORY_ADDRESS + size)
        self.mishaps, self._interrupt = self.board.mishaps, asyncio.Event()
        self.board.on_interrupt(self._interrupt.set)
        self.dram, self._cached = self.board.dram[MEMORY_ADDRESS:], aligned_noise(size)
        self.dram[:] = self._clean = self._cached.copy()
        functions = (self._read, self._write, self._now, self._wait, self._sync)
        kinds = (kind for _, kind in Board._fields_[1:])
        callbacks = (kind(function) for function, kind in zip(functions, kinds, strict=False))
        self.c_board = Board(None, *callbacks, pointer(self._cached), MEMORY_ADDRESS, size)
        self.status = self.call("open", byref(self.c_board))

    def call(self, name, *arguments):
        return STATUSES[getattr(self.c, f"npu_{name}")(byref(self.fields), *arguments)]

    def sleep(self):
        self.c.npu_sleep(byref(self.fields))

    @property
    def microseconds(self):
        return round(self.board.loop.time() * 1e6)

    def _read(self, _, offset):
        return self.board.read(offset)

    def _write(self, _, offset, value):
        self.board.write(offset, value)

    def _now(self, _):
        return (self.microseconds - 100) % 2**32

    def _wait(self, _, microseconds):
        async def wait():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupt.wait(), microseconds / 1e6)
            self._interrupt.clear()

        self.board.loop.run_until_complete(wait())

    def _sync(self, _, start, size):
        offset = start - self._cached.ctypes.data
        lines = slice(offset // LINE, -(-(offset + size) // LINE))
        views = (self._cached, self._clean, self.dram)
        cached, clean, dram = (view.reshape(-1, LINE)[lines] for view in views)
        is_dirty = (cached != clean).any(axis=1)
        dram[is_dirty] = cached[is_dirty]
        cached[:] = clean[:] = dram


class Model:
    def __init__(self, loadable, device=None, image=None, workspace_bytes=1 << 18):
        self.loadable, self.device = loadable, device or Device(loadable.target)
        self.fields, self.workspace = ModelFields(), aligned_noise(workspace_bytes)
        self._image = np.frombuffer(image or ModelImage(loadable).content, np.uint8).copy()
        memory = pointer(self._image), self._image.size, pointer(self.workspace), workspace_bytes
        self.status = self.call("load", byref(self.device.fields), *memory)

    def call(self, name, *arguments):
        return STATUSES[getattr(self.device.c, f"npu_{name}")(byref(self.fields), *arguments)]

    def tensors(self, role):
        """Views of the inputs, outputs, host inputs or host outputs, by name."""
        get, found = getattr(self.device.c, f"npu_{role}"), []
        while (tensor := get(byref(self.fields), len(found))).name:
            found.append((tensor.name.decode(), tensor.array))
        return dict(found)

    def fill(self, inputs):
        for name, view in self.tensors("input").items():
            view[...] = inputs[name]

    def run_pass(self, inputs):
        self.fill(inputs)
        assert self.call("run") == "OK"
        return {name: view.copy() for name, view in self.tensors("output").items()}

    def run(self, data):
        """As `Session.run(None, data)`."""
        samples = load_samples(data, self.loadable.manifest)
        return list(samples.join([self.run_pass(inputs) for inputs in samples]).values())


def assert_same_bits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_array_equal(ours, theirs)
        assert ours.tobytes() == theirs.tobytes()
