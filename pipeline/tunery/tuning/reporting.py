"""Telling others how a run is going: in its status file, and in a line of the log now and then."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from humanfriendly import format_timespan
from humanfriendly.text import pluralize

from tunery.errors import log
from tunery.providers import Status
from tunery.runtime.machine import Machine
from tunery.store.catalog import CATALOG
from tunery.store.status import RUNNING, DeviceStatus, JobStatus, StatusFile
from tunery.support import clock
from tunery.tuning.summary import TuneSummary

# The attribute that marks a log record as a line of progress, which a terminal's bar makes needless.
PROGRESS = "progress"
_WRITE_EVERY_S = 1.0
# The pause between two lines doubles, from the first of these to the second.
_FIRST_PAUSE_S = 5.0
_LONGEST_PAUSE_S = 120.0


def progress_sentence(job: JobStatus) -> str:
    """As in `12/40 problems, 3 failures, 8 devices, about 5 minutes left`."""
    parts = [f"{job.done}/{'?' if job.total is None else job.total} problems", pluralize(job.failures, "failure")]
    if job.is_going_on and job.devices:
        working = sum(device.state not in ("lost", "quarantined") for device in job.devices)
        parts.append(pluralize(working, "device"))
        if working < len(job.devices):
            parts.append(f"{len(job.devices) - working} lost or quarantined")
    if job.eta_s and job.done != job.total:
        parts.append(f"about {format_timespan(max(1, round(job.eta_s)), max_units=2)} left")
    return ", ".join(parts)


class Reporter:
    """Holds a run's latest status. A thread of its own writes that out, so that no device waits for a disk."""

    def __init__(self, store: Path, kind: str, inputs: Sequence[str]) -> None:
        self._store = store
        self._file: StatusFile | None = None
        began = clock.now()
        driver = f"{Machine.here(None).host} {os.getpid()}"
        self._job = JobStatus(
            state=RUNNING, stage="plan", kind=kind, inputs=inputs, driver=driver, started_at=began, updated_at=began
        )
        self._ends_at: float | None = None
        self._ended = threading.Event()
        self._writing = threading.Lock()
        self._next_line_at = 0.0
        self._pause_s = _FIRST_PAUSE_S

    def update(self, summary: TuneSummary, devices: Sequence[DeviceStatus], ends_at: float | None) -> None:
        """`ends_at` is when the races are expected to end, on the monotonic clock."""
        failures = summary.statuses.total() - summary.statuses[Status.OK] - summary.statuses[Status.SKIPPED]
        total = summary.measured + summary.remaining
        self._job = replace(self._job, done=summary.measured, total=total, failures=failures, devices=devices)
        self._ends_at = ends_at

    def begin(self, stage: str, run_id: str | None) -> None:
        self._job = replace(self._job, stage=stage, run_id=run_id)
        self._ends_at = None
        self._write()

    @contextmanager
    def reporting(self, summary: TuneSummary) -> Iterator[None]:
        """For the whole run. Its end is that of the block."""
        thread = threading.Thread(target=self._keep_reporting, daemon=True)
        thread.start()
        state = "finished"
        message = None
        try:
            yield
            message = summary.refusal or (summary.release and f"published {summary.release}")
        except BaseException as error:
            state = "failed" if isinstance(error, Exception) else "interrupted"
            message = str(error) if isinstance(error, Exception) else None
            raise
        finally:
            self._ended.set()
            thread.join()
            self._end(state, message or None)

    def _end(self, state: str, message: str | None) -> None:
        devices = [_at_rest(device) for device in self._job.devices]
        eta_s = 0.0 if state == "finished" else None
        self._job = replace(self._job, state=state, message=message, eta_s=eta_s, devices=devices)
        self._write()
        if self._file is not None:
            self._file.close()
        if self._job.total:
            log.info("%s: %s", state.capitalize(), progress_sentence(self._job), extra={PROGRESS: True})

    def _current(self) -> JobStatus:
        job = replace(self._job, updated_at=clock.now())
        ends_at = self._ends_at
        if job.state != RUNNING or ends_at is None:
            return job
        return replace(job, eta_s=round(max(_WRITE_EVERY_S, ends_at - time.monotonic()), 1))

    def _write(self) -> None:
        """A run that fails before it has made its store leaves nothing. Nor does a full disk end it here."""
        with self._writing, suppress(OSError):
            if self._file is None and (self._store / CATALOG).exists():
                self._file = StatusFile(self._store)
            if self._file is not None:
                self._file.write(self._current())

    def _keep_reporting(self) -> None:
        while not self._ended.wait(_WRITE_EVERY_S):
            self._write()
            job = self._current()
            if job.total and job.stage == "measure" and time.monotonic() >= self._next_line_at:
                log.info("%s Tuning: %s", time.strftime("%H:%M:%S"), progress_sentence(job), extra={PROGRESS: True})
                self._next_line_at = time.monotonic() + self._pause_s
                self._pause_s = min(_LONGEST_PAUSE_S, 2 * self._pause_s)


def _at_rest(device: DeviceStatus) -> DeviceStatus:
    if device.state in ("lost", "quarantined"):
        return device
    return replace(device, state="idle", problem=None, busy_s=None)
