"""What becomes of each ticket: it finishes, is split, is retried, or is taken back and done again."""

from collections.abc import Iterable

from tunery.cluster.backlog import Backlog
from tunery.cluster.outcomes import Finished, Outcome, Retracted, Tally
from tunery.cluster.splitting import Split
from tunery.cluster.tickets import Task, Ticket
from tunery.cluster.workers import Worker
from tunery.errors import log
from tunery.measure.jobs import Job, RaceResult
from tunery.support.clock import Clock

# A job that machines have lost or spoilt this often is left for the next run.
_MAX_ATTEMPTS = 5


def _last_line(fault: BaseException | str) -> str:
    """Ray puts a whole traceback into an error's text."""
    last_line = str(fault).strip().rpartition("\n")[2]
    return last_line or type(fault).__name__


class Ledger:
    """Applies what happens to tasks to their tickets. It queues the tasks that follow, and collects the outcomes."""

    def __init__(self, backlog: Backlog, clock: Clock) -> None:
        self._clock = clock
        self._backlog = backlog
        self._outcomes: list[Outcome] = []
        self._open_splits: dict[Ticket, Worker] = {}
        """Split tickets of which only some results are in, each with the worker that gave the latest."""

    def take_outcomes(self) -> list[Outcome]:
        """The outcomes since the last call."""
        outcomes = self._outcomes
        self._outcomes = []
        return outcomes

    def add_result(self, worker: Worker, task: Task, result: RaceResult) -> None:
        """Finish the task's ticket, unless it is split and has more to come."""
        ticket = task.ticket
        if ticket.split is None and not result.given_away:
            self._finish(worker, ticket, result)
            return
        split = self._ensure_split(ticket)
        next_jobs = split.add_result(task.job, result)
        if split.is_decided:
            self._finish(worker, ticket, split.merged())
        else:
            self._open_splits[ticket] = worker
            self._queue_first(ticket, next_jobs)

    def add_stolen_part(self, ticket: Ticket, part: Job) -> None:
        """Queue a part that a busy device has given away, unless that device's result has announced it already."""
        if ticket.finished_at is None:
            new_parts = self._ensure_split(ticket).adopt([part])
            self._queue_first(ticket, new_parts)

    def retry(self, worker: Worker, task: Task, fault: BaseException | str) -> None:
        """Queue a task again that a fault of its machine has interrupted."""
        ticket = task.ticket
        ticket.failed_attempts += 1
        if ticket.failed_attempts < _MAX_ATTEMPTS:
            self._backlog.put_first([task])
            fate = "is tried again"
        else:
            ticket.cancelled = True
            fate = "is left for the next run"
        log.warning("%s lost problem %s, which %s: %s", worker.label, ticket.job.problem.id, fate, _last_line(fault))

    def redo(self, tickets: Iterable[Ticket]) -> None:
        """Take back work of a device that has failed its probe, and begin each whole job again under a new ticket."""
        for ticket in tickets:
            if ticket.cancelled:
                continue
            ticket.cancelled = True
            if ticket.finished_at is not None and ticket.tally is not None:
                self._outcomes.append(Retracted(ticket.finished_at, ticket.tally))
            failed_attempts = ticket.failed_attempts + 1
            if failed_attempts < _MAX_ATTEMPTS:
                self._queue_first(Ticket(ticket.info, ticket.job, failed_attempts), [ticket.job])

    def finish_open_splits(self) -> None:
        """When no more results can come, make an incomplete race of what each split job has so far."""
        for ticket, worker in list(self._open_splits.items()):
            if ticket.cancelled or ticket.split is None:
                continue
            result = ticket.split.so_far()
            if result is not None:
                self._finish(worker, ticket, result)
                ticket.cancelled = True  # its other tasks may still be queued

    def _ensure_split(self, ticket: Ticket) -> Split:
        if ticket.split is None:
            ticket.split = Split(ticket.job)
        return ticket.split

    def _queue_first(self, ticket: Ticket, jobs: Iterable[Job]) -> None:
        self._backlog.put_first(Task(ticket, job) for job in jobs)

    def _finish(self, worker: Worker, ticket: Ticket, result: RaceResult) -> None:
        self._open_splits.pop(ticket, None)
        ticket.split = None
        ticket.finished_at = self._clock.now()
        ticket.tally = Tally.of(result)
        self._outcomes.append(Finished(ticket.finished_at, ticket.tally, worker, ticket.info, ticket.job, result))
