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

_WEIGHED_JOBS = 1000


def targets(worker: Worker) -> list[object]:
    return [profile.target for profile in worker.profiles.values()]


class Backlog:
    """A queue for each kind of device and build."""

    def __init__(self) -> None:
        self.queues: dict[object, deque[Task]] = {}
        self._reserved: dict[Worker, deque[Task]] = defaultdict(deque)

    def __bool__(self) -> bool:
        return any(self.queues.values()) or any(self._reserved.values())

    def put_first(self, tasks: Iterable[Task]) -> None:
        for task in reversed(list(tasks)):
            self.queues[task.ticket.profile.target].appendleft(task)

    def clear(self) -> None:
        for queue in chain(self.queues.values(), self._reserved.values()):
            queue.clear()

    def release(self, worker: Worker) -> None:
        self.put_first(self._reserved.pop(worker, ()))

    def take(self, worker: Worker, idle: Collection[Worker]) -> list[Task]:
        """The worker's next task, then those that it prepares ahead. At the end, it takes over what others hold."""
        reserved, own = self._reserved[worker], targets(worker)
        # A host has no spare cores to prepare on.
        ahead = LOOK_AHEAD * any(profile.device.vendor != "cpu" for profile in worker.profiles.values())
        while len(reserved) <= ahead:
            # A GPU's providers take turns, so that each has its heaviest problems done first.
            target = max(own, key=lambda target: len(self.queues[target]))
            # The heaviest jobs lead the queue, so other idle workers start on those before any is set aside.
            if not self.queues[target] or (reserved and any(o is not worker and target in targets(o) for o in idle)):
                break
            reserved.append(self.queues[target].popleft())
        for other in [] if reserved else sorted(self._reserved.values(), key=len, reverse=True):
            if other and other[-1].ticket.profile.target in own:
                reserved.append(other.pop())
                break
        return [reserved.popleft(), *reserved] if reserved else []

    def within_budget(self, jobs: Sequence[Job], left_s: float, workers: int) -> Sequence[Job]:
        """The jobs, with the share of the time that the first one's weight earns."""
        if left_s == math.inf:
            return jobs
        # Only the head of a long queue can be reached, and adding all up for every job would take too long.
        waiting = islice(chain(*self.queues.values(), *self._reserved.values()), _WEIGHED_JOBS)
        weights = jobs[0].weight + sum(task.job.weight for task in waiting)
        share_s = left_s * min(1, workers * jobs[0].weight / weights)
        return [replace(job, budget_s=left_s, share_s=share_s) for job in jobs]
