"""What the page says, read from the store's views."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from tunery.errors import InputError
from tunery.report import history, listings
from tunery.report.listings import SAME_RACE, TARGET
from tunery.store.store import Store, records
from tunery.support.files import StrPath

# What the reader chooses among at the top of the page.
_SELECTION_COLUMNS = ("device", "provider", "build", "method", "workload")
# A selection's history is that of all builds.
_SERIES_COLUMNS = ("device", "provider", "method", "workload")

# A device may have no race, and only entries that are predicted or have no times.
_SELECTIONS = f"""
    SELECT l.*, product, synthetic, source, last_seen::DATE::TEXT AS date, c.covered, c.problems AS wanted
    FROM (
        FROM losses UNION ALL BY NAME SELECT *, 0 AS problems, 0 AS solved FROM (
            SELECT {TARGET} FROM untimed UNION SELECT {TARGET} FROM predictions EXCEPT SELECT {TARGET} FROM numbered
        )
    ) l JOIN (
        SELECT {TARGET}, source, arg_max(product, recorded_at) AS product, bool_or(synthetic) AS synthetic,
            max(recorded_at) AS last_seen
        FROM stored_builds GROUP BY ALL
    ) USING ({TARGET})
    LEFT JOIN coverage c USING (workload, device, provider)
    ORDER BY l.problems = 0, synthetic, source = 'imported', last_seen DESC, {TARGET}, workload NULLS FIRST"""
_SOLVERS = """
    SELECT r.*, only_solver, extra_share, slowdown FROM solver_results r LEFT JOIN solver_worth w
    ON (r.device, r.provider, r.build, r.method, r.solver) = (w.device, w.provider, w.build, w.method, w.solver)
        AND r.workload IS NOT DISTINCT FROM w.workload
    ORDER BY r.wins DESC, r.solver"""
_FAILURES = f"""
    SELECT w.device, w.provider, w.build, w.method, workload, status, solver, count(*) AS candidates,
        min(message) AS message
    FROM weighted_races w JOIN latest r ON {SAME_RACE} WHERE status <> 'ok'
    GROUP BY ALL ORDER BY min(status) = 'skipped', count(*) DESC, status, solver"""
_MEMBERS = f"""
    SELECT w.device, w.provider, w.build, w.method, w.workload, race::INT AS race, w.calls::DOUBLE AS calls
    FROM weighted_races w JOIN numbered r ON {SAME_RACE}"""


@dataclass(frozen=True)
class Contents:
    """All the data of a report."""

    selections: list[dict[str, Any]]
    """A row of `losses` for each device, provider, build, method and workload, with its solvers, its failures, and the
    history of its builds and releases."""
    members: pa.Table
    """The races of one selection after another, with their calls. A selection has `problems` of them."""
    races: pa.Table
    candidates: pa.Table
    """Those of one race after another. A race has `row_count` of them."""
    predicted: pa.Table
    """The predicted winners. They are no races, so they count in no figure."""
    untimed: pa.Table
    """The imported entries without times, which count in no figure either."""
    changes: pa.Table
    """The changes of winners."""
    versions: dict[str, str]
    """The library's version, by the id of a build."""


def _compute_once(db: duckdb.DuckDBPyConnection, view: str) -> None:
    """Replace a view that many queries use by a table of its rows."""
    db.execute(f"CREATE TABLE kept_{view} AS FROM {view}; CREATE OR REPLACE VIEW {view} AS FROM kept_{view}")


def _attach(
    selections: Iterable[dict[str, Any]], name: str, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]
) -> None:
    """Give each selection a list of the rows that agree with it in some columns, which those rows then lack."""
    groups = defaultdict(list)
    for row in rows:
        rest = {column: value for column, value in row.items() if column not in columns}
        groups[tuple(row[column] for column in columns)].append(rest)
    for selection in selections:
        selection[name] = groups[tuple(selection[column] for column in columns)]


def _members(db: duckdb.DuckDBPyConnection, selections: Sequence[Mapping[str, Any]]) -> pa.Table:
    positions = listings.text_table(selections, _SELECTION_COLUMNS)
    db.register("positions", positions.append_column("position", pa.array(range(len(selections)), pa.int32())))
    same = " AND ".join(f"m.{name} IS NOT DISTINCT FROM p.{name}" for name in _SELECTION_COLUMNS)
    query = f"SELECT race, calls FROM ({_MEMBERS}) m JOIN positions p ON {same} ORDER BY position, race"
    return db.sql(query).to_arrow_table()


def read_contents(store: Store, releases: StrPath | None = None) -> Contents:
    """`releases` is as for `write_report`. Raises InputError if the store has nothing to show."""
    with store.connect() as db:
        released = history.read_releases(db, releases)
        _compute_once(db, "latest")
        _compute_once(db, "weighted_races")
        listings.create_listings(db)
        selections = records(db, _SELECTIONS)
        if not selections:
            raise InputError(f"{store.path} has no race to report on; `tunery tune` or `tunery import` adds some")
        _attach(selections, "solvers", records(db, _SOLVERS), _SELECTION_COLUMNS)
        _attach(selections, "failures", records(db, _FAILURES), _SELECTION_COLUMNS)
        _attach(selections, "builds", history.read_builds(db), _SERIES_COLUMNS)
        _attach(selections, "releases", released, _SERIES_COLUMNS)
        return Contents(
            selections=selections,
            members=_members(db, selections),
            races=listings.read_races(db),
            candidates=listings.read_candidates(db),
            predicted=listings.read_predicted(db),
            untimed=listings.read_untimed(db),
            changes=history.read_changes(db),
            versions=history.read_versions(db),
        )
