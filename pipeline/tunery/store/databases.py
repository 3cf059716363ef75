"""DuckDB databases in memory, which hold the views over a store's files.

Making one takes ten times as long as a small query, so the process keeps those that Tunery's own queries have used.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources

import duckdb

from tunery.store.schema import TABLES

_SCRIPTS = ("views.sql", "analysis.sql", "history.sql")
VIEWS = "\n".join(resources.files("tunery.store").joinpath(name).read_text(encoding="utf-8") for name in _SCRIPTS)

PathsByTable = Mapping[str, Sequence[str]]
"""The files that each of a store's tables is read from."""

Settings = Mapping[str, object]
"""Values for DuckDB's settings, such as `memory_limit`."""

# A database remembers the footer of each file that it has read. Beyond this size it is closed, and not kept.
_KEPT_BYTES = 32 << 20

_parsed_views: list[duckdb.Statement] = []
_idle_databases: list[duckdb.DuckDBPyConnection] = []


def new_connection() -> duckdb.DuckDBPyConnection:
    """An empty database in memory, which downloads no extensions and draws no progress bar, as DuckDB's would."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    db.execute("SET enable_progress_bar = false")
    return db


def _view_statements(db: duckdb.DuckDBPyConnection) -> list[duckdb.Statement]:
    """They are parsed once, and serve every database."""
    if not _parsed_views:
        # The script begins by reading the catalog in the current folder, which is only for a stock DuckDB.
        _parsed_views[:] = db.extract_statements(VIEWS[VIEWS.index("CREATE VIEW") :])
    return _parsed_views


def _use_files(db: duckdb.DuckDBPyConnection, paths_by_table: PathsByTable) -> None:
    """The views take their files from a variable, of which each connection to a database has its own."""
    db.execute("SET VARIABLE catalog = ?", [paths_by_table])


def new_database(paths_by_table: PathsByTable) -> duckdb.DuckDBPyConnection:
    """A database with `stored_TABLE` for each table, and the views that rest on those. The caller closes it."""
    db = new_connection()
    # A view such as `best` opens each file many times. The files never change, so their footers need one reading.
    db.execute("SET GLOBAL parquet_metadata_cache = true")
    _use_files(db, paths_by_table)
    # A table has no files if all are damaged, or if the store is older than the table. DuckDB cannot read a list of no
    # files, so an empty table in memory stands in for the view.
    without_files = [table for table, paths in paths_by_table.items() if not paths]
    for table in without_files:
        db.from_arrow(TABLES[table].empty_table()).create(f"stored_{table}")
    for statement in _view_statements(db):
        if not any(f"CREATE VIEW stored_{table} " in statement.query for table in without_files):
            db.execute(statement)
    return db


def _apply(db: duckdb.DuckDBPyConnection, settings: Settings) -> None:
    for name, value in settings.items():
        db.execute(f"SET {name} = ?", [value])


def _take_database(paths_by_table: PathsByTable) -> duckdb.DuckDBPyConnection:
    try:
        return _idle_databases.pop()
    except IndexError:
        return new_database(paths_by_table)


def _make_reusable(database: duckdb.DuckDBPyConnection, settings: Settings) -> bool:
    """Undo the settings. Returns whether the database is fit for another borrower."""
    try:
        for name in settings:
            database.execute(f"RESET {name}")
        [(held_bytes,)] = database.execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()
    except duckdb.Error:  # it has had a fatal error, or has used its `temp_directory`, which then cannot be changed
        return False
    return bool(held_bytes <= _KEPT_BYTES)


@contextmanager
def borrowed_database(paths_by_table: PathsByTable, settings: Settings) -> Iterator[duckdb.DuckDBPyConnection]:
    """Gives a database like `new_database`'s, which the block has to itself. What it makes there is undone afterwards.

    The block is one transaction, so it cannot go on after a query has failed.
    """
    if not all(paths_by_table.values()):  # its stand-ins would be wrong for the next borrower
        with new_database(paths_by_table) as db:
            _apply(db, settings)
            yield db
        return

    database = _take_database(paths_by_table)
    try:
        with database.cursor() as db:
            _use_files(db, paths_by_table)
            _apply(db, settings)
            db.begin()  # closing the connection rolls it back
            yield db
    finally:
        if _make_reusable(database, settings):
            _idle_databases.append(database)
        else:
            database.close()


def _close_idle_databases() -> None:
    while True:
        try:
            _idle_databases.pop().close()
        except IndexError:
            return


# A forked process would inherit the databases without their threads.
os.register_at_fork(before=_close_idle_databases)
