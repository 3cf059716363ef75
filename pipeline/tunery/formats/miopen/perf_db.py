"""A perf-db that is edited entry by entry, while all else in it stays as it was written."""

from collections.abc import Iterator

from tunery.formats.miopen import sqlite
from tunery.formats.miopen.records import split_lines
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


def _solver_of(item: str) -> str | None:
    """None for an item that MIOpen skips."""
    solver, colon, _ = item.partition(":")
    return solver if colon else None


class PerfDb:
    """Records as lists of `SOLVER:PARAMETERS` items. Neither keys nor items have to be understood."""

    def __init__(self) -> None:
        self._items: dict[str, list[str]] = {}

    def add_file(self, file: Source, diagnostics: Diagnostics) -> None:
        """Its entries replace those of earlier files, solver by solver."""
        if sqlite.is_sqlite(file):
            for record in sqlite.read_sqlite_perf_db(file, diagnostics):
                self._add_record(record.key, [f"{solver}:{params}" for solver, params in record.params.items()])
        else:
            for _, key, items in split_lines(file, diagnostics):
                self._add_record(key, items.split(";"))

    def _add_record(self, key: str, items: list[str]) -> None:
        earlier = self._items.get(key, [])
        solvers = set(map(_solver_of, items)) - {None}
        kept = [item for item in earlier if _solver_of(item) not in solvers and item not in items]
        self._items[key] = kept + items

    def keys(self) -> list[str]:
        """Those that have an item, in order."""
        return sorted(key for key, items in self._items.items() if items)

    def params(self, key: str) -> dict[str, str]:
        """What MIOpen loads for a key, by solver. Of a repeated solver it takes the first."""
        loaded: dict[str, str] = {}
        for item in self._items.get(key, []):
            solver, colon, values = item.partition(":")
            if colon:
                loaded.setdefault(solver, values)
        return loaded

    def unread_items(self, key: str) -> int:
        """How many of a record's items MIOpen skips."""
        return len(list(filter(None, self._items[key]))) - len(self.params(key))

    def set(self, key: str, solver: str, params: str) -> None:
        items = self._items.setdefault(key, [])
        solvers = list(map(_solver_of, items))
        if solver in solvers:
            items[solvers.index(solver)] = f"{solver}:{params}"
        else:
            self._items[key] = [*filter(None, items), f"{solver}:{params}"]

    def remove(self, key: str, solver: str) -> None:
        self._items[key] = [item for item in self._items.get(key, []) if item and _solver_of(item) != solver]

    def lines(self, keys: list[str]) -> Iterator[str]:
        return (f"{key}={';'.join(self._items[key])}" for key in keys)
