"""The main job as plain functions: plan, measure and store, publish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from tunery.cluster.ray_session import ray_session
from tunery.cluster.workers import LocalPool, Pool, Wanted, Worker
from tunery.errors import InputError, Refused, Unavailable, log
from tunery.inputs.reading import Input, read_workloads
from tunery.inputs.workload import Workload
from tunery.measure.jobs import Job
from tunery.options.tuning import TuneOptions
from tunery.providers.info import ProviderInfo
from tunery.publishing.publisher import publish_with
from tunery.store.catalog import CATALOG
from tunery.store.healing import heal
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.store.workloads import store_workloads
from tunery.tuning.dispatch import Dispatcher
from tunery.tuning.hints import with_hints
from tunery.tuning.planning import finished_problems, jobs_for, with_known_wrong
from tunery.tuning.summary import TuneSummary, Work

_POLL_S = 0.05

Progress = Callable[[int, int], None]
"""Called with the number of problems done, and the number in all."""

Stage = Callable[[], None]


def _ignore_progress(done: int, total: int) -> None:
    pass


def _unwrapped(stage: Stage) -> Stage:
    return stage


def _input_name(given: Input) -> str:
    return given.name if isinstance(given, Workload) else str(given)


class Tuning:
    """One tuning run. Its stages are methods, so that a flow can wrap each as a task.

    Making one reads the inputs, so that bad input fails before anything is started.
    """

    kind = "tune"
    """As the view `runs` has it."""

    def __init__(self, inputs: Sequence[Input], options: TuneOptions, progress: Progress | None = None) -> None:
        self._started = time.monotonic()
        self.options = options
        self._progress = _ignore_progress if progress is None else progress
        self._input_names = [_input_name(given) for given in inputs]
        self._wanted = Wanted.of(options.providers)
        self.workloads = self._read_workloads(inputs)
        self.summary = TuneSummary(Workload.union("all", self.workloads))
        self._cleanup = ExitStack()
        """Stops the workers and Ray at the end of `run`."""
        self._pool: Pool | None = None
        """Set by `plan`."""
        self._ready: list[Worker] = []
        """The workers that have arrived from the pool during `plan`."""
        self._dispatcher: Dispatcher | None = None
        """Set by `measure`."""

    def _read_workloads(self, inputs: Sequence[Input]) -> list[Workload]:
        options = self.options
        return read_workloads(*inputs, name=options.workload, batch=options.batch, strict=options.strict)

    def run(self, wrap: Callable[[Stage], Callable[[], object]] = _unwrapped) -> TuneSummary:
        """Run the stages in order. Each is passed to `wrap`, and what that returns is called in its place."""
        self.summary.stage_seconds["start"] = time.monotonic() - self._started
        with self._cleanup:
            wrap(self.plan)()
            if not self.options.dry_run:
                wrap(self.measure)()
                wrap(self.publish)()
        return self.summary

    def plan(self) -> None:
        """Find the devices, and for each what the store lacks."""
        with self._timed_stage("plan"):
            if not self.options.dry_run and Path(self.options.store, CATALOG).exists():
                heal(Store(self.options.store))  # so that the plan includes what damage has cost
            if self.options.address in (None, "local"):
                self._pool = self._open_local_pool()
            else:
                self._pool = self._open_ray_pool()
            self._ready = self._wait_for_workers(self._pool)
            for worker in self._ready:
                for info in worker.profiles.values():
                    self._work_for(info)
            self._require_a_named_solver()

    def measure(self) -> None:
        """Run the jobs, and store each result as it arrives."""
        assert self._pool is not None, "`plan` comes first"
        options = self.options
        store = Store(options.store, create=True)
        with self._timed_stage("measure"), recorded_run(store, self.kind, self._input_names, asdict(options)) as run:
            self.summary.run_id = run.id
            store_workloads(store, run, self.workloads)
            if isinstance(self._pool, LocalPool) and self._needs_ray(self._pool):
                self._pool.close()
                self._pool = self._open_ray_pool(self._pool.gpu_count)
                self._ready = []
            self._dispatcher = Dispatcher(
                self._pool,
                store,
                run,
                options=options,
                summary=self.summary,
                work_for=self._work_for,
                started=self._started,
            )
            self._dispatcher.run(self._ready, self._progress)

    def publish(self) -> None:
        """Write a release from all that the store holds. The devices are still there for the gate."""
        with self._timed_stage("publish"):
            options = self.options
            retime = None if self._dispatcher is None else self._dispatcher.retime
            try:
                self.summary.release = publish_with(Store(options.store), options.out, options.publish, retime)
            except Refused as refusal:
                self.summary.refusal = str(refusal)

    @contextmanager
    def _timed_stage(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.summary.stage_seconds[name] = time.monotonic() - start

    def _open_local_pool(self) -> LocalPool:
        """A run on one machine is planned without Ray, which is slow to start and may turn out not to be needed."""
        pool = LocalPool(self._wanted, self.options.measure)
        self._cleanup.enter_context(closing(pool))
        if self._wanted.automatic and pool.gpu_count == 0:
            log.info("No GPU found, so the cpu provider is used (`tunery doctor` says why)")
        return pool

    def _needs_ray(self, pool: LocalPool) -> bool:
        if not self.options.use_ray:
            return False
        # The plan has seen only the first GPU. A second may be of another model, and have work although this has none.
        return self.summary.remaining > 0 or pool.gpu_count > 1

    def _open_ray_pool(self, gpus: int = 0) -> Pool:
        """Join the cluster at the options' address, or start one here that has `gpus` GPUs."""
        self._cleanup.enter_context(ray_session(self.options.address, gpus))
        from tunery.cluster.ray_pool import RayPool  # only now: Ray reads its settings on import

        pool = RayPool(self._wanted, self.options.measure, self.options.node_timeout_s)
        return self._cleanup.enter_context(closing(pool))

    def _wait_for_workers(self, pool: Pool) -> list[Worker]:
        """A run can begin with its first worker. A dry run waits for all that are starting, to show all the work."""
        ready = pool.arrivals()
        if pool.is_empty:
            log.warning("The cluster has no device for these providers; waiting %.0f s for one", self.options.patience)
        give_up_at = time.monotonic() + self.options.patience
        while True:
            awaits_start = pool.expecting and (self.options.dry_run or not ready)
            awaits_node = pool.is_empty and time.monotonic() < give_up_at
            if not (awaits_start or awaits_node):
                break
            time.sleep(_POLL_S)
            ready += pool.arrivals()
        if not ready:
            raise Unavailable(f"the cluster at {self.options.address} has no usable worker")
        return ready

    def _work_for(self, info: ProviderInfo) -> Work:
        """The work of a target. The first call for one plans it, and adds it to the summary."""
        for work in self.summary.work:
            if work.profile.target == info.target:
                return work
        if unknown := self._unknown_solvers(info):
            log.warning("%s has no solver called %s", info.provider, ", ".join(sorted(unknown)))
        jobs = self._plan_jobs(info)
        work = Work(info, jobs, already_done=max(0, len(self.summary.workload) - len(jobs)))
        if jobs and self.options.measure.is_narrowed(searches=info.searches):
            self.summary.is_narrowed = True
        self.summary.work.append(work)
        return work

    def _plan_jobs(self, info: ProviderInfo) -> list[Job]:
        options = self.options
        store = Store(options.store) if Path(options.store, CATALOG).exists() else None
        finished = set()
        if store is not None and not options.remeasure:
            scope = options.measure.scope_for(searches=info.searches)
            finished = finished_problems(
                store, info, scope, options.retry_failed, options.max_age_s, options.keep_noisy
            )
        jobs = jobs_for(self.summary.workload, info, finished, by_calls=options.budget_s is not None)
        if store is not None and jobs:
            jobs = with_known_wrong(with_hints(jobs, info, store), info, store)
        return jobs

    def _unknown_solvers(self, info: ProviderInfo) -> set[str]:
        """The solvers that the options name, and that this provider lacks."""
        known = [solver.name for solver in info.solvers]
        return {name for name in self.options.measure.solvers if name not in known}

    def _require_a_named_solver(self) -> None:
        """With several providers each may lack some of the named solvers, but one of them must exist somewhere."""
        named = set(self.options.measure.solvers)
        if named and all(self._unknown_solvers(work.profile) == named for work in self.summary.work):
            raise InputError("none of the solvers exists; `tunery solvers` lists them")
