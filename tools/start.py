"""The entry points. Until a command has work to undo, Ctrl-C ends it at once and in silence."""

import os
import signal


def _end_on_interrupt() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def npuc() -> int:
    _end_on_interrupt()
    # By default, the threads of NumPy's BLAS spin on every core for 2**26 cycles after a product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Once glibc has freed so large a block, it keeps those of arrays, and faults in fewer pages.
    bytes(31 << 20)
    from .cli import main

    return main()


def npu_opt() -> int:
    _end_on_interrupt()
    from .opt import main

    return main()
