"""A folder's find-db and perf-dbs. What was not retuned comes out byte for byte."""

import heapq
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from tunery.consumers.miopen.base_files import BaseFiles
from tunery.consumers.miopen.parameter_choice import Choice
from tunery.errors import InputError, log
from tunery.formats.miopen import records
from tunery.formats.miopen.keys import LETTERS, conv_perf_key, find_key_op, is_batchnorm_key, parse_find_key
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.perf_db import PerfDb
from tunery.formats.miopen.sqlite import fits_sqlite, write_sqlite_perf_db
from tunery.publishing.selection import Selection
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import sha256, write_lines

_PREFIX = " ".join(f"WHEN '{LETTERS[op]}' THEN '{prefix}'" for op, prefix in records.ALGORITHM_PREFIXES.items())
# DuckDB's sort spills to disk and its `string_agg` does not, so the items are joined in Python.
_CARRIED_ITEMS = f"""
    SELECT find_key, coalesce(message, solver || ':' || time_ms || ',' || workspace_bytes || ','
        || CASE right(split_part(find_key, '_', 1), 1) {_PREFIX} END || algorithm)
    FROM carried ORDER BY find_key, place"""


def _our_lines(selection: Selection, choice: Choice) -> Iterator[tuple[str, str]]:
    """Key and line, in the order of the keys."""
    chosen = ((key, choice.find_line(key)) for key in sorted(choice.records))
    cursor = selection.db.execute(_CARRIED_ITEMS)
    items = chain.from_iterable(iter(lambda: cursor.fetchmany(10_000), []))
    carried = ((key, f"{key}={';'.join(item for _, item in own)}") for key, own in groupby(items, itemgetter(0)))
    return heapq.merge(chosen, carried)


def _items_of(line: str) -> list[str]:
    return line.partition("=")[2].split(";")


def _in_legacy_form(lines: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    left_out = 0
    for key, line in lines:
        op = find_key_op(key)
        entries = [records.parse_find_item(item, op) for item in _items_of(line)]
        kept = records.one_for_each_algorithm(entries)
        left_out += len(entries) - len(kept)
        yield key, f"{key}={';'.join(records.legacy_find_item(entry, op) for entry in kept)}"
    if left_out:
        log.warning("%d find-db entries are left out: up to ROCm 5.5 a record has one for each algorithm", left_out)


def _in_current_form(lines: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for key, line in lines:
        yield key, f"{key}={';'.join(map(records.in_current_form, _items_of(line)))}"


def _base_lines(base: BaseFiles, diagnostics: Diagnostics) -> dict[str, str]:
    """Faults and all: what we did not retune behaves as it does installed."""
    lines: dict[str, str] = {}
    for file in base.find_dbs:
        lines |= {key: f"{key}={items}" for _, key, items in records.split_lines(file, diagnostics)}
    return lines


def _write_find_db(path: Path, ours: Iterator[tuple[str, str]], base_lines: Mapping[str, str]) -> dict[str, str]:
    """Returns the base's lines that were not replaced."""
    kept = dict(base_lines)

    def lines() -> Iterator[str]:
        previous = None
        first = ((key, False, line) for key, line in ours)
        second = sorted((key, True, line) for key, line in base_lines.items())
        for key, _, line in heapq.merge(first, second):
            if key == previous:
                del kept[key]
            else:
                yield line
            previous = key

    write_lines(path, lines())
    if not path.stat().st_size:
        path.unlink()
    return kept


def _write_sqlite(path: Path, perf_db: PerfDb, target: MiopenTarget) -> None:
    fitting = list(filter(fits_sqlite, perf_db.keys()))
    write_sqlite_perf_db(path, {key: perf_db.params(key) for key in fitting})
    if left_out := len(perf_db.keys()) - len(fitting):
        log.warning("%d perf-db records are left out: ROCm %s has no batch norm or TF32 keys", left_out, target.rocm)
    if unread := sum(map(perf_db.unread_items, fitting)):
        log.warning("%d damaged or repeated entries of the base are left out of %s", unread, path.name)


def _write_perf_dbs(folder: Path, db_name: str, perf_db: PerfDb, target: MiopenTarget) -> None:
    path, keys = folder / target.perf_db(db_name), perf_db.keys()
    if target.sqlite_perf_db:
        _write_sqlite(path, perf_db, target)
        return
    norms = list(filter(is_batchnorm_key, keys))
    if not (norms and target.has_batchnorm_db):
        write_lines(path, perf_db.lines(keys))
    elif target.user:
        write_lines(path, perf_db.lines([key for key in keys if not is_batchnorm_key(key)]))
        write_lines(folder / target.batchnorm_db(db_name), perf_db.lines(norms))
    else:
        # A process reads one system perf-db for all operations: that of the first one that it tunes.
        write_lines(path, perf_db.lines(keys))
        write_lines(folder / target.batchnorm_db(db_name), perf_db.lines(keys))


def _apply_choice(perf_db: PerfDb, choice: Choice) -> dict[str, set[str]]:
    """Returns the solvers whose parameters have changed, by perf key."""
    changed: dict[str, set[str]] = defaultdict(set)
    for key, record in choice.params.items():
        before = perf_db.params(key)
        for solver, params in record.items():
            if before.get(solver, "").strip() != params:
                changed[key].add(solver)
            perf_db.remove(key, solver)
            if params:
                perf_db.set(key, solver, params)
    return changed


def _affected(selection: Selection, kept: Mapping[str, str], changed: Mapping[str, set[str]]) -> list[dict[str, str]]:
    """The records that we did not retune, but whose solver now loads other parameters than it was timed with."""
    query = "SELECT find_key, perf_key, solver FROM carried WHERE perf_key IN (SELECT unnest(?::TEXT[]))"
    items = selection.db.execute(query, [list(changed)]).fetchall()
    for key, line in kept.items():
        with suppress(InputError):  # MIOpen never looks such a line up
            conv = parse_find_key(key)
            if (perf_key := conv_perf_key(conv)) in changed:
                items += [(key, perf_key, records.parse_find_item(item, conv.op).solver) for item in _items_of(line)]
    names = ("find_key", "perf_key", "solver")
    return [dict(zip(names, item, strict=True)) for item in sorted(items) if item[2] in changed[item[1]]]


def _copy_companions(folder: Path, base: BaseFiles) -> None:
    for name, file in base.companions.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with file.open() as original, (folder / name).open("wb") as copy:
            shutil.copyfileobj(original, copy)


def write_miopen_files(
    folder: Path, selection: Selection, choice: Choice, base: BaseFiles, target: MiopenTarget, *, convert: bool
) -> dict[str, Any]:
    """Returns what the manifest says of them. `convert` rewrites imported legacy entries in the current form."""
    assert target.db_name
    diagnostics, perf_db = Diagnostics(), PerfDb()
    for file in base.perf_dbs:
        perf_db.add_file(file, diagnostics)
    for key, solver, params, _ in selection.imported_parameters:
        perf_db.set(key, solver, params)
    changed = _apply_choice(perf_db, choice)

    ours = _our_lines(selection, choice)
    if target.legacy_find_db:
        ours = _in_legacy_form(ours)
    elif convert:
        ours = _in_current_form(ours)
    find_db = folder / target.find_db(target.db_name)
    kept = _write_find_db(find_db, ours, _base_lines(base, diagnostics))
    diagnostics.finish()
    if target.legacy_find_db and (unread := sum(not records.is_legacy(_items_of(line)[0]) for line in kept.values())):
        log.warning("%d records of the base are in the current form, which ROCm %s does not read", unread, target.rocm)
    if find_db.exists() or perf_db.keys():
        _write_perf_dbs(folder, target.db_name, perf_db, target)
    databases = sorted(file.name for file in folder.glob(f"*{target.db_name}*"))
    _copy_companions(folder, base)

    affected = _affected(selection, kept, changed) if changed else []
    if affected:
        log.warning(
            "%d records that were not retuned now load other parameters; the manifest lists them", len(affected)
        )
    report = {
        "db_name": target.db_name,
        "files": databases,
        "shared_perf_keys": choice.shared_keys,
        "shared_perf_key_loss": choice.loss,
        "base": {name: sha256(file.path) for name, file in base.by_name.items()},
        "base_records_kept": len(kept),
        "records_with_changed_parameters": affected,
    }
    if base.left_out:
        report["base_files_left_out"] = base.left_out
    return report
