"""Fitting the trees of one kind of problem, with LightGBM.

A solver that a record lacks may be inapplicable or merely slow. So its absence teaches only its presence, and is never
taken for a time. A race that was narrowed or cut short does not teach even that.
"""

import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import lightgbm
import numpy as np

from tunery.runtime import Array
from tunery.selecting.examples import Examples
from tunery.selecting.forest import MAX_DEPTH, Forest
from tunery.selecting.regions import MOST_LOSS, Region, as_point
from tunery.selecting.selector import (
    LAUNCH_COST,
    KindModel,
    KnownSolver,
    known_traits,
    trait_flags,
    workspace_scales,
)

# Each booster has one thread, so that its trees do not depend on the machine's cores. Several are fitted at once.
_COMMON = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": 0, "verbose": -1}
_COMMON |= {"max_depth": MAX_DEPTH, "use_missing": False, "min_data_in_bin": 1}
_REGRESSION = {"objective": "l2", "feature_fraction": 0.6, "feature_fraction_bynode": 0.3}
_TIME = _REGRESSION | {"num_iterations": 180, "learning_rate": 0.12}
_MARGIN = _REGRESSION | {"num_iterations": 160, "learning_rate": 0.08}
_DEFAULT_LOSS = _REGRESSION | {"num_iterations": 40, "learning_rate": 0.08}
_PRESENCE = {"objective": "binary", "num_iterations": 40, "learning_rate": 0.3, "feature_fraction": 0.4}
_PRESENCE |= {"max_delta_step": 3, "lambda_l2": 1, "max_bin": 63}
# With a middling number of rows there is both time for more careful trees, and something to gain by them.
_MIDDLING_ROWS = range(200, 5000)
_CAREFUL = {"num_iterations": 360, "feature_fraction": 1.0, "feature_fraction_bynode": 0.15}
_CAREFUL_TIME = _TIME | _CAREFUL | {"learning_rate": 0.075}
_CAREFUL_MARGIN = _MARGIN | _CAREFUL | {"learning_rate": 0.04}

# A margin beyond this, as the logarithm of a ratio, says little more than that the contest is decided.
_MARGIN_SCALE = 0.7
# Of a time that rests on one or two samples.
_ROUGH_WEIGHT = 0.3
# Of the records that lack a solver, a sample of this size stands for all.
_MAX_ABSENCES = 20_000
_MAX_CHOICES = 1024
_WORKSPACE_MARGIN = 1.25


class _Task(NamedTuple):
    """One booster."""

    settings: Mapping[str, object]
    rows: Array
    labels: Array
    weights: Array


def _boosted(features: Array, task: _Task) -> Forest:
    """Trees grow with the data."""
    count = len(task.rows)
    leaves = int(np.clip(math.sqrt(count) / 3, 4, 63))
    settings = {**_COMMON, **task.settings, "num_leaves": leaves, "min_data_in_leaf": int(np.clip(count / 20, 2, 10))}
    data = lightgbm.Dataset(features[task.rows], task.labels, weight=task.weights)
    return Forest.of_booster(lightgbm.train(settings, data, keep_training_booster=True).model_to_string())


class _Times:
    """Each solver's best log time on each problem that it has one for, in the order of the problems."""

    def __init__(self, examples: Examples) -> None:
        outcomes = examples.outcomes
        timed = np.flatnonzero(np.isfinite(outcomes["time_ms"]))
        timed = timed[np.argsort(outcomes["time_ms"][timed], kind="stable")]
        pairs = outcomes["example"][timed] * len(examples.solvers) + outcomes["solver"][timed]
        self.pairs, firsts = np.unique(pairs, return_index=True)
        self.example, self.solver = np.divmod(self.pairs, len(examples.solvers))
        self.log_ms = np.log(outcomes["time_ms"][timed[firsts]])
        self.weight = np.where(outcomes["is_rough"][timed[firsts]], _ROUGH_WEIGHT, 1.0)
        self.best_log_ms = self._least(self.log_ms, len(examples))
        is_best = self.log_ms == self.best_log_ms[self.example]
        second_log_ms = self._least(np.where(is_best, np.inf, self.log_ms), len(examples))
        self.margin = self.log_ms - np.where(is_best, second_log_ms[self.example], self.best_log_ms[self.example])
        """Behind the best of the others, so that the winner's is negative."""

    def _least(self, values: Array, count: int) -> Array:
        least = np.full(count, np.inf)
        np.minimum.at(least, self.example, values)
        return least


def _speed_tasks(examples: Examples, times: _Times, solver: int) -> list[_Task]:
    own = times.solver == solver
    rows = times.example[own]
    log_times = times.log_ms[own] - np.log(examples.problems["cost"][rows] + LAUNCH_COST)
    margins = np.tanh(times.margin[own] / _MARGIN_SCALE)
    of_time, of_margin = (_CAREFUL_TIME, _CAREFUL_MARGIN) if len(rows) in _MIDDLING_ROWS else (_TIME, _MARGIN)
    return [_Task(of_time, rows, log_times, times.weight[own]), _Task(of_margin, rows, margins, times.weight[own])]


def _default_task(examples: Examples, times: _Times) -> _Task:
    outcomes = examples.outcomes
    defaults = outcomes["is_default"] & np.isfinite(outcomes["time_ms"])
    rows = outcomes["example"][defaults]
    if not len(rows):  # as in an import, of which no gain is known
        return _Task(_DEFAULT_LOSS, np.zeros(1, int), np.zeros(1), np.ones(1))
    losses = np.log(outcomes["time_ms"][defaults]) - times.best_log_ms[rows]
    return _Task(_DEFAULT_LOSS, rows, np.minimum(losses, MOST_LOSS), np.ones(len(rows)))


def _presence_task(examples: Examples, solver: int) -> _Task:
    """An imported entry is present even if its time is of no use."""
    outcomes = examples.outcomes
    counts = np.isfinite(outcomes["time_ms"]) | examples.problems["is_imported"][outcomes["example"]]
    present = np.unique(outcomes["example"][counts & (outcomes["solver"] == solver)])
    absent = np.setdiff1d(np.flatnonzero(examples.problems["is_whole"]), present, assume_unique=True)
    step = max(1, math.ceil(len(absent) / _MAX_ABSENCES))  # problems are in the order of their ids, which is random
    rows = np.concatenate([present, absent[::step]])
    labels = np.arange(len(rows)) < len(present)
    return _Task(_PRESENCE, rows, labels.astype(float), np.where(labels, 1.0, step))


def _known_solver(examples: Examples, solver: int) -> KnownSolver:
    """With the tightest bound on its workspace."""
    own = examples.outcomes["solver"] == solver
    scales = workspace_scales(*examples.problems["workspace_scales"][examples.outcomes["example"][own]].T)
    factors = (examples.outcomes["workspace_bytes"][own] / scales).max(axis=1)
    tightest = int(np.argmin(factors * np.exp(np.log(scales).mean(axis=1))))
    return KnownSolver(*examples.solvers[solver], tightest, _WORKSPACE_MARGIN * float(factors[tightest]))


def _recurring(choices: Array, layers: Array, losses: Array) -> Array:
    """The choices that have run on several layers. Of too many, those that were most often near their solver's best."""
    ran = losses < MOST_LOSS
    distinct, layer_counts = np.unique(
        np.unique(np.column_stack([choices, layers])[ran], axis=0)[:, 0], return_counts=True
    )
    recurring = distinct[layer_counts > 1]
    is_among = np.isin(choices, recurring)
    merits = np.bincount(np.searchsorted(recurring, choices[is_among]), np.exp(-10 * losses[is_among]), len(recurring))
    return np.sort(recurring[np.argsort(-merits, kind="stable")[:_MAX_CHOICES]])


def _region(examples: Examples, solvers: Array) -> tuple[Region, list[str]]:
    """`examples` are the region's, and `solvers` the kind's."""
    outcomes = examples.outcomes
    is_timed = np.isfinite(outcomes["time_ms"])
    times = _Times(examples)
    pairs = outcomes["example"] * len(examples.solvers) + outcomes["solver"]
    losses = np.full(len(pairs), MOST_LOSS)
    solvers_best = times.log_ms[np.searchsorted(times.pairs, pairs[is_timed])]
    losses[is_timed] = np.minimum(np.log(outcomes["time_ms"][is_timed]) - solvers_best, MOST_LOSS)

    telling = (outcomes["params"] >= 0) & (is_timed | ~outcomes["is_sound"])
    problems, losses = outcomes["example"][telling], losses[telling]
    choices = outcomes["solver"][telling].astype(np.int64) * len(examples.params) + outcomes["params"][telling]
    recurring = _recurring(choices, examples.problems["layer"][problems], losses)
    kept = np.isin(choices, recurring)
    solver_of, params = np.divmod(recurring, max(1, len(examples.params)))
    region = Region(
        points=as_point(examples.problems["sizes"]),
        starts=np.searchsorted(problems[kept], np.arange(len(examples) + 1)),
        choices=np.searchsorted(recurring, choices[kept]).astype(np.int32),
        losses=losses[kept].astype(np.float32),
        solver_of=np.searchsorted(solvers, solver_of),
    )
    return region, [examples.params[index] for index in params]


def fit_kind(examples: Examples) -> KindModel:
    times = _Times(examples)
    solvers = np.unique(times.solver)
    present_traits = np.unique(examples.problems["traits"])
    traits = [examples.traits[index] for index in present_traits]
    flags = np.array([trait_flags(one, known_traits(traits)) for one in examples.traits], np.float32)
    features = np.hstack([examples.problems["features"], flags[examples.problems["traits"]]])

    presence_tasks = [_presence_task(examples, solver) for solver in solvers]
    speed_tasks = [task for solver in solvers for task in _speed_tasks(examples, times, solver)]
    tasks = [*speed_tasks, _default_task(examples, times), *presence_tasks]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        forests = list(pool.map(lambda task: _boosted(features, task), tasks))
    regions = [_region(examples.where(examples.problems["traits"] == index), solvers) for index in present_traits]
    return KindModel(
        solvers=[_known_solver(examples, solver) for solver in solvers],
        presence=Forest.joined(forests[-len(solvers) :]),
        speed=Forest.joined(forests[: -len(solvers)]),
        traits=traits,
        regions=[region for region, _ in regions],
        params=[params for _, params in regions],
    )
