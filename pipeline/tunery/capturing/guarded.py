"""Keeping a consumer's bugs away from the application, and from what the other consumers collect."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from tunery.consumers import Captured, Collector, StreamFilter
from tunery.support.diagnostics import Diagnostics
from tunery.support.plugins import passed_over_if_broken

Answer = TypeVar("Answer")


class _Guard:
    """Calls a plug-in until it fails once."""

    def __init__(self, consumer: str) -> None:
        self._consumer = consumer
        self._has_failed = False

    def call(self, step: Callable[[], Answer], *, otherwise: Answer) -> Answer:
        if not self._has_failed:
            with passed_over_if_broken(f"the collector of the consumer {self._consumer}"):
                return step()
        self._has_failed = True
        return otherwise


class _GuardedFilter:
    """After a failure the stream passes as it is, since an application blocks when its output is not read."""

    def __init__(self, stream_filter: StreamFilter, guard: _Guard) -> None:
        self._filter = stream_filter
        self._guard = guard

    def feed(self, data: bytes, *, more: bool) -> bytes:
        return self._guard.call(partial(self._filter.feed, data, more=more), otherwise=data)

    def flush(self, *, final: bool) -> bytes:
        return self._guard.call(partial(self._filter.flush, final=final), otherwise=b"")


class GuardedCollector:
    """A collector that is named in a warning when it fails, and is left out from then on."""

    def __init__(self, consumer: str, collector: Collector) -> None:
        self._collector = collector
        self._guard = _Guard(consumer)
        self.passes_calls_to = collector.passes_calls_to
        self.logs_to_stderr_from = collector.logs_to_stderr_from

    def variables(self) -> Mapping[str, str]:
        return self._guard.call(self._collector.variables, otherwise={})

    def python_code(self) -> str | None:
        return self._guard.call(self._collector.python_code, otherwise=None)

    def application_facts(self) -> Mapping[str, str]:
        return self._guard.call(self._collector.application_facts, otherwise={})

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        return self._guard.call(partial(self._collector.entries, diagnostics), otherwise=())

    def new_filter(self, *, is_file: bool) -> StreamFilter | None:
        stream_filter = self._guard.call(partial(self._collector.new_filter, is_file=is_file), otherwise=None)
        return None if stream_filter is None else _GuardedFilter(stream_filter, self._guard)

    def poll(self, *, final: bool) -> None:
        self._guard.call(partial(self._collector.poll, final=final), otherwise=None)
