"""Shows the progress of long work, on a terminal only."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from operator import length_hint
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")
LONG = 5000  # instructions; any step is through with fewer in under a second


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yields `items`. The bar is on standard error, under any others, and disappears at the end."""
    if not _has_terminal():
        yield from items
        return
    from rich.markup import escape

    bars = _bars()
    task = bars.add_task(escape(description))
    try:
        bars.start()
        yield from bars.track(items, total=total, task_id=task)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()
            _bars.cache_clear()


def track_long(items: Iterable[T], description: str, work: int) -> Iterable[T]:
    """Has a bar only if the `work` is long. That counts instructions, or `items` of no length."""
    return track(items, description, length_hint(items, work)) if work >= LONG else items


def _has_terminal() -> bool:
    """A worker has none of its own: it would draw over its parent's bars."""
    if not sys.stderr.isatty():
        return False
    from multiprocessing import parent_process

    return parent_process() is None


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
