"""Choosing one parameter set for each perf key and solver.

Several find keys can share a perf key, and MIOpen loads the same parameters for all of them. So the best set of one
problem may have to give way to one that suits the whole group.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tunery.consumers import Race, Result
from tunery.formats.miopen.keys import find_key_op
from tunery.formats.miopen.records import ALGORITHMS, FindEntry, find_line, why_unwritable
from tunery.providers import Status

# More than MIOpen's single-precision times can lose, and far less than any noise.
_NUDGE = 1 + 2e-5
_FAULTS = (Status.WRONG_RESULT, Status.CRASH, Status.TIMEOUT, Status.ERROR, Status.COMPILE_ERROR)


class RecordEntry(NamedTuple):
    """A result, with the time that its find-db record gives it."""

    result: Result
    time_ms: float

    @property
    def solver(self) -> str:
        return self.result.candidate.solver

    @property
    def params(self) -> str:
        return self.result.candidate.params


@dataclass
class Choice:
    """What goes into the databases."""

    params: dict[str, dict[str, str]] = field(default_factory=dict)
    """By perf key and solver. Empty parameters stand for the solver's own defaults."""
    records: dict[str, list[RecordEntry]] = field(default_factory=dict)
    """By find key, the entries whose times hold under those parameters, the fastest first."""
    shared_keys: int = 0
    """How many perf keys serve several problems."""
    loss: float = 0.0
    """The share of call-weighted time that is lost against each problem's own best set."""
    unwritable: dict[str, str] = field(default_factory=dict)
    """By problem id, why its winner cannot stand in MIOpen's files. Such a problem is left out of them."""

    def find_line(self, key: str) -> str:
        entries = [
            FindEntry(entry.solver, entry.time_ms, entry.result.workspace_bytes, entry.result.candidate.algorithm)
            for entry in self.records[key]
        ]
        return find_line(key, find_key_op(key), entries)


@dataclass
class _Member:
    """One of the problems that share a perf key."""

    race: Race
    entries: list[RecordEntry]
    """Those that are still possible, the fastest first."""

    def entries_with(self, solver: str, params: str | None) -> list[RecordEntry]:
        """Those that are left if the solver loads these parameters."""
        return [entry for entry in self.entries if entry.solver != solver or entry.params == params]


class _Cost(NamedTuple):
    """What a parameter set costs a group, with the gravest concern first. All are weighted by calls."""

    lost_ms: float
    """The time of the problems that would be left without any entry."""
    total_ms: float
    """The time of the others' winners."""
    untimed_calls: float
    """The calls of the problems on which the set was never timed."""
    solver_ms: float
    """The solver's own time on the rest."""


def _why_unwritable(race: Race, result: Result) -> str | None:
    """A provider's names are its own business, but MIOpen's files have no escaping and know five algorithms."""
    candidate = result.candidate
    if not candidate.solver.strip():
        return "a solver needs a name"
    if race.find_key and candidate.algorithm not in ALGORITHMS:
        return f"the algorithm {candidate.algorithm[:60]!r} is none of {', '.join(ALGORITHMS)}"
    return why_unwritable(candidate.solver, candidate.params)


def _record_entries(race: Race) -> list[RecordEntry]:
    """MIOpen ranks by time alone. So a candidate that a tie put behind a slower one gets just more than its time."""
    writable = [result for result in race.ranked if not _why_unwritable(race, result)]
    if not race.is_measured:
        return [RecordEntry(result, result.time_ms) for result in writable]
    entries = []
    previous_ms = 0.0
    for result in writable:
        time_ms = max(result.time_ms, previous_ms * _NUDGE)
        previous_ms = float(f"{time_ms:.6g}")
        entries.append(RecordEntry(result, previous_ms))
    return entries


def _cost(members: Sequence[_Member], solver: str, params: str) -> _Cost:
    lost_ms = total_ms = untimed_calls = solver_ms = 0.0
    for member in members:
        calls = member.race.calls
        left = member.entries_with(solver, params)
        if left:
            total_ms += calls * left[0].time_ms
        elif member.entries:
            lost_ms += calls * member.entries[0].time_ms
        solver_times = [entry.time_ms for entry in left if entry.solver == solver]
        if solver_times:
            solver_ms += calls * min(solver_times)
        else:
            untimed_calls += calls
    return _Cost(lost_ms, total_ms, untimed_calls, solver_ms)


def _best_params(members: Sequence[_Member], solver: str) -> str | None:
    """The set that costs least, of those that failed on no member. None if there is none."""
    timed: set[str] = set()
    failed: set[str] = set()
    for member in members:
        timed.update(entry.params for entry in member.entries if entry.solver == solver)
        for result in member.race.results:
            if result.candidate.solver == solver and result.status in _FAULTS:
                failed.add(result.candidate.params)
    return min(sorted(timed - failed), key=lambda params: _cost(members, solver, params), default=None)


def _solvers_by_place(members: Sequence[_Member]) -> list[str]:
    """Winners choose first."""
    entries = [entry for member in members for entry in member.entries]
    entries.sort(key=lambda entry: (entry.result.place, entry.solver))
    return list(dict.fromkeys(entry.solver for entry in entries))


def _settle(races: Iterable[Race]) -> tuple[dict[str, str], list[_Member]]:
    """For one perf key: each solver's parameters, and the entries that each problem keeps under them."""
    members = [_Member(race, _record_entries(race)) for race in races]
    chosen = {}
    for solver in _solvers_by_place(members):
        params = _best_params(members, solver)
        if params is not None:
            chosen[solver] = params
        for member in members:
            member.entries = member.entries_with(solver, params)
    return chosen, members


def choose_parameters(races: Iterable[Race]) -> Choice:
    """Problems that MIOpen has no key for are passed over."""
    choice = Choice()
    groups: dict[str, dict[str, Race]] = defaultdict(dict)
    for race in sorted(races, key=lambda race: race.finished_at):
        if not race.perf_key:
            continue
        reason = _why_unwritable(race, race.ranked[0]) if race.ranked else None
        if reason:
            choice.unwritable[race.problem_id] = reason
        else:
            groups[race.perf_key][race.find_key or race.problem_id] = race  # of two with one find key, the later

    ideal_ms = achieved_ms = 0.0
    for perf_key, group in sorted(groups.items()):
        chosen, members = _settle(group.values())
        if chosen:
            choice.params[perf_key] = chosen
        if len(members) > 1:
            choice.shared_keys += 1
        for member in members:
            if not member.entries:
                continue
            race = member.race
            ideal_ms += race.calls * race.ranked[0].time_ms
            achieved_ms += race.calls * member.entries[0].result.time_ms
            if race.find_key:
                choice.records[race.find_key] = member.entries
    if ideal_ms:
        choice.loss = achieved_ms / ideal_ms - 1
    return choice


def add_predicted(choice: Choice, races: Sequence[Race]) -> None:
    """They get find-db records alone. A perf key may be shared, and predicted parameters may be invalid."""
    for race in races:
        if race.find_key and (entries := _record_entries(race)):
            choice.records.setdefault(race.find_key, entries)
