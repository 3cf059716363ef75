"""One job on one device: list the candidates, check each, and race those that are right."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tunery.measure.agent import Agent
from tunery.measure.background_data import BackgroundData
from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.children import Children
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import NO_CANDIDATE, Job, RaceResult, Timed
from tunery.measure.listing import CandidateLister
from tunery.measure.noise import why_noisy
from tunery.measure.race import Screen, Standing, race
from tunery.measure.shortlist import shortlist
from tunery.measure.work_stealing import StealableQueue
from tunery.options.measuring import MeasureSettings, RaceRules
from tunery.providers import CandidateError, Status
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions

# With more candidates than this, each is timed as soon as it is checked, while the others still compile.
_SCREEN_ABOVE = 32
# Under a budget, a space larger than this is searched in a guided order.
_GUIDE_ABOVE = 128
# A guided search takes this part of the job's share of the time, and leaves the rest for the race.
_SEARCH_SHARE = 0.85
_RACE_ATTEMPTS = 2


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
        self._data = BackgroundData(job.problem, children, settings.verify)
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
            data=self._data,
        )
        self._screen = Screen(self._candidate_runner.sample, settings.rules)

        self._entrants: list[Entrant] | None = None
        """None until they are listed, which `look_ahead` may do early."""
        self._conditions = Conditions()
        """The device's, at the end of the race."""
        self._noise: str | None = None

        # For work stealing.
        self._unchecked: StealableQueue[Entrant] = StealableQueue()
        self._given_away: list[Job] = []
        self._finished = False
        self._giving = threading.Lock()

    def look_ahead(self) -> None:
        """Start on spare cores what needs no device."""
        with suppress(CandidateError):  # `run` meets it again, and records it
            self._data.first()
            if self._settings.verify:
                self._data.sets()
            # A search needs the device, and a follower's candidates depend on databases that are not yet written.
            if not (self._info.searches or self._info.follows):
                self._list_and_start_compiling()

    def run(self, job: Job, started: float) -> RaceResult:
        """`job` is this runner's job again, with the budget that was left at `started`, on the monotonic clock."""
        self._job = job
        self._clock.set_budget(started, job.budget_s, job.share_s)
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
            conditions=self._conditions,
            given_away=tuple(self._given_away),
            noise=self._noise if timed else None,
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
        self._data.discard()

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
        data = self._data.first()
        entrants = self._list_and_start_compiling()
        if not entrants:
            if self._failures.all:  # they say why there are none
                return []
            raise CandidateError(Status.SKIPPED, f"no solver of {self._job.provider} applies")
        self._children.keep_only(entrant.variables for entrant in entrants)
        self._clock.wait("reference", data)
        if self._settings.verify and self._info.device.vendor == "cpu":
            self._clock.wait("reference", self._data.sets())  # later, it would disturb the timings
        if not self._job.is_timed:
            return self._check_only(entrants)
        if self._is_guided(entrants):
            return self._race(self._admit_guided(entrants))
        return self._race(self._admit_all(entrants))

    def _admit(self, entrant: Entrant, *, screen: bool) -> bool:
        """Check an entrant and, if `screen`, take its first samples. Returns whether it may race."""
        if not self._candidate_runner.admit(entrant, even_if_late=self._is_default(entrant)):
            return False
        if entrant.candidate in self._job.known_wrong:
            self._failures.add(entrant.candidate, CandidateError(Status.SKIPPED, "an earlier race found it wrong"))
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

    def _check_only(self, entrants: Sequence[Entrant]) -> list[Timed]:
        passed = []
        for entrant in entrants:
            if self._admit(entrant, screen=False) and self._candidate_runner.check_thoroughly(entrant):
                passed.append(entrant.timed(samples_ms=()))
        return passed

    def _race(self, entrants: list[Entrant]) -> list[Timed]:
        """Race until the outcome stands. A failure may have hidden a better entrant, so the others then race again."""
        rules = self._settings.rules
        while entrants:
            if self._clock.is_out_of_time:
                rules = replace(rules, stage_ms=0)  # only the fewest rounds
            favourites = [entrant for entrant in entrants if self._is_default(entrant)]
            contenders = list(dict.fromkeys(favourites + self._screen.contenders(entrants)))
            standings = self._race_undisturbed(contenders, favourites, rules)
            screened_out = [entrant for entrant in entrants if entrant not in contenders]
            finalists_are_right = self._check_shortlist(standings, screened_out)

            entrants = [entrant for entrant in entrants if entrant.candidate not in self._failures]
            # If the best of the screen has failed, some that it kept out are now near enough to contend.
            all_contenders_raced = set(self._screen.contenders(entrants)) <= set(contenders)
            if standings and finalists_are_right and all_contenders_raced:
                return self._ranking(standings, screened_out)
        return []

    def _race_undisturbed(
        self, contenders: Sequence[Entrant], favourites: Sequence[Entrant], rules: RaceRules
    ) -> list[Standing[Entrant]]:
        """A race that was disturbed is run once more, since most disturbances are short."""
        for _ in range(_RACE_ATTEMPTS):
            contenders = [entrant for entrant in contenders if entrant.candidate not in self._failures]
            before = self._device_conditions()
            standings = race(contenders, self._candidate_runner.sample, favourites=favourites, rules=rules)
            self._conditions = self._device_conditions()
            self._noise = None
            if standings and not self._info.device.synthetic:
                self._noise = why_noisy(self._ranking(standings, []), before, self._conditions, self._info.method)
            if self._noise is None or self._clock.is_out_of_time:
                break
        return standings

    def _device_conditions(self) -> Conditions:
        with suppress(CandidateError):
            return self._lister.ask({}, Agent.conditions)
        return Conditions()

    def _unchecked_shortlist(self, ranking: Sequence[Timed]) -> list[Entrant]:
        """Those that may be published, and have not had the thorough check yet."""
        if self._job.checks_all:
            candidates = [timed.candidate for timed in ranking]
        else:
            candidates = shortlist(ranking, self._lister.default, self._info.runners_up)
        by_candidate = {entrant.candidate: entrant for entrant in self._entrants or ()}
        entrants = [by_candidate[candidate] for candidate in candidates]
        unchecked = [entrant for entrant in entrants if not entrant.is_checked_thoroughly]
        if self._clock.is_out_of_time and unchecked not in ([], entrants[:1]):  # only the winner is worth the delay
            self._clock.skipped_work = True
            return [entrant for entrant in entrants[:1] if entrant in unchecked]
        return unchecked

    def _check_shortlist(self, standings: Sequence[Standing[Entrant]], screened_out: Sequence[Entrant]) -> bool:
        """Check thoroughly until all of the shortlist have passed. Returns whether all finalists are still right."""
        if not standings or not self._settings.verify:
            return True
        finalists = [standing.entrant for standing in standings if standing.finalist]
        while unchecked := self._unchecked_shortlist(self._ranking(standings, screened_out)):
            for entrant in unchecked:
                self._candidate_runner.check_thoroughly(entrant)
                if self._clock.is_out_of_time:
                    break
        return not any(entrant.candidate in self._failures for entrant in finalists)

    def _time_rejected_default(self) -> None:
        """So that publishing can tell what it costs to replace it."""
        statuses = {failed.candidate: failed.status for failed in self._failures.all}
        for entrant in filter(self._is_default, self._entrants or ()):
            is_known_wrong = entrant.candidate in self._job.known_wrong and entrant.candidate in statuses
            if self._job.is_timed and (is_known_wrong or statuses.get(entrant.candidate) is Status.WRONG_RESULT):
                self._candidate_runner.time_rejected(entrant)

    def _ranking(self, standings: Sequence[Standing[Entrant]], screened_out: Sequence[Entrant]) -> list[Timed]:
        """The winner, and then all others by time. Those that have failed since are left out."""
        winner, *others = (standing.entrant.timed(standing.samples_ms, standing.tied) for standing in standings)
        others += [entrant.timed(self._screen.samples_ms[entrant]) for entrant in screened_out]
        others.sort(key=lambda timed: timed.time_ms)
        return [timed for timed in (winner, *others) if timed.candidate not in self._failures]
