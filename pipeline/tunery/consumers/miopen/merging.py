"""Merging find-dbs, or perf-dbs, into one file."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.miopen.databases import database_kind, read_any_perf_db
from tunery.formats.miopen.keys import find_key_op
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.records import FindEntry, find_line, perf_lines, ranking, read_find_db
from tunery.formats.miopen.sqlite import fits_sqlite, write_sqlite_perf_db
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import COMPRESSED_SUFFIXES, Source, StrPath, source, write_lines

_SQLITE_SUFFIXES = (".db", ".udb")


class MergePolicy(StrEnum):
    """What happens when two files have the same key. Invalid find-db entries are dropped under every policy."""

    FASTEST = "fastest"
    """For each solver, keep the lower time. A perf-db has no times, so there the earlier file's entry stays."""
    FIRST = "first"
    """For each solver, keep the earlier file's entry."""
    LAST = "last"
    """For each solver, keep the later file's entry, even if it is slower."""
    REPLACE = "replace"
    """Keep the later file's whole record, and nothing of the earlier one."""


@dataclass
class MergeSummary:
    """The counts of one merge."""

    records: int = 0
    """Keys in the merged file."""
    conflicts: int = 0
    """Entries that differed from an earlier file's for the same key and solver."""
    invalid: int = 0
    """Entries dropped for a time of zero or less."""


def merge(
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    policy: MergePolicy | str = MergePolicy.FASTEST,
    strict: bool = False,
) -> MergeSummary:
    """Merge MIOpen's find-dbs, or its perf-dbs, into one file.

    Args:
        inputs: One file or several, the earliest first. They must be of one kind and for one device, and may be
            compressed. `-` is standard input.
        out: The file to write, which may be one of the inputs. A perf-db named `*.db` or `*.udb` is written as
            SQLite, and everything else as text.
        policy: Which entry stays when several files have the same key: `fastest`, `first`, `last` or `replace`.
            See `MergePolicy`.
        strict: Refuse files with damaged lines. Otherwise those lines are reported, and left out.

    Returns:
        The counts of records, conflicts and invalid entries.

    Raises:
        InputError: The files cannot be merged. Nothing is written then.
    """
    names = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not names:
        raise InputError("merge needs at least one file")
    _refuse_folders(names)
    target = Path(out)
    chosen_policy = _parse_policy(policy)
    diagnostics = Diagnostics(strict)

    with ExitStack() as stack:
        files = [stack.enter_context(source(name)) for name in names]
        merger = _merger_for(files, chosen_policy)
        _check_one_device(files)
        if target.suffix in COMPRESSED_SUFFIXES:
            raise InputError(f"{target}: MIOpen reads no compressed file")
        for file in files:
            damaged_before = diagnostics.damaged_lines
            merger.add(file, diagnostics)
            is_damaged = diagnostics.damaged_lines > damaged_before
            if is_damaged and target.exists() and target.samefile(file.path):
                raise InputError(f"{file.name}: overwriting it would lose its damaged lines; choose another --out")
    diagnostics.finish()

    summary = merger.summary()
    if not summary.records:
        raise InputError("the files hold no valid record")
    merger.write(target)
    return summary


class _FindDbMerger:
    """Collects the records of find-dbs."""

    def __init__(self, policy: MergePolicy) -> None:
        self._policy = policy
        self._records: dict[str, dict[str, FindEntry]] = {}
        self._conflicts = 0
        self._invalid = 0

    def add(self, file: Source, diagnostics: Diagnostics) -> None:
        for record in read_find_db(file, diagnostics):
            valid = [entry for entry in record.entries if entry.valid]
            self._invalid += len(record.entries) - len(valid)
            if valid:
                self._add_record(record.key, valid)

    def _add_record(self, key: str, entries: list[FindEntry]) -> None:
        earlier_entries = self._records.get(key, {})
        merged = {} if self._policy is MergePolicy.REPLACE else dict(earlier_entries)
        for entry in entries:
            earlier = earlier_entries.get(entry.solver)
            if earlier is not None and _differ(earlier, entry):
                self._conflicts += 1
            if earlier is None or self._later_wins(earlier, entry):
                merged[entry.solver] = entry
        self._records[key] = merged

    def _later_wins(self, earlier: FindEntry, later: FindEntry) -> bool:
        if self._policy is MergePolicy.FASTEST:
            return later.time_ms < earlier.time_ms
        return self._policy is not MergePolicy.FIRST

    def summary(self) -> MergeSummary:
        return MergeSummary(records=len(self._records), conflicts=self._conflicts, invalid=self._invalid)

    def write(self, target: Path) -> None:
        write_lines(target, map(self._line, sorted(self._records)))

    def _line(self, key: str) -> str:
        return find_line(key, find_key_op(key), ranking(self._records[key].values()))


class _PerfDbMerger:
    """Collects the records of perf-dbs."""

    def __init__(self, policy: MergePolicy) -> None:
        self._policy = policy
        self._records: dict[str, dict[str, str]] = {}
        self._conflicts = 0

    def add(self, file: Source, diagnostics: Diagnostics) -> None:
        for record in read_any_perf_db(file, diagnostics):
            self._add_record(record.key, record.params)

    def _add_record(self, key: str, params_by_solver: Mapping[str, str]) -> None:
        earlier_params = self._records.get(key, {})
        merged = {} if self._policy is MergePolicy.REPLACE else dict(earlier_params)
        for solver, params in params_by_solver.items():
            if solver in earlier_params and earlier_params[solver] != params:
                self._conflicts += 1
            if solver not in merged or self._policy is MergePolicy.LAST:
                merged[solver] = params
        self._records[key] = merged

    def summary(self) -> MergeSummary:
        return MergeSummary(records=len(self._records), conflicts=self._conflicts)

    def write(self, target: Path) -> None:
        if target.suffix not in _SQLITE_SUFFIXES:
            write_lines(target, perf_lines(self._records))
        elif all(map(fits_sqlite, self._records)):
            write_sqlite_perf_db(target, self._records)
        else:
            raise InputError(f"{target}: an SQLite perf-db has no place for batch norm or TF32 keys")


def _differ(one: FindEntry, other: FindEntry) -> bool:
    """Whether they differ in more than their spelling."""
    return one._replace(text="") != other._replace(text="")


def _refuse_folders(names: Iterable[StrPath]) -> None:
    """No policy suits a fleet's folder: a perf-db's entries can be judged only with the find-dbs' times beside them."""
    for name in names:
        if Path(name).is_dir():
            raise InputError(
                f"{name}: is a folder, and merge takes files. To pool many nodes' databases, "
                "use `tunery import` on it and then `tunery publish --user-db`"
            )


def _parse_policy(policy: MergePolicy | str) -> MergePolicy:
    try:
        return MergePolicy(policy)
    except ValueError:
        raise InputError(f"the policy must be one of {', '.join(MergePolicy)}, got {policy!r}") from None


def _merger_for(files: list[Source], policy: MergePolicy) -> _FindDbMerger | _PerfDbMerger:
    """Raises InputError unless the files are all find-dbs or all perf-dbs."""
    example_of_kind: dict[str, str] = {}
    for file in files:
        kind = database_kind(file, file.head())
        if kind is None or kind == "fin":
            raise InputError(f"{file.name}: neither a find-db nor a perf-db of MIOpen, and merge takes only those")
        example_of_kind[kind] = file.name
    if len(example_of_kind) > 1:
        raise InputError("merge takes find-dbs or perf-dbs, and not both: " + ", ".join(example_of_kind.values()))
    if "find-db" in example_of_kind:
        return _FindDbMerger(policy)
    return _PerfDbMerger(policy)


def _check_one_device(files: list[Source]) -> None:
    """Only a file's name says which device it is for. One whose name does not say fits any."""
    example_of_device: dict[str, str] = {}
    for file in files:
        if base := base_in(file.plain_name):
            example_of_device[base.name] = file.name
    if len(example_of_device) > 1:
        raise InputError("these files are named for different devices: " + ", ".join(example_of_device.values()))
