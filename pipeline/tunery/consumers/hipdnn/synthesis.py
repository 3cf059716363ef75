"""Choosing override rules from what was measured.

A rule sees neither data type, padding nor convolution stride, so distinct problems share one rule.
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
    calls: float
    times_ms: Mapping[str, float]
    """The engines that may be published."""
    default: str
    """The engine that runs when no rule applies."""
    barred: frozenset[str] = frozenset()
    """Engines that accept the problem but failed on it, or were not checked."""

    def time_ms(self, engine: str | None) -> float:
        """Under a rule for `engine`, or none. A rule for an engine that does not apply is no rule."""
        if engine is None or (engine not in self.times_ms and engine not in self.barred):
            engine = self.default
        return self.times_ms.get(engine, math.inf)


@dataclass(frozen=True)
class Replay:
    """What a table does to the observed problems. Losses are against each problem's fastest engine."""

    weighted_loss: float
    geomean_loss: float
    worst_loss: float
    worst_problem: str | None
    failing: list[str]
    """Problems that a rule sends to an engine that is barred on them."""
    left_on_failing_default: list[str]


def exact_key(key: Key) -> Key:
    """Frameworks differ in the strides that they give size-1 axes, and rules compare them literally."""
    tensors = (
        Pattern(name, dim, tuple(WILDCARD if n == 1 else s for n, s in zip(dim, stride, strict=True)))
        for name, dim, stride in key.tensors
    )
    return key._replace(tensors=tuple(tensors))


def collision_groups(observations: Iterable[Observation]) -> dict[Key, list[Observation]]:
    groups = defaultdict(list)
    for observation in observations:
        for key in {exact_key(key) for key in observation.keys}:
            groups[key].append(observation)
    return dict(sorted(groups.items()))


def choose_engine(members: Sequence[Observation]) -> str | None:
    """The engine with the least call-weighted time that is barred on no member; None if no rule is better."""

    def cost(engine: str | None) -> tuple[int, float]:
        times = [member.calls * member.time_ms(engine) for member in members]
        return times.count(math.inf), sum(time for time in times if time != math.inf)

    engines = {engine for member in members for engine in member.times_ms}
    engines -= {engine for member in members for engine in member.barred}
    return min([None, *sorted(engines)], key=cost)


def exact_rules(groups: Mapping[Key, Sequence[Observation]]) -> list[Rule]:
    return [Rule(key, engine) for key, members in groups.items() if (engine := choose_engine(members))]


def engine_under(table: Table, observation: Observation) -> str | None:
    """The engine that hipDNN's policy puts first, or None if it declines."""
    order = decide(table, observation.keys, [*observation.times_ms, *observation.barred]).order
    return order[0] if order else None


def replay(table: Table, observations: Iterable[Observation]) -> Replay:
    failing: list[str] = []
    on_default: list[str] = []
    spent = least = log_ratios = calls = 0.0
    worst: tuple[float, str | None] = (1.0, None)
    for observation in observations:
        engine = engine_under(table, observation)
        time = observation.time_ms(engine)
        if time == math.inf:
            (failing if engine else on_default).append(observation.problem_id)
            continue
        best = min(observation.times_ms.values())
        spent += observation.calls * time
        least += observation.calls * best
        log_ratios += observation.calls * math.log(time / best)
        calls += observation.calls
        if time / best > worst[0]:
            worst = time / best, observation.problem_id
    losses = (spent / least - 1, math.expm1(log_ratios / calls)) if calls else (0.0, 0.0)
    return Replay(*losses, worst[0] - 1, worst[1], failing, on_default)
