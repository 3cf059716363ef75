"""The readers of MIOpen's files: find-dbs, perf-dbs, the output of MITuna's Fin, and logs."""

from collections.abc import Iterable, Iterator

from tunery.consumers import FileWinner, Reader
from tunery.formats.miopen.databases import database_kind, read_any_perf_db
from tunery.formats.miopen.logs import read_log
from tunery.formats.miopen.recognising import holds_commands, looks_like_log
from tunery.formats.miopen.records import read_find_db
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


def _problems_of(shapes: Iterable[Conv | BatchNorm | None], diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    for shape in shapes:
        if shape:
            yield shape.problem(), 0  # a database says nothing about calls
        else:
            # The codec has named the key that it does not understand. An import carries such a record, but as a
            # problem it is lost, so strict reading must refuse it.
            diagnostics.damaged_lines += 1


class FindDbReader(Reader):
    """Reads system and user find-dbs, in the current and the legacy form."""

    title = "a MIOpen find-db"
    holds_results = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return database_kind(file, head) == "find-db"

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        shapes = (record.conv for record in read_find_db(file, diagnostics))
        return _problems_of(shapes, diagnostics)

    def winners(self, file: Source, diagnostics: Diagnostics) -> Iterator[FileWinner]:
        for record in read_find_db(file, diagnostics):
            valid = [entry for entry in record.entries if entry.valid]
            if valid:
                fastest = min(valid, key=lambda entry: entry.time_ms)
                yield FileWinner(record.key, fastest.solver, time_ms=fastest.time_ms)


class PerfDbReader(Reader):
    """Reads perf-dbs, as text or as SQLite."""

    title = "a MIOpen perf-db"
    holds_results = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return database_kind(file, head) == "perf-db"

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        shapes = (record.shape for record in read_any_perf_db(file, diagnostics))
        return _problems_of(shapes, diagnostics)

    def winners(self, file: Source, diagnostics: Diagnostics) -> Iterator[FileWinner]:
        for record in read_any_perf_db(file, diagnostics):
            for solver, params in record.params.items():
                yield FileWinner(f"{record.key} {solver}", solver, params)


class FinReader(Reader):
    """Reads the JSON that Fin, the program which runs MITuna's jobs, writes."""

    title = "Fin output"
    holds_results = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return database_kind(file, head) == "fin"

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        from tunery.formats.miopen.fin import read_fin  # pydantic is slow to import

        shapes = (job.record.conv for job in read_fin(file, diagnostics))
        return _problems_of(shapes, diagnostics)


class LogReader(Reader):
    """Reads MIOpenDriver's commands wherever they stand: in an application's log, a script or a list."""

    title = "MIOpenDriver lines (MIOPEN_ENABLE_LOGGING_CMD=1 logs them)"
    is_log = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return looks_like_log(head) or holds_commands(file)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        return read_log(file, diagnostics)


READERS = (LogReader(), FindDbReader(), PerfDbReader(), FinReader())
