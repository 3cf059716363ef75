"""Making one result of a job that several devices have shared."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tunery.measure.jobs import Failed, Job, JobKey, RaceResult, Timed
from tunery.providers import Candidate
from tunery.runtime.machine import Machine

# Cards of one model differ by a few percent, so whoever is this close to the best of a part runs in the final.
_FINALIST_LOSS = 0.10


class Split:
    """The parts of one job, and their results.

    Times from different cards must not decide a winner. So when all parts are in, the leaders of each meet in a final
    on one device.
    """

    def __init__(self, whole: Job) -> None:
        self._whole = whole
        self._awaited = 1
        """How many results are still to come. The first is that of the device which began the whole job."""
        self._known_parts: set[JobKey] = set()
        self._part_results: list[RaceResult] = []
        self._final_results: list[RaceResult] = []
        self._sent_to_final: set[Candidate] = set()

    def adopt(self, parts: Iterable[Job]) -> list[Job]:
        """Await the results of these parts, and return those that are new.

        Each part is announced twice: when it is given away, and in the result of the device that gave it.
        """
        new_parts = [part for part in parts if part.key not in self._known_parts]
        self._known_parts.update(part.key for part in new_parts)
        self._awaited += len(new_parts)
        return new_parts

    def add_result(self, job: Job, result: RaceResult) -> list[Job]:
        """Take the result of a part or a final, and return the jobs that must now be queued."""
        self._awaited -= 1
        if job.is_final:
            self._final_results.append(result)
        else:
            self._part_results.append(result)
        new_parts = self.adopt(result.given_away)
        if self._awaited != 0:
            return new_parts

        # A finalist that has failed makes room for others, and then there is another final.
        finalists = self._finalists()
        if self._sent_to_final.issuperset(finalists):
            return []
        self._sent_to_final.update(finalists)
        self._awaited += 1
        return [replace(self._whole, candidates=finalists, solvers=(), is_final=True)]

    @property
    def is_decided(self) -> bool:
        """Whether all parts and finals are in, so that `merged` can be called."""
        return self._awaited == 0

    def merged(self) -> RaceResult:
        """The result of the whole job."""
        results = self._part_results + self._final_results
        last = results[-1]
        seconds: dict[str, float] = defaultdict(float)
        for result in results:
            for phase, phase_s in result.seconds.items():
                seconds[phase] += phase_s
        return RaceResult(
            timed=self._ranking(last, earlier=results[:-1]),
            failed=tuple(self._failures().values()),
            default=last.default,
            complete=all(result.complete for result in results),
            seconds=dict(seconds),
            conditions=last.conditions,
            noise=last.noise,
            machine=last.machine,
            elsewhere=self._origins(),
        )

    def so_far(self) -> RaceResult | None:
        """An incomplete result, for when there is no time for a final. It has the times of one part only."""
        if not self._part_results:
            return None
        with_times = [result for result in self._part_results if result.timed]
        part = with_times[0] if with_times else self._part_results[0]
        return replace(
            part,
            timed=tuple(self._never_failed(part.timed)),
            failed=tuple(self._failures().values()),
            complete=False,
            given_away=(),
            elsewhere=self._machines_of_failures(),
        )

    def _machines_of_failures(self) -> dict[Candidate, Machine]:
        results = self._part_results + self._final_results
        return {failed.candidate: result.machine for result in results for failed in result.failed}

    def _origins(self) -> dict[Candidate, Machine]:
        """Where each candidate has failed, or else was last timed."""
        results = self._part_results + self._final_results
        timed_on = {timed.candidate: result.machine for result in results for timed in result.timed}
        return timed_on | self._machines_of_failures()

    def _failures(self) -> dict[Candidate, Failed]:
        failures = {}
        for result in self._part_results + self._final_results:
            for failed in result.failed:
                failures[failed.candidate] = failed
        return failures

    def _never_failed(self, times: Iterable[Timed]) -> list[Timed]:
        """A candidate that has failed on any device loses its times on all."""
        failures = self._failures()
        return [timed for timed in times if timed.candidate not in failures]

    def _finalists(self) -> tuple[Candidate, ...]:
        finalists: set[Candidate] = set()
        for part in self._part_results:
            times = self._never_failed(part.timed)
            best_ms = min((timed.time_ms for timed in times), default=0)
            limit_ms = (1 + _FINALIST_LOSS) * best_ms
            finalists.update(timed.candidate for timed in times if timed.time_ms <= limit_ms)
        return tuple(sorted(finalists))

    def _ranking(self, last: RaceResult, earlier: Iterable[RaceResult]) -> tuple[Timed, ...]:
        """The last race's winner, and then every other candidate by its latest time."""
        in_last_race = self._never_failed(last.timed)
        if not in_last_race:
            return ()
        winner, *others = in_last_race

        only_earlier: dict[Candidate, Timed] = {}
        for result in earlier:
            for timed in result.timed:
                only_earlier[timed.candidate] = replace(timed, tied=False)  # its tie was with another winner
        for timed in last.timed:
            only_earlier.pop(timed.candidate, None)

        others += self._never_failed(only_earlier.values())
        others.sort(key=lambda timed: timed.time_ms)
        return (winner, *others)
