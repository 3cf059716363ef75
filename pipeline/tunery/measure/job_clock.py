"""A job's time: its deadline, waits that end with it, and where the time went."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Literal

from tunery.measure.agent import Agent
from tunery.measure.child import Arguments, Child, Reply
from tunery.providers import CandidateError, Status

# What is under way when the budget ends gets this much longer, so that the race so far can be decided.
_GRACE_S = 5.0

Phase = Literal["listing", "search", "choosing", "reference", "data", "compiling", "checking", "timing"]


class JobClock:
    """Holds one job to its budget. A step that the budget cuts short is skipped, and is never blamed as a timeout."""

    def __init__(self, timeout_s: float) -> None:
        """`timeout_s` is the limit for one request to a child, with or without a budget."""
        self._timeout_s = timeout_s
        self.deadline = math.inf
        """When the budget ends, on the monotonic clock."""
        self.share_deadline = math.inf
        """When this job has used its fair share of the budget, on the same clock."""
        self.seconds: dict[str, float] = defaultdict(float)
        """Wall time by phase."""
        self.skipped_work = False
        """Whether something was left out for lack of time."""

    def set_budget(self, started: float, budget_s: float | None, share_s: float | None) -> None:
        """Both times count from `started`, on the monotonic clock. None is no limit."""
        self.deadline = math.inf if budget_s is None else started + budget_s
        self.share_deadline = math.inf if share_s is None else started + share_s

    @property
    def left_s(self) -> float:
        """Negative after the deadline."""
        return self.deadline - time.monotonic()

    @property
    def is_out_of_time(self) -> bool:
        return self.left_s <= 0

    @contextmanager
    def phase(self, name: Phase) -> Iterator[None]:
        """Add the block's wall time to a phase, without the time of phases within it."""
        start = time.monotonic()
        counted_s = sum(self.seconds.values())
        try:
            yield
        finally:
            within_s = sum(self.seconds.values()) - counted_s
            self.seconds[name] += time.monotonic() - start - within_s

    def cut_short(self) -> CandidateError:
        """Note that a step is skipped for lack of time, and return the failure for its row."""
        self.skipped_work = True
        return CandidateError(Status.SKIPPED, "the budget ran out")

    def wait(self, phase: Phase, work: Future[Reply]) -> Reply:
        """The result of background work, if it comes in time."""
        timeout_s = None if self.deadline == math.inf else self.left_s + _GRACE_S
        try:
            with self.phase(phase):
                return work.result(timeout_s)
        except TimeoutError:
            raise self.cut_short() from None

    def ask(
        self,
        child: Child,
        method: Callable[[Agent, *Arguments], Reply],
        *arguments: *Arguments,
        extra_s: float = 0.0,
    ) -> Reply:
        """`Child.ask`, within the limit for one request plus `extra_s`, and within the budget."""
        request_limit_s = self._timeout_s + extra_s
        budget_limit_s = max(0, self.left_s) + _GRACE_S
        try:
            return child.ask(method, *arguments, timeout_s=min(request_limit_s, budget_limit_s))
        except CandidateError as error:
            if error.status is Status.TIMEOUT and budget_limit_s < request_limit_s:
                raise self.cut_short() from None
            raise
