"""Making SIGTERM end a program as Ctrl-C does, with every `finally` block run."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def exit_once(number: int, _: object) -> None:
    """A signal handler that raises SystemExit, with the status that a shell gives for the signal.

    Repeats of the signal are ignored. Schedulers and `timeout` send it twice, and the second must not interrupt the
    cleaning up.
    """
    signal.signal(number, lambda *_: None)
    sys.exit(128 + number)


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Within the block, SIGTERM raises SystemExit. Outside the main thread, where no handler can be set, it does not.

    The libraries' handlers would not clean up: Ray's aborts the process, and Prefect's is not seen inside Ray's calls.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, exit_once)
    if previous is None:  # it was set by native code, and Python cannot put it back
        previous = signal.SIG_DFL
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
