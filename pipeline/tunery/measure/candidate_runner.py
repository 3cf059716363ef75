"""Checking and timing one problem's candidates in child processes, with each failure blamed on the right one."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tunery.formats.miopen.records import why_unwritable
from tunery.measure.child import START_S, Child, Killed, sparing
from tunery.measure.children import Children, Environment
from tunery.measure.device_buffers import Check
from tunery.measure.jobs import Failed, Timed
from tunery.measure.problem_data import ProblemData
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Status
from tunery.support.files import need_room

Value = TypeVar("Value")

# Failures that an earlier candidate may have caused, by spoiling the process or its inputs.
_CONTAGIOUS = (Status.CRASH, Status.ERROR, Status.OUT_OF_MEMORY)
# What is under way when the budget ends gets this much longer, so that the race so far can be decided.
_GRACE_S = 5.0
_OUT_OF_TIME = "the budget ran out"


@dataclass(eq=False)
class Entrant:
    candidate: Candidate
    environment: Environment
    needs_compiling: bool = False
    code: "Future[bytes] | None" = None
    child: Child | None = None
    """Where it has been prepared."""
    check: Check = field(default_factory=lambda: Check(0, ""))
    suspect: bool = False
    """It has failed once, in a process that others had used."""

    def timed(self, samples_ms: tuple[float, ...], tied: bool = False) -> Timed:
        check = self.check
        return Timed(self.candidate, samples_ms, check.workspace_bytes, check.error, check.tolerance, check.math, tied)


class CandidateRunner:
    def __init__(
        self, problem: Problem, children: Children, settings: MeasureSettings, case: Callable[[], ProblemData]
    ) -> None:
        self._problem, self._children, self._settings, self._case = problem, children, settings, case
        self._opened: set[Child] = set()
        self.failed: dict[Candidate, Failed] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        self.deadline = math.inf
        self.complete = True
        """Every candidate has had its turn."""

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] += time.monotonic() - start

    def fail(self, candidate: Candidate, failure: CandidateError, error: float | None = None) -> None:
        if failure.status not in (Status.SKIPPED, Status.WRONG_RESULT):  # a compiler seldom says why it cannot write
            need_room(self._children.setup.scratch)
        self.failed[candidate] = Failed(candidate, failure.status, failure.message, error)

    def out_of_time(self) -> bool:
        late = time.monotonic() >= self.deadline
        self.complete &= not late
        return late

    def _cut_short(self) -> CandidateError:
        self.complete = False
        return CandidateError(Status.SKIPPED, _OUT_OF_TIME)

    def wait(self, phase: str, work: "Future[Value]") -> Value:
        try:
            with self.phase(phase):
                return work.result(None if self.deadline == math.inf else self.deadline + _GRACE_S - time.monotonic())
        except TimeoutError:
            raise self._cut_short() from None

    def ask(self, child: Child, request: str, *arguments: object, extra_s: float = 0.0) -> Any:
        """A timeout that only the budget caused is not the candidate's."""
        limit_s, left_s = self._settings.timeout_s + extra_s, max(0, self.deadline - time.monotonic()) + _GRACE_S
        try:
            return child.call(request, *arguments, timeout_s=min(limit_s, left_s))
        except CandidateError as error:
            raise self._cut_short() if error.status is Status.TIMEOUT and left_s < limit_s else error from None

    def admit(self, entrant: Entrant, *, always: bool = False) -> bool:
        """Whether the candidate compiles, runs and is right. `always` tries it even after the deadline."""
        candidate = entrant.candidate
        try:
            if not always and self.out_of_time():
                raise self._cut_short()
            if reason := why_unwritable(candidate.solver, candidate.params):
                raise CandidateError(Status.ERROR, reason)
            if entrant.code:
                self.wait("compiling", entrant.code)
        except CandidateError as error:
            self.fail(candidate, error)
            return False
        return self.verify(entrant)

    def verify(self, entrant: Entrant, *, often: bool = False) -> bool:
        with self.phase("checking"):
            if self._call(entrant, "recheck" if often else "check") is None:
                return False
        if entrant.check.math == "tf32" and not self._settings.allow_tf32:
            self.fail(entrant.candidate, CandidateError(Status.SKIPPED, "it computes in TF32, which is forbidden"))
        return entrant.candidate not in self.failed

    def sample(self, entrant: Entrant) -> float | None:
        with self.phase("timing"):
            sample: float | None = self._call(entrant, "sample")
        if sample is not None and not 0 < sample < math.inf:
            self.fail(entrant.candidate, CandidateError(Status.INVALID_TIME, f"the clock gave {sample} ms"))
            return None
        return sample

    def _open(self, environment: Environment) -> Child:
        """A failure here is the problem's, and not a candidate's."""
        child = self._children.shared(environment)
        if child not in self._opened:
            child.call("open", self._problem, self._case(), self._settings.flush_cache, timeout_s=START_S)
            self._opened.add(child)
        return child

    def _call(self, entrant: Entrant, request: str) -> Any:
        """Check or sample, in a child where the candidate is prepared. None if it fails, which is recorded."""
        child = sparing(lambda: self._open(entrant.environment))
        used_by_others = child.kernels_loaded > (entrant.child is child)
        try:
            reply = None
            if entrant.child is not child:
                code = entrant.code.result() if entrant.code else b""
                reply = entrant.check = self.ask(child, "prepare", entrant.candidate, code)
                entrant.child = child
                child.kernels_loaded += 1
            if not entrant.check.fault and (reply is None or request != "check"):
                reply = self.ask(child, request, entrant.candidate)
                entrant.check = entrant.check if request == "sample" else reply
        except CandidateError as error:
            if error.status in _CONTAGIOUS:
                child.kill()
                if (used_by_others or isinstance(error, Killed)) and not entrant.suspect:
                    entrant.suspect = True
                    return self._call(entrant, request)
            self.fail(entrant.candidate, error)
            return None
        if entrant.check.fault:
            self.fail(entrant.candidate, CandidateError(Status.WRONG_RESULT, entrant.check.fault), entrant.check.error)
            return None
        return reply

    def close(self) -> None:
        for child in self._opened:
            with suppress(CandidateError):  # it is replaced, and no candidate is to blame
                child.call("close", timeout_s=self._settings.timeout_s)
