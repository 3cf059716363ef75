"""`tunery repair`: mending a damaged store, and saying what was lost."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from tunery.options.places import DEFAULT_STORE
from tunery.store.catalog import CATALOG, Catalog, DamagedCatalog
from tunery.store.changes import Change, changing
from tunery.store.gaps import gaps, unusable_results
from tunery.store.healing import heal_within
from tunery.store.lost_catalog import rebuilt_catalog
from tunery.store.parts import table_of_file
from tunery.store.store import Store, reading
from tunery.support.files import StrPath, as_path
from tunery.support.locks import locked


@dataclass
class RepairSummary:
    """What a repair has found. Both lists hold sentences, and both are empty if the store was sound."""

    mended: list[str] = field(default_factory=list)
    """What was restored or rebuilt."""
    lost: list[str] = field(default_factory=list)
    """What is gone, and how to get it back."""


def _describe_files(change: Change, summary: RepairSummary) -> None:
    lost = change.catalog.lost
    restored = Counter(table_of_file(file) for file in change.damaged if file not in lost)
    summary.mended += [f"{count} files of {table}, from their spares" for table, count in restored.items()]
    summary.lost += [f"the rows of {change.store / file}" for file in lost]


def _damaged_copies(store: Store, db: duckdb.DuckDBPyConnection) -> list[str]:
    names = {}
    for (files,) in db.execute("SELECT files FROM builds WHERE files NOT NULL AND source = 'measured'").fetchall():
        names.update({digest: name for name, digest in json.loads(files).items()})
    return [
        f"{store.blob_path(digest)}, the copy of {name}; `tunery tune` fetches it again from a worker that has it"
        for digest, name in sorted(names.items())
        if store.blob_damage(digest)
    ]


def _mend_catalog(store: Path, summary: RepairSummary) -> None:
    try:
        Catalog.read(store)
    except DamagedCatalog:
        with locked(store):
            rebuilt_catalog(store).commit()
        summary.mended.append(f"{store / CATALOG}, from the files on disk")


def repair(*, store: StrPath = DEFAULT_STORE) -> RepairSummary:
    """Check every file of a store, mend what can be mended, and say what is lost.

    Damaged files are kept in the store's folder `damaged`. Publishing refuses a store that has lost results. A repair
    accepts the loss, so that it goes on with what is left.

    Args:
        store: The store's folder.

    Returns:
        What was mended, and what is lost.

    Raises:
        InputError: The folder is not a store.
        Refused: The catalog must be rebuilt, and a run is still going.
        TuneryError: The store has a newer format than this Tunery reads, or stays locked by another process.
    """
    summary = RepairSummary()
    _mend_catalog(as_path(store), summary)
    target = Store(store)
    with changing(target.path) as change:
        healing = heal_within(change)
        _describe_files(change, summary)
        summary.mended += healing.rebuilt
        with reading(target.path, change.catalog) as db:
            summary.lost += dict.fromkeys([*gaps(db, change.catalog), *unusable_results(db)])
            summary.lost += _damaged_copies(target, db)
        change.catalog.lost = []
    return summary
