"""Measures points in local processes, or on a Dask cluster."""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from ...errors import Error
from ..terminal import describe
from .points import Figures, Point, Work, measure

Submit = Callable[[Work], Future[Figures]]


def measure_all(points: Sequence[Point], submit: Submit) -> Iterator[Point]:
    """Yields each point once it has its figures or its error."""
    futures = {submit(point.work): point for point in points if point.work}
    for future in as_completed(futures):
        point = futures[future]
        try:
            point.figures = future.result()
        except BrokenExecutor:
            point.error = "a worker died, perhaps out of memory; resume with fewer --jobs"
        except Exception as error:
            point.error = describe(error).partition("\n")[0]
        yield point


@contextmanager
def local_workers(jobs: int | None) -> Generator[Submit]:
    # Forking is unsafe once onnxruntime has threads. Ctrl-C ends a worker with no traceback.
    pool = ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_DFL)
    )
    try:
        yield lambda work: pool.submit(measure, work.ir, work.target)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def dask_workers(address: str) -> Generator[Submit]:
    try:
        distributed: Any = import_module("distributed")
    except ImportError:
        raise Error("--scheduler needs Dask; install it with: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"--scheduler {address}: cannot reach a Dask scheduler: {error}") from None

    @cache
    def sent_once(ir: bytes) -> object:
        return client.scatter(ir, hash=False)

    with client:
        executor = client.get_executor()
        yield lambda work: executor.submit(measure, sent_once(work.ir), work.target)
