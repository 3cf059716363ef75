"""Which devices can be trusted.

Each device runs a probe, which is a known kernel, before its first job, at intervals, and after its last job. One that
answers wrongly or too slowly is quarantined: it gets no jobs until it passes a probe.
"""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tunery.cluster.tickets import Ticket
from tunery.cluster.workers import Worker
from tunery.errors import log
from tunery.runtime import Probe

# A quarantined device is probed at least this often, even if probing is otherwise turned off.
_QUARANTINE_PROBE_S = 10.0


@dataclass
class _DeviceHealth:
    probed_at: float = -math.inf
    """On the monotonic clock."""
    quarantined: bool = False
    unconfirmed: list[Ticket] = field(default_factory=list)
    """What it has worked on since its last probe."""


class Health:
    """Says when a worker needs a probe, and judges the result. The scheduler runs the probes."""

    def __init__(self, probe_every_s: float) -> None:
        """With an interval of 0, only a fault of its machine quarantines a device."""
        self._probe_every_s = probe_every_s
        self._devices: dict[Worker, _DeviceHealth] = defaultdict(_DeviceHealth)
        self._fastest_probe_ms: dict[str, float] = defaultdict(lambda: math.inf)
        """By GPU model."""

    def worked_on(self, worker: Worker, ticket: Ticket) -> None:
        """Note work that must be done again if the worker fails its next probe."""
        if self._probe_every_s:
            self._devices[worker].unconfirmed.append(ticket)

    def is_quarantined(self, worker: Worker) -> bool:
        return self._devices[worker].quarantined

    def has_unconfirmed_work(self, worker: Worker) -> bool:
        return bool(self._devices[worker].unconfirmed)

    def is_probe_due(self, worker: Worker, *, work_remains: bool) -> bool:
        """Once no work remains, a device is probed only to confirm what it has done."""
        device = self._devices[worker]
        since_s = time.monotonic() - device.probed_at
        if device.quarantined:
            interval_s = _QUARANTINE_PROBE_S
            if self._probe_every_s:
                interval_s = min(interval_s, self._probe_every_s)
            return work_remains and since_s > interval_s
        if not since_s > self._probe_every_s > 0:
            return False
        if device.unconfirmed:
            return True
        never_probed = device.probed_at == -math.inf
        return work_remains and never_probed

    def quarantine(self, worker: Worker, cause: str) -> None:
        device = self._devices[worker]
        if not device.quarantined:
            log.warning("%s is quarantined until it recovers: %s", worker.label, cause)
        device.quarantined = True
        device.probed_at = time.monotonic()

    def judge(self, worker: Worker, probe: Probe | None) -> list[Ticket]:
        """Quarantine or release a worker by its probe. Returns the work that cannot be trusted."""
        device = self._devices[worker]
        unconfirmed = device.unconfirmed
        device.unconfirmed = []
        device.probed_at = time.monotonic()

        if probe is not None and self._probe_every_s:
            model = next(iter(worker.profiles.values())).device.name
            if fault := self._fault_of(probe, model):
                self.quarantine(worker, fault)
                return unconfirmed
            self._fastest_probe_ms[model] = min(self._fastest_probe_ms[model], probe.time_ms)
        if device.quarantined:
            log.warning("%s has recovered", worker.label)
        device.quarantined = False
        return []

    def _fault_of(self, probe: Probe, model: str) -> str | None:
        """Slowdown is measured against the fastest probe of this GPU model in this run."""
        if probe.fault:
            return probe.fault
        slowdown = probe.time_ms / self._fastest_probe_ms[model]
        if slowdown > probe.allowed_slowdown:
            return f"the probe kernel took {slowdown:.2f} times as long as it can"
        return None

    def forget(self, worker: Worker) -> None:
        self._devices.pop(worker, None)
