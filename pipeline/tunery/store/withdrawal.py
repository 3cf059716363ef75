"""Taking results out of use. They move to a table of their own, so no query has to leave them out."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from tunery.errors import InputError, Refused
from tunery.options.places import DEFAULT_STORE
from tunery.problems.arguments import as_str
from tunery.store.changes import Change, changing
from tunery.store.databases import new_connection
from tunery.store.healing import heal
from tunery.store.lost_rows import RECOVERED, WITHDRAWN
from tunery.store.parts import ROW_GROUP
from tunery.store.runs import history, is_alive, with_status
from tunery.store.store import Store, literal_path, reading
from tunery.support.files import StrPath

_FROM_FILES = "FROM read_parquet(?, hive_partitioning = false, union_by_name = true)"


def _name_in_store(path: str) -> str:
    """TABLE/FILE, as the catalog lists it."""
    return "/".join(Path(path).parts[-2:])


def move_rows(change: Change, source: str, target: str, condition: str, *parameters: object) -> int:
    """Move the rows that meet an SQL condition from one table to another, and return how many moved.

    Files are immutable, so each that holds such rows is replaced by two new ones, one in each table.
    """
    files = change.keep_readable(source, change.files(source), thorough=False)
    if not files:
        return 0
    with new_connection() as db:
        paths = [literal_path(change.store / file) for file in files]
        counting = f"SELECT filename, count(*) {_FROM_FILES} WHERE {condition} GROUP BY ALL"
        found = db.execute(counting, [paths, *parameters]).fetchall()
        moving_rows = {_name_in_store(path): count for path, count in found}
        # These are checked in full, because their new copies get new checksums, which would hide any damage.
        files_to_split = change.keep_readable(source, list(moving_rows), thorough=True)
        for file in files_to_split:
            values = [literal_path(change.store / file), *parameters]
            moving = db.sql(f"{_FROM_FILES} WHERE ({condition}) IS TRUE", params=values)
            change.add(target, moving.to_arrow_reader(ROW_GROUP))
            staying = db.sql(f"{_FROM_FILES} WHERE ({condition}) IS NOT TRUE", params=values)
            change.add(source, staying.to_arrow_reader(ROW_GROUP))
    change.retire(source, files_to_split)
    return sum(moving_rows[file] for file in files_to_split)


def move_runs(change: Change, run_ids: Sequence[str], undo: bool = False) -> int:
    """Move these runs' results out of use or, with `undo`, back into use. Returns how many moved."""
    if not run_ids:
        return 0
    condition = "run_id IN (SELECT unnest(?::TEXT[]))"
    if undo:
        return move_rows(change, WITHDRAWN, "results", condition, run_ids)
    return move_rows(change, "results", WITHDRAWN, condition, run_ids)


def quarantine_races(change: Change, races: Sequence[tuple[str, datetime]]) -> None:
    """Move races to the table `benched`, because their device failed its probe afterwards.

    A race is named by its run's id and the time when it finished. Withdrawn races are moved too, so that restoring
    their run does not bring them back.
    """
    if not races:
        return
    run_ids = [run_id for run_id, _ in races]
    finish_times = [finished_at for _, finished_at in races]
    condition = "(run_id, finished_at) IN (SELECT unnest(?::TEXT[]), unnest(?::TIMESTAMP[]))"
    for source in ("results", WITHDRAWN):
        move_rows(change, source, "benched", condition, run_ids, finish_times)


def apply_withdrawals(change: Change) -> None:
    """Move each race to the table where it now belongs, by its run's status and by the table `benched`.

    One store may have withdrawn, restored or quarantined races that another still holds as they were before.
    """
    with reading(change.store, change.catalog) as db:
        statuses = db.execute("SELECT run_id, status FROM runs").fetchall()
        ever_withdrawn = set(db.execute("SELECT run_id FROM stored_runs WHERE status = ?", [WITHDRAWN]).fetchall())
        quarantined = db.execute("SELECT DISTINCT run_id, finished_at FROM stored_benched").fetchall()
    withdrawn_runs = [run_id for run_id, status in statuses if status == WITHDRAWN]
    # A run with no record of a withdrawal was not put back. If it has withdrawn results, that record was lost.
    restored_runs = [run_id for run_id, status in statuses if status != WITHDRAWN and (run_id,) in ever_withdrawn]
    quarantine_races(change, quarantined)
    move_runs(change, withdrawn_runs)
    move_runs(change, restored_runs, undo=True)


def withdraw(run_id: str, *, store: StrPath = DEFAULT_STORE, undo: bool = False) -> int:
    """Take a run's results and workloads out of use, or put them back.

    Nothing is deleted. Queries, reports and later releases behave as if the run had never been made. Releases that are
    already published do not change.

    Args:
        run_id: The run's id, as the view `runs` lists it.
        store: The store's folder.
        undo: Put a withdrawn run back into use, with the status that it had before.

    Returns:
        The number of results that were taken out or put back. It is 0 if that had already been done.

    Raises:
        InputError: `store` is not a store, or has no such run.
        Refused: The run is still going.
        TuneryError: The store has a newer format than this Tunery reads, or stays locked by another process.
    """
    run_id = as_str(run_id, "a run's id")
    target = Store(store)
    clock = heal(target)
    rows = history(target, run_id)
    if not rows:
        raise InputError(f"{store} has no run {run_id}; `tunery sql 'FROM runs'` lists them")
    if is_alive(target, run_id):
        raise Refused(f"run {run_id} is still going; stop it first")
    earlier_statuses = [RECOVERED] + [row["status"] for row in rows if row["status"] != WITHDRAWN]
    new_status = earlier_statuses[-1] if undo else WITHDRAWN
    with changing(target.path) as change:
        change.add("runs", [with_status(rows[-1], new_status, clock.now())])
        return move_runs(change, [run_id], undo=undo)
