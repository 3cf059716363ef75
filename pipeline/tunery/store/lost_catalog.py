"""Making a new catalog from the files on disk.

Not all of them belong in it. Some were replaced, and some are from a write that was killed before it was listed.
"""

import tempfile
from pathlib import Path

from tunery.errors import Refused, some_of
from tunery.store.catalog import CATALOG, Catalog
from tunery.store.changes import Change, noted_files, set_aside
from tunery.store.lost_rows import RECOVERED, WITHDRAWN
from tunery.store.parts import ROW_GROUP
from tunery.store.pooling import refresh_pools
from tunery.store.runs import live_runs
from tunery.store.schema import TABLES
from tunery.store.store import reading
from tunery.store.withdrawal import apply_withdrawals

# An import is all or nothing, and one that did not finish may have written only some of its files.
_UNFINISHED_IMPORTS = f"""
    SELECT run_id FROM stored_runs WHERE kind = 'import' GROUP BY run_id
    HAVING NOT bool_or(status IN ('finished', '{RECOVERED}', '{WITHDRAWN}'))"""


def _files_on_disk(store: Path) -> Catalog:
    retired = set()
    for note in store.glob("retired/*.json"):
        retired.update(noted_files(note))
    catalog = Catalog()
    for table in TABLES:
        paths = [*store.glob(f"{table}/*.parquet"), *store.glob(f"spare/{table}/*.parquet")]
        catalog.tables[table] = sorted({f"{table}/{path.name}" for path in paths} - retired)
    return catalog


def _distinct_rows_query(table: str) -> str:
    query = f"SELECT DISTINCT * FROM stored_{table}"
    if table != "runs" and "run_id" in TABLES[table].names:
        query += f" ANTI JOIN ({_UNFINISHED_IMPORTS}) USING (run_id)"
    if table == "results":
        # A run that is in both tables was being moved. One that is in use has been moved back by now.
        query += " ANTI JOIN stored_withdrawn USING (run_id)"
    return query


def _keep_each_row_once(change: Change) -> None:
    with (
        tempfile.TemporaryDirectory(prefix=".repair-", dir=change.store) as scratch,
        reading(change.store, change.catalog, settings={"temp_directory": scratch}) as db,
    ):
        for table in TABLES:
            files = change.files(table)
            change.add(table, db.sql(_distinct_rows_query(table)).to_arrow_reader(ROW_GROUP))
            change.retire(table, files)


def rebuilt_catalog(store: Path) -> Change:
    """A change that starts from the files on disk. The caller holds the store's lock, and commits it.

    Raises Refused if a run is going on, since its unlisted files could be listed twice.
    """
    live = live_runs(store)
    if live:
        raise Refused(f"{store / CATALOG} cannot be rebuilt while run {some_of(live)} is still going; stop it first")
    change = Change(store, [], _files_on_disk(store))
    for table in TABLES:
        change.keep_readable(table, change.files(table), thorough=True)
    apply_withdrawals(change)
    _keep_each_row_once(change)
    refresh_pools(change)
    if (store / CATALOG).exists():
        set_aside(store, CATALOG)
    return change
