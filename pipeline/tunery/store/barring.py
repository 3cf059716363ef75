"""Keeping the races of withdrawn cards in the table `barred`.

A withdrawal is a run of the kind `withdraw`, and is undone by giving that run the status `withdrawn`. The view
`withdrawn_cards` lists them. Where a race belongs follows from these records alone, whatever their order.
"""

from collections.abc import Sequence

import duckdb

from tunery.store.changes import Change
from tunery.store.lost_rows import WITHDRAWN
from tunery.store.moving import RaceId, move_races
from tunery.store.schema import RESULT_TABLES
from tunery.store.store import reading

BARRED = "barred"

# Each card that has a row in a race, in whichever table.
CARDS_OF_RACES = " UNION ALL ".join(
    f"SELECT DISTINCT run_id, finished_at, host, gpu FROM stored_{table} WHERE host NOT NULL" for table in RESULT_TABLES
)
# The races that any withdrawal covers, and whether one of those is still in force.
_COVERED = f"""
    SELECT r.run_id, r.finished_at, bool_or(w.in_force) AS in_force
    FROM ({CARDS_OF_RACES}) r JOIN withdrawn_cards w ON r.host = w.host
    WHERE (w.gpu IS NULL OR r.gpu = w.gpu) AND r.finished_at BETWEEN coalesce(w.since, '-infinity') AND w.until
    GROUP BY ALL"""
# A race in `retimed` stays there, but what it found wrong is in `results`, under the same name.
_TO_BAR = f"""
    SELECT run_id, finished_at FROM ({_COVERED})
    SEMI JOIN (
        SELECT run_id, finished_at FROM stored_results UNION SELECT run_id, finished_at FROM stored_withdrawn
    ) USING (run_id, finished_at)
    WHERE in_force"""
# A barred race that no withdrawal covers stays out of use, because the record of its withdrawal was lost.
_TO_RESTORE = f"""
    SELECT run_id, finished_at, coalesce(status = '{WITHDRAWN}', false)
    FROM ({_COVERED}) SEMI JOIN stored_barred USING (run_id, finished_at)
    LEFT JOIN (SELECT run_id, status FROM runs) USING (run_id)
    WHERE NOT in_force"""
_WITHOUT_RECORD = f"""
    SELECT DISTINCT run_id, finished_at FROM stored_barred ANTI JOIN ({_COVERED}) USING (run_id, finished_at)"""


def barred_without_record(db: duckdb.DuckDBPyConnection) -> list[RaceId]:
    """The races in `barred` whose withdrawal the store has lost."""
    return db.execute(_WITHOUT_RECORD).fetchall()


def bar_races(change: Change, races: Sequence[RaceId]) -> int:
    """Move races to `barred`, and return how many results that takes out of use.

    Those of withdrawn runs move too, so that restoring a run does not bring them back.
    """
    move_races(change, WITHDRAWN, BARRED, races)
    return move_races(change, "results", BARRED, races)


def apply_card_withdrawals(change: Change) -> int:
    """Move races into `barred` and out of it, as the records say. Returns how many results leave or enter use."""
    with reading(change.store, change.catalog) as db:
        if not db.execute("FROM withdrawn_cards").fetchall():
            return 0
        to_bar = db.execute(_TO_BAR).fetchall()
        to_restore = db.execute(_TO_RESTORE).fetchall()
    of_withdrawn_runs = [(run_id, finished_at) for run_id, finished_at, is_withdrawn in to_restore if is_withdrawn]
    of_other_runs = [(run_id, finished_at) for run_id, finished_at, is_withdrawn in to_restore if not is_withdrawn]
    move_races(change, BARRED, WITHDRAWN, of_withdrawn_runs)
    restored = move_races(change, BARRED, "results", of_other_runs)
    return restored + bar_races(change, to_bar)
