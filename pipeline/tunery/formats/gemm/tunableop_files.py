"""TunableOp's results files, and its files of untuned calls."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tunery.errors import InputError
from tunery.formats.gemm.cells import cells_of
from tunery.formats.gemm.tunableop_keys import Key
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

# PyTorch puts the device's ordinal in place of `%d`.
RESULTS_NAME = "tunableop_results%d.csv"

_VALIDATOR = "Validator"
# What follows is a profile line, which has commas of its own.
_TAIL = ",BLAS_PARAMS"
_LINE = re.compile(rb"(?:^|\r)\W*(?:Validator\W+PT_VERSION|[a-z]+TunableOp_[^,;\s]+\W+[nt]{2}_[0-9*])", re.M | re.I)


@dataclass(frozen=True)
class Row:
    """One call, and in a results file its solution."""

    key: Key
    solution: str | None = None
    rest: str = ""
    """The time and anything after it, each with its comma."""
    where: str = field(default="", compare=False)

    @property
    def time_ms(self) -> float:
        """NaN if it has none."""
        try:
            return float(self.rest.split(",")[1])
        except (IndexError, ValueError):
            return math.nan

    @property
    def line(self) -> str:
        return f"{self.key},{self.solution}{self.rest}" if self.solution else f"{self.key}{self.rest}"


@dataclass(frozen=True)
class TunableOpFile:
    """Of rows with one key, the first counts."""

    validators: Mapping[str, str]
    """PyTorch ignores the file unless these are exactly its own. A file of untuned calls has none."""
    rows: Sequence[Row]

    def lines(self) -> Iterator[str]:
        for name, value in self.validators.items():
            yield f"{_VALIDATOR},{name},{value}"
        for row in self.rows:
            yield row.line


def is_tunableop_file(head: bytes) -> bool:
    return _LINE.search(head) is not None


def _row(cells: Sequence[str], tail: str, where: str) -> Row:
    op, params, *outcome = cells
    solution = outcome[0] if outcome else None
    return Row(Key(op, params), solution, "".join(f",{time}" for time in outcome[1:]) + tail, where)


def read_tunableop(file: Source, diagnostics: Diagnostics) -> TunableOpFile:
    """This is more forgiving than PyTorch. `library_solutions` reads as that does."""
    validators: dict[str, str] = {}
    rows = []
    for number, line in file.lines(diagnostics):
        where = f"{file.name}:{number}"
        start, *tail = line.strip().partition(_TAIL)
        try:
            cells = cells_of(start)
        except InputError as error:
            diagnostics.damaged(where, error)
            continue
        if len(cells) > 2 and cells[0].lower() == _VALIDATOR.lower():
            name, value = cells[1].upper(), ",".join(cells[2:])
            if validators.setdefault(name, value) != value:
                raise InputError(f"{where}: the file joins the results of several builds, which differ in {name}")
        elif len(cells) > 1 and "tunableop" in cells[0].lower():
            rows.append(_row(cells, "".join(tail), where))
        elif cells and (rows or validators):  # a title may stand above them
            diagnostics.damaged(where, "expected Validator,NAME,VALUE, or an operation and its sizes")
    return TunableOpFile(validators, rows)


def library_solutions(text: str, validators: Mapping[str, str]) -> dict[Key, str]:
    """The solution for each key, as a PyTorch with these validators finds it. Raises InputError if it ignores them."""
    found_validators = {}
    solutions: dict[Key, str] = {}
    for cells in (line.split(",") for line in text.split("\n")):
        if cells[0] == _VALIDATOR and len(cells) > 2:
            found_validators[cells[1]] = cells[2]
        elif len(cells) > 2:
            solutions.setdefault(Key(cells[0], cells[1]), cells[2])
    if found_validators != validators:
        raise InputError("PyTorch ignores TunableOp's file, since its validators differ")
    return solutions
