"""Which results go into one folder of a release."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb

from tunery.errors import InputError
from tunery.formats.miopen.names import user_version_in
from tunery.options.publishing import PublishOptions
from tunery.problems.problem import Problem
from tunery.store.rows import problem_from_row
from tunery.store.schema import IMPORTED, MEASURED
from tunery.store.store import records

Row = dict[str, Any]


@dataclass(frozen=True)
class Folder:
    """A device and provider, with the one build that the release takes."""

    device: str
    provider: str
    db_name: str
    synthetic: bool
    build: str
    method: str
    facts: Mapping[str, Any]
    files: Mapping[str, str]
    """The digests of the workers' installed files, by name."""

    @property
    def import_names(self) -> list[str]:
        """The devices whose imported records serve this one. MIOpen's name for a Radeon depends on its version."""
        return [self.device, self.db_name, self.facts.get("db_name", self.db_name)]


@dataclass
class Race:
    rows: list[Row]
    """Every candidate, failures too, by place."""
    ranked: list[Row]
    """Those that may be published."""

    @cached_property
    def problem(self) -> Problem:
        return problem_from_row(self.rows[0])

    @property
    def calls(self) -> int:
        return int(self.rows[0]["calls"])

    @property
    def default(self) -> Row | None:
        return next((row for row in self.rows if row["is_default"]), None)


def folders(db: duckdb.DuckDBPyConnection, options: PublishOptions) -> list[Folder]:
    # The newest build is the one that was last seen on a worker, of those that have results.
    builds = records(
        db,
        f"""SELECT * FROM builds JOIN devices USING (device)
        SEMI JOIN (SELECT DISTINCT device, provider, build, method FROM stored_results)
            USING (device, provider, build, method)
        ORDER BY device, provider, source = '{MEASURED}' DESC, last_seen DESC""",
    )
    for wanted in options.builds:
        if not any(row["build"].startswith(wanted) for row in builds):
            raise InputError(f"the store has no build {wanted}; `tunery sql 'FROM builds'` lists them")
    chosen: dict[tuple[str, str], Row] = {}
    for row in sorted(builds, key=lambda row: not row["build"].startswith(tuple(options.builds))):
        chosen.setdefault((row["device"], row["provider"]), row)
    return [
        Folder(
            *(*key, row["db_name"], row["synthetic"], row["build"], row["method"]),
            facts=json.loads(row["facts"]) if row["source"] == MEASURED else {},
            files=json.loads(row["files"] or "{}"),
        )
        for key, row in sorted(chosen.items())
    ]


def _deciding_rows(columns: str, condition: str, key: str) -> str:
    """The rows of the latest race for each key, among the races that meet a condition."""
    return f"""
        SELECT {columns} FROM (FROM stored_results WHERE provider = $provider AND {condition}) r
        SEMI JOIN (
            SELECT {key} AS key, max(precedence(source, complete, finished_at)) AS precedence
            FROM stored_results WHERE provider = $provider AND place = 1 AND {condition} GROUP BY ALL
        ) d ON {key} = d.key AND precedence(source, complete, finished_at) = d.precedence"""


class Selection:
    """Races whose parameters are known are few, and come as objects.

    Records from find-dbs can be millions, and stay in the temporary table `carried`.
    """

    def __init__(self, db: duckdb.DuckDBPyConnection, folder: Folder, options: PublishOptions) -> None:
        self.db, self.folder, self._options = db, folder, options
        measured = _deciding_rows(
            "*",
            f"source = '{MEASURED}' AND device = $device AND build = $build AND method = $method",
            "problem_id || coalesce(find_key, '')",
        )
        names = {name: getattr(folder, name) for name in ("provider", "device", "build", "method")}
        self.races = list(self._races(measured, names))

        # Files of AMD's are named for an architecture and its CU count, and so serve every such product.
        imported = _deciding_rows(
            "run_id, source, finished_at, problem_id, find_key, perf_key, place, engine, solver, algorithm, params, "
            "status, time_ms, workspace_bytes, message",
            f"source = '{IMPORTED}' AND list_contains($names, device)",
            "find_key",
        )
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE carried AS FROM ({imported})
            WHERE status = 'ok' AND workspace_bytes <= $limit AND find_key NOT IN (SELECT unnest($taken::TEXT[]))""",
            {
                "provider": folder.provider,
                "names": folder.import_names,
                "limit": self._workspace_limit,
                "taken": [key for race in self.races if race.ranked and (key := race.rows[0]["find_key"])],
            },
        )
        self.races += self._races("FROM carried WHERE params NOT NULL", None)
        db.execute("DELETE FROM carried WHERE params NOT NULL")

    @property
    def _workspace_limit(self) -> int:
        limit = self._options.max_workspace_bytes
        return 2**63 - 1 if limit is None else limit

    def _is_publishable(self, row: Row) -> bool:
        trusted = row["source"] == IMPORTED or (row["checked"] and not self.folder.synthetic)
        fits = row["status"] == "ok" and row["workspace_bytes"] <= self._workspace_limit
        return bool(fits and (trusted or self._options.allow_unverified))

    def _races(self, query: str, parameters: object) -> Iterator[Race]:
        query = f"""
            SELECT r.*, p.graph, coalesce(w.calls, 1) AS calls FROM ({query}) r
            LEFT JOIN (SELECT problem_id, min(graph) AS graph FROM stored_problems WHERE graph NOT NULL GROUP BY ALL) p
                USING (problem_id)
            LEFT JOIN weights w USING (problem_id)
            ORDER BY problem_id, find_key, place"""
        by_problem = defaultdict(list)
        for row in records(self.db, query, parameters):
            by_problem[row["problem_id"], row["find_key"]].append({"checked": False, "is_default": False} | row)
        return (Race(rows, list(filter(self._is_publishable, rows))) for rows in by_problem.values())

    @cached_property
    def imported_parameters(self) -> list[tuple[str, str, str, str]]:
        """Perf key, solver, parameters and run, the oldest first."""
        query = """SELECT perf_key, solver, params, run_id FROM stored_results
            WHERE status = 'params_only' AND provider = ? AND list_contains(?, device)
            ORDER BY finished_at, perf_key, solver"""
        return self.db.execute(query, [self.folder.provider, self.folder.import_names]).fetchall()

    @property
    def imported_user_version(self) -> str | None:
        """That in the name of the user database which was imported last."""
        query = f"""SELECT facts FROM stored_builds WHERE source = '{IMPORTED}' AND list_contains(?, device)
            ORDER BY recorded_at DESC"""
        imports = self.db.execute(query, [self.folder.import_names]).fetchall()
        names = (name for (facts,) in imports for name in json.loads(facts)["files"])
        return next(filter(None, map(user_version_in, names)), None)
