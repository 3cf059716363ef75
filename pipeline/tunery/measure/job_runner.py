"""One job on one device: list the candidates, check each, and race those that are right."""

import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tunery.measure.agent import Agent
from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.children import Children
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import NO_CANDIDATE, Job, RaceResult, Timed
from tunery.measure.listing import CandidateLister
from tunery.measure.problem_data import ProblemData, why_uncheckable
from tunery.measure.race import Screen, Standing, race
from tunery.measure.work_stealing import StealableQueue
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import why_unmeasurable
from tunery.providers import CandidateError, Status
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions

# With more candidates than this, each is timed as soon as it is checked, while the others still compile.
_SCREEN_ABOVE = 32
# Under a budget, a space larger than this is searched in a guided order.
_GUIDE_ABOVE = 128
# A guided search takes this part of the job's share of the time, and leaves the rest for the race.
_SEARCH_SHARE = 0.85


class JobRunner:
    """Takes one job from its problem to a `RaceResult`.

    It may be made while earlier jobs still run, so that `look_ahead` can start on it. It ends with `run` or `discard`.
    """

    def __init__(self, job: Job, info: ProviderInfo, children: Children, settings: MeasureSettings) -> None:
        self._job = job
        self._problem = job.problem
        self._info = info
        self._children = children
        self._settings = settings
        self._clock = JobClock(settings.timeout_s)
        self._failures = Failures(children.setup.scratch)
        self._lister = CandidateLister(
            job.problem,
            searches=info.searches,
            children=children,
            settings=settings,
            clock=self._clock,
            failures=self._failures,
        )
        self._candidate_runner = CandidateRunner(
            job.problem,
            children=children,
            settings=settings,
            clock=self._clock,
            failures=self._failures,
            get_data=lambda: self._start_writing_data().result(),
        )
        self._screen = Screen(self._candidate_runner.sample, settings.rules)

        # What `look_ahead` may start early. Each is None until it has been started.
        self._data_folder = Path(tempfile.mkdtemp(prefix="data-", dir=children.setup.scratch))
        self._data: Future[ProblemData] | None = None
        self._entrants: list[Entrant] | None = None

        # For work stealing.
        self._unchecked: StealableQueue[Entrant] = StealableQueue()
        self._given_away: list[Job] = []
        self._finished = False
        self._giving = threading.Lock()

    def look_ahead(self) -> None:
        """Start on spare cores what needs no device."""
        with suppress(CandidateError):  # `run` meets it again, and records it
            self._start_writing_data()
            # A search needs the device, and a follower's candidates depend on databases that are not yet written.
            if not (self._info.searches or self._info.follows):
                self._list_and_start_compiling()

    def run(self, job: Job, started: float) -> RaceResult:
        """`job` is this runner's job again, with the budget that was left at `started`, on the monotonic clock."""
        self._job = job
        self._clock.set_budget(started, job.budget_s, job.share_s)
        timed: list[Timed] = []
        conditions = Conditions()
        broke_off = False
        try:
            timed = self._measure()
            with suppress(CandidateError):
                conditions = self._lister.ask({}, Agent.conditions)
        except CandidateError as error:
            self._failures.add(NO_CANDIDATE, error)
            # A problem that is skipped would be skipped again. Any other failure may be the machine's.
            broke_off = error.status is not Status.SKIPPED
        finally:
            self._candidate_runner.close()
            self.discard()
        with self._giving:
            self._finished = True
        return RaceResult(
            timed=tuple(timed),
            failed=self._failures.all,
            default=self._lister.default,
            complete=not (broke_off or self._clock.skipped_work),
            seconds=dict(self._clock.seconds),
            conditions=conditions,
            given_away=tuple(self._given_away),
        )

    def give_away(self) -> Job | None:
        """Half of what is left, as a job for an idle device. It is called from another thread than `run`."""
        with self._giving:
            if self._finished or self._job.is_final:
                return None
            solvers = self._lister.unsearched.steal_half()
            entrants = self._unchecked.steal_half()
            if not solvers and not entrants:
                return None
            for entrant in entrants:
                entrant.cancel_compiling()
            part = replace(
                self._job,
                solvers=tuple(solver.name for solver in solvers),
                candidates=tuple(entrant.candidate for entrant in entrants),
            )
            self._given_away.append(part)
            return part

    def discard(self) -> None:
        """Cancel the background work that has not begun, and remove the problem's data."""
        if self._entrants is not None:
            for entrant in self._entrants:
                entrant.cancel_compiling()
        if self._data is not None and not self._data.cancel():  # a child may still be writing it
            self._data.add_done_callback(lambda _: self._remove_data())
        self._remove_data()

    def _remove_data(self) -> None:
        shutil.rmtree(self._data_folder, ignore_errors=True)

    def _start_writing_data(self) -> Future[ProblemData]:
        if reason := why_unmeasurable(self._problem):
            raise CandidateError(Status.SKIPPED, f"cannot be measured: {reason}")
        if self._settings.verify:
            reason = why_uncheckable(self._problem)
            if reason:
                raise CandidateError(Status.SKIPPED, f"cannot be checked: {reason}")
        if self._data is None:
            self._data = self._children.write_data_ahead(self._problem, self._data_folder, self._settings.verify)
        return self._data

    def _list_and_start_compiling(self) -> list[Entrant]:
        if self._entrants is None:
            self._entrants = self._lister.entrants(self._job)
            sure_to_run = self._entrants
            if self._is_guided(self._entrants):
                # Only the start of a guided search is known. One entrant for each compiler gets them all started.
                sure_to_run = self._entrants[: self._children.compiler_count]
            for entrant in sure_to_run:
                self._start_compiling(entrant)
        return self._entrants

    def _start_compiling(self, entrant: Entrant) -> None:
        if entrant.needs_compiling and entrant.code is None:
            entrant.code = self._children.compile_ahead(
                self._problem, entrant.candidate, self._info.device.arch, timeout_s=self._settings.timeout_s
            )

    def _is_guided(self, entrants: Sequence[Entrant]) -> bool:
        """Whether there are too many entrants to try them all."""
        if self._job.is_final:
            return False
        if self._job.budget_s is None:
            return len(entrants) > self._settings.max_candidates
        return len(entrants) > _GUIDE_ABOVE

    def _is_default(self, entrant: Entrant) -> bool:
        return entrant.candidate == self._lister.default

    def _measure(self) -> list[Timed]:
        data = self._start_writing_data()
        entrants = self._list_and_start_compiling()
        if not entrants:
            if self._failures.all:  # they say why there are none
                return []
            raise CandidateError(Status.SKIPPED, f"no solver of {self._job.provider} applies")
        self._children.keep_only(entrant.variables for entrant in entrants)
        self._clock.wait("reference", data)
        if self._is_guided(entrants):
            return self._race(self._admit_guided(entrants))
        return self._race(self._admit_all(entrants))

    def _admit(self, entrant: Entrant, *, screen: bool) -> bool:
        """Check an entrant and, if `screen`, take its first samples. Returns whether it may race."""
        if not self._candidate_runner.admit(entrant, even_if_late=self._is_default(entrant)):
            return False
        if screen:
            return self._screen.add(entrant)
        return True

    def _admit_all(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Try every entrant that no other device takes over."""
        # The default is first. Then come those that need no compiling, which gives the compilers time.
        in_order = sorted(entrants, key=lambda entrant: (not self._is_default(entrant), entrant.needs_compiling))
        self._unchecked = StealableQueue(in_order)
        admitted = []
        for entrant in self._unchecked:
            self._start_compiling(entrant)
            if self._admit(entrant, screen=len(entrants) > _SCREEN_ABOVE):
                admitted.append(entrant)
        return admitted

    def _admit_guided(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Try the entrants that a `Guide` picks, while time lasts. Those that are never tried get no row."""
        compiler_count = self._children.compiler_count
        by_candidate = {entrant.candidate: entrant for entrant in entrants}
        with self._clock.phase("search"):
            from tunery.measure.guide import Guide  # Optuna is slow to import

            candidates = list(by_candidate)
            first_count = max(compiler_count, 1 + len(self._job.hints))  # the default and the hints lead the list
            guide = Guide(candidates, first=candidates[:first_count])
        started = time.monotonic()
        available_s = min(self._clock.share_deadline, self._clock.deadline) - started
        stop_at = started + _SEARCH_SHARE * available_s

        compiling: deque[Entrant] = deque()
        admitted: list[Entrant] = []
        for _ in range(self._settings.max_candidates):
            with self._clock.phase("search"):
                while len(compiling) <= compiler_count:  # one for the device, and one for each compiler
                    candidate = guide.ask()
                    if candidate is None:
                        break
                    self._start_compiling(by_candidate[candidate])
                    compiling.append(by_candidate[candidate])
            if not compiling:
                break
            if admitted and time.monotonic() > stop_at:
                self._clock.skipped_work = True
                break
            entrant = compiling.popleft()
            if self._admit(entrant, screen=True):
                admitted.append(entrant)
            guide.tell(entrant.candidate, self._screen.best_ms(entrant))
        return admitted

    def _race(self, entrants: list[Entrant]) -> list[Timed]:
        """Race until the outcome stands. A failure may have hidden a better entrant, so the others then race again."""
        rules = self._settings.rules
        while entrants:
            if self._clock.is_out_of_time:
                rules = replace(rules, stage_ms=0)  # only the fewest rounds
            favourites = [entrant for entrant in entrants if self._is_default(entrant)]
            contenders = list(dict.fromkeys(favourites + self._screen.contenders(entrants)))
            standings = race(contenders, self._candidate_runner.sample, favourites=favourites, rules=rules)
            finalists_are_right = self._verify_finalists(standings)

            entrants = [entrant for entrant in entrants if entrant.candidate not in self._failures]
            # If the best of the screen has failed, some that it kept out are now near enough to contend.
            all_contenders_raced = set(self._screen.contenders(entrants)) <= set(contenders)
            if standings and finalists_are_right and all_contenders_raced:
                screened_out = [entrant for entrant in entrants if entrant not in contenders]
                return self._ranking(standings, screened_out)
        return []

    def _verify_finalists(self, standings: Sequence[Standing[Entrant]]) -> bool:
        """Check each finalist again, and the winner many times, in case one is only sometimes wrong."""
        all_right = True
        for standing in standings:
            if not standing.finalist:
                continue
            is_winner = standing is standings[0]
            if not self._candidate_runner.verify(standing.entrant, many_times=is_winner):
                all_right = False
        return all_right

    def _ranking(self, standings: Sequence[Standing[Entrant]], screened_out: Sequence[Entrant]) -> list[Timed]:
        """The winner, and then all others by time."""
        winner, *others = (standing.entrant.timed(standing.samples_ms, standing.tied) for standing in standings)
        others += [entrant.timed(self._screen.samples_ms[entrant]) for entrant in screened_out]
        others.sort(key=lambda timed: timed.time_ms)
        return [winner, *others]
