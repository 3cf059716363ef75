"""Data to stdout, messages to stderr. Users' text is never read as markup or as a formula."""

import csv
import json
import logging
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Characters that could steer a terminal: all control characters but tab and newline.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A spreadsheet would run a cell that starts like this. A negative number is harmless.
_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9.,]*$)")


class RowFormat(StrEnum):
    """How a command prints rows."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class TextFormat(StrEnum):
    """How a command prints an answer that is not made of rows."""

    TABLE = "table"
    JSON = "json"


@cache
def messages() -> "Console":
    """The console on stderr. Messages and the progress bar share it, so that they do not overwrite each other."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    return _CONTROL.sub("?", text)


class MessageHandler(logging.Handler):
    """Prints Tunery's log messages on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (getattr(record, "progress", False) and messages().is_terminal):  # a terminal has a bar instead
            messages().print(printable(record.getMessage()))


def _cell(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return printable(text).replace("\n", " ")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned, and never wrapped or cut, so that keys and parameters can be copied."""
    from tabulate import tabulate

    cells = []
    alignment = ["left"] * len(header)
    for row in rows:
        cells.append([_cell(value) for value in row])
        for column, value in enumerate(row):
            if isinstance(value, int | float | Decimal):
                alignment[column] = "right"
    print(tabulate(cells, header, disable_numparse=True, colalign=alignment if cells else None))


def _jsonable(value: object) -> object:
    if isinstance(value, dict):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has neither NaN nor infinity
    return value


def print_json(value: object) -> None:
    print(json.dumps(_jsonable(value), default=str))


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def print_rows(header: Sequence[str], rows: Iterable[Sequence[object]], output_format: RowFormat) -> None:
    if output_format is RowFormat.JSON:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif output_format is RowFormat.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        for row in (header, *rows):
            writer.writerow([_csv_cell(value) for value in row])
    else:
        print_table(header, rows)
