"""The tasks that wait, and which worker gets which."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice

from tunery.cluster.tickets import Task
from tunery.cluster.workers import Worker
from tunery.measure.jobs import Job
from tunery.providers import LOOK_AHEAD
from tunery.providers.info import Target

# A budget is shared among this many waiting jobs at most. It reaches only the head of a long queue, and adding up all
# the weights for every job would take too long.
_MAX_WEIGHED_JOBS = 1000


class Backlog:
    """A queue of tasks for each target, with the heaviest first.

    A GPU's next few tasks are reserved for it, so that it can compile them while it times the one before.
    """

    def __init__(self) -> None:
        self._queues: dict[Target, deque[Task]] = {}
        self._reserved: dict[Worker, deque[Task]] = defaultdict(deque)

    @property
    def has_tasks(self) -> bool:
        return any(self._queues.values()) or any(self._reserved.values())

    def has_queue(self, target: Target) -> bool:
        return target in self._queues

    def open_queue(self, target: Target) -> None:
        self._queues[target] = deque()

    def queued_for(self, worker: Worker) -> int:
        """How many tasks that are not reserved the worker could do."""
        return sum(len(self._queues[target]) for target in worker.targets)

    def put_last(self, target: Target, tasks: Iterable[Task]) -> None:
        self._queues[target].extend(tasks)

    def put_first(self, tasks: Iterable[Task]) -> None:
        """Put tasks at the head of their queues, in the given order."""
        for task in reversed(list(tasks)):
            self._queues[task.ticket.info.target].appendleft(task)

    def reserve_last(self, worker: Worker, task: Task) -> None:
        """Put a task behind those that are reserved for a worker."""
        self._reserved[worker].append(task)

    def clear(self) -> None:
        """Drop all tasks. The queues stay open."""
        for queue in chain(self._queues.values(), self._reserved.values()):
            queue.clear()

    def release(self, worker: Worker) -> None:
        """Let others have the tasks that were reserved for a worker."""
        self.put_first(self._reserved.pop(worker, ()))

    def take(self, worker: Worker, idle: Collection[Worker]) -> list[Task]:
        """The worker's next task, followed by those that stay reserved for it. Empty if it has nothing to do."""
        self._reserve_from_queues(worker, idle)
        reserved = self._reserved[worker]
        if not reserved:
            self._steal_reservation(worker)
        if not reserved:
            return []
        next_task = reserved.popleft()
        return [next_task, *reserved]

    def _reserve_from_queues(self, worker: Worker, idle: Collection[Worker]) -> None:
        reserved = self._reserved[worker]
        targets = worker.targets
        is_gpu = any(info.device.vendor != "cpu" for info in worker.profiles.values())
        ahead = LOOK_AHEAD if is_gpu else 0  # a CPU has no spare cores to prepare on
        while len(reserved) < 1 + ahead:
            # From the longest queue, so that a GPU's providers take turns and each has its heaviest problems done.
            target = max(targets, key=lambda target: len(self._queues[target]))
            if not self._queues[target]:
                return
            # The heaviest jobs lead the queue, so other idle workers start on those before any is set aside.
            if reserved and any(other is not worker and target in other.targets for other in idle):
                return
            reserved.append(self._queues[target].popleft())

    def _steal_reservation(self, worker: Worker) -> None:
        """When the queues are empty, take the last task of the worker that has reserved the most."""
        targets = worker.targets
        for reserved in sorted(self._reserved.values(), key=len, reverse=True):
            if reserved and reserved[-1].ticket.info.target in targets:
                self._reserved[worker].append(reserved.pop())
                return

    def within_budget(self, jobs: Sequence[Job], left_s: float, worker_count: int) -> Sequence[Job]:
        """The jobs with the time that is left, and with the share of it that the first one's weight earns."""
        if left_s == math.inf:
            return jobs
        waiting = chain(*self._queues.values(), *self._reserved.values())
        weight = jobs[0].weight
        total_weight = weight + sum(task.job.weight for task in islice(waiting, _MAX_WEIGHED_JOBS))
        share_s = left_s * min(1, worker_count * weight / total_weight)
        return [replace(job, budget_s=left_s, share_s=share_s) for job in jobs]
