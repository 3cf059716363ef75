"""What a run's inputs say of their applications. It is kept in the run's settings."""

import json
from collections.abc import Iterable

import duckdb

from tunery.consumers import Application

_SETTING = "applications"
_LATEST_FIRST = f"""
    SELECT settings -> '{_SETTING}' FROM runs
    WHERE status <> 'withdrawn' AND json_exists(settings, '{_SETTING}') ORDER BY started_at DESC"""


def application_settings(applications: Iterable[Application]) -> dict[str, object]:
    """To be added to a run's settings."""
    recorded = [application._asdict() for application in applications]
    return {_SETTING: recorded} if recorded else {}


def stored_applications(db: duckdb.DuckDBPyConnection) -> list[Application]:
    """The latest first."""
    found = []
    for (text,) in db.execute(_LATEST_FIRST).fetchall():
        found += [Application(**fields) for fields in reversed(json.loads(text))]
    return found
