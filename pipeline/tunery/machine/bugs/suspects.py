"""The candidates of a store that a vendor should hear of: those that failed, and winners that a newer build slowed."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tunery.options.places import DEFAULT_STORE
from tunery.options.publishing import Thresholds
from tunery.problems.problem import Problem
from tunery.report.inspection import where_to_look
from tunery.store.schema import MEASURED
from tunery.store.store import reading, records
from tunery.support.files import StrPath

REGRESSED = "regressed"

# Another build may number a solver's parameters anew, so where they are absent its fastest stands in.
_SUSPECTS = f"""
    WITH tried AS MATERIALIZED (
        FROM stored_results WHERE source = '{MEASURED}' AND solver <> '' AND {{condition}}
    ), first_seen AS (
        SELECT device, provider, build, min(recorded_at) AS seen FROM stored_builds GROUP BY ALL
    ), timed AS MATERIALIZED (
        FROM tried JOIN first_seen USING (device, provider, build)
        WHERE status = 'ok' AND time_ms NOT NULL AND noise IS NULL AND method NOT LIKE 'synthetic%'
        QUALIFY finished_at = max(finished_at)
            OVER (PARTITION BY device, provider, build, method, problem_id, engine, solver, params)
    ), against_old AS (
        SELECT new.*, old.build AS old_build, old.time_ms AS old_ms
        FROM timed new JOIN timed old USING (device, provider, method, problem_id, engine, solver)
        WHERE old.place = 1 AND old.seen < new.seen
        QUALIFY row_number() OVER (
            PARTITION BY device, provider, method, problem_id, engine, solver, new.build
            ORDER BY old.seen DESC, old.finished_at DESC, new.params <> old.params, new.time_ms
        ) = 1
    )
    SELECT device, provider, build, method, problem_id, find_key, engine, solver, params, algorithm, run_id,
        finished_at, fault, message, time_ms, old_build, old_ms
    FROM (
        SELECT *, status AS fault FROM tried WHERE status NOT IN ('ok', 'skipped')
        QUALIFY finished_at = max(finished_at)
            OVER (PARTITION BY device, provider, build, problem_id, engine, solver, params)
        UNION ALL BY NAME
        SELECT * REPLACE (printf('it takes %.2f times as long as on the build %s', time_ms / old_ms, old_build)
            AS message), '{REGRESSED}' AS fault
        FROM against_old WHERE time_ms > (1 + $threshold) * old_ms
    ) ORDER BY finished_at DESC, solver, params"""


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A candidate that has failed on a problem, or has become slower. Its fields are as in the view `results`."""

    problem_id: str
    fault: str
    """Its status, such as `wrong_result` or `crash`, or else `regressed`."""
    solver: str
    params: str
    device: str
    provider: str
    build: str
    message: str | None
    time_ms: float | None
    old_build: str | None
    """For one that has regressed, the build on which it won."""
    old_ms: float | None
    find_key: str | None
    engine: str
    algorithm: str
    method: str
    run_id: str
    finished_at: datetime

    def fits(self, **wanted: str | None) -> bool:
        """Whether it has these values in its fields. None fits any."""
        return all(value in (None, getattr(self, name)) for name, value in wanted.items())


def suspects(
    problem: Problem | str | None = None, *, store: StrPath = DEFAULT_STORE, threshold: float = Thresholds.sampled
) -> list[Suspect]:
    """The store's failed and regressed candidates, the latest first.

    Args:
        problem: Only this one's. It is named as for `show`.
        store: The store's folder.
        threshold: By what share an old winner must have slowed.
    """
    with reading(Path(store)) as db:
        condition = "true"
        parameters: dict[str, object] = {"threshold": threshold}
        if problem is not None:
            column, parameters["values"] = where_to_look(db, problem)
            condition = f"{column} IN (SELECT unnest($values::TEXT[]))"
        return [Suspect(**row) for row in records(db, _SUSPECTS.format(condition=condition), parameters)]
