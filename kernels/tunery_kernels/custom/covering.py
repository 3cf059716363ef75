"""The fewest configs among which every shape finds one that is good enough: a set cover, solved exactly."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array, csr_array

_MAX_SOLVING_S = 10.0


class Cover(NamedTuple):
    """Configs that serve all shapes."""

    configs: frozenset[str]
    is_fewest: bool
    """False if time ran out before that was proved."""


def _greedy_cover(serves: csr_array) -> list[int]:
    """The column that serves the most rows, again and again. Out of time, the solver may have found far worse."""
    columns = []
    is_unserved = np.ones(serves.shape[0])
    while is_unserved.any():
        columns.append(int(np.argmax(is_unserved @ serves)))
        is_unserved[serves[:, columns[-1:]].nonzero()[0]] = 0
    return columns


def smallest_cover(choices: Sequence[Mapping[str, float]]) -> Cover:
    """`choices` has, for each shape, the configs that are good enough with their losses. Each shape needs one."""
    losses: dict[str, dict[int, float]] = {}
    for shape, choice in enumerate(choices):
        for config, loss in choice.items():
            losses.setdefault(config, {})[shape] = loss
    configs = sorted(losses)
    if not configs:
        return Cover(frozenset(), is_fewest=True)
    cells = [(shape, column) for column, config in enumerate(configs) for shape in losses[config]]
    serves = coo_array((np.ones(len(cells)), tuple(zip(*cells, strict=True))))
    # Losses only break ties: all of a cover's together cost less than half of one more config.
    mean_losses = np.array([fmean(losses[config].values()) for config in configs])
    costs = 1 + mean_losses / (mean_losses.max() or 1) / (2 * len(choices) + 1)
    solved = milp(
        costs,
        constraints=LinearConstraint(serves, lb=1),
        integrality=1,
        bounds=Bounds(0, 1),
        options={"time_limit": _MAX_SOLVING_S, "mip_rel_gap": 1e-6},
    )
    covers = [_greedy_cover(serves.tocsr())]
    if solved.x is not None:
        covers.append(np.flatnonzero(solved.x > 0.5).tolist())
    cheapest = min(covers, key=lambda columns: costs[columns].sum())
    return Cover(frozenset(configs[column] for column in cheapest), solved.success)
