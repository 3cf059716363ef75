"""The driver's queue: hands jobs to workers, and retries those that a machine lost."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from tunery.cluster.workers import Pool, Worker
from tunery.errors import log
from tunery.measure.jobs import LOOK_AHEAD, Job, Profile, RaceResult

_POLL_S = 0.1
_MAX_ATTEMPTS = 3
_WEIGHED_JOBS = 1000


class Finished(NamedTuple):
    worker: Worker
    profile: Profile
    job: Job
    result: RaceResult


class Scheduler:
    def __init__(
        self,
        pool: Pool,
        jobs_for: Callable[[Worker, Profile], Iterable[Job]],
        ready: Iterable[Worker] = (),
        deadline: float = math.inf,
        patience_s: float = 0.0,
    ) -> None:
        """`jobs_for` is asked once for each kind of device and build, when its first worker arrives.

        `ready` are workers that have arrived already. `deadline` is on the monotonic clock.
        `patience_s` is how long work waits for a worker to come back.
        """
        self._pool, self._jobs_for, self._deadline, self._patience_s = pool, jobs_for, deadline, patience_s
        self._queues: dict[object, deque[Job]] = {}
        self._idle: list[Worker] = []
        self._reserved: dict[Worker, deque[tuple[Profile, Job]]] = defaultdict(deque)
        self._running: dict[Future[RaceResult], tuple[Worker, Profile, Job]] = {}
        self._attempts: Counter[object] = Counter()
        self._welcome(ready)

    def add(self, profile: Profile, jobs: Iterable[Job]) -> None:
        """For a kind of worker that has arrived. Jobs for any other are dropped."""
        self._queues.get(profile.target, deque()).extend(jobs)

    def _welcome(self, workers: Iterable[Worker]) -> None:
        for worker in workers:
            self._idle.append(worker)
            for profile in worker.profiles.values():
                if profile.target not in self._queues:
                    self._queues[profile.target] = deque(self._jobs_for(worker, profile))

    def _dispatch(self) -> None:
        self._welcome(self._pool.arrivals())
        left_s = self._deadline - time.monotonic()
        for worker in list(self._idle) if left_s > 0 else ():
            reserved = self._reserve(worker)
            if reserved:
                profile, job = reserved.popleft()
                self._idle.remove(worker)
                ahead = [own for _, own in reserved if profile.device.vendor != "cpu"]
                limited, *upcoming = self._within_budget(job, ahead, left_s)
                self._running[worker.call("run", limited, upcoming)] = worker, profile, job

    def _within_budget(self, job: Job, ahead: list[Job], left_s: float) -> list[Job]:
        if left_s == math.inf:
            return [job, *ahead]
        waiting = chain(*self._queues.values(), (own for jobs in self._reserved.values() for _, own in jobs))
        # Only the head of a long queue can be reached, and adding all up for every job would take too long.
        weights = job.weight + sum(own.weight for own in islice(waiting, _WEIGHED_JOBS))
        share_s = left_s * min(1, (1 + len(self._running) + len(self._idle)) * job.weight / weights)
        return [replace(own, budget_s=left_s, share_s=share_s) for own in (job, *ahead)]

    @staticmethod
    def _targets(worker: Worker) -> dict[object, Profile]:
        return {profile.target: profile for profile in worker.profiles.values()}

    def _reserve(self, worker: Worker) -> deque[tuple[Profile, Job]]:
        """The worker's next jobs, which it prepares ahead. At the end, it takes over what others have not begun."""
        reserved, profiles = self._reserved[worker], self._targets(worker)
        while len(reserved) <= LOOK_AHEAD:
            # A GPU's providers take turns, so that each has its heaviest problems done first.
            target = max(profiles, key=lambda own: len(self._queues[own]))
            # The heaviest jobs lead the queue, so other idle workers start on those before any is set aside.
            waiting = any(other is not worker and target in self._targets(other) for other in self._idle)
            if not self._queues[target] or (reserved and waiting):
                break
            reserved.append((profiles[target], self._queues[target].popleft()))
        for other in [] if reserved else sorted(self._reserved.values(), key=len, reverse=True):
            if other and other[-1][0].target in profiles:
                reserved.append(other.pop())
                break
        return reserved

    def _collect(self) -> list[Finished]:
        finished = []
        for future in wait(self._running, _POLL_S, FIRST_COMPLETED).done:
            worker, profile, job = self._running.pop(future)
            if not (fault := future.exception()):
                self._idle.append(worker)
                finished.append(Finished(worker, profile, job, future.result()))
                continue
            self._pool.discard(worker)
            for own, unstarted in reversed(self._reserved.pop(worker)):
                self._queues[own.target].appendleft(unstarted)
            key = profile.target, job.key
            self._attempts[key] += 1
            again = self._attempts[key] < _MAX_ATTEMPTS
            cause = str(fault).strip().rpartition("\n")[2] or type(fault).__name__
            fate = "is tried again" if again else "is left for the next run"
            log.warning("%s lost problem %s, which %s: %s", worker.label, job.problem.id, fate, cause)
            if again:
                self._queues[profile.target].appendleft(job)
        return finished

    def results(self) -> Iterator[list[Finished]]:
        """Batches of results. Workers get their next job first, so they never wait for the store."""
        last_busy = time.monotonic()
        self._dispatch()
        while True:
            now = time.monotonic()
            if self._running:
                finished = self._collect()
                self._dispatch()
                if finished:
                    yield finished
                    self._dispatch()
                last_busy = time.monotonic()
                continue
            waiting = any(self._queues.values()) and now - last_busy < self._patience_s
            if now >= self._deadline or not (self._pool.expecting or waiting):
                return
            time.sleep(_POLL_S)
            self._dispatch()
