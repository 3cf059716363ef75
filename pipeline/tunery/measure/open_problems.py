"""The problem that a child has on its device: in Tunery's buffers, or in a provider's own trial."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from tunery.measure.checking.checker import REPEATS, Check, Checker, has_repeated_enough
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.generated_data import GeneratedSets
from tunery.measure.hopeless import Cutoff, FirstLaunch
from tunery.measure.problem_data import InputSet
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Provider
from tunery.providers.trials import AGREEMENT, REFERENCE
from tunery.runtime import OneLaunch


class OpenProblem(ABC):
    """What every race needs of a problem on the device."""

    @abstractmethod
    def prepare(self, candidate: Candidate, code: bytes, cutoff: Cutoff) -> tuple[FirstLaunch, Check]:
        """Load a candidate and check it quickly, which also warms it up."""

    @abstractmethod
    def check_thoroughly(self, candidate: Candidate, sets: Sequence[InputSet]) -> Check:
        """`sets` are the further inputs that the host has made."""

    @abstractmethod
    def sample(self, candidate: Candidate, rough: bool) -> float: ...

    @abstractmethod
    def close(self) -> None: ...


class InBuffers(OpenProblem):
    """A problem whose test data Tunery makes."""

    def __init__(self, buffers: DeviceBuffers, generated: GeneratedSets | None = None) -> None:
        self.buffers = buffers
        self._generated = generated

    def _further_sets(self, of_the_host: Sequence[InputSet]) -> Sequence[InputSet]:
        return of_the_host if self._generated is None else self._generated.further

    def prepare(self, candidate: Candidate, code: bytes, cutoff: Cutoff) -> tuple[FirstLaunch, Check]:
        self.buffers.load(candidate, code)
        return Checker(self.buffers, candidate).launch_first(cutoff)

    def check_sums(self, candidate: Candidate, sets: Sequence[InputSet]) -> Check:
        return Checker(self.buffers, candidate).check_sums(self._further_sets(sets))

    def check_thoroughly(self, candidate: Candidate, sets: Sequence[InputSet]) -> Check:
        return Checker(self.buffers, candidate).check_thoroughly(self._further_sets(sets))

    def sample(self, candidate: Candidate, rough: bool) -> float:
        return self.buffers.sample(candidate, rough)

    def close(self) -> None:
        self.buffers.close()
        if self._generated is not None:
            self._generated.close()


class InTrial(OpenProblem):
    """A problem whose provider has the test data, and compares the outputs."""

    def __init__(self, provider: Provider, problem: Problem, verify: bool) -> None:
        self._runtime = provider.runtime
        self._trial = provider.trial(problem)
        self._verify = verify
        self._against = REFERENCE
        self._math: dict[Candidate, str] = {}

    def _load(self, candidate: Candidate, code: bytes) -> None:
        if candidate not in self._math:
            self._math[candidate] = self._trial.load(candidate, code)

    def adopt(self, candidate: Candidate, code: bytes) -> bool:
        """Expect its output of all. Returns whether it passes the check against that itself."""
        self._load(candidate, code)
        self._trial.adopt(candidate)
        self._against = AGREEMENT
        return self.agrees(candidate, code)

    def agrees(self, candidate: Candidate, code: bytes) -> bool:
        self._load(candidate, code)
        return not self._trial.check(candidate).fault

    def _check(self, candidate: Candidate) -> Check:
        check = Check(workspace_bytes=0, math=self._math[candidate], against=self._against)
        if not self._verify:
            return check
        verdict = self._trial.check(candidate)
        check = replace(check, error=verdict.error, tolerance=verdict.tolerance, fault=verdict.fault)
        return replace(check, failed_check=verdict.failed_check or self._against) if verdict.fault else check

    def prepare(self, candidate: Candidate, code: bytes, cutoff: Cutoff) -> tuple[FirstLaunch, Check]:
        self._load(candidate, code)
        check = self._check(candidate)
        if check.fault:
            return FirstLaunch(), check
        return cutoff.judge(OneLaunch(self.sample(candidate, rough=True), host_ms=0.0)), check

    def check_thoroughly(self, candidate: Candidate, sets: Sequence[InputSet]) -> Check:
        started = time.monotonic()
        for count in range(1, REPEATS + 1):
            check = self._check(candidate)
            if check.fault:
                check = replace(check, fault=f"in one of {count + 1} launches, {check.fault}", failed_check="repeats")
            if check.fault or has_repeated_enough(self._runtime, count, time.monotonic() - started):
                break
        return replace(check, is_thorough=True)

    def sample(self, candidate: Candidate, rough: bool) -> float:
        return self._trial.sample(candidate, rough)

    def close(self) -> None:
        self._trial.close()
