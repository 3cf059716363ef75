"""What the report's History section says, read from the views of `history.sql`."""

import json
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_OUT
from tunery.release.history import releases
from tunery.release.manifest import read_manifest
from tunery.release.plans import PLANS_NAME
from tunery.report.listings import SAME_RACE
from tunery.store.store import records
from tunery.support.files import StrPath, sha256

# Imports have no builds to follow, and can be large.
_WITHOUT_IMPORTS = """
    CREATE TABLE measured_races AS FROM build_races WHERE source = 'measured';
    CREATE OR REPLACE VIEW build_races AS FROM measured_races"""
_BUILDS = "SELECT * REPLACE (started_at::DATE::TEXT AS started_at) FROM build_history ORDER BY position DESC"
_RELEASES = "FROM release_history(?, names := ?) ORDER BY position DESC"
_CHANGES = f"""
    SELECT c.device, c.provider, c.method, workload, race::INT AS race,
        strftime(changed_at, '%Y-%m-%d %H:%M:%S') AS changed_at, run_id, cause, scope,
        old_build, old_solver, old_params, old_ms, new_build, new_solver, new_params, new_ms, speedup
    FROM winner_changes c JOIN (
        SELECT w.device, w.provider, w.problem_id, w.find_key, w.workload, race
        FROM weighted_races w JOIN numbered r ON {SAME_RACE}
    ) m ON (c.device, c.provider, c.problem_id) = (m.device, m.provider, m.problem_id)
        AND c.find_key IS NOT DISTINCT FROM m.find_key
    ORDER BY c.changed_at DESC, race, workload"""


def _has_intact_plans(release: Path) -> bool:
    for name, checksum in read_manifest(release)["checksums"].items():
        path = release / name
        if path.name == PLANS_NAME and not (path.is_file() and sha256(path) == checksum):
            log.warning("%s is not as it was published, so the report leaves that release out", path)
            return False
    return True


def _release_names(folder: Path) -> list[str]:
    """Those that can be read, the oldest first. Raises InputError if the folder holds no release."""
    return [release.name for release in releases(folder) if _has_intact_plans(folder / release.name)]


def read_releases(db: duckdb.DuckDBPyConnection, given: StrPath | None) -> list[dict[str, Any]]:
    """The rows of `release_history`. Unlike a folder that is given, the default one need not hold a release."""
    folder = Path(DEFAULT_OUT if given is None else given)
    try:
        names = _release_names(folder)
    except InputError:
        if given is not None:
            raise
        return []
    if not names:
        return []
    return records(db, _RELEASES, [str(folder.absolute()), names])


def read_builds(db: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    """The rows of `build_history` for measured results."""
    db.execute(_WITHOUT_IMPORTS)
    return records(db, _BUILDS)


def read_versions(db: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """The library's version for each build whose facts state one, by the build's id."""
    versions = {}
    for row in records(db, "SELECT provider, build, facts FROM builds WHERE source = 'measured' ORDER BY ALL"):
        facts = json.loads(row["facts"])
        version = facts.get(row["provider"]) or facts.get("version")
        if version:
            versions[row["build"]] = str(version)
    return versions


def read_changes(db: duckdb.DuckDBPyConnection) -> pa.Table:
    """The rows of `winner_changes`, the latest first, once for each workload of their problems."""
    return db.sql(_CHANGES).to_arrow_table()
