"""The driver's loop: it keeps each worker busy with a task or a probe, and reacts to the replies."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tunery.cluster.backlog import Backlog
from tunery.cluster.health import Health
from tunery.cluster.ledger import Ledger
from tunery.cluster.outcomes import Finished, Outcome
from tunery.cluster.stealing import RunningTask, WorkStealer
from tunery.cluster.tickets import Task, Ticket
from tunery.cluster.workers import Pool, Worker
from tunery.errors import MachineFault, log
from tunery.measure.jobs import Job, Postponed, RaceResult
from tunery.measure.supervisor import Supervisor
from tunery.providers.info import ProviderInfo, Target
from tunery.runtime import Probe
from tunery.support.clock import Clock

_POLL_S = 0.1
# After a job as short as this, the round trip to the driver would be a noticeable part of a device's time.
_QUICK_JOB_S = 0.25


@dataclass(eq=False, slots=True)
class _JobCall:
    worker: Worker
    reply: Future[RaceResult | Postponed | MachineFault]
    running: RunningTask


@dataclass(eq=False, slots=True)
class _ProbeCall:
    worker: Worker
    reply: Future[Probe | MachineFault | None]


_Call = _JobCall | _ProbeCall


class Activity(NamedTuple):
    """What a worker is doing."""

    worker: Worker
    state: str
    running: RunningTask | None = None


class Adviser(Protocol):
    """Learns from one target's races as they end, and adds what it knows to each job as that is sent."""

    def learn(self, job: Job, result: RaceResult) -> None: ...

    def advised(self, job: Job) -> Job:
        """The job keeps its key."""


class Scheduler:
    """Runs jobs on the workers of a pool, as those come and go. It works only while `outcomes` is iterated."""

    def __init__(
        self,
        pool: Pool,
        jobs_for: Callable[[Worker, ProviderInfo], Iterable[Job]],
        *,
        clock: Clock,
        deadline: float = math.inf,
        patience_s: float = 0.0,
        probe_every_s: float = 0.0,
    ) -> None:
        """`jobs_for` is asked once for each target, when its first worker arrives. `clock` dates the races.

        No job starts after `deadline`, on the monotonic clock. `patience_s` is how long work waits for a worker to
        come back.
        """
        self._pool = pool
        self._jobs_for = jobs_for
        self._deadline = deadline
        self._patience_s = patience_s
        self.advisers: dict[Target, Adviser] = {}
        """A target needs none."""
        self._backlog = Backlog()
        self._ledger = Ledger(self._backlog, clock)
        self._health = Health(probe_every_s)
        self._stealer = WorkStealer()
        self._calls: list[_Call] = []
        """Those that have not been answered, the oldest first."""
        self._call_counts: Counter[Worker] = Counter()
        """How many of those each worker has: none if it is idle, and two if it has been sent a job ahead."""
        self._idle: list[Worker] = []
        self._quick: set[Worker] = set()
        """The workers whose last call was a short job."""
        self._last_progress_at = time.monotonic()
        """Patience counts from here."""

    def welcome(self, workers: Iterable[Worker]) -> None:
        """Put workers to use. A caller needs this only for those that it has taken from the pool itself."""
        for worker in workers:
            try:
                self._queue_new_targets(worker)
            except MachineFault as fault:
                log.warning("%s was lost as it joined: %s", worker.label, fault)
                self._pool.discard(worker)
            else:
                self._idle.append(worker)

    def _queue_new_targets(self, worker: Worker) -> None:
        for info in worker.profiles.values():
            if not self._backlog.has_queue(info.target):
                jobs = self._jobs_for(worker, info)  # if this fails, the target's next worker is asked
                self._backlog.open_queue(info.target)
                self.add(info, jobs)

    def add(self, info: ProviderInfo, jobs: Iterable[Job]) -> None:
        """Queue more jobs. They are dropped if no worker with their target has ever arrived."""
        tasks = [Task(Ticket(info, job), job) for job in jobs]
        if not tasks:
            return
        if self._backlog.has_queue(info.target):
            self._backlog.put_last(info.target, tasks)
        self._last_progress_at = time.monotonic()

    def serves(self, info: ProviderInfo) -> bool:
        """Whether a worker that can take this provider's jobs is waiting."""
        return any(info.target in worker.targets and not worker.lost for worker in self._healthy_idle())

    def activities(self) -> list[Activity]:
        """Of each worker that is not lost."""
        found = {worker: Activity(worker, "idle") for worker in self._idle}
        for call in reversed(self._calls):  # a worker is busy with its oldest
            running = call.running if isinstance(call, _JobCall) else None
            found[call.worker] = Activity(call.worker, "busy" if running else "probing", running)
        for worker in filter(self._health.is_quarantined, found):
            found[worker] = Activity(worker, "quarantined")
        return [activity for activity in found.values() if not activity.worker.lost]

    def start_afresh(self, deadline: float) -> None:
        """Drop the jobs that were not reached, and take others until a new deadline."""
        self._backlog.clear()
        self._deadline = deadline

    def outcomes(self) -> Iterator[list[Outcome]]:
        """Run until nothing is left that can be done, and yield what happens in batches, which may be empty.

        Workers get their next job before a batch is yielded, so they never wait for the store.
        """
        self._dispatch()
        while self._calls or self._is_worth_waiting():
            if self._calls:
                self._collect()
            else:
                time.sleep(_POLL_S)
            outcomes = self._ledger.take_outcomes()
            self._tell_advisers(outcomes)
            self._dispatch()
            yield outcomes
        self._ledger.finish_open_splits()
        yield self._ledger.take_outcomes()

    def _tell_advisers(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            if isinstance(outcome, Finished) and outcome.info.target in self.advisers:
                self.advisers[outcome.info.target].learn(outcome.job, outcome.result)

    def _advised_jobs(self, tasks: Sequence[Task]) -> list[Job]:
        """The job that is to run gets the latest advice. An upcoming one keeps what it was first sent with."""
        (next_ticket, next_job), *upcoming = tasks
        next_ticket.advised_job = None
        jobs = [self._advised(next_ticket, next_job)]
        for ticket, job in upcoming:
            if job is ticket.job:
                ticket.advised_job = ticket.advised_job or self._advised(ticket, job)
                jobs.append(ticket.advised_job)
            else:  # a part has the advice of its whole job
                jobs.append(job)
        return jobs

    def _advised(self, ticket: Ticket, job: Job) -> Job:
        adviser = self.advisers.get(ticket.info.target)
        return job if adviser is None else adviser.advised(job)

    def _is_worth_waiting(self) -> bool:
        """Whether a worker may still come, or come back, and have something to do."""
        moment = time.monotonic()
        if moment >= self._deadline:
            return False
        if self._backlog.has_tasks:
            is_patient = moment - self._last_progress_at < self._patience_s
            return self._pool.expecting or is_patient
        return self._pool.discovering

    def _healthy_idle(self) -> list[Worker]:
        return [worker for worker in self._idle if not self._health.is_quarantined(worker)]

    # Sending

    def _dispatch(self) -> None:
        self.welcome(self._pool.arrivals())
        left_s = self._deadline - time.monotonic()
        work_remains = left_s > 0 and self._work_remains()
        for worker in list(self._idle):
            if worker.lost:
                self._idle.remove(worker)
                self._forget(worker)
            elif self._health.is_probe_due(worker, work_remains=work_remains):
                self._send_probe(worker)
            elif not self._health.is_quarantined(worker):
                self._occupy(worker, left_s)
        if self._idle and left_s > 0:
            running = [call.running for call in self._calls if isinstance(call, _JobCall)]
            self._stealer.ask(self._healthy_idle(), running)
        if left_s == math.inf:  # a job's budget counts from when it is sent, so under a budget none is sent early
            self._send_ahead()

    def _work_remains(self) -> bool:
        """Work that only quarantined devices could do counts only while patience lasts, so that their probes end."""
        if any(isinstance(call, _JobCall) for call in self._calls):
            return True
        if not self._backlog.has_tasks:
            return False
        if self._is_worth_waiting():
            return True
        return any(self._backlog.queued_for(worker) > 0 for worker in self._healthy_idle())

    def _occupy(self, worker: Worker, left_s: float) -> None:
        """Send a healthy, idle worker its next task. If there is none, a last probe confirms what it has done."""
        tasks = self._next_tasks(worker) if left_s > 0 else []
        if tasks:
            worker_count = len(self._calls) + len(self._idle)
            jobs = self._backlog.within_budget(self._advised_jobs(tasks), left_s, worker_count)
            self._send_task(worker, tasks[0], jobs)
        elif self._health.has_unconfirmed_work(worker):
            self._send_probe(worker)

    def _send_ahead(self) -> None:
        """While jobs are short and plenty, a worker holds its next one, so as not to wait for the driver."""
        for worker in self._quick:
            if self._call_counts[worker] != 1 or worker.lost:
                continue
            if self._health.is_quarantined(worker) or self._health.is_probe_due(worker, work_remains=True):
                continue
            has_plenty = self._backlog.queued_for(worker) > len(self._call_counts)  # more than one for each worker
            if not has_plenty:
                continue
            if tasks := self._next_tasks(worker):
                self._send_task(worker, tasks[0], self._advised_jobs(tasks))

    def _next_tasks(self, worker: Worker) -> list[Task]:
        """As `Backlog.take`, but the tasks of cancelled tickets are dropped when their turn comes."""
        idle = self._healthy_idle()
        while True:
            tasks = self._backlog.take(worker, idle)
            if not tasks or not tasks[0].ticket.cancelled:
                return tasks

    def _send_task(self, worker: Worker, task: Task, jobs: Sequence[Job]) -> None:
        """`jobs` are the task's job as it is to be run, and then those that the worker should prepare."""
        running = RunningTask.starting_now(worker, task)
        job, *upcoming = jobs
        self._add_call(_JobCall(worker, worker.call(Supervisor.try_run, job, upcoming), running))

    def _send_probe(self, worker: Worker) -> None:
        self._quick.discard(worker)  # nothing is sent ahead of a probe's result
        self._add_call(_ProbeCall(worker, worker.call(Supervisor.try_probe)))

    def _add_call(self, call: _Call) -> None:
        if self._call_counts[call.worker] == 0:
            self._idle.remove(call.worker)
        self._call_counts[call.worker] += 1
        self._calls.append(call)

    # Receiving

    def _collect(self) -> None:
        """Wait briefly for a reply, and deal with all that have come."""
        replies: list[Future[Any]] = [call.reply for call in self._calls]
        wait([*self._stealer.requests, *replies], _POLL_S, FIRST_COMPLETED)
        for ticket, part in self._stealer.take_parts():
            self._ledger.add_stolen_part(ticket, part)

        ended = [call for call in self._calls if call.reply.done() or call.worker.lost]
        for call in ended:
            self._calls.remove(call)
            self._call_counts[call.worker] -= 1
            fault = call.reply.exception() if call.reply.done() else call.worker.lost
            if fault is None:
                self._on_reply(call)
            else:
                self._on_lost_worker(call, fault)

    def _on_reply(self, call: _Call) -> None:
        worker = call.worker
        if self._call_counts[worker] == 0:
            self._idle.append(worker)
        if isinstance(call, _JobCall):
            self._on_job_reply(worker, call.running.task, call.reply.result())
        else:
            self._on_probe_reply(worker, call.reply.result())
        if self._health.is_quarantined(worker):
            self._backlog.release(worker)

    def _on_job_reply(self, worker: Worker, task: Task, reply: RaceResult | Postponed | MachineFault) -> None:
        if isinstance(reply, MachineFault):
            self._health.quarantine(worker, str(reply))
            self._retry(worker, task, reply)
            return
        self._last_progress_at = time.monotonic()
        if isinstance(reply, Postponed):
            self._quick.discard(worker)
            self._backlog.reserve_last(worker, task)
            return
        if sum(reply.seconds.values()) < _QUICK_JOB_S:
            self._quick.add(worker)
        else:
            self._quick.discard(worker)
        if not task.ticket.cancelled:
            self._health.worked_on(worker, task.ticket)
            self._ledger.add_result(worker, task, reply)

    def _on_probe_reply(self, worker: Worker, reply: Probe | MachineFault | None) -> None:
        if isinstance(reply, MachineFault):
            self._health.quarantine(worker, str(reply))
        else:
            untrusted = self._health.judge(worker, reply)
            self._ledger.redo(untrusted)

    def _on_lost_worker(self, call: _Call, fault: BaseException | str) -> None:
        """The call has raised, or the pool has given up on its worker. The worker goes when its last call ends."""
        worker = call.worker
        self._quick.discard(worker)
        if self._call_counts[worker] == 0:
            self._forget(worker)
            if not worker.lost:  # else the pool has discarded it already
                self._pool.discard(worker)
        if isinstance(call, _JobCall):
            self._retry(worker, call.running.task, fault)

    def _retry(self, worker: Worker, task: Task, fault: BaseException | str) -> None:
        if not task.ticket.cancelled:
            self._last_progress_at = time.monotonic()
            self._ledger.retry(worker, task, fault)

    def _forget(self, worker: Worker) -> None:
        self._backlog.release(worker)
        self._health.forget(worker)
        self._quick.discard(worker)
        del self._call_counts[worker]
