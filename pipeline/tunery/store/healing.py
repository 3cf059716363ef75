"""What every writer does first: it finds damage, and mends what can be mended without asking."""

from dataclasses import dataclass, field

from tunery.errors import log
from tunery.store import lost_rows
from tunery.store.changes import Change, changing
from tunery.store.gaps import gaps
from tunery.store.pooling import refresh_pools
from tunery.store.schema import table_of
from tunery.store.store import Store, reading, tidy_files
from tunery.store.times import latest_time
from tunery.support.clock import Clock


@dataclass
class Healing:
    """What healing a store has found."""

    clock: Clock
    """It starts after every time in the store."""
    rebuilt: list[str] = field(default_factory=list)
    """A sentence for each kind of rows that were worked out again."""


def _add_rows(change: Change, table: str, rows: list[lost_rows.Row], what: str) -> list[str]:
    """Returns a sentence on them, if there are any."""
    if not rows:
        return []
    change.add(table, [table_of(table, rows)])
    return [f"{len(rows)} {what}"]


def _rebuild_rows(change: Change) -> Healing:
    with reading(change.store, change.catalog) as db:
        latest = latest_time(db)
        healing = Healing(Clock(after=latest))
        if latest is None:  # there is nothing to rebuild rows from
            return healing
        healing.rebuilt += _add_rows(change, "runs", lost_rows.lost_runs(db), "runs, without their inputs and settings")
        builds = lost_rows.lost_builds(db)
        if builds:
            healing.rebuilt += _add_rows(change, "builds", builds, "builds, from those of other runs")
            healing.rebuilt += _add_rows(change, "consumers", lost_rows.lost_consumers(db), "lists of consumers")
        statuses = lost_rows.lost_statuses(db, healing.clock)
    if healing.rebuilt:
        with reading(change.store, change.catalog) as db:  # this one sees the rebuilt runs too
            statuses = lost_rows.lost_statuses(db, healing.clock)
    healing.rebuilt += _add_rows(change, "runs", statuses, "statuses of runs that were withdrawn or put back")
    return healing


def heal_within(change: Change) -> Healing:
    """Do what `heal` does, as a part of a larger change. Losses stay in the catalog."""
    tidy_files(change)
    if change.catalog.lost:
        refresh_pools(change)
    healing = _rebuild_rows(change)
    catalog = change.catalog
    if catalog.lost and catalog.damaged_at is None:
        catalog.damaged_at = healing.clock.now().isoformat()
    return healing


def heal(store: Store) -> Clock:
    """Tidy the store, rebuild lost rows, and forget losses that have been made good. Returns a clock for writing."""
    with changing(store.path) as change:
        healing = heal_within(change)
        if change.catalog.lost:
            with reading(store.path, change.catalog) as db:
                if not gaps(db, change.catalog):
                    change.catalog.lost = []
    for sentence in healing.rebuilt:
        log.warning("%s had lost rows. Rebuilt: %s", store.path, sentence)
    return healing.clock
