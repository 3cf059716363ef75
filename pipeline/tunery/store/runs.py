"""The record of runs. A live run holds a lock, by which others can tell it from one that was killed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import pyarrow as pa
from filelock import FileLock, Timeout

from tunery import __version__
from tunery.store.schema import table_of
from tunery.store.store import Store, records
from tunery.support.clock import now
from tunery.support.locks import locked

_LOCKS = ".running"


def is_alive(store: Store, run_id: str) -> bool:
    path = store.path / _LOCKS / run_id
    try:
        if path.exists():
            with FileLock(path, timeout=0):
                return False
    except Timeout:
        return True
    return False


def history(store: Store, run_id: str) -> list[dict[str, Any]]:
    """A run's rows, the oldest first."""
    with store.connect() as db:
        return records(db, "FROM stored_runs WHERE run_id = ? ORDER BY recorded_at", [run_id])


def with_status(row: Mapping[str, Any], status: str) -> pa.Table:
    return table_of("runs", [{**row, "status": status, "recorded_at": now()}])


def _bury_killed(store: Store) -> None:
    for path in (store.path / _LOCKS).glob("[0-9]*"):
        if not is_alive(store, path.name):
            for row in history(store, path.name)[-1:]:
                if row["status"] == "running":
                    store.append(runs=with_status(row, "killed"))
            path.unlink(missing_ok=True)


@contextmanager
def recorded_run(store: Store, kind: str, inputs: Sequence[str], settings: Mapping[str, Any]) -> Iterator[str]:
    """Gives a new run's id, and records how the block ends."""
    started_at = now()
    run_id = f"{started_at:%Y%m%d-%H%M%S}-{uuid4().hex[:6]}"
    names = [name.encode(errors="replace").decode() for name in inputs]
    row = {"run_id": run_id, "kind": kind, "started_at": started_at, "inputs": names}
    row |= {"settings": json.dumps(settings, default=str), "tunery_version": __version__}

    store.tidy()
    path = store.path / _LOCKS / run_id
    alive = FileLock(path)
    with locked(path.parent):
        _bury_killed(store)
        alive.acquire()
    try:
        store.append(runs=with_status(row, "running"))
        try:
            yield run_id
        except BaseException as error:
            with suppress(OSError):  # a full disk may be why the run ends; the next one then records it as killed
                store.append(runs=with_status(row, "failed" if isinstance(error, Exception) else "interrupted"))
                path.unlink(missing_ok=True)
            raise
        store.append(runs=with_status(row, "finished"))
        path.unlink(missing_ok=True)
    finally:
        alive.release()
