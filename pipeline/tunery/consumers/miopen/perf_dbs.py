"""Writing a folder's perf-dbs: the chosen parameters, laid over the imported ones and the base's."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tunery.consumers import Imported
from tunery.consumers.miopen.parameter_choice import Choice
from tunery.errors import InputError, log
from tunery.formats.miopen.keys import conv_perf_key, is_batchnorm_key, parse_find_key
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.perf_db import PerfDb
from tunery.formats.miopen.records import parse_find_item
from tunery.formats.miopen.sqlite import fits_sqlite, write_sqlite_perf_db
from tunery.support.files import write_lines

# Solvers by perf key.
Changes = Mapping[str, set[str]]


def apply_choice(perf_db: PerfDb, choice: Choice) -> Changes:
    """Put the chosen parameters into `perf_db`. Returns the solvers whose parameters that changes."""
    changed: dict[str, set[str]] = defaultdict(set)
    for key, record in choice.params.items():
        before = perf_db.params(key)
        for solver, params in record.items():
            if before.get(solver, "").strip() != params:
                changed[key].add(solver)
            perf_db.remove(key, solver)
            if params:
                perf_db.set(key, solver, params)
    return dict(changed)


def _write_sqlite(path: Path, perf_db: PerfDb, target: MiopenTarget) -> None:
    keys = perf_db.keys()
    fitting = [key for key in keys if fits_sqlite(key)]
    write_sqlite_perf_db(path, {key: perf_db.params(key) for key in fitting})
    left_out = len(keys) - len(fitting)
    if left_out:
        log.warning("%d perf-db records are left out: ROCm %s has no batch norm or TF32 keys", left_out, target.rocm)
    unread = sum(perf_db.unread_items(key) for key in fitting)
    if unread:
        log.warning("%d damaged or repeated entries of the base are left out of %s", unread, path.name)


def write_perf_dbs(folder: Path, db_name: str, perf_db: PerfDb, target: MiopenTarget) -> None:
    """One file, or two where the target has a perf-db for batch norm."""
    path = folder / target.perf_db(db_name)
    if target.sqlite_perf_db:
        _write_sqlite(path, perf_db, target)
        return
    keys = perf_db.keys()
    norm_keys = [key for key in keys if is_batchnorm_key(key)]
    if not (norm_keys and target.has_batchnorm_db):
        write_lines(path, perf_db.lines(keys))
    elif target.user:
        conv_keys = [key for key in keys if not is_batchnorm_key(key)]
        write_lines(path, perf_db.lines(conv_keys))
        write_lines(folder / target.batchnorm_db(db_name), perf_db.lines(norm_keys))
    else:
        # A process reads one system perf-db for all operations: that of the first operation that it tunes.
        write_lines(path, perf_db.lines(keys))
        write_lines(folder / target.batchnorm_db(db_name), perf_db.lines(keys))


def affected_records(imported: Imported, kept: Mapping[str, str], changed: Changes) -> list[dict[str, str]]:
    """The find-db entries that were not retuned, but whose solver now loads other parameters than it was timed with.

    `kept` are the base's records that stay in the find-db.
    """
    if not changed:
        return []
    from duckdb import ColumnExpression, ConstantExpression

    has_changed_key = ColumnExpression("perf_key").isin(*map(ConstantExpression, changed))
    entries = imported.rankings.filter(has_changed_key).project("find_key, perf_key, solver").fetchall()
    for find_key, items in kept.items():
        with suppress(InputError):  # MIOpen never looks such a line up
            conv = parse_find_key(find_key)
            perf_key = conv_perf_key(conv)
            if perf_key in changed:
                entries += [(find_key, perf_key, parse_find_item(item, conv.op).solver) for item in items.split(";")]
    return [
        {"find_key": find_key, "perf_key": perf_key, "solver": solver}
        for find_key, perf_key, solver in sorted(entries)
        if solver in changed[perf_key]
    ]
