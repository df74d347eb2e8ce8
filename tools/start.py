"""The entry points. Until a command has work to undo, Ctrl-C ends it at once and in silence."""

import signal


def _end_on_interrupt() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def npuc() -> int:
    _end_on_interrupt()
    from .cli import main

    return main()


def npu_opt() -> int:
    _end_on_interrupt()
    from .opt import main

    return main()
