"""What an upgrade has made stale: the races of earlier builds, and how their winners have done on the new one."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import duckdb

from tunery.consumers import Race
from tunery.consumers.registry import find_key
from tunery.inputs.workload import Entry, Identity
from tunery.measure.jobs import Timed
from tunery.measure.shortlist import shortlist
from tunery.options.publishing import PublishOptions
from tunery.problems.conv import TF32
from tunery.problems.describe import describe
from tunery.providers import Candidate, ProviderInfo, Status
from tunery.publishing.selection import selected
from tunery.store.chosen_builds import choose_builds
from tunery.store.deciding import MEASURED_ROWS
from tunery.store.schema import MEASURED
from tunery.store.store import Store, reading, records
from tunery.tuning.planning import CARRIED, filed_key
from tunery.tuning.shared_candidates import shared_choices

# How an old winner has done on the new build.
KEPT = "kept"
SLOWED = "slowed"
FAILED = "failed"
GONE = "gone"
# It has not been timed on its own: its turn has not come, or the problem had a full race first.
UNTIMED = "untimed"
# The old build had no winner.
UNSOLVED = "unsolved"

# All that some release could hold.
ANY_RELEASE = PublishOptions(allow_unverified=True, replace_rejected_defaults=True)
_BUILDS = f"""
    SELECT build, min(recorded_at) AS first_seen FROM stored_builds
    SEMI JOIN (SELECT DISTINCT device, provider, build, method FROM stored_results)
        USING (device, provider, build, method)
    WHERE (device, provider, method, source) = (?, ?, ?, '{MEASURED}') GROUP BY ALL ORDER BY first_seen DESC"""
_CARRIED_ROWS = f"""
    SELECT problem_id, find_key, engine, solver, params, status, time_ms, list_min(samples_ms) AS least_ms
    FROM stored_results
    WHERE (device, provider, build, method) = ($device, $provider, $build, $method)
        AND complete AND starts_with(scope, '{CARRIED}')
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id, find_key) ORDER BY place"""
_NEW_WINNERS = f"""
    SELECT problem_id, find_key, solver, params, time_ms, status,
        complete AND (scope = $scope OR NOT is_narrowed(scope)) AS is_full
    FROM ({MEASURED_ROWS}) WHERE place = 1"""

_Row = Mapping[str, Any]


class Stale(NamedTuple):
    """A problem with its race on an earlier build."""

    entry: Entry
    """With the key that the new build looks up."""
    build: str
    race: Race
    needed: tuple[Candidate, ...]
    """The old winner, and any candidate that a library loads for it and other problems together."""

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """Those that are carried over: the needed ones, and the fallbacks for a small workspace."""
        ranking = [Timed(one.candidate, (one.time_ms,), one.workspace_bytes) for one in self.race.ranked]
        return tuple(dict.fromkeys([*self.needed, *shortlist(ranking, default=None, runners_up=0)]))

    @property
    def spent_ms(self) -> float:
        return self.race.calls * self.race.ranked[0].time_ms if self.race.ranked else 0.0

    @property
    def worth_ms(self) -> float | None:
        """What its winner saved over the default, in all calls."""
        default = self.race.default
        if not self.race.ranked or default is None or default.status is not Status.OK:
            return None
        return max(0.0, self.race.calls * default.time_ms - self.spent_ms)


@dataclass(frozen=True, kw_only=True)
class Upgraded:
    """One problem on the old build and on the new."""

    device: str
    provider: str
    problem_id: str
    find_key: str | None
    shape: str
    calls: int
    worth_ms: float | None
    """What the old winner saved over the old default, in all calls."""
    old_build: str
    old_solver: str | None
    old_params: str | None
    old_ms: float | None
    verdict: str
    """On the old winner: `kept`, `slowed`, `failed`, `gone`, `untimed`, or `unsolved` if there was none."""
    carried_ms: float | None
    """The old winner's time on the new build."""
    searched: bool
    """The new build has had a full race."""
    new_build: str
    new_solver: str | None
    new_params: str | None
    new_ms: float | None
    speedup: float | None
    """`old_ms` over `new_ms`. None if the times are synthetic."""

    @property
    def needs_search(self) -> bool:
        return self.verdict in (SLOWED, FAILED, GONE) and not self.searched


def earlier_builds(store: Store, info: ProviderInfo, named: Sequence[str]) -> list[str]:
    """Those that the store saw before this one, the latest first. Or else the others that are `named`."""
    with reading(store.path) as db:
        rows = db.execute(_BUILDS, [info.device.name, info.provider, info.method]).fetchall()
    builds = [build for build, _ in rows]
    if named:
        return [build for build in builds if build != info.build and build.startswith(tuple(named))]
    return builds[builds.index(info.build) + 1 :] if info.build in builds else builds


def _races_of(db: duckdb.DuckDBPyConnection, info: ProviderInfo, build: str) -> Iterator[Race]:
    for chosen in choose_builds(db, [build]):
        if (chosen.device, chosen.provider) == (info.device.name, info.provider):
            with selected(db, replace(chosen, method=info.method), ANY_RELEASE) as selection:
                yield from (race for race in selection.races if race.is_measured)


def _entry_of(race: Race, info: ProviderInfo) -> Entry:
    """One build may have keys for TF32, and the other not."""
    own_key = find_key(race.problem)
    is_own = own_key is not None and own_key.replace(TF32, "") == race.find_key
    entry = Entry(race.problem, own_key if is_own else race.find_key, race.calls)
    return replace(entry, find_key=filed_key(entry, info))


def stale_problems(store: Store, info: ProviderInfo, builds: Sequence[str]) -> list[Stale]:
    """Each problem with its race on the first of the builds that has one. Those that take the most time come first."""
    found: dict[Identity, Stale] = {}
    for build in builds:
        with store.connect() as db:
            races = list(_races_of(db, info, build))
        shared = shared_choices(store, [race.problem for race in races], info, build)
        for race in races:
            entry = _entry_of(race, info)
            needed = [result.candidate for result in race.ranked[:1]]
            needed += shared.get(race.problem_id, ()) if needed else ()
            found.setdefault(entry.identity, Stale(entry, build, race, tuple(dict.fromkeys(needed))))
    return sorted(found.values(), key=lambda stale: stale.spent_ms, reverse=True)


def _row_of(old: Candidate, carried: Mapping[Candidate, _Row]) -> _Row:
    """Its own, or else that of the set which stood in for parameters that are gone."""
    of_solver = [row for candidate, row in carried.items() if candidate.solver == old.solver]
    return carried.get(old) or next(iter(of_solver), {})


def _verdict(stale: Stale, carried: Mapping[Candidate, _Row], threshold: float) -> str:
    if not stale.needed:
        return UNSOLVED
    if not carried:
        return UNTIMED
    statuses = {_row_of(one, carried).get("status", Status.SKIPPED) for one in stale.needed}
    if statuses - {Status.OK, Status.SKIPPED}:
        return FAILED
    if Status.SKIPPED in statuses:
        return GONE
    old = stale.race.ranked[0]
    # Noise only adds time, so even its best sample must be behind.
    return SLOWED if _row_of(old.candidate, carried)["least_ms"] > (1 + threshold) * old.time_ms else KEPT


def _compared(
    stale: Stale, info: ProviderInfo, carried: Mapping[Candidate, _Row], new: _Row, threshold: float
) -> Upgraded:
    problem = stale.entry.problem
    if info.device.synthetic:  # its times judge nothing
        threshold = math.inf
    old = stale.race.ranked[0] if stale.race.ranked else None
    winner = new if new.get("status") == Status.OK else {}
    new_ms = winner.get("time_ms")
    return Upgraded(
        device=info.device.name,
        provider=info.provider,
        problem_id=problem.id,
        find_key=stale.entry.find_key,
        shape=f"{problem.op} {describe(problem)}",
        calls=stale.race.calls,
        worth_ms=stale.worth_ms,
        old_build=stale.build,
        old_solver=old.candidate.solver if old else None,
        old_params=old.candidate.params if old else None,
        old_ms=old.time_ms if old else None,
        verdict=_verdict(stale, carried, threshold),
        carried_ms=_row_of(old.candidate, carried).get("time_ms") if old else None,
        searched=new.get("is_full", False),
        new_build=info.build,
        new_solver=winner.get("solver"),
        new_params=winner.get("params"),
        new_ms=new_ms,
        speedup=old.time_ms / new_ms if old and new_ms and not info.device.synthetic else None,
    )


def compare_builds(
    store: Store, info: ProviderInfo, stale: Collection[Stale], scope: str, threshold: float
) -> list[Upgraded]:
    """As the store has them now, in the order of `stale`. `scope` is that of this run's searches."""
    target = info.target.parameters
    with reading(store.path) as db:
        winners = {
            (row["problem_id"], row["find_key"]): row for row in records(db, _NEW_WINNERS, target | {"scope": scope})
        }
        carried: dict[Identity, dict[Candidate, _Row]] = defaultdict(dict)
        for row in records(db, _CARRIED_ROWS, target):
            carried[row["problem_id"], row["find_key"]][Candidate(row["engine"], row["solver"], row["params"])] = row
    return [
        _compared(one, info, carried[one.entry.identity], winners.get(one.entry.identity, {}), threshold)
        for one in stale
    ]
