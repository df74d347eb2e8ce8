"""Measures points in local processes, or on a Dask cluster."""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from ...errors import Error
from ..signals import holding_interrupts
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
    others = set(multiprocessing.active_children())
    # Forking is unsafe once onnxruntime has threads.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _end_with_parent)

    def submit(work: Work) -> Future[Figures]:
        with holding_interrupts():  # or a worker that is starting would print a traceback
            return pool.submit(measure, work.ir, work.target, work.objective)

    try:
        yield submit
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        raise
    finally:
        pool.shutdown()


def _end_with_parent() -> None:
    """For a parent that is killed outright."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
        """As a task, which the scheduler can run again. Scattered data dies with its worker."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(bytes, ir, pure=False)

    with client:
        executor = client.get_executor()
        yield lambda work: executor.submit(measure, sent_once(work.ir), work.target, work.objective)
