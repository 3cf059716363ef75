"""Writing a folder's engine-override table."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

from tunery.consumers import Draft, Race, Written
from tunery.consumers.hipdnn import PROVIDER, TABLE_NAME
from tunery.consumers.hipdnn.compaction import compact_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules, replay
from tunery.errors import Refused, some_of
from tunery.formats.hipdnn.engines import static_order
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.hipdnn.table import Key, Rule, Table, parse_table, table_lines
from tunery.problems.serialisation import is_own_text
from tunery.support.files import write_lines


def _engine_times(race: Race, has_knobs: bool) -> dict[str, float]:
    """The time of each engine's best candidate that a rule can select."""
    times_ms: dict[str, float] = {}
    slowest_so_far_ms = 0.0
    for result in race.ranked:
        if has_knobs and result.candidate.params:
            continue
        # A candidate that lost a tie to the default is ranked behind it, and must not look like a gain.
        slowest_so_far_ms = max(slowest_so_far_ms, result.time_ms)
        times_ms.setdefault(result.candidate.engine, slowest_so_far_ms)
    return times_ms


def _observations(races: Sequence[Race], has_knobs: bool) -> list[Observation]:
    """One for each problem, although a problem may have been raced under two find keys."""
    by_problem = {}
    for race in races:
        engines = {result.candidate.engine for result in race.results} - {""}
        if not engines or is_own_text(race.graph or ""):  # hipDNN never meets a problem that its JSON cannot state
            continue
        times_ms = _engine_times(race, has_knobs)
        default = race.default.candidate.engine if race.default else static_order(sorted(engines))[0]
        by_problem[race.problem_id] = Observation(
            problem_id=race.problem_id,
            keys=graph_keys(race.problem.graph),
            calls=race.calls,
            times_ms=times_ms,
            default=default,
            barred=frozenset(engines - times_ms.keys()),
        )
    return list(by_problem.values())


def imagined_observations(races: Sequence[Race], has_knobs: bool) -> list[Observation]:
    """Nobody knows their defaults, so hipDNN's static order stands in."""
    return [observation for observation in _observations(races, has_knobs) if observation.times_ms]


def _predicted_rules(draft: Draft, measured: Collection[Key], has_knobs: bool) -> list[Rule]:
    """Exact rules, for keys that no measured problem has. With no known default, the predicted best is named."""
    observations = [replace(one, default="") for one in _observations(draft.predicted, has_knobs)]
    return exact_rules({key: members for key, members in collision_groups(observations).items() if key not in measured})


def _wins_that_need_knobs(races: Sequence[Race]) -> list[dict[str, Any]]:
    wins = []
    for race in races:
        if race.ranked and race.ranked[0].candidate.params:
            winner = race.ranked[0]
            win = {
                "problem_id": race.problem_id,
                "engine": winner.candidate.engine,
                "params": winner.candidate.params,
                "time_ms": winner.time_ms,
            }
            wins.append(win)
    return wins


def write_table(draft: Draft) -> Written:
    """Write the table, and replay it on every problem as hipDNN would."""
    # A rule names an engine and nothing else. Other providers' parameters travel in the perf-db, but the parameters of
    # hipDNN's own engines are knobs, which have no file to travel in.
    has_knobs = draft.provider == PROVIDER
    compact = draft.options.compact
    races = [race for race in draft.races if race.is_measured]
    observations = _observations(races, has_knobs)
    groups = collision_groups(observations)
    exact = exact_rules(groups)
    path = draft.path / TABLE_NAME
    rules = compact_rules(groups, compact, imagined_observations(draft.imagined(), has_knobs)) if compact else exact
    predicted = _predicted_rules(draft, groups, has_knobs)
    write_lines(path, table_lines([*predicted, *rules]))

    table = parse_table(path.read_bytes())
    losses = asdict(replay(table, observations))
    failing = losses.pop("failing")
    if failing:
        raise Refused(f"the override table would send {some_of(failing)} to an engine that failed there")

    shared_groups = [group for group in groups.values() if len(group) > 1]
    report: dict[str, Any] = {"rules": len(table.rules), "colliding_groups": len(shared_groups)}
    if predicted:
        report["predicted_rules"] = len(predicted)
    if compact:
        report["exact_rules"] = len(exact)
    report.update(losses)
    if compact:
        report["exact_weighted_loss"] = replay(Table(exact), observations).weighted_loss
    out_of_reach = []
    if has_knobs:
        report["wins_that_need_knobs"] = _wins_that_need_knobs(races)
        for race in races:
            out_of_reach += [result for result in race.ranked if result.candidate.params]
    engines = {observation.problem_id: engine_under(table, observation) for observation in observations}
    return Written(listed=(), report=report, engines=engines, out_of_reach=out_of_reach)
