"""Writing races to the store on a thread of its own, so that no device waits for a disk."""

import errno
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import datetime

from tunery.cluster.outcomes import Finished, Outcome
from tunery.errors import TuneryError, log
from tunery.options.measuring import MeasureSettings
from tunery.store.changes import changing
from tunery.store.rows import race_rows
from tunery.store.schema import table_of
from tunery.store.store import Store
from tunery.store.withdrawal import quarantine_races
from tunery.tuning.planning import CARRIED

# With this many races unwritten the driver waits, so that its memory is bounded whatever the disk does.
_MAX_UNWRITTEN = 256
# How often a write to a full disk is tried again.
_RETRY_S = 1.0
# A write takes Python's interpreter lock from the thread that feeds the devices. So after each the recorder rests for
# this many times as long as the write took, up to a limit.
_REST_FACTOR = 4
_MAX_REST_S = 0.2


class Recorder:
    """Stores a scheduler's outcomes in the background, one write at a time.

    What arrives during one write goes into the next, so the faster races come, the fewer files they take.
    """

    def __init__(self, store: Store, run_id: str, settings: MeasureSettings, patience_s: float) -> None:
        """`patience_s` is how long it waits for room on a full disk."""
        self._store = store
        self._run_id = run_id
        self._settings = settings
        self._patience_s = patience_s
        self._unwritten: list[Outcome] = []
        self._closing = threading.Event()
        self._rest_until = 0.0
        self._thread = ThreadPoolExecutor(1)
        self._last_write: Future[None] = self._thread.submit(self._write, [])  # empty, so that there always is one

    def add(self, outcomes: Sequence[Outcome]) -> None:
        """Call it often, also with nothing, because only a call starts a write. Raises what an earlier write raised."""
        self._unwritten += outcomes
        is_rested = self._last_write.done() and time.monotonic() >= self._rest_until
        if is_rested or len(self._unwritten) >= _MAX_UNWRITTEN:
            self._start_next_write()

    def _start_next_write(self) -> None:
        self._last_write.result()
        if self._unwritten:
            batch = self._unwritten
            self._unwritten = []
            self._last_write = self._thread.submit(self._write, batch)

    def flush(self) -> None:
        """Wait until all that has been added is in the store."""
        self._start_next_write()
        self._last_write.result()

    def close(self) -> None:
        """Store what can be stored of an interrupted run, without waiting for room."""
        self._closing.set()
        wait([self._last_write])
        if self._unwritten and not self._last_write.exception():
            self._start_next_write()
        self._thread.shutdown()

    def _write(self, batch: Sequence[Outcome]) -> None:
        began = time.monotonic()
        rows = []
        retracted: list[tuple[str, datetime]] = []
        for race in batch:
            if isinstance(race, Finished):
                settings = replace(self._settings, quick=False) if race.job.is_unpredictable else self._settings
                scope = settings.scope_for(searches=race.info.searches, variant=race.info.variant)
                if race.job.carried_from:
                    scope = f"{CARRIED}{race.job.carried_from} {scope}".strip()
                rows += race_rows(self._run_id, race.info, race.job, race.result, scope, race.finished_at)
            else:
                retracted.append((self._run_id, race.finished_at))
        # The rows go first, because a batch may hold both a race and its retraction.
        if rows:
            results = table_of("results", rows)
            self._retry_while_disk_is_full(lambda: self._store.append(results=results))
        if retracted:
            self._retry_while_disk_is_full(lambda: self._quarantine(retracted))
        ended = time.monotonic()
        self._rest_until = ended + min(_MAX_REST_S, _REST_FACTOR * (ended - began))

    def _quarantine(self, races: Sequence[tuple[str, datetime]]) -> None:
        with changing(self._store.path) as change:
            quarantine_races(change, races)

    def _retry_while_disk_is_full(self, write: Callable[[], None]) -> None:
        """Raises TuneryError when patience ends, or when the recorder is closed meanwhile."""
        give_up_at = None
        while True:
            try:
                write()
                return
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                if give_up_at is None:
                    give_up_at = time.monotonic() + self._patience_s
                    log.warning("%s has no room; waiting up to %.0f s for some", self._store.path, self._patience_s)
                if time.monotonic() >= give_up_at or self._closing.wait(_RETRY_S):
                    raise TuneryError(
                        f"{self._store.path}: {error.strerror}. What it holds is sound; make room, "
                        "and the same command goes on"
                    ) from error
