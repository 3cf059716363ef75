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
from tunery.options.tuning import TuneOptions
from tunery.providers.info import ProviderInfo
from tunery.publishing.publisher import publish_with
from tunery.store.catalog import CATALOG
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.store.workloads import store_workloads
from tunery.tuning.dispatch import Measuring
from tunery.tuning.planning import finished_problems, jobs_for, with_hints
from tunery.tuning.summary import TuneSummary, Work

Progress = Callable[[int, int], None]
"""Called with the problems done and the problems to do."""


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

    def _work_for(self, profile: ProviderInfo) -> Work:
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
        with self._stage("measure"), recorded_run(store, "tune", self._inputs, asdict(options)) as run_id:
            self.summary.run_id = run_id
            store_workloads(store, run_id, self.workloads)
            pool = self._pool
            # A second GPU may be another product, with work of its own.
            if isinstance(pool, LocalPool) and options.use_ray and (self.summary.remaining or pool.gpu_count > 1):
                pool.close()
                pool, self._ready = self._ray_pool(pool.gpu_count), []

            self._measuring = Measuring(options, self.summary, self._work_for, store)
            self._measuring.run(pool, self._ready, self._started, self._progress)

    def publish(self) -> None:
        """Write a release from all that the store holds. The devices are still there for the gate."""
        with self._stage("publish"):
            options, retime = self.options, self._measuring.retime if self._measuring else None
            try:
                self.summary.release = publish_with(Store(options.store), options.out, options.publish, retime)
            except Refused as refusal:
                self.summary.refusal = str(refusal)
