"""The driver's loop: hands tasks to workers, splits long ones, and repeats what a machine lost or spoilt."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from tunery.cluster.backlog import Backlog, targets
from tunery.cluster.health import Health
from tunery.cluster.tickets import Split, Tally, Task, Ticket
from tunery.cluster.workers import Pool, Worker
from tunery.errors import MachineFault, log
from tunery.measure.jobs import Job, RaceResult
from tunery.measure.work_stealing import SPLIT_AFTER_S
from tunery.providers.info import ProviderInfo
from tunery.support.clock import now

_POLL_S = 0.1
_ASK_EVERY_S = 0.5
_QUICK_S = 0.25
_MAX_ATTEMPTS = 5


class Finished(NamedTuple):
    worker: Worker
    profile: ProviderInfo
    job: Job
    result: RaceResult


class Outcome(NamedTuple):
    finished_at: datetime
    tally: Tally
    race: Finished | None
    """None takes back the race that finished then, because its device has failed a probe."""


@dataclass(slots=True)
class _Call:
    worker: Worker
    task: Task | None
    """None for a probe."""
    ask_at: float = math.inf
    """When it may next be asked for a part of its job."""


def _last_line(fault: object) -> str:
    return str(fault).strip().rpartition("\n")[2] or type(fault).__name__


class Scheduler:
    def __init__(
        self,
        pool: Pool,
        jobs_for: Callable[[Worker, ProviderInfo], Iterable[Job]],
        ready: Iterable[Worker] = (),
        deadline: float = math.inf,
        patience_s: float = 0.0,
        probe_every_s: float = 0.0,
    ) -> None:
        """`jobs_for` is asked once for each kind of device and build, when its first worker arrives.

        `ready` are workers that have arrived already. `deadline` is on the monotonic clock.
        `patience_s` is how long work waits for a worker to come back.
        """
        self._pool, self._jobs_for, self._deadline, self._patience_s = pool, jobs_for, deadline, patience_s
        self._backlog, self._health = Backlog(), Health(probe_every_s)
        self._idle: list[Worker] = []
        self._calls: dict[Future[Any], _Call] = {}
        self._open_calls: Counter[Worker] = Counter()
        self._quick: set[Worker] = set()
        self._asks: dict[Future[Job | None], Ticket] = {}
        self._splits: dict[Ticket, Worker] = {}
        self._events: list[Outcome] = []
        self._last_busy = time.monotonic()
        self._welcome(ready)

    def add(self, profile: ProviderInfo, jobs: Iterable[Job]) -> None:
        """For a kind of worker that has arrived. Jobs for any other are dropped."""
        if tasks := [Task(Ticket(profile, job), job) for job in jobs]:
            self._backlog.queues.get(profile.target, deque()).extend(tasks)
            self._last_busy = time.monotonic()

    def serves(self, profile: ProviderInfo) -> bool:
        """Whether a worker that can take such jobs is waiting."""
        able = (worker for worker in self._idle if not (worker.lost or self._health.is_benched(worker)))
        return any(profile.target in targets(worker) for worker in able)

    def start_afresh(self, deadline: float) -> None:
        """Drop the jobs that were not reached, and take others until a new deadline."""
        self._backlog.clear()
        self._deadline = deadline

    def _welcome(self, workers: Iterable[Worker]) -> None:
        for worker in workers:
            try:
                for profile in worker.profiles.values():
                    if profile.target not in self._backlog.queues:
                        jobs = self._jobs_for(worker, profile)
                        self._backlog.queues[profile.target] = deque()
                        self.add(profile, jobs)
            except MachineFault as fault:
                log.warning("%s was lost as it joined: %s", worker.label, fault)
                self._pool.discard(worker)
            else:
                self._idle.append(worker)

    def _dispatch(self) -> None:
        self._welcome(self._pool.arrivals())
        health, left_s = self._health, self._deadline - time.monotonic()
        needed = left_s > 0 and self._has_work()
        for worker in list(self._idle):
            if worker.lost:
                self._idle.remove(worker)
                self._drop(worker)
            elif health.is_due(worker, needed):
                self._begin(worker, None, "probe")
            elif health.is_benched(worker):
                continue
            elif left_s > 0 and (tasks := self._next_tasks(worker)):
                count = len(self._calls) + len(self._idle)
                job, *upcoming = self._backlog.within_budget([task.job for task in tasks], left_s, count)
                self._begin(worker, tasks[0], "run", job, upcoming)
            elif health.has_unprobed_work(worker):
                self._begin(worker, None, "probe")
        if self._idle and left_s > 0:
            self._ask_for_parts()
        if left_s == math.inf:  # a job's budget counts from when it is sent
            self._send_ahead()

    def _send_ahead(self) -> None:
        """While jobs are short and plenty, a worker holds its next one, so as not to wait for the driver."""
        for worker in [worker for worker in self._quick if self._open_calls[worker] == 1]:
            plenty = sum(len(self._backlog.queues[target]) for target in targets(worker)) > len(self._open_calls)
            fit = not (worker.lost or self._health.is_benched(worker) or self._health.is_due(worker, True))
            if plenty and fit and (tasks := self._next_tasks(worker)):
                self._begin(worker, tasks[0], "run", tasks[0].job, [task.job for task in tasks[1:]])

    def _has_work(self) -> bool:
        """Work that only benched devices could do counts while patience lasts, so that their probes end."""
        if any(call.task for call in self._calls.values()):
            return True
        able = (t for worker in self._idle if not self._health.is_benched(worker) for t in targets(worker))
        return bool(self._backlog) and (self._has_hope() or any(self._backlog.queues[target] for target in able))

    def _next_tasks(self, worker: Worker) -> list[Task]:
        able = [other for other in self._idle if not self._health.is_benched(other)]
        while (tasks := self._backlog.take(worker, able)) and tasks[0].ticket.void:
            pass
        return tasks

    def _begin(self, worker: Worker, task: Task | None, method: str, *arguments: object) -> None:
        if not self._open_calls[worker]:
            self._idle.remove(worker)
        self._open_calls[worker] += 1
        if not task:  # what follows a probe depends on its outcome
            self._quick.discard(worker)
        ask_at = time.monotonic() + SPLIT_AFTER_S if task and not task.job.is_final else math.inf
        self._calls[worker.call(method, *arguments)] = _Call(worker, task, ask_at)

    def _ask_for_parts(self) -> None:
        """On behalf of each device that has nothing to do, ask a long job for half of what it has left."""
        wanted = Counter(t for worker in self._idle if not self._health.is_benched(worker) for t in targets(worker))
        wanted.subtract(ticket.profile.target for ticket in self._asks.values())
        moment = time.monotonic()
        for call in sorted((c for c in self._calls.values() if c.ask_at <= moment), key=lambda call: call.ask_at):
            if call.task and wanted[target := call.task.ticket.profile.target] > 0:
                wanted[target] -= 1
                call.ask_at = moment + _ASK_EVERY_S
                self._asks[call.worker.call("give_away", call.task.job.key)] = call.task.ticket

    def _split(self, ticket: Ticket) -> Split:
        ticket.split = ticket.split or Split(ticket.job)
        return ticket.split

    def _collect(self) -> None:
        futures: list[Future[Any]] = [*self._asks, *self._calls]
        wait(futures, _POLL_S, FIRST_COMPLETED)
        for ask in [ask for ask in self._asks if ask.done()]:
            ticket = self._asks.pop(ask)
            if not ask.exception() and (part := ask.result()) and not ticket.finished_at:
                self._backlog.put_first(Task(ticket, job) for job in self._split(ticket).adopt([part]))
        for future, call in [(f, call) for f, call in self._calls.items() if f.done() or call.worker.lost]:
            del self._calls[future]
            self._open_calls[call.worker] -= 1
            if fault := future.exception() if future.done() else call.worker.lost:
                self._lose(call, fault)
                continue
            if not self._open_calls[call.worker]:
                self._idle.append(call.worker)
            if isinstance(reply := future.result(), MachineFault):
                self._health.bench(call.worker, reply)
                self._retry(call, reply)
            elif call.task:
                self._take(call.worker, call.task, reply)
            else:
                self._redo(self._health.judge(call.worker, reply))
            if self._health.is_benched(call.worker):
                self._backlog.release(call.worker)

    def _take(self, worker: Worker, task: Task, result: RaceResult) -> None:
        ticket, self._last_busy = task.ticket, time.monotonic()
        (self._quick.add if sum(result.seconds.values()) < _QUICK_S else self._quick.discard)(worker)
        if ticket.void:
            return
        self._health.worked_on(worker, ticket)
        outcome = self._split(ticket).take(task.job, result) if ticket.split or result.given_away else result
        if isinstance(outcome, RaceResult):
            self._finish(worker, ticket, outcome)
        else:
            self._splits[ticket] = worker
            self._backlog.put_first(Task(ticket, job) for job in outcome)

    def _finish(self, worker: Worker, ticket: Ticket, result: RaceResult) -> None:
        self._splits.pop(ticket, None)
        ticket.finished_at, ticket.tally, ticket.split = now(), Tally.of(result), None
        race = Finished(worker, ticket.profile, ticket.job, result)
        self._events.append(Outcome(ticket.finished_at, ticket.tally, race))

    def _drop(self, worker: Worker) -> None:
        self._backlog.release(worker)
        self._health.forget(worker)
        self._quick.discard(worker)
        del self._open_calls[worker]

    def _lose(self, call: _Call, fault: object) -> None:
        self._quick.discard(call.worker)
        if not self._open_calls[call.worker]:
            self._drop(call.worker)
            if not call.worker.lost:
                self._pool.discard(call.worker)
        self._retry(call, fault)

    def _retry(self, call: _Call, fault: object) -> None:
        if not call.task or (ticket := call.task.ticket).void:
            return
        ticket.attempts, self._last_busy = ticket.attempts + 1, time.monotonic()
        ticket.void = ticket.attempts >= _MAX_ATTEMPTS
        fate = "is left for the next run" if ticket.void else "is tried again"
        log.warning(
            "%s lost problem %s, which %s: %s", call.worker.label, ticket.job.problem.id, fate, _last_line(fault)
        )
        self._backlog.put_first([call.task] * (not ticket.void))

    def _redo(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            if ticket.void:
                continue
            ticket.void = True
            if ticket.finished_at and ticket.tally:
                self._events.append(Outcome(ticket.finished_at, ticket.tally, None))
            if ticket.attempts + 1 < _MAX_ATTEMPTS:
                self._backlog.put_first([Task(Ticket(ticket.profile, ticket.job, ticket.attempts + 1), ticket.job)])

    def _has_hope(self) -> bool:
        """Whether anything may still happen, although no worker is busy."""
        if (moment := time.monotonic()) >= self._deadline:
            return False
        if self._backlog:
            return self._pool.expecting or moment - self._last_busy < self._patience_s
        return self._pool.discovering

    def outcomes(self) -> Iterator[list[Outcome]]:
        """Batches of what happened. Workers get their next job first, so they never wait for the store."""
        self._dispatch()
        while self._calls or self._has_hope():
            if self._calls:
                self._collect()
            else:
                time.sleep(_POLL_S)
            self._dispatch()
            events, self._events = self._events, []
            yield events
        for ticket, worker in list(self._splits.items()):
            if not ticket.void and ticket.split and (result := ticket.split.so_far()):
                self._finish(worker, ticket, result)
                ticket.void = True
        events, self._events = self._events, []
        yield events

    def results(self) -> Iterator[list[Finished]]:
        """The races alone, for a caller that does not probe."""
        return filter(None, ([own.race for own in batch if own.race] for batch in self.outcomes()))
