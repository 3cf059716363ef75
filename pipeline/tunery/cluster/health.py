"""Which devices can be trusted: each runs a known kernel before its first job, at intervals, and after its last."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tunery.cluster.tickets import Ticket
from tunery.cluster.workers import Worker
from tunery.errors import log
from tunery.runtime import Probe

_BENCHED_PROBE_S = 10.0


@dataclass
class _Record:
    probed_at: float = -math.inf
    benched: bool = False
    recent: list[Ticket] = field(default_factory=list)
    """What it has worked on since its last good probe."""


class Health:
    def __init__(self, every_s: float) -> None:
        """With an interval of 0, devices are not probed."""
        self._every_s = every_s
        self._records: dict[Worker, _Record] = defaultdict(_Record)
        self._best_ms: dict[str, float] = defaultdict(lambda: math.inf)

    def worked_on(self, worker: Worker, ticket: Ticket) -> None:
        if self._every_s:
            self._records[worker].recent.append(ticket)

    def is_benched(self, worker: Worker) -> bool:
        return self._records[worker].benched

    def has_unprobed_work(self, worker: Worker) -> bool:
        return bool(self._records[worker].recent)

    def is_due(self, worker: Worker, needed: bool) -> bool:
        """`needed` says that there is work which the device could take."""
        record = self._records[worker]
        since_s = time.monotonic() - record.probed_at
        if record.benched:
            return needed and since_s > min(self._every_s or math.inf, _BENCHED_PROBE_S)
        return since_s > self._every_s > 0 and (bool(record.recent) or (needed and since_s == math.inf))

    def bench(self, worker: Worker, cause: object) -> None:
        record = self._records[worker]
        if not record.benched:
            log.warning("%s is benched until it recovers: %s", worker.label, cause)
        record.benched, record.probed_at = True, time.monotonic()

    def judge(self, worker: Worker, probe: Probe | None) -> list[Ticket]:
        """Returns the work that cannot be trusted. A device is as slow as the best of its product shows it to be."""
        record, product = self._records[worker], next(iter(worker.profiles.values())).device.name
        recent, record.recent, record.probed_at = record.recent, [], time.monotonic()
        fault = ""
        if probe and self._every_s:
            fault = probe.fault
            if not fault and (slowdown := probe.time_ms / self._best_ms[product]) > probe.allowed_slowdown:
                fault = f"the probe kernel took {slowdown:.2f} times as long as it can"
            if not fault:
                self._best_ms[product] = min(self._best_ms[product], probe.time_ms)
        if fault:
            self.bench(worker, fault)
            return recent
        if record.benched:
            log.warning("%s has recovered", worker.label)
        record.benched = False
        return []

    def forget(self, worker: Worker) -> None:
        self._records.pop(worker, None)
