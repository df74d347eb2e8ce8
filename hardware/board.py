"""The Verilated NPU and its DRAM, through the functions of `bench/exports.cpp`."""

import ctypes
import os
import weakref
from ctypes import c_bool, c_char_p, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from ..dialects.arithmetic import Array
from ..dialects.npu import Memory, sram_bytes
from ..files import write_atomically
from ..simulator.device.board import DRAM_BYTES
from ..targets import Target
from .build import built_library

EVENT = np.dtype([("cycle", "u8"), ("trace", "u8"), ("beats", "u8", 4)])  # `Bench::Event`

_SIGNATURES = {
    "open": (c_void_p, c_void_p, c_uint64, c_uint32, c_char_p),
    "close": (None, c_void_p),
    "read": (c_uint32, c_void_p, c_uint32),
    "write": (None, c_void_p, c_uint32, c_uint32),
    "run": (c_bool, c_void_p, c_uint64, c_uint64),
    "event_count": (c_uint64, c_void_p),
    "take_events": (None, c_void_p, c_void_p),
    "peek": (None, c_void_p, c_char_p, c_void_p, c_uint64),
}


@cache
def _loaded(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"bench_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class Board:
    """Time passes only in `run`, and for two cycles in each register access.

    `stalls` seeds random stalls on the AXI port. `close` finishes the file of `waves`.
    """

    def __init__(self, target: Target, stalls: int | None = None, waves: Path | None = None):
        self._target, self._library = target, _loaded(built_library(target, waves is not None))
        self.dram: Array = np.zeros(min(DRAM_BYTES, 1 << target.dram.address_bits), np.uint8)
        seed = 0 if stalls is None else 1 + stalls % 0xFFFF_FFFF
        if waves:
            write_atomically(waves, b"")  # Verilator would ignore a path that it cannot write
        path = os.fsencode(waves) if waves else None
        self._bench = self._library.bench_open(self.dram.ctypes.data, len(self.dram), seed, path)
        self.close = weakref.finalize(self, self._library.bench_close, self._bench)
        self.close.atexit = False  # another thread may still be running it

    def read(self, offset: int) -> int:
        return self._library.bench_read(self._bench, offset)

    def write(self, offset: int, value: int) -> None:
        self._library.bench_write(self._bench, offset, value)

    def run(self, cycles: int, stop_bits: int = 0) -> bool:
        """True at an interrupt. It also stops when the trace port has one of `stop_bits`."""
        return self._library.bench_run(self._bench, cycles, stop_bits)

    def take_events(self) -> Array:
        """The cycles since the last call in which the trace port showed something."""
        events = np.empty(self._library.bench_event_count(self._bench), EVENT)
        self._library.bench_take_events(self._bench, events.ctypes.data)
        return events

    def sram(self, memory: Memory) -> Array:
        data = np.empty(sram_bytes(self._target, memory), np.uint8)
        self._library.bench_peek(self._bench, f"u_{memory}".encode(), data.ctypes.data, len(data))
        return data
