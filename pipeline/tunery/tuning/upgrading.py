"""`tunery upgrade`: bringing a store's winners over to a new build of a library, at a small part of a retune's cost."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from tunery.cluster.workers import Wanted
from tunery.errors import InputError, Refused, log
from tunery.inputs.reading import Input
from tunery.inputs.workload import Entry, Workload
from tunery.measure.jobs import Job
from tunery.options.tuning import TuneKeywords, TuneOptions
from tunery.providers import ProviderInfo, provider_names
from tunery.providers.info import Target
from tunery.publishing.publisher import publish_with
from tunery.release.layout import BUILDS
from tunery.store.chosen_builds import choose_builds
from tunery.store.problem_texts import stored_problem
from tunery.store.schema import MEASURED
from tunery.store.store import Store, reading
from tunery.tuning.dispatch import Round
from tunery.tuning.planning import CARRIED, finished_problems, with_known_wrong
from tunery.tuning.run import Progress, Tuning
from tunery.tuning.shared_candidates import sharing_problems
from tunery.tuning.staleness import Stale, Upgraded, compare_builds, earlier_builds, stale_problems
from tunery.tuning.summary import TuneSummary, Work

_PROVIDERS = f"SELECT DISTINCT provider FROM stored_builds WHERE source = '{MEASURED}' ORDER BY ALL"
_PROBLEMS = f"""
    SELECT best_graph(graph) FROM stored_problems
    SEMI JOIN (FROM stored_results WHERE source = '{MEASURED}' AND place = 1) USING (problem_id)
    WHERE graph NOT NULL GROUP BY problem_id ORDER BY problem_id"""


@dataclass(frozen=True)
class UpgradeSummary:
    """What `upgrade` returns."""

    problems: Sequence[Upgraded]
    """For each device and provider, those that take the most time first."""
    tuning: TuneSummary
    """The run, with the new release or the gate's refusal."""
    releases: Sequence[Path] = field(default_factory=list)
    """Those that serve a mixed fleet: for the old builds, and for the new."""


def _folder_name(builds: Sequence[str]) -> str:
    """A machine has a build of each of its libraries, so a folder is for a set of them."""
    return builds[0] if len(builds) == 1 else hashlib.sha256(" ".join(builds).encode()).hexdigest()[:12]


class Upgrading(Tuning):
    """A run in three rounds: the old winners, full races where those have let us down, and then others by weight."""

    kind = "upgrade"

    def __init__(self, options: TuneOptions, from_builds: Sequence[str] = (), progress: Progress | None = None) -> None:
        if options.remeasure or options.measure.quick or options.measure.solvers:
            raise InputError("an upgrade chooses its own races, so it takes none of remeasure, quick and solvers")
        self._store = Store(options.store)
        self._from_builds = from_builds
        self._earlier: dict[Target, list[str]] = {}
        self._stale: dict[Target, list[Stale]] = {}
        self._fleet_releases: list[Path] = []
        with reading(self._store.path) as db:
            choose_builds(db, from_builds)  # it refuses unknown ones
            providers = [name for (name,) in db.execute(_PROVIDERS).fetchall()]
        if not providers:
            raise InputError(f"{options.store} has no measured results to bring over; `tunery tune` makes some")
        super().__init__([], options, progress)
        self.workloads = []  # the store keeps those that it has
        if not options.providers:
            installed = [name for name in providers if name in provider_names()]
            self._wanted = replace(Wanted.of(installed), automatic=True)

    def _read_workloads(self, inputs: Sequence[Input]) -> list[Workload]:
        workload = Workload("store")
        with reading(self._store.path) as db:
            graphs = db.execute(_PROBLEMS).fetchall()
        for (graph,) in graphs:
            try:
                workload.add([(stored_problem(graph, None), 1)])
            except InputError:
                continue  # reading the old races names it
        return [workload]

    def _builds_before(self, info: ProviderInfo) -> list[str]:
        if info.target not in self._earlier:
            self._earlier[info.target] = earlier_builds(self._store, info, self._from_builds)
        return self._earlier[info.target]

    def _stale_of(self, info: ProviderInfo) -> list[Stale]:
        if info.target not in self._stale:
            self._stale[info.target] = stale_problems(self._store, info, self._builds_before(info))
        return self._stale[info.target]

    def _entries_for(self, info: ProviderInfo) -> list[Entry]:
        return [stale.entry for stale in self._stale_of(info)]

    def _compared(self, info: ProviderInfo) -> list[Upgraded]:
        threshold = self.options.publish.thresholds.sampled
        return compare_builds(self._store, info, self._stale_of(info), self._scope(info), threshold)

    def _plan_jobs(self, info: ProviderInfo) -> list[Job]:
        """The first round. What was worth the most goes first, in case the budget is short."""
        builds = self._builds_before(info)
        if not builds:
            return []
        carried_scope = f"{CARRIED}{builds[0]} {self._scope(info)}"
        finished = finished_problems(self._store, info, carried_scope, keep_noisy=self.options.keep_noisy)
        jobs = []
        pairs = zip(self._stale_of(info), self._compared(info), strict=True)
        for stale, compared in sorted(pairs, key=lambda pair: pair[0].worth_ms or 0, reverse=True):
            entry = stale.entry
            if stale.needed and not compared.searched and entry.identity not in finished:
                job = Job(info.provider, entry.problem, entry.find_key, candidates=stale.candidates, is_final=True)
                jobs.append(replace(job, checks_all=True, carried_from=builds[0]))
        return with_known_wrong(jobs, info, self._store)

    def _plan(self) -> None:
        super()._plan()
        if not any(self._stale.values()):
            found = ", ".join(f"{work.profile.provider} {work.profile.build}" for work in self.summary.work)
            raise InputError(
                f"nothing is stale: the store has no earlier build than {found} for these devices and timing methods"
            )

    def _later_rounds(self) -> Sequence[Round]:
        if self.options.budget_s is None:
            return [self._needed_searches]
        return [self._needed_searches, self._other_searches]

    def _searches(self, info: ProviderInfo, stale: Sequence[Stale]) -> list[Job]:
        """Full races in that order, each weighted by the time that its problem takes."""
        jobs = {(job.problem.id, job.find_key): job for job in self._jobs_for([one.entry for one in stale], info)}
        least_ms = min(filter(None, (one.spent_ms for one in stale)), default=1.0)
        pairs = ((one, jobs.get(one.entry.identity)) for one in stale)
        return [replace(job, weight=one.spent_ms or least_ms) for one, job in pairs if job]

    def _needed_searches(self, work: Work) -> list[Job]:
        """Problems that a library files under one key are searched together, since they get one choice."""
        info = work.profile
        pairs = list(zip(self._stale_of(info), self._compared(info), strict=True))
        let_down = [stale.entry.problem for stale, compared in pairs if compared.needs_search]
        wanted = sharing_problems(self._store, let_down, info)
        stale = [stale for stale, compared in pairs if compared.problem_id in wanted and not compared.searched]
        if stale:
            log.info("%s: searching again for %d of %d problems", info.provider, len(stale), len(pairs))
        return self._searches(info, stale)

    def _other_searches(self, work: Work) -> list[Job]:
        info = work.profile
        planned = {(job.problem.id, job.find_key) for job in work.jobs if not job.carried_from}
        pairs = zip(self._stale_of(info), self._compared(info), strict=True)
        others = [stale for stale, compared in pairs if not compared.searched and stale.entry.identity not in planned]
        return self._searches(info, others)

    def _publish_for(self, builds: set[str]) -> None:
        out = Path(self.options.out, BUILDS, _folder_name(sorted(builds)))
        options = replace(self.options.publish, builds=sorted(builds))
        try:
            self._fleet_releases.append(publish_with(self._store, out, options))
        except (Refused, InputError) as refusal:
            log.warning("Nothing new is published for the build %s: %s", ", ".join(sorted(builds)), refusal)

    def publish(self) -> None:
        """Each side of a mixed fleet gets a folder of its own, whatever the gate then says of the current release."""
        upgraded = [work.profile for work in self.summary.work if self._stale_of(work.profile)]
        new_builds = {info.build for info in upgraded}
        with self._timed_stage("publish"):
            self._publish_for({self._builds_before(info)[0] for info in upgraded})
            self._publish_for(new_builds)
        # A worker of an old build may have been the last to be seen.
        self.options = replace(self.options, publish=replace(self.options.publish, builds=sorted(new_builds)))
        super().publish()

    def upgrade_summary(self) -> UpgradeSummary:
        problems = [compared for work in self.summary.work for compared in self._compared(work.profile)]
        return UpgradeSummary(problems, self.summary, self._fleet_releases)


def upgrade(
    *, from_builds: str | Sequence[str] = (), progress: Progress | None = None, **options: Unpack[TuneKeywords]
) -> UpgradeSummary:
    """Time the store's old winners on the workers' builds, search again where they fail or have slowed, and publish.

    It takes the keywords of `tune`. What is left of `budget_s` goes to full races of the other problems. By default the
    winners come from the builds that the store saw earlier, and `from_builds` names others. Raises InputError if there
    is no such build.
    """
    builds = [from_builds] if isinstance(from_builds, str) else from_builds
    upgrading = Upgrading(TuneOptions(**options), builds, progress)
    upgrading.run()
    return upgrading.upgrade_summary()
