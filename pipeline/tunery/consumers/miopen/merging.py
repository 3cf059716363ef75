"""Merging find-dbs, or perf-dbs, into one file."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from tunery.errors import InputError
from tunery.formats.miopen.databases import database_kind, read_any_perf_db
from tunery.formats.miopen.keys import find_key_op
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.records import FindEntry, find_line, perf_lines, ranking, read_find_db
from tunery.formats.miopen.sqlite import fits_sqlite, write_sqlite_perf_db
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import COMPRESSED_SUFFIXES, Source, StrPath, source, write_lines

Entry = TypeVar("Entry", FindEntry, str)


class MergePolicy(StrEnum):
    """What happens when two files have the same key. Invalid find-db entries are dropped under all."""

    FASTEST = "fastest"
    """For each solver the lower time. Parameters have no time, so the earlier file's stay."""
    FIRST = "first"
    """For each solver the earlier file's entry."""
    LAST = "last"
    """For each solver the later file's entry, even if it is slower."""
    REPLACE = "replace"
    """The later file's record, whole."""


@dataclass
class MergeSummary:
    records: int = 0
    conflicts: int = 0
    """Entries that differed from an earlier file's for the same key and solver."""
    invalid: int = 0
    """Entries dropped for a time of zero or less."""


def _differ(one: Entry, other: Entry) -> bool:
    if isinstance(one, FindEntry):
        return one._replace(text="") != other._replace(text="")
    return one != other


def _combine(held: dict[str, Entry], incoming: Mapping[str, Entry], policy: MergePolicy, summary: MergeSummary) -> None:
    summary.conflicts += sum(_differ(held[solver], entry) for solver, entry in incoming.items() if solver in held)
    if policy is MergePolicy.REPLACE and incoming:
        held.clear()
    for solver, entry in incoming.items():
        earlier = held.setdefault(solver, entry)
        faster = isinstance(entry, FindEntry) and entry.time_ms < earlier.time_ms
        if policy is MergePolicy.LAST or (policy is MergePolicy.FASTEST and faster):
            held[solver] = entry


def _common_kind(files: list[Source], out: Path) -> str:
    kinds = {database_kind(file, file.head()): file.name for file in files}
    for kind, name in kinds.items():
        if kind not in ("find-db", "perf-db"):
            raise InputError(f"{name}: neither a find-db nor a perf-db")
    if len(kinds) != 1:
        raise InputError("merge takes find-dbs or perf-dbs, and not both: " + ", ".join(kinds.values()))
    devices = {base.name: file.name for file in files if (base := base_in(file.plain_name))}
    if len(devices) > 1:
        raise InputError("these files are named for different devices: " + ", ".join(devices.values()))
    if out.suffix in COMPRESSED_SUFFIXES:
        raise InputError(f"{out}: MIOpen reads no compressed file")
    return str(next(iter(kinds)))


def merge(
    inputs: Iterable[StrPath], out: StrPath, *, policy: MergePolicy | str = MergePolicy.FASTEST, strict: bool = False
) -> MergeSummary:
    """Merge MIOpen databases of one kind. A perf-db named `*.db` or `*.udb` is written as SQLite."""
    target, policy, summary, diagnostics = Path(out), MergePolicy(policy), MergeSummary(), Diagnostics(strict)
    found: dict[str, dict[str, FindEntry]] = {}
    tuned: dict[str, dict[str, str]] = {}
    with ExitStack() as stack:
        files = [stack.enter_context(source(name)) for name in inputs]
        kind = _common_kind(files, target)
        for file in files:
            damaged_before = diagnostics.damaged_lines
            if kind == "find-db":
                for key, _, entries in read_find_db(file, diagnostics):
                    valid = {entry.solver: entry for entry in entries if entry.valid}
                    summary.invalid += len(entries) - len(valid)
                    _combine(found.setdefault(key, {}), valid, policy, summary)
            else:
                for key, _, params in read_any_perf_db(file, diagnostics):
                    _combine(tuned.setdefault(key, {}), params, policy, summary)
            if diagnostics.damaged_lines > damaged_before and target.exists() and target.samefile(file.path):
                raise InputError(f"{file.name}: overwriting it would lose its damaged lines; choose another --out")
    diagnostics.finish()
    summary.records = sum(map(bool, [*found.values(), *tuned.values()]))
    if not summary.records:
        raise InputError("the files hold no valid record")

    if kind == "find-db":
        keys = [key for key in sorted(found) if found[key]]
        write_lines(target, (find_line(key, find_key_op(key), ranking(found[key].values())) for key in keys))
    elif target.suffix not in (".db", ".udb"):
        write_lines(target, perf_lines(tuned))
    elif all(map(fits_sqlite, tuned)):
        write_sqlite_perf_db(target, tuned)
    else:
        raise InputError(f"{target}: an SQLite perf-db has no place for batch norm or TF32 keys")
    return summary
