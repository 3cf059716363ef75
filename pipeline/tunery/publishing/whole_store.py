"""Reading a store for a release, which damage must not make smaller."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from tunery.errors import Refused, log, some_of
from tunery.store.catalog import Catalog
from tunery.store.databases import Settings
from tunery.store.gaps import TABLES_OF_A_RELEASE, gaps, unreadable_files
from tunery.store.lost_rows import lost_runs
from tunery.store.parts import table_of_file
from tunery.store.store import Store, reading


def _loss(store: Store, catalog: Catalog, db: duckdb.DuckDBPyConnection, unreadable: list[str]) -> str | None:
    """A sentence on what a release would lack, or None."""
    needed = [str(store.path / file) for file in unreadable if table_of_file(file) in TABLES_OF_A_RELEASE]
    if needed:
        return f"{some_of(needed)} is damaged"
    found = gaps(db, catalog)
    if found:
        lost = [str(store.path / file) for file in catalog.lost]
        return f"{some_of(lost)} was lost to damage ({some_of(found)})"
    return None


@contextmanager
def whole_store(store: Store, *, force: bool, settings: Settings) -> Iterator[duckdb.DuckDBPyConnection]:
    """Gives a connection to a store whose every file has been checked. Raises Refused if it has lost results."""
    catalog = Catalog.read(store.path)
    unreadable = unreadable_files(store.path, catalog)
    with reading(store.path, catalog, thorough=True, settings=settings) as db:
        loss = _loss(store, catalog, db, unreadable)
        if loss and not force:
            raise Refused(
                f"nothing is published, since {loss}. `tunery repair` says what is lost, and accepts the loss; "
                "--force publishes all the same"
            )
        if loss:
            log.warning("Publishing by force, although %s", loss)
        if lost_runs(db):
            raise Refused(f"nothing is published, since {store.path / 'runs'} has lost rows; run `tunery repair`")
        yield db
