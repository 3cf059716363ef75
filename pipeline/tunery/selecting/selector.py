"""A selector, and how it ranks the candidates of a problem.

Each solver has three sums of trees. One says how likely it is to be among a record's entries at all. The other two,
which have seen only records that hold it, give its time and its margin behind the best other solver. The two err
differently, so their mean ranks better than either. Parameters are ranked by how they did on the nearest problems.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tunery.problems.problem import Problem
from tunery.runtime import Array
from tunery.selecting.forest import Forest
from tunery.selecting.regions import Region, as_point
from tunery.selecting.sketches import Sketch, sketch_of

# What launching a kernel takes, in the unit of `cost`. Times are learned as multiples of the sum.
LAUNCH_COST = 5e8
# A workspace has some bytes that follow no size.
FIXED_WORKSPACE_BYTES = 1 << 16
# In doublings of single sizes, added up.
MAX_DISTANCE = 12.0
# A solver that is less likely than this to be in a record is not ranked.
_LEAST_PRESENCE = 0.001
# Below this likelihood a solver is put back, by a share of each factor of e that it falls short.
_DOUBTFUL_PRESENCE = 0.4
_DOUBT_PENALTY = 0.3
_MAX_PARAMS = 8
# One solver's parameters tend to fail together, so each further set is put back a little.
_REPEAT_PENALTY = 0.02
# A library ranks by time, so each candidate's is above that of the one before it.
_LEAST_STEP = 1.001


class Guess(NamedTuple):
    """One place in a predicted ranking. Nothing in it has been measured or checked."""

    solver: str
    params: str | None
    """None if no parameters of this solver recur."""
    engine: str
    algorithm: str
    time_ms: float
    workspace_bytes: int
    """A bound that held on all learned problems, with a margin."""
    presence: float
    """How likely the solver is to apply, and to be fast enough to be recorded."""


class Answer(NamedTuple):
    """What a selector says of one problem."""

    ranking: Sequence[Guess] = ()
    abstained: str | None = None
    """Why there is no ranking."""
    lead: float = 0.0
    """Of the first guess over the second, roughly as the logarithm of a ratio."""


def trait_flags(traits: tuple[str, ...], known: Sequence[tuple[int, str]]) -> list[float]:
    """Features that follow a sketch's own. `known` has each trait with its place."""
    return [float(traits[place] == trait) for place, trait in known]


def known_traits(all_traits: Sequence[tuple[str, ...]]) -> list[tuple[int, str]]:
    return sorted({pair for traits in all_traits for pair in enumerate(traits)})


def workspace_scales(tensor_bytes: Array | float, unfolded_bytes: Array | float) -> Array:
    """The sizes of which a solver's workspace may be a multiple."""
    scales = np.array([tensor_bytes, unfolded_bytes, tensor_bytes + unfolded_bytes], float)
    return np.asarray(scales + FIXED_WORKSPACE_BYTES)


class KnownSolver(NamedTuple):
    """A solver of one kind of problem."""

    solver: str
    engine: str
    algorithm: str
    workspace_scale: int
    """An index into `workspace_scales`."""
    workspace_factor: float


@dataclass(frozen=True)
class KindModel:
    """All that was learned of one kind of problem."""

    solvers: Sequence[KnownSolver]
    presence: Forest
    """For each solver, a logit."""
    speed: Forest
    """For each solver its time and its margin, and last how much slower than the best the default is."""
    traits: Sequence[tuple[str, ...]]
    regions: Sequence[Region]
    """For each of `traits`, as is the next."""
    params: Sequence[Sequence[str]]
    """Those of a region's choices."""

    @cached_property
    def _known_traits(self) -> list[tuple[int, str]]:
        return known_traits(self.traits)

    def _features(self, sketch: Sketch) -> list[float]:
        return sketch.features + trait_flags(sketch.traits, self._known_traits)

    def default_loss(self, sketch: Sketch) -> float:
        """The share by which the default is expected to be slower than the best."""
        (log_ratio,) = self.speed.predict(self._features(sketch), [2 * len(self.solvers)])
        return math.expm1(max(0.0, log_ratio))

    def _best_params(
        self, region_index: int, distances: Array, neighbours: Array
    ) -> dict[int, list[tuple[float, str]]]:
        """By solver, its best few, each with its loss against the first."""
        region = self.regions[region_index]
        losses = region.expected_losses(distances, neighbours)
        order = np.lexsort((losses, region.solver_of))
        solvers = region.solver_of[order]
        firsts = np.searchsorted(solvers, solvers)
        is_kept = np.arange(len(order)) - firsts < _MAX_PARAMS
        behind = losses[order] - losses[order][firsts]
        best: dict[int, list[tuple[float, str]]] = {}
        for solver, choice, loss in zip(*(one[is_kept].tolist() for one in (solvers, order, behind)), strict=True):
            best.setdefault(solver, []).append((loss, self.params[region_index][choice]))
        return best

    def answer(self, sketch: Sketch) -> Answer:
        if sketch.traits not in self.traits:
            return Answer(abstained=f"it has learned no {sketch.kind} in {' '.join(filter(None, sketch.traits))}")
        region_index = self.traits.index(sketch.traits)
        distances, neighbours = self.regions[region_index].nearest(as_point(sketch.sizes))
        if distances[0] > MAX_DISTANCE:
            limit = f"and the limit is {MAX_DISTANCE:g}"
            return Answer(abstained=f"the nearest learned problem is {distances[0]:.1f} doublings away, {limit}")
        return self._ranked(sketch, self._best_params(region_index, distances, neighbours))

    def _ranked(self, sketch: Sketch, best_params: Mapping[int, Sequence[tuple[float, str]]]) -> Answer:
        features = self._features(sketch)
        presences = 1 / (1 + np.exp(-self.presence.predict(features)))
        likely = np.flatnonzero(presences >= min(_LEAST_PRESENCE, presences.max())).tolist()
        speeds = self.speed.predict(features, [2 * index + part for index in likely for part in (0, 1)])
        scored = []
        for index, (log_time, margin) in zip(likely, speeds.reshape(-1, 2).tolist(), strict=True):
            presence = float(presences[index])
            score = (log_time + margin) / 2 + _DOUBT_PENALTY * max(0.0, math.log(_DOUBTFUL_PRESENCE / presence))
            for repeats, (loss, params) in enumerate(best_params.get(index) or [(0.0, None)]):
                scored.append((score + loss + _REPEAT_PENALTY * repeats, index, params, log_time + loss, presence))
        scored.sort(key=itemgetter(0))

        scales = workspace_scales(*sketch.workspace_scales).tolist()
        ranking = []
        time_ms = 0.0
        for _, index, params, log_time, presence in scored:
            name, engine, algorithm, scale, factor = self.solvers[index]
            time_ms = max(_LEAST_STEP * time_ms, math.exp(log_time) * (sketch.cost + LAUNCH_COST))
            ranking.append(Guess(name, params, engine, algorithm, time_ms, math.ceil(factor * scales[scale]), presence))
        return Answer(ranking, lead=scored[1][0] - scored[0][0] if scored[1:] else 1.0)


@dataclass(frozen=True)
class Losses:
    """By what share some choices were slower than the best: 0.01 is 1%."""

    geomean: float
    p99: float
    worst: float


@dataclass(frozen=True)
class Score:
    """How a selector did on layers that it had not seen. A choice that a record lacks is passed over."""

    problems: int
    abstained: int
    first: Losses
    better_of_two: Losses
    passed_over: float
    """The share of problems whose record lacks the very first choice."""
    workspace_too_small: float
    """The share of recorded candidates that need more workspace than their bound."""


@dataclass(frozen=True)
class Origin:
    """What a selector is for, and what it was learned from."""

    device: str
    provider: str
    build: str
    """`imported` if it has seen only imported results."""
    method: str
    synthetic: bool
    problems: int
    layers: int


@dataclass(frozen=True)
class Selector:
    """Ranks one provider's candidates on one device, for problems that have not been measured."""

    origin: Origin
    kinds: Mapping[str, KindModel] = field(repr=False)
    held_out: Score | None = None
    calibration: tuple[Sequence[float], Sequence[float]] = ((0.0,), (0.5,))
    """Some leads, and for each how often a held-out first choice with such a lead was nearly the best."""

    def answer(self, sketch: Sketch) -> Answer:
        if sketch.kind not in self.kinds:
            return Answer(abstained=f"it has learned no {sketch.kind.partition('(')[0]} of this form")
        return self.kinds[sketch.kind].answer(sketch)

    def rank(self, problem: Problem) -> Answer:
        return self.answer(sketch_of(problem))

    def confidence(self, answer: Answer) -> float | None:
        """How likely its first choice is to be within 5% of the best."""
        return float(np.interp(answer.lead, *self.calibration)) if answer.ranking else None
