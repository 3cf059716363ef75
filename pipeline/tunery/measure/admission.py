"""Which of a job's entrants get into its race: those that run, are right, and are not hopeless."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.device_buffers import Sample
from tunery.measure.failures import Failures
from tunery.measure.hopeless import CLEAR_LOSS, HOPELESS, NO_CUTOFF, Cutoff, Outlook, Precedent
from tunery.measure.jobs import SLOW, SLOW_BEFORE, SLOW_NEIGHBOURS, Job, Timed
from tunery.measure.race import Screen
from tunery.measure.reserves import Reserves
from tunery.measure.sweep import BATCH, Sweep
from tunery.options.measuring import MeasureSettings
from tunery.providers import Candidate, CandidateError, Status
from tunery.providers.info import ProviderInfo

# With more entrants than this, only those near the best of the screen run in the heats.
SCREEN_ABOVE = 32
# A solver speaks for its other candidates only if it is this many times beyond hopeless.
_SURELY_HOPELESS = 5

BeforeLaunching = Callable[[Sequence[Entrant]], None]
"""Gets entrants whose compiling has begun late. It may raise Postponed, and they then stay set aside."""


def may_skip(job: Job, info: ProviderInfo, settings: MeasureSettings) -> bool:
    """Solvers that the user has named are all timed, as are a final's candidates. Synthetic times judge nothing."""
    return not (settings.exhaustive or settings.solvers or job.is_final or info.device.synthetic)


def is_screened(job: Job, settings: MeasureSettings, entrants: Sequence[Entrant]) -> bool:
    return len(entrants) > SCREEN_ABOVE or job.is_quick(settings)


class Admission:
    """Launches entrants, takes their first samples, and sets the hopeless aside.

    An entrant is hopeless only beside the best so far, and the best may yet fail its thorough check. So nothing that
    is set aside is given up until `record_skips`.
    """

    def __init__(
        self,
        job: Job,
        info: ProviderInfo,
        settings: MeasureSettings,
        *,
        runner: CandidateRunner,
        failures: Failures,
        default: Candidate | None,
        entrants: Sequence[Entrant],
    ) -> None:
        self._runner = runner
        self._failures = failures
        self._default = default
        self._known_wrong = job.known_wrong
        self._first_heats = settings.rules.first_heats
        self._skips = may_skip(job, info, settings)
        self._outlook = job.outlook if self._skips else Outlook()
        screens = is_screened(job, settings, entrants)
        self._takes_samples = job.is_timed and (screens or self._skips)
        self._screen_loss = settings.rules.screen_loss if screens else CLEAR_LOSS - 1
        self.screen = Screen(partial(runner.sample, rough=True), self._screen_loss)

        self._best_ms = math.inf
        self._entered: list[Entrant] = []
        """They have passed the quick check, and have their first samples."""
        self._launched_once: list[Entrant] = []
        """They were hopeless at their first launch."""
        self._unlaunched: dict[Entrant, Precedent] = {}
        """They were hopeless on like problems."""
        self._by_solver: dict[str, list[Entrant]] = defaultdict(list)
        for entrant in entrants:
            self._by_solver[entrant.candidate.solver].append(entrant)
        self._also_checks = job.also_checks
        self._sweep = Sweep(runner, self.screen, self._outlook, self._is_hopeless_at_first)
        self._reserves = Reserves(entrants)

    def skips_unseen(self, entrant: Entrant) -> bool:
        """Set the entrant aside if like problems say so. Returns whether they do."""
        precedent = self._outlook.reason_to_skip(entrant.candidate)
        if precedent is None or entrant.candidate == self._default:
            return False
        entrant.cancel_compiling()
        self._unlaunched[entrant] = precedent
        return True

    def hold_back(self, entrants: Iterable[Entrant]) -> None:
        """`settle` sweeps those that are neighbours of the fastest."""
        self._reserves.waiting.update(dict.fromkeys(entrants))

    def launch(self, entrant: Entrant) -> bool:
        """Give an entrant its first launch, which is checked unless it is hopeless. Returns False if it fails."""
        cutoff = NO_CUTOFF
        if self._skips and entrant.candidate != self._default:
            cutoff = Cutoff(self._limit_ms, was_slow_before=self._outlook.was_slow(entrant.candidate))
        return self._admit(entrant, cutoff)

    def sweep(self, entrants: Sequence[Entrant]) -> None:
        """Time them roughly, and check only those that take the lead. `settle` brings in others."""
        for start in range(0, len(entrants), BATCH):
            batch = entrants[start : start + BATCH]
            self.enter([entrant for entrant in self._sweep.launch(batch) if self.launch(entrant)])
            while leaders := self._sweep.take_leader(self._best_ms):
                self._enter_all(leaders)

    def enter(self, launched: Iterable[Entrant]) -> None:
        """Sample those that are not hopeless. The likely winners go first, since the others are judged beside them."""
        for entrant in sorted(launched, key=lambda entrant: entrant.first_launch.time_ms):
            if self._is_hopeless_at_first(entrant):
                self._launched_once.append(entrant)
            else:
                self._enter(entrant)

    def rough_ms(self, entrant: Entrant) -> float | None:
        """The time of an entrant that has been launched. None if it has failed."""
        if entrant.candidate in self._failures:
            return None
        return self.screen.best_ms(entrant) or entrant.first_launch.time_ms

    @property
    def has_entrants(self) -> bool:
        return bool(self._entered)

    def settle(self, before_launching: BeforeLaunching = lambda entrants: None) -> list[Entrant]:
        """The entrants of the race. After a failure it is called again, and may then bring in others."""
        while self._bring_in_others(before_launching):
            pass
        fallback = self._fallback()
        wanted = []
        for entrant in self._entered:
            is_hopeless = self._takes_samples and entrant.least_ms > self._limit_ms
            if not is_hopeless or entrant is fallback or entrant.candidate == self._default:
                wanted.append(entrant)
        return wanted

    def contenders(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Those that are near the best, or might be if they had not been held up."""
        near = set(self.screen.contenders(entrants))
        limit_ms = (1 + self._screen_loss) * self._best_ms
        return [
            entrant for entrant in entrants if entrant in near or entrant.was_held_up or entrant.least_ms <= limit_ms
        ]

    def record_skips(self, ranking: Sequence[Timed]) -> None:
        """Give a row to each entrant that has neither failed nor been ranked."""
        ranked = {timed.candidate for timed in ranking}
        for entrant in [*self._entered, *self._launched_once, *self._sweep.waiting]:
            time_ms = self.rough_ms(entrant)
            if time_ms is not None and entrant.candidate not in ranked:
                message = f"hopeless: it took {time_ms / self._best_ms:.0f} times as long as the best"
                if entrant in self._sweep.waiting and time_ms <= self._limit_ms:
                    message = f"in the sweep it took {time_ms / self._best_ms:.2f} times as long as the best"
                self._failures.add_hopeless(entrant.candidate, SLOW, message, time_ms, entrant.check.workspace_bytes)
        for entrant, precedent in self._unlaunched.items():
            self._failures.add_hopeless(entrant.candidate, SLOW_BEFORE, precedent.message)
        for entrant in self._reserves.waiting:
            self._failures.add_hopeless(entrant.candidate, SLOW_NEIGHBOURS, "none like it was among the fastest")

    @property
    def _limit_ms(self) -> float:
        return HOPELESS * self._best_ms if self._skips else math.inf

    def _is_hopeless_at_first(self, entrant: Entrant) -> bool:
        """A slow call may be loading code. But not if others of its solver have proved about as slow in every call."""
        if entrant.candidate == self._default or entrant.candidate in self._also_checks:
            return False
        first = entrant.first_launch
        if first.least_ms > self._limit_ms:
            return True
        surely_ms = _SURELY_HOPELESS * self._limit_ms
        if 2 * first.time_ms <= surely_ms:
            return False
        solvers_ms = min(other.least_ms for other in self._by_solver[entrant.candidate.solver])
        return surely_ms < solvers_ms < 2 * first.time_ms

    def _admit(self, entrant: Entrant, cutoff: Cutoff) -> bool:
        if not self._runner.admit(entrant, cutoff, even_if_late=entrant.candidate == self._default):
            return False
        if entrant.candidate in self._known_wrong:
            self._failures.add(entrant.candidate, CandidateError(Status.SKIPPED, "an earlier race found it wrong"))
            return False
        return True

    def _enter(self, entrant: Entrant) -> None:
        if entrant.check.is_cut_off and not self._admit(entrant, NO_CUTOFF):
            return
        if self._takes_samples:
            if entrant not in self.screen.samples_ms and not self._sample(entrant):
                return
            self._best_ms = min(self._best_ms, *self.screen.samples_ms[entrant])
        self._entered.append(entrant)

    def _enter_all(self, entrants: Iterable[Entrant]) -> None:
        for entrant in entrants:
            self._enter(entrant)

    def _sample(self, entrant: Entrant) -> bool:
        """The further its first launch was behind, the fewer samples it takes. Returns False if it fails."""
        first = entrant.first_launch
        far_behind = CLEAR_LOSS if self._skips else HOPELESS
        if first.steady_ms == first.time_ms and first.least_ms > far_behind * self._best_ms:
            self.screen.record(entrant, first.time_ms)
            entrant.best_sample = Sample(first.time_ms, held_up_ms=0.0)
            return True
        for _ in range(max(1, self._first_heats)):
            if not self.screen.add(entrant):
                return False
            # A first launch is cold, so it must be twice as far behind as would keep the entrant out of the heats.
            is_behind = entrant.least_ms > (1 + self._screen_loss) * self._best_ms
            was_behind = not first.may_be_as_fast_as((1 + 2 * self._screen_loss) * self._best_ms)
            is_hopeless = min(first.time_ms, entrant.least_ms) > HOPELESS * self._best_ms
            if is_hopeless or (self._skips and is_behind and was_behind):
                break
        return True

    def _bring_in_others(self, before_launching: BeforeLaunching) -> bool:
        """Try some that were set aside, if there is a reason to. Returns whether there was."""
        self._entered = [entrant for entrant in self._entered if entrant.candidate not in self._failures]
        self._best_ms = min(filter(None, map(self.screen.best_ms, self._entered)), default=math.inf)

        hopeful = [entrant for entrant in self._launched_once if not self._is_hopeless_at_first(entrant)]
        if hopeful:
            leaving = set(hopeful)
            self._launched_once = [entrant for entrant in self._launched_once if entrant not in leaving]
            self.enter(hopeful)
            return True

        swept = self._sweep.take_leader(self._best_ms)
        if swept:
            self._enter_all(swept)
            return True

        neighbours = self._reserves.take_neighbours([*self._entered, *self._sweep.waiting], self._sweep.rough_ms)
        if neighbours:
            self.sweep(neighbours)
            return True

        swept = self._sweep.take_contenders(self._best_ms) or self._sweep.take_fallbacks(self._entered, self._limit_ms)
        if swept:
            self._enter_all(swept)
            return True

        leaders = self._leading_solvers()
        unlike = [entrant for entrant, past in self._unlaunched.items() if not past.holds(self._best_ms, leaders)]
        if unlike:
            self._launch_after_all(unlike, before_launching)
            return True

        fallback = self._fallback()
        if fallback in self._unlaunched:
            self._launch_after_all([fallback], before_launching)
            return True
        if fallback in self._launched_once:
            self._launched_once.remove(fallback)
            self._enter(fallback)
            return True
        if fallback in self._sweep.waiting:
            self._enter_all(self._sweep.take([fallback]))
            return True
        return False

    def _leading_solvers(self) -> set[str]:
        limit_ms = CLEAR_LOSS * self._best_ms
        near = [entrant for entrant in self._entered if (self.screen.best_ms(entrant) or 0) <= limit_ms]
        return {entrant.candidate.solver for entrant in near}

    def _launch_after_all(self, entrants: Sequence[Entrant], before_launching: BeforeLaunching) -> None:
        for entrant in entrants:
            self._runner.start_compiling(entrant)
        before_launching(entrants)
        for entrant in entrants:
            del self._unlaunched[entrant]
        self.enter([entrant for entrant in entrants if self.launch(entrant)])

    def _fallback(self) -> Entrant | None:
        """The fastest that needs no workspace, as far as is known. A library takes it when memory is short."""
        times_ms = {}
        for entrant in [*self._entered, *self._launched_once, *self._sweep.waiting]:
            if entrant.check.workspace_bytes == 0:
                times_ms[entrant] = self.rough_ms(entrant) or 0.0
        for entrant, precedent in self._unlaunched.items():
            if not precedent.needs_workspace:
                times_ms[entrant] = precedent.expected_ms
        return min(times_ms, key=times_ms.__getitem__, default=None)
