"""Merging exact rules into wildcard rules, within bounds on what that loses.

The table is grown from its last rule to its first. Each step puts in front the rule that gains most
over what the rules behind it achieve, so broad rules come first in time and exceptions shadow them.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunery.consumers.hipdnn.synthesis import Observation, choose_engine, engine_under, exact_key, exact_rules
from tunery.formats.hipdnn.table import WILDCARD, Key, Pattern, Rule, Table
from tunery.options.publishing import LossBounds

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]

# Every subset of the columns is tried as the fixed part of a rule, so their number is capped.
_MAX_COLUMNS = 9
# Scoring all rules is costly, so a pass takes every rule that gains this share of what the best one does.
_SHARE_OF_BEST = 0.7
# Finite, so that sums and differences stay numbers; and beyond any gain, as all costs add up to about 1.
_FORBIDDEN = 1e6
_ROUNDING = 1e-12


class _Row(NamedTuple):
    """Problems that every rule of ours takes or leaves together."""

    key: Key
    channel_stride: int
    members: Sequence[Observation]
    engine: str | None
    """What the exact table gives them."""


def _rows(key: Key, members: Sequence[Observation]) -> Iterator[_Row]:
    """A collision group. With one channel its members may spell that stride differently, which a layout rule sees."""
    first, engine = key.tensors[0], choose_engine(members)
    axis = min(1, len(first.dim) - 1)
    if first.stride[axis] != WILDCARD:
        yield _Row(key, first.stride[axis], members, engine)
        return
    by_stride = defaultdict(list)
    for member in members:
        by_stride[next(k for k in member.keys if exact_key(k) == key).tensors[0].stride[axis]].append(member)
    for stride, own in by_stride.items():
        literal = first._replace(stride=(*first.stride[:axis], stride, *first.stride[axis + 1 :]))
        yield _Row(
            key._replace(tensors=(literal, *key.tensors[1:])) if len(by_stride) > 1 else key, stride, own, engine
        )


class _Family:
    """The collision groups that one wildcard rule could span: same operation, roles and ranks."""

    def __init__(self, rows: Sequence[_Row], bounds: LossBounds, totals: Floats) -> None:
        self.keys = [row.key for row in rows]
        self.engines = [None, *sorted({engine for row in rows for member in row.members for engine in member.times_ms})]
        self.exact = np.array([self.engines.index(row.engine) for row in rows])
        self._weigh(rows, bounds, totals)
        # What rules can tell apart: all dims, and the first tensor's channel stride, which shows the layout.
        self.columns = np.array([[n for p in key.tensors for n in p.dim] for key in self.keys])
        self.strides = np.array([row.channel_stride for row in rows])
        self.partitions = self._partitions()
        self.current = np.zeros(len(self.keys), dtype=np.intp)

    def _weigh(self, rows: Sequence[_Row], bounds: LossBounds, totals: Floats) -> None:
        """For each group and engine: its share of both overall losses, and whether it may be chosen."""
        members = [member for row in rows for member in row.members]
        sizes = [len(row.members) for row in rows]
        starts = np.cumsum([0, *sizes[:-1]])
        times = np.array([[m.time_ms(engine) for engine in self.engines] for m in members])
        exact = times[np.arange(len(members)), np.repeat(self.exact, sizes), None]
        calls = np.array([member.calls for member in members])[:, None]
        barred = np.array([[engine in m.barred for engine in self.engines] for m in members])
        known = np.isfinite(times) & np.isfinite(exact)
        ratio = np.divide(times, exact, out=np.ones_like(times), where=known)
        extra = np.subtract(times, exact, out=np.zeros_like(times), where=known)
        self.losses = np.add.reduceat(np.stack([calls * np.log(ratio), calls * extra]), starts, axis=1)
        self.losses /= totals[:, None, None]
        limit = math.inf if bounds.per_problem is None else 1 + bounds.per_problem
        too_slow = (ratio > limit + _ROUNDING) | (np.isinf(times) & np.isfinite(exact))
        self.over_bound = np.logical_or.reduceat(too_slow, starts)
        # Only another rule can undo a rule, so a group that needs to have none must never be captured wrongly.
        self.forbidden = np.logical_or.reduceat(barred, starts)
        beyond_repair = (self.exact == 0)[:, None]
        self.forbidden |= beyond_repair & self.over_bound
        lossless = np.all(self.losses <= _ROUNDING, axis=0) & ~(self.forbidden | self.over_bound)
        lossless[:, 0] = False
        self.repair = lossless.argmax(axis=1)
        """An engine whose exact rule loses nothing, or 0 if there is none."""
        stuck = (self.repair == 0)[:, None]
        self.forbidden |= beyond_repair & stuck & (self.losses > _ROUNDING).any(axis=0)

    def _partitions(self) -> list[tuple[bool, Ints]]:
        """For each choice of fixed columns: whether the stride is one, and which rule each group falls under."""
        codes = {}
        for column in self.columns.T:
            _, first, inverse = np.unique(column, return_index=True, return_inverse=True)
            if len(first) > 1:
                codes[first[inverse].tobytes()] = inverse  # columns that vary together count once
        chosen = sorted(codes.values(), key=np.max)[: _MAX_COLUMNS - 1]
        partitions = [np.zeros(len(self.keys), dtype=np.int32)]
        for code in chosen:
            partitions += [_refined(ids, code) for ids in partitions]
        unit = (self.strides == 1).astype(np.intp)
        by_layout = [_refined(ids, unit) for ids in partitions] if 0 < unit.sum() < len(unit) else []
        exact = np.arange(len(self.keys), dtype=np.int32)
        return [(False, exact), *((False, ids) for ids in partitions), *((True, ids) for ids in by_layout)]

    def start(self, penalty: float) -> None:
        self.current[:] = 0
        self.cost = self.losses.sum(axis=0) + penalty * self.over_bound + _FORBIDDEN * self.forbidden

    def _now(self, values: NDArray[np.generic]) -> NDArray[np.generic]:
        return values[..., np.arange(len(self.keys)), self.current]

    def loss(self) -> Floats:
        return np.asarray(self._now(self.losses).sum(axis=1), dtype=np.float64)

    def losers(self) -> Iterator[tuple[float, int]]:
        losses = np.where(self._now(self.over_bound), np.inf, self._now(self.losses).max(axis=0))
        return ((float(losses[row]), int(row)) for row in np.flatnonzero((losses > _ROUNDING) & (self.repair > 0)))

    def offers(self) -> Iterator[tuple[float, int, int, int]]:
        """The most gainful rules, as gain, partition, part and engine."""
        gains = np.ascontiguousarray((self._now(self.cost)[:, None] - self.cost).T)
        best = _ROUNDING
        for number, (by_layout, ids) in enumerate(self.partitions):
            for engine in range(1, len(self.engines)):
                # A rule can ask for a channel stride of 1, but not for any other than 1.
                weights = np.where(self.strides == 1, gains[engine], -1.0) if by_layout else gains[engine]
                sums = np.bincount(ids, weights)
                best = max(best, sums.max())
                for part in np.flatnonzero(sums >= _SHARE_OF_BEST * best):
                    yield float(sums[part]), number, int(part), engine

    def gain(self, rows: NDArray[np.intp], engine: int) -> float:
        return float((self.cost[rows, self.current[rows]] - self.cost[rows, engine]).sum())

    def rule(self, partition: int, rows: NDArray[np.intp], engine: int) -> Rule:
        """The narrowest rule that spans the rows, so that it captures few problems that nobody measured."""
        key, name = self.keys[rows[0]], str(self.engines[engine])
        if len(rows) == 1:
            return Rule(key, name)
        block = self.columns[rows]
        values = iter(np.where((block == block[0]).all(axis=0), block[0], WILDCARD).tolist())
        patterns = [Pattern(p.tensor_id, tuple(next(values) for _ in p.dim)) for p in key.tensors]
        if self.partitions[partition][0]:
            rank = len(patterns[0].dim)
            stride = tuple(1 if axis == min(1, rank - 1) else WILDCARD for axis in range(rank))
            patterns[0] = patterns[0]._replace(stride=stride)
        return Rule(key._replace(tensors=tuple(patterns)), name)


def _refined(ids: Ints, code: NDArray[np.intp]) -> Ints:
    return np.unique(ids.astype(np.int64) * (code.max() + 1) + code, return_inverse=True)[1].astype(np.int32)


def _grow(families: Sequence[_Family], bounds: LossBounds, penalty: float) -> tuple[list[Rule], float]:
    """Rules in file order, and what the last of the greedy ones gained."""
    limits = np.array([math.log1p(bounds.overall), bounds.overall]) + _ROUNDING
    for family in families:
        family.start(penalty)
    rules, gain = [], 0.0

    def add(family: _Family, partition: int, rows: NDArray[np.intp], engine: int) -> None:
        rules.append(family.rule(partition, rows, engine))
        family.current[rows] = engine

    def within_bounds() -> bool:
        return bool((sum(family.loss() for family in families) <= limits).all())

    done = within_bounds() and not penalty
    while not done:
        heap = [(-offer[0], f, *offer[1:]) for f, family in enumerate(families) for offer in family.offers()]
        if not heap:
            break
        heapq.heapify(heap)
        floor = -heap[0][0] * _SHARE_OF_BEST
        while heap and -heap[0][0] >= floor and not done:
            offered, f, partition, part, engine = heapq.heappop(heap)
            family = families[f]
            rows = np.flatnonzero(family.partitions[partition][1] == part)
            gain = family.gain(rows, engine)
            if gain < -offered - _ROUNDING:  # the rules added since have taken some of it
                heapq.heappush(heap, (-gain, f, partition, part, engine))
                continue
            add(family, partition, rows, engine)
            done = within_bounds() and (not penalty or gain < 2 * penalty)
    # What the greedy rules leave over a bound gets its exact rule, the largest loss first.
    for loss, f, row in sorted((-loss, f, row) for f, family in enumerate(families) for loss, row in family.losers()):
        if loss > -math.inf and within_bounds():
            break
        add(families[f], 0, np.array([row]), int(families[f].repair[row]))
    return rules[::-1], max(gain, _ROUNDING)


def _keeps_bounds(table: Table, exact: Table, members: Sequence[Observation], bounds: LossBounds) -> bool:
    """Judged by the model of hipDNN's policy, and not by the arithmetic that chose the rules."""
    rows = []
    for member in members:
        engine = engine_under(table, member)
        before, after = member.time_ms(engine_under(exact, member)), member.time_ms(engine)
        if engine in member.barred or (math.isinf(after) and math.isfinite(before)):
            return False
        if math.isfinite(before):
            rows.append((member.calls, before, after))
    if not rows:
        return True
    calls, before_ms, after_ms = np.array(rows).T
    ratio = after_ms / before_ms
    overall = max(np.exp(np.average(np.log(ratio), weights=calls)), (calls @ after_ms) / (calls @ before_ms))
    per_problem = math.inf if bounds.per_problem is None else bounds.per_problem
    return bool(overall <= 1 + bounds.overall + 1e-9 and ratio.max() <= 1 + per_problem + 1e-9)


def compact_rules(groups: Mapping[Key, Sequence[Observation]], bounds: LossBounds) -> list[Rule]:
    """A short table within the bounds, or the exact one if none is shorter."""
    exact = exact_rules(groups)
    if not exact:
        return exact
    by_family: dict[object, list[_Row]] = defaultdict(list)
    totals = np.zeros(2)
    for row in (row for group in groups.items() for row in _rows(*group)):
        by_family[row.key.op, row.key.criteria, tuple((p.tensor_id, len(p.dim)) for p in row.key.tensors)].append(row)
        for member in row.members:
            if math.isfinite(time := member.time_ms(row.engine)):
                totals += member.calls, member.calls * time
    families = [_Family(family, bounds, totals) for family in by_family.values()]
    rules, marginal_gain = _grow(families, bounds, 0.0)
    if bounds.per_problem is not None:
        # A problem over its bound costs one more rule, which is worth what the last rule gained.
        rules = min(rules, _grow(families, bounds, marginal_gain)[0], key=len)

    members = list({id(member): member for group in groups.values() for member in group}.values())
    table = Table(rules)
    reached = {table.first_match(key) for member in members for key in member.keys}
    rules = [rule for index, rule in enumerate(rules) if index in reached]
    shorter = len(rules) < len(exact) and _keeps_bounds(Table(rules), Table(exact), members, bounds)
    return rules if shorter else exact
