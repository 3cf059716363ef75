"""The records of MIOpen's text databases.

A record is one line, `KEY=ITEM;ITEM;...`, with an item for each solver. In a perf-db an item is `SOLVER:PARAMETERS`.
In a find-db it has one of two forms:

    SOLVER:TIME,WORKSPACE,ALGORITHM                    the current form
    ALGORITHM:SOLVER,TIME,WORKSPACE,ALGORITHM,UNUSED   the legacy form, up to ROCm 5.5
"""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from tunery.errors import InputError
from tunery.formats.miopen.keys import LETTERS, UnknownKey, find_key_op, parse_find_key, parse_perf_key
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, write_lines

# An item names its algorithm by the prefix of its pass and one of these, as in `miopenConvolutionFwdAlgoGEMM`.
ALGORITHMS = ("GEMM", "Direct", "FFT", "Winograd", "ImplicitGEMM")
ALGORITHM_PREFIXES = {
    FPROP: "miopenConvolutionFwdAlgo",
    DGRAD: "miopenConvolutionBwdDataAlgo",
    WGRAD: "miopenConvolutionBwdWeightsAlgo",
}
# For each pass, the algorithms by their full names.
_SHORT_NAMES = {op: {prefix + name: name for name in ALGORITHMS} for op, prefix in ALGORITHM_PREFIXES.items()}
_LEGACY_ITEM_START = "miopenConvolution"
_WORKSPACE_LIMIT_BYTES = 2**63

# A separator, or a character that is not printable ASCII.
_UNWRITABLE_IN_NAME = re.compile(r"[=;:]|[^ -~]")
# A key ends at the line's first `=` and a name at its item's first `:`, so parameters may hold both.
_UNWRITABLE_IN_PARAMETERS = re.compile(r";|[^ -~]")

Shape = TypeVar("Shape")


class FindEntry(NamedTuple):
    """One solver of a find-db record."""

    solver: str
    time_ms: float
    workspace_bytes: int
    algorithm: str
    """One of ALGORITHMS."""
    text: str = ""
    """The item as its file has it, so that it can be written back unchanged.

    It is kept only where `find_item` would spell the item otherwise, or where its key is not understood.
    """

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
    """Each solver's parameters, in the file's order. Tunery does not look into them."""


# Reading


def read_find_db(
    file: Source,
    diagnostics: Diagnostics,
    *,
    with_repeats: bool = False,
    parse_key: Callable[[str], Conv] = parse_find_key,
) -> Iterator[FindRecord]:
    """The records that have a sound item. Damaged lines and items are reported, and left out.

    `with_repeats` is as for `split_lines`. `parse_key` may remember its answers, for many files with the same keys.
    """
    for where, key, conv, items in _parsed_lines(file, diagnostics, parse_key, with_repeats):
        op = conv.op if conv else find_key_op(key)
        entries: dict[str, FindEntry] = {}
        for item in items:
            try:
                entry = parse_find_item(item, op)
            except InputError as error:
                diagnostics.damaged(where, error)
                continue
            if entry.solver in entries:
                diagnostics.damaged(where, _repeated_solver(entry.solver))
            elif conv is None:
                entries[entry.solver] = entry._replace(text=item)
            else:
                entries[entry.solver] = entry
        if entries:
            yield FindRecord(key, conv, list(entries.values()))


def read_perf_db(
    file: Source,
    diagnostics: Diagnostics,
    *,
    with_repeats: bool = False,
    parse_key: Callable[[str], Conv | BatchNorm] = parse_perf_key,
) -> Iterator[PerfRecord]:
    """As `read_find_db`, for a perf-db."""
    for where, key, shape, items in _parsed_lines(file, diagnostics, parse_key, with_repeats):
        params: dict[str, str] = {}
        for item in items:
            solver, colon, values = item.partition(":")
            if not solver or not colon:
                diagnostics.damaged(where, f"expected SOLVER:PARAMETERS, got {item[:100]!r}")
            elif solver in params:
                diagnostics.damaged(where, _repeated_solver(solver))
            else:
                params[solver] = values
        if params:
            yield PerfRecord(key, shape, params)


def split_lines(file: Source, diagnostics: Diagnostics, with_repeats: bool = False) -> Iterator[tuple[int, str, str]]:
    """The number, key and items of each line that MIOpen would load, all unparsed. Other lines are reported.

    `with_repeats` gives the later lines of a key too.
    """
    seen: set[int] = set()  # hashes, as the keys of a large database would take most of our memory
    for number, raw_line in file.lines(diagnostics):
        line = raw_line.strip()
        if not line:
            continue
        key, equals, items = line.partition("=")
        if "\0" in line or "\ufffd" in line:
            fault = "the line holds NUL bytes, or others that are no text"
        elif not equals:
            fault = "the line is cut off, or has no key: expected KEY=SOLVER:VALUES"
        elif with_repeats:
            yield number, key, items
            continue
        elif hash(key) in seen:
            fault = "the key is repeated, and MIOpen reads only its first line"
        else:
            seen.add(hash(key))
            yield number, key, items
            continue
        diagnostics.damaged(f"{file.name}:{number}", fault)


def repeated_keys(file: Source) -> set[str]:
    """The keys that have several lines, as where the files of many nodes were joined with `cat` or `sort -u`."""
    seen: set[int] = set()
    repeated = set()
    for _, line in file.lines(Diagnostics(is_silent=True)):
        key = line[: line.find("=")].lstrip()
        if hash(key) in seen:
            repeated.add(key)
        seen.add(hash(key))
    return repeated


def shape_of(key: str, parse_key: Callable[[str], Shape], where: str, diagnostics: Diagnostics) -> Shape | None:
    """What `parse_key` makes of a key. Raises InputError for a damaged key.

    A key of a MIOpen that Tunery does not know gives a warning, and None.
    """
    try:
        return parse_key(key)
    except UnknownKey as error:
        diagnostics.warn(where, f"{error}; it gives no problem, but import and merge keep its record")
        return None


def _parsed_lines(
    file: Source, diagnostics: Diagnostics, parse_key: Callable[[str], Shape], with_repeats: bool
) -> Iterator[tuple[str, str, Shape | None, list[str]]]:
    """Of each line whose key is not damaged: where it is, its key, the key's shape, and its items."""
    for number, key, items in split_lines(file, diagnostics, with_repeats):
        where = f"{file.name}:{number}"
        try:
            shape = shape_of(key, parse_key, where, diagnostics)
        except InputError as error:
            diagnostics.damaged(where, error)
        else:
            yield where, key, shape, items.removesuffix(";").split(";")


def _repeated_solver(solver: str) -> str:
    return f"{solver[:60]} is repeated, and MIOpen reads only its first entry"


def parse_find_item(item: str, op: str) -> FindEntry:
    """An item in either form, of a key for the pass `op`. Raises InputError."""
    name, _, values = item.partition(":")
    legacy = name.startswith(_LEGACY_ITEM_START)
    try:
        if legacy:
            algorithm = name
            solver, time_text, workspace_text, _ = values.split(",", 3)
        else:
            solver = name
            time_text, workspace_text, algorithm = values.split(",")
        time_ms = float(time_text)
        workspace_bytes = int(workspace_text)
        short_name = _SHORT_NAMES[op][algorithm.rstrip()]
    except ValueError:
        raise InputError(f"expected SOLVER:TIME,WORKSPACE,ALGORITHM, got {item[:100]!r}") from None
    except KeyError:
        raise InputError(f"{algorithm[:60]!r} is not an algorithm of a {LETTERS[op]} key") from None
    if not (solver and solver.isascii() and math.isfinite(time_ms) and -1 <= workspace_bytes < _WORKSPACE_LIMIT_BYTES):
        raise InputError(f"the solver, time or workspace of {item[:100]!r} is impossible")

    is_our_spelling = (
        not legacy
        and repr(time_ms) == time_text
        # Python and SQL, which both write items, agree on how to spell a number only if it has no exponent.
        and "e" not in time_text
        and str(workspace_bytes) == workspace_text
        and item.endswith(short_name)
    )
    return FindEntry(solver, time_ms, workspace_bytes, short_name, "" if is_our_spelling else item)


def is_legacy(item: str) -> bool:
    """Whether a find-db item has the legacy form."""
    return item.startswith(_LEGACY_ITEM_START)


# Writing


def why_unwritable(solver: str, params: str) -> str | None:
    """Why a record cannot hold this solver or its parameters, or None if it can. Records have no escaping."""
    if _UNWRITABLE_IN_NAME.search(solver):
        return f"the solver's name {solver[:60]!r} must be printable ASCII without = ; :"
    if _UNWRITABLE_IN_PARAMETERS.search(params):
        return f"the parameters of {solver[:60]} must be printable ASCII without ;"
    return None


def ranking(entries: Iterable[FindEntry]) -> list[FindEntry]:
    """The valid entries, fastest first."""
    return sorted([entry for entry in entries if entry.valid], key=attrgetter("time_ms"))


def find_item(entry: FindEntry, op: str) -> str:
    """The entry as its file spelt it, or else in the current form."""
    if entry.text:
        return entry.text
    algorithm = ALGORITHM_PREFIXES[op] + entry.algorithm
    return f"{entry.solver}:{entry.time_ms!r},{entry.workspace_bytes},{algorithm}"


def legacy_find_item(entry: FindEntry, op: str) -> str:
    """The entry in the legacy form, which is the only one that ROCm reads up to 5.5."""
    if is_legacy(entry.text):
        return entry.text
    algorithm = ALGORITHM_PREFIXES[op] + entry.algorithm
    return f"{algorithm}:{entry.solver},{entry.time_ms!r},{entry.workspace_bytes},{algorithm},<unused>"


def in_current_form(item: str) -> str:
    """A sound item of either form in the current one, with its numbers spelt as they were."""
    if not is_legacy(item):
        return item
    algorithm, _, values = item.partition(":")
    solver, time_text, workspace_text, _ = values.split(",", 3)
    return f"{solver}:{time_text},{workspace_text},{algorithm}"


def one_for_each_algorithm(ranked: list[FindEntry]) -> list[FindEntry]:
    """The entries for a legacy record, which can hold only one of each algorithm: the fastest.

    If all those need a workspace, one gives way to a slower entry that needs none. The winner never gives way.
    """
    kept: dict[str, FindEntry] = {}
    for entry in ranked:
        kept.setdefault(entry.algorithm, entry)
    if all(entry.workspace_bytes for entry in kept.values()):
        for entry in ranked:
            if not entry.workspace_bytes and entry.algorithm != ranked[0].algorithm:
                kept[entry.algorithm] = entry
                break
    return [entry for entry in ranked if kept[entry.algorithm] is entry]


def find_line(key: str, op: str, entries: Iterable[FindEntry]) -> str:
    items = ";".join(find_item(entry, op) for entry in entries)
    return f"{key}={items}"


def perf_lines(records: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """The lines of a perf-db, sorted, from parameters by key and solver. A key without any has no line."""
    for key in sorted(records):
        items = ";".join(f"{solver}:{params}" for solver, params in records[key].items())
        if items:
            yield f"{key}={items}"


def write_user_db(path: Path, lines: Iterable[str]) -> None:
    """Replace a user database so that a running MIOpen notices.

    MIOpen reads one again only when the tick count in the `.time` file beside it advances.
    """
    write_lines(path, lines)
    write_lines(path.with_name(f"{path.name}.time"), [str(time.monotonic_ns())])
