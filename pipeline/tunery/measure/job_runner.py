"""One job on one device: gather the candidates, check each, race those that are right."""

import math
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
from typing import Any

from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.child import sparing
from tunery.measure.children import Children, Environment
from tunery.measure.jobs import NO_CANDIDATE, SEARCH_PARAMS, Job, RaceResult, Timed
from tunery.measure.problem_data import ProblemData, why_uncheckable
from tunery.measure.race import Screen, race
from tunery.measure.work_stealing import Untried
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import why_unmeasurable
from tunery.providers import Candidate, CandidateError, Solver, Status
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions

# The reference runs on the host in double precision, and is nobody's candidate.
_REFERENCE_S = 3600.0
# With more candidates than this, each is timed as soon as it is checked, while the others still compile.
_SCREEN_ABOVE = 32
# Under a budget, a space larger than this is searched in a guided order, for most of the job's share of the time.
_GUIDE_ABOVE, _SEARCH_SHARE = 128, 0.85


class JobRunner:
    def __init__(self, job: Job, profile: ProviderInfo, children: Children, settings: MeasureSettings) -> None:
        self._job, self._problem, self._profile = job, job.problem, profile
        self._children, self._settings = children, settings
        self._track = CandidateRunner(job.problem, children, settings, lambda: self._start_case().result())
        self._folder = Path(tempfile.mkdtemp(prefix="case-", dir=children.setup.scratch))
        self._case: Future[ProblemData] | None = None
        self._entrants: list[Entrant] | None = None
        self._default: Candidate | None = None
        self._unsearched: Untried[Solver] = Untried()
        self._unchecked: Untried[Entrant] = Untried()
        self._given_away: list[Job] = []
        self._giving = threading.Lock()

    def give_away(self) -> Job | None:
        """Half of what is left, as a job for another device. It is called from another thread than `run`."""
        with self._giving:
            if self._job.is_final:
                return None
            solvers, entrants = self._unsearched.give_away(), self._unchecked.give_away()
            for code in filter(None, (entrant.code for entrant in entrants)):
                code.cancel()
            if not (solvers or entrants):
                return None
            names, candidates = tuple(s.name for s in solvers), tuple(e.candidate for e in entrants)
            self._given_away.append(replace(self._job, solvers=names, candidates=candidates))
            return self._given_away[-1]

    def look_ahead(self) -> None:
        """Start on spare cores what needs no device."""
        with suppress(CandidateError):  # `run` meets it again, and records it
            self._start_case()
            if not (self._profile.searches or self._profile.follows):
                self._start_compiling()

    def discard(self) -> None:
        for entrant in self._entrants or ():
            if entrant.code:
                entrant.code.cancel()
        if self._case and not self._case.cancel():
            self._case.add_done_callback(lambda _: shutil.rmtree(self._folder, ignore_errors=True))
        shutil.rmtree(self._folder, ignore_errors=True)

    def run(self, job: Job, started: float) -> RaceResult:
        """`job` has the time that was left at `started`, on the monotonic clock."""
        self._job, track = job, self._track
        track.deadline, self._share_ends = (
            started + (math.inf if s is None else s) for s in (job.budget_s, job.share_s)
        )
        timed: list[Timed] = []
        conditions = Conditions()
        try:
            timed = self._measure()
            with suppress(CandidateError):
                conditions = self._ask("conditions")
        except CandidateError as error:
            track.fail(NO_CANDIDATE, error)
            track.complete &= error.status is Status.SKIPPED  # else it may be the machine's fault
        finally:
            track.close()
            self.discard()
        with self._giving:
            self._unsearched, self._unchecked = Untried(), Untried()
        failed, seconds, parts = tuple(track.failed.values()), dict(track.seconds), tuple(self._given_away)
        return RaceResult(tuple(timed), failed, self._default, track.complete, seconds, conditions, parts)

    def _ask(self, request: str, *arguments: object, environment: Environment | None = None) -> Any:
        with self._track.phase("listing"):
            return sparing(lambda: self._track.ask(self._children.shared(environment or {}), request, *arguments))

    def _start_case(self) -> "Future[ProblemData]":
        if reason := why_unmeasurable(self._problem):
            raise CandidateError(Status.SKIPPED, f"cannot be measured: {reason}")
        if self._settings.verify and (reason := why_uncheckable(self._problem)):
            raise CandidateError(Status.SKIPPED, f"cannot be checked: {reason}")
        if self._case is None:
            arguments = self._problem, self._folder, self._settings.verify
            self._case = self._children.ahead("write_problem_data", *arguments, timeout_s=_REFERENCE_S)
        return self._case

    def _compile(self, entrant: Entrant) -> Entrant:
        if entrant.needs_compiling and not entrant.code:
            arguments = self._problem, entrant.candidate, self._profile.device.arch
            entrant.code = self._children.ahead("compile", *arguments, timeout_s=self._settings.timeout_s)
        return entrant

    def _is_guided(self, entrants: Sequence[Entrant]) -> bool:
        if self._job.is_final:
            return False
        return len(entrants) > (self._settings.max_candidates if self._job.budget_s is None else _GUIDE_ABOVE)

    def _start_compiling(self) -> list[Entrant]:
        if self._entrants is None:
            self._entrants = self._gather()
            # Of a guided search only the start is known, but that also starts the compilers.
            for entrant in self._entrants[: self._children.compilers if self._is_guided(self._entrants) else None]:
                self._compile(entrant)
        return self._entrants

    def _gather(self) -> list[Entrant]:
        """The default first, then the hints, then every parameter set of every applicable solver."""
        solvers: list[Solver] = [] if self._job.candidates else self._ask("applicable", self._problem)
        if not solvers and not self._job.candidates:
            return []
        wanted = self._job.solvers or self._settings.solvers
        solvers = [solver for solver in solvers if solver.name in wanted or not wanted]
        default_environment = self._ask("environments", "default", [None])[0]
        try:
            self._default = self._ask("default", self._problem, environment=default_environment)
        except CandidateError as error:
            self._track.fail(NO_CANDIDATE, CandidateError(error.status, f"finding the default: {error.message}"))
        self._unsearched = Untried(solvers if self._profile.searches else ())
        in_turn = self._unsearched if self._profile.searches else solvers
        listed = dict.fromkeys([*self._job.candidates, *(c for solver in in_turn for c in self._candidates_of(solver))])
        candidates = sorted((c for c in listed if c != self._default), key=lambda c: c not in self._job.hints)
        environments = self._ask("environments", "run", candidates)
        if self._default:
            candidates, environments = [self._default, *candidates], [default_environment, *environments]
        return list(map(Entrant, candidates, environments, self._ask("need_compiling", self._problem, candidates)))

    def _candidates_of(self, solver: Solver) -> list[Candidate]:
        params = []
        try:
            params += self._ask("listed", self._problem, solver)
            if self._profile.searches and solver.tunable is not False and not self._track.out_of_time():
                params += sparing(lambda: self._search(solver))
        except CandidateError as error:
            self._track.fail(solver.candidate(SEARCH_PARAMS), error)
        return [solver.candidate(one) for one in params]

    def _search(self, solver: Solver) -> list[str]:
        # Half of what is left, so that the other solvers and the race get their turn.
        budget_s = min(self._settings.search_s, (self._track.deadline - time.monotonic()) / 2)
        child = self._children.fresh(self._ask("environments", "search", [solver.candidate()])[0])
        try:
            with self._track.phase("search"):
                return list(self._track.ask(child, "search", self._problem, solver, budget_s, extra_s=budget_s))
        finally:
            child.kill()

    def _admit(self, entrant: Entrant, screen: Screen[Entrant] | None) -> bool:
        admitted = self._track.admit(entrant, always=entrant.candidate == self._default)
        return admitted and (screen is None or screen.add(entrant) is not None)

    def _admit_guided(self, entrants: Sequence[Entrant], screen: Screen[Entrant]) -> list[Entrant]:
        """Candidates that are never tried get no row."""
        with self._track.phase("search"):
            from tunery.measure.guide import Guide  # Optuna is slow to import

            by_candidate = {entrant.candidate: entrant for entrant in entrants}
            guide = Guide(
                list(by_candidate), list(by_candidate)[: max(self._children.compilers, 1 + len(self._job.hints))]
            )
        now = time.monotonic()
        stop = now + _SEARCH_SHARE * (min(self._share_ends, self._track.deadline) - now)
        pending: deque[Entrant] = deque()
        runners: list[Entrant] = []
        for _ in range(self._settings.max_candidates):
            with self._track.phase("search"):
                while len(pending) <= self._children.compilers and (candidate := guide.ask()):
                    pending.append(self._compile(by_candidate[candidate]))
            if not pending:
                break
            if runners and time.monotonic() > stop:
                self._track.complete = False
                break
            entrant = pending.popleft()
            runners += [entrant] * self._admit(entrant, screen)
            guide.tell(entrant.candidate, screen.best_ms(entrant))
        return runners

    def _measure(self) -> list[Timed]:
        track, case, entrants = self._track, self._start_case(), self._start_compiling()
        if not entrants:
            if track.failed:
                return []
            raise CandidateError(Status.SKIPPED, f"no solver of {self._job.provider} applies")
        self._children.keep_only(entrant.environment for entrant in entrants)
        track.wait("reference", case)
        screen = Screen(track.sample, self._settings.rules)
        if self._is_guided(entrants):
            runners = self._admit_guided(entrants, screen)
        else:
            # After the default, those that need no compiling, which gives the others time.
            in_turn = sorted(
                entrants, key=lambda entrant: (entrant.candidate != self._default, entrant.needs_compiling)
            )
            self._unchecked, many = Untried(in_turn), len(entrants) > _SCREEN_ABOVE
            runners = [e for e in self._unchecked if self._admit(self._compile(e), screen if many else None)]
        return self._race(runners, screen)

    def _race(self, runners: list[Entrant], screen: Screen[Entrant]) -> list[Timed]:
        track, rules = self._track, self._settings.rules
        while runners:
            if time.monotonic() > track.deadline:
                rules = replace(rules, stage_ms=0)
            favourites = [runner for runner in runners if runner.candidate == self._default]
            contenders = list(dict.fromkeys(favourites + screen.contenders(runners)))
            standings = race(contenders, track.sample, favourites=favourites, rules=rules)
            # A finalist is checked again after its samples, in case it is only sometimes wrong.
            fallen = [s for s in standings if s.finalist and not track.verify(s.entrant, often=s is standings[0])]
            runners = [runner for runner in runners if runner.candidate not in track.failed]
            if standings and not fallen and set(screen.contenders(runners)) <= set(contenders):
                timed = [standing.entrant.timed(standing.samples_ms, standing.tied) for standing in standings]
                timed += [runner.timed(screen.samples_ms[runner]) for runner in runners if runner not in contenders]
                return [timed[0], *sorted(timed[1:], key=lambda outcome: outcome.time_ms)]
        return []
