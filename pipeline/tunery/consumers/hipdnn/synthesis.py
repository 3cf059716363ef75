"""Choosing override rules from what was measured, and replaying a table to see what it achieves.

A rule sees neither data type, padding nor convolution stride, so distinct problems can have the same key. Such problems
form a collision group, and must share one engine. The exact table has at most one rule for each group.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tunery.formats.hipdnn.policy import decide
from tunery.formats.hipdnn.table import WILDCARD, Key, Pattern, Rule, Table


@dataclass(frozen=True, slots=True)
class Observation:
    """What each engine did on one problem."""

    problem_id: str
    keys: Sequence[Key]
    """What rules see of the problem's graph."""
    calls: float
    """How often the workload runs the problem, which is its weight."""
    times_ms: Mapping[str, float]
    """The time of each engine that may be published."""
    default: str
    """The engine that runs when no rule applies."""
    barred: frozenset[str] = frozenset()
    """Engines that accept the problem but failed on it, or were not checked."""

    def time_ms(self, engine: str | None) -> float:
        """The problem's time under a rule for `engine`, or under no rule for None.

        hipDNN ignores a rule whose engine does not accept the problem, so the default runs. The time is infinite if
        the engine that runs is barred.
        """
        if engine is not None:
            if engine in self.times_ms:
                return self.times_ms[engine]
            if engine in self.barred:
                return math.inf
        return self.times_ms.get(self.default, math.inf)


@dataclass(frozen=True)
class Replay:
    """What a table does to the observed problems.

    Losses are against each problem's fastest engine, and 0.01 is 1% slower. Problems that fail do not count in them.
    """

    weighted_loss: float
    """Of the total time of all calls."""
    geomean_loss: float
    """Of the geometric mean over all calls."""
    worst_loss: float
    worst_problem: str | None
    """The problem with the worst loss, or None if none loses anything."""
    failing: list[str]
    """Problems that a rule sends to an engine that is barred on them."""
    left_on_failing_default: list[str]
    """Problems that no rule applies to, and whose default engine is barred."""


def exact_key(key: Key) -> Key:
    """The key of a node's exact rule: the node's own, with a wildcard for the stride of each size-1 axis.

    Frameworks differ in the strides that they give such axes, and rules compare strides literally.
    """
    patterns = []
    for tensor_id, dims, strides in key.tensors:
        loose_strides = [WILDCARD if size == 1 else stride for size, stride in zip(dims, strides, strict=True)]
        patterns.append(Pattern(tensor_id, dims, tuple(loose_strides)))
    return key._replace(tensors=tuple(patterns))


def collision_groups(observations: Iterable[Observation]) -> dict[Key, list[Observation]]:
    """The problems of each exact key, sorted by key. A problem with several keys is in several groups."""
    groups = defaultdict(list)
    for observation in observations:
        for key in set(map(exact_key, observation.keys)):
            groups[key].append(observation)
    return dict(sorted(groups.items()))


def choose_engine(members: Sequence[Observation]) -> str | None:
    """The best engine for a collision group, or None if having no rule is as good.

    An engine that is barred on any member is out. Of the others, the best leaves the fewest members on a failing
    default, and then has the least call-weighted time. Names break ties.
    """

    def failures_and_time(engine: str | None) -> tuple[int, float]:
        times = [member.calls * member.time_ms(engine) for member in members]
        return times.count(math.inf), sum(time for time in times if time != math.inf)

    timed: set[str] = set()
    barred: set[str] = set()
    for member in members:
        timed.update(member.times_ms)
        barred.update(member.barred)
    return min([None, *sorted(timed - barred)], key=failures_and_time)


def exact_rules(groups: Mapping[Key, Sequence[Observation]]) -> list[Rule]:
    """One rule for each collision group that is better off with one."""
    rules = []
    for key, members in groups.items():
        if engine := choose_engine(members):
            rules.append(Rule(key, engine))
    return rules


def engine_under(table: Table, observation: Observation) -> str | None:
    """The engine that hipDNN's policy puts first, or None if it declines."""
    candidates = [*observation.times_ms, *observation.barred]
    order = decide(table, observation.keys, candidates).order
    return order[0] if order else None


def replay(table: Table, observations: Iterable[Observation]) -> Replay:
    """Run each problem through the model of hipDNN's policy, and add up what the table's choices lose."""
    failing = []
    left_on_failing_default = []
    total_calls = 0.0
    total_ms = 0.0
    best_total_ms = 0.0
    total_log_ratio = 0.0
    worst_ratio = 1.0
    worst_problem = None
    for observation in observations:
        engine = engine_under(table, observation)
        time_ms = observation.time_ms(engine)
        if time_ms == math.inf:
            if engine:
                failing.append(observation.problem_id)
            else:
                left_on_failing_default.append(observation.problem_id)
            continue

        best_ms = min(observation.times_ms.values())
        ratio = time_ms / best_ms
        total_calls += observation.calls
        total_ms += observation.calls * time_ms
        best_total_ms += observation.calls * best_ms
        total_log_ratio += observation.calls * math.log(ratio)
        if ratio > worst_ratio:
            worst_ratio = ratio
            worst_problem = observation.problem_id

    return Replay(
        weighted_loss=total_ms / best_total_ms - 1 if total_calls else 0.0,
        geomean_loss=math.expm1(total_log_ratio / total_calls) if total_calls else 0.0,
        worst_loss=worst_ratio - 1,
        worst_problem=worst_problem,
        failing=failing,
        left_on_failing_default=left_on_failing_default,
    )
