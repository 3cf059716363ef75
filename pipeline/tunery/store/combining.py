"""Adding to one store what others hold. Doing it again adds only what is new."""

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_STORE
from tunery.store.changes import Change, changing
from tunery.store.parts import ROW_GROUP
from tunery.store.schema import RESULT_TABLES, TABLES
from tunery.store.store import Store
from tunery.store.withdrawal import WITHDRAWN, move_runs, quarantine_races
from tunery.support.files import StrPath, as_path, sha256

# The columns that tell one race from another.
_RACE_COLUMNS = ("run_id", "finished_at", "device", "provider", "problem_id", "find_key", "perf_key")


def _new_rows_query(table: str) -> str:
    """SQL for the rows of `theirs`, which is another store's table, that the connection's own store lacks."""
    if table not in RESULT_TABLES:
        # Either store may be older than some of the columns. `no_rows` has them all, and so puts them in one order.
        return f"""(FROM no_rows UNION ALL BY NAME FROM theirs)
            EXCEPT (FROM no_rows UNION ALL BY NAME FROM stored_{table})"""
    # A race moves to another table when it is withdrawn or quarantined, so it is new only if none of them has it.
    columns = ", ".join(_RACE_COLUMNS)
    our_races = " UNION ".join(f"SELECT {columns} FROM stored_{name}" for name in RESULT_TABLES)
    same_race = " AND ".join(f"theirs.{column} IS NOT DISTINCT FROM ours.{column}" for column in _RACE_COLUMNS)
    return f"FROM theirs ANTI JOIN ({our_races}) ours ON {same_race}"


def _copy_blobs(source: Store, target: Store) -> None:
    for path in source.path.glob("files/[!.]*"):
        digest = path.name
        if target.blob_path(digest).exists():
            continue
        if sha256(path) == digest:
            target.add_blob(path.read_bytes())
        else:
            log.warning("%s is damaged, and is left out", path)


def _copy_rows(change: Change, source: Store, target: Store) -> int:
    """Add the source's new rows of every table to the change. Returns the number of new results."""
    new_results = 0
    with source.connect(thorough=True) as theirs, target.connect(catalog=change.catalog) as ours:
        for table in TABLES:
            their_rows = theirs.table(f"stored_{table}").to_arrow_reader(ROW_GROUP)
            ours.register("theirs", their_rows)
            ours.register("no_rows", TABLES[table].empty_table())
            for batch in ours.sql(_new_rows_query(table)).to_arrow_reader(ROW_GROUP):
                change.add(table, [batch])
                if table == "results":
                    new_results += batch.num_rows
    return new_results


def _apply_withdrawals(change: Change, target: Store) -> None:
    """Move each race to the table where it now belongs.

    One store may have withdrawn, restored or quarantined races that another still holds as they were before.
    """
    with target.connect(catalog=change.catalog) as db:
        statuses = db.execute("SELECT run_id, status FROM runs").fetchall()
        quarantined = db.execute("SELECT DISTINCT run_id, finished_at FROM stored_benched").fetchall()
    withdrawn_runs = [run_id for run_id, status in statuses if status == WITHDRAWN]
    runs_in_use = [run_id for run_id, status in statuses if status != WITHDRAWN]
    quarantine_races(change, quarantined)
    move_runs(change, withdrawn_runs)
    move_runs(change, runs_in_use, undo=True)


def combine(*sources: StrPath, store: StrPath = DEFAULT_STORE) -> int:
    """Add the contents of other stores to one store.

    Either all the sources are added or none is. Rows that the store already has are not added again, so the call can
    be repeated. A run that was withdrawn or restored takes the latest status that any of the stores has for it. A
    damaged file in a source is named in a warning and left out.

    Args:
        sources: The folders of the stores to add. They are only read, and may be of an older version.
        store: The folder of the store to add them to. It is made if it does not exist.

    Returns:
        The number of new results. A result is one candidate's row in one race.

    Raises:
        InputError: No source is given, a source is not a store, or a store's catalog is damaged.
        TuneryError: A store has a newer format than this Tunery reads, or `store` stays locked by another process.
    """
    if not sources:
        raise InputError("name at least one store to add")
    source_stores = [Store(as_path(path)) for path in sources]
    target = Store(store, create=True)
    target.tidy()
    for source in source_stores:
        _copy_blobs(source, target)
    new_results = 0
    with changing(target.path) as change:
        for source in source_stores:
            new_results += _copy_rows(change, source, target)
        _apply_withdrawals(change, target)
    return new_results
