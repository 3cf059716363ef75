"""What each choice of engine loses against the exact table, and which choices compaction must not make.

Overall loss has two measures, and the bound holds for both: the geometric mean of all calls' slowdowns, and the growth
of their total time. Both are kept as sums over the problems (the first as a logarithm), so that each subgroup has its
share, and the loss of a table is the sum of the shares.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunery.consumers.hipdnn.rule_families import Family, Subgroup
from tunery.consumers.hipdnn.synthesis import Observation

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# The index in `Family.engines` that stands for having no rule.
NO_RULE = 0
# A loss or a gain up to this is rounding, and counts as none.
NEGLIGIBLE = 1e-12
# Of all imagined problems together, where each of the two measures has 1.
_IMAGINED_WEIGHT = 2.0


class Totals(NamedTuple):
    """The whole workload under the exact table, of which losses are shares."""

    calls: float
    time_ms: float


@dataclass(frozen=True)
class Losses:
    """The outcome of each engine on each subgroup of a family. Engines are indices into `Family.engines`."""

    shares: Floats
    """By measure, subgroup and engine: the share of the overall loss. Negative if it beats the exact table."""
    over_bound: Flags
    """By subgroup and engine: a member would exceed the bound for one problem, or be left on a failing default."""
    forbidden: Flags
    """By subgroup and engine: no rule may make this choice, not even to be overridden later."""
    repair_engine: NDArray[np.intp]
    """By subgroup: an engine whose exact rule loses nothing, or NO_RULE if there is none."""
    imagined_costs: Floats
    """By subgroup and engine. An imagined subgroup has these in place of shares."""


def overall_limits(bound: float) -> Floats:
    """The most that the shares may add up to, by measure."""
    return np.array([math.log1p(bound) + NEGLIGIBLE, bound + NEGLIGIBLE])


def exact_totals(subgroups: Iterable[Subgroup]) -> Totals:
    """Problems that fail under the exact table do not count."""
    calls = 0.0
    total_ms = 0.0
    for subgroup in subgroups:
        for member in subgroup.members:
            time_ms = member.time_ms(subgroup.exact_engine)
            if math.isfinite(time_ms):
                calls += member.calls
                total_ms += member.calls * time_ms
    return Totals(calls, total_ms)


def weigh_losses(family: Family, totals: Totals, per_problem_bound: float | None, imagined_count: int = 0) -> Losses:
    """Work out the losses for each problem of a family, and then gather them by subgroup."""
    members: list[Observation] = []
    member_exact_ms: list[float] = []
    subgroup_starts = []
    for subgroup in family.subgroups:
        subgroup_starts.append(len(members))
        members += subgroup.members
        member_exact_ms += [member.time_ms(subgroup.exact_engine) for member in subgroup.members]

    # These have a row for each problem. Those with more than one column have one for each engine.
    calls = np.array([member.calls for member in members])[:, np.newaxis]
    exact_ms = np.array(member_exact_ms)[:, np.newaxis]
    times_ms = np.array([_times_ms(member, family) for member in members])
    is_barred = np.array([_barred_flags(member, family) for member in members])
    both_run = np.isfinite(times_ms) & np.isfinite(exact_ms)
    ratios = np.divide(times_ms, exact_ms, out=np.ones_like(times_ms), where=both_run)
    extra_ms = np.subtract(times_ms, exact_ms, out=np.zeros_like(times_ms), where=both_run)
    max_ratio = math.inf if per_problem_bound is None else 1 + per_problem_bound
    is_too_slow = ratios > max_ratio + NEGLIGIBLE
    newly_fails = np.isinf(times_ms) & np.isfinite(exact_ms)

    # From here on there is a row for each subgroup.
    geomean_shares = np.add.reduceat(calls * np.log(ratios), subgroup_starts) / totals.calls
    total_time_shares = np.add.reduceat(calls * extra_ms, subgroup_starts) / totals.time_ms
    shares = np.stack([geomean_shares, total_time_shares])
    over_bound = np.logical_or.reduceat(is_too_slow | newly_fails, subgroup_starts)
    barred = np.logical_or.reduceat(is_barred, subgroup_starts)

    loses_time = (shares > NEGLIGIBLE).any(axis=0)
    is_lossless = (shares <= NEGLIGIBLE).all(axis=0) & ~barred & ~over_bound
    is_lossless[:, NO_RULE] = False
    repair_engine = is_lossless.argmax(axis=1)  # the first that is, or 0, which is NO_RULE

    # A rule can be overridden by another engine's rule, but nothing brings back "no rule". So a subgroup that is best
    # left without one must never be put over its bound, and must lose nothing at all if no engine can repair it.
    is_best_without_rule = np.array([subgroup.exact_engine is None for subgroup in family.subgroups])[:, np.newaxis]
    has_no_repair = (repair_engine == NO_RULE)[:, np.newaxis]
    harmed_for_good = is_best_without_rule & (over_bound | (has_no_repair & loses_time))
    forbidden = barred | harmed_for_good

    # Imagined problems count alike, and only by their ratios. Nothing is promised of them, so nothing is forbidden.
    is_imagined = np.array([subgroup.is_imagined for subgroup in family.subgroups])
    log_ratios = np.add.reduceat(np.log(ratios), subgroup_starts)
    imagined_costs = is_imagined[:, np.newaxis] * log_ratios * _IMAGINED_WEIGHT / max(1, imagined_count)
    for by_subgroup in (*shares, over_bound, forbidden, repair_engine):
        by_subgroup[is_imagined] = 0
    return Losses(shares, over_bound, forbidden, repair_engine, imagined_costs)


def _times_ms(member: Observation, family: Family) -> list[float]:
    return [member.time_ms(engine) for engine in family.engines]


def _barred_flags(member: Observation, family: Family) -> list[bool]:
    return [engine in member.barred for engine in family.engines]
