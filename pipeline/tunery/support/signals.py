"""Ending on SIGTERM as on Ctrl-C: through every `finally`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def exit_once(number: int, _: object) -> None:
    """A signal handler. Schedulers and `timeout` send a signal twice, and the second must not break the cleaning up."""
    signal.signal(number, lambda *_: None)
    sys.exit(128 + number)


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Ray's own handler aborts and Prefect's is not seen inside Ray's calls, so neither would clean up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, exit_once)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
