"""Keeps the tables of the first release in use, where a model's float graph has changed since."""

import warnings
from collections.abc import Callable
from contextvars import copy_context
from os import PathLike
from pathlib import Path
from typing import TypeVar, cast

from ...dialects.calibration import FIRST_GRAPH
from ...errors import Error
from ...samples import SUFFIXES

T = TypeVar("T")


class OtherModel(Error):
    """A calibration's digest is not the graph's."""


def tables_in(calib: object) -> list[Path]:
    items: list[object] = [*calib] if isinstance(calib, list | tuple) else [calib]
    paths = (Path(cast(str, x)) for x in items if isinstance(x, str | PathLike))
    return [path for path in paths if path.is_file() and path.suffix.lower() not in SUFFIXES]


def on_either_graph(work: Callable[[], T], has_table: bool) -> T:
    """Runs `work`, which reads a model and applies a table: if need be, on the first graph."""
    try:
        return work()
    except Error as error:
        if not has_table:
            raise
        refusal = error
    context = copy_context()
    context.run(FIRST_GRAPH.set, True)
    try:
        result = context.run(work)
    except Error as error:
        raise (error if isinstance(refusal, OtherModel) else refusal) from None
    warnings.warn(
        "the calibration is from an earlier npuc, so the model keeps that one's layers; "
        "calibrate again on samples, which may be far more accurate",
        stacklevel=1,
    )
    return result
