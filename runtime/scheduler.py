"""One device, the thread that drives it, and the requests of the models that are loaded on it."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from ..backend.loadable import Loadable
from ..errors import Error
from ..targets import Target
from .device import Device, DeviceOptions
from .pipeline import Pipeline
from .registry import device_factory
from .task_graph import TaskGraph

T = TypeVar("T")

RUNNING_REQUESTS = 32  # the others have not started, and can be cancelled
PENDING_REQUESTS = 256  # beyond these, `submit` blocks


class Runtime:
    """Give one to several sessions to have their models share a device. Safe from any thread."""

    def __init__(self, device: Device[Any]) -> None:
        self.device, self.pipeline = device, Pipeline(device)
        self._loop = device.new_event_loop()
        self._running = asyncio.Semaphore(RUNNING_REQUESTS)
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly
        self._graphs = weakref.WeakSet[TaskGraph]()
        self._pending, self._changed = 0, threading.Condition()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)
        self._stop.atexit = False
        self._thread = threading.Thread(target=_serve, args=[self._loop], name="npuc", daemon=True)
        self._thread.start()

    @classmethod
    def open(cls, name: str, target: Target, options: DeviceOptions = DeviceOptions()) -> Self:
        """A runtime on the device that is registered under `name`."""
        return cls(device_factory(name)(target, options))

    def submit(self, request: Callable[[], Awaitable[T]]) -> Future[T]:
        """Awaits `request()` on the device's event loop."""
        future = Future[T]()
        with self._changed:
            if threading.current_thread() is not self._thread:  # a callback must not block
                self._changed.wait_for(lambda: self._pending < PENDING_REQUESTS)
            if not (self._stop.alive and self._thread.is_alive()):
                raise Error("the session's runtime is closed, or belongs to another process")
            self._pending += 1
            self._loop.call_soon_threadsafe(self._start, request, future)
        return future

    def call(self, function: Callable[[], T]) -> T:
        """Calls `function` on the device's thread, which is the only one that may touch it."""

        async def request() -> T:
            return function()

        return self.wait(self.submit(request))

    def wait(self, future: Future[T]) -> T:
        if threading.current_thread() is self._thread:
            future.cancel()
            raise Error("a future's callback cannot wait for the device; use submit")
        return future.result()

    def load(self, loadable: Loadable) -> TaskGraph:
        ours, theirs = self.device.target, loadable.target
        if ours != theirs:
            raise Error(
                f"the model is compiled for {theirs.name!r}, which differs from the device's "
                f"{ours.name!r}; compile it for that target"
            )
        graph = self.call(lambda: TaskGraph(loadable, self.device, self.pipeline))
        with self._changed:
            self._graphs.add(graph)
        return graph

    def unload(self, graph: TaskGraph, close_if_last: bool) -> None:
        """Lets the model's pending requests finish first."""
        if self._stop.alive:
            self.wait(self.submit(graph.close))
        with self._changed:
            self._graphs.discard(graph)
            is_last = not self._graphs
        if is_last and close_if_last:
            self.close()

    def close(self) -> None:
        """Lets the pending requests finish, then stops the thread."""
        with self._changed:
            self._changed.wait_for(lambda: not self._pending)
            self._stop()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, request: Callable[[], Awaitable[T]], future: Future[T]) -> None:
        task = self._loop.create_task(self._fulfil(request, future))
        self._tasks.add(task)
        task.add_done_callback(self._finish)

    async def _fulfil(self, request: Callable[[], Awaitable[T]], future: Future[T]) -> None:
        async with self._running:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(await request())
                except MemoryError:
                    future.set_exception(Error("the host ran out of memory for this model"))
                except Exception as error:
                    future.set_exception(error)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        with self._changed:
            self._pending -= 1
            self._changed.notify_all()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
