"""A perf-db that is edited entry by entry, while all else in it stays as it was written."""

from collections.abc import Iterator

from tunery.formats.miopen import sqlite
from tunery.formats.miopen.records import split_lines
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


def _solver_of(item: str) -> str | None:
    """None for an item without a colon, which MIOpen skips."""
    solver, colon, _ = item.partition(":")
    return solver if colon else None


class PerfDb:
    """Records as lists of `SOLVER:PARAMETERS` items. Neither keys nor items have to be understood."""

    def __init__(self) -> None:
        self._items: dict[str, list[str]] = {}

    def add_file(self, file: Source, diagnostics: Diagnostics) -> None:
        """Add a text or SQLite perf-db. Its entries replace those of earlier files, solver by solver."""
        if sqlite.is_sqlite(file):
            for record in sqlite.read_sqlite_perf_db(file, diagnostics):
                items = [f"{solver}:{params}" for solver, params in record.params.items()]
                self._add_record(record.key, items)
        else:
            for _, key, items_text in split_lines(file, diagnostics):
                self._add_record(key, items_text.split(";"))

    def _add_record(self, key: str, items: list[str]) -> None:
        earlier = self._items.get(key, [])
        new_solvers = {_solver_of(item) for item in items} - {None}
        # An item without a solver is replaced only by its exact copy.
        kept = [item for item in earlier if _solver_of(item) not in new_solvers and item not in items]
        self._items[key] = kept + items

    def keys(self) -> list[str]:
        """The keys that have an item, sorted."""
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
        written = [item for item in self._items[key] if item]
        return len(written) - len(self.params(key))

    def set(self, key: str, solver: str, params: str) -> None:
        """Replace the item that MIOpen would load for the solver, or add one at the end."""
        new_item = f"{solver}:{params}"
        items = self._items.get(key, [])
        for index, item in enumerate(items):
            if _solver_of(item) == solver:
                items[index] = new_item
                return
        written = [item for item in items if item]  # a `;` at the line's end leaves an empty item
        self._items[key] = [*written, new_item]

    def remove(self, key: str, solver: str) -> None:
        """Remove all the solver's items from a record."""
        self._items[key] = [item for item in self._items.get(key, []) if item and _solver_of(item) != solver]

    def lines(self, keys: list[str]) -> Iterator[str]:
        """The records of these keys, as a text perf-db has them."""
        for key in keys:
            items_text = ";".join(self._items[key])
            yield f"{key}={items_text}"
