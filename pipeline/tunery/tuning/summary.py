"""What a tuning run has to do, and what it has done."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tunery.inputs.workload import Workload
from tunery.measure.jobs import Job
from tunery.providers.info import ProviderInfo
from tunery.tuning.estimating import Estimate

_BUSY_PHASES = ("data", "search", "checking", "timing")


@dataclass
class Work:
    """The plan for one provider on one GPU model and build. All workers of that kind share its jobs."""

    profile: ProviderInfo
    """The provider, its device and its build."""
    jobs: list[Job]
    """One for each race to run. They stay here when they are done."""
    already_done: int
    """How many of the workload's problems need no job, because the store has their results."""
    estimate: Estimate | None = None
    """What the jobs will cost. Only a dry run has it."""
    left_to_others: int = 0
    """How many of the workload's problems are not of this provider's kind, but of another's in the run."""


@dataclass
class TuneSummary:
    """What a tuning run has planned, measured and published. It is filled in as the run goes on."""

    workload: Workload
    """The problems of all inputs together."""
    work: list[Work] = field(default_factory=list)
    run_id: str | None = None
    """The run's id in the store. A dry run has none."""
    measured: int = 0
    """How many races this run completed."""
    statuses: Counter[str] = field(default_factory=Counter)
    """How many of this run's candidates ended in each way, such as `ok` or `crash`."""
    stage_seconds: dict[str, float] = field(default_factory=dict)
    """Wall time of the stages `start`, `plan`, `measure` and `publish`."""
    device_seconds: dict[str, float] = field(default_factory=dict)
    """Wall time of the jobs' phases, such as `compiling` and `timing`, summed over the devices."""
    release: Path | None = None
    """The folder of the release, if one was published."""
    refusal: str | None = None
    """Why nothing was published."""
    noise: list[str] = field(default_factory=list)
    """For each race that was disturbed, what disturbed it. The next run repeats those races."""
    is_narrowed: bool = False
    """The settings left out candidates, so its races replace no full ones."""
    hopeless: int = 0
    """How many candidates this run skipped as too slow."""
    devices: set[str] = field(default_factory=set)
    """The labels of the devices that ran this run's races."""

    @property
    def busy_share(self) -> float | None:
        """The share of the stage `measure` that the devices spent on kernels and their checks, and not waiting."""
        if not self.devices or "measure" not in self.stage_seconds:
            return None
        busy_s = sum(self.device_seconds.get(phase, 0.0) for phase in _BUSY_PHASES)
        return min(1.0, busy_s / len(self.devices) / self.stage_seconds["measure"])

    @property
    def remaining(self) -> int:
        """How many planned races have not been completed."""
        return sum(len(work.jobs) for work in self.work) - self.measured
