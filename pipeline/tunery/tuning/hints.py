"""Hints for a job: the winners of the most similar problems in the store, which are tried first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tunery.errors import InputError
from tunery.measure.jobs import Job
from tunery.problems.conv import Conv
from tunery.problems.costs import features
from tunery.problems.problem import Problem
from tunery.providers import Candidate, ProviderInfo
from tunery.runtime import Array
from tunery.store.problem_texts import stored_problem
from tunery.store.store import Store

_HINTS = 4
# Only these operations' winners are read, since each problem must be parsed for its features.
_WINNERS = """
    SELECT graph, b.find_key, engine, solver, params FROM best b JOIN problems USING (problem_id)
    WHERE device = ? AND provider = ? AND source = 'measured' AND op IN (SELECT unnest(?::TEXT[]))
    ORDER BY problem_id, b.find_key"""


class _Family(NamedTuple):
    """Problems are compared only within one of these."""

    op: str
    dtypes: tuple[str, ...]
    layouts: tuple[str, ...]
    feature_names: tuple[str, ...]


@dataclass
class _Neighbours:
    """The tuned problems of one family."""

    winners: list[Candidate] = field(default_factory=list)
    points: list[Array] = field(default_factory=list)


def _place(problem: Problem) -> tuple[_Family, Array]:
    """The problem's family, and its features on a scale where doubling a size is the same step everywhere."""
    values = features(problem)
    conv = Conv.of(problem)
    family = _Family(
        op=problem.op,
        dtypes=tuple(tensor.dtype for tensor in problem.inputs),
        layouts=conv.layouts if conv else (),
        feature_names=tuple(values),
    )
    return family, np.log1p(np.abs(list(values.values())))


def _neighbours(store: Store, info: ProviderInfo, ops: Sequence[str]) -> dict[_Family, _Neighbours]:
    with store.connect() as db:
        rows = db.execute(_WINNERS, [info.device.name, info.provider, ops]).fetchall()
    families: dict[_Family, _Neighbours] = defaultdict(_Neighbours)
    for graph, find_key, engine, solver, params in rows:
        try:
            # A key is the quicker to read.
            family, point = _place(stored_problem(None if find_key else graph, find_key))
        except InputError:
            continue  # publishing names a problem that cannot be read back
        families[family].winners.append(Candidate(engine, solver, params))
        families[family].points.append(point)
    return dict(families)


def with_hints(jobs: Sequence[Job], info: ProviderInfo, store: Store) -> list[Job]:
    """Each job with the winners of the nearest problems of its family, of any build."""
    families = _neighbours(store, info, sorted({job.problem.op for job in jobs}))
    if not families:
        return list(jobs)
    points = {family: np.array(neighbours.points) for family, neighbours in families.items()}
    hinted = []
    for job in jobs:
        family, point = _place(job.problem)
        if family not in families:
            hinted.append(job)
            continue
        distances = np.abs(points[family] - point).sum(axis=1)
        nearest = distances.argsort(kind="stable")[:_HINTS]
        hinted.append(replace(job, hints=tuple(families[family].winners[index] for index in nearest)))
    return hinted
