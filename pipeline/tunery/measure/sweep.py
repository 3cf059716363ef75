"""An unchecked look at many candidates, many to a request, which picks the few that are worth a check."""

import math
from collections.abc import Callable, Iterator, Sequence

from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.hopeless import CLEAR_LOSS, Outlook
from tunery.measure.race import Screen

# The most candidates that one request launches.
BATCH = 128
# The most that a sweep lets into the race for being near the best.
MAX_ENTERING = 64
# A first launch meets cold caches, which may add this much to a short kernel.
_COLD_START_MS = 0.15
# The samples of one request are expected to take no longer than this, unless it has only one.
_REQUEST_MS = 100.0
# One that is behind is still let in as a fallback if it needs this many times less workspace than all faster ones.
_WORKSPACE_SAVING = 2


class Sweep:
    """Holds the entrants that have been launched without a check, and says which of them should get one.

    They are judged only beside a time that has passed the check, since a wrong kernel can be very fast.
    """

    def __init__(
        self,
        runner: CandidateRunner,
        screen: Screen[Entrant],
        outlook: Outlook,
        is_hopeless: Callable[[Entrant], bool],
    ) -> None:
        """`is_hopeless` says whether an entrant's first launch is reason enough to give it no other."""
        self._runner = runner
        self._screen = screen
        # Its two samples stand in for a race's first two heats, which halve the loss that is allowed.
        self._near = 1 + screen.loss / 2
        self._far = 1 + screen.loss
        self._outlook = outlook
        self._is_hopeless = is_hopeless
        self.waiting: dict[Entrant, None] = {}
        """An ordered set."""
        self._entered_count = 0

    def launch(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Give each its first launch. Returns those that must be tried one at a time, to find out why they fail."""
        were_slow = {entrant for entrant in entrants if self._outlook.was_slow(entrant.candidate)}
        launched = self._runner.launch_unchecked(entrants, were_slow)
        self.waiting.update(dict.fromkeys(launched))
        return [entrant for entrant in entrants if entrant not in self.waiting]

    def rough_ms(self, entrant: Entrant) -> float:
        return self._screen.best_ms(entrant) or entrant.first_launch.time_ms

    def take(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """They are to get their check."""
        for entrant in entrants:
            del self.waiting[entrant]
        return list(entrants)

    def take_leader(self, best_ms: float) -> list[Entrant]:
        """One that seems to beat the best, if there is one. Those that may yet prove to are sampled to find it."""
        while self.waiting:
            leader = min(self.waiting, key=self.rough_ms)
            if self.rough_ms(leader) < best_ms:
                return self.take([leader])
            unsure = list(self._next_to_sample(best_ms))
            if not unsure:
                break
            if not self._sample(unsure):
                return self.take(unsure)
        return []

    def take_contenders(self, best_ms: float) -> list[Entrant]:
        """The fastest of those that are near the best."""
        near = [entrant for entrant in self.waiting if self.rough_ms(entrant) <= self._near * best_ms]
        near.sort(key=self.rough_ms)
        entering = near[: MAX_ENTERING - self._entered_count]
        self._entered_count += len(entering)
        return self.take(entering)

    def take_fallbacks(self, entered: Sequence[Entrant], limit_ms: float) -> list[Entrant]:
        """Those within the limit that need far less workspace than all faster ones."""
        fallbacks = []
        least_bytes = math.inf
        for entrant in sorted([*entered, *self.waiting], key=self.rough_ms):
            workspace_bytes = entrant.check.workspace_bytes
            if entrant in self.waiting:
                if self.rough_ms(entrant) > limit_ms or _WORKSPACE_SAVING * workspace_bytes >= least_bytes:
                    continue
                fallbacks.append(entrant)
            least_bytes = min(least_bytes, workspace_bytes)
        return self.take(fallbacks)

    def _needs_sample(self, entrant: Entrant, best_ms: float) -> bool:
        samples_ms = self._screen.samples_ms.get(entrant, ())
        first = entrant.first_launch
        if not samples_ms:
            return first.may_be_as_fast_as(CLEAR_LOSS * best_ms + _COLD_START_MS) and not self._is_hopeless(entrant)
        # One sample is not enough to keep out an entrant that is only just behind.
        is_behind = samples_ms[0] > self._near * best_ms
        is_far_behind = min(first.time_ms, samples_ms[0]) > self._far * best_ms
        return len(samples_ms) == 1 and is_behind and not is_far_behind

    def _next_to_sample(self, best_ms: float) -> Iterator[Entrant]:
        """As many as one request should have, the fastest first."""
        expected_ms = 0.0
        for entrant in sorted(self.waiting, key=self.rough_ms):
            if self._needs_sample(entrant, best_ms):
                yield entrant
                expected_ms += self.rough_ms(entrant)
                if expected_ms > _REQUEST_MS:
                    return

    def _sample(self, entrants: Sequence[Entrant]) -> bool:
        """Returns False if any of them fails."""
        samples_ms = self._runner.sample_unchecked(entrants)
        if samples_ms is None:
            return False
        for entrant, sample_ms in zip(entrants, samples_ms, strict=True):
            self._screen.record(entrant, sample_ms)
        return True
