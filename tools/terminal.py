"""How a command ends, and how names from a model reach the terminal."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from io import TextIOWrapper

from ..errors import Error
from .signals import interrupting

LONGEST_MESSAGE = 2000


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def complain(program: str, kind: str, message: object) -> None:
    lines = str(message)[:LONGEST_MESSAGE].split("\n")
    print(f"{program}: {kind}: " + "\n".join(map(printable, lines)), file=sys.stderr)


def exit_status(program: str, work: Callable[[], None]) -> int:
    """Does `work`. A failure becomes a short message, or a traceback under NPUC_TRACEBACK=1."""

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        complain(program, "warning", message)

    _print_utf8(sys.stdout)
    notes, printer = logging.getLogger("npuc"), logging.StreamHandler(sys.stdout)
    notes.setLevel(logging.INFO)
    notes.addHandler(printer)
    signals: list[int] = []
    try:
        with interrupting(signals), warnings.catch_warnings():
            warnings.showwarning = show_warning
            warnings.simplefilter("ignore", DeprecationWarning)  # those are for programmers
            work()
            print(end="", flush=True)
    except BrokenPipeError:  # as under `| head`; Python would complain again while it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Exception, KeyboardInterrupt) as error:
        if signals or isinstance(error, KeyboardInterrupt):
            print(f"{program}: interrupted", file=sys.stderr)
            return 128 + (signals[0] if signals else signal.SIGINT)
        if os.environ.get("NPUC_TRACEBACK"):
            error.__notes__ = []  # xDSL attaches the whole module, weights included
            raise
        complain(program, "error", describe(error))
        return 1
    finally:
        notes.removeHandler(printer)
    return 0


def _print_utf8(stream: object) -> None:
    """IR and TOML are UTF-8, whatever the locale."""
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def describe(error: Exception) -> str:
    match error:
        case Error():
            return str(error)
        case MemoryError():
            return "out of memory; try a smaller input shape or batch"
        case OSError():
            return f"{error.filename or 'standard output'}: {error.strerror}"
        case _:
            cause = str(error).partition("\n")[0][:300]
            return (
                f"internal fault ({type(error).__name__}: {cause})\n"
                "This is a bug in npuc. NPUC_TRACEBACK=1 shows where it is."
            )
