"""The main job as plain functions: plan, measure and store, publish."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

import pyarrow as pa

from tunery.cluster.workers import Wanted
from tunery.errors import InputError, Refused, log
from tunery.inputs.reading import Input, read_workloads
from tunery.inputs.workload import Entry, Workload
from tunery.measure.jobs import Job
from tunery.options.tuning import TuneOptions
from tunery.providers import provider_class
from tunery.providers.info import ProviderInfo
from tunery.publishing.publisher import publish_with
from tunery.store.applications import application_settings
from tunery.store.attachments import keep_attachments
from tunery.store.catalog import CATALOG
from tunery.store.healing import heal
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.store.workloads import store_workloads
from tunery.support.signals import exit_on_sigterm
from tunery.tuning.devices import Devices
from tunery.tuning.dispatch import Dispatcher, Round
from tunery.tuning.estimating import estimate
from tunery.tuning.foreseeing import selector_of, with_predictions
from tunery.tuning.hints import with_hints
from tunery.tuning.planning import finished_problems, jobs_for, with_known_wrong
from tunery.tuning.reporting import Reporter
from tunery.tuning.summary import TuneSummary, Work

Progress = Callable[[int, int], None]
"""Called with the number of problems done, and the number in all."""

Stage = Callable[[], None]

# The races' thread waits this long for each answer of a child while another thread imports. Python's own is 5 ms.
_SWITCH_INTERVAL_S = 2e-4


def _ignore_progress(done: int, total: int) -> None:
    pass


def _unwrapped(stage: Stage) -> Stage:
    return stage


def _input_name(given: Input) -> str:
    return given.name if isinstance(given, Workload) else str(given)


def _for_workers(options: TuneOptions, wanted: Wanted, workload: Workload) -> TuneOptions:
    """With what `Provider.options_for_workers` adds."""
    given = dict(options.measure.options)
    for name in chain(*wanted.gpu, *wanted.cpu):
        given.update(provider_class(name).options_for_workers(given, workload.problems))
    return replace(options, measure=replace(options.measure, options=given))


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
        for name in options.providers:
            provider_class(name)  # an unknown one is refused before a long input is read
        self.workloads = self._read_workloads(inputs)
        self.summary = TuneSummary(Workload.union("all", self.workloads))
        self._wanted = Wanted.of(options.providers, self.summary.workload.problems)
        self.options = _for_workers(options, self._wanted, self.summary.workload)
        self._reporter = Reporter(Path(options.store), self.kind, self._input_names)
        self._cleanup = ExitStack()
        """Stops the workers and Ray at the end."""
        self._devices: Devices | None = None
        """Set by `plan`."""
        self._why_not_quick: list[str] = []
        """For each target that has jobs and no selector."""
        self._providers_at_hand: set[str] = set()
        """Those of the workers that `plan` has found."""
        self._dispatcher: Dispatcher | None = None
        """Set by `measure`."""
        self._has_head_start = False
        self._thread = ThreadPoolExecutor(1)
        self._measuring: Future[None] | None = None
        """Set if the races run on that thread, while this one starts Ray or Prefect."""
        self._is_dispatching = threading.Event()
        self._stop = threading.Event()

    def _read_workloads(self, inputs: Sequence[Input]) -> list[Workload]:
        options = self.options
        return read_workloads(
            *inputs,
            name=options.workload,
            batch=options.batch,
            strict=options.strict,
            dims=options.dims,
            share=options.share,
        )

    @contextmanager
    def head_start(self) -> Iterator[None]:
        """Plan, start Ray and put the GPUs to work, all before `run`, which must be called within the block.

        It is for a caller that has something slow to start first. The stages `plan` and `measure` then only wait.
        """
        with self._running():
            self._plan()
            self._begin_measuring(in_background=True)
            self._has_head_start = True
            yield

    def run(self, wrap: Callable[[Stage], Callable[[], object]] = _unwrapped) -> TuneSummary:
        """Run the stages in order. Each is passed to `wrap`, and what that returns is called in its place."""
        with ExitStack() as stack:
            if not self._has_head_start:
                stack.enter_context(self._running())
            elif self._devices is not None and self._devices.uses_ray:
                stack.enter_context(exit_on_sigterm())  # the caller may have replaced the handler since Ray started
            wrap(self.plan)()
            if not self.options.dry_run:
                wrap(self.measure)()
                wrap(self.publish)()
        return self.summary

    @contextmanager
    def _running(self) -> Iterator[None]:
        """At its end the races stop first, and then the workers."""
        self.summary.stage_seconds["start"] = time.monotonic() - self._started
        reporting = nullcontext() if self.options.dry_run else self._reporter.reporting(self.summary)
        with reporting, self._cleanup, self._thread:
            try:
                yield
            finally:
                self._stop.set()

    def plan(self) -> None:
        """Find the devices, and for each what the store lacks."""
        if not self._has_head_start:
            self._plan()

    def _plan(self) -> None:
        with self._timed_stage("plan"):
            if not self.options.dry_run and Path(self.options.store, CATALOG).exists():
                heal(Store(self.options.store))  # so that the plan includes what damage has cost
            self._thread.submit(pa.array, [0])  # its first use imports pandas where that is installed, which is slow
            self._devices = Devices(self._wanted, self.options, self._cleanup)
            self._providers_at_hand = {name for worker in self._devices.ready for name in worker.profiles}
            for worker in self._devices.ready:
                for info in worker.profiles.values():
                    self._work_for(info)
            self._require_a_named_solver()
            if self.options.measure.quick:
                self._require_a_selector()
            if self.options.dry_run:
                self._estimate(self._devices)

    def _estimate(self, devices: Devices) -> None:
        for work in self.summary.work:
            info = work.profile
            worker = next(worker for worker in devices.ready if info.target in worker.targets)
            work.estimate = estimate(work.jobs, info, worker, devices.count_for(info), self.options.measure.search_s)

    def measure(self) -> None:
        """Run the jobs, and store each result as it arrives."""
        if not self._has_head_start:
            self._begin_measuring(in_background=False)
        if self._measuring is None:
            self._run_jobs()
        else:
            self._measuring.result()

    def _begin_measuring(self, *, in_background: bool) -> None:
        """Start Ray if it is needed. GPUs need not wait for that, nor for the caller if `in_background`."""
        devices = self._devices
        assert devices is not None, "`plan` comes first"
        with self._timed_stage("start"):
            devices.prepare_to_measure(has_work=self.summary.remaining > 0)
        if devices.are_gpus and (in_background or devices.has_other_gpus):
            self._cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
            self._measuring = self._thread.submit(self._run_jobs)
            self._measuring.add_done_callback(lambda _: self._is_dispatching.set())
            self._is_dispatching.wait()  # imports on this thread would hold up the first job
        devices.start_other_gpus()

    def _run_jobs(self) -> None:
        assert self._devices is not None
        options = self.options
        store = Store(options.store, create=True)
        settings = asdict(options) | application_settings(self.summary.workload.applications)
        settings |= keep_attachments(store, self.summary.workload.problems)
        with self._timed_stage("measure"), recorded_run(store, self.kind, self._input_names, settings) as run:
            self.summary.run_id = run.id
            self._reporter.begin("measure", run.id)
            store_workloads(store, run, self.workloads)
            self._dispatcher = Dispatcher(
                self._devices.pool,
                store,
                run,
                options=options,
                summary=self.summary,
                work_for=self._work_for,
                started=self._started,
                stop=self._stop,
                reporter=self._reporter,
            )
            self._dispatcher.run(self._devices.ready, self._report_progress, self._later_rounds())
        self._reporter.begin("publish", run.id)

    def _later_rounds(self) -> Sequence[Round]:
        return ()

    def _report_progress(self, done: int, total: int) -> None:
        self._is_dispatching.set()
        self._progress(done, total)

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
        seconds = self.summary.stage_seconds
        seconds[name] = seconds.get(name, 0.0) + time.monotonic() - start

    def _work_for(self, info: ProviderInfo) -> Work:
        """The work of a target. The first call for one plans it, and adds it to the summary."""
        for work in self.summary.work:
            if work.profile.target == info.target:
                return work
        if unknown := self._unknown_solvers(info):
            log.warning("%s has no solver called %s", info.provider, ", ".join(sorted(unknown)))
        jobs = self._plan_jobs(info)
        own_count = len(self._entries_for(info))
        work = Work(info, jobs, max(0, own_count - len(jobs)), left_to_others=len(self.summary.workload) - own_count)
        if jobs and self.options.measure.is_narrowed(searches=info.searches):
            self.summary.is_narrowed = True
        self.summary.work.append(work)
        return work

    def _entries_for(self, info: ProviderInfo) -> list[Entry]:
        """A problem that is for none of the run's providers goes to all, so that a row says why it has no winner."""
        own = provider_class(info.provider)
        others = list(map(provider_class, self._providers_at_hand))
        entries = []
        for entry in self.summary.workload:
            if own.is_for(entry.problem) or not any(other.is_for(entry.problem) for other in others):
                entries.append(entry)
        return entries

    def _scope(self, info: ProviderInfo) -> str:
        return self.options.measure.scope_for(searches=info.searches, variant=info.variant)

    def _plan_jobs(self, info: ProviderInfo) -> list[Job]:
        return self._jobs_for(self._entries_for(info), info)

    def _jobs_for(self, entries: Sequence[Entry], info: ProviderInfo) -> list[Job]:
        """For those that the store lacks."""
        options = self.options
        store = Store(options.store) if Path(options.store, CATALOG).exists() else None
        finished = set()
        if store is not None and not options.remeasure:
            finished = finished_problems(
                store,
                info,
                self._scope(info),
                options.retry_failed,
                options.max_age_s,
                options.keep_noisy,
                options.measure.exhaustive,
            )
        jobs = jobs_for(entries, info, finished, by_calls=options.budget_s is not None)
        if store is not None and jobs:
            jobs = with_known_wrong(with_hints(jobs, info, store), info, store)
        return self._foreseen(jobs, info, store) if jobs else jobs

    def _foreseen(self, jobs: list[Job], info: ProviderInfo, store: Store | None) -> list[Job]:
        selector = selector_of(store, info)
        if isinstance(selector, str):
            self._why_not_quick.append(selector)
            return [replace(job, is_unpredictable=True) for job in jobs]
        jobs = with_predictions(jobs, selector, by_gain=self.options.budget_s is not None)
        if self.options.measure.quick and (count := sum(job.is_unpredictable for job in jobs)):
            log.info("%d problems of %s get a full race; `tunery predict` says why", count, info.provider)
        return jobs

    def _require_a_selector(self) -> None:
        """A quick run that is quick for no provider is not what the user wants to wait for."""
        if self._why_not_quick and len(self._why_not_quick) == sum(bool(work.jobs) for work in self.summary.work):
            raise InputError(f"a quick run needs a selector, and {self._why_not_quick[0]}")
        for reason in self._why_not_quick:
            log.warning("Some races are full ones, since %s", reason)

    def _unknown_solvers(self, info: ProviderInfo) -> set[str]:
        """The solvers that the options name, and that this provider lacks. One that lists none may have any."""
        known = [solver.name for solver in info.solvers]
        return {name for name in self.options.measure.solvers if known and name not in known}

    def _require_a_named_solver(self) -> None:
        """With several providers each may lack some of the named solvers, but one of them must exist somewhere."""
        named = set(self.options.measure.solvers)
        if named and all(self._unknown_solvers(work.profile) == named for work in self.summary.work):
            raise InputError("none of the solvers exists; `tunery solvers` lists them")
