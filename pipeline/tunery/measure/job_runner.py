"""One job on one device: list the candidates, admit those that are right and not hopeless, and race them."""

import threading
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tunery.measure.admission import Admission, is_screened, may_skip
from tunery.measure.agent import Agent
from tunery.measure.agreement import Vote
from tunery.measure.background_data import BackgroundData
from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.children import Children
from tunery.measure.deciding import Decision
from tunery.measure.failures import Failures
from tunery.measure.guided_search import GuidedSearch
from tunery.measure.job_clock import JobClock, Phase
from tunery.measure.jobs import NO_CANDIDATE, Job, Postponed, RaceResult, Timed
from tunery.measure.listing import CandidateLister
from tunery.measure.sweep import BATCH
from tunery.measure.work_stealing import StealableQueue
from tunery.options.measuring import MeasureSettings
from tunery.providers import CandidateError, Status
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions

# Under a budget, a space larger than this is searched in a guided order.
_GUIDE_ABOVE = 128
# How often a job that waits looks whether another could use the device.
_LOOK_AROUND_S = 0.02


def _has_no_other_work() -> bool:
    return False


def _compilations(entrants: Sequence[Entrant]) -> list[Future[bytes]]:
    """Those that are under way."""
    return [entrant.code for entrant in entrants if entrant.code is not None and not entrant.code.done()]


class JobRunner:
    """Takes one job from its problem to a `RaceResult`.

    It may be made while earlier jobs still run, so that `look_ahead` can start on it. It ends when `run` returns, or
    with `discard`.
    """

    def __init__(self, job: Job, info: ProviderInfo, children: Children, settings: MeasureSettings) -> None:
        self._job = job
        self._info = info
        self._children = children
        self._settings = settings
        self._clock = JobClock(settings.timeout_s)
        self._failures = Failures(children.setup.scratch)
        problem = children.unloaded(job.problem)
        self._lister = CandidateLister(
            problem,
            searches=info.searches,
            children=children,
            settings=settings,
            clock=self._clock,
            failures=self._failures,
        )
        self._data = BackgroundData(problem, children, settings.verify, self._device_makes_data, info.brings_data)
        self._candidate_runner = CandidateRunner(
            problem,
            arch=info.device.arch,
            children=children,
            settings=settings,
            clock=self._clock,
            failures=self._failures,
            data=self._data,
        )

        self._entrants: list[Entrant] | None = None
        """None until they are listed, which `look_ahead` may do early."""
        self._admission: Admission | None = None
        """None until the device has begun on the job."""
        self._decision: Decision | None = None
        self._has_other_work: Callable[[], bool] = _has_no_other_work
        self._awaited: Sequence[Future[Any]] | None = None
        """What it waited for when it was last postponed."""

        # For work stealing.
        self._unlaunched: StealableQueue[Entrant] = StealableQueue()
        self._search: GuidedSearch | None = None
        self._given_away: list[Job] = []
        self._is_running = False
        self._giving = threading.Lock()

    def look_ahead(self) -> None:
        """Start on spare cores what needs no device."""
        if self._entrants is not None:
            return
        with suppress(CandidateError):  # `run` meets it again, and records it
            self._data.require_measurable()
            # A search needs the device, and a follower's candidates depend on databases that are not yet written.
            can_list = not (self._info.searches or self._info.follows)
            if can_list and not self._list_and_start_compiling():
                return  # a reference would take the cores from other problems for nothing
            self._data.first()
            if self._settings.verify:
                self._data.sets()

    @property
    def has_device_work(self) -> bool:
        """Whether `run` could use the device at once, without waiting for compilers or references."""
        if self._awaited is not None:
            return all(work.done() for work in self._awaited)
        if not self._data.is_ready:
            return False
        return not self._entrants or self._entrants[0].is_compiled

    def run(self, job: Job, started: float, has_other_work: Callable[[], bool] = _has_no_other_work) -> RaceResult:
        """`job` is this runner's job again, with the budget that was left at `started`, on the monotonic clock.

        Raises Postponed if it would have to wait while the device `has_other_work`. A later call goes on from there.
        """
        self._job = job
        self._has_other_work = has_other_work
        self._clock.set_budget(started, job.budget_s, job.share_s)
        self._is_running = True
        timed: list[Timed] = []
        broke_off = False
        try:
            timed = self._measure()
            self._time_rejected_default()
        except CandidateError as error:
            self._failures.add(NO_CANDIDATE, error)
            # A problem that is skipped would be skipped again. Any other failure may be the machine's.
            broke_off = error.status is not Status.SKIPPED
        finally:
            with self._giving:
                self._is_running = False
            self._candidate_runner.close()
        decision = self._decision
        return RaceResult(
            timed=tuple(timed),
            failed=self._failures.all,
            default=self._lister.default,
            complete=not (broke_off or self._clock.skipped_work),
            seconds=dict(self._clock.seconds),
            conditions=decision.conditions if decision else Conditions(),
            given_away=tuple(self._given_away),
            noise=decision.noise if decision and timed else None,
            machine=self._info.machine,
        )

    def give_away(self) -> Job | None:
        """Half of what is left, as a job for an idle device. It is called from another thread than `run`."""
        with self._giving:
            if not self._is_running or self._job.is_final:
                return None
            part = self._half_of_the_rest() if self._search is None else self._search.give_away()
            if part is not None:
                self._given_away.append(part)
            return part

    def _half_of_the_rest(self) -> Job | None:
        solvers = self._lister.unsearched.steal_half()
        entrants = self._unlaunched.steal_half()
        if not solvers and not entrants:
            return None
        for entrant in entrants:
            entrant.cancel_compiling()
        return replace(
            self._job,
            solvers=tuple(solver.name for solver in solvers),
            candidates=tuple(entrant.candidate for entrant in entrants),
        )

    def discard(self) -> None:
        """Cancel the background work that has not begun, and remove the problem's data."""
        for entrant in self._entrants or ():
            entrant.cancel_compiling()
        self._data.discard()

    def _device_makes_data(self) -> bool:
        return self._info.makes_data and self._lister.ask({}, Agent.can_generate, self._job.problem)

    def _list_and_start_compiling(self) -> list[Entrant]:
        if self._entrants is None:
            self._entrants = self._lister.entrants(self._job)
        sure_to_run = self._entrants
        if self._is_guided(self._entrants):
            # Only the start of a guided search is known. One entrant for each compiler gets them all started.
            sure_to_run = self._entrants[: max(self._children.compiler_count, self._sure_count)]
        skips = may_skip(self._job, self._info, self._settings)
        for entrant in sure_to_run:
            if not entrant.needs_compiling:
                continue
            if skips and not self._is_default(entrant) and self._job.outlook.reason_to_skip(entrant.candidate):
                entrant.cancel_compiling()
            else:
                self._candidate_runner.start_compiling(entrant)
        return self._entrants

    @property
    def _sure_count(self) -> int:
        """How many of the first entrants a guided search must try."""
        plan = self._lister.search_plan
        if plan is None and not self._lister.leader_count:
            return 0
        return (1 if plan is None else plan.sure) + self._lister.leader_count + len(set(self._job.hints))

    def _is_guided(self, entrants: Sequence[Entrant]) -> bool:
        """Whether there are too many entrants to try them all."""
        if self._job.is_final:
            return False
        if self._job.tries is not None or self._lister.search_plan is not None:
            return True
        if self._job.budget_s is None:
            return len(entrants) - len(self._reserves(entrants)) > self._settings.max_candidates
        return len(entrants) > _GUIDE_ABOVE

    def _to_sweep(self, entrants: Sequence[Entrant]) -> set[Entrant]:
        """Those whose first launches go unchecked."""
        job = self._job
        screens = is_screened(job, self._settings, entrants)
        if not (self._info.sweeps and screens and job.is_timed and job.budget_s is None):
            return set()
        if not may_skip(job, self._info, self._settings):
            return set()
        needed = {self._lister.default, *job.also_checks}
        ready = (entrant for entrant in entrants if not entrant.needs_compiling and entrant.candidate not in needed)
        return {entrant for entrant in ready if entrant.variables == entrants[-1].variables}

    def _reserves(self, entrants: Sequence[Entrant]) -> set[Entrant]:
        """Those that are held back."""
        return {entrant for entrant in self._to_sweep(entrants) if entrant.candidate in self._lister.reserves}

    def _is_default(self, entrant: Entrant) -> bool:
        return entrant.candidate == self._lister.default

    def _measure(self) -> list[Timed]:
        self._data.require_measurable()
        entrants = self._entrants if self._admission else self._list_and_start_compiling()
        if not entrants:
            if self._failures.all:  # they say why there are none
                return []
            raise CandidateError(Status.SKIPPED, f"no solver of {self._job.provider} applies")
        data = self._data.first()
        self._children.keep_only(entrant.variables for entrant in entrants)
        self._postpone_if_compiling(entrants)
        self._postpone_unless_done("reference", data, [data])
        self._clock.wait("reference", data)
        if self._settings.verify and self._info.device.vendor == "cpu":
            self._clock.wait("reference", self._data.sets())  # later, it would disturb the timings

        admission = self._admission or self._begin_admission(entrants)
        if self._is_guided(entrants):
            self._admit_guided(admission, entrants)
        else:
            self._admit_all(admission, self._to_sweep(entrants))
            admission.settle(before_launching=self._wait_for_compilers)
        if not self._job.is_timed:
            passed = [entrant for entrant in admission.settle() if self._candidate_runner.check_thoroughly(entrant)]
            return [entrant.timed(samples_ms=()) for entrant in passed]
        return self._decide(admission)

    def _hold_vote(self, entrants: Sequence[Entrant]) -> None:
        """Every job of a problem has the same voters, so that its parts and its final expect the same output."""
        voters = self._lister.voters(entrants)
        try:
            if voters:
                Vote(voters, self._candidate_runner).hold()
        finally:
            for outsider in set(voters).difference(entrants):
                outsider.cancel_compiling()
                self._failures.forget(outsider.candidate)

    def _begin_admission(self, entrants: Sequence[Entrant]) -> Admission:
        if self._info.brings_data and self._settings.verify:
            self._hold_vote(entrants)
        self._admission = Admission(
            self._job,
            self._info,
            self._settings,
            runner=self._candidate_runner,
            failures=self._failures,
            default=self._lister.default,
            entrants=entrants,
        )
        if not self._is_guided(entrants):
            wanted = [entrant for entrant in entrants if not self._admission.skips_unseen(entrant)]
            reserves = self._reserves(entrants)
            self._admission.hold_back([entrant for entrant in wanted if entrant in reserves])
            wanted = [entrant for entrant in wanted if entrant not in reserves]
            # The default is first. Then come those that need no compiling, which gives the compilers time.
            wanted.sort(key=lambda entrant: (not self._is_default(entrant), entrant.needs_compiling))
            self._unlaunched = StealableQueue(wanted)
        return self._admission

    def _admit_all(self, admission: Admission, to_sweep: Container[Entrant]) -> None:
        """Try every entrant that no other device takes over.

        Those that are ready are all launched before any is sampled, so that the slow ones meet the best.
        """
        launched: list[Entrant] = []
        batch: list[Entrant] = []
        for entrant in self._unlaunched:
            if entrant not in to_sweep or len(batch) == BATCH:
                admission.sweep(batch)
                batch = []
            if entrant in to_sweep:
                batch.append(entrant)
                continue
            self._candidate_runner.start_compiling(entrant)
            if not entrant.is_compiled:
                admission.enter(launched)
                launched.clear()
                self._postpone_unless_compiled(entrant)
            if admission.launch(entrant):
                launched.append(entrant)
            # Others are judged beside the default. And a budget may end at any moment.
            if self._is_default(entrant) or self._job.budget_s is not None:
                admission.enter(launched)
                launched.clear()
        admission.sweep(batch)
        admission.enter(launched)

    def _postpone_unless_compiled(self, entrant: Entrant) -> None:
        assert entrant.code is not None
        awaited = _compilations([entrant, *self._unlaunched.waiting()])
        try:
            self._postpone_unless_done("compiling", entrant.code, awaited)
        except Postponed:
            self._unlaunched.put_back(entrant)
            raise

    def _postpone_unless_done(self, phase: Phase, work: Future[Any], awaited: Sequence[Future[Any]]) -> None:
        """Wait for the work, unless the device can do another job meanwhile. It comes back when `awaited` is done."""
        if self._job.budget_s is not None:
            return
        # Coming back costs the test data again, so a wait that is shorter than that is no loss.
        patience_s = self._clock.seconds.get("data", 0.0) if self._awaited is None else 0.0
        with self._clock.phase(phase):
            while not wait([work], patience_s).done:
                self._postpone_if_possible(awaited)
                patience_s = _LOOK_AROUND_S

    def _postpone_if_possible(self, awaited: Sequence[Future[Any]]) -> None:
        with self._giving:
            if self._has_other_work() and not self._given_away:
                self._is_running = False
                self._awaited = awaited
                raise Postponed

    def _postpone_if_compiling(self, entrants: Sequence[Entrant]) -> None:
        """Before the device has the test data, letting another job go first costs nothing."""
        is_new = self._admission is None and self._awaited is None
        awaited = _compilations(entrants)
        if is_new and awaited and self._job.budget_s is None and not self._is_guided(entrants):
            self._postpone_if_possible(awaited)

    def _wait_for_compilers(self, entrants: Sequence[Entrant]) -> None:
        awaited = _compilations(entrants)
        for work in awaited:
            self._postpone_unless_done("compiling", work, awaited)

    def _admit_guided(self, admission: Admission, entrants: Sequence[Entrant]) -> None:
        plan = self._lister.search_plan
        tries = self._settings.max_candidates if self._job.tries is None else 1 + self._job.tries
        with self._clock.phase("choosing"):
            self._search = GuidedSearch(
                self._job,
                entrants,
                tries=tries if plan is None else min(tries, self._sure_count + plan.tries),
                sure_count=self._sure_count,
                compiler_count=self._children.compiler_count,
                admission=admission,
                runner=self._candidate_runner,
                clock=self._clock,
            )
        self._search.run()

    def _decide(self, admission: Admission) -> list[Timed]:
        self._decision = Decision(
            self._job,
            self._info,
            self._settings,
            default=self._lister.default,
            admission=admission,
            runner=self._candidate_runner,
            failures=self._failures,
            clock=self._clock,
            read_conditions=self._device_conditions,
        )
        timed = self._decision.decide()
        admission.record_skips(timed)
        return timed

    def _device_conditions(self) -> Conditions:
        with suppress(CandidateError):
            return self._lister.ask({}, Agent.conditions, phase="timing")
        return Conditions()

    def _time_rejected_default(self) -> None:
        """So that publishing can tell what it costs to replace it."""
        statuses = {failed.candidate: failed.status for failed in self._failures.all}
        for entrant in filter(self._is_default, self._entrants or ()):
            is_known_wrong = entrant.candidate in self._job.known_wrong and entrant.candidate in statuses
            if self._job.is_timed and (is_known_wrong or statuses.get(entrant.candidate) is Status.WRONG_RESULT):
                self._candidate_runner.time_rejected(entrant)
