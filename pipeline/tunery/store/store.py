"""A folder of immutable Parquet files: writing to it in transactions, and reading it through views."""

import glob
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_STORE
from tunery.store.catalog import CATALOG, Catalog, DamagedCatalog, has_table_files
from tunery.store.changes import Change, changing, mergeable, sweep, unlisted_removed
from tunery.store.databases import VIEWS, PathsByTable, Settings, borrowed_database, new_database
from tunery.store.databases import new_connection as new_connection
from tunery.store.parts import damage, table_of_file, write_part
from tunery.store.schema import TABLES
from tunery.store.spares import keep_spares, sound_spare
from tunery.support.files import StrPath, replacing, sha256, write_lines
from tunery.support.locks import locked

# These mean that the query is wrong. Any other error of DuckDB's may come from a damaged file.
_SQL_MISTAKES = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)

Add = Callable[[str, pa.Table], None]
"""What a transaction gives: a function of a table's name and the rows to add to it."""


def literal_path(path: Path) -> str:
    """A path with its wildcards escaped, because DuckDB takes a file's name for a pattern."""
    return glob.escape(str(path.absolute()))


def records(db: duckdb.DuckDBPyConnection, query: str, parameters: object = None) -> list[dict[str, Any]]:
    """Run a query, and return each row as a dict of its columns."""
    cursor = db.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def tidy_files(change: Change) -> None:
    """Do what `Store.tidy` does, as a part of a larger change."""
    for table in TABLES:
        readable = change.keep_readable(table, change.files(table), thorough=True)
        keep_spares(change.store, readable)
        if not readable:
            change.add(table, [])  # a stock DuckDB needs at least one file
    sweep(change.store, change.catalog)
    write_lines(change.store / "views.sql", VIEWS.splitlines())


def _readable_paths(store: Path, files: Sequence[str], thorough: bool) -> list[str]:
    paths = []
    for file in files:
        path = store / file
        cause = damage(path, thorough)
        if cause is None:
            paths.append(literal_path(path))
        elif spare := sound_spare(store, file):
            log.warning("%s is damaged (%s), so its spare is read; `tunery repair` restores it", path, cause)
            paths.append(literal_path(spare))
        else:
            log.warning("%s is damaged (%s), and its rows are left out; see `tunery repair`", path, cause)
    return paths


def _paths_by_table(store: Path, catalog: Catalog, thorough: bool) -> PathsByTable:
    return {table: _readable_paths(store, catalog.tables.get(table, []), thorough) for table in TABLES}


def reading(
    store: Path, catalog: Catalog | None = None, *, thorough: bool = False, settings: Settings | None = None
) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
    """Do what `Store.connect` does for the length of a `with` block, at a small part of its cost.

    With a `catalog`, the store's own need not be readable. `borrowed_database` says what the block may do.
    """
    if catalog is None:
        catalog = Catalog.read(store)
    return borrowed_database(_paths_by_table(store, catalog, thorough), settings or {})


class Store:
    """A folder that keeps every run and every measurement, and answers SQL queries about them.

    Any number of processes may read and write one store at once. Each query sees the store as it is when the query
    starts. Opening and querying write nothing, so they work on a read-only store. There is nothing to close.

    Args:
        path: The store's folder.
        create: Make an empty store there if there is none.

    Attributes:
        path: The store's folder.

    Raises:
        InputError: The folder is not a store, or its catalog is damaged or lost.
        TuneryError: The store has a newer format than this Tunery reads.
    """

    def __init__(self, path: StrPath = DEFAULT_STORE, *, create: bool = False) -> None:
        self.path = Path(path)
        if create and not (self.path / CATALOG).exists():
            self._create()
        Catalog.read(self.path)  # raises if this is no store that we can read

    def _create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            if (self.path / CATALOG).exists():  # another process was quicker
                return
            if has_table_files(self.path):
                raise DamagedCatalog(f"{self.path / CATALOG} is missing; `tunery repair` rebuilds it")
            Catalog().write(self.path)
        self.tidy()

    def tidy(self) -> None:
        """Prepare the store for writing. Tunery's commands do this themselves.

        Damaged files are restored from their spares or moved to `damaged/`, files that were replaced over an hour ago
        are deleted, tables that an older version lacked are added, and the store's copy of `views.sql` is brought up to
        date.

        Raises:
            TuneryError: The store stays locked by another process.
        """
        with changing(self.path) as change:
            tidy_files(change)

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """Add rows to several tables in a `with` block. Readers see all that the block adds, or none of it.

        Yields:
            A function `add(name, rows)`, which takes a table's name and an Arrow table with that table's columns.
            If the block raises, nothing is added.

        Raises:
            TuneryError: The store stays locked by another process.
        """
        with unlisted_removed(self.path) as written:

            def add(name: str, table: pa.Table) -> None:
                if table.num_rows:
                    written.append(write_part(self.path, name, [table]))

            yield add
            # The files were written without the lock, which is held only for listing them.
            with changing(self.path) as change:
                for file in written:
                    change.list_file(table_of_file(file), file)
        self._merge_small_files(change.catalog)

    def append(self, **tables: pa.Table) -> None:
        """Add rows to several tables in one transaction.

        Args:
            tables: For each table's name, an Arrow table with that table's columns.

        Raises:
            TuneryError: The store stays locked by another process.
        """
        with self.transaction() as add:
            for name, table in tables.items():
                add(name, table)

    def _merge_small_files(self, catalog: Catalog) -> None:
        try:
            for table in TABLES:
                if mergeable(self.path, catalog.tables.get(table, []), generation=0):
                    with changing(self.path) as change:
                        change.compact(table)
        except OSError as error:
            # The caller's rows are stored. An error here would make it write them again.
            log.warning("The small files of %s are not merged for now: %s", self.path, error)

    def connect(self, *, thorough: bool = False, catalog: Catalog | None = None) -> duckdb.DuckDBPyConnection:
        """Open a DuckDB connection that has the store's views.

        It shows the store as it is now, and not what is written later. A damaged file is named in a warning, and its
        rows are left out unless it has a spare.

        Args:
            thorough: Check every file against its checksum first. Otherwise a large one is checked only if its
                modification time has changed.
            catalog: The list of files to read in place of the store's own, for a writer in the middle of a change.

        Returns:
            A connection to a database in memory, which the caller closes. Tables made in it do not reach the store.

        Raises:
            InputError: The store's catalog is damaged or lost.
        """
        if catalog is None:
            catalog = Catalog.read(self.path)
        return new_database(_paths_by_table(self.path, catalog, thorough))

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """Run one query over the store's views.

        Args:
            sql: One SELECT, DESCRIBE, SHOW or SUMMARIZE statement, in DuckDB's dialect.
            parameters: The values of the statement's `?` placeholders, in order.

        Returns:
            The rows, as an Arrow table.

        Raises:
            InputError: The text is not one such statement, or DuckDB cannot run it.
        """
        try:
            return self._select(sql, parameters, thorough=False)
        except _SQL_MISTAKES as error:
            raise InputError(str(error)) from None
        except duckdb.Error:
            pass  # a file may have been damaged without a change of its modification time, so all are checked
        try:
            return self._select(sql, parameters, thorough=True)
        except duckdb.Error as error:
            raise InputError(str(error)) from None

    def _select(self, sql: str, parameters: Sequence[Any], thorough: bool) -> pa.Table:
        with reading(self.path, thorough=thorough) as db:
            statements = db.extract_statements(sql)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise InputError("a store is only read: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement")
            return db.sql(sql, params=parameters).to_arrow_table()

    def blob_path(self, digest: str) -> Path:
        """Say where the store keeps a blob, which is a copy of a file from a worker's installation of a library.

        Args:
            digest: The blob's SHA-256 checksum, in hexadecimal.

        Returns:
            Its path, whether or not the store has it.
        """
        return self.path / "files" / digest

    def blob_damage(self, digest: str) -> str | None:
        """Check a blob against its checksum.

        Args:
            digest: The blob's SHA-256 checksum, in hexadecimal.

        Returns:
            What is wrong with the store's copy, or None if nothing is.
        """
        path = self.blob_path(digest)
        if not path.is_file():
            return "it is missing"
        if sha256(path) != digest:
            return "its checksum has changed"
        return None

    def add_blob(self, data: bytes) -> str:
        """Keep a copy of a file, unless the store already has a sound one.

        Args:
            data: The file's contents.

        Returns:
            Their SHA-256 checksum in hexadecimal, by which `blob_path` finds them.
        """
        digest = hashlib.sha256(data).hexdigest()
        if self.blob_damage(digest):
            with replacing(self.blob_path(digest)) as staged:
                staged.write_bytes(data)
        return digest


def open_store(path: StrPath = DEFAULT_STORE) -> Store:
    """Open a store that exists. Nothing is written to it.

    Args:
        path: The store's folder.

    Returns:
        The store, whose `query` and `connect` give its views.

    Raises:
        InputError: The folder is not a store, or its catalog is damaged.
        TuneryError: The store has a newer format than this Tunery reads.
    """
    return Store(path)


def sql(query: str, *, store: StrPath = DEFAULT_STORE) -> pa.Table:
    """Run one query over a store's views, such as `best` or `runs`.

    Args:
        query: One SELECT, DESCRIBE, SHOW or SUMMARIZE statement, in DuckDB's dialect.
        store: The store's folder.

    Returns:
        The rows, as an Arrow table. Its `to_pylist()` gives a dict for each.

    Raises:
        InputError: The folder is not a store, the text is not one such statement, or DuckDB cannot run it.
        TuneryError: The store has a newer format than this Tunery reads.
    """
    return Store(store).query(query)
