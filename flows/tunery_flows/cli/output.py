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
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9.,]*$)")


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class TextFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


@cache
def messages() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        messages().print(_CONTROL.sub("?", record.getMessage()))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return _CONTROL.sub("?", text).replace("\n", " ")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned, and never wrapped or cut, so that keys and parameters can be copied."""
    from tabulate import tabulate

    rows = list(rows)
    numeric = [any(isinstance(row[i], int | float | Decimal) for row in rows) for i in range(len(header))]
    alignment = ["right" if number else "left" for number in numeric] if rows else None
    print(tabulate([list(map(_cell, row)) for row in rows], header, disable_numparse=True, colalign=alignment))


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_jsonable(value), default=str))


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], format: str) -> None:
    if format == RowFormat.JSON:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif format == RowFormat.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        for row in (header, *rows):
            writer.writerow([f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row])
    else:
        print_table(header, rows)
