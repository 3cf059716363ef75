"""Adding to one store what others hold. Doing it again adds only what is new."""

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_STORE
from tunery.store.changes import Change, changing
from tunery.store.parts import ROW_GROUP
from tunery.store.schema import RESULT_TABLES, TABLES
from tunery.store.store import Store
from tunery.store.withdrawal import WITHDRAWN, move_runs, quarantine_races
from tunery.support.files import StrPath, sha256

_RACE = ("run_id", "finished_at", "device", "provider", "problem_id", "find_key", "perf_key")
_OUR_RACES = " UNION ".join(f"SELECT {', '.join(_RACE)} FROM stored_{table}" for table in RESULT_TABLES)
_NEW_RACES = f"""FROM theirs t ANTI JOIN ({_OUR_RACES}) o
    ON {" AND ".join(f"t.{column} IS NOT DISTINCT FROM o.{column}" for column in _RACE)}"""


def _copy_blobs(source: Store, target: Store) -> None:
    for path in source.path.glob("files/[!.]*"):
        if not target.blob_path(path.name).exists():
            if sha256(path) == path.name:
                target.add_blob(path.read_bytes())
            else:
                log.warning("%s is damaged, and is left out", path)


def _copy_rows(change: Change, source: Store, target: Store) -> int:
    with source.connect(thorough=True) as theirs, target.connect(catalog=change.catalog) as ours:
        counts = dict.fromkeys(TABLES, 0)
        for table in TABLES:
            ours.register("theirs", theirs.table(f"stored_{table}").to_arrow_reader(ROW_GROUP))
            query = _NEW_RACES if table in RESULT_TABLES else f"FROM theirs EXCEPT FROM stored_{table}"
            for batch in ours.sql(query).to_arrow_reader(ROW_GROUP):
                change.add(table, [batch])
                counts[table] += batch.num_rows
    return counts["results"]


def _settle(change: Change, target: Store) -> None:
    """What one store withdrew, put back or benched, another may hold as it was before."""
    with target.connect(catalog=change.catalog) as db:
        statuses = db.execute("SELECT run_id, status FROM runs").fetchall()
        benched = db.execute("SELECT DISTINCT run_id, finished_at FROM stored_benched").fetchall()
    quarantine_races(change, benched)
    move_runs(change, [run_id for run_id, status in statuses if status == WITHDRAWN])
    move_runs(change, [run_id for run_id, status in statuses if status != WITHDRAWN], undo=True)


def combine(*sources: StrPath, store: StrPath = DEFAULT_STORE) -> int:
    """Add other stores to `store`: all of them or none. Returns the number of new results."""
    if not sources:
        raise InputError("name at least one store to add")
    others = [Store(path) for path in sources]
    target = Store(store, create=True)
    target.tidy()
    for other in others:
        _copy_blobs(other, target)
    with changing(target.path) as change:
        added = sum(_copy_rows(change, other, target) for other in others)
        _settle(change, target)
    return added
