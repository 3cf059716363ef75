"""One change to a store's list of files, made under its lock: readers see all of it or none."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from tunery.errors import log
from tunery.store.catalog import Catalog
from tunery.store.parts import LARGE_BYTES, damage, read_part, write_part
from tunery.support.files import write_lines
from tunery.support.locks import locked

# Files are merged in generations: this many of one make one of the next.
_MERGE_COUNT = 32
# Readers may still have a replaced file on their list.
_RETIRED_FOR_S = 3600.0


class Change:
    def __init__(self, store: Path, written: list[str]) -> None:
        self.store, self.catalog, self._written = store, Catalog.read(store), written
        self.retired: list[str] = []

    def files(self, table: str) -> list[str]:
        return self.catalog.tables.setdefault(table, [])

    def add(self, table: str, pieces: Iterable[pa.Table | pa.RecordBatch], generation: int = 0) -> None:
        self._written.append(write_part(self.store, table, pieces, generation))
        self.files(table).append(self._written[-1])

    def retire(self, table: str, files: Sequence[str]) -> None:
        self.files(table)[:] = [file for file in self.files(table) if file not in files]
        self.retired += files

    def sound(self, table: str, files: Sequence[str], thorough: bool = True) -> list[str]:
        """Those of the files that can be read. The others are moved to `damaged/`."""
        for file in list(files):
            if cause := damage(self.store / file, thorough):
                aside = self.store / "damaged" / file.replace("/", "-")
                log.warning("%s is damaged (%s), and is set aside in %s", self.store / file, cause, aside.parent)
                aside.parent.mkdir(exist_ok=True)
                if (self.store / file).exists():
                    (self.store / file).replace(aside)
                self.files(table).remove(file)
        listed = set(self.files(table))
        return [file for file in files if file in listed]

    def compact(self, table: str) -> None:
        """Merge small files, because a query over thousands of them is ten times slower."""
        generation = 0
        while small := mergeable(self.store, self.files(table), generation):
            generation, small = generation + 1, self.sound(table, small)
            self.add(table, (read_part(self.store / file) for file in small), generation)
            self.retire(table, small)


def mergeable(store: Path, files: Sequence[str], generation: int) -> list[str]:
    """A generation's small files, once there are enough."""
    own = [file for file in files if f"/{generation}-" in file]
    if len(own) >= _MERGE_COUNT:
        own = [file for file in own if not (store / file).exists() or (store / file).stat().st_size < LARGE_BYTES]
    return own if len(own) >= _MERGE_COUNT else []


def sweep(store: Path) -> None:
    """Delete the files that were replaced long enough ago."""
    for note in store.glob("retired/*.json"):
        if time.time() - int(note.name.partition("-")[0]) > _RETIRED_FOR_S:
            for file in json.loads(note.read_bytes()):
                (store / file).unlink(missing_ok=True)
            note.unlink()


@contextmanager
def unlisted_removed(store: Path) -> Iterator[list[str]]:
    """Gives a list for new files. If the block fails, those that did not reach the catalog are deleted."""
    written: list[str] = []
    try:
        yield written
    except BaseException:
        for file in set(written).difference(*Catalog.read(store).tables.values()):
            (store / file).unlink(missing_ok=True)
        raise


@contextmanager
def changing(store: Path) -> Iterator[Change]:
    with locked(store), unlisted_removed(store) as written:
        change = Change(store, written)
        yield change
        retired, change.catalog.retired = [*change.retired, *change.catalog.retired], {}
        change.catalog.write(store)
        if retired:  # beside the catalog, which would otherwise grow with the rate of writing
            write_lines(store / "retired" / f"{time.time():.0f}-{uuid4().hex}.json", [json.dumps(retired)])
            sweep(store)
