"""Taking results out of use. They move to a table of their own, so no query has to leave them out."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from tunery.errors import InputError, Refused
from tunery.options.places import DEFAULT_STORE
from tunery.store.changes import Change, changing
from tunery.store.parts import ROW_GROUP
from tunery.store.runs import history, is_alive, with_status
from tunery.store.store import Store, literal_path, new_connection
from tunery.support.files import StrPath

WITHDRAWN = "withdrawn"


def move_rows(change: Change, source: str, target: str, condition: str, *parameters: object) -> int:
    """Rewrites the files that hold rows which meet an SQL condition. Returns how many moved."""
    files = change.sound(source, change.files(source), thorough=False)
    if not files:
        return 0
    rows = "read_parquet(?, hive_partitioning = false)"
    with new_connection() as db:
        query = f"SELECT filename, count(*) FROM {rows} WHERE {condition} GROUP BY ALL"
        found = db.execute(query, [[literal_path(change.store / file) for file in files], *parameters]).fetchall()
        counts = {"/".join(Path(path).parts[-2:]): count for path, count in found}
        touched = change.sound(source, list(counts))
        for file in touched:
            for table, test in ((target, "IS TRUE"), (source, "IS NOT TRUE")):
                values = [literal_path(change.store / file), *parameters]
                selected = db.sql(f"FROM {rows} WHERE ({condition}) {test}", params=values)
                change.add(table, selected.to_arrow_reader(ROW_GROUP))
    change.retire(source, touched)
    return sum(counts[file] for file in touched)


def move_runs(change: Change, run_ids: Sequence[str], undo: bool = False) -> int:
    source, target = (WITHDRAWN, "results") if undo else ("results", WITHDRAWN)
    return move_rows(change, source, target, "run_id IN (SELECT unnest(?::TEXT[]))", run_ids) if run_ids else 0


def quarantine_races(change: Change, races: Sequence[tuple[str, datetime]]) -> None:
    """Races, by run and end, that were measured on a device which then failed its probe."""
    condition = "(run_id, finished_at) IN (SELECT unnest(?::TEXT[]), unnest(?::TIMESTAMP[]))"
    for source in ("results", WITHDRAWN) if races else ():
        move_rows(change, source, "benched", condition, *map(list, zip(*races, strict=True)))


def withdraw(run_id: str, *, store: StrPath = DEFAULT_STORE, undo: bool = False) -> int:
    """Take a run's results and workloads out of use, or put them back. Returns the number of results."""
    target = Store(store)
    rows = history(target, run_id)
    if not rows:
        raise InputError(f"{store} has no run {run_id}; `tunery sql 'FROM runs'` lists them")
    if is_alive(target, run_id):
        raise Refused(f"run {run_id} is still going; stop it first")
    before = [row["status"] for row in rows if row["status"] != WITHDRAWN]
    target.tidy()
    with changing(target.path) as change:
        change.add("runs", [with_status(rows[-1], before[-1] if undo and before else WITHDRAWN)])
        return move_runs(change, [run_id], undo)
