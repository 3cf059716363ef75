"""The records of MIOpen's text databases."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from tunery.errors import InputError
from tunery.formats.miopen.keys import LETTERS, UnknownKey, find_key_op, parse_find_key, parse_perf_key
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, write_lines

ALGORITHMS = ("GEMM", "Direct", "FFT", "Winograd", "ImplicitGEMM")
ALGORITHM_PREFIXES = {
    FPROP: "miopenConvolutionFwdAlgo",
    DGRAD: "miopenConvolutionBwdDataAlgo",
    WGRAD: "miopenConvolutionBwdWeightsAlgo",
}
_SHORT_NAMES = {op: {prefix + name: name for name in ALGORITHMS} for op, prefix in ALGORITHM_PREFIXES.items()}
_LEGACY_ID = "miopenConvolution"
_UNWRITABLE_NAME = re.compile(r"[=;:]|[^ -~]")
# A key ends at the line's first `=` and a name at its item's first `:`, so values may hold both.
_UNWRITABLE_VALUES = re.compile(r";|[^ -~]")

Shape = TypeVar("Shape")


class FindEntry(NamedTuple):
    """One solver of a find-db record."""

    solver: str
    time_ms: float
    workspace_bytes: int
    algorithm: str
    """One of ALGORITHMS."""
    text: str = ""
    """The item as its file has it, where `find_item` would spell it otherwise or its key is not understood."""

    @property
    def valid(self) -> bool:
        """MITuna writes -1 for a failure. Zero is a fault of the timer, and MIOpen would rank it first."""
        return self.time_ms > 0 and self.workspace_bytes >= 0


class FindRecord(NamedTuple):
    """One line of a find-db."""

    key: str
    conv: Conv | None
    """None if Tunery does not understand the key."""
    entries: list[FindEntry]


class PerfRecord(NamedTuple):
    """One line of a perf-db."""

    key: str
    shape: Conv | BatchNorm | None
    """None if Tunery does not understand the key."""
    params: dict[str, str]
    """By solver, in the file's order. They are opaque."""


def why_unwritable(solver: str, params: str) -> str | None:
    """Records have no escaping."""
    if _UNWRITABLE_NAME.search(solver):
        return f"the solver's name {solver[:60]!r} must be printable ASCII without = ; :"
    if _UNWRITABLE_VALUES.search(params):
        return f"the parameters of {solver[:60]} must be printable ASCII without ;"
    return None


def split_lines(file: Source, diagnostics: Diagnostics) -> Iterator[tuple[int, str, str]]:
    """Number, key and the rest of each line that MIOpen would load, whatever they say. The others are reported."""
    seen: set[int] = set()  # hashes, as the keys of a large database would take most of our memory
    for number, line in file.lines(diagnostics):
        if not (line := line.strip()):
            continue
        key, equals, items = line.partition("=")
        if "\0" in line or "\ufffd" in line:
            diagnostics.damaged(f"{file.name}:{number}", "the line holds NUL bytes, or others that are no text")
        elif not equals:
            diagnostics.damaged(
                f"{file.name}:{number}", "the line is cut off, or has no key: expected KEY=SOLVER:VALUES"
            )
        elif hash(key) in seen:
            diagnostics.damaged(f"{file.name}:{number}", "the key is repeated, and MIOpen reads only its first line")
        else:
            seen.add(hash(key))
            yield number, key, items


def shape_of(key: str, parse_key: Callable[[str], Shape], where: str, diagnostics: Diagnostics) -> Shape | None:
    """None for a key of another MIOpen than Tunery knows, which is reported. Raises InputError for a damaged one."""
    try:
        return parse_key(key)
    except UnknownKey as error:
        diagnostics.warn(where, f"{error}; it gives no problem, but import and merge keep its record")
        return None


def _records(
    file: Source, diagnostics: Diagnostics, parse_key: Callable[[str], Shape]
) -> Iterator[tuple[str, str, Shape | None, list[str]]]:
    for number, key, items in split_lines(file, diagnostics):
        where = f"{file.name}:{number}"
        try:
            shape = shape_of(key, parse_key, where, diagnostics)
        except InputError as error:
            diagnostics.damaged(where, error)
        else:
            yield where, key, shape, items.removesuffix(";").split(";")


def parse_find_item(item: str, op: str) -> FindEntry:
    """An item in the current form, or in the legacy one, whose id is its algorithm."""
    name, _, values = item.partition(":")
    legacy = is_legacy(item)
    try:
        if legacy:
            algorithm = name
            name, milliseconds, workspace, _ = values.split(",", 3)
        else:
            milliseconds, workspace, algorithm = values.split(",")
        time_ms, workspace_bytes = float(milliseconds), int(workspace)
        short_name = _SHORT_NAMES[op][algorithm.rstrip()]
    except ValueError:
        raise InputError(f"expected SOLVER:TIME,WORKSPACE,ALGORITHM, got {item[:100]!r}") from None
    except KeyError:
        raise InputError(f"{algorithm[:60]!r} is not an algorithm of a {LETTERS[op]} key") from None
    if not (name and name.isascii() and math.isfinite(time_ms) and -1 <= workspace_bytes < 2**63):
        raise InputError(f"the solver, time or workspace of {item[:100]!r} is impossible")
    # Python and SQL, which both write items, agree on how to spell a number only if it has no exponent.
    plain_numbers = repr(time_ms) == milliseconds and "e" not in milliseconds and str(workspace_bytes) == workspace
    is_our_spelling = plain_numbers and not legacy and item.endswith(short_name)
    return FindEntry(name, time_ms, workspace_bytes, short_name, "" if is_our_spelling else item)


def _repeated(solver: str) -> str:
    return f"{solver[:60]} is repeated, and MIOpen reads only its first entry"


def read_find_db(file: Source, diagnostics: Diagnostics) -> Iterator[FindRecord]:
    for where, key, conv, items in _records(file, diagnostics, parse_find_key):
        op = conv.op if conv else find_key_op(key)
        entries: dict[str, FindEntry] = {}
        for item in items:
            try:
                entry = parse_find_item(item, op)
                if entry.solver in entries:
                    raise InputError(_repeated(entry.solver))
                entries[entry.solver] = entry if conv else entry._replace(text=item)
            except InputError as error:
                diagnostics.damaged(where, error)
        if entries:
            yield FindRecord(key, conv, list(entries.values()))


def read_perf_db(file: Source, diagnostics: Diagnostics) -> Iterator[PerfRecord]:
    for where, key, shape, items in _records(file, diagnostics, parse_perf_key):
        params: dict[str, str] = {}
        for item in items:
            solver, colon, values = item.partition(":")
            if not (solver and colon):
                diagnostics.damaged(where, f"expected SOLVER:PARAMETERS, got {item[:100]!r}")
            elif solver in params:
                diagnostics.damaged(where, _repeated(solver))
            else:
                params[solver] = values
        if params:
            yield PerfRecord(key, shape, params)


def ranking(entries: Iterable[FindEntry]) -> list[FindEntry]:
    """The valid entries, fastest first."""
    return sorted([entry for entry in entries if entry.valid], key=itemgetter(1))


def find_item(entry: FindEntry, op: str) -> str:
    """In the current form, unless the entry came with a spelling of its own."""
    algorithm = ALGORITHM_PREFIXES[op] + entry.algorithm
    return entry.text or f"{entry.solver}:{entry.time_ms!r},{entry.workspace_bytes},{algorithm}"


def find_line(key: str, op: str, entries: Iterable[FindEntry]) -> str:
    return f"{key}={';'.join(find_item(entry, op) for entry in entries)}"


def is_legacy(item: str) -> bool:
    return item.startswith(_LEGACY_ID)


def in_current_form(item: str) -> str:
    """A sound item, with its numbers spelt as they were."""
    if not is_legacy(item):
        return item
    algorithm, _, values = item.partition(":")
    solver, milliseconds, workspace, _ = values.split(",", 3)
    return f"{solver}:{milliseconds},{workspace},{algorithm}"


def one_for_each_algorithm(ranked: list[FindEntry]) -> list[FindEntry]:
    """What a legacy record can hold: the fastest of each, but one without workspace if the winner allows."""
    kept = {entry.algorithm: entry for entry in reversed(ranked)}
    if all(entry.workspace_bytes for entry in kept.values()):
        spares = [e for e in ranked if not e.workspace_bytes and e.algorithm != ranked[0].algorithm]
        kept |= {spare.algorithm: spare for spare in spares[:1]}
    return [entry for entry in ranked if kept[entry.algorithm] is entry]


def legacy_find_item(entry: FindEntry, op: str) -> str:
    """The only form that ROCm reads up to 5.5."""
    if is_legacy(entry.text):
        return entry.text
    algorithm = ALGORITHM_PREFIXES[op] + entry.algorithm
    return f"{algorithm}:{entry.solver},{entry.time_ms!r},{entry.workspace_bytes},{algorithm},<unused>"


def perf_lines(records: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    for key in sorted(records):
        if records[key]:
            yield f"{key}={';'.join(f'{solver}:{params}' for solver, params in records[key].items())}"


def write_user_db(path: Path, lines: Iterable[str]) -> None:
    """For a MIOpen that is running: it reads a user database again only when the tick count beside it advances."""
    write_lines(path, lines)
    write_lines(path.with_name(f"{path.name}.time"), [str(time.monotonic_ns())])
