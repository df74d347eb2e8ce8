"""Simulated time: an event loop that never waits for a timer, and the chip's clock on it."""

import asyncio
import selectors
from collections.abc import Callable


class _SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(timeout and 0)
        if timeout and not ready:
            self.now += timeout
        return ready


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Its time stands still while Python runs, and jumps to the next timer when nothing can."""

    def __init__(self) -> None:
        self._skipping = _SkippingSelector()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.now


class Clock:
    """Counts cycles while it runs. What is timed by it stands still when it stops."""

    def __init__(self, loop: asyncio.AbstractEventLoop, mhz: int) -> None:
        self._loop, self._hertz = loop, mhz * 1e6
        self._cycles_before, self._running_since = 0, 0.0
        self._due: list[tuple[int, Callable[[], None]]] = []
        self._timer: asyncio.TimerHandle | None = None
        self.running = False

    @property
    def cycle(self) -> int:
        seconds = self._loop.time() - self._running_since if self.running else 0
        return self._cycles_before + round(seconds * self._hertz)

    def start(self) -> None:
        self.running, self._running_since = True, self._loop.time()
        self._arm()

    def stop(self) -> None:
        self._cycles_before, self.running = self.cycle, False
        self._arm()

    def after(self, cycles: int, action: Callable[[], None]) -> None:
        self._due.append((self.cycle + cycles, action))
        self._due.sort(key=lambda entry: entry[0])
        self._arm()

    def cancel_all(self) -> None:
        self._due.clear()
        self._arm()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.running and self._due:
            seconds = (self._due[0][0] - self.cycle) / self._hertz
            self._timer = self._loop.call_later(seconds, self._fire)

    def _fire(self) -> None:
        _, action = self._due.pop(0)
        self._arm()
        action()
