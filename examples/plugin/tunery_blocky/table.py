"""Blocky's table, from which it picks a kernel for each shape."""

import csv
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from pathlib import Path

from tunery import InputError, Problem
from tunery.consumers import Diagnostics, FileWinner, Reader, Source
from tunery_blocky.shapes import problem_of

TABLE_NAME = "blocky.csv"
TABLE_VARIABLE = "BLOCKY_TABLE"
_COLUMNS = ("shape", "kernel", "params")


def write_table(path: Path, winners: Iterable[FileWinner]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        writer.writerows(sorted((winner.key, winner.solver, winner.params) for winner in winners))


def _winner(cells: list[str]) -> FileWinner:
    if len(cells) != len(_COLUMNS):
        raise InputError(f"expected {len(_COLUMNS)} columns, got {len(cells)}")
    shape, kernel, params = cells
    problem_of(shape)  # refuses a bad shape
    return FileWinner(shape, kernel, params)


class TableReader(Reader):
    """Makes a table an input of `tunery tune`, and lets `tunery diff` compare two."""

    title = "a Blocky table"

    def recognises(self, file: Source, head: bytes) -> bool:
        return head.removeprefix(BOM_UTF8).startswith(",".join(_COLUMNS).encode())

    def winners(self, file: Source, diagnostics: Diagnostics) -> Iterator[FileWinner]:
        for number, line in file.lines(diagnostics):
            if number == 1 or not line.strip():
                continue
            try:
                yield _winner(next(csv.reader([line])))
            except InputError as error:
                diagnostics.damaged(f"{file.name}:{number}", error)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        for winner in self.winners(file, diagnostics):
            yield problem_of(winner.key), 0
