"""Adding to one store what others hold. Doing it again adds only what is new."""

import duckdb

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_STORE
from tunery.store.barring import bar_races, barred_without_record
from tunery.store.catalog import Catalog
from tunery.store.changes import Change, changing
from tunery.store.gaps import unreadable_files
from tunery.store.healing import heal, heal_within
from tunery.store.lost_rows import WITHDRAWN, lost_runs
from tunery.store.parts import ROW_GROUP
from tunery.store.pooling import refresh_pools
from tunery.store.runs import with_status
from tunery.store.schema import MEASURED, RESULT_TABLES, TABLES
from tunery.store.store import Store, reading, records
from tunery.store.times import clock_after
from tunery.store.withdrawal import apply_withdrawals, quarantine_races, quarantined_races
from tunery.support.files import StrPath, as_path

# The columns that tell one race from another.
_RACE_COLUMNS = ("run_id", "finished_at", "device", "provider", "problem_id", "find_key", "perf_key")
_WITHDRAWN_WITHOUT_RECORD = f"""
    SELECT DISTINCT run_id FROM stored_withdrawn ANTI JOIN (FROM runs WHERE status = '{WITHDRAWN}') USING (run_id)"""
_KNOWN_RACES = " UNION ALL ".join(
    f"""SELECT run_id, finished_at, device, provider, problem_id, find_key, '{table}' = 'results' AS in_use
    FROM stored_{table} WHERE source = '{MEASURED}' AND place = 1"""
    for table in RESULT_TABLES
)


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
    # Pooled rows are worked out again, from the nodes that are in use here.
    return f"FROM theirs ANTI JOIN ({our_races}) ours ON {same_race} WHERE NOT is_pooled(theirs.scope)"


def _rival_races_query() -> str:
    """SQL that counts the problems whose latest race in each store is unknown to the other.

    `their_races` has the other store's rows of `_KNOWN_RACES`.
    """
    latest = """SELECT device, provider, problem_id, find_key, arg_max((run_id, finished_at), finished_at) AS race
        FROM {} WHERE in_use GROUP BY ALL"""
    return f"""
        WITH our_races AS ({_KNOWN_RACES})
        SELECT count(*) FROM (
            SELECT * EXCLUDE race FROM ({latest.format("our_races")})
            ANTI JOIN their_races ON race = (run_id, finished_at)
            INTERSECT
            SELECT * EXCLUDE race FROM ({latest.format("their_races")})
            ANTI JOIN our_races ON race = (run_id, finished_at)
        )"""


def _warn_of_rival_races(ours: duckdb.DuckDBPyConnection, theirs: duckdb.DuckDBPyConnection, source: Store) -> None:
    """A race is dated after all that its store knew. So only between rivals can a wrong clock decide."""
    ours.register("their_races", theirs.sql(_KNOWN_RACES).to_arrow_table())
    [(count,)] = ours.execute(_rival_races_query()).fetchall()
    if count:
        log.warning(
            "%d problems were raced both here and in %s, and neither store knew of the other's race. Only the "
            "machines' clocks say which is the later; `tunery tune --remeasure` replaces both",
            count,
            source.path,
        )


def _copy_blobs(source: Store, target: Store) -> None:
    for path in source.path.glob("files/[!.]*"):
        digest = path.name
        if not target.blob_damage(digest):
            continue
        if source.blob_damage(digest):
            log.warning("%s is damaged, and is left out", path)
        else:
            target.add_blob(path.read_bytes())


def _copy_rows(change: Change, source: Store) -> int:
    """Add the source's new rows of every table to the change. Returns the number of new results."""
    new_results = 0
    with reading(source.path, thorough=True) as theirs, reading(change.store, change.catalog) as ours:
        _warn_of_rival_races(ours, theirs, source)
        for table in TABLES:
            their_rows = theirs.table(f"stored_{table}").to_arrow_reader(ROW_GROUP)
            ours.register("theirs", their_rows)
            ours.register("no_rows", TABLES[table].empty_table())
            for batch in ours.sql(_new_rows_query(table)).to_arrow_reader(ROW_GROUP):
                change.add(table, [batch])
                if table == "results":
                    new_results += batch.num_rows
    return new_results


def _carry_lost_withdrawals(change: Change, source: Store) -> None:
    """A source that has lost the record of a withdrawal still has the run's results out of use. So must the target."""
    with reading(source.path) as theirs, reading(change.store, change.catalog) as ours:
        out_of_use = theirs.execute(_WITHDRAWN_WITHOUT_RECORD).fetchall()
        if not out_of_use:
            return
        clock = clock_after(ours)
        latest = {row["run_id"]: row for row in records(ours, "FROM stored_runs ORDER BY recorded_at")}
        latest.update((row["run_id"], row) for row in lost_runs(ours))
    for (run_id,) in out_of_use:
        if run_id in latest and latest[run_id]["status"] != WITHDRAWN:
            change.add("runs", [with_status(latest[run_id], WITHDRAWN, clock.now())])


def _carry_moved_races(change: Change, source: Store) -> None:
    """Only the table that holds them says that these races are out of use, and the target may have them in another."""
    with reading(source.path) as theirs:
        quarantined = quarantined_races(theirs)
        barred = barred_without_record(theirs)
    quarantine_races(change, quarantined)
    bar_races(change, barred)


def _carry_losses(change: Change, source: Store) -> None:
    """What the source has lost is missing here too, and must not shrink a release unnoticed."""
    catalog = Catalog.read(source.path)
    lost = [*catalog.lost, *unreadable_files(source.path, catalog)]
    new_losses = [file for file in lost if file not in change.catalog.lost]
    if new_losses:
        change.catalog.lost += new_losses
        change.catalog.damaged_at = None


def combine(*sources: StrPath, store: StrPath = DEFAULT_STORE) -> int:
    """Add the contents of other stores to one store.

    Either all the sources are added or none is. Rows that the store already has are not added again, so the call can
    be repeated. A run or a card that was withdrawn or restored takes the latest status that any of the stores has for
    it. A damaged file in a source is named in a warning and left out. Another warning counts the problems that two
    stores raced with no knowledge of each other, since only their clocks can order those races.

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
    heal(target)
    for source in source_stores:
        _copy_blobs(source, target)
    new_results = 0
    with changing(target.path) as change:
        for source in source_stores:
            new_results += _copy_rows(change, source)
            _carry_lost_withdrawals(change, source)
            _carry_moved_races(change, source)
            _carry_losses(change, source)
        apply_withdrawals(change)
        refresh_pools(change)
        heal_within(change)
    return new_results
