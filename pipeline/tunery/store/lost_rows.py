"""Working out lost rows of `runs` and `builds` from the tables that refer to them."""

from typing import Any

import duckdb

from tunery.store.schema import IMPORTED
from tunery.store.store import records
from tunery.support.clock import Clock

# The status of a run whose own rows were lost.
RECOVERED = "recovered"
# Both the status of a withdrawn run, and the table that holds its results.
WITHDRAWN = "withdrawn"

Row = dict[str, Any]

# These rows are dated as early as can be, so that the true ones win if they come back from a backup.
_LOST_RUNS = f"""
    SELECT run_id, if(bool_or(source = '{IMPORTED}'), 'import', 'tune') AS kind, '{RECOVERED}' AS status,
        min(seen_at) AS started_at, min(seen_at) AS recorded_at, []::TEXT[] AS inputs, '{{}}' AS settings,
        'unknown' AS tunery_version
    FROM (
        SELECT run_id, source, recorded_at AS seen_at FROM stored_builds
        UNION ALL SELECT run_id, NULL, min(recorded_at) FROM stored_workloads GROUP BY ALL
        UNION ALL SELECT run_id, source, min(finished_at) FROM stored_results GROUP BY ALL
        UNION ALL SELECT run_id, source, min(finished_at) FROM stored_withdrawn GROUP BY ALL
        UNION ALL SELECT run_id, source, min(finished_at) FROM stored_barred GROUP BY ALL
    ) ANTI JOIN stored_runs USING (run_id) GROUP BY run_id"""
_LATEST_STATUSES = "SELECT DISTINCT ON (run_id) * FROM stored_runs ORDER BY run_id, recorded_at DESC"
_UNRECORDED_WITHDRAWALS = f"""
    FROM ({_LATEST_STATUSES}) SEMI JOIN stored_withdrawn USING (run_id) WHERE status <> '{WITHDRAWN}'"""
_UNRECORDED_RESTORATIONS = f"""
    FROM ({_LATEST_STATUSES}) SEMI JOIN stored_results USING (run_id) ANTI JOIN stored_withdrawn USING (run_id)
    WHERE status = '{WITHDRAWN}'"""
# Another run's row of the same build has the device, the facts and the files. Imports share no build in that sense.
_BUILD = "device, provider, source, build, method"
_LOST_BUILDS = f"""
    SELECT known.* REPLACE (lost.run_id AS run_id, lost.seen_at AS recorded_at),
        known.run_id AS known_run_id, known.recorded_at AS known_at
    FROM (
        FROM (SELECT run_id, {_BUILD}, min(finished_at) AS seen_at FROM stored_results GROUP BY ALL)
        ANTI JOIN stored_builds USING (run_id, {_BUILD}) WHERE source <> '{IMPORTED}'
    ) lost JOIN (
        SELECT DISTINCT ON ({_BUILD}) * FROM stored_builds ORDER BY recorded_at DESC
    ) known USING ({_BUILD})"""
_LOST_CONSUMERS = f"""
    SELECT known.* REPLACE (lost.run_id AS run_id, lost.recorded_at AS recorded_at)
    FROM ({_LOST_BUILDS}) lost JOIN stored_consumers known
    ON (known.run_id, known.recorded_at, known.device, known.provider)
        = (lost.known_run_id, lost.known_at, lost.device, lost.provider)
    WHERE NOT EXISTS (
        FROM stored_consumers held
        WHERE (held.run_id, held.recorded_at, held.provider) = (lost.run_id, lost.recorded_at, lost.provider)
    )"""


def lost_runs(db: duckdb.DuckDBPyConnection) -> list[Row]:
    """A row for each run that other tables name, and that `runs` lacks."""
    return records(db, _LOST_RUNS)


def lost_builds(db: duckdb.DuckDBPyConnection) -> list[Row]:
    """A row for each run whose results lack their build, where another run has recorded the same build."""
    return records(db, _LOST_BUILDS)


def lost_consumers(db: duckdb.DuckDBPyConnection) -> list[Row]:
    """The rows of `consumers` that go with `lost_builds`."""
    return records(db, _LOST_CONSUMERS)


def lost_statuses(db: duckdb.DuckDBPyConnection, clock: Clock) -> list[Row]:
    """A row for each run whose status does not match the table that its results are in.

    The two change together, so the status was lost. The new row is the latest, so that no older one can undo it.
    """
    rows = []
    for query, status in ((_UNRECORDED_WITHDRAWALS, WITHDRAWN), (_UNRECORDED_RESTORATIONS, RECOVERED)):
        rows += [row | {"status": status, "recorded_at": clock.now()} for row in records(db, query)]
    return rows
