"""When a candidate is too slow to be worth launching again: by its first launch, or by what like problems showed."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tunery.providers import Candidate
from tunery.runtime import OneLaunch

# A candidate that takes more than this many times as long as the best is hopeless.
HOPELESS = 20.0
# One that takes this many times as long cannot win, whatever the noise, but may be a useful runner-up.
CLEAR_LOSS = 3.0
# A time that is carried over from another problem is rough, so it need be only this far behind the best.
_MIN_EXPECTED_SLOWDOWN = 10.0
# A first launch may load or compile code, for up to this long.
_MAX_ONE_OFF_MS = 5000.0
# Any one launch may be held up for this long, by cold caches or by another process's turn on the device.
_MAX_DELAY_MS = 5.0
# Timing a single launch adds up to this much.
_CLOCK_OVERHEAD_MS = 0.02


class FirstLaunch(NamedTuple):
    """What a candidate's first launch says of its speed."""

    time_ms: float = 0.0
    steady_ms: float = 0.0
    """That time without all that may have been a one-off cost."""

    @property
    def least_ms(self) -> float:
        """No later launch will be faster than this."""
        return self.steady_ms - _MAX_DELAY_MS

    def may_be_as_fast_as(self, time_ms: float) -> bool:
        """Whether it would be that fast without its one-off costs, if nothing held it up."""
        return self.steady_ms - _CLOCK_OVERHEAD_MS <= time_ms


class Cutoff(NamedTuple):
    """By which a first launch is judged hopeless, so that its output is not checked."""

    limit_ms: float
    was_slow_before: bool = False
    """It was hopeless on a like problem, so loading code does not explain a slow launch."""

    def judge(self, launch: OneLaunch) -> FirstLaunch:
        one_off_ms = 0.0 if self.was_slow_before else min(launch.host_ms, _MAX_ONE_OFF_MS)
        return FirstLaunch(launch.time_ms, steady_ms=launch.time_ms - one_off_ms)


NO_CUTOFF = Cutoff(limit_ms=math.inf)


class Family(NamedTuple):
    """One solver with one set of parameters, or with any."""

    solver: str
    params: str | None = None


class Precedent(NamedTuple):
    """A like problem on which a family was hopeless."""

    problem_id: str
    slowdown: float
    """How many times as long as the winner its fastest member took. Infinite if they all ran out of time."""
    winner: str
    """The winner's solver."""
    expected_ms: float
    """Its time there, scaled by how much more work the present problem is."""
    needs_workspace: bool
    is_near: bool
    """The problem is so much like this one, for that slowdown, that the family can be skipped."""

    def holds(self, best_ms: float, leading_solvers: Container[str]) -> bool:
        """Only if what won there does well here too, and the best here is not slow for its work."""
        return self.winner in leading_solvers and self.expected_ms > _MIN_EXPECTED_SLOWDOWN * best_ms

    @property
    def message(self) -> str:
        what = "ran out of time" if self.slowdown == math.inf else f"took {self.slowdown:.0f} times as long as the best"
        return f"hopeless: it {what} on the like problem {self.problem_id}"


@dataclass(frozen=True)
class Outlook:
    """The families that were hopeless on all those problems like a job's on which they were launched."""

    precedents: Mapping[Family, Precedent] = field(default_factory=dict)

    def _precedents_of(self, candidate: Candidate) -> list[Precedent]:
        families = Family(candidate.solver, candidate.params), Family(candidate.solver)
        return [self.precedents[family] for family in families if family in self.precedents]

    def was_slow(self, candidate: Candidate) -> bool:
        """Whether this very candidate was timed, and was hopeless."""
        precedent = self.precedents.get(Family(candidate.solver, candidate.params))
        return precedent is not None and precedent.slowdown < math.inf

    def reason_to_skip(self, candidate: Candidate) -> Precedent | None:
        return next((precedent for precedent in self._precedents_of(candidate) if precedent.is_near), None)
