"""Sees each task through the device: boots it, wakes it, watches it, and recovers from faults."""

import asyncio
import warnings
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from ...backend import registers as reg
from ...dialects.arithmetic import Array
from ...dialects.npu import Program
from ...errors import Error
from ...files import write_atomically
from ...targets import Target
from ..device import DeviceOptions
from .board import Board
from .control import Asleep, Control, DeviceFault
from .pool import Pool
from .ring import RING_BYTES, SLOTS, Ring
from .state_dump import SUFFIX, pack_state_dump, read_snapshot

ATTEMPTS = 4  # of one task
WAKES = 32  # without a completion
WATCHDOG_CYCLES = 1 << 32
FIRST_POLL_SECONDS = 100e-6
DUMPS_KEPT = 16


@dataclass(eq=False)
class Launch:
    """`epoch` is how many recoveries there had been when it was last posted to the ring."""

    program: Program
    descriptor: Array = field(init=False)
    done: asyncio.Future[None] = field(init=False)
    epoch: int = 0
    failures: int = 0

    def fail(self, cause: str) -> Error | None:
        """Counts a failed attempt. After the last, gives the refusal."""
        self.failures += 1
        if self.failures < ATTEMPTS:
            return None
        return Error(f"program {self.program.header.name!r} failed {ATTEMPTS} times: {cause}")


class Supervisor:
    """The only user of the registers. `reload(epoch)` mends the programs in DRAM after a fault.

    The device reports faults in ring order, so the oldest task takes the blame for each. The
    others just run again, and a program that always faults cannot make another's request fail.
    """

    def __init__(
        self,
        target: Target,
        options: DeviceOptions,
        board: Board,
        pool: Pool,
        reload: Callable[[int], None],
    ) -> None:
        self._target, self._options, self._board, self._reload = target, options, board, reload
        self.counts = Counter[str]()
        self._control = Control(board)
        self._snapshot_layout = reg.snapshot_layout(target)
        sizes = (len(board.firmware), RING_BYTES, self._snapshot_layout.itemsize)
        self._firmware, self._ring_buffer, self._snapshot = map(pool.allocate, sizes)
        self._settings = {
            reg.OBSERVE: _observation_mask(options.observe),
            reg.FIRMWARE_BASE: self._firmware.address,
            reg.FIRMWARE_BYTES: self._firmware.size,
            reg.RING_BASE: self._ring_buffer.address,
            reg.RING_SLOTS: SLOTS,
            reg.SNAPSHOT_BASE: self._snapshot.address,
            reg.IRQ_ENABLE: reg.DONE.mask | reg.FAULT.mask,
        }
        self._launches = deque[Launch]()  # those in the ring come first
        self._ring: Ring | None = None  # None until the device has booted
        self._asleep, self._wakes, self._fed_at = False, 0, 0.0
        self._registers, self._attention = asyncio.Lock(), asyncio.Event()
        self._service: asyncio.Task[None] | None = None
        board.on_interrupt(self._interrupt)

    async def run(self, launch: Launch, descriptor: Array) -> None:
        launch.descriptor, launch.done = descriptor, self._board.loop.create_future()
        self._launches.append(launch)
        self._attention.set()
        if not self._service or self._service.done():
            self._service = asyncio.create_task(self._serve())
        await launch.done

    async def recover(self, program: Program, cause: str) -> str:
        """Dumps the state, resets and reloads. Gives the cause, with all that the dump adds."""
        async with self._registers:
            return await self._recover(program, cause, blamed=False)

    async def check_registers(self) -> None:
        async with self._registers:
            try:
                await self._make_ready()
                self._control.check_registers(self._target.cores)
            except (Asleep, DeviceFault) as fault:
                raise Error(str(fault) or "the clock stops") from None

    def _interrupt(self) -> None:
        self.counts["interrupts"] += 1
        self._attention.set()

    async def _serve(self) -> None:
        self._feed_watchdog()
        try:
            while self._launches:
                async with self._registers:
                    await self._attend()
                if self._launches and self._ring is not None and not self._asleep:
                    # An interrupt may be lost, so look anyway, ever less often.
                    patience = max(FIRST_POLL_SECONDS, self._board.loop.time() - self._fed_at)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(patience):
                            await self._attention.wait()
        except Exception as error:  # from the board: nobody else would hear of it
            while self._launches:
                self._launches.popleft().done.set_exception(error)
            self._ring = None

    async def _attend(self) -> None:
        self._attention.clear()
        try:
            try:
                self._advance(await self._make_ready())
            except Asleep:
                self._asleep, self._wakes = True, self._wakes + 1
                if self._wakes > WAKES:
                    raise DeviceFault("the device keeps falling asleep") from None
        except DeviceFault as fault:
            if not self._launches:
                self._ring = None
                return
            oldest = self._launches[0]
            if refusal := oldest.fail(await self._recover(oldest.program, str(fault), True)):
                self._launches.popleft().done.set_exception(refusal)

    async def _make_ready(self) -> Ring:
        if self._asleep:
            self.counts["wakes"] += 1
            if self._target.errata.stale_after_sleep:
                self._ring = None  # booting resets, clears the SRAMs and loads the firmware
            if self._ring is not None:
                await self._control.start_clock()
                self._ring.ring_doorbell()
            self._asleep, self._fed_at = False, self._board.loop.time()
        if self._ring is None:
            self._board.dram[self._firmware.span] = list(self._board.firmware)
            await self._control.boot(self._settings)
            self._ring = Ring(self._control, self._board.dram[self._ring_buffer.span])
            self._fed_at = self._board.loop.time()
            self.counts["boots"] += 1
        return self._ring

    def _advance(self, ring: Ring) -> None:
        control = self._control
        control.acknowledge_interrupts()
        faulted = control.read(reg.STATUS) & reg.FAULTED.mask  # first: then the tail is final
        for _ in range(ring.retire()):
            self._launches.popleft().done.set_result(None)
            self._feed_watchdog()
        for counter in reg.COUNTERS:
            self.counts[counter.name.lower()] = control.read(counter)
        if faulted:
            raise DeviceFault("the device reports a fault")
        waited = (self._board.loop.time() - self._fed_at) * self._target.clock_mhz * 1e6
        if waited > WATCHDOG_CYCLES:
            raise DeviceFault(f"the watchdog saw no task finish in {WATCHDOG_CYCLES:,} cycles")
        for launch in islice(self._launches, len(ring), SLOTS):
            launch.epoch = self.counts["recoveries"]
            ring.post(launch.descriptor)

    def _feed_watchdog(self) -> None:
        self._fed_at, self._wakes = self._board.loop.time(), 0

    async def _recover(self, program: Program, cause: str, blamed: bool) -> str:
        snapshot = None
        if blamed:  # or else the task at the ring's tail is another, and its state would mislead
            with suppress(Asleep, DeviceFault):
                await self._control.command(reg.SNAPSHOT)
                snapshot = self._board.dram[self._snapshot.span].view(self._snapshot_layout)[0]
        self._control.halt()
        self._ring = None
        self._feed_watchdog()
        self._attention.set()
        self.counts["recoveries"] += 1
        self._reload(self.counts["recoveries"])
        state = read_snapshot(snapshot, self._target.name, program, cause)
        if not self._options.dump_folder:
            return f"{state}; with --dump-folder, the device's state is kept"
        number = (self.counts["recoveries"] - 1) % DUMPS_KEPT
        path = self._options.dump_folder / f"fault-{number}{SUFFIX}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, pack_state_dump(state, snapshot))
        except (OSError, Error) as error:
            warnings.warn(f"the device's state is lost: {error}", RuntimeWarning, stacklevel=1)
            return str(state)
        return f"{state}; see `npuc dump {path}`"


def _observation_mask(names: tuple[str, ...]) -> int:
    points = {point.name.lower(): point.mask for point in reg.OBSERVE.bits}
    if unknown := [name for name in names if name not in points]:
        raise Error(f"there is no observation point {unknown[0]!r}, only {', '.join(points)}")
    return sum(points[name] for name in set(names))
