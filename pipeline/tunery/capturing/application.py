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

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_READ_BYTES = 1 << 16
_QUIET_S = 0.1
# A scheduler signals a job's processes one by one.
_SIGNAL_SPREAD_S = 0.05
# Helpers, such as Python's resource tracker, end just after the application.
_LINGER_S = 1.0


class Filter(Protocol):
    def feed(self, data: bytes, *, more: bool) -> bytes:
        """What to pass on. `more` says that further bytes are waiting."""

    def flush(self, *, final: bool) -> bytes:
        """What was held back, once the stream has gone quiet or has ended."""


class _Relay(threading.Thread):
    """Carries one stream of the application to ours. For a terminal it is a terminal too."""

    def __init__(self, target: int, filter: Filter) -> None:
        super().__init__(daemon=True)
        self._target, self._filter, self._terminal = target, filter, os.isatty(target)
        self._source, self.inlet = os.openpty() if self._terminal else os.pipe()
        self.ended_at: float | None = None
        self.outlived = False
        if self._terminal:
            tty.setraw(self.inlet)  # the real terminal translates line ends
            self.resize()

    def resize(self) -> None:
        if self._terminal:
            with suppress(termios.error):
                termios.tcsetwinsize(self._source, termios.tcgetwinsize(self._target))

    def _ready(self, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        return bool(poll.poll(1000 * timeout_s))

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._target, data) :]
            except BlockingIOError:
                select.select([], [self._target], [])

    def _carry(self) -> None:
        # However slow our reader is, all that the application left in the stream is read before giving up on it.
        reads_left = 64
        while True:
            late = self.ended_at is not None and time.monotonic() > self.ended_at + _LINGER_S
            reads_left -= late
            if reads_left and self._ready(_QUIET_S):
                try:
                    data = os.read(self._source, _READ_BYTES)
                except OSError:  # a terminal's way to end
                    return
                if not data:
                    return
                self._write(self._filter.feed(data, more=self._ready(0)))
            elif late:
                self.outlived = True
                return
            else:
                self._write(self._filter.flush(final=False))

    def run(self) -> None:
        # If our reader has gone, closing the stream tells the application so.
        with suppress(OSError):
            self._carry()
            self._write(self._filter.flush(final=True))
            if self.outlived:  # processes that were left running would die of a broken pipe
                subprocess.Popen(["cat"], stdin=self._source, stdout=self._target, stderr=subprocess.DEVNULL)
        os.close(self._source)


class _Witness:
    """An idle process of our group. A signal that it has too, such as Ctrl-C, has reached the application."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # it inherits this, so signals stay pending
        try:
            self._process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def signals(self) -> set[int]:
        """Those since the last call."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        pending = int(re.findall(r"ShdPnd:\s*(\w+)", status)[0], 16)
        if pending:
            self.close()
            self._start()
        return {number for number in _PASSED_ON if pending >> (number - 1) & 1}

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class Application(ExitStack):
    """Until the block ends, signals are the application's, so that what it leaves can be saved in peace."""

    def __init__(self, make_filter: Callable[[], Filter]) -> None:
        super().__init__()
        self._make_filter = make_filter
        self._signals: list[int] = []
        self._relays: list[_Relay] = []
        self._stopped = False
        self.pid = 0

    def _handle(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGWINCH:
            for relay in filter(_Relay.is_alive, self._relays):
                relay.resize()
        else:
            self._signals.append(number)
            self._stopped |= number not in (signal.SIGUSR1, signal.SIGUSR2)

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (*_PASSED_ON, signal.SIGWINCH):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # what nohup ignores stays ignored
                    self.callback(signal.signal, number, signal.signal(number, self._handle))
        self._witness = _Witness()
        self.callback(self._witness.close)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        # Two streams to one place share a relay, which keeps their order.
        self._relays = [
            _Relay(target, self._make_filter()) for target in ([2] if os.path.sameopenfile(1, 2) else [1, 2])
        ]
        for relay in self._relays:
            relay.start()
        try:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                stdout=self._relays[0].inlet,
                stderr=self._relays[-1].inlet,
                close_fds=False,  # MPI launchers and shells hand descriptors down
            )
        except OSError as error:
            raise InputError(f"{command[0]}: cannot be run: {error.strerror}") from None
        finally:
            for relay in self._relays:
                os.close(relay.inlet)
        self.pid = self._process.pid
        self.callback(self._process.terminate)  # a no-op, unless an error of ours ends the block

    def _pass_signals_on(self) -> None:
        time.sleep(_SIGNAL_SPREAD_S)
        received, self._signals = self._signals, []
        delivered = self._witness.signals()
        for number in received:
            if number not in delivered or os.getpgid(self.pid) != os.getpgrp():
                self._process.send_signal(number)
                if self._process.returncode is not None:
                    return

    def wait(self, timeout_s: float) -> int | None:
        """The exit status, or minus the signal that ended it, once all its output is through; else None."""
        try:
            status = self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            if self._signals:
                self._pass_signals_on()
            return None
        ended_at = time.monotonic()
        for relay in self._relays:
            relay.ended_at = ended_at
        # Once told to stop, we do not wait for ever on a reader that takes nothing.
        for relay in self._relays:
            while relay.is_alive() and not (self._stopped and time.monotonic() > ended_at + 2 * _LINGER_S):
                relay.join(_QUIET_S)
        return status

    @property
    def outlived(self) -> bool:
        """Whether it left processes behind that still hold its output."""
        return any(relay.outlived for relay in self._relays)
