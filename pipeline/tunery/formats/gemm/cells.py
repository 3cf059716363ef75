"""The cells of a comma-separated line, also as a spreadsheet saves it."""

import csv
import re

from tunery.errors import InputError

_DELIMITER = re.compile(r"[,;\t]")


def cells_of(line: str) -> list[str]:
    """Without spaces around them, and without the empty ones at the end. The first delimiter that it has counts."""
    line = line.strip()
    delimiter = _DELIMITER.search(line)
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter[0] if delimiter else ","), [])]
    except csv.Error as error:
        raise InputError(str(error)) from None
    while cells and not cells[-1]:
        cells.pop()
    return cells
