"""The times in a store. They put its rows in order, so a new one must be later than all that the store holds."""

from datetime import datetime

import duckdb

from tunery.store.schema import TABLES
from tunery.support.clock import Clock

_TIME_COLUMNS = ("recorded_at", "finished_at")


def latest_time(db: duckdb.DuckDBPyConnection) -> datetime | None:
    """The latest time in the connection's store, or None if it has no trace of a run."""
    queries = []
    for table, schema in TABLES.items():
        queries += [f"SELECT max({column}) FROM stored_{table}" for column in _TIME_COLUMNS if column in schema.names]
    rows = db.execute(" UNION ALL ".join(queries)).fetchall()
    return max((latest for (latest,) in rows if latest), default=None)


def clock_after(db: duckdb.DuckDBPyConnection) -> Clock:
    """A clock that starts after the latest time in the connection's store."""
    return Clock(after=latest_time(db))
