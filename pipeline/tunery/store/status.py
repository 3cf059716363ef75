"""The status of jobs: a small file for each, which its driver keeps locked and rewrites as it goes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

from tunery.errors import InputError
from tunery.options.places import DEFAULT_STORE
from tunery.store.runs import is_alive
from tunery.store.store import Store, reading, records
from tunery.support import clock
from tunery.support.files import StrPath, write_lines
from tunery.support.locks import is_locked, locked

RUNNING = "running"
# Its driver lives, but has stopped reporting: it is suspended, or the store's disk is full.
UNRESPONSIVE = "unresponsive"
# Its driver is dead, and recorded no end.
KILLED = "killed"

_FOLDER = ".status"
_JOBS_KEPT = 20
_SILENCE_S = 60
_RECORDED_RUNS = """
    SELECT run_id, kind, status AS state, inputs, started_at, coalesce(r.finished_at, started_at) AS updated_at,
        count(*) FILTER (place = 1 AND complete) AS done,
        count(*) FILTER (outcome NOT IN ('ok', 'skipped')) AS failures
    FROM runs r LEFT JOIN (SELECT run_id, place, complete, status AS outcome FROM stored_results) USING (run_id)
    WHERE kind IN ('tune', 'upgrade', 'recheck') AND run_id = coalesce(?, run_id)
    GROUP BY ALL ORDER BY started_at DESC LIMIT 1"""


@dataclass(frozen=True, kw_only=True)
class DeviceStatus:
    """What one worker of a job is doing."""

    host: str | None
    gpu: str | None
    device: str
    state: str
    """`busy`, `probing`, `idle`, `quarantined` or `lost`."""
    done: int
    """How many races it has completed."""
    problem: str | None = None
    """The one that it is busy with, in words."""
    busy_s: float | None = None
    """For how long it has had that problem."""


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """How far a run of `tune`, `upgrade` or `recheck` has come."""

    state: str
    """`running`, `unresponsive`, `finished`, `failed`, `interrupted` or `killed`."""
    done: int = 0
    total: int | None = None
    """The races that are planned so far. None while it plans, and where that was not recorded."""
    failures: int = 0
    """The candidates that have failed. Skipped ones do not count."""
    eta_s: float | None = None
    """An estimate of the time until the races end. None if there is none yet, or if the job has broken off."""
    devices: Sequence[DeviceStatus] = ()
    stage: str | None = None
    """`plan`, `measure` or `publish`."""
    message: str | None = None
    """Why it has failed or published nothing, or else its release."""
    run_id: str | None = None
    kind: str
    inputs: Sequence[str] = ()
    driver: str | None = None
    """Its host and process id."""
    started_at: datetime
    updated_at: datetime
    """In UTC, as is `started_at`."""
    other_running: Sequence[str] = ()
    """The run ids of the store's other jobs that are going on."""

    @property
    def is_going_on(self) -> bool:
        return self.state in (RUNNING, UNRESPONSIVE)


class StatusFile:
    """One job's file. From when it is made until `close`, readers know that the job's driver lives."""

    def __init__(self, store: Path) -> None:
        folder = store / _FOLDER
        folder.mkdir(exist_ok=True)
        with locked(folder):
            earlier = _files(store)
            # They are numbered, since the drivers' clocks may differ.
            number = int(earlier[0].stem.partition("-")[0]) + 1 if earlier else 0
            self._path = folder / f"{number:09}-{uuid4().hex[:6]}.json"
            self._lock = FileLock(_lock_of(self._path), thread_local=False)
            self._lock.acquire()
            for path in earlier[_JOBS_KEPT:]:
                if not is_locked(_lock_of(path)):
                    path.unlink()
                    _lock_of(path).unlink(missing_ok=True)

    def write(self, job: JobStatus) -> None:
        write_lines(self._path, [json.dumps(asdict(job), default=str)])

    def close(self) -> None:
        self._lock.release()


def _lock_of(path: Path) -> Path:
    return path.with_suffix(".lock")


def _files(store: Path) -> list[Path]:
    """The latest job's first."""
    return sorted((store / _FOLDER).glob("[0-9]*-*.json"), reverse=True)


def _parsed(fields: dict[str, Any]) -> JobStatus:
    fields["devices"] = [DeviceStatus(**device) for device in fields["devices"]]
    for name in ("started_at", "updated_at"):
        fields[name] = datetime.fromisoformat(fields[name])
    return JobStatus(**fields)


def _read(path: Path) -> JobStatus | None:
    """None for a file that is damaged or gone, in whose place the store's own record serves."""
    has_driver = is_locked(_lock_of(path))  # first, since a driver writes its end before it lets go
    try:
        job = _parsed(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None
    if job.state != RUNNING:
        return job
    if not has_driver:
        lost = [replace(device, state="lost", problem=None, busy_s=None) for device in job.devices]
        return replace(job, state=KILLED, eta_s=None, devices=lost, message="its driver is dead")
    if (clock.now() - job.updated_at).total_seconds() > _SILENCE_S:
        return replace(job, state=UNRESPONSIVE, eta_s=None)
    return job


def _from_tables(store: Store, run_id: str | None) -> JobStatus | None:
    """For a run whose file is gone, or that an older version made."""
    with reading(store.path) as db:
        rows = records(db, _RECORDED_RUNS, [run_id])
    if not rows:
        return None
    job = JobStatus(**rows[0])
    if job.state == RUNNING and not is_alive(store, rows[0]["run_id"]):
        return replace(job, state=KILLED, message="its driver is dead")
    return job


def status(*, store: StrPath = DEFAULT_STORE, run_id: str | None = None) -> JobStatus:
    """The status of the job that is running on a store, or else of its last. It only reads.

    Args:
        store: The store's folder.
        run_id: Which job. By default the latest of those that are going on.

    Raises:
        InputError: The folder is not a store, or has no such job.
    """
    target = Store(store)
    jobs = [job for job in map(_read, _files(target.path)) if job]
    going_on = [job for job in jobs if job.is_going_on]
    wanted = (job for job in (*going_on, *jobs) if run_id in (None, job.run_id))
    found = next(wanted, None) or _from_tables(target, run_id)
    if found is None:
        raise InputError(f"{store} has no tuning run {run_id}" if run_id else f"nothing has been tuned into {store}")
    return replace(found, other_running=[job.run_id for job in going_on if job is not found and job.run_id])
