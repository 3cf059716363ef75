"""Checking and timing one problem's candidates in child processes, with each failure blamed on the right one."""

import math
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from tunery.measure.agent import Agent
from tunery.measure.background_data import BackgroundData
from tunery.measure.checking.checker import Check
from tunery.measure.child import START_S, Child, Killed, Reply, Variables, retry_if_killed
from tunery.measure.children import REFERENCE_S, Children
from tunery.measure.device_buffers import Sample
from tunery.measure.failures import Failures
from tunery.measure.hopeless import NO_CUTOFF, Cutoff, FirstLaunch
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import QUICK, THOROUGH, Timed
from tunery.measure.problem_data import InputSet
from tunery.options.measuring import MeasureSettings
from tunery.problems.dtypes import SIXTEEN_BIT_FLOATS, TF32_MATH
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Status

# Failures that an earlier candidate may have caused, by corrupting the process or its inputs.
_CONTAGIOUS = (Status.CRASH, Status.ERROR, Status.OUT_OF_MEMORY)
# The thorough check launches a kernel many times, so it gets this much longer than other steps.
_THOROUGH_S = 30.0
_REJECTED_SAMPLES = 3
# A kernel that has failed one of these checks writes where it must not, and is not launched again.
_DANGEROUS = ("bounds", "inputs")

_CheckWithSets = Callable[[Agent, Candidate, Sequence[InputSet]], Check]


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
    first_launch: FirstLaunch = field(default_factory=FirstLaunch)
    best_sample: Sample = field(default_factory=lambda: Sample(math.inf, held_up_ms=0.0))
    retried: bool = False
    """It has had its second chance, after a failure that may not have been its fault."""
    is_checked_thoroughly: bool = False

    @property
    def least_ms(self) -> float:
        """Its best sample so far, without the time for which that may have been held up."""
        return self.best_sample.time_ms - self.best_sample.held_up_ms

    @property
    def was_held_up(self) -> bool:
        """Whether even its best sample says more about the machine's load than about itself."""
        return self.least_ms < self.best_sample.time_ms / 2

    @property
    def is_compiled(self) -> bool:
        """Whether it can be launched without waiting for a compiler."""
        return not self.needs_compiling or (self.code is not None and self.code.done())

    @property
    def check_level(self) -> str | None:
        if self.check.tolerance is None:
            return None
        return THOROUGH if self.is_checked_thoroughly else QUICK

    def timed(self, samples_ms: tuple[float, ...], tied: bool = False) -> Timed:
        return Timed(
            candidate=self.candidate,
            samples_ms=samples_ms,
            workspace_bytes=self.check.workspace_bytes,
            error=self.check.error,
            tolerance=self.check.tolerance,
            math=self.check.math,
            tied=tied,
            check_level=self.check_level,
            checked_against=self.check.against if self.check_level else None,
        )

    @property
    def compiled(self) -> bytes:
        """Its code, once that has been waited for."""
        return b"" if self.code is None else self.code.result()

    def cancel_compiling(self) -> None:
        if self.code is not None and self.code.cancel():
            self.code = None


class CandidateRunner:
    """Checks and samples the entrants of one problem. It replaces a child that has died, and prepares them again.

    An entrant's failure is added to `failures`. A CandidateError that escapes is a failure of the whole problem.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        arch: str,
        children: Children,
        settings: MeasureSettings,
        clock: JobClock,
        failures: Failures,
        data: BackgroundData,
    ) -> None:
        self._problem = problem
        self._arch = arch
        self._children = children
        self._settings = settings
        self._clock = clock
        self._failures = failures
        self._data = data
        self._opened: set[Child] = set()
        """The children that have the problem on the device."""
        self._prepared: set[Entrant] = set()
        self._standard: Entrant | None = None
        """For a problem that has no reference: the one whose output is expected."""

    def start_compiling(self, entrant: Entrant) -> None:
        """On a spare core, unless that is under way or not needed."""
        if entrant.needs_compiling and entrant.code is None:
            entrant.code = self._children.compile_ahead(
                self._problem, entrant.candidate, self._arch, timeout_s=self._settings.timeout_s
            )

    def _can_launch(self, entrant: Entrant, even_if_late: bool = False) -> bool:
        """Wait for its code. After the deadline it is skipped."""
        if entrant.candidate in self._failures:
            return False
        if self._clock.is_out_of_time and not even_if_late:
            self._failures.add(entrant.candidate, self._clock.cut_short())
            return False
        if entrant.code is not None:
            try:
                self._clock.wait("compiling", entrant.code)
            except CandidateError as error:
                self._failures.add(entrant.candidate, error)
                return False
        return True

    def adopt(self, entrant: Entrant) -> bool | None:
        """Make its output the one that is expected, unless it fails (None) or does not repeat that itself (False)."""
        self._standard = None
        is_sound = self._poll(Agent.adopt, entrant)
        if is_sound:
            self._standard = entrant
        return is_sound

    def agrees(self, entrant: Entrant) -> bool | None:
        """Whether its output is the adopted one. None if it fails to run."""
        return self._poll(Agent.agrees, entrant)

    def _poll(self, method: Callable[[Agent, Candidate, bytes], bool], entrant: Entrant) -> bool | None:
        def ask(child: Child, entrant: Entrant) -> bool:
            child.kernels_loaded += 1
            return self._clock.ask(child, method, entrant.candidate, entrant.compiled)

        if not self._can_launch(entrant):
            return None
        with self._clock.phase("checking"):
            return self._attempt(ask, entrant)

    def admit(self, entrant: Entrant, cutoff: Cutoff, *, even_if_late: bool = False) -> bool:
        """Whether the candidate compiles, runs, and is right or else cut off."""
        if not self._can_launch(entrant, even_if_late):
            return False
        with self._clock.phase("checking"):
            self._attempt(partial(self._prepare, cutoff=cutoff), entrant)
        if entrant.candidate not in self._failures and entrant.check.is_doubtful:
            self._check_with_sets(Agent.check_sums, entrant)
        self._skip_if_forbidden(entrant)
        return entrant.candidate not in self._failures

    def launch_unchecked(self, entrants: Sequence[Entrant], were_slow: Container[Entrant]) -> list[Entrant]:
        """First launches of entrants that share a child and need no compiling. Returns those that had one.

        A failure ends it, and is blamed on nobody: only `admit` can tell whose it is.
        """
        launched = []
        while entrants:
            child = retry_if_killed(partial(self._child_with_problem, entrants[0].variables))
            child.kernels_loaded += len(entrants)
            try:
                with self._clock.phase("timing"):
                    results = self._clock.ask(child, Agent.launch_unchecked, [one.candidate for one in entrants])
            except CandidateError:
                child.kill()
                break
            for entrant, result in zip(entrants, results, strict=False):
                if result is not None and 0 < result.launch.time_ms < math.inf:
                    entrant.first_launch = Cutoff(math.inf, was_slow_before=entrant in were_slow).judge(result.launch)
                    entrant.check = Check(result.workspace_bytes, math="", is_cut_off=True)
                    launched.append(entrant)
            entrants = entrants[len(results) :]
        return launched

    def sample_unchecked(self, entrants: Sequence[Entrant]) -> list[float] | None:
        """A rough sample of each of such entrants. None if any fails."""
        child = retry_if_killed(lambda: self._child_with_problem(entrants[0].variables))
        return self._sample_together(child, entrants, rough=True)

    def sample_all(self, entrants: Sequence[Entrant]) -> list[float | None]:
        """`sample` of each in turn. That takes one request if they are all ready in one child, and none fails."""
        child = entrants[0].child
        are_ready = all(entrant.child is child and not entrant.check.fault for entrant in entrants)
        if are_ready and child is not None and child.alive:
            samples_ms = self._sample_together(child, entrants, rough=False)
            if samples_ms is not None:
                return list(samples_ms)
        return [self.sample(entrant) for entrant in entrants]

    def _sample_together(self, child: Child, entrants: Sequence[Entrant], rough: bool) -> list[float] | None:
        candidates = [entrant.candidate for entrant in entrants]
        expected_s = sum(entrant.first_launch.time_ms for entrant in entrants) / 1e3
        try:
            with self._clock.phase("timing"):
                samples_ms = self._clock.ask(child, Agent.samples, candidates, rough, extra_s=expected_s)
        except CandidateError:
            child.kill()
            return None
        if not all(0 < sample_ms < math.inf for sample_ms in samples_ms):
            return None
        for entrant, sample_ms in zip(entrants, samples_ms, strict=True):
            entrant.best_sample = min(entrant.best_sample, Sample(sample_ms, held_up_ms=0.0))
        return samples_ms

    def check_thoroughly(self, entrant: Entrant) -> bool:
        """Whether an admitted candidate passes the thorough check too."""
        self._check_with_sets(Agent.check_thoroughly, entrant)
        self._skip_if_forbidden(entrant)
        entrant.is_checked_thoroughly = entrant.candidate not in self._failures
        return entrant.is_checked_thoroughly

    def _check_with_sets(self, method: _CheckWithSets, entrant: Entrant) -> None:
        sets = self._clock.wait("reference", self._data.sets())
        with self._clock.phase("checking"):
            self._attempt(partial(self._check, method, sets), entrant)

    def _skip_if_forbidden(self, entrant: Entrant) -> None:
        math = entrant.check.math
        if entrant.candidate in self._failures:
            return
        if math == TF32_MATH and not self._settings.allow_tf32:
            reason = "it computes in TF32, which is forbidden"
        elif math in SIXTEEN_BIT_FLOATS and not self._settings.allow_16_bit_sums:
            reason = f"it sums in {math.upper()}, which is forbidden"
        else:
            return
        self._failures.add(entrant.candidate, CandidateError(Status.SKIPPED, reason))

    def time_rejected(self, entrant: Entrant) -> None:
        """Note how long a failed candidate takes, if it is still loaded and safe to launch."""
        child = entrant.child
        if child is None or not child.alive or entrant.check.failed_check in _DANGEROUS:
            return
        try:
            with self._clock.phase("timing"):
                samples = [
                    self._clock.ask(child, Agent.sample, entrant.candidate, False) for _ in range(_REJECTED_SAMPLES)
                ]
        except CandidateError:
            child.kill()
            return
        self._failures.note_time(entrant.candidate, median(sample.time_ms for sample in samples))

    def sample(self, entrant: Entrant, *, rough: bool = False) -> float | None:
        """One time in milliseconds, or None if the candidate fails. `rough` is as for `DeviceBuffers.sample`."""
        with self._clock.phase("timing"):
            sample_ms = self._attempt(partial(self._sample, rough=rough), entrant)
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
            self._failures.add_wrong(entrant.candidate, entrant.check)
            return None
        return reply

    def _child_with_problem(self, variables: Variables) -> Child:
        """A failure here is the problem's, and not a candidate's."""
        child = self._children.shared(variables)
        if child not in self._opened:
            with self._clock.phase("data"):
                self._open(child)
            self._opened.add(child)
        return child

    def _open(self, child: Child) -> None:
        if self._data.is_brought:
            self._open_trial(child)
            return
        flush_cache = self._settings.flush_cache
        with self._clock.phase("reference"):
            data = self._data.first().result()
        if data is not None:
            child.ask(Agent.open, self._problem, data, flush_cache, timeout_s=START_S)
            return
        try:
            child.ask(Agent.open_generated, self._problem, self._settings.verify, flush_cache, timeout_s=REFERENCE_S)
        except CandidateError as error:
            if error.status is not Status.OUT_OF_MEMORY:
                raise
            self._data.make_on_host()  # whose expected outputs need not be on the device
            self._open(child)

    def _open_trial(self, child: Child) -> None:
        child.ask(Agent.open_trial, self._problem, self._settings.verify, timeout_s=START_S + self._settings.timeout_s)
        standard = self._standard
        if standard and not self._clock.ask(child, Agent.adopt, standard.candidate, standard.compiled):
            raise CandidateError(
                Status.ERROR, f"the output of {standard.candidate.params} has changed between launches"
            )

    def _prepare(self, child: Child, entrant: Entrant, cutoff: Cutoff = NO_CUTOFF) -> None:
        """Load the entrant into the child, which also checks it once."""
        code = entrant.compiled
        entrant.first_launch, entrant.check = self._clock.ask(child, Agent.prepare, entrant.candidate, code, cutoff)
        entrant.child = child
        self._prepared.add(entrant)
        child.kernels_loaded += 1

    def _check(self, method: _CheckWithSets, sets: Sequence[InputSet], child: Child, entrant: Entrant) -> None:
        if entrant.child is not child:
            self._prepare(child, entrant)
        if not entrant.check.fault:
            entrant.check = self._clock.ask(child, method, entrant.candidate, sets, extra_s=_THOROUGH_S)

    def _sample(self, child: Child, entrant: Entrant, rough: bool) -> float | None:
        if entrant.child is not child:
            self._prepare(child, entrant)
        if entrant.check.fault:
            return None
        sample = self._clock.ask(child, Agent.sample, entrant.candidate, rough)
        entrant.best_sample = min(entrant.best_sample, sample)
        return sample.time_ms

    def close(self) -> None:
        """Free the problem's buffers. The children stay for the next job. A later step opens the problem again."""
        for child in self._opened:
            with suppress(CandidateError):  # the child will be replaced, and no candidate is to blame
                child.close_problem(timeout_s=self._settings.timeout_s)
        self._opened.clear()
        while self._prepared:
            self._prepared.pop().child = None
