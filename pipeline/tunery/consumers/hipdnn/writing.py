"""A folder's engine-override table."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tunery.consumers.hipdnn.compaction import compact_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules, replay
from tunery.errors import Refused
from tunery.formats.hipdnn.engines import static_order
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.hipdnn.table import Table, parse_table, table_lines
from tunery.options.publishing import LossBounds
from tunery.publishing.selection import Race
from tunery.support.files import write_lines

TABLE_NAME = "engine_overrides.json"


def has_knobs(provider: str) -> bool:
    """A rule names an engine and nothing else, and hipDNN's knobs have no other file to travel in."""
    return provider == "hipdnn"


def _observation(race: Race, rules_carry_params: bool) -> Observation | None:
    times: dict[str, float] = {}
    floor = 0.0
    for row in race.ranked:
        if rules_carry_params or not row["params"]:
            floor = max(floor, row["time_ms"])  # a candidate that lost to the default in a tie is no gain
            times.setdefault(row["engine"], floor)
    engines = {row["engine"] for row in race.rows if row["engine"]}
    if not engines:
        return None
    default = race.default["engine"] if race.default else static_order(sorted(engines))[0]
    keys = graph_keys(race.problem.graph)
    return Observation(race.problem.id, keys, race.calls, times, default, frozenset(engines - times.keys()))


def write_overrides(
    path: Path, races: Iterable[Race], provider: str, compact: LossBounds | None
) -> tuple[dict[str, Any], Mapping[str, str | None]]:
    """Returns what the manifest says of the table, and the engine that it gives each problem."""
    knobs = has_knobs(provider)
    races = [race for race in races if race.rows[0]["source"] == "measured"]
    observations = list({o.problem_id: o for race in races if (o := _observation(race, not knobs))}.values())
    groups = collision_groups(observations)
    exact = exact_rules(groups)
    write_lines(path / TABLE_NAME, table_lines(compact_rules(groups, compact) if compact else exact))

    table = parse_table((path / TABLE_NAME).read_bytes())
    outcome = replay(table, observations)
    if outcome.failing:
        raise Refused(f"the override table would send {', '.join(outcome.failing[:5])} to an engine that failed there")
    report = {"rules": len(table.rules), "colliding_groups": sum(len(group) > 1 for group in groups.values())}
    if compact:
        report |= {"exact_rules": len(exact)}
    losses = {name: value for name, value in asdict(outcome).items() if name != "failing"}
    if compact:
        losses["exact_weighted_loss"] = replay(Table(exact), observations).weighted_loss
    if knobs:
        losses["wins_that_need_knobs"] = [
            {name: race.ranked[0][name] for name in ("problem_id", "engine", "params", "time_ms")}
            for race in races
            if race.ranked and race.ranked[0]["params"]
        ]
    return report | losses, {o.problem_id: engine_under(table, o) for o in observations}
