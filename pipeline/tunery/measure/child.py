"""The supervisor's handle on a child process: requests with a deadline, and death as a typed failure."""

import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import TypeVar, TypeVarTuple, cast

from tunery.measure.agent import Agent
from tunery.providers import CandidateError, Setup, Status

# For imports and a GPU context on a busy machine. That time does not count against the first candidate's deadline.
START_S = 120.0
# How much of a dead child's output goes into the failure's message.
_LOG_TAIL_BYTES = 600
_POLL_SLICE_S = 0.5
# How long a child that has closed its connection may take to exit.
_EXIT_S = 5
# A killed process that is stuck in a driver may take long to go.
_KILL_S = 30

Variables = Mapping[str, str]
"""Environment variables of a child process."""

Arguments = TypeVarTuple("Arguments")
Reply = TypeVar("Reply")


class Killed(CandidateError):
    """Something outside ended the child, such as Linux when memory runs out. That may be no candidate's fault."""


def retry_if_killed(step: Callable[[], Reply]) -> Reply:
    """Take a step, and take it once more if its child was killed from outside. The step must replace a dead child."""
    try:
        return step()
    except Killed:
        return step()


class Child:
    """A process that runs an `Agent` for one provider. One thread at a time may ask it things."""

    def __init__(self, provider: str, setup: Setup, variables: Variables, transcript: Path | None = None) -> None:
        """`variables` are its whole environment. Its output is added to the file `transcript`."""
        self._transcript = transcript
        self._connection, childs_end = Pipe()
        self._log = tempfile.TemporaryFile(dir=setup.scratch, buffering=0)  # noqa: SIM115
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", Agent.__module__, str(childs_end.fileno())],
                env=variables,
                pass_fds=[childs_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # so that compilers it starts die with it, and Ctrl-C is ours to handle
            )
        self._connection.send((provider, setup))
        self._awaited_start = False
        self.alive = True
        self.kernels_loaded = 0
        """How many candidates have been prepared in it. Any of them may have corrupted the process."""

    def ask(self, method: Callable[[Agent, *Arguments], Reply], *arguments: *Arguments, timeout_s: float) -> Reply:
        """Run a method of the child's agent, as in `child.ask(Agent.default, problem, timeout_s=60)`.

        Raises CandidateError, or a TuneryError that the method raised. After a crash or a timeout the child is gone.
        """
        if not self._awaited_start:
            self._awaited_start = True
            self.close_problem(timeout_s=START_S)  # there is nothing to close, so this only waits for the start
        reply = self._exchange(method.__name__, arguments, timeout_s)
        if isinstance(reply, CandidateError) and reply.status is Status.CRASH:
            self.kill()  # the process lives, but its GPU context is unusable
        if isinstance(reply, Exception):
            raise reply
        return cast(Reply, reply)

    def close_problem(self, *, timeout_s: float) -> None:
        """Free the open problem, and empty the log: a library that logs each launch would fill the disk."""
        if self.alive:
            try:
                self._transcribe()
                self._log.truncate(0)
                os.lseek(self._log.fileno(), 0, os.SEEK_SET)  # the child shares this position
            except OSError:
                raise self._reap() from None
        self.ask(Agent.close, timeout_s=timeout_s)

    def _exchange(self, method_name: str, arguments: tuple[object, ...], timeout_s: float) -> object:
        timeout_s = min(timeout_s, sys.maxsize)  # it may be infinite
        try:
            self._connection.send((method_name, arguments))
            if not self._replies_within(timeout_s):
                self.kill()
                raise CandidateError(Status.TIMEOUT, f"no answer to {method_name!r} within {timeout_s:.3g} s")
            return self._connection.recv()
        except (EOFError, OSError):
            raise self._reap() from None

    def _replies_within(self, timeout_s: float) -> bool:
        """It waits in slices, so that a pause of the whole machine costs the candidate one slice at most."""
        slices = max(1, math.ceil(timeout_s / _POLL_SLICE_S))
        return any(self._connection.poll(timeout_s / slices) for _ in range(slices))

    def _reap(self) -> CandidateError:
        """Clean up after a child whose connection has broken. Returns the failure, with its last output."""
        if not self.alive:
            return CandidateError(Status.CRASH, "the child process was stopped")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        status = self._process.returncode or 0  # the negated number of a signal, if one ended the process
        last_output = self._log_tail()
        self.kill()

        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        message = f"{cause}: {last_output}".removesuffix(": ")
        if -status in (signal.SIGKILL, signal.SIGTERM):
            return Killed(Status.CRASH, message)
        return CandidateError(Status.CRASH, message)

    def _transcribe(self) -> None:
        if self._transcript is not None:
            self._log.seek(0)
            with self._transcript.open("ab") as transcript:
                shutil.copyfileobj(self._log, transcript)

    def _log_tail(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES))
        return tail.decode(errors="replace").strip()

    def send_kill(self) -> None:
        """The first half of `kill`, which does not wait."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def kill(self) -> None:
        """End the child and every process that it has started."""
        if not self.alive:
            return
        self.send_kill()
        self.alive = False
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_S)
        self._connection.close()
        self._transcribe()
        self._log.close()
