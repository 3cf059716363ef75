"""A folder of immutable Parquet files: writing to it in transactions, and reading it through views."""

import glob
import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tunery.errors import InputError, log
from tunery.files import StrPath, replacing
from tunery.store.catalog import CATALOG, Catalog, locked
from tunery.store.schema import TABLES

DEFAULT_STORE = "tunery-store"

# Files are merged in generations: this many of one make one of the next. Large files are left as they are.
_MERGE_COUNT, _LARGE_BYTES = 32, 4 << 20
_RETIRED_FOR_S = 3600.0
_VIEWS = "\n".join(
    resources.files("tunery.store").joinpath(name).read_text(encoding="utf-8") for name in ("views.sql", "analysis.sql")
)

Add = Callable[[str, pa.Table], None]


def new_connection() -> duckdb.DuckDBPyConnection:
    """DuckDB would download extensions unasked."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    db.execute("SET enable_progress_bar = false")
    return db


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
            catalog = Catalog()
            for name, schema in TABLES.items():  # a view needs at least one file
                catalog.tables[name] = [self._write(f"{name}/empty.parquet", schema.empty_table())]
            (self.path / "views.sql").write_text(_VIEWS, encoding="utf-8")
            catalog.write(self.path)

    def _write(self, file: str, table: pa.Table) -> str:
        with replacing(self.path / file) as staged, staged.open("wb") as stream:
            pq.write_table(table, stream, compression="zstd", row_group_size=1 << 17)
        return file

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """Gives a function that adds rows to a table. Readers see all that the block adds, or none of it."""
        written: list[tuple[str, str]] = []

        def add(name: str, table: pa.Table) -> None:
            if table.num_rows:
                written.append((name, self._write(f"{name}/0-{uuid4().hex}.parquet", table)))

        try:
            yield add
        except BaseException:
            for _, file in written:
                (self.path / file).unlink()
            raise
        with locked(self.path):
            catalog = Catalog.read(self.path)
            for name, file in written:
                catalog.tables[name].append(file)
            catalog.write(self.path)
            if [name for name in dict(written) if self._compact(catalog, name)]:
                catalog.write(self.path)

    def append(self, **tables: pa.Table) -> None:
        with self.transaction() as add:
            for name, table in tables.items():
                add(name, table)

    def _compact(self, catalog: Catalog, name: str) -> bool:
        """Merge small files, because a query over thousands of them is ten times slower."""
        generation, files = 0, catalog.tables[name]
        while len(small := [file for file in files if file.startswith(f"{name}/{generation}-")]) >= _MERGE_COUNT:
            small = [file for file in self._readable(small) if (self.path / file).stat().st_size < _LARGE_BYTES]
            if len(small) < _MERGE_COUNT:
                break
            generation += 1
            table = pa.concat_tables(pq.ParquetFile(self.path / file).read() for file in small)
            merged = self._write(f"{name}/{generation}-{uuid4().hex}.parquet", table)
            files[:] = [*(file for file in files if file not in small), merged]
            catalog.retired |= dict.fromkeys(small, time.time())
        for file, since in list(catalog.retired.items()) if generation else ():
            if time.time() - since > _RETIRED_FOR_S:
                (self.path / file).unlink(missing_ok=True)
                del catalog.retired[file]
        return generation > 0

    def _readable(self, files: Sequence[str]) -> list[str]:
        readable = []
        for file in files:
            try:
                pq.read_metadata(self.path / file)
                readable.append(file)
            except (OSError, pa.ArrowInvalid) as error:
                log.warning("%s is damaged, and its rows are left out: %s", self.path / file, error)
        return readable

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection with the views, over the store as it is now."""
        tables = Catalog.read(self.path).tables
        root = glob.escape(str(self.path.resolve()))
        db = new_connection()
        files = {name: [f"{root}/{file}" for file in self._readable(tables[name])] for name in TABLES}
        db.execute("SET VARIABLE catalog = ?", [files])
        db.execute(_VIEWS[_VIEWS.index("CREATE VIEW") :])
        return db

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """Run one SELECT over the views."""
        try:
            with self.connect() as db:
                statements = db.extract_statements(sql)
                if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                    raise InputError("a store is only read: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement")
                return db.sql(sql, params=parameters).to_arrow_table()
        except duckdb.Error as error:
            raise InputError(str(error)) from None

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
