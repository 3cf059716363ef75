"""Work stealing on the driver: for each device that has nothing to do, a long job is asked for half of its rest."""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass

from tunery.cluster.tickets import Task, Ticket
from tunery.cluster.workers import Worker
from tunery.measure.jobs import Job
from tunery.measure.work_stealing import SPLIT_AFTER_S
from tunery.providers.info import Target

_ASK_EVERY_S = 0.5


@dataclass(eq=False, slots=True)
class RunningTask:
    """A task that a worker has been sent."""

    worker: Worker
    task: Task
    sent_at: float
    stealable_at: float
    """When it may next be asked for a part, on the monotonic clock."""

    @classmethod
    def starting_now(cls, worker: Worker, task: Task) -> "RunningTask":
        moment = time.monotonic()
        return cls(worker, task, sent_at=moment, stealable_at=moment + SPLIT_AFTER_S)


class WorkStealer:
    """Asks busy workers for parts of their jobs, and collects the answers. A worker may answer that it has none."""

    def __init__(self) -> None:
        self.requests: dict[Future[Job | None], Ticket] = {}
        """Those that have not been collected."""

    def ask(self, idle: Iterable[Worker], running: Iterable[RunningTask]) -> None:
        """Keep one request open for each idle worker. The task that has waited longest is asked, and then rests."""
        wanted: Counter[Target] = Counter()
        for worker in idle:
            wanted.update(worker.targets)
        wanted.subtract(ticket.info.target for ticket in self.requests.values())

        moment = time.monotonic()
        stealable = [victim for victim in running if victim.stealable_at <= moment]
        for victim in sorted(stealable, key=lambda victim: victim.stealable_at):
            ticket, job = victim.task
            if job.is_final or wanted[ticket.info.target] <= 0:
                continue
            wanted[ticket.info.target] -= 1
            victim.stealable_at = moment + _ASK_EVERY_S
            self.requests[victim.worker.give_away(job.key)] = ticket

    def take_parts(self) -> list[tuple[Ticket, Job]]:
        """The parts that have been given away since the last call, each with the ticket of its whole job."""
        parts = []
        answered = [request for request in self.requests if request.done()]
        for request in answered:
            ticket = self.requests.pop(request)
            if request.exception() is not None:  # the worker is lost, which the call of its job will show
                continue
            part = request.result()
            if part is not None:
                parts.append((ticket, part))
        return parts
