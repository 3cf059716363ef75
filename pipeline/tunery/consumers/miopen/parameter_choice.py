"""One parameter set for each perf-db key and solver.

Several find-db keys can share a perf-db key, and MIOpen loads the same parameters for all of them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tunery.formats.miopen.keys import parse_find_key
from tunery.formats.miopen.records import FindEntry, find_line
from tunery.publishing.selection import Race, Row

# More than MIOpen's single-precision times can lose, and far less than any noise.
_NUDGE = 1 + 2e-5
_FAULTS = ("wrong_result", "crash", "timeout", "error", "compile_error")


@dataclass
class Choice:
    params: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """By perf key and solver. Empty parameters stand for the solver's own defaults."""
    records: dict[str, list[Row]] = field(default_factory=dict)
    """By find key, the rows whose times hold under those parameters, fastest first."""
    shared_keys: int = 0
    loss: float = 0.0
    """Weighted time with one set for each key, over that with each problem's own best."""

    def find_line(self, key: str) -> str:
        entries = [
            FindEntry(r["solver"], r["record_ms"], r["workspace_bytes"], r["algorithm"]) for r in self.records[key]
        ]
        return find_line(key, parse_find_key(key).op, entries)


def _with_record_times(ranked: Sequence[Row]) -> list[Row]:
    """MIOpen ranks by time alone. So a candidate that we put behind a slower one is given just more than its time."""
    previous = 0.0
    for row in ranked:
        behind = row["source"] == "measured" and row["time_ms"] < previous * _NUDGE
        time_ms = previous * _NUDGE if behind else row["time_ms"]
        previous = row["record_ms"] = float(f"{time_ms:.6g}") if row["source"] == "measured" else time_ms
    return list(ranked)


def _choose(members: Sequence[tuple[Race, list[Row]]], solver: str) -> str | None:
    """The set with the least call-weighted time, of those that failed on no member."""

    def cost(params: str) -> tuple[float, ...]:
        uncovered = total = untimed = own = 0.0
        for race, rows in members:
            usable = [row for row in rows if row["solver"] != solver or row["params"] == params]
            if usable:
                total += race.calls * usable[0]["record_ms"]
            elif rows:
                uncovered += race.calls * rows[0]["record_ms"]
            time_ms = min((row["record_ms"] for row in usable if row["solver"] == solver), default=math.inf)
            untimed += race.calls * (time_ms == math.inf)
            own += race.calls * time_ms if time_ms < math.inf else 0
        return uncovered, total, untimed, own

    sets = {row["params"] for _, rows in members for row in rows if row["solver"] == solver}
    sets -= {
        row["params"]
        for race, _ in members
        for row in race.rows
        if row["solver"] == solver and row["status"] in _FAULTS
    }
    return min(sorted(sets), key=cost, default=None)


def choose_parameters(races: Iterable[Race]) -> Choice:
    groups: dict[str, dict[object, Race]] = defaultdict(dict)
    for race in sorted(races, key=lambda race: race.rows[0]["finished_at"]):
        if key := race.rows[0]["perf_key"]:  # of two problems with one find key, the later decides
            groups[key][race.rows[0]["find_key"] or race.rows[0]["problem_id"]] = race

    choice, ideal, achieved = Choice(), 0.0, 0.0
    for key, group in sorted(groups.items()):
        members = [(race, _with_record_times(race.ranked)) for race in group.values()]
        choice.shared_keys += len(members) > 1
        by_speed = sorted((row for _, rows in members for row in rows), key=lambda row: (row["place"], row["solver"]))
        for solver in dict.fromkeys(row["solver"] for row in by_speed):
            params = _choose(members, solver)
            if params is not None:
                choice.params[key][solver] = params
            for _, rows in members:
                rows[:] = [row for row in rows if row["solver"] != solver or row["params"] == params]
        for race, rows in members:
            if rows:
                ideal += race.calls * race.ranked[0]["time_ms"]
                achieved += race.calls * rows[0]["time_ms"]
            if rows and rows[0]["find_key"]:
                choice.records[rows[0]["find_key"]] = rows
    choice.loss = achieved / ideal - 1 if ideal else 0.0
    return choice
