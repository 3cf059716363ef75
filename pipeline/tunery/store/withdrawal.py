"""Taking results out of use. They move to a table of their own, so no query has to leave them out."""

from collections.abc import Sequence
from datetime import datetime

import duckdb

from tunery.errors import InputError, Refused
from tunery.options.places import DEFAULT_STORE
from tunery.problems.arguments import as_str
from tunery.runtime.machine import Machine
from tunery.store.barring import BARRED, apply_card_withdrawals
from tunery.store.card_withdrawal import as_store_time, withdraw_card
from tunery.store.changes import Change, changing
from tunery.store.healing import heal
from tunery.store.lost_rows import RECOVERED, WITHDRAWN
from tunery.store.moving import RaceId, move_races, move_rows
from tunery.store.pooling import refresh_pools
from tunery.store.runs import history, is_alive, with_status
from tunery.store.store import Store, reading
from tunery.support.files import StrPath


def move_runs(change: Change, run_ids: Sequence[str], undo: bool = False) -> int:
    """Move these runs' results out of use or, with `undo`, back into use. Returns how many moved."""
    if not run_ids:
        return 0
    condition = "run_id IN (SELECT unnest(?::TEXT[]))"
    if undo:
        return move_rows(change, WITHDRAWN, "results", condition, run_ids)
    return move_rows(change, "results", WITHDRAWN, condition, run_ids)


def quarantine_races(change: Change, races: Sequence[RaceId]) -> None:
    """Move races to the table `benched`, because their device failed its probe afterwards.

    Withdrawn races are moved too, so that restoring their run or their card does not bring them back.
    """
    for source in ("results", WITHDRAWN, BARRED):
        move_races(change, source, "benched", races)


def quarantined_races(db: duckdb.DuckDBPyConnection) -> list[RaceId]:
    return db.execute("SELECT DISTINCT run_id, finished_at FROM stored_benched").fetchall()


def apply_withdrawals(change: Change) -> None:
    """Move each race to the table where it now belongs, by its run's status, its cards and the table `benched`.

    One store may have withdrawn, restored or quarantined races that another still holds as they were before.
    """
    with reading(change.store, change.catalog) as db:
        statuses = db.execute("SELECT run_id, status FROM runs").fetchall()
        ever_withdrawn = set(db.execute("SELECT run_id FROM stored_runs WHERE status = ?", [WITHDRAWN]).fetchall())
        quarantined = quarantined_races(db)
    withdrawn_runs = [run_id for run_id, status in statuses if status == WITHDRAWN]
    # A run with no record of a withdrawal was not put back. If it has withdrawn results, that record was lost.
    restored_runs = [run_id for run_id, status in statuses if status != WITHDRAWN and (run_id,) in ever_withdrawn]
    quarantine_races(change, quarantined)
    move_runs(change, withdrawn_runs)
    move_runs(change, restored_runs, undo=True)
    apply_card_withdrawals(change)


def _withdraw_run(store: Store, run_id: str, *, undo: bool) -> int:
    clock = heal(store)
    rows = history(store, run_id)
    if not rows:
        raise InputError(f"{store.path} has no run {run_id}; `tunery sql 'FROM runs'` lists them")
    if is_alive(store, run_id):
        raise Refused(f"run {run_id} is still going; stop it first")
    earlier_statuses = [RECOVERED] + [row["status"] for row in rows if row["status"] != WITHDRAWN]
    new_status = earlier_statuses[-1] if undo else WITHDRAWN
    with changing(store.path) as change:
        change.add("runs", [with_status(rows[-1], new_status, clock.now())])
        moved = move_runs(change, [run_id], undo=undo)
        moved += apply_card_withdrawals(change)  # the run may itself be a card's withdrawal
        refresh_pools(change)
    return moved


def withdraw(
    run_id: str | None = None,
    *,
    host: str | None = None,
    gpu: str | None = None,
    since: datetime | str | None = None,
    store: StrPath = DEFAULT_STORE,
    undo: bool = False,
) -> int:
    """Take the results of a run, a host or a card out of use, or put them back.

    Nothing is deleted. Queries, reports and later releases behave as if the races had never been run, and a run's
    workloads no longer count. Releases that are already published do not change.

    Args:
        run_id: The run's id, as the view `runs` lists it. Give either this or `host`.
        host: A host, as the view `cards` lists it. Every race that it has had any part in is withdrawn as a whole.
            Its races from now on count.
        gpu: Only this card of the host.
        since: Only the host's races from this time on. A text is in ISO form. Without a zone, the time is in UTC.
        store: The store's folder.
        undo: Put back what was withdrawn. A run gets the status that it had before.

    Returns:
        The number of results that were taken out or put back. It is 0 if that had already been done.

    Raises:
        InputError: `store` is not a store, or has no such run, host or card.
        Refused: The run is still going, or one that is still going uses the host or the card.
        TuneryError: The store has a newer format than this Tunery reads, or stays locked by another process.
    """
    if (run_id is None) == (host is None):
        raise InputError("name either a run or a host to withdraw")
    if host is None:
        if gpu is not None or since is not None:
            raise InputError("gpu and since go with a host, and not with a run")
        run_id = as_str(run_id, "a run's id")
        return _withdraw_run(Store(store), run_id, undo=undo)
    card = Machine(as_str(host, "a host"), None if gpu is None else as_str(gpu, "a card"))
    since_utc = None if since is None else as_store_time(since)
    return withdraw_card(Store(store), card, since_utc, undo=undo)
