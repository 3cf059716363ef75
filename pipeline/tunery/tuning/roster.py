"""The devices that a run has seen, for its status."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tunery.cluster.scheduler import Activity
from tunery.cluster.workers import Worker
from tunery.problems.describe import describe
from tunery.store.status import DeviceStatus


def _place(worker: Worker) -> tuple[object, ...]:
    """It is the same for a worker that replaces a lost one."""
    info = next(iter(worker.profiles.values()))
    return worker.label, info.machine, info.device.name


class Roster:
    """Remembers each device with its count of races, also after it has gone."""

    def __init__(self) -> None:
        self._devices: dict[tuple[object, ...], DeviceStatus] = {}
        self._done: Counter[tuple[object, ...]] = Counter()

    def count_race(self, worker: Worker) -> None:
        self._done[_place(worker)] += 1

    def statuses(self, activities: Iterable[Activity]) -> list[DeviceStatus]:
        """A device that has no activity is lost."""
        for place, device in self._devices.items():
            self._devices[place] = replace(device, state="lost", done=self._done[place], problem=None, busy_s=None)
        for worker, state, running in activities:
            info = next(iter(worker.profiles.values()))
            device = DeviceStatus(
                host=info.machine.host,
                gpu=info.machine.gpu,
                device=info.device.name,
                state=state,
                done=self._done[_place(worker)],
            )
            if running is not None:
                problem = running.task.job.problem
                busy_s = round(time.monotonic() - running.sent_at, 1)
                device = replace(device, problem=f"{problem.op} {describe(problem)}", busy_s=busy_s)
            self._devices[_place(worker)] = device
        return list(self._devices.values())
