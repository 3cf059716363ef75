"""The record of runs. A live run holds a lock, by which others can tell it from one that was killed.

The table `runs` is only ever added to: a run gets a new row each time that its status changes.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
from filelock import FileLock

from tunery import __version__
from tunery.store.healing import heal
from tunery.store.schema import table_of
from tunery.store.store import Store, reading, records
from tunery.support.clock import Clock
from tunery.support.locks import is_locked, locked

# The key in a run's `settings` that says by how many seconds its times are ahead of the wall clock, if they are.
CLOCK_LEAD = "clock_lead_s"
_LOCK_FOLDER = ".running"


@dataclass(frozen=True)
class Run:
    """A run that is going on."""

    id: str
    clock: Clock
    """The source of every time that the run writes to the store."""


def _lock_folder(store: Store) -> Path:
    """Holds a lock file for each run that has not recorded its end, named by the run's id."""
    return store.path / _LOCK_FOLDER


def is_alive(store: Store, run_id: str) -> bool:
    """Whether the run's process still holds its lock."""
    return is_locked(_lock_folder(store) / run_id)


def live_runs(store: Path) -> list[str]:
    """The ids of the runs that are going on in the store in this folder. It needs no catalog."""
    return [lock_file.name for lock_file in store.glob(f"{_LOCK_FOLDER}/[0-9]*") if is_locked(lock_file)]


def history(store: Store, run_id: str) -> list[dict[str, Any]]:
    """A run's rows, the oldest first."""
    with reading(store.path) as db:
        return records(db, "FROM stored_runs WHERE run_id = ? ORDER BY recorded_at", [run_id])


def with_status(row: Mapping[str, object], status: str, recorded_at: datetime) -> pa.Table:
    """A new row for `runs`, which gives the run of `row` this status from that time on."""
    return table_of("runs", [{**row, "status": status, "recorded_at": recorded_at}])


def _record_killed_runs(store: Store, clock: Clock) -> None:
    """A run that has left a lock file, but holds no lock, died without recording its end."""
    for lock_file in _lock_folder(store).glob("[0-9]*"):
        run_id = lock_file.name
        if is_alive(store, run_id):
            continue
        rows = history(store, run_id)
        if rows and rows[-1]["status"] == "running":
            store.append(runs=with_status(rows[-1], "killed", clock.now()))
        lock_file.unlink(missing_ok=True)


def _as_valid_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which Parquet cannot store."""
    return name.encode(errors="replace").decode()


@contextmanager
def recorded_run(store: Store, kind: str, inputs: Sequence[str], settings: Mapping[str, Any]) -> Iterator[Run]:
    """Gives a new run. Records that it is running, and then whether it finished, failed or was interrupted."""
    clock = heal(store)
    lead_s = round(clock.lead_s())
    if lead_s:
        settings = {**settings, CLOCK_LEAD: lead_s}
    started_at = clock.now()
    run_id = f"{started_at:%Y%m%d-%H%M%S}-{uuid4().hex[:6]}"
    row = {
        "run_id": run_id,
        "kind": kind,
        "started_at": started_at,
        "inputs": [_as_valid_text(name) for name in inputs],
        "settings": json.dumps(settings, default=str),
        "tunery_version": __version__,
    }
    lock_file = _lock_folder(store) / run_id

    def record_end(status: str) -> None:
        store.append(runs=with_status(row, status, clock.now()))
        lock_file.unlink(missing_ok=True)

    run_lock = FileLock(lock_file)
    # Under the folder's lock, no other run can find our file before we have locked it, and take us for killed.
    with locked(_lock_folder(store)):
        _record_killed_runs(store, clock)
        run_lock.acquire()
    try:
        store.append(runs=with_status(row, "running", clock.now()))
        try:
            yield Run(run_id, clock)
        except BaseException as error:
            # A full disk may be why the run ends. Its lock file then stays, and the next run records it as killed.
            with suppress(OSError):
                record_end("failed" if isinstance(error, Exception) else "interrupted")
            raise
        record_end("finished")
    finally:
        run_lock.release()
