"""A folder of immutable Parquet files: writing to it in transactions, and reading it through views."""

import glob
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_STORE
from tunery.store.catalog import CATALOG, Catalog
from tunery.store.changes import changing, mergeable, sweep, unlisted_removed
from tunery.store.parts import damage, write_part
from tunery.store.schema import TABLES
from tunery.support.files import StrPath, replacing, write_lines
from tunery.support.locks import locked

_MISTAKES = duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException
_VIEWS = "\n".join(
    resources.files("tunery.store").joinpath(name).read_text(encoding="utf-8") for name in ("views.sql", "analysis.sql")
)

Add = Callable[[str, pa.Table], None]


def new_connection() -> duckdb.DuckDBPyConnection:
    """DuckDB would download extensions unasked."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    db.execute("SET enable_progress_bar = false")
    return db


def literal_path(path: Path) -> str:
    """DuckDB takes a file's name for a pattern."""
    return glob.escape(str(path.absolute()))


class Store:
    def __init__(self, path: StrPath = DEFAULT_STORE, *, create: bool = False) -> None:
        self.path = Path(path)
        if create and not (self.path / CATALOG).exists():
            self._create()
        Catalog.read(self.path)

    def _create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            if (self.path / CATALOG).exists():
                return
            if any(path.name != "empty.parquet" for path in self.path.glob("results/*.parquet")):
                raise InputError(f"{self.path} holds results, but its {CATALOG} is missing")
            Catalog().write(self.path)
        self.tidy()

    def tidy(self) -> None:
        """What a writer does first: set damaged files aside, and bring the tables and `views.sql` up to date."""
        with changing(self.path) as change:
            for table in TABLES:
                if not change.sound(table, change.files(table), thorough=False):
                    change.add(table, [])  # a stock DuckDB needs at least one file
            sweep(self.path)
            write_lines(self.path / "views.sql", _VIEWS.splitlines())

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """Gives a function that adds rows to a table. Readers see all that the block adds, or none of it."""
        with unlisted_removed(self.path) as written:

            def add(name: str, table: pa.Table) -> None:
                if table.num_rows:
                    written.append(write_part(self.path, name, [table]))

            yield add
            with changing(self.path) as change:
                for file in written:
                    change.files(file.partition("/")[0]).append(file)
        self._compact([table for table, files in change.catalog.tables.items() if mergeable(self.path, files, 0)])

    def append(self, **tables: pa.Table) -> None:
        with self.transaction() as add:
            for name, table in tables.items():
                add(name, table)

    def _compact(self, tables: Sequence[str]) -> None:
        try:
            for table in tables:
                with changing(self.path) as change:
                    change.compact(table)
        except OSError as error:  # the caller's rows are stored, and must not be written again
            log.warning("The small files of %s are not merged for now: %s", self.path, error)

    def _readable(self, files: Sequence[str], thorough: bool) -> Iterator[str]:
        for file in files:
            if cause := damage(self.path / file, thorough):
                log.warning("%s is damaged, and its rows are left out: %s", self.path / file, cause)
            else:
                yield literal_path(self.path / file)

    def connect(self, *, thorough: bool = False, catalog: Catalog | None = None) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection with the views, over the store as it is now. `thorough` reads every checksum first."""
        tables = (catalog or Catalog.read(self.path)).tables
        files = {table: list(self._readable(tables.get(table, ()), thorough)) for table in TABLES}
        db = new_connection()
        db.execute("SET VARIABLE catalog = ?", [files])
        views = _VIEWS[_VIEWS.index("CREATE VIEW") :]
        for table in (table for table in TABLES if not files[table]):  # DuckDB cannot read a list of no files
            db.from_arrow(TABLES[table].empty_table()).create(f"stored_{table}")
            views = re.sub(rf"CREATE VIEW stored_{table} [^;]*;", "", views)
        db.execute(views)
        return db

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """Run one SELECT over the views."""
        try:
            try:
                return self._select(sql, parameters, thorough=False)
            except duckdb.Error as error:
                if isinstance(error, _MISTAKES):
                    raise
                return self._select(sql, parameters, thorough=True)  # a file may have rotted untouched
        except duckdb.Error as error:
            raise InputError(str(error)) from None

    def _select(self, sql: str, parameters: Sequence[Any], thorough: bool) -> pa.Table:
        with self.connect(thorough=thorough) as db:
            statements = db.extract_statements(sql)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise InputError("a store is only read: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement")
            return db.sql(sql, params=parameters).to_arrow_table()

    def blob_path(self, digest: str) -> Path:
        """Where a file of a worker's installation is kept."""
        return self.path / "files" / digest

    def add_blob(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if not self.blob_path(digest).exists():
            with replacing(self.blob_path(digest)) as staged:
                staged.write_bytes(data)
        return digest


def open_store(path: StrPath = DEFAULT_STORE) -> Store:
    return Store(path)


def sql(query: str, *, store: StrPath = DEFAULT_STORE) -> pa.Table:
    """Run one SELECT over a store's views."""
    return Store(store).query(query)


def records(db: duckdb.DuckDBPyConnection, query: str, parameters: object = None) -> list[dict[str, Any]]:
    cursor = db.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
