"""A folder's find-db and perf-dbs."""

import heapq
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from tunery.errors import Diagnostics, InputError, log
from tunery.files import sha256, write_lines
from tunery.formats.miopen.databases import read_any_perf_db
from tunery.formats.miopen.keys import BATCHNORM_KEY, LETTERS, conv_perf_key, parse_find_key
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.records import ALGORITHM_PREFIXES, FindEntry, legacy_find_line, parse_find_item, perf_lines
from tunery.formats.miopen.sqlite import fits_sqlite, write_sqlite_perf_db
from tunery.publishing.base import BaseFiles
from tunery.publishing.perf_choice import Choice
from tunery.publishing.selection import Selection

_PREFIX = " ".join(f"WHEN '{LETTERS[op]}' THEN '{prefix}'" for op, prefix in ALGORITHM_PREFIXES.items())
# DuckDB's sort spills to disk and its `string_agg` does not, so the items are joined in Python.
_CARRIED_ITEMS = f"""
    SELECT find_key, solver || ':' || time_ms || ',' || workspace_bytes || ','
        || CASE right(split_part(find_key, '_', 1), 1) {_PREFIX} END || algorithm
    FROM carried ORDER BY find_key, place"""

Parameters = dict[str, dict[str, str]]


def _our_lines(selection: Selection, choice: Choice) -> Iterator[tuple[str, str]]:
    """Key and line, in the order of the keys."""

    chosen = ((key, choice.find_line(key)) for key in sorted(choice.records))
    cursor = selection.db.execute(_CARRIED_ITEMS)
    items = chain.from_iterable(iter(lambda: cursor.fetchmany(10_000), []))
    carried = ((key, f"{key}={';'.join(item for _, item in own)}") for key, own in groupby(items, itemgetter(0)))
    return heapq.merge(chosen, carried)


def _entries(line: str) -> tuple[str, str, list[FindEntry]]:
    key, _, items = line.partition("=")
    op = parse_find_key(key).op
    return key, op, [parse_find_item(item, op) for item in items.split(";")]


def _base_lines(base: BaseFiles) -> dict[str, str]:
    """Kept byte for byte, faults and all: what we did not retune behaves as it does installed."""
    lines: dict[str, str] = {}
    for file in base.find_dbs:
        own: dict[str, str] = {}
        for _, line in file.lines(Diagnostics()):
            if "=" in line:
                own.setdefault(line.partition("=")[0].strip(), line.strip())
        lines |= own
    return lines


def _write_find_db(path: Path, selection: Selection, choice: Choice, kept: dict[str, str], legacy: bool) -> None:
    """Leaves in `kept` the base's lines that were not replaced."""

    def lines() -> Iterator[str]:
        previous = None
        ours = (
            (key, 0, legacy_find_line(*_entries(line)) if legacy else line)
            for key, line in _our_lines(selection, choice)
        )
        for key, from_base, line in heapq.merge(ours, sorted((key, 1, line) for key, line in kept.items())):
            if key != previous:
                yield line
            elif from_base:
                del kept[key]
            previous = key

    write_lines(path, lines())
    if not path.stat().st_size:
        path.unlink()


def _write_perf_dbs(path: Path, db_name: str, params: Parameters, target: MiopenTarget) -> None:
    norms = {key: record for key, record in params.items() if record and BATCHNORM_KEY.fullmatch(key)}
    convs = {key: record for key, record in params.items() if record and key not in norms}
    if norms and target.has_batchnorm_db:
        write_lines(path / target.batchnorm_db(db_name), perf_lines(norms))
    if target.sqlite_perf_db:
        write_sqlite_perf_db(path / target.perf_db(db_name), convs)
    else:
        write_lines(path / target.perf_db(db_name), perf_lines(convs))
    unread = len(norms) * (not target.has_batchnorm_db) + target.sqlite_perf_db * sum(not fits_sqlite(k) for k in convs)
    if unread:
        log.warning("%d perf-db records are left out: ROCm %s has no batch norm or TF32 keys", unread, target.rocm)


def _affected(selection: Selection, kept: Mapping[str, str], changed: Mapping[str, set[str]]) -> list[dict[str, str]]:
    """The records that we did not retune, but whose solver now loads other parameters than it was timed with."""
    query = "SELECT find_key, perf_key, solver FROM carried WHERE perf_key IN (SELECT unnest(?::TEXT[]))"
    items = selection.db.execute(query, [list(changed)]).fetchall()
    for key, line in kept.items():
        with suppress(InputError):  # MIOpen never looks such a line up
            if (perf_key := conv_perf_key(parse_find_key(key))) in changed:
                items += [(key, perf_key, entry.solver) for entry in _entries(line)[2]]
    names = ("find_key", "perf_key", "solver")
    return [dict(zip(names, item, strict=True)) for item in sorted(items) if item[2] in changed[item[1]]]


def write_miopen_files(
    path: Path, db_name: str, selection: Selection, choice: Choice, base: BaseFiles, target: MiopenTarget
) -> dict[str, Any]:
    """Returns what the manifest says of them."""
    params: Parameters = defaultdict(dict)
    for file in base.perf_dbs:
        for key, _, record in read_any_perf_db(file, Diagnostics()):
            params[key] |= record
    for key, solver, values, _ in selection.imported_parameters:
        params[key][solver] = values
    changed: dict[str, set[str]] = defaultdict(set)
    for key, record in choice.params.items():
        for solver, values in record.items():
            if params[key].pop(solver, "") != values:
                changed[key].add(solver)
            params[key] |= {solver: values} if values else {}

    kept = _base_lines(base)
    _write_find_db(path / target.find_db(db_name), selection, choice, kept, target.legacy_find_db)
    if (path / target.find_db(db_name)).exists() or any(params.values()):
        _write_perf_dbs(path, db_name, params, target)
    databases = sorted(file.name for file in path.glob(f"*{db_name}*"))
    for file in base.companions:
        with file.open() as original, (path / file.plain_name).open("wb") as copy:
            shutil.copyfileobj(original, copy)

    affected = _affected(selection, kept, changed) if changed else []
    if affected:
        log.warning(
            "%d records that were not retuned now load other parameters; the manifest lists them", len(affected)
        )
    return {
        "db_name": db_name,
        "files": databases,
        "shared_perf_keys": choice.shared_keys,
        "shared_perf_key_loss": choice.loss,
        "base": {file.plain_name: sha256(file.path) for file in base.all},
        "base_records_kept": len(kept),
        "records_with_changed_parameters": affected,
    }
