"""One change to a store's list of files, made under its lock. Readers see all of it or none."""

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
from tunery.store.spares import copy_part, delete_part, keep_spares, sound_spare
from tunery.support.files import write_lines
from tunery.support.locks import locked

DAMAGED = "damaged"
# Small files are merged in generations: this many of one generation make one file of the next.
_MERGE_COUNT = 32
# A replaced file is kept this long, because a reader that opened the store earlier may still need it.
_RETIRED_FOR_S = 3600.0


class Change:
    """A draft of a store's next catalog. `changing` makes one, and commits it when its block ends.

    Files are named relative to the store.
    """

    def __init__(self, store: Path, written: list[str], catalog: Catalog | None = None) -> None:
        """`written` is a list from `unlisted_removed`, to which each new file is added.

        `catalog` is what to start from, in place of the store's own.
        """
        self.store = store
        self.catalog = catalog or Catalog.read(store)
        self.retired: list[str] = []
        self.damaged: list[str] = []
        """The damaged files that this change has met."""
        self._written = written

    def files(self, table: str) -> list[str]:
        """The files that the table has now. The list is a copy."""
        return list(self.catalog.tables.get(table, []))

    def add(self, table: str, pieces: Iterable[pa.Table | pa.RecordBatch], generation: int = 0) -> None:
        """Write rows to a new file, and list it."""
        file = write_part(self.store, table, pieces, generation)
        self._written.append(file)
        self.list_file(table, file)

    def list_file(self, table: str, file: str) -> None:
        """Make a file that is already written a part of the table."""
        keep_spares(self.store, [file])
        self.catalog.tables.setdefault(table, []).append(file)

    def _unlist(self, table: str, files: Sequence[str]) -> None:
        self.catalog.tables[table] = [file for file in self.files(table) if file not in files]

    def retire(self, table: str, files: Sequence[str]) -> None:
        """Take files out of the table. They are deleted later, when no reader can still need them."""
        self._unlist(table, files)
        self.retired.extend(files)

    def keep_readable(self, table: str, files: Sequence[str], *, thorough: bool) -> list[str]:
        """Return those of the files that can be read, or can be restored from their spares.

        The others are taken out of the table and noted as lost. What is damaged is moved to `damaged/`.
        """
        readable = []
        for file in files:
            cause = damage(self.store / file, thorough)
            if cause is None or self._restore(file, cause):
                readable.append(file)
            else:
                self._unlist(table, [file])
                self.catalog.lost.append(file)
                self.catalog.damaged_at = None  # the next healing dates it
        return readable

    def _restore(self, file: str, cause: str) -> bool:
        """Set a damaged file aside. Returns whether a spare has taken its place."""
        path = self.store / file
        set_aside(self.store, file)
        spare = sound_spare(self.store, file)
        if spare is None:
            fate = f"is set aside in {self.store / DAMAGED}; `tunery repair` says what is lost"
        else:
            copy_part(spare, path)
            fate = "is restored from its spare"
        self.damaged.append(file)
        log.warning("%s is damaged (%s), and %s", path, cause, fate)
        return spare is not None

    def commit(self) -> None:
        """Replace the store's catalog. The caller holds the store's lock."""
        retired = [*self.retired, *self.catalog.retired]
        self.catalog.retired = {}
        self.catalog.write(self.store)
        if retired:
            _note_retired(self.store, retired)
            sweep(self.store, self.catalog)

    def compact(self, table: str) -> None:
        """Merge small files, because a query over thousands of them is ten times slower."""
        generation = 0
        while small_files := mergeable(self.store, self.files(table), generation):
            readable = self.keep_readable(table, small_files, thorough=True)
            generation += 1
            self.add(table, (read_part(self.store / file) for file in readable), generation)
            self.retire(table, readable)


def set_aside(store: Path, file: str) -> None:
    """Move a damaged file to `damaged/`, if it is still there."""
    folder = store / DAMAGED
    folder.mkdir(exist_ok=True)
    if (store / file).exists():
        (store / file).replace(folder / file.replace("/", "-"))


def _is_large(path: Path) -> bool:
    return path.exists() and path.stat().st_size >= LARGE_BYTES


def mergeable(store: Path, files: Sequence[str], generation: int) -> list[str]:
    """The small files of one generation, if there are enough of them to merge. Otherwise none."""
    of_generation = [file for file in files if f"/{generation}-" in file]
    if len(of_generation) < _MERGE_COUNT:  # the usual case, which is settled without asking the disk
        return []
    small_files = [file for file in of_generation if not _is_large(store / file)]
    if len(small_files) < _MERGE_COUNT:
        return []
    return small_files


def _note_retired(store: Path, files: Sequence[str]) -> None:
    """List replaced files in a note, `retired/TIME-ID.json`. In the catalog they would slow every write down."""
    note = store / "retired" / f"{time.time():.0f}-{uuid4().hex}.json"
    write_lines(note, [json.dumps(files)])


def noted_files(note: Path) -> list[str]:
    """The files that a note in `retired/` lists. If it is damaged, they are only left on the disk."""
    try:
        return [str(file) for file in json.loads(note.read_bytes())]
    except (ValueError, TypeError) as error:
        log.warning("%s is damaged, so the replaced files that it lists are not deleted: %s", note, error)
        return []


def sweep(store: Path, catalog: Catalog) -> None:
    """Delete the files that were replaced long enough ago, and their notes."""
    for note in store.glob("retired/*.json"):
        retired_at = int(note.name.partition("-")[0])
        if time.time() - retired_at > _RETIRED_FOR_S:
            for file in set(noted_files(note)).difference(catalog.files):
                delete_part(store, file)
            note.unlink()


@contextmanager
def unlisted_removed(store: Path) -> Iterator[list[str]]:
    """Gives a list in which to note new files. If the block fails, those that did not reach the catalog are deleted."""
    written: list[str] = []
    try:
        yield written
    except BaseException:
        for file in set(written).difference(Catalog.read(store).files):
            delete_part(store, file)
        raise


@contextmanager
def changing(store: Path) -> Iterator[Change]:
    """Locks the store and gives a Change, which is committed if the block succeeds."""
    with locked(store), unlisted_removed(store) as written:
        change = Change(store, written)
        yield change
        change.commit()
