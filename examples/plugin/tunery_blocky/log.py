"""Blocky's log: counting the calls of a running application."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from tunery.consumers import Captured, Collector, Diagnostics, LineWatcher
from tunery_blocky.shapes import problem_of

_CALL = re.compile(rb"blocky: matmul ([1-9][0-9]*x[1-9][0-9]*x[1-9][0-9]*) ")


def _count_calls(calls: Counter[bytes], lines: bytes) -> None:
    calls.update(_CALL.findall(lines))


class BlockyCollector(Collector):
    """Turns Blocky's log on, and watches the application's output for it."""

    def __init__(self) -> None:
        # One for each stream, because each stream has a thread of its own.
        self._counters: list[Counter[bytes]] = []

    def variables(self) -> Mapping[str, str]:
        return {"BLOCKY_LOG": "1"}

    def new_filter(self, *, is_file: bool) -> LineWatcher:
        calls: Counter[bytes] = Counter()
        self._counters.append(calls)
        return LineWatcher(partial(_count_calls, calls))

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        total: Counter[bytes] = Counter()
        for calls in self._counters:
            total.update(calls.copy())
        entries = []
        for shape, count in total.items():
            text = shape.decode()
            entries.append(Captured(calls=count, command=f"matmul {text}", problem=problem_of(text)))
        return entries
