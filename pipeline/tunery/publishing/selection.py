"""Choosing the results that go into one folder of a release."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from tunery.consumers import Draft, Imported, ImportedParameters, Race, Result
from tunery.errors import InputError, log
from tunery.measure.jobs import QUICK
from tunery.options.publishing import PublishOptions
from tunery.providers import Candidate, Status
from tunery.publishing.installed_copies import InstalledCopies, imported_copies
from tunery.publishing.predictions import imagined_races, predicted_races
from tunery.selecting.keeping import Kept, kept_selectors, selector_for
from tunery.store.applications import stored_applications
from tunery.store.chosen_builds import ChosenBuild
from tunery.store.compiled import StoredKernels
from tunery.store.deciding import IMPORTED_KEY, IMPORTED_ROWS, MEASURED_ROWS
from tunery.store.problem_texts import stored_problem
from tunery.store.schema import IMPORTED, MEASURED
from tunery.store.store import Store, records
from tunery.store.wrong_candidates import wrong_candidates
from tunery.support.files import Source

# A winner that takes this many times as long as a rejected default is published only on the user's word.
FAR_SLOWER = 3
_NO_LIMIT = 2**63 - 1


def _with_graphs_and_calls(query: str) -> str:
    return f"""
        SELECT r.*, p.graph, coalesce(w.calls, 1) AS calls FROM ({query}) r
        LEFT JOIN (
            SELECT problem_id, best_graph(graph) AS graph FROM stored_problems WHERE graph NOT NULL GROUP BY ALL
        ) p USING (problem_id)
        LEFT JOIN weights w USING (problem_id)
        ORDER BY problem_id, find_key, place"""


_IMPORTED_PARAMETERS = """
    SELECT perf_key, solver, params, run_id FROM stored_results
    WHERE status = 'params_only' AND provider = ? AND list_contains(?, device)
    ORDER BY finished_at, perf_key, solver"""
_IMPORT_FACTS = f"""
    SELECT facts FROM stored_builds WHERE source = '{IMPORTED}' AND list_contains(?, device)
    ORDER BY recorded_at DESC"""
_KEPT_FILES = f"""
    SELECT files FROM stored_builds ANTI JOIN (FROM runs WHERE status = 'withdrawn') USING (run_id)
    WHERE source = '{IMPORTED}' AND files NOT NULL AND provider = ? AND list_contains(?, device) ORDER BY recorded_at"""
_SHARERS = """
    SELECT key, list(problem_id) FROM stored_keys SEMI JOIN weights USING (problem_id)
    WHERE notation = ? GROUP BY key"""


@dataclass(frozen=True)
class Selection:
    """All that one folder is written from."""

    build: ChosenBuild
    races: Sequence[Race]
    imported: Imported
    unreadable: Sequence[str]
    """The ids of problems that were raced, but cannot be read back from the store."""
    too_slow: Sequence[str]
    """The ids of problems whose default is wrong, and whose winner is left out for being far slower than that."""
    db: duckdb.DuckDBPyConnection
    predicted: Sequence[Race]

    @property
    def selector(self) -> Kept | None:
        return selector_for(kept_selectors(self.db), self.build.target, self.build.import_names)

    def _imagined(self, store: Store) -> list[Race]:
        kept = self.selector
        return (
            imagined_races(kept.load(store), [race.problem for race in self.races if race.is_measured]) if kept else []
        )

    def _imported_files(self, store: Store) -> list[Source]:
        rows = self.db.execute(_KEPT_FILES, [self.build.provider, self.build.import_names]).fetchall()
        return imported_copies(store, [pair for (files,) in rows for pair in json.loads(files).items()])

    def _sharers(self, notation: str) -> dict[str, list[str]]:
        return dict(self.db.execute(_SHARERS, [notation]).fetchall())

    def draft(self, path: Path, store: Store, options: PublishOptions) -> Draft:
        """As the consumers get it."""
        build = self.build
        return Draft(
            path=path,
            device=build.device,
            db_name=build.db_name,
            provider=build.provider,
            facts=build.facts,
            races=self.races,
            imported=replace(self.imported, files=partial(self._imported_files, store)),
            installed_files=InstalledCopies(store, build.files),
            options=options,
            applications=stored_applications(self.db),
            sharers=self._sharers,
            predicted=self.predicted,
            imagined=partial(self._imagined, store),
            compiled=StoredKernels(store, self.db, build.device, build.provider, build.build).of,
            synthetic=build.synthetic,
        )


def _result(row: Mapping[str, Any], wrong: Sequence[Candidate]) -> Result:
    """`wrong` are the problem's candidates that any race has found wrong."""
    candidate = Candidate(row["engine"], row["solver"], row["params"], row["algorithm"])
    status = Status.WRONG_RESULT if candidate in wrong else Status(row["status"])
    return Result(
        candidate=candidate,
        place=row["place"],
        status=status,
        time_ms=row["time_ms"] if status is Status.OK else math.inf,
        workspace_bytes=row["workspace_bytes"] or 0,
        checked=row.get("checked", False),
        is_default=row.get("is_default", False),
        samples_ms=row.get("samples_ms"),
        tied=row.get("tied"),
        math=row.get("math"),
    )


class _Selector:
    """Reads one folder's results from the store."""

    def __init__(self, db: duckdb.DuckDBPyConnection, build: ChosenBuild, options: PublishOptions) -> None:
        self._db = db
        self._build = build
        self._options = options
        limit = options.max_workspace_bytes
        self._workspace_limit = _NO_LIMIT if limit is None else limit
        self._unreadable: list[str] = []
        self._too_slow: list[str] = []
        self._wrong = wrong_candidates(db, build.device, build.provider, build.build)

    def _is_publishable(self, result: Result, is_measured: bool) -> bool:
        if result.status is not Status.OK or result.workspace_bytes > self._workspace_limit:
            return False
        if not is_measured or self._options.allow_unverified:
            return True
        return result.checked and not self._build.synthetic

    def _is_far_behind_rejected_default(
        self, winner: Result, rows: Sequence[Mapping[str, Any]], results: Sequence[Result]
    ) -> bool:
        """Whether to accept that cost for a right result is the user's decision."""
        if self._options.replace_rejected_defaults or self._options.force:
            return False
        for row, result in zip(rows, results, strict=True):
            if result.is_default and result.status is Status.WRONG_RESULT:
                default_ms = row["rejected_ms"] or row["time_ms"]
                return default_ms is not None and winner.time_ms > FAR_SLOWER * default_ms
        return False

    def _race(self, rows: Sequence[Mapping[str, Any]]) -> Race:
        first = rows[0]
        is_measured = first["source"] == MEASURED
        wrong = self._wrong.get(first["problem_id"], []) if is_measured else []
        results = [_result(row, wrong) for row in rows]
        ranked = []
        for row, result in zip(rows, results, strict=True):
            if row.get("check_level") != QUICK and self._is_publishable(result, is_measured):
                ranked.append(result)
        if ranked and self._is_far_behind_rejected_default(ranked[0], rows, results):
            self._too_slow.append(first["problem_id"])
            ranked = []
        return Race(
            problem=stored_problem(first["graph"], first["find_key"], first["perf_key"]),
            problem_id=first["problem_id"],
            find_key=first["find_key"],
            perf_key=first["perf_key"],
            graph=first["graph"],
            is_measured=is_measured,
            run_id=first["run_id"],
            finished_at=first["finished_at"],
            calls=first["calls"],
            results=results,
            ranked=ranked,
        )

    def _races(self, query: str, parameters: Mapping[str, object] | None = None) -> list[Race]:
        by_problem = defaultdict(list)
        for row in records(self._db, _with_graphs_and_calls(query), parameters):
            by_problem[row["problem_id"], row["find_key"]].append(row)
        races = []
        for (problem_id, _), rows in by_problem.items():
            try:
                races.append(self._race(rows))
            except InputError as error:
                log.warning("Problem %s is left out, since its stored form cannot be read: %s", problem_id, error)
                self._unreadable.append(problem_id)
        return races

    def _is_decided(self, race: Race) -> bool:
        """If not, an imported record may stand in. It must not bring back a candidate that was found wrong."""
        return bool(race.ranked) or race.problem_id in self._wrong

    def _imported_file_names(self) -> list[str]:
        names = []
        for (facts,) in self._db.execute(_IMPORT_FACTS, [self._build.import_names]).fetchall():
            names += json.loads(facts)["files"]
        return names

    def select(self, table: str) -> Selection:
        """Makes a temporary table of that name, for the imported rankings that no measured race replaces."""
        build = self._build
        target = build.target.parameters
        races = self._races(MEASURED_ROWS, target)
        self._db.execute(
            f"""CREATE TEMP TABLE {table} AS FROM ({IMPORTED_ROWS})
            WHERE status = 'ok' AND workspace_bytes <= $limit
                AND {IMPORTED_KEY} NOT IN (SELECT unnest($decided::TEXT[]))""",
            {
                "provider": build.provider,
                "devices": build.import_names,
                "limit": self._workspace_limit,
                "decided": [race.find_key or race.problem_id for race in races if self._is_decided(race)],
            },
        )
        # Imported results whose parameters are known are few, and become races like the measured ones.
        with_parameters = f"FROM {table} WHERE params NOT NULL"
        if self._db.execute(f"SELECT 1 {with_parameters} LIMIT 1").fetchall():
            races += self._races(with_parameters)
            self._db.execute(f"DELETE {with_parameters}")

        parameters = self._db.execute(_IMPORTED_PARAMETERS, [build.provider, build.import_names]).fetchall()
        imported = Imported(
            rankings=self._db.table(table),
            parameters=[ImportedParameters(*row) for row in parameters],
            file_names=self._imported_file_names(),
        )
        raced = {race.find_key or race.problem_id for race in races}
        predicted = predicted_races(self._db, build, self._options, imported.rankings)
        predicted = [race for race in predicted if (race.find_key or race.problem_id) not in raced]
        return Selection(build, races, imported, self._unreadable, self._too_slow, self._db, predicted)


@contextmanager
def selected(db: duckdb.DuckDBPyConnection, build: ChosenBuild, options: PublishOptions) -> Iterator[Selection]:
    """The selection for one folder. Its imported rankings can be read until the block ends."""
    table = "selected_rankings"
    yield _Selector(db, build, options).select(table)
    db.execute(f"DROP TABLE {table}")
