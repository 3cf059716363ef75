"""Trying some of a large space's entrants, in the order that a `Guide` picks."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace

from tunery.measure.admission import Admission
from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.guide import Guide
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import Job
from tunery.measure.work_stealing import is_worth_splitting
from tunery.providers import Candidate

# The search takes this part of the job's share of the time, and leaves the rest for the race.
_SEARCH_SHARE = 0.85


class GuidedSearch:
    """Tries entrants while its tries and its time last. Those that are never tried get no row.

    An idle device may take over half of the space and of the tries, with all that has been learnt so far.
    """

    def __init__(
        self,
        job: Job,
        entrants: Sequence[Entrant],
        *,
        tries: int,
        sure_count: int = 0,
        compiler_count: int,
        admission: Admission,
        runner: CandidateRunner,
        clock: JobClock,
    ) -> None:
        """The default and the hints lead `entrants`. The first `sure_count` are tried before any other."""
        self._job = job
        self._entrant_of = {entrant.candidate: entrant for entrant in entrants}
        self._tries_left = tries
        self._sure_count = sure_count
        self._compiler_count = compiler_count
        self._admission = admission
        self._runner = runner
        self._clock = clock
        self._times_ms = dict(job.known_times_ms)
        """None for a failure."""
        self._compiling: deque[Entrant] = deque()
        self._lock = threading.Lock()
        """Another thread calls `give_away`."""

        candidates = list(self._entrant_of)
        first_count = 1 if job.known_times_ms else max(compiler_count, 1 + len(job.hints), sure_count)
        self._guide = Guide(candidates, first=candidates[:first_count])
        for candidate, time_ms in self._times_ms.items():
            if candidate not in self._entrant_of:  # the default is timed on each device
                self._guide.tell(candidate, time_ms)

        self._started = time.monotonic()
        available_s = min(clock.share_deadline, clock.deadline) - self._started
        self._stop_at = self._started + _SEARCH_SHARE * available_s

    def run(self) -> None:
        while entrant := self._next_entrant():
            if self._admission.launch(entrant):
                self._admission.enter([entrant])
            self._learn(entrant.candidate, self._admission.rough_ms(entrant))
        with self._lock:
            self._tries_left = 0
        for entrant in self._compiling:
            entrant.cancel_compiling()

    def _learn(self, candidate: Candidate, time_ms: float | None) -> None:
        with self._lock, self._clock.phase("choosing"):
            self._times_ms[candidate] = time_ms
            self._guide.tell(candidate, time_ms)

    def _next_entrant(self) -> Entrant | None:
        self._fill_compilers()
        if not self._compiling:
            return None
        # The default goes first. After it, one slow compilation must not keep the device from the others.
        entrant = self._first_compiled() if self._admission.has_entrants else self._compiling[0]
        if entrant is None:
            self._clock.skipped_work = True
            return None
        self._compiling.remove(entrant)
        return entrant

    def _first_compiled(self) -> Entrant | None:
        """None if the search's time ends first."""
        while (left_s := self._stop_at - time.monotonic()) > 0:
            for entrant in self._compiling:
                if entrant.is_compiled:
                    return entrant
            codes = [entrant.code for entrant in self._compiling if entrant.code is not None]
            with self._clock.phase("compiling"):
                wait(codes, None if left_s == math.inf else left_s, FIRST_COMPLETED)
        return None

    def _fill_compilers(self) -> None:
        """Keep one entrant at hand for the device, and one for each compiler."""
        with self._lock, self._clock.phase("choosing"):
            while self._tries_left > 0 and len(self._compiling) <= self._compiler_count:
                candidate = self._guide.ask()
                if candidate is None:
                    return
                entrant = self._entrant_of[candidate]
                self._tries_left -= 1
                if self._admission.skips_unseen(entrant):
                    self._guide.tell(candidate, None)
                    continue
                self._runner.start_compiling(entrant)
                self._compiling.append(entrant)

    def give_away(self) -> Job | None:
        """Half of what is left, if a split would pay."""
        with self._lock:
            untried = self._guide.untried()
            tries_left = min(self._tries_left, len(untried))
            tried_count = len(self._times_ms) - len(self._job.known_times_ms)
            moment = time.monotonic()
            spent_s = moment - self._started
            if tried_count <= self._sure_count or tries_left < 2:
                return None
            if not is_worth_splitting(spent_s, min(spent_s / tried_count * tries_left, self._stop_at - moment)):
                return None
            # Neighbours in the list are alike, so each half covers the whole space.
            given = untried[::2]
            given_tries = tries_left // 2
            self._guide.exclude(given)
            self._tries_left -= given_tries
            return replace(self._job, candidates=tuple(given), tries=given_tries, known_times_ms=dict(self._times_ms))
