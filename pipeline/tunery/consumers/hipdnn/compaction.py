"""Replacing many exact rules with a few wildcard rules, within bounds on the time that this loses.

hipDNN parses the whole table for every query, so a short table is worth a small loss. It is found in four steps.

1. The problems are sorted into families, such that one wildcard rule could span any part of a family. For each family
   the possible rules are listed: each fixes some of the dims, and has wildcards for the others (`rule_families`).
2. For each problem and engine, the loss against the exact table is worked out (`rule_losses`).
3. Starting from an empty table, the rule that saves the most loss is put in front of those chosen so far, again and
   again, until the table is within the bounds. The first match wins, so the broad rules that are chosen first end up
   last in the file, and the later, narrower ones are exceptions to them (`rule_search`).
4. Rules that no problem reaches are dropped, and the table is checked with the model of hipDNN's policy. If it breaks
   a bound, or is no shorter than the exact table, the exact table is used.

The search is greedy, so the table is short but need not be the shortest. A wildcard rule also captures problems that
nobody measured, and the bounds say nothing about those. So imagined problems, whose times a selector has predicted, may
take part. They count towards a rule's gain, and towards no bound.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tunery.consumers.hipdnn.rule_families import Family, sort_into_families, split_groups
from tunery.consumers.hipdnn.rule_losses import exact_totals, weigh_losses
from tunery.consumers.hipdnn.rule_search import search_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules
from tunery.formats.hipdnn.table import Key, Rule, Table
from tunery.options.publishing import LossBounds

# The final check adds up the losses in another order than the search, so its sums differ by rounding.
_CHECK_TOLERANCE = 1e-9


def compact_rules(
    groups: Mapping[Key, Sequence[Observation]], bounds: LossBounds, imagined: Sequence[Observation] = ()
) -> list[Rule]:
    """A short table for these collision groups that is within the bounds, or the exact one if none is shorter."""
    exact = exact_rules(groups)
    if not exact:
        return exact

    subgroups = split_groups(groups)
    totals = exact_totals(subgroups)
    imagined_groups = {key: members for key, members in collision_groups(imagined).items() if key not in groups}
    subgroups += [subgroup._replace(is_imagined=True) for subgroup in split_groups(imagined_groups)]
    imagined_count = sum(map(len, imagined_groups.values()))
    families = [Family(members) for members in sort_into_families(subgroups)]
    losses = [weigh_losses(family, totals, bounds.per_problem, imagined_count) for family in families]
    rules = search_rules(families, losses, bounds)

    observations = _distinct_observations(groups)
    rules = _reached_rules(rules, observations + _distinct_observations(imagined_groups))
    if len(rules) < len(exact) and _keeps_bounds(Table(rules), Table(exact), observations, bounds):
        return rules
    return compact_rules(groups, bounds) if imagined else exact


def _distinct_observations(groups: Mapping[Key, Sequence[Observation]]) -> list[Observation]:
    """Each observation once, though a problem with several keys is in several groups."""
    by_identity = {}
    for members in groups.values():
        for member in members:
            by_identity[id(member)] = member
    return list(by_identity.values())


def _reached_rules(rules: Sequence[Rule], observations: Sequence[Observation]) -> list[Rule]:
    """Without the rules whose problems are all taken by rules in front of them."""
    table = Table(rules)
    reached: set[int | None] = set()
    for observation in observations:
        reached.update(map(table.first_match, observation.keys))
    return [rule for index, rule in enumerate(rules) if index in reached]


def _keeps_bounds(table: Table, exact: Table, observations: Sequence[Observation], bounds: LossBounds) -> bool:
    """Judged by the model of hipDNN's policy, and not by the arithmetic that chose the rules."""
    comparisons = []
    for observation in observations:
        engine = engine_under(table, observation)
        if engine in observation.barred:
            return False
        exact_time_ms = observation.time_ms(engine_under(exact, observation))
        if not math.isfinite(exact_time_ms):
            continue  # it fails under the exact table too, so there is nothing to compare
        time_ms = observation.time_ms(engine)
        if math.isinf(time_ms):
            return False
        comparisons.append((observation.calls, exact_time_ms, time_ms))
    if not comparisons:
        return True

    calls, exact_times_ms, times_ms = np.array(comparisons).T
    ratios = times_ms / exact_times_ms
    if bounds.per_problem is not None and not _is_within(ratios.max(), bounds.per_problem):
        return False
    geomean_ratio = np.exp(np.average(np.log(ratios), weights=calls))
    total_time_ratio = (calls @ times_ms) / (calls @ exact_times_ms)
    return _is_within(max(geomean_ratio, total_time_ratio), bounds.overall)


def _is_within(time_ratio: float, bound: float) -> bool:
    return bool(time_ratio <= 1 + bound + _CHECK_TOLERANCE)
