"""What a store lacks."""

from collections.abc import Iterable

from tunery.measure.jobs import Job, Profile
from tunery.problems.workload import Entry, Identity
from tunery.store.rows import flops, moved_bytes
from tunery.store.store import Store

# The latest complete race of each problem, if it was run as this one would be.
_DONE = """
    WITH races AS (
        SELECT problem_id, find_key, finished_at, scope, bool_or(status NOT IN ('ok', 'skipped')) AS failures
        FROM stored_results WHERE (device, provider, build, method) = (?, ?, ?, ?) AND complete GROUP BY ALL
    )
    SELECT problem_id, find_key FROM races
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id, find_key)
        AND scope = ? AND NOT (failures AND ?)
"""
# FLOPs that a GPU does in the time it takes to move one byte, roughly.
_FLOPS_PER_BYTE = 50


def finished_problems(store: Store, profile: Profile, scope: str, retry_failed: bool = False) -> set[Identity]:
    with store.connect() as db:
        return set(db.execute(_DONE, [*profile.target, scope, retry_failed]).fetchall())


def jobs_for(entries: Iterable[Entry], profile: Profile, finished: set[Identity]) -> list[Job]:
    """Heaviest first: a budget then goes where the workload's time does, and no long job starts last."""

    def weight(entry: Entry) -> int:
        return entry.calls * ((flops(entry.problem) or 0) + _FLOPS_PER_BYTE * moved_bytes(entry.problem))

    lacking = sorted((entry for entry in entries if entry.identity not in finished), key=weight, reverse=True)
    return [Job(profile.provider, entry.problem, entry.find_key, entry.calls) for entry in lacking]
