"""The records of MIOpen's text databases."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from tunery.errors import Diagnostics, InputError
from tunery.files import Source, write_lines
from tunery.formats.miopen.keys import LETTERS, parse_find_key, parse_perf_key
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv

ALGORITHMS = ("GEMM", "Direct", "FFT", "Winograd", "ImplicitGEMM")
ALGORITHM_PREFIXES = {
    FPROP: "miopenConvolutionFwdAlgo",
    DGRAD: "miopenConvolutionBwdDataAlgo",
    WGRAD: "miopenConvolutionBwdWeightsAlgo",
}
_SHORT_NAMES = {op: {prefix + name: name for name in ALGORITHMS} for op, prefix in ALGORITHM_PREFIXES.items()}
_UNWRITABLE = re.compile(r"[=;:]|[^ -~]")

Shape = TypeVar("Shape")


class FindEntry(NamedTuple):
    solver: str
    time_ms: float
    workspace_bytes: int
    algorithm: str
    """One of ALGORITHMS."""

    @property
    def valid(self) -> bool:
        """MITuna writes -1 for a failure. Zero is a fault of the timer, and MIOpen would rank it first."""
        return self.time_ms > 0 and self.workspace_bytes >= 0


class FindRecord(NamedTuple):
    key: str
    conv: Conv
    entries: list[FindEntry]


class PerfRecord(NamedTuple):
    key: str
    shape: Conv | BatchNorm
    params: dict[str, str]
    """By solver. They are opaque."""


def is_writable(text: str) -> bool:
    """Records have no escaping."""
    return not _UNWRITABLE.search(text)


def _records(
    file: Source, diagnostics: Diagnostics, parse_key: Callable[[str], Shape]
) -> Iterator[tuple[int, str, Shape, list[str]]]:
    seen: set[int] = set()  # hashes, as the keys of a large database would take most of our memory
    for number, line in file.lines(diagnostics):
        if not (line := line.strip()):
            continue
        key, equals, items = line.partition("=")
        try:
            if "\0" in line:
                raise InputError("the line holds NUL bytes")
            if not equals:
                raise InputError("the line is cut off, or has no key: expected KEY=SOLVER:VALUES")
            shape = parse_key(key)
            if hash(key) in seen:
                raise InputError("the key is repeated, and MIOpen reads only its first line")
        except InputError as error:
            diagnostics.damaged(f"{file.name}:{number}", error)
            continue
        seen.add(hash(key))
        yield number, key, shape, items.removesuffix(";").split(";")


def parse_find_item(item: str, op: str) -> FindEntry:
    """An item in the current form, or in the legacy one, whose id is its algorithm."""
    name, _, values = item.partition(":")
    try:
        if name.startswith("miopenConvolution"):
            algorithm, (name, milliseconds, workspace, _) = name, values.split(",", 3)
        else:
            milliseconds, workspace, algorithm = values.split(",")
        entry = FindEntry(name, float(milliseconds), int(workspace), _SHORT_NAMES[op][algorithm])
    except ValueError:
        raise InputError(f"expected SOLVER:TIME,WORKSPACE,ALGORITHM, got {item[:100]!r}") from None
    except KeyError:
        raise InputError(f"{algorithm[:60]!r} is not an algorithm of a {LETTERS[op]} key") from None
    if not (name and name.isascii() and math.isfinite(entry.time_ms) and -1 <= entry.workspace_bytes < 2**63):
        raise InputError(f"the solver, time or workspace of {item[:100]!r} is impossible")
    return entry


def read_find_db(file: Source, diagnostics: Diagnostics) -> Iterator[FindRecord]:
    for number, key, conv, items in _records(file, diagnostics, parse_find_key):
        entries: dict[str, FindEntry] = {}
        for item in items:
            try:
                entry = parse_find_item(item, conv.op)
                entries.setdefault(entry.solver, entry)
            except InputError as error:
                diagnostics.damaged(f"{file.name}:{number}", error)
        if entries:
            yield FindRecord(key, conv, list(entries.values()))


def read_perf_db(file: Source, diagnostics: Diagnostics) -> Iterator[PerfRecord]:
    for number, key, shape, items in _records(file, diagnostics, parse_perf_key):
        params: dict[str, str] = {}
        for item in items:
            solver, _, values = item.partition(":")
            if solver and values and is_writable(solver + values):
                params.setdefault(solver, values)
            else:
                diagnostics.damaged(f"{file.name}:{number}", f"expected SOLVER:PARAMETERS, got {item[:100]!r}")
        if params:
            yield PerfRecord(key, shape, params)


def ranking(entries: Iterable[FindEntry]) -> list[FindEntry]:
    """The valid entries, fastest first."""
    return sorted([entry for entry in entries if entry.valid], key=itemgetter(1))


def find_line(key: str, op: str, entries: Iterable[FindEntry]) -> str:
    prefix = ALGORITHM_PREFIXES[op]
    items = (f"{e.solver}:{e.time_ms!r},{e.workspace_bytes},{prefix}{e.algorithm}" for e in entries)
    return f"{key}={';'.join(items)}"


def one_for_each_algorithm(ranked: list[FindEntry]) -> list[FindEntry]:
    """What a legacy record can hold: the fastest of each, but one without workspace if the winner allows."""
    kept = {entry.algorithm: entry for entry in reversed(ranked)}
    if all(entry.workspace_bytes for entry in kept.values()):
        spares = [e for e in ranked if not e.workspace_bytes and e.algorithm != ranked[0].algorithm]
        kept |= {spare.algorithm: spare for spare in spares[:1]}
    return [entry for entry in ranked if kept[entry.algorithm] is entry]


def legacy_find_line(key: str, op: str, ranked: list[FindEntry]) -> str:
    """The only form that ROCm reads up to 5.5."""
    named = ((ALGORITHM_PREFIXES[op] + entry.algorithm, entry) for entry in one_for_each_algorithm(ranked))
    items = (f"{name}:{e.solver},{e.time_ms!r},{e.workspace_bytes},{name},<unused>" for name, e in named)
    return f"{key}={';'.join(items)}"


def perf_lines(records: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    for key in sorted(records):
        if records[key]:
            yield f"{key}={';'.join(f'{solver}:{params}' for solver, params in records[key].items())}"


def write_user_db(path: Path, lines: Iterable[str]) -> None:
    """For a MIOpen that is running: it reads a user database again only when the tick count beside it advances."""
    write_lines(path, lines)
    write_lines(path.with_name(f"{path.name}.time"), [str(time.monotonic_ns())])
