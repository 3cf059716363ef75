"""Counting a process's calls of a library, in files that are whole however the process ends.

NAME.calls has a line of JSON for each distinct call. NAME.counts has their counts, as 64-bit numbers in the same order.
"""

import json
import mmap
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

CALLS_SUFFIX = ".calls"
COUNTS_SUFFIX = ".counts"
MAX_DISTINCT_CALLS = 1 << 18


def counted_lines(folder: Path) -> Iterator[tuple[str, int]]:
    """Each distinct call of each process so far, with its count."""
    for path in sorted(folder.glob(f"*{CALLS_SUFFIX}")):
        *lines, _ = path.read_text().split("\n")  # the last may be unfinished
        with path.with_suffix(COUNTS_SUFFIX).open("rb") as file:
            counts = memoryview(file.read(8 * len(lines))).cast("Q")
        yield from zip(lines, counts)  # noqa: B905 (for Python 3.9)


class CallCounter:
    """It makes its files at the first call, and new ones in a forked process."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._path = self._folder / uuid.uuid4().hex
        self._numbers: dict[Any, int] = {}
        self._counts: Any = None
        self._has_stopped = False
        self._lock = threading.Lock()

    def count(self, key: Any, describe: Callable[[], Any]) -> None:
        """`describe` is called if the key is new."""
        with self._lock:
            if key not in self._numbers and not self._has_stopped:
                try:
                    self._add(key, json.dumps(describe()))
                except (OSError, OverflowError) as error:  # the application must run all the same
                    self._has_stopped = True
                    print(f"tunery: new calls are no longer captured here: {error}", file=sys.stderr)
            if key in self._numbers:
                self._counts[self._numbers[key]] += 1

    def _add(self, key: Any, line: str) -> None:
        if len(self._numbers) == MAX_DISTINCT_CALLS:
            raise OverflowError(f"there are over {MAX_DISTINCT_CALLS} distinct ones")
        if self._counts is None:
            with self._path.with_suffix(COUNTS_SUFFIX).open("w+b") as file:
                file.truncate(8 * MAX_DISTINCT_CALLS)
                self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        with self._path.with_suffix(CALLS_SUFFIX).open("a") as lines:
            lines.write(line + "\n")
        self._numbers[key] = len(self._numbers)
