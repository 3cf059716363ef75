"""One Parquet file of a store. Its name, GENERATION-ID-CHECKSUM-MTIME, says what it held when it was written."""

import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from tunery.store.schema import TABLES
from tunery.support.files import replacing

# A larger file is never merged again, and has this in place of a generation.
LARGE_BYTES, _LARGE = 4 << 20, "x"
ROW_GROUP = 1 << 17


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


def write_part(store: Path, table: str, pieces: Iterable[pa.Table | pa.RecordBatch], generation: int = 0) -> str:
    """Holds one row group in memory at most. Returns the file's name within the store."""
    plain, schema = store / table / uuid4().hex[:20], TABLES[table]
    with (
        replacing(plain) as staged,
        staged.open("wb") as stream,
        pq.ParquetWriter(stream, schema, compression="zstd") as writer,
    ):
        group = schema.empty_table()
        for piece in pieces:
            group = pa.concat_tables([group, pa.table(piece).cast(schema)])
            if group.num_rows >= ROW_GROUP:
                writer.write_table(group, ROW_GROUP)
                group = schema.empty_table()
        if group.num_rows:
            writer.write_table(group)
    stat = plain.stat()
    age = _LARGE if stat.st_size >= LARGE_BYTES else generation
    name = f"{table}/{age}-{plain.name}-{_checksum(plain)}-{stat.st_mtime_ns:x}.parquet"
    plain.rename(store / name)
    return name


def read_part(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


def damage(path: Path, thorough: bool = False) -> str | None:
    """What is wrong with a file. Unless thorough, one that has not been touched since it was written is trusted."""
    try:
        match path.stem.split("-"):
            case [_, _, checksum, written]:
                if (thorough or f"{path.stat().st_mtime_ns:x}" != written) and _checksum(path) != checksum:
                    return "its checksum has changed"
            case _:
                _read_unsummed(path, thorough)
    except FileNotFoundError:
        return "it is missing"
    except (OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None):  # the machine's fault, which says nothing of the file
            raise
        return str(error).strip()
    return None


def _read_unsummed(path: Path, whole: bool) -> None:
    with path.open("rb") as stream, pq.ParquetFile(stream) as file:
        for _ in file.iter_batches(use_threads=False) if whole else ():
            pass
