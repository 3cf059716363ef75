"""Tying a process's life to its parent's."""

import ctypes
import signal

_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>


def die_with_parent() -> None:
    """Have Linux kill this process when the thread that started it ends, even if this process is hanging."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
