"""Finding each job's nearest problems in the store. Their winners are its hints, which are tried first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tunery.errors import InputError
from tunery.measure.jobs import Job, LikeProblem
from tunery.providers import Candidate, ProviderInfo
from tunery.runtime import Array
from tunery.store.problem_texts import stored_problem
from tunery.store.store import Store, reading
from tunery.tuning.likeness import CONV_COLUMNS, Kind, as_points, place

HINTS = 4
# A job looks at this many of the nearest tuned problems. A family that all of them skipped is tried again.
LIKE_PROBLEMS = 12
# The features of other problems than convolutions are in no column, and each must be parsed. So only the latest are.
_MAX_PARSED = 5000
# Comparing this many pairs of problems takes less time than importing SciPy's search tree.
_FEW_PAIRS = 1_000_000
# The view `problems` takes far more time and memory than these two parts of it.
_WINNERS = f"""
    WITH winners AS MATERIALIZED (
        SELECT problem_id, find_key, engine, solver, params, finished_at FROM best
        WHERE device = ? AND provider = ? AND source = 'measured'
    ), wanted AS NOT MATERIALIZED (
        FROM stored_problems WHERE op IN (SELECT unnest(?::TEXT[]))
    ), convolutions AS (
        SELECT DISTINCT problem_id, op, dtype, layout, {", ".join(CONV_COLUMNS)} FROM wanted WHERE n NOT NULL
    ), others AS (
        SELECT problem_id, op, best_graph(graph) AS graph FROM wanted WHERE n IS NULL GROUP BY ALL
    )
    FROM winners JOIN convolutions USING (problem_id)
    UNION ALL BY NAME (
        FROM winners JOIN others USING (problem_id)
        QUALIFY row_number() OVER (PARTITION BY op ORDER BY finished_at DESC, problem_id) <= {_MAX_PARSED}
    )
    ORDER BY problem_id, find_key"""


class _Tuned(NamedTuple):
    """The tuned problems of one kind."""

    rows: Array
    """Their numbers in the table of winners."""
    points: Array


def _tuned_convolutions(winners: pa.Table) -> Iterator[tuple[Kind, _Tuned]]:
    numbered = winners.append_column("row", pa.array(np.arange(len(winners))))
    convolutions = numbered.filter(numbered["n"].is_valid())
    by_kind = convolutions.group_by(["op", "dtype", "layout"], use_threads=False).aggregate([("row", "list")])
    for group in by_kind.to_pylist():
        rows = np.array(group["row_list"])
        sizes = winners.select(CONV_COLUMNS).take(rows)
        points = as_points(np.column_stack([column.to_numpy() for column in sizes.columns]))
        yield Kind(group["op"], (group["dtype"],), group["layout"]), _Tuned(rows, points)


def _tuned_others(winners: pa.Table) -> Iterator[tuple[Kind, _Tuned]]:
    points_by_row: dict[Kind, dict[int, Array]] = defaultdict(dict)
    rows = np.flatnonzero(winners["n"].is_null().to_numpy())
    for row, texts in zip(rows, winners.select(["graph", "find_key"]).take(rows).to_pylist(), strict=True):
        try:
            kind, point = place(stored_problem(texts["graph"], texts["find_key"]))
        except InputError:
            continue  # publishing names a problem that cannot be read back
        points_by_row[kind][int(row)] = point
    for kind, points in points_by_row.items():
        yield kind, _Tuned(np.array(list(points)), np.array(list(points.values())))


def _nearest(tuned: _Tuned, points: Sequence[Array]) -> Iterator[list[tuple[int, float]]]:
    """For each point, the rows of the nearest tuned problems with their distances."""
    count = min(LIKE_PROBLEMS, len(tuned.rows))
    if len(points) * len(tuned.rows) <= _FEW_PAIRS:
        all_distances = np.array([np.abs(tuned.points - point).sum(axis=1) for point in points])
        indices = all_distances.argsort(axis=1, kind="stable")[:, :count]
        distances = np.take_along_axis(all_distances, indices, axis=1)
    else:
        from scipy.spatial import KDTree

        distances, indices = KDTree(tuned.points).query(points, k=list(range(1, count + 1)), p=1)
    for rows, row_distances in zip(tuned.rows[indices].tolist(), distances.tolist(), strict=True):
        yield list(zip(rows, row_distances, strict=True))


def with_hints(jobs: Sequence[Job], info: ProviderInfo, store: Store) -> list[Job]:
    """Each job with the nearest tuned problems of its kind, of any build, and with the winners of the first few."""
    ops = sorted({job.problem.op for job in jobs})
    with reading(store.path) as db:
        winners: pa.Table = db.sql(_WINNERS, params=[info.device.name, info.provider, ops]).to_arrow_table()
    if len(winners) == 0:
        return list(jobs)
    points_by_job: dict[Kind, dict[int, Array]] = defaultdict(dict)
    for number, job in enumerate(jobs):
        kind, point = place(job.problem)
        points_by_job[kind][number] = point

    problem_ids = winners["problem_id"].to_pylist()
    names = list(zip(*(winners[name].to_pylist() for name in ("engine", "solver", "params")), strict=True))
    hinted = list(jobs)
    for kind, tuned in (*_tuned_convolutions(winners), *_tuned_others(winners)):
        if points := points_by_job.get(kind):
            for number, nearest in zip(points, _nearest(tuned, list(points.values())), strict=True):
                hinted[number] = replace(
                    jobs[number],
                    hints=tuple(Candidate(*names[row]) for row, _ in nearest[:HINTS]),
                    like_problems=tuple(LikeProblem(problem_ids[row], distance) for row, distance in nearest),
                )
    return hinted
