"""Shows the progress of long work, on a terminal only."""

import sys
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import TypeVar

T = TypeVar("T")
LONG = 5000  # instructions; any step is through with fewer in under a second


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yields `items`. The bar is on standard error, and disappears at the end."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, description=escape(description))


def track_long(items: Iterable[T], description: str, work: int) -> Iterable[T]:
    """Has a bar only if the `work` is long. That counts instructions, or `items` of no length."""
    return track(items, description, length_hint(items, work)) if work >= LONG else items
