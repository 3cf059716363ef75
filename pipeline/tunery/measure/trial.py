"""One job on one device: gather the candidates, check each, race those that are right."""

import math
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

from tunery.formats.miopen.records import is_writable
from tunery.measure.bench import Check
from tunery.measure.case import Case, why_uncheckable
from tunery.measure.child import START_S, Child
from tunery.measure.children import Children, Environment
from tunery.measure.jobs import NO_CANDIDATE, SEARCH_PARAMS, Failed, Job, MeasureSettings, Profile, RaceResult, Timed
from tunery.measure.race import race
from tunery.providers import Candidate, CandidateError, Solver, Status

# The reference runs on the host in double precision, and is nobody's candidate.
_REFERENCE_S = 3600.0
# Failures that an earlier candidate may have caused, by spoiling the process or its inputs.
_CONTAGIOUS = (Status.CRASH, Status.ERROR, Status.OUT_OF_MEMORY)


@dataclass(eq=False)
class _Entrant:
    candidate: Candidate
    environment: Environment
    code: "Future[bytes] | None" = None
    child: Child | None = None
    """Where it has been prepared."""
    check: Check = field(default_factory=lambda: Check(0, ""))
    suspect: bool = False
    """It has failed once, in a process that others had used."""


class Trial:
    def __init__(self, job: Job, profile: Profile, children: Children, settings: MeasureSettings) -> None:
        self._job, self._problem, self._profile = job, job.problem, profile
        self._children, self._settings = children, settings
        self._deadline = math.inf
        self._folder = Path(tempfile.mkdtemp(prefix="case-", dir=children.setup.scratch))
        self._case: Future[Case] | None = None
        self._entrants: list[_Entrant] | None = None
        self._failed: dict[Candidate, Failed] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._opened: set[Child] = set()
        self._default: Candidate | None = None
        self._complete = True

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

    def run(self, budget_s: float | None) -> RaceResult:
        self._deadline = time.monotonic() + (math.inf if budget_s is None else budget_s)
        timed: list[Timed] = []
        try:
            timed = self._measure()
        except CandidateError as error:
            self._fail(NO_CANDIDATE, error)
            self._complete &= error.status is Status.SKIPPED  # else it may be the machine's fault
        finally:
            for child in self._opened:
                with suppress(CandidateError):  # it is replaced, and no candidate is to blame
                    child.call("close", timeout_s=self._settings.timeout_s)
            self.discard()
        return RaceResult(
            tuple(timed), tuple(self._failed.values()), self._default, self._complete, dict(self._seconds)
        )

    def _start_case(self) -> "Future[Case]":
        if self._settings.verify and (reason := why_uncheckable(self._problem)):
            raise CandidateError(Status.SKIPPED, f"cannot be checked: {reason}")
        if self._case is None:
            arguments = self._problem, self._folder, self._settings.verify
            self._case = self._children.ahead("write_case", *arguments, timeout_s=_REFERENCE_S)
        return self._case

    def _start_compiling(self) -> list[_Entrant]:
        if self._entrants is None:
            entrants = self._gather()
            with self._phase("listing"):
                needs = self._ask("need_compiling", self._problem, [entrant.candidate for entrant in entrants])
            for entrant in compress(entrants, needs):
                arguments = self._problem, entrant.candidate, self._profile.device.arch
                entrant.code = self._children.ahead("compile", *arguments, timeout_s=self._settings.timeout_s)
            self._entrants = entrants
        return self._entrants

    def _measure(self) -> list[Timed]:
        case = self._start_case()
        entrants = self._start_compiling()
        if not entrants:
            if self._failed:
                return []
            raise CandidateError(Status.SKIPPED, f"no solver of {self._job.provider} applies")
        self._children.keep_only(entrant.environment for entrant in entrants)
        with self._phase("reference"):
            case.result()
        # After the default, those that need no compiling, which gives the others time.
        in_turn = sorted(entrants, key=lambda entrant: (entrant.candidate != self._default, entrant.code is not None))
        runners = [entrant for entrant in in_turn if self._admit(entrant)]

        # A finalist is checked again after its samples, in case it is only sometimes wrong.
        while True:
            favourites = [runner for runner in runners if runner.candidate == self._default]
            with self._phase("timing"):
                standings = race(runners, self._sample, favourites=favourites, rules=self._settings.rules)
            runners = [s.entrant for s in standings if not s.finalist or self._verify(s.entrant)]
            if len(runners) == len(standings):
                break
        return [
            Timed(s.entrant.candidate, s.samples_ms, c.workspace_bytes, c.error, c.tolerance, c.math, s.tied)
            for s in standings
            for c in [s.entrant.check]
        ]

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._seconds[name] += time.monotonic() - start

    def _fail(self, candidate: Candidate, failure: CandidateError, error: float | None = None) -> None:
        self._failed[candidate] = Failed(candidate, failure.status, failure.message, error)

    def _ask(self, request: str, *arguments: object, environment: Environment | None = None) -> Any:
        return self._children.shared(environment or {}).call(request, *arguments, timeout_s=self._settings.timeout_s)

    def _out_of_time(self) -> bool:
        self._complete &= time.monotonic() < self._deadline
        return not self._complete

    def _gather(self) -> list[_Entrant]:
        """The default first, then every parameter set of every applicable solver."""
        with self._phase("listing"):
            solvers: list[Solver] = [] if self._job.candidates else self._ask("applicable", self._problem)
            solvers = [s for s in solvers if s.name in self._settings.solvers or not self._settings.solvers]
            if not solvers and not self._job.candidates:
                return []
            default_environment = self._ask("environments", "default", [None])[0]
            try:
                self._default = self._ask("default", self._problem, environment=default_environment)
            except CandidateError as error:
                self._fail(NO_CANDIDATE, CandidateError(error.status, f"finding the default: {error.message}"))
        candidates = [*self._job.candidates, *(c for solver in solvers for c in self._candidates_of(solver))]
        candidates = [candidate for candidate in dict.fromkeys(candidates) if candidate != self._default]
        entrants = list(map(_Entrant, candidates, self._ask("environments", "run", candidates)))
        if self._default:
            entrants.insert(0, _Entrant(self._default, default_environment))
        return entrants

    def _candidates_of(self, solver: Solver) -> list[Candidate]:
        params = []
        try:
            with self._phase("listing"):
                params += self._ask("listed", self._problem, solver)
            if self._profile.searches and solver.tunable is not False and not self._out_of_time():
                with self._phase("search"):
                    params += self._search(solver)
        except CandidateError as error:
            self._fail(solver.candidate(SEARCH_PARAMS), error)
        return [solver.candidate(one) for one in params]

    def _search(self, solver: Solver) -> list[str]:
        budget_s = min(self._settings.search_s, self._deadline - time.monotonic())
        child = self._children.fresh(self._ask("environments", "search", [solver.candidate()])[0])
        try:
            return list(
                child.call("search", self._problem, solver, budget_s, timeout_s=budget_s + self._settings.timeout_s)
            )
        finally:
            child.kill()

    def _admit(self, entrant: _Entrant) -> bool:
        """Whether the candidate compiles, runs and is right."""
        candidate = entrant.candidate
        try:
            if candidate != self._default and self._out_of_time():
                if entrant.code:
                    entrant.code.cancel()
                raise CandidateError(Status.SKIPPED, "the budget ran out")
            if not is_writable(candidate.solver + candidate.params):
                raise CandidateError(Status.ERROR, "names and parameters must be printable ASCII without = ; :")
            if entrant.code:
                with self._phase("compiling"):
                    entrant.code.result()
        except CandidateError as error:
            self._fail(candidate, error)
            return False
        return self._verify(entrant)

    def _verify(self, entrant: _Entrant) -> bool:
        with self._phase("checking"):
            if self._call(entrant, "check") is None:
                return False
        if entrant.check.math == "tf32" and not self._settings.allow_tf32:
            self._fail(entrant.candidate, CandidateError(Status.SKIPPED, "it computes in TF32, which is forbidden"))
        return entrant.candidate not in self._failed

    def _sample(self, entrant: _Entrant) -> float | None:
        sample: float | None = self._call(entrant, "sample")
        if sample is not None and not 0 < sample < math.inf:
            self._fail(entrant.candidate, CandidateError(Status.INVALID_TIME, f"the clock gave {sample} ms"))
            return None
        return sample

    def _call(self, entrant: _Entrant, request: str) -> Any:
        """Check or sample, in a child where the candidate is prepared. None if it fails, which is recorded."""
        child, timeout_s = self._children.shared(entrant.environment), self._settings.timeout_s
        used_by_others = child.kernels_loaded > (entrant.child is child)
        if child not in self._opened:
            child.call(
                "open", self._problem, self._start_case().result(), timeout_s=START_S
            )  # fails the problem, not the candidate
            self._opened.add(child)
        try:
            reply = None
            if entrant.child is not child:
                code = entrant.code.result() if entrant.code else b""
                reply = entrant.check = child.call("prepare", entrant.candidate, code, timeout_s=timeout_s)
                entrant.child = child
                child.kernels_loaded += 1
            if not entrant.check.fault and (reply is None or request == "sample"):
                reply = child.call(request, entrant.candidate, timeout_s=timeout_s)
                entrant.check = reply if request == "check" else entrant.check
        except CandidateError as error:
            if error.status in _CONTAGIOUS:
                child.kill()
                if used_by_others and not entrant.suspect:
                    entrant.suspect = True
                    return self._call(entrant, request)
            self._fail(entrant.candidate, error)
            return None
        if entrant.check.fault:
            self._fail(entrant.candidate, CandidateError(Status.WRONG_RESULT, entrant.check.fault), entrant.check.error)
            return None
        return reply
