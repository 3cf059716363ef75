"""The part of a job that has not been begun, of which an idle device may take half."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

# A part costs another reference and a final, so a job is split only if it has run, and will run, this long.
SPLIT_AFTER_S = 3.0


class Untried(Generic[Item]):
    """One thread works through it, while another gives items away."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._left, self._lock = deque(items), threading.Lock()
        self._begun, self._since = 0, time.monotonic()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._lock:
                if not self._left:
                    return
                item = self._left.popleft()
                self._begun += 1
            yield item

    def give_away(self) -> list[Item]:
        """The later half, or nothing if the rest will soon be done."""
        with self._lock:
            spent_s = time.monotonic() - self._since
            if not self._begun or min(spent_s, spent_s / self._begun * len(self._left)) < SPLIT_AFTER_S:
                return []
            return [self._left.pop() for _ in range(math.ceil(len(self._left) / 2))][::-1]
