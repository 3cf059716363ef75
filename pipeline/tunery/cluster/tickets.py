"""One problem on its way through the queue. If it is split, its parts' leaders meet in a final on one device."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from tunery.measure.jobs import Failed, Job, RaceResult, Timed
from tunery.providers import Candidate, Status
from tunery.providers.info import ProviderInfo

# Equal cards differ by a few percent, so whoever is this close to the best of a part runs in the final.
_FINALIST_LOSS = 0.10


class Tally(NamedTuple):
    """What a run's summary counts of a race."""

    complete: bool
    statuses: Counter[str]

    @classmethod
    def of(cls, result: RaceResult) -> "Tally":
        statuses = Counter(outcome.status.value for outcome in result.failed)
        return cls(result.complete, statuses + Counter({Status.OK.value: len(result.timed)}))


@dataclass(eq=False, slots=True)
class Ticket:
    profile: ProviderInfo
    job: Job
    attempts: int = 0
    """How often a machine has lost it or spoilt it."""
    void: bool = False
    """It was given up or begun again, so what is still out for it is ignored."""
    finished_at: datetime | None = None
    tally: Tally | None = None
    split: "Split | None" = None


class Task(NamedTuple):
    """What one device does: a whole problem, a part of one, or its final."""

    ticket: Ticket
    job: Job


@dataclass
class Split:
    whole: Job
    _out: int = 1
    _known: set[object] = field(default_factory=set)
    _parts: list[RaceResult] = field(default_factory=list)
    _finals: list[RaceResult] = field(default_factory=list)
    _entered: set[Candidate] = field(default_factory=set)

    def adopt(self, parts: Iterable[Job]) -> list[Job]:
        """The new ones. A part is announced twice: when it is given away, and in its giver's result."""
        new = [part for part in parts if part.key not in self._known]
        self._known.update(part.key for part in new)
        self._out += len(new)
        return new

    def take(self, job: Job, result: RaceResult) -> list[Job] | RaceResult:
        """The jobs that follow from a result; or, after the last, the result of the whole."""
        self._out -= 1
        (self._finals if job.is_final else self._parts).append(result)
        if (new := self.adopt(result.given_away)) or self._out:
            return new
        finalists = self._finalists()
        if self._entered.issuperset(finalists):  # a finalist that fails makes room for others
            return self._merged()
        self._entered.update(finalists)
        self._out += 1
        return [replace(self.whole, candidates=finalists, solvers=(), is_final=True)]

    def so_far(self) -> RaceResult | None:
        """When there is no time for a final: one part's race, since times from several cards are not ranked."""
        if not self._parts:
            return None
        part, failed = min(self._parts, key=lambda part: not part.timed), self._failed()
        timed = tuple(outcome for outcome in part.timed if outcome.candidate not in failed)
        return replace(part, timed=timed, failed=tuple(failed.values()), complete=False, given_away=())

    def _failed(self) -> dict[Candidate, Failed]:
        return {outcome.candidate: outcome for result in self._parts + self._finals for outcome in result.failed}

    def _finalists(self) -> tuple[Candidate, ...]:
        failed, finalists = self._failed(), set()
        for part in self._parts:
            sound = {outcome.candidate: outcome.time_ms for outcome in part.timed if outcome.candidate not in failed}
            limit_ms = (1 + _FINALIST_LOSS) * min(sound.values(), default=0)
            finalists |= {candidate for candidate, time_ms in sound.items() if time_ms <= limit_ms}
        return tuple(sorted(finalists))

    def _merged(self) -> RaceResult:
        results, failed = self._parts + self._finals, self._failed()
        last = results[-1]
        earlier: dict[Candidate, Timed] = {o.candidate: o for result in results[:-1] for o in result.timed}
        for outcome in last.timed:
            earlier.pop(outcome.candidate, None)
        rest = sorted((replace(outcome, tied=False) for outcome in earlier.values()), key=lambda o: o.time_ms)
        ranked = [outcome for outcome in last.timed if outcome.candidate not in failed]
        others = sorted([*ranked[1:], *(o for o in rest if o.candidate not in failed)], key=lambda o: o.time_ms)
        seconds: Counter[str] = Counter()
        for result in results:
            seconds.update(result.seconds)
        return RaceResult(
            (*ranked[:1], *others) if ranked else (),
            tuple(failed.values()),
            last.default,
            all(result.complete for result in results),
            dict(seconds),
            last.conditions,
        )
