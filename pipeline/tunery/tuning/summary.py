"""What a tuning run has to do, and what it has done."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tunery.inputs.workload import Workload
from tunery.measure.jobs import Job
from tunery.providers.info import ProviderInfo


@dataclass
class Work:
    """What one provider has to do on one kind of device."""

    profile: ProviderInfo
    jobs: list[Job]
    already_done: int


@dataclass
class TuneSummary:
    workload: Workload
    work: list[Work] = field(default_factory=list)
    run_id: str | None = None
    measured: int = 0
    """Races that this run completed."""
    statuses: Counter[str] = field(default_factory=Counter)
    """Of this run's candidates."""
    stage_seconds: dict[str, float] = field(default_factory=dict)
    device_seconds: dict[str, float] = field(default_factory=dict)
    """By phase, summed over the devices."""
    release: Path | None = None
    refusal: str | None = None
    """Why nothing was published."""

    @property
    def remaining(self) -> int:
        return sum(len(work.jobs) for work in self.work) - self.measured
