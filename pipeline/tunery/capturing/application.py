"""Running a user's application as if nothing stood between it and the shell, while its output is read."""

import os
import re
import select
import signal
import subprocess
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import Protocol

from tunery.errors import InputError
from tunery.support.files import StrPath

_STDOUT = 1
_STDERR = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED_SIGNALS = (*_STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
_READ_BYTES = 1 << 16
# A stream that has been silent this long counts as quiet.
_QUIET_S = 0.1
# A scheduler signals a job's processes one by one, so the application may get a signal this much later than we do.
_SIGNAL_SPREAD_S = 0.05
# How long the application's helpers, such as Python's resource tracker, are given to end after it.
_LINGER_S = 1.0
# After that time, this many reads are still made. They empty the stream however slowly our own output is taken, and
# their limit keeps a process that was left running from holding us for ever.
_LAST_READS = 64


class Filter(Protocol):
    """Reads one stream of the application's output, and decides what the user sees of it."""

    def feed(self, data: bytes, *, more: bool) -> bytes:
        """Take the next bytes, and return those to pass on. `more` says that further bytes are waiting."""

    def flush(self, *, final: bool) -> bytes:
        """Return what was held back. It is called when the stream has gone quiet and, with `final`, when it ends."""


class FilterChain:
    """Passes a stream through several filters in turn."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        self._filters = filters

    def feed(self, data: bytes, *, more: bool) -> bytes:
        for stream_filter in self._filters:
            data = stream_filter.feed(data, more=more)
        return data

    def flush(self, *, final: bool) -> bytes:
        data = b""
        for stream_filter in self._filters:
            if data:
                data = stream_filter.feed(data, more=False)
            data += stream_filter.flush(final=final)
        return data


def command_words(command: Sequence[StrPath]) -> list[str]:
    """Raises InputError unless it is a list of words."""
    if isinstance(command, str) or not command:
        raise InputError("expected the command as a list of words, such as ['python', 'train.py']")
    return [os.fspath(word) for word in command]


class _Relay(threading.Thread):
    """Carries one stream of the application through a filter to one of ours.

    If ours is a terminal, the application is given a pseudo-terminal, so that it behaves as it would without us.
    """

    def __init__(self, target: int, output_filter: Filter) -> None:
        super().__init__(daemon=True)
        self._target = target
        self._filter = output_filter
        self._is_terminal = os.isatty(target)
        # The application writes to `inlet`, and we read from `_outlet`.
        self._outlet, self.inlet = os.openpty() if self._is_terminal else os.pipe()
        self.application_ended_at: float | None = None
        self.outlived = False
        """Whether some process still held the stream open well after the application had ended."""
        if self._is_terminal:
            tty.setraw(self.inlet)  # the real terminal translates line ends, and that must not be done twice
            self.resize()

    def resize(self) -> None:
        """Give the pseudo-terminal the size of the real one."""
        if self._is_terminal:
            with suppress(termios.error):
                termios.tcsetwinsize(self._outlet, termios.tcgetwinsize(self._target))

    def _can_read(self, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self._outlet, select.POLLIN)
        return bool(poll.poll(1000 * timeout_s))

    def _read(self) -> bytes:
        """The next bytes, or none at the end of the stream."""
        try:
            return os.read(self._outlet, _READ_BYTES)
        except OSError:  # a pseudo-terminal ends with an error
            return b""

    def _write(self, data: bytes) -> None:
        while data:
            try:
                written = os.write(self._target, data)
            except BlockingIOError:
                select.select([], [self._target], [])
            else:
                data = data[written:]

    def _is_overdue(self) -> bool:
        """Whether the application ended so long ago that the stream should have ended too."""
        if self.application_ended_at is None:
            return False
        return time.monotonic() > self.application_ended_at + _LINGER_S

    def _carry(self) -> None:
        """Pass the stream on until it ends, or until it is found to have outlived the application."""
        overdue_reads = 0
        while True:
            overdue = self._is_overdue()
            if overdue:
                overdue_reads += 1
            if overdue_reads < _LAST_READS and self._can_read(_QUIET_S):
                data = self._read()
                if not data:
                    return
                self._write(self._filter.feed(data, more=self._can_read(0)))
            elif overdue:
                self.outlived = True
                return
            else:
                self._write(self._filter.flush(final=False))

    def run(self) -> None:
        # A write fails if our own reader has gone. Closing the stream then tells the application so.
        with suppress(OSError):
            self._carry()
            self._write(self._filter.flush(final=True))
            if self.outlived:
                # Processes that were left running would die of a broken pipe, so `cat` takes over from us.
                subprocess.Popen(["cat"], stdin=self._outlet, stdout=self._target, stderr=subprocess.DEVNULL)
        os.close(self._outlet)


class _GroupSignalWitness:
    """Tells a signal that was sent to our whole process group, such as Ctrl-C, from one that was sent to us alone.

    The first kind has reached the application already, and must not be sent to it a second time. The witness is an idle
    process in our group that blocks these signals, so those that it was sent can be read from its pending ones.
    """

    def __init__(self) -> None:
        self._process = self._start_process()

    @staticmethod
    def _start_process() -> subprocess.Popen[bytes]:
        # The new process inherits the blocked signals.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
        try:
            return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def take_signals(self) -> set[int]:
        """The signals that the group has had since the last call."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        pending_bits = int(re.findall(r"ShdPnd:\s*(\w+)", status)[0], 16)
        if pending_bits:  # they cannot be cleared from outside, so a new process takes over
            self.close()
            self._process = self._start_process()
        return {number for number in _FORWARDED_SIGNALS if pending_bits & (1 << (number - 1))}

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class Application(ExitStack):
    """A user's program, run as our child. Enter it in a `with` block, call `start`, and call `wait` until it has ended.

    From `start` to the end of the block, a signal such as SIGTERM is forwarded to the application and does not end us.
    So what the application leaves behind can be saved without interruption. `make_filter` is called once for each
    stream of output.
    """

    def __init__(self, make_filter: Callable[[], Filter]) -> None:
        super().__init__()
        self._make_filter = make_filter
        self._relays: list[_Relay] = []
        self._signals_to_forward: list[int] = []
        self._told_to_stop = False
        self._witness: _GroupSignalWitness | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        """The application's process id, or 0 before it has started."""
        if self._process is None:
            return 0
        return self._process.pid

    @property
    def outlived(self) -> bool:
        """Whether it left processes behind that still hold its output."""
        return any(relay.outlived for relay in self._relays)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGWINCH:
            for relay in self._relays:
                if relay.is_alive():
                    relay.resize()
            return
        self._signals_to_forward.append(number)
        if number in _STOP_SIGNALS:
            self._told_to_stop = True

    def _take_over_signals(self) -> None:
        if threading.current_thread() is not threading.main_thread():  # no other thread may set a handler
            return
        for number in (*_FORWARDED_SIGNALS, signal.SIGWINCH):
            # What nohup ignores stays ignored. None stands for a native handler, which Python could not put back.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous_handler = signal.signal(number, self._on_signal)
                self.callback(signal.signal, number, previous_handler)

    def _start_relays(self) -> tuple[_Relay, _Relay]:
        """Returns the relays of stdout and of stderr."""
        sys.stdout.flush()
        sys.stderr.flush()
        if os.path.sameopenfile(_STDOUT, _STDERR):
            # Two streams to one place share a relay, which keeps their output in order.
            stdout = stderr = _Relay(_STDERR, self._make_filter())
            self._relays = [stderr]
        else:
            stdout = _Relay(_STDOUT, self._make_filter())
            stderr = _Relay(_STDERR, self._make_filter())
            self._relays = [stdout, stderr]
        for relay in self._relays:
            relay.start()
        return stdout, stderr

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        """Run the command with these variables added to our environment. Raises InputError if it cannot be run."""
        self._take_over_signals()
        self._witness = _GroupSignalWitness()
        self.callback(self._witness.close)
        stdout, stderr = self._start_relays()
        try:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                stdout=stdout.inlet,
                stderr=stderr.inlet,
                close_fds=False,  # MPI launchers and shells hand descriptors down
            )
        except OSError as error:
            raise InputError(f"{command[0]}: cannot be run: {error.strerror}") from None
        finally:
            for relay in self._relays:
                os.close(relay.inlet)
        self.callback(self._process.terminate)  # a no-op, unless an error of ours ends the block

    def _forward_signals(self, process: subprocess.Popen[bytes], witness: _GroupSignalWitness) -> None:
        """Send the application those of our signals that it has not had itself."""
        time.sleep(_SIGNAL_SPREAD_S)
        received = self._signals_to_forward
        self._signals_to_forward = []
        sent_to_group = witness.take_signals()
        for number in received:
            if number in sent_to_group and os.getpgid(process.pid) == os.getpgrp():
                continue
            process.send_signal(number)
            if process.returncode is not None:
                return

    def _wait_for_output(self) -> None:
        ended_at = time.monotonic()
        for relay in self._relays:
            relay.application_ended_at = ended_at
        for relay in self._relays:
            while relay.is_alive():
                # Once we are told to stop, we do not wait for ever on a reader that takes nothing.
                if self._told_to_stop and time.monotonic() > ended_at + 2 * _LINGER_S:
                    return
                relay.join(_QUIET_S)

    def wait(self, timeout_s: float) -> int | None:
        """Wait for the application to end, and forward any signals. Returns None if it is still running.

        Otherwise its remaining output is passed on first. The result is then its exit status, or minus the number of
        the signal that ended it.
        """
        if self._process is None or self._witness is None:
            raise RuntimeError("the application has not been started")
        try:
            status = self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            if self._signals_to_forward:
                self._forward_signals(self._process, self._witness)
            return None
        self._wait_for_output()
        return status
