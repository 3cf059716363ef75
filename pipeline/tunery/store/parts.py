"""Writing, reading and checking one of a store's Parquet files, which is called a part.

A part is named TABLE/GENERATION-ID-CHECKSUM-MTIME.parquet. The generation counts how often its rows have been merged
into a larger file. The checksum and the modification time are those that it had when it was written, so damage can be
found from the name alone. Parts that version 0.1 wrote have neither.
"""

import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from tunery.errors import TuneryError, some_of
from tunery.store.schema import TABLES
from tunery.support.files import replacing

# A file of this size is never merged again. Its name has a letter in place of a generation.
LARGE_BYTES = 4 << 20
_LARGE_GENERATION = "x"
# The number of rows in one of Parquet's row groups.
ROW_GROUP = 1 << 17
_CHECKSUM_BLOCK_BYTES = 1 << 20
# A file of up to this size is checked whenever it is read, which takes under a millisecond.
_ALWAYS_CHECKED_BYTES = 1 << 20


def table_of_file(file: str) -> str:
    """From a file's name within the store."""
    return file.partition("/")[0]


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, _CHECKSUM_BLOCK_BYTES), b""):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def _modification_time(path: Path) -> str:
    return f"{path.stat().st_mtime_ns:x}"


def with_all_columns(rows: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """The rows in this schema. A column that they lack, as those of an older version may, is filled with nulls."""
    table = pa.table(rows)
    unknown = [name for name in table.column_names if name not in schema.names]
    if unknown:
        raise TuneryError(f"this Tunery does not know the column {some_of(unknown)}, and would lose it; upgrade it")
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(table.num_rows, column.type))
    return table.select(schema.names).cast(schema)


def _write_parquet(path: Path, schema: pa.Schema, pieces: Iterable[pa.Table | pa.RecordBatch]) -> None:
    with (
        replacing(path) as staged,
        staged.open("wb") as stream,
        pq.ParquetWriter(stream, schema, compression="zstd") as writer,
    ):
        pending = schema.empty_table()
        for piece in pieces:
            pending = pa.concat_tables([pending, with_all_columns(piece, schema)])
            if pending.num_rows >= ROW_GROUP:
                writer.write_table(pending, ROW_GROUP)
                pending = schema.empty_table()
        if pending.num_rows:
            writer.write_table(pending)


def write_part(store: Path, table: str, pieces: Iterable[pa.Table | pa.RecordBatch], generation: int = 0) -> str:
    """Write rows to a new file of a table, and return its name within the store. It is not yet in the catalog.

    The pieces are written as they come, so only about one row group is in memory at a time.
    """
    part_id = uuid4().hex[:20]
    unnamed = store / table / part_id
    _write_parquet(unnamed, TABLES[table], pieces)
    is_large = unnamed.stat().st_size >= LARGE_BYTES
    prefix = _LARGE_GENERATION if is_large else str(generation)
    name = f"{table}/{prefix}-{part_id}-{_checksum(unnamed)}-{_modification_time(unnamed)}.parquet"
    unnamed.rename(store / name)
    return name


def read_part(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


def damage(path: Path, thorough: bool = False) -> str | None:
    """What is wrong with a file, or None if nothing is.

    A large file whose modification time has not changed is trusted, unless `thorough` asks for all of it to be read.
    """
    try:
        match path.stem.split("-"):
            case [_, _, checksum, written_at]:
                is_small = path.stat().st_size <= _ALWAYS_CHECKED_BYTES
                needs_reading = thorough or is_small or _modification_time(path) != written_at
                if needs_reading and _checksum(path) != checksum:
                    return "its checksum has changed"
            case _:
                _try_reading(path, thorough)
    except FileNotFoundError:
        return "it is missing"
    except (OSError, pa.ArrowException) as error:
        # An error with a number comes from the operating system, and says nothing about the file's contents.
        if isinstance(error, OSError) and error.errno:
            raise
        return str(error).strip()
    return None


def _try_reading(path: Path, thorough: bool) -> None:
    """Check a file whose name has no checksum. Arrow raises if its footer is damaged or, if thorough, its rows."""
    with path.open("rb") as stream, pq.ParquetFile(stream) as file:
        if thorough:
            for _ in file.iter_batches(use_threads=False):
                pass
