"""The supervisor's handle on a child process: requests with a deadline, and death as a typed failure."""

import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, TypeVar

from tunery.providers import CandidateError, Setup, Status

# Imports and a GPU context, on a busy machine. Not the first candidate's fault, so not on its deadline.
START_S = 120.0
_LOG_TAIL_BYTES = 600
_SLICE_S = 0.5

Value = TypeVar("Value")


class Killed(CandidateError):
    """Something outside ended the child, such as the kernel when memory runs out. That may be no candidate's fault."""


def sparing(step: Callable[[], Value]) -> Value:
    """Take a step again, which must then use a new child, if the first was killed."""
    try:
        return step()
    except Killed:
        return step()


class Child:
    def __init__(self, provider: str, setup: Setup, environment: Mapping[str, str]) -> None:
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile(dir=setup.scratch)  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunery.measure.agent", str(theirs.fileno())],
                env={**os.environ, **environment},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # so that compilers it starts die with it, and Ctrl-C is ours to handle
            )
        self._connection.send((provider, setup))
        self._started = False
        self.alive = True
        self.kernels_loaded = 0

    def call(self, request: str, *arguments: object, timeout_s: float) -> Any:
        """Raises CandidateError. After a crash or a timeout the child is gone."""
        if not self._started:
            self._started = True
            self.call("close", timeout_s=START_S)
        try:
            if request == "close" and self.alive:  # a library that logs each launch would fill the disk
                self._log.truncate(0)
                os.lseek(self._log.fileno(), 0, os.SEEK_SET)  # the child shares this position
            self._connection.send((request, arguments))
            # In slices, because a time for which the whole machine stood still is not the candidate's.
            timeout_s = min(timeout_s, sys.maxsize)
            slices = max(1, math.ceil(timeout_s / _SLICE_S))
            if not any(self._connection.poll(timeout_s / slices) for _ in range(slices)):
                self.kill()
                raise CandidateError(Status.TIMEOUT, f"no answer to {request!r} within {timeout_s:.3g} s")
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(reply, Exception):
            if isinstance(reply, CandidateError) and reply.status is Status.CRASH:  # a poisoned context
                self.kill()
            raise reply
        return reply

    def _death(self) -> CandidateError:
        if not self.alive:
            return CandidateError(Status.CRASH, "the child process was stopped")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES))
        self.kill()
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        kind = Killed if -code in (signal.SIGKILL, signal.SIGTERM) else CandidateError
        return kind(Status.CRASH, f"{cause}: {tail.decode(errors='replace').strip()}".removesuffix(": "))

    def kill(self) -> None:
        if not self.alive:
            return
        self.alive = False
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # a process stuck in a driver may take long to go
            self._process.wait(30)
        self._connection.close()
        self._log.close()
