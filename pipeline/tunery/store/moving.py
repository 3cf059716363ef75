"""Moving rows from one table of results to another. Files never change, so each that has such rows is split."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from tunery.store.changes import Change
from tunery.store.databases import new_connection
from tunery.store.parts import ROW_GROUP
from tunery.store.store import literal_path

RaceId = tuple[str, datetime]
"""A race is named by its run's id and the time when it finished."""

_FROM_FILES = "FROM read_parquet(?, hive_partitioning = false, union_by_name = true)"


def _name_in_store(path: str) -> str:
    """TABLE/FILE, as the catalog lists it."""
    return "/".join(Path(path).parts[-2:])


def move_rows(change: Change, source: str, target: str | None, condition: str, *parameters: object) -> int:
    """Move the rows that meet an SQL condition from one table to another, and return how many moved.

    Without a target they are dropped, which is only for rows that can be worked out again.
    """
    files = change.keep_readable(source, change.files(source), thorough=False)
    if not files:
        return 0
    with new_connection() as db:
        paths = [literal_path(change.store / file) for file in files]
        counting = f"SELECT filename, count(*) {_FROM_FILES} WHERE {condition} GROUP BY ALL"
        found = db.execute(counting, [paths, *parameters]).fetchall()
        moving_rows = {_name_in_store(path): count for path, count in found}
        # These are checked in full, because their new copies get new checksums, which would hide any damage.
        files_to_split = change.keep_readable(source, list(moving_rows), thorough=True)
        for file in files_to_split:
            values = [literal_path(change.store / file), *parameters]
            if target is not None:
                moving = db.sql(f"{_FROM_FILES} WHERE ({condition}) IS TRUE", params=values)
                change.add(target, moving.to_arrow_reader(ROW_GROUP))
            staying = db.sql(f"{_FROM_FILES} WHERE ({condition}) IS NOT TRUE", params=values)
            change.add(source, staying.to_arrow_reader(ROW_GROUP))
    change.retire(source, files_to_split)
    return sum(moving_rows[file] for file in files_to_split)


def move_races(change: Change, source: str, target: str | None, races: Sequence[RaceId]) -> int:
    """Move all rows of these races, as `move_rows` does."""
    if not races:
        return 0
    run_ids = [run_id for run_id, _ in races]
    finish_times = [finished_at for _, finished_at in races]
    condition = "(run_id, finished_at) IN (SELECT unnest(?::TEXT[]), unnest(?::TIMESTAMP[]))"
    return move_rows(change, source, target, condition, run_ids, finish_times)
