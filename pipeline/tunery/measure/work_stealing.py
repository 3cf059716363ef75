"""Work stealing on the device that gives: the part of a job that has not begun, of which an idle one may take half."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

# A split costs another reference and a final, so a job is split only if it has run, and will run, this long.
SPLIT_AFTER_S = 3.0


def is_worth_splitting(spent_s: float, expected_s: float) -> bool:
    return min(spent_s, expected_s) >= SPLIT_AFTER_S


class StealableQueue(Generic[Item]):
    """One thread works through it from the front, while another may steal items from the back."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._waiting = deque(items)
        self._begun_count = 0
        self._created_at = time.monotonic()
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._lock:
                if not self._waiting:
                    return
                item = self._waiting.popleft()
                self._begun_count += 1
            yield item

    def waiting(self) -> list[Item]:
        with self._lock:
            return list(self._waiting)

    def put_back(self, item: Item) -> None:
        """Return the item that was taken last."""
        with self._lock:
            self._waiting.appendleft(item)
            self._begun_count -= 1

    def steal_half(self) -> list[Item]:
        """Remove and return the later half, or nothing if a split would not pay."""
        with self._lock:
            if self._begun_count == 0:
                return []
            spent_s = time.monotonic() - self._created_at
            expected_s = spent_s / self._begun_count * len(self._waiting)
            if not is_worth_splitting(spent_s, expected_s):
                return []
            count = math.ceil(len(self._waiting) / 2)
            stolen = [self._waiting.pop() for _ in range(count)]
            stolen.reverse()
            return stolen
