"""The collectors of all consumers, at work on one application."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tunery.capturing.application import FilterChain
from tunery.capturing.guarded import GuardedCollector
from tunery.capturing.pytorch import TITLE, PytorchCollector
from tunery.capturing.redirected_logs import RedirectedLogs
from tunery.consumers import Application, Captured, StreamFilter
from tunery.consumers.registry import consumer_named, installed_consumers, notation
from tunery.errors import log
from tunery.formats.pytorch import PYTORCH
from tunery.hooks.python_hook import hook_variables
from tunery.support.diagnostics import Diagnostics
from tunery.support.plugins import passed_over_if_broken


def with_library(entry: Captured) -> Captured:
    """The entry, with its consumer's title."""
    return replace(entry, library=TITLE if entry.consumer == PYTORCH else consumer_named(entry.consumer).title)


def _counted_ids(by_consumer: Mapping[str, Sequence[Captured]], consumers: Sequence[str]) -> set[str]:
    """The problems whose calls these consumers have counted."""
    counted: set[str] = set()
    for consumer in consumers:
        counted.update(entry.problem.id for entry in by_consumer.get(consumer, ()) if entry.problem and entry.calls)
    return counted


def _without_known_outlines(entries: Sequence[Captured]) -> list[Captured]:
    """See `Captured.outline_in`."""
    whole = [entry.problem for entry in entries if entry.problem and not entry.outline_in]
    names = {entry.outline_in for entry in entries if entry.outline_in}
    known_keys = {name: set(map(notation(name).write, whole)) - {None} for name in names}

    def is_known(entry: Captured) -> bool:
        if entry.outline_in is None or entry.problem is None:
            return False
        return notation(entry.outline_in).write(entry.problem) in known_keys[entry.outline_in]

    return [entry for entry in entries if not is_known(entry)]


class Collection:
    """Gathers the calls that one application makes to every library that has a collector."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._collectors: dict[str, GuardedCollector] = {}
        for name, consumer in installed_consumers().items():
            folder = scratch / "collectors" / name
            folder.mkdir(parents=True)
            with passed_over_if_broken(f"the consumer {name}"):
                collector = consumer.collector(folder)
                if collector:
                    self._collectors[name] = GuardedCollector(name, collector)
        (scratch / PYTORCH).mkdir()
        self._collectors[PYTORCH] = GuardedCollector(PYTORCH, PytorchCollector(scratch / PYTORCH))
        libraries = [collector.logs_to_stderr_from for collector in self._collectors.values()]
        self._redirected = RedirectedLogs(partial(self.new_filter, is_file=True), [name for name in libraries if name])

    def variables(self) -> dict[str, str]:
        """Those that make the libraries tell of their calls."""
        codes = [collector.python_code() for collector in self._collectors.values()]
        variables = hook_variables(self._scratch / "python", [code for code in codes if code])
        for collector in self._collectors.values():
            variables.update(collector.variables())
        return variables

    def new_filter(self, *, is_file: bool = False) -> StreamFilter:
        filters = [collector.new_filter(is_file=is_file) for collector in self._collectors.values()]
        return FilterChain([stream_filter for stream_filter in filters if stream_filter is not None])

    def poll(self, pid: int) -> None:
        """Take what the running application has written to files."""
        self._redirected.discover(pid)
        self._redirected.read()
        for collector in self._collectors.values():
            collector.poll(final=False)

    def finish(self) -> None:
        """Take the rest, once the application has ended."""
        self._redirected.read()
        for collector in self._collectors.values():
            collector.poll(final=True)

    def entries(self, diagnostics: Diagnostics | None = None) -> list[Captured]:
        """The most called first. Faults are reported only with `diagnostics`."""
        by_consumer = {name: collector.entries(diagnostics) for name, collector in self._collectors.items()}
        entries = []
        for name, collector in self._collectors.items():
            counted = _counted_ids(by_consumer, collector.passes_calls_to)
            for entry in by_consumer[name]:
                is_counted = entry.problem is not None and entry.problem.id in counted
                calls = 0 if is_counted else entry.calls
                entries.append(with_library(replace(entry, calls=calls, consumer=name)))
        return sorted(_without_known_outlines(entries), key=lambda entry: (-entry.calls, entry.line))

    def applications(self) -> list[Application]:
        found = [Application(name, collector.application_facts()) for name, collector in self._collectors.items()]
        return [application for application in found if application.facts]

    def warn_of_silenced(self) -> None:
        for name, collector in self._collectors.items():
            silenced = self._redirected.silenced.get(collector.logs_to_stderr_from or "")
            if silenced:
                message = "%d processes with %s sent stderr to /dev/null, so their calls are missing"
                log.warning(message, len(silenced), consumer_named(name).title)

    def close(self) -> None:
        self._redirected.close()
