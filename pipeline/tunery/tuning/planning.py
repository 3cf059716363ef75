"""What a store lacks."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tunery.formats.miopen.keys import perf_key
from tunery.inputs.workload import Entry, Identity
from tunery.measure.jobs import SEARCH_PARAMS, Job
from tunery.problems.conv import TF32
from tunery.providers import Candidate
from tunery.providers.info import ProviderInfo
from tunery.store.rows import flops, moved_bytes, problem_from_row, problem_table
from tunery.store.store import Store, records

# The latest complete race of each problem, if it was run as this one would be.
_DONE = """
    WITH races AS (
        SELECT problem_id, find_key, finished_at, scope, bool_or(status NOT IN ('ok', 'skipped')) AS failures
        FROM stored_results WHERE (device, provider, build, method) = (?, ?, ?, ?) AND complete GROUP BY ALL
    )
    SELECT problem_id, find_key FROM races
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id, find_key)
        AND scope = ? AND NOT (failures AND ?) AND epoch(finished_at) >= ?
"""
# FLOPs that a GPU does in the time it takes to move one byte, roughly.
_FLOPS_PER_BYTE = 50


def finished_problems(
    store: Store, profile: ProviderInfo, scope: str, retry_failed: bool = False, max_age_s: float | None = None
) -> set[Identity]:
    since = 0 if max_age_s is None else time.time() - max_age_s
    with store.connect() as db:
        return set(db.execute(_DONE, [*profile.target, scope, retry_failed, since]).fetchall())


def _as_filed(entry: Entry, profile: ProviderInfo) -> Entry:
    """With the key that the profile's library looks up."""
    if profile.has_tf32_keys or not entry.find_key:
        return entry
    return replace(entry, find_key=entry.find_key.replace(TF32, ""))


def jobs_for(
    entries: Iterable[Entry], profile: ProviderInfo, finished: set[Identity], by_calls: bool = True
) -> list[Job]:
    """Longest first, so that no long job starts last; or `by_calls`, so that a budget goes where the time does."""
    lacking = [
        (entry, (flops(entry.problem) or 0) + _FLOPS_PER_BYTE * moved_bytes(entry.problem))
        for entry in (_as_filed(entry, profile) for entry in entries)
        if entry.identity not in finished
    ]
    lacking.sort(key=lambda pair: -pair[1] * (pair[0].calls if by_calls else 1))
    return [Job(profile.provider, e.problem, e.find_key, weight=e.calls * cost) for e, cost in lacking]


_FEATURES = ["flops", "bytes", "n", "c", "k", "groups", "in_h", "fil_h", "stride_h"]
_WINNERS = f"""
    SELECT op, dtype, layout, engine, solver, params, {", ".join(_FEATURES)} FROM best JOIN problems USING (problem_id)
    WHERE device = ? AND provider = ? AND source = 'measured'"""
_HINTS = 4


def with_hints(jobs: Sequence[Job], profile: ProviderInfo, store: Store) -> list[Job]:
    """Each job with the winners of the nearest problems of its kind, of any build."""

    def point(row: Mapping[str, Any]) -> list[float]:
        return [math.log(row[name] or 1) for name in _FEATURES]

    by_kind = defaultdict(list)
    with store.connect() as db:
        for row in records(db, _WINNERS, [profile.device.name, profile.provider]):
            by_kind[row["op"], row["dtype"], row["layout"]].append(row)
    points = {kind: np.array(list(map(point, rows))) for kind, rows in by_kind.items()}
    shapes = problem_table([Entry(job.problem, job.find_key, 1) for job in jobs] if by_kind else []).to_pylist()
    hints = {}
    for shape in shapes:
        if (kind := (shape["op"], shape["dtype"], shape["layout"])) in by_kind:
            nearest = (by_kind[kind][i] for i in np.abs(points[kind] - point(shape)).sum(axis=1).argsort()[:_HINTS])
            hints[shape["problem_id"]] = tuple(
                Candidate(row["engine"], row["solver"], row["params"]) for row in nearest
            )
    return [replace(job, hints=hints.get(job.problem.id, ())) for job in jobs]


_SHARERS = """
    SELECT DISTINCT ON (problem_id, find_key) problem_id, find_key, perf_key, graph FROM stored_problems
    WHERE find_key NOT NULL AND perf_key IN (SELECT unnest(?::TEXT[])) ORDER BY problem_id, find_key, graph IS NULL"""
_LATEST_CANDIDATES = """
    SELECT problem_id, find_key, engine, solver, params, algorithm, status FROM stored_results
    WHERE (device, provider, build, method) = (?, ?, ?, ?) AND complete AND perf_key IN (SELECT unnest(?::TEXT[]))
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id, find_key) ORDER BY place"""


def sharer_jobs(store: Store, entries: Iterable[Entry], profile: ProviderInfo) -> list[Job]:
    """MIOpen loads one parameter set for all problems of a perf key, so each must meet the others' finalists.

    A search gives every problem sets of its own. These jobs race them on every known problem of the key.
    """
    keys = list({perf_key(entry.problem) for entry in entries})
    with store.connect() as db:
        known = records(db, _SHARERS, [keys])
        rows = db.execute(_LATEST_CANDIDATES, [*profile.target, keys]).fetchall()
    raced: dict[Identity, dict[Candidate, bool]] = defaultdict(dict)
    for problem_id, find_key, *candidate, status in rows:
        raced[problem_id, find_key][Candidate(*candidate)] = status == "ok"
    groups = defaultdict(list)
    for row in known:
        groups[row["perf_key"]].append((row, raced[row["problem_id"], row["find_key"]]))

    jobs = []
    for group in groups.values():
        sound = dict.fromkeys(candidate for _, own in group for candidate, ok in own.items() if ok)
        finalists = {c for _, own in group for c in {c.solver: c for c in reversed(own) if own[c]}.values() if c.params}
        if all(finalists <= own.keys() for _, own in group):
            continue
        # A new race may have other finalists, so all meet every sound set.
        for row, own in group:
            if sound.keys() - own.keys():  # its own failures too, or the new race would forget them
                candidates = tuple(c for c in sound | own if c.solver and c.params != SEARCH_PARAMS)
                jobs.append(Job(profile.provider, problem_from_row(row), row["find_key"], candidates=candidates))
    return jobs
