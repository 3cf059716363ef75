"""A run's use of its devices: the jobs in their order, their results into the store, and the gate's re-timing."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from tunery.cluster.scheduler import Outcome, Scheduler
from tunery.cluster.workers import Pool, Worker
from tunery.comparing.differences import Difference
from tunery.comparing.gate import retiming_job
from tunery.errors import log
from tunery.measure.jobs import Job, RaceResult
from tunery.providers.info import ProviderInfo
from tunery.store import rows
from tunery.store.schema import table_of
from tunery.store.store import Store
from tunery.tuning.following import with_databases
from tunery.tuning.installed_files import fetch_installed_files
from tunery.tuning.planning import sharer_jobs
from tunery.tuning.recorder import Recorder

if TYPE_CHECKING:
    from tunery.options.tuning import TuneOptions
    from tunery.tuning.summary import TuneSummary, Work

# Under a budget, the gate's re-timing may take this share of it again, or this long if that is more.
_RETIMING_SHARE, _RETIMING_S = 0.1, 30.0


class Measuring:
    def __init__(
        self, options: "TuneOptions", summary: "TuneSummary", work_for: Callable[[ProviderInfo], "Work"], store: Store
    ) -> None:
        assert summary.run_id
        self._options, self._summary, self._work_for = options, summary, work_for
        self._store, self._run_id = store, summary.run_id
        self._followers_wait, self._retiming = True, False

    def run(self, pool: Pool, ready: Sequence[Worker], started: float, progress: Callable[[int, int], None]) -> None:
        """`started` is when the budget began, on the monotonic clock."""
        options, summary = self._options, self._summary
        deadline = started + (options.budget_s or math.inf)
        scheduler = self._scheduler = Scheduler(
            pool, self._welcome, ready, deadline, options.patience, options.probe_every_s
        )

        def drain() -> None:
            with closing(Recorder(self._store, self._run_id, options.measure.scope, options.patience)) as recorder:
                for batch in scheduler.outcomes():
                    recorder.add(batch)
                    if batch:
                        self._count(batch)
                        progress(summary.measured, summary.measured + summary.remaining)
                recorder.flush()

        progress(0, summary.remaining)
        drain()
        for work in [work for work in summary.work if work.profile.searches]:
            jobs = sharer_jobs(self._store, summary.workload, work.profile)
            work.jobs += jobs
            scheduler.add(work.profile, jobs)
        drain()
        self._followers_wait = False
        for work in [work for work in summary.work if work.profile.follows]:
            scheduler.add(work.profile, self._runnable(work.jobs, work.profile))
        drain()

    def _runnable(self, jobs: list[Job], profile: ProviderInfo) -> list[Job]:
        if not profile.follows:
            return jobs
        return [] if self._followers_wait else with_databases(jobs, profile, self._store, self._options.publish)

    def _welcome(self, worker: Worker, profile: ProviderInfo) -> list[Job]:
        if self._retiming:  # too late for this run
            return []
        files = fetch_installed_files(worker, profile, self._store)
        self._store.append(builds=table_of("builds", [rows.build_row(self._run_id, profile, files)]))
        return self._runnable(self._work_for(profile).jobs, profile)

    def _count(self, batch: Sequence[Outcome]) -> None:
        summary = self._summary
        for _, tally, race in batch:
            if race is None:
                summary.measured -= tally.complete
                summary.statuses -= tally.statuses
                continue
            summary.measured += tally.complete
            summary.statuses.update(tally.statuses)
            for phase, seconds in race.result.seconds.items():
                summary.device_seconds[phase] = summary.device_seconds.get(phase, 0.0) + seconds

    def retime(self, suspects: Sequence[Difference]) -> list[RaceResult | None]:
        """Race each old and new winner side by side, where this run has the device and the build."""
        scheduler, budget_s, self._retiming = self._scheduler, self._options.budget_s or math.inf, True
        scheduler.start_afresh(time.monotonic() + max(_RETIMING_S, _RETIMING_SHARE * budget_s))
        keys: dict[Difference, object] = {}
        for profile in filter(scheduler.serves, (work.profile for work in self._summary.work)):
            own = [s for s in suspects if s.new and (s.device, s.provider, s.new.build) == profile.target[:3]]
            jobs = list(map(retiming_job, own))
            keys |= {suspect: (profile.target, job.key) for suspect, job in zip(own, jobs, strict=True)}
            scheduler.add(profile, self._runnable(jobs, profile))
        if keys:
            log.info("Timing the old and new winners of %d problems side by side", len(keys))
        # A race that is taken back comes again, as None.
        latest = {finished_at: race for batch in scheduler.outcomes() for finished_at, _, race in batch}
        races = [(finished_at, race) for finished_at, race in latest.items() if race]
        table = [row for at, r in races for row in rows.race_rows(self._run_id, r.profile, r.job, r.result, "", at)]
        self._store.append(retimed=table_of("retimed", table))
        results: dict[object, RaceResult] = {(race.profile.target, race.job.key): race.result for _, race in races}
        return [results.get(keys.get(suspect)) for suspect in suspects]
