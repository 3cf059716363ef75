"""The main job as plain functions: plan, measure and store, publish."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tunery.cluster.ray_session import ray_session
from tunery.cluster.workers import LocalPool, Pool, Wanted, Worker
from tunery.errors import InputError, Refused, Unavailable, log
from tunery.files import StrPath
from tunery.measure.jobs import Job, MeasureSettings, Profile
from tunery.measuring import Measuring
from tunery.planning import finished_problems, jobs_for, with_hints
from tunery.problems.inputs import Input, read_workloads
from tunery.problems.workload import Workload
from tunery.publishing.options import DEFAULT_OUT, PublishOptions
from tunery.publishing.publisher import publish_with
from tunery.store import rows
from tunery.store.catalog import CATALOG
from tunery.store.schema import now, table_of
from tunery.store.store import DEFAULT_STORE, Store

_CLUSTER_PATIENCE_S, _LOCAL_PATIENCE_S = 600.0, 60.0

Progress = Callable[[int, int], None]
"""Called with the problems done and the problems to do."""


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    store: StrPath = DEFAULT_STORE
    out: StrPath = DEFAULT_OUT
    providers: Sequence[str] = ()
    """By default a GPU's own, or else `cpu`."""
    workload: str | None = None
    batch: int | None = None
    """For data sets."""
    strict: bool = False
    address: str | None = None
    """Of a Ray cluster. By default Ray starts embedded."""
    use_ray: bool = True
    """Without Ray, only this machine's first GPU is used."""
    budget_s: float | None = None
    dry_run: bool = False
    remeasure: bool = False
    retry_failed: bool = False
    max_age_s: float | None = None
    """An older race is run again."""
    patience_s: float | None = None
    """How long work waits for a worker, or for room in the store. By default 10 minutes on a cluster, and else 1."""
    node_timeout_s: float = 30.0
    """A node that is silent for longer is taken for lost."""
    probe_every_s: float = 60.0
    """0 turns the probe kernel off."""
    measure: MeasureSettings = field(default_factory=MeasureSettings)
    publish: PublishOptions = field(default_factory=PublishOptions)

    def __post_init__(self) -> None:
        if self.address and not self.use_ray:
            raise InputError("a cluster's address needs Ray")
        if self.budget_s is not None and not self.budget_s > 0:
            raise InputError("the budget must be more than zero")
        if not self.node_timeout_s > 0:
            raise InputError("the node timeout must be more than zero")

    @property
    def patience(self) -> float:
        """`patience_s`, or its default."""
        usual_s = _CLUSTER_PATIENCE_S if self.address else _LOCAL_PATIENCE_S
        return usual_s if self.patience_s is None else self.patience_s


@dataclass
class Work:
    """What one provider has to do on one kind of device."""

    profile: Profile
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


class Tuning:
    """One run. Its stages are methods, so that a flow can wrap each as a task."""

    def __init__(self, inputs: Sequence[Input], options: TuneOptions, progress: Progress | None = None) -> None:
        self._started = time.monotonic()
        self.options, self._progress = options, progress or (lambda done, total: None)
        self._inputs = [given.name if isinstance(given, Workload) else str(given) for given in inputs]
        self._wanted = Wanted.of(options.providers)
        self.workloads = read_workloads(*inputs, name=options.workload, batch=options.batch, strict=options.strict)
        self.summary = TuneSummary(Workload.union("all", self.workloads))
        self._stack = ExitStack()
        self._ready: list[Worker] = []
        self._measuring: Measuring | None = None

    def run(self, wrap: Callable[[Callable[[], None]], Callable[[], object]] = lambda stage: stage) -> TuneSummary:
        self.summary.stage_seconds["start"] = time.monotonic() - self._started
        with self._stack:
            wrap(self.plan)()
            if not self.options.dry_run:
                wrap(self.measure)()
                wrap(self.publish)()
        return self.summary

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.summary.stage_seconds[name] = time.monotonic() - start

    def _ray_pool(self, gpus: int = 0) -> Pool:
        self._stack.enter_context(ray_session(self.options.address, gpus))
        from tunery.cluster.ray_pool import RayPool  # only now: Ray reads its settings on import

        return self._stack.enter_context(
            closing(RayPool(self._wanted, self.options.measure, self.options.node_timeout_s))
        )

    def _work_for(self, profile: Profile) -> Work:
        for work in self.summary.work:
            if work.profile.target == profile.target:
                return work
        options, finished = self.options, set()
        if unknown := set(options.measure.solvers) - {solver.name for solver in profile.solvers}:
            log.warning("%s has no solver called %s", profile.provider, ", ".join(sorted(unknown)))
        store = Store(options.store) if Path(options.store, CATALOG).exists() else None
        if store and not options.remeasure:
            finished = finished_problems(store, profile, options.measure.scope, options.retry_failed, options.max_age_s)
        jobs = jobs_for(self.summary.workload, profile, finished, by_calls=options.budget_s is not None)
        if store and jobs:
            jobs = with_hints(jobs, profile, store)
        self.summary.work.append(Work(profile, jobs, len(self.summary.workload) - len(jobs)))
        return self.summary.work[-1]

    def plan(self) -> None:
        """Find the devices, and for each what the store lacks."""
        with self._stage("plan"):
            self._pool: Pool
            if self.options.address not in (None, "local"):
                self._pool = self._ray_pool()
            else:
                self._pool = self._stack.enter_context(closing(LocalPool(self._wanted, self.options.measure)))
                if self._wanted.automatic and not self._pool.gpu_count:
                    log.info("No GPU found, so the cpu provider is used (`tunery doctor` says why)")
            self._ready = self._pool.arrivals()
            if self._pool.is_empty:
                log.warning(
                    "The cluster has no device for these providers; waiting %.0f s for one", self.options.patience
                )
            give_up_at = time.monotonic() + self.options.patience
            while (self._pool.expecting and (self.options.dry_run or not self._ready)) or (
                self._pool.is_empty and time.monotonic() < give_up_at
            ):
                time.sleep(0.05)
                self._ready += self._pool.arrivals()
            if not self._ready:
                raise Unavailable(f"the cluster at {self.options.address} has no usable worker")
            for worker in self._ready:
                for profile in worker.profiles.values():
                    self._work_for(profile)
            known = {solver.name for work in self.summary.work for solver in work.profile.solvers}
            if self.options.measure.solvers and known.isdisjoint(self.options.measure.solvers):
                raise InputError("none of the solvers exists; `tunery solvers` lists them")

    def measure(self) -> None:
        """Run the jobs, and store each result as it arrives."""
        options = self.options
        store = Store(options.store, create=True)
        with self._stage("measure"), rows.recorded_run(store, "tune", self._inputs, asdict(options)) as run_id:
            self.summary.run_id = run_id
            self._store_workloads(store, run_id)
            pool = self._pool
            # A second GPU may be another product, with work of its own.
            if isinstance(pool, LocalPool) and options.use_ray and (self.summary.remaining or pool.gpu_count > 1):
                pool.close()
                pool, self._ready = self._ray_pool(pool.gpu_count), []

            self._measuring = Measuring(options, self.summary, self._work_for, store)
            self._measuring.run(pool, self._ready, self._started, self._progress)

    def _store_workloads(self, store: Store, run_id: str) -> None:
        with store.connect() as db:
            known = {
                id for (id,) in db.execute("SELECT problem_id FROM stored_problems WHERE graph NOT NULL").fetchall()
            }
        calls: Counter[tuple[str, str]] = Counter()
        for workload in self.workloads:
            for entry in workload:
                calls[workload.name, entry.problem.id] += entry.calls
        shared = {"run_id": run_id, "recorded_at": now()}
        counts = (shared | {"workload": name, "problem_id": id, "calls": n} for (name, id), n in calls.items())
        new = [entry for entry in self.summary.workload if entry.problem.id not in known]
        store.append(problems=rows.problem_table(new), workloads=table_of("workloads", counts))

    def publish(self) -> None:
        """Write a release from all that the store holds. The devices are still there for the gate."""
        with self._stage("publish"):
            options, retime = self.options, self._measuring.retime if self._measuring else None
            try:
                self.summary.release = publish_with(Store(options.store), options.out, options.publish, retime)
            except Refused as refusal:
                self.summary.refusal = str(refusal)


def tune(*inputs: Input, progress: Progress | None = None, **options: Any) -> TuneSummary:
    """Plan, measure, store and publish, without Prefect. The keywords are the fields of TuneOptions."""
    return Tuning(inputs, TuneOptions(**options), progress).run()
