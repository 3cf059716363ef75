"""Checking and timing one problem's candidates in child processes, with each failure blamed on the right one."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from tunery.measure.agent import Agent
from tunery.measure.child import START_S, Child, Killed, Reply, Variables, retry_if_killed
from tunery.measure.children import Children
from tunery.measure.device_buffers import Check
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import Timed
from tunery.measure.problem_data import ProblemData
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Status

# Failures that an earlier candidate may have caused, by corrupting the process or its inputs.
_CONTAGIOUS = (Status.CRASH, Status.ERROR, Status.OUT_OF_MEMORY)


@dataclass(eq=False)
class Entrant:
    """A candidate in one job's race, with all that is known of it so far."""

    candidate: Candidate
    variables: Variables
    """The environment variables that its child needs."""
    needs_compiling: bool = False
    code: Future[bytes] | None = None
    """None until its compilation has been started."""
    child: Child | None = None
    """Where it has been prepared."""
    check: Check = field(default_factory=lambda: Check(workspace_bytes=0, math=""))
    """The latest."""
    retried: bool = False
    """It has had its second chance, after a failure that may not have been its fault."""

    def timed(self, samples_ms: tuple[float, ...], tied: bool = False) -> Timed:
        return Timed(
            candidate=self.candidate,
            samples_ms=samples_ms,
            workspace_bytes=self.check.workspace_bytes,
            error=self.check.error,
            tolerance=self.check.tolerance,
            math=self.check.math,
            tied=tied,
        )

    def cancel_compiling(self) -> None:
        if self.code is not None:
            self.code.cancel()


class CandidateRunner:
    """Checks and samples the entrants of one problem. It replaces a child that has died, and prepares them again.

    An entrant's failure is added to `failures`. A CandidateError that escapes is a failure of the whole problem.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        children: Children,
        settings: MeasureSettings,
        clock: JobClock,
        failures: Failures,
        get_data: Callable[[], ProblemData],
    ) -> None:
        self._problem = problem
        self._children = children
        self._settings = settings
        self._clock = clock
        self._failures = failures
        self._get_data = get_data
        self._opened: set[Child] = set()
        """The children that have the problem on the device."""

    def admit(self, entrant: Entrant, *, even_if_late: bool = False) -> bool:
        """Whether the candidate compiles, runs and is right. After the deadline it is skipped."""
        if self._clock.is_out_of_time and not even_if_late:
            self._failures.add(entrant.candidate, self._clock.cut_short())
            return False
        if entrant.code is not None:
            try:
                self._clock.wait("compiling", entrant.code)
            except CandidateError as error:
                self._failures.add(entrant.candidate, error)
                return False
        return self.verify(entrant)

    def verify(self, entrant: Entrant, *, many_times: bool = False) -> bool:
        """Whether the candidate's output is right, and is computed in a way that the settings allow."""
        with self._clock.phase("checking"):
            check = self._attempt(self._recheck if many_times else self._check, entrant)
        if check is None:
            return False
        if check.math == "tf32" and not self._settings.allow_tf32:
            forbidden = CandidateError(Status.SKIPPED, "it computes in TF32, which is forbidden")
            self._failures.add(entrant.candidate, forbidden)
        return entrant.candidate not in self._failures

    def sample(self, entrant: Entrant) -> float | None:
        """One time in milliseconds, or None if the candidate fails."""
        with self._clock.phase("timing"):
            sample_ms = self._attempt(self._sample, entrant)
        if sample_ms is not None and not 0 < sample_ms < math.inf:
            invalid = CandidateError(Status.INVALID_TIME, f"the clock gave {sample_ms} ms")
            self._failures.add(entrant.candidate, invalid)
            return None
        return sample_ms

    def _attempt(self, step: Callable[[Child, Entrant], Reply], entrant: Entrant) -> Reply | None:
        """Take a step in the entrant's child. None if it fails or the output is wrong, which is recorded.

        If another candidate or a kill from outside may be the cause, the entrant is retried once in a new child.
        """
        child = retry_if_killed(lambda: self._child_with_problem(entrant.variables))
        entrants_kernels = 1 if entrant.child is child else 0
        used_by_others = child.kernels_loaded > entrants_kernels
        try:
            reply = step(child, entrant)
        except CandidateError as error:
            if error.status in _CONTAGIOUS:
                child.kill()
                may_be_innocent = used_by_others or isinstance(error, Killed)
                if may_be_innocent and not entrant.retried:
                    entrant.retried = True
                    return self._attempt(step, entrant)
            self._failures.add(entrant.candidate, error)
            return None
        if entrant.check.fault:
            wrong = CandidateError(Status.WRONG_RESULT, entrant.check.fault)
            self._failures.add(entrant.candidate, wrong, output_error=entrant.check.error)
            return None
        return reply

    def _child_with_problem(self, variables: Variables) -> Child:
        """A failure here is the problem's, and not a candidate's."""
        child = self._children.shared(variables)
        if child not in self._opened:
            child.ask(Agent.open, self._problem, self._get_data(), self._settings.flush_cache, timeout_s=START_S)
            self._opened.add(child)
        return child

    def _prepare(self, child: Child, entrant: Entrant) -> None:
        """Load the entrant into the child, which also checks it once."""
        code = b"" if entrant.code is None else entrant.code.result()
        entrant.check = self._clock.ask(child, Agent.prepare, entrant.candidate, code)
        entrant.child = child
        child.kernels_loaded += 1

    def _check(self, child: Child, entrant: Entrant) -> Check:
        if entrant.child is child:
            entrant.check = self._clock.ask(child, Agent.check, entrant.candidate)
        else:
            self._prepare(child, entrant)
        return entrant.check

    def _recheck(self, child: Child, entrant: Entrant) -> Check:
        if entrant.child is not child:
            self._prepare(child, entrant)
        if not entrant.check.fault:
            entrant.check = self._clock.ask(child, Agent.recheck, entrant.candidate)
        return entrant.check

    def _sample(self, child: Child, entrant: Entrant) -> float | None:
        if entrant.child is not child:
            self._prepare(child, entrant)
        if entrant.check.fault:
            return None
        return self._clock.ask(child, Agent.sample, entrant.candidate)

    def close(self) -> None:
        """Free the problem's buffers. The children stay for the next job."""
        for child in self._opened:
            with suppress(CandidateError):  # the child will be replaced, and no candidate is to blame
                child.close_problem(timeout_s=self._settings.timeout_s)
