"""Deciding a job: racing its admitted entrants, and checking thoroughly those that may be published."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tunery.measure.admission import Admission
from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import Job, Timed
from tunery.measure.noise import why_held_up, why_noisy
from tunery.measure.race import Standing, race_in_rounds
from tunery.measure.shortlist import shortlist
from tunery.options.measuring import MeasureSettings, RaceRules
from tunery.providers import Candidate
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions

_RACE_ATTEMPTS = 2


class Decision:
    """Races until the outcome stands. A failure may have hidden a better entrant, so the others then race again."""

    def __init__(
        self,
        job: Job,
        info: ProviderInfo,
        settings: MeasureSettings,
        *,
        default: Candidate | None,
        admission: Admission,
        runner: CandidateRunner,
        failures: Failures,
        clock: JobClock,
        read_conditions: Callable[[], Conditions],
    ) -> None:
        self._job = job
        self._info = info
        self._settings = settings
        self._default = default
        self._admission = admission
        self._screen = admission.screen
        self._runner = runner
        self._failures = failures
        self._clock = clock
        self._is_quick = job.is_quick(settings)
        self._read_conditions = read_conditions
        self.conditions = Conditions()
        """The device's, at the end of the race."""
        self.noise: str | None = None
        """What disturbed the race, if anything did."""

    def decide(self) -> list[Timed]:
        """The winner, and then all others by time."""
        rules = self._settings.rules
        if self._is_quick:
            rules = replace(rules, max_heats=rules.first_heats, max_final_rounds=2 * rules.min_final_rounds)
        entrants = self._admission.settle()
        while entrants:
            if self._clock.is_out_of_time:
                rules = replace(rules, stage_ms=0)  # only the fewest rounds
            favourites = [entrant for entrant in entrants if entrant.candidate == self._default]
            needed = [entrant for entrant in entrants if entrant.candidate in self._job.also_checks]
            contenders = list(dict.fromkeys(favourites + needed + self._admission.contenders(entrants)))
            standings = self._race_undisturbed(contenders, favourites, rules)
            screened_out = [entrant for entrant in entrants if entrant not in contenders]
            finalists_are_right = self._check_shortlist(standings, screened_out)

            earlier_entrants = set(entrants)
            entrants = self._admission.settle()
            # If the best has failed, some that it kept out are now near enough to contend.
            all_contenders_raced = set(self._admission.contenders(entrants)) <= set(contenders)
            if standings and finalists_are_right and all_contenders_raced and earlier_entrants.issuperset(entrants):
                return self._ranking(standings, screened_out)
        return []

    def _race_undisturbed(
        self, contenders: Sequence[Entrant], favourites: Sequence[Entrant], rules: RaceRules
    ) -> list[Standing[Entrant]]:
        """A race that was disturbed is run once more, since most disturbances are short."""
        for _ in range(_RACE_ATTEMPTS):
            contenders = [entrant for entrant in contenders if entrant.candidate not in self._failures]
            before = Conditions() if self._is_quick else self._read_conditions()  # that takes half as long as its race
            standings = race_in_rounds(contenders, self._sample_round, favourites=favourites, rules=rules)
            self.conditions = self._read_conditions()
            self.noise = None
            if standings and not self._info.device.synthetic:
                self.noise = why_noisy(self._ranking(standings, []), before, self.conditions, self._info.method)
                self.noise = self.noise or why_held_up(standings)
            if self.noise is None or self._clock.is_out_of_time:
                break
        return standings

    def _sample_round(self, entrants: Sequence[Entrant]) -> list[float | None]:
        if self._info.sweeps:
            return self._runner.sample_all(entrants)
        return [self._runner.sample(entrant) for entrant in entrants]

    def _unchecked_shortlist(self, standings: Sequence[Standing[Entrant]], others: Sequence[Entrant]) -> list[Entrant]:
        """Those that may be published, and have not had the thorough check yet."""
        ranking = self._ranking(standings, others)
        if self._job.checks_all:
            candidates = [timed.candidate for timed in ranking]
        else:
            candidates = shortlist(ranking, self._default, 0 if self._is_quick else self._info.runners_up)
            needed = set(self._job.also_checks).difference(candidates)
            candidates += [timed.candidate for timed in ranking if timed.candidate in needed]
        raced = [standing.entrant for standing in standings]
        by_candidate = {entrant.candidate: entrant for entrant in [*raced, *others]}
        entrants = [by_candidate[candidate] for candidate in candidates]
        unchecked = [entrant for entrant in entrants if not entrant.is_checked_thoroughly]
        if self._clock.is_out_of_time and unchecked not in ([], entrants[:1]):  # only the winner is worth the delay
            self._clock.skipped_work = True
            return [entrant for entrant in entrants[:1] if entrant in unchecked]
        return unchecked

    def _check_shortlist(self, standings: Sequence[Standing[Entrant]], screened_out: Sequence[Entrant]) -> bool:
        """Check thoroughly until all of the shortlist have passed. Returns whether all finalists are still right."""
        if not standings or not self._settings.verify:
            return True
        finalists = [standing.entrant for standing in standings if standing.finalist]
        while unchecked := self._unchecked_shortlist(standings, screened_out):
            for entrant in unchecked:
                self._runner.check_thoroughly(entrant)
                if self._clock.is_out_of_time:
                    break
        return not any(entrant.candidate in self._failures for entrant in finalists)

    def _ranking(self, standings: Sequence[Standing[Entrant]], screened_out: Sequence[Entrant]) -> list[Timed]:
        """The winner, and then all others by time. Those that have failed since are left out."""
        winner, *others = (standing.entrant.timed(standing.samples_ms, standing.tied) for standing in standings)
        others += [entrant.timed(self._screen.samples_ms[entrant]) for entrant in screened_out]
        others.sort(key=lambda timed: timed.time_ms)
        return [timed for timed in (winner, *others) if timed.candidate not in self._failures]
