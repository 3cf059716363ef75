"""Choosing one solution for all the problems that a library files under one key."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Generic, TypeVar

from tunery.consumers import Draft, Notation, Race, Result
from tunery.consumers.sharing import best_for_all, default_of
from tunery.problems.gemm.call import Gemm
from tunery.problems.gemm.problems import gemm_of
from tunery.providers import Candidate, Status

KeyT = TypeVar("KeyT")


@dataclass(frozen=True)
class Choice(Generic[KeyT]):
    """What the measured problems of one key get."""

    key: KeyT
    call: Gemm
    """The first problem's."""
    races: Sequence[Race]
    candidate: Candidate | None
    """None leaves each problem to its default."""

    @property
    def results(self) -> list[Result]:
        """What then runs on each problem, as far as that may be published."""
        chosen = []
        for race in self.races:
            candidate = self.candidate or default_of(race)
            chosen += [result for result in race.ranked if result.candidate == candidate]
        return chosen

    @property
    def out_of_reach(self) -> Iterator[Result]:
        chosen = self.results
        for race in self.races:
            yield from takewhile(lambda result: result not in chosen, race.ranked)

    @property
    def is_default(self) -> bool:
        return all(result.is_default for result in self.results)

    def overrules(self, params: str) -> bool:
        """Whether an imported row with these parameters must go: measuring has decided the key, or found it wrong."""
        if any(race.ranked for race in self.races):
            return True
        failed = [result for race in self.races for result in race.results if result.status is Status.WRONG_RESULT]
        return any(result.candidate.params == params for result in failed)


def choices(
    draft: Draft, notation: Notation, key_of: Callable[[Gemm], KeyT | None], can_name: Callable[[Candidate], bool]
) -> list[Choice[KeyT]]:
    """One for each key of the measured races, in the order of the keys.

    A key gets no candidate while the store has a problem with it that was not raced on this device and build.
    """
    measured = [race for race in draft.races if race.is_measured]
    raced_ids = {race.problem_id for race in measured}
    sharers = draft.sharers(notation.name)
    groups: dict[KeyT, list[Race]] = defaultdict(list)
    calls: dict[KeyT, Gemm] = {}
    for race in measured:
        call = gemm_of(race.problem)
        key = key_of(call) if call else None
        if call and key is not None:
            groups[key].append(race)
            calls.setdefault(key, call)
    found = []
    for key in sorted(groups, key=str):
        races = groups[key]
        all_raced = all(raced_ids.issuperset(sharers.get(notation.write(race.problem) or "", ())) for race in races)
        found.append(Choice(key, calls[key], races, best_for_all(races, can_name) if all_raced else None))
    return found


def predicted_choices(
    draft: Draft, key_of: Callable[[Gemm], KeyT | None], can_name: Callable[[Candidate], bool], taken: Collection[KeyT]
) -> list[Choice[KeyT]]:
    """For keys that are not taken, and that one predicted problem has alone.

    A solution that does not apply would fail in the application, so a worker must have confirmed it.
    """
    groups: dict[KeyT, list[tuple[Gemm, Race]]] = defaultdict(list)
    for race in draft.predicted:
        call = gemm_of(race.problem)
        key = key_of(call) if call else None
        if call and key is not None and key not in taken:
            groups[key].append((call, race))
    found = []
    for key in sorted(groups, key=str):
        (call, race), *others = groups[key]
        if race.is_confirmed and not others and can_name(race.ranked[0].candidate):
            found.append(Choice(key, call, [race], race.ranked[0].candidate))
    return found
