"""A run's use of its devices: the jobs in their order, their results into the store, and the gate's re-timing."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from enum import Enum, auto

from tunery.cluster.outcomes import Finished, Outcome
from tunery.cluster.scheduler import Scheduler
from tunery.cluster.workers import Pool, Worker
from tunery.comparing.differences import Difference
from tunery.comparing.gate import retiming_job
from tunery.errors import log
from tunery.inputs.workload import Entry
from tunery.measure.jobs import Job, JobKey, RaceResult
from tunery.options.tuning import TuneOptions
from tunery.problems.costs import cost_of
from tunery.providers import Status
from tunery.providers.info import ProviderInfo, Target
from tunery.store import rows
from tunery.store.attachments import with_attachments
from tunery.store.runs import Run
from tunery.store.schema import table_of
from tunery.store.store import Store
from tunery.tuning.following import with_databases
from tunery.tuning.forecast import Forecast
from tunery.tuning.history import History
from tunery.tuning.installed_files import fetch_installed_files
from tunery.tuning.past_races import StoredRaces
from tunery.tuning.planning import with_known_wrong
from tunery.tuning.precompiled import collect_compiled_kernels
from tunery.tuning.recorder import Recorder
from tunery.tuning.reporting import Reporter
from tunery.tuning.roster import Roster
from tunery.tuning.shared_candidates import shared_candidate_jobs
from tunery.tuning.shared_keys import sharer_jobs
from tunery.tuning.summary import TuneSummary, Work

# Under a budget, all re-timing together may take this share of it on top, and is given at least this long.
_RETIMING_SHARE = 0.1
_MIN_RETIMING_S = 30.0
_REPORT_EVERY_S = 0.5

Round = Callable[[Work], list[Job]]
"""Gives a target's further jobs, once all earlier ones have had their turn."""


class _Stage(Enum):
    """How far a run has come. A worker of a new target may arrive at any time, and this decides what it is given."""

    LEADERS = auto()
    """Providers that follow another wait, because they are to be timed with that one's winners."""
    FOLLOWERS = auto()
    RETIMING = auto()
    """The release has been drafted, so it is too late for a new target."""


def _can_retime(info: ProviderInfo, suspect: Difference) -> bool:
    """Whether this is the GPU model, provider and build that the suspect's new winner was measured with."""
    if suspect.new is None:
        return False
    return suspect.device == info.device.name and suspect.provider == info.provider and suspect.new.build == info.build


class Dispatcher:
    """Gives a run's jobs to a scheduler, stores the races, and counts them in the run's summary."""

    def __init__(
        self,
        pool: Pool,
        store: Store,
        run: Run,
        *,
        options: TuneOptions,
        summary: TuneSummary,
        work_for: Callable[[ProviderInfo], Work],
        started: float,
        stop: threading.Event | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        """`work_for` gives a target's entry of `summary.work`, which it plans first if the target is new.

        `started` is when the budget began, on the monotonic clock. By `stop`, another thread can interrupt the run.
        """
        self._run = run
        self._store = store
        self._stop = stop or threading.Event()
        self._options = options
        self._summary = summary
        self._work_for = work_for
        self._budget_s = math.inf if options.budget_s is None else options.budget_s
        self._deadline = started + self._budget_s
        self._reporter = reporter
        self._roster = Roster()
        self._forecast = Forecast()
        self._progress: Callable[[int, int], None] = lambda done, total: None
        self._waiting: dict[Target, list[Job]] = defaultdict(list)
        """The jobs of followers, until their stage."""
        self._stage = _Stage.LEADERS
        self._retiming_deadline = math.inf
        self._scheduler = Scheduler(
            pool,
            self._on_new_target,
            clock=run.clock,
            deadline=self._deadline,
            patience_s=options.patience,
            probe_every_s=options.probe_every_s,
        )

    def run(self, ready: Sequence[Worker], progress: Callable[[int, int], None], rounds: Sequence[Round] = ()) -> None:
        """Run the planned jobs, and then those of each round. `ready` are the workers that have arrived already."""
        self._progress = progress
        self._scheduler.welcome(ready)
        progress(0, self._summary.remaining)
        # A run in rounds has races of a few candidates, which the extra races of shared keys must not build on.
        self._run_passes(() if rounds else list(self._summary.workload))
        for jobs_of in rounds:
            self._stage = _Stage.LEADERS
            entries = []
            for work in self._summary.work:
                jobs = jobs_of(work)
                self._add(work, jobs)
                entries += [Entry(job.problem, job.find_key, 1) for job in jobs]
            self._run_passes(entries)
        self._collect_kernels()

    def _overtime_deadline(self) -> float:
        """For a step that begins now, and that a spent budget must not prevent."""
        return time.monotonic() + max(_MIN_RETIMING_S, _RETIMING_SHARE * self._budget_s)

    def _collect_kernels(self) -> None:
        """It comes last, so that it disturbs no race."""
        workers = [activity.worker for activity in self._scheduler.activities() if activity.state == "idle"]
        deadline = max(self._deadline, self._overtime_deadline())
        for work in self._summary.work:
            collect_compiled_kernels(
                work.profile, workers, self._store, self._run, options=self._options, deadline=deadline, stop=self._stop
            )

    def _add(self, work: Work, jobs: list[Job]) -> None:
        work.jobs += jobs
        self._scheduler.add(work.profile, self._taken_on(jobs, work.profile))

    def _taken_on(self, jobs: list[Job], info: ProviderInfo) -> list[Job]:
        """Those of a target's new jobs that can be queued now. A follower's wait for their stage."""
        for job in jobs:
            self._forecast.expect(cost_of(job.problem))
        if info.follows and self._stage is _Stage.LEADERS:
            self._waiting[info.target] += jobs
            return []
        return self._runnable(jobs, info)

    def _run_passes(self, entries: Sequence[Entry]) -> None:
        """The queued jobs, the extra races that the keys of `entries` need, and the followers' jobs."""
        self._run_queued_jobs()

        # Some problems must share one parameter set, so each races the sets that the others' searches have found.
        for work in self._summary.work:
            if work.profile.searches:
                scope = self._options.measure.scope_for(searches=True, variant=work.profile.variant)
                jobs = sharer_jobs(self._store, entries, work.profile, scope)
                self._add(work, with_known_wrong(jobs, work.profile, self._store))
        self._run_queued_jobs()

        # Others must share one candidate. Twice, since the first time may bring in the store's other problems.
        for _ in range(2):
            for work in self._summary.work:
                jobs = shared_candidate_jobs(self._store, [entry.problem for entry in entries], work.profile)
                if jobs:
                    self._add(work, with_known_wrong(jobs, work.profile, self._store))
                    self._run_queued_jobs()

        self._stage = _Stage.FOLLOWERS
        for work in self._summary.work:
            if jobs := self._waiting.pop(work.profile.target, []):
                self._scheduler.add(work.profile, self._runnable(jobs, work.profile))
        self._run_queued_jobs()

    def _run_queued_jobs(self) -> None:
        """When it returns, every race is in the store, where the next pass reads it."""
        summary = self._summary
        recorder = Recorder(self._store, self._run.id, self._options.measure, self._options.patience)
        report_at = 0.0
        with closing(recorder):
            for batch in self._scheduler.outcomes():
                recorder.add(batch)
                for outcome in batch:
                    self._count(outcome)
                if self._stop.is_set():
                    raise KeyboardInterrupt
                if batch:
                    self._progress(summary.measured, summary.measured + summary.remaining)
                if time.monotonic() >= report_at:
                    self._report()
                    report_at = time.monotonic() + _REPORT_EVERY_S
            recorder.flush()
        self._report()

    def _report(self) -> None:
        if self._reporter is not None:
            ends_at = self._forecast.ends_at()
            devices = self._roster.statuses(self._scheduler.activities())
            self._reporter.update(self._summary, devices, ends_at and min(ends_at, self._deadline))

    def _attached(self, jobs: list[Job], info: ProviderInfo) -> list[Job]:
        """A problem that was read from the store has no attachment yet."""
        if not info.brings_data:
            return jobs
        problems = with_attachments(self._store, [job.problem for job in jobs])
        return [replace(job, problem=problem) for job, problem in zip(jobs, problems, strict=True)]

    def _runnable(self, jobs: list[Job], info: ProviderInfo) -> list[Job]:
        """A follower's jobs carry the winners of the provider that it follows."""
        if not info.follows:
            return self._attached(jobs, info)
        return with_databases(jobs, info, self._store, self._options.publish)

    def _on_new_target(self, worker: Worker, info: ProviderInfo) -> list[Job]:
        """Record the build of a target's first worker, and return the target's jobs."""
        if self._stage is _Stage.RETIMING:
            return []
        files = fetch_installed_files(worker, info, self._store)
        self._store.append(**rows.provider_tables(self._run, info, files))
        jobs = self._work_for(info).jobs
        self._scheduler.advisers[info.target] = self._history_for(info, jobs)
        return self._taken_on(jobs, info)

    def _history_for(self, info: ProviderInfo, jobs: Iterable[Job]) -> History:
        with_timeouts = not self._options.retry_failed
        problem_ids = {like.problem_id for job in jobs for like in job.like_problems}
        stored = StoredRaces(self._store, info, problem_ids, with_timeouts=with_timeouts)
        return History(stored, with_timeouts=with_timeouts)

    def _count(self, outcome: Outcome) -> None:
        summary = self._summary
        if isinstance(outcome, Finished):
            if outcome.tally.complete:
                summary.measured += 1
                self._roster.count_race(outcome.worker)
            self._forecast.learn(
                cost_of(outcome.job.problem),
                sum(outcome.result.seconds.values()),
                is_typical=bool(outcome.result.timed),
            )
            summary.statuses.update(outcome.tally.statuses)
            summary.hopeless += sum(failed.skip_reason is not None for failed in outcome.result.failed)
            summary.devices.add(f"{outcome.worker.label} ({outcome.info.device.name})")
            if outcome.result.noise:
                summary.noise.append(outcome.result.noise)
            for phase, seconds in outcome.result.seconds.items():
                summary.device_seconds[phase] = summary.device_seconds.get(phase, 0.0) + seconds
        else:  # the race no longer counts, but its device's time was spent all the same
            if outcome.tally.complete:
                summary.measured -= 1
            summary.statuses -= outcome.tally.statuses

    def retime(self, suspects: Sequence[Difference]) -> list[RaceResult | None]:
        """Race each suspect's old and new winner side by side. None where this run lacks the device or the build."""
        self._begin_retiming()
        queued = self._queue_retiming(suspects)
        if queued:
            log.info("Timing the old and new winners of %d problems side by side", len(queued))
        races = self._trusted_races()
        self._store_retimed(races)

        results = {(race.info.target, race.job.key): race.result for race in races}
        by_suspect = {suspect: results.get(key) for suspect, key in queued.items()}
        return [by_suspect.get(suspect) for suspect in suspects]

    def race_apart(self, info: ProviderInfo, jobs: list[Job]) -> None:
        """Run races that decide no problem, into the view `stored_retimed`. Without a worker for them, nothing runs."""
        self._begin_retiming()
        if self._scheduler.serves(info):
            self._scheduler.add(info, self._runnable(jobs, info))
            self._store_retimed(self._trusted_races())

    def _begin_retiming(self) -> None:
        if self._stage is not _Stage.RETIMING:
            self._stage = _Stage.RETIMING
            self._retiming_deadline = self._overtime_deadline()
        self._scheduler.start_afresh(deadline=self._retiming_deadline)

    def _queue_retiming(self, suspects: Sequence[Difference]) -> dict[Difference, tuple[Target, JobKey]]:
        """Returns the suspects that got a job, each with what identifies that job's race."""
        queued: dict[Difference, tuple[Target, JobKey]] = {}
        for work in self._summary.work:
            info = work.profile
            if not self._scheduler.serves(info):
                continue
            jobs = []
            for suspect in suspects:
                if _can_retime(info, suspect):
                    job = retiming_job(suspect)
                    jobs.append(job)
                    queued[suspect] = (info.target, job.key)
            self._scheduler.add(info, self._runnable(jobs, info))
        return queued

    def _trusted_races(self) -> list[Finished]:
        """Run the queued jobs, and return the races that were not taken back."""
        races: dict[datetime, Finished] = {}
        for batch in self._scheduler.outcomes():
            for outcome in batch:
                if isinstance(outcome, Finished):
                    races[outcome.finished_at] = outcome
                else:
                    races.pop(outcome.finished_at, None)
        return list(races.values())

    def _store_retimed(self, races: Iterable[Finished]) -> None:
        scope = ""  # these races go to a table apart, and decide no problem
        retimed = []
        findings = []
        for race in races:
            retimed += rows.race_rows(self._run.id, race.info, race.job, race.result, scope, race.finished_at)
            # A wrong candidate stays wrong, so it also gets a row as from a recheck.
            wrong = tuple(failed for failed in race.result.failed if failed.status is Status.WRONG_RESULT)
            if wrong:
                job = replace(race.job, is_timed=False)
                found = RaceResult((), wrong, machine=race.result.machine, elsewhere=race.result.elsewhere)
                findings += rows.race_rows(self._run.id, race.info, job, found, scope, race.finished_at)
        self._store.append(retimed=table_of("retimed", retimed), results=table_of("results", findings))
