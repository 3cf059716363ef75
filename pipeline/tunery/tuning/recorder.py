"""Writing races to the store on a thread of its own, so that no device waits for a disk."""

import errno
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from tunery.cluster.scheduler import Outcome
from tunery.errors import TuneryError, log
from tunery.store.changes import changing
from tunery.store.rows import race_rows
from tunery.store.schema import table_of
from tunery.store.store import Store
from tunery.store.withdrawal import quarantine_races

# With this many races unwritten the driver waits, so that its memory is bounded whatever the disk does.
_MAX_UNWRITTEN = 256
_RETRY_S = 1.0
# A write is followed by a rest this many times as long, as it takes the interpreter from the dispatching thread.
_REST, _MAX_REST_S = 4, 0.2


class Recorder:
    """What arrives during one write goes into the next, so the faster races come, the fewer files they take."""

    def __init__(self, store: Store, run_id: str, scope: str, patience_s: float) -> None:
        """`patience_s` is how long it waits for room on a full disk."""
        self._store, self._run_id, self._scope, self._patience_s = store, run_id, scope, patience_s
        self._unwritten: list[Outcome] = []
        self._thread, self._closing = ThreadPoolExecutor(1), threading.Event()
        self._rested_at = 0.0
        self._writing: Future[None] = self._thread.submit(self._write, [])

    def add(self, outcomes: Sequence[Outcome]) -> None:
        """To be called often, also with nothing. Raises what an earlier write did."""
        self._unwritten += outcomes
        if (self._writing.done() and time.monotonic() >= self._rested_at) or len(self._unwritten) >= _MAX_UNWRITTEN:
            self._hand_over()

    def _hand_over(self) -> None:
        self._writing.result()
        if self._unwritten:
            batch, self._unwritten = self._unwritten, []
            self._writing = self._thread.submit(self._write, batch)

    def flush(self) -> None:
        self._hand_over()
        self._writing.result()

    def close(self) -> None:
        """Stores what it can of an interrupted run, without waiting for room."""
        self._closing.set()
        wait([self._writing])
        if self._unwritten and not self._writing.exception():
            self._hand_over()
        self._thread.shutdown()

    def _write(self, batch: Sequence[Outcome]) -> None:
        began = time.monotonic()
        rows = [
            row
            for finished_at, _, race in batch
            if race
            for row in race_rows(self._run_id, race.profile, race.job, race.result, self._scope, finished_at)
        ]
        if rows:
            self._patiently(partial(self._store.append, results=table_of("results", rows)))
        if spoilt := [(self._run_id, finished_at) for finished_at, _, race in batch if not race]:

            def bench() -> None:
                with changing(self._store.path) as change:
                    quarantine_races(change, spoilt)

            self._patiently(bench)
        self._rested_at = time.monotonic() + min(_MAX_REST_S, _REST * (time.monotonic() - began))

    def _patiently(self, write: Callable[[], None]) -> None:
        give_up_at = None
        while True:
            try:
                return write()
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
