"""What a store lacks after damage, and whether a release from it would therefore be too small."""

import json
from datetime import datetime
from pathlib import Path

import duckdb

from tunery.errors import some_of
from tunery.store.catalog import Catalog
from tunery.store.parts import damage, table_of_file
from tunery.store.schema import IMPORTED, MEASURED
from tunery.store.spares import sound_spare

# Without a file of any other table, a release still has all its records.
TABLES_OF_A_RELEASE = ("results", "problems", "builds", "consumers")

# The problems that a run was given, and that have neither a race of its build nor a later one.
_UNRACED = f"""
    WITH raced AS (
        SELECT device, provider, build, problem_id, max(finished_at) AS finished_at FROM stored_results
        WHERE source = '{MEASURED}' AND place = 1 GROUP BY ALL
    )
    SELECT device, provider, count(DISTINCT problem_id), list(DISTINCT workload ORDER BY workload)
    FROM stored_builds b JOIN stored_workloads w USING (run_id)
    SEMI JOIN (FROM runs WHERE status <> 'withdrawn' AND started_at < $damaged_at) USING (run_id)
    WHERE NOT EXISTS (
        FROM raced r WHERE (r.device, r.provider, r.problem_id) = (b.device, b.provider, w.problem_id)
            AND (r.build = b.build OR r.finished_at > b.recorded_at)
    ) GROUP BY ALL ORDER BY ALL"""
_IMPORTS = f"""
    SELECT device, facts, recorded_at > $damaged_at FROM stored_builds
    SEMI JOIN (FROM runs WHERE status <> 'withdrawn') USING (run_id) WHERE source = '{IMPORTED}'"""
_WITHOUT_BUILD = """
    SELECT device, provider, count(DISTINCT problem_id) FROM stored_results
    ANTI JOIN stored_builds USING (device, provider, build, method) GROUP BY ALL ORDER BY ALL"""
# A key is enough to read a problem back.
_WITHOUT_PROBLEM = """
    SELECT count(DISTINCT problem_id) FROM stored_results ANTI JOIN stored_problems USING (problem_id)
    WHERE find_key IS NULL AND problem_id NOT NULL AND place = 1"""
_WITHOUT_CONSUMERS = """
    SELECT DISTINCT device, provider FROM builds WHERE consumers IS NULL AND last_seen < $damaged_at ORDER BY ALL"""


def _result_gaps(db: duckdb.DuckDBPyConnection, damaged_at: datetime) -> list[str]:
    found = []
    for device, provider, count, workloads in db.execute(_UNRACED, {"damaged_at": damaged_at}).fetchall():
        found.append(f"{device}/{provider}: {count} problems of {some_of(workloads)} have no race; tune them again")
    return found


def _import_gaps(db: duckdb.DuckDBPyConnection, damaged_at: datetime) -> list[str]:
    """Nothing says how many rows an import had, so each that has not been repeated since may have lost some."""
    before: set[tuple[str, str]] = set()
    since: set[tuple[str, str]] = set()
    for device, facts, is_since in db.execute(_IMPORTS, {"damaged_at": damaged_at}).fetchall():
        imported = since if is_since else before
        imported.update((device, name) for name in json.loads(facts).get("files", ()))
    return [f"{device}: results from {name} may be lost; import it again" for device, name in sorted(before - since)]


def _consumer_gaps(db: duckdb.DuckDBPyConnection, damaged_at: datetime) -> list[str]:
    found = []
    for device, provider in db.execute(_WITHOUT_CONSUMERS, {"damaged_at": damaged_at}).fetchall():
        found.append(f"{device}/{provider}: the names of its consumers may be lost; tune or import for it again")
    return found


def unusable_results(db: duckdb.DuckDBPyConnection) -> list[str]:
    """A sentence for each kind of results that the store holds and cannot publish, since a row of theirs is lost."""
    found = []
    for device, provider, count in db.execute(_WITHOUT_BUILD).fetchall():
        found.append(
            f"{device}/{provider}: the results of {count} problems have lost their build; "
            "tuning with that build, or importing their files again, brings them back"
        )
    [(count,)] = db.execute(_WITHOUT_PROBLEM).fetchall()
    if count:
        found.append(f"{count} problems have results and are themselves lost; tuning their inputs brings them back")
    return found


def gaps(db: duckdb.DuckDBPyConnection, catalog: Catalog) -> list[str]:
    """A sentence for each thing that the catalog's lost files may have held, and that has not come back since."""
    tables = {table_of_file(file) for file in catalog.lost}
    damaged_at = datetime.fromisoformat(catalog.damaged_at) if catalog.damaged_at else datetime.max
    found = []
    if "results" in tables:
        found += _result_gaps(db, damaged_at)
        found += _import_gaps(db, damaged_at)
    if "consumers" in tables:
        found += _consumer_gaps(db, damaged_at)
    if not tables.isdisjoint(("builds", "problems")):
        found += unusable_results(db)
    return found


def unreadable_files(store: Path, catalog: Catalog) -> list[str]:
    """The listed files that are damaged and have no spare. Every file is read in full."""
    return [file for file in catalog.files if damage(store / file, thorough=True) and not sound_spare(store, file)]
