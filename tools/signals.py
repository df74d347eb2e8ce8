"""Lets a command that is told to stop undo its work first."""

import signal
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
RETRY_SECONDS = 0.05


@contextmanager
def interrupting(received: list[int]) -> Generator[None]:
    """Each signal that would end the process joins `received`, and raises KeyboardInterrupt.

    The list tells the truth where the exception cannot: a C extension that is interrupted while it
    loads raises ImportError instead.
    """

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def retry(unraisable: Any) -> None:
        if received and unraisable.exc_type is KeyboardInterrupt:  # it arrived in a finalizer
            timer = threading.Timer(RETRY_SECONDS, signal.raise_signal, received[:1])
            timer.daemon = True
            timer.start()
        else:
            usual_hook(unraisable)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = (signal.SIG_DFL, signal.default_int_handler)
    usual = {
        n: signal.signal(n, interrupt) for n in STOPPING if is_main and signal.getsignal(n) in fatal
    }
    usual_hook, sys.unraisablehook = sys.unraisablehook, retry
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextmanager
def holding_interrupts() -> Generator[None]:
    """Ctrl-C waits until the end, and never reaches a process that is started meanwhile."""
    if sys.platform == "win32":
        yield
        return
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
