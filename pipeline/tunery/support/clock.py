"""The time of day, as stores and releases record it."""

import threading
import time
from datetime import UTC, datetime, timedelta

# The smallest difference between two times that a store can hold.
TICK = timedelta(microseconds=1)


def now() -> datetime:
    """The time in UTC. It carries no time zone, like all times in a store."""
    return datetime.now(UTC).replace(tzinfo=None)


class Clock:
    """Gives times that only ever rise, whatever is done to the wall clock. Threads may share one.

    It shows the wall clock's time if that is later than all it has shown. Otherwise it goes on from its last reading,
    at the pace of the monotonic clock.
    """

    def __init__(self, after: datetime | None = None) -> None:
        """Every reading is later than `after`."""
        self._latest = after or datetime.min
        self._read_at_s = time.monotonic()
        self._lock = threading.Lock()

    def now(self) -> datetime:
        """A time that is later than every earlier reading."""
        with self._lock:
            wall_time = now()
            read_at_s = time.monotonic()
            if wall_time > self._latest:
                self._latest = wall_time
            else:
                elapsed = timedelta(seconds=read_at_s - self._read_at_s)
                self._latest += max(elapsed, TICK)
            self._read_at_s = read_at_s
            return self._latest

    def lead_s(self) -> float:
        """How far this clock is ahead of the wall clock."""
        return max(0.0, (self.now() - now()).total_seconds())
