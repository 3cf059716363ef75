"""Timing launches on a GPU without the host's overhead. A kernel holds the stream while the host queues them."""

import struct
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from tunery.runtime import Launch, OneLaunch, Repeated
from tunery_kernels.gpu.own_kernels import OwnKernels

_MIN_HOLD_S = 5e-5
_MAX_HOLD_S = 0.02
_HOLD_MARGIN = 1.5  # times as long as the queueing is expected to take
_HOLD_TRIES = 3
_USUAL_QUEUEING_S = 3e-5
_FIRST_QUEUEING_S = 1e-4
_MAX_KNOWN_LAUNCHES = 10_000
# No GPU reads its clock and goes round a loop faster than this. It bounds the loops of kernels that wait.
MIN_ROUND_S = 2e-9
# A hold that ended too early does no harm if queueing took less than this share of the measured time.
_NEGLIGIBLE_QUEUEING = 0.002
# Launches that are already queued are trusted to hold the stream for this share of their expected time.
_TRUSTED_SHARE = 0.8


class _Queued(NamedTuple):
    """Launches between two events."""

    events: tuple[Any, Any]
    queueing_s: float
    was_held: bool
    """The device began only after the host had queued them all."""


class Stopwatch:
    """Times launches by the device's events."""

    def __init__(self, kernels: OwnKernels) -> None:
        self._kernels = kernels
        self._driver = kernels.driver
        self._events: list[tuple[Any, Any]] = []
        self._queueing_s: dict[int, float] = {}
        """By a launch's id, the host's time to queue it, as last seen. It is only a guess, so ids may be reused."""

    def time_once(self, launch: Launch) -> OneLaunch:
        self._hold(_MIN_HOLD_S + _HOLD_MARGIN * _FIRST_QUEUEING_S)
        queued = self._queue(launch, 1)
        if not queued.was_held:
            del self._queueing_s[id(launch)]  # it may have been loading code
        time_ms = self._driver.elapsed_ms(*queued.events)
        return OneLaunch(time_ms, host_ms=0.0 if queued.was_held else 1e3 * queued.queueing_s)

    def time_ms(self, launch: Launch, repeats: int) -> float:
        for _ in range(_HOLD_TRIES):
            self._hold(self._hold_s_for(launch, repeats))
            queued = self._queue(launch, repeats)
            elapsed_ms = self._driver.elapsed_ms(*queued.events)
            if _stands(queued, elapsed_ms):
                break
        return elapsed_ms / repeats

    def times_ms(self, samples: Sequence[Repeated]) -> list[float]:
        """The host queues each while the device runs the one before, which stands in for some or all of a hold."""
        all_queued = []
        busy_until = 0.0
        for number, sample in enumerate(samples):
            now = time.perf_counter()
            busy_until = max(busy_until, now)
            needed_until = now + self._hold_s_for(sample.launch, sample.repeats)
            if needed_until > busy_until:
                self._hold(needed_until - busy_until)
                busy_until = needed_until
            all_queued.append(self._queue(sample.launch, sample.repeats, number))
            busy_until += _TRUSTED_SHARE * sample.repeats * sample.expected_ms / 1e3

        all_elapsed_ms = [self._driver.elapsed_ms(*queued.events) for queued in all_queued]
        times_ms = []
        for sample, queued, elapsed_ms in zip(samples, all_queued, all_elapsed_ms, strict=True):
            if _stands(queued, elapsed_ms):
                times_ms.append(elapsed_ms / sample.repeats)
            else:
                times_ms.append(self.time_ms(sample.launch, sample.repeats))
        return times_ms

    def _hold_s_for(self, launch: Launch, repeats: int) -> float:
        expected_s = repeats * self._queueing_s.get(id(launch), _USUAL_QUEUEING_S)
        return min(_MAX_HOLD_S, _MIN_HOLD_S + _HOLD_MARGIN * expected_s)

    def _hold(self, hold_s: float) -> None:
        """Queue a kernel that does nothing for that long."""
        packed = struct.pack("2q", int(hold_s * self._driver.hold_clock_hz), int(hold_s / MIN_ROUND_S))
        launch = self._driver.launcher(self._kernels.function("hold"), (1, 1, 1), (1, 1, 1), packed)
        launch()

    def _queue(self, launch: Launch, repeats: int, number: int = 0) -> _Queued:
        """`number` says which pair of events to use."""
        driver = self._driver
        if number == len(self._events):
            self._events.append((driver.new_event(), driver.new_event()))
        start, stop = self._events[number]
        began = time.perf_counter()
        driver.record(start)
        for _ in range(repeats):
            launch()
        driver.record(stop)
        was_held = not driver.has_happened(start)
        queueing_s = time.perf_counter() - began

        if len(self._queueing_s) > _MAX_KNOWN_LAUNCHES:
            self._queueing_s.clear()
        self._queueing_s[id(launch)] = queueing_s / repeats
        return _Queued((start, stop), queueing_s, was_held)


def _stands(queued: _Queued, elapsed_ms: float) -> bool:
    """Whether timing the launches again could give no better result."""
    is_negligible = 1e3 * queued.queueing_s < _NEGLIGIBLE_QUEUEING * elapsed_ms
    # Some plans launch a kernel for each channel. No hold is long enough, and the host's time is their own.
    return queued.was_held or is_negligible or queued.queueing_s > _MAX_HOLD_S
