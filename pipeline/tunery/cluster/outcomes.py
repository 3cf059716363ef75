"""What a scheduler reports: races that have finished, and races that it takes back."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from tunery.cluster.workers import Worker
from tunery.measure.jobs import Job, RaceResult
from tunery.providers import Status
from tunery.providers.info import ProviderInfo


@dataclass(frozen=True, slots=True)
class Tally:
    """What a run's summary counts of a race. It is small, so it can be kept in case the race is taken back."""

    complete: bool
    statuses: Counter[str]
    """How many candidates ended in each way."""

    @classmethod
    def of(cls, result: RaceResult) -> "Tally":
        statuses = Counter(failed.status.value for failed in result.failed)
        if result.timed:
            statuses[Status.OK.value] += len(result.timed)
        return cls(result.complete, statuses)


@dataclass(frozen=True, slots=True)
class Finished:
    """The race of a whole problem, ready to be stored."""

    finished_at: datetime
    """With the run's id, this identifies the race in the store."""
    tally: Tally
    worker: Worker
    """For a split problem, the worker that ran its last task."""
    info: ProviderInfo
    job: Job
    result: RaceResult


@dataclass(frozen=True, slots=True)
class Retracted:
    """Takes back the race that was reported with this `finished_at`, because its device has since failed a probe."""

    finished_at: datetime
    tally: Tally


Outcome = Finished | Retracted
