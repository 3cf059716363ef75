"""`tunery show`: one problem's candidates, with commands that race them again."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import duckdb

from tunery.consumers.notation import DRIVER
from tunery.consumers.registry import find_key, notation
from tunery.errors import InputError
from tunery.inputs.reading import parse_problem
from tunery.options.flags import flags_for
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_STORE
from tunery.problems.problem import Problem
from tunery.store.problem_texts import problem_from_row, read_as, stored_problem, stored_text
from tunery.store.store import reading, records
from tunery.support.files import StrPath

_Row = Mapping[str, Any]

_ID = re.compile(r"[0-9a-f]{1,16}", re.IGNORECASE)
_IDS_NAMED = 5
_CANDIDATES = """
    SELECT r.*, spread(samples_ms) AS spread, settings FROM latest r LEFT JOIN runs USING (run_id)
    WHERE {column} IN (SELECT unnest(?::TEXT[])) ORDER BY device, provider, problem_id, find_key, place"""
_STORED_PROBLEM = """
    FROM stored_problems WHERE problem_id = ? ORDER BY graph_order(graph), find_key IS DISTINCT FROM ? LIMIT 1"""
# The commands are for looking, so they leave the user's store and releases alone.
_ELSEWHERE = '--store "$(mktemp -d)" --out "$(mktemp -d)"'


@dataclass(frozen=True)
class ShownCandidate:
    """One candidate of a race. The fields are the columns of the view `results`."""

    rank: int | None
    engine: str
    solver: str
    params: str | None
    status: str
    time_ms: float | None
    spread: float | None
    """The samples' interquartile range, as a share of their median."""
    error: float | None
    tolerance: float | None
    workspace_bytes: int | None
    checked: bool
    is_default: bool
    tied: bool | None
    message: str | None
    command: str
    """For a shell. It races this candidate's solver beside the default."""
    math: str | None = None
    check_level: str | None = None
    failed_check: str | None = None


@dataclass(frozen=True)
class ShownRace:
    """The race that decides a problem on one device and provider."""

    problem: Problem
    find_key: str | None
    device: str
    provider: str
    build: str
    method: str
    source: str
    run_id: str
    candidates: Sequence[ShownCandidate]
    driver: str | None
    """The command of the library's own test program, if one states the problem."""
    command: str
    """For a shell. It runs the whole race again, with the same settings, into temporary folders."""

    @property
    def synthetic(self) -> bool:
        """Whether its times come from a stand-in for a device, and mean nothing."""
        return self.method.startswith("synthetic")


def _whole_id(db: duckdb.DuckDBPyConnection, prefix: str) -> str:
    query = "SELECT DISTINCT problem_id FROM stored_problems WHERE starts_with(problem_id, ?) ORDER BY ALL"
    ids: list[str] = [row[0] for row in db.execute(query, [prefix]).fetchall()]
    if len(ids) > 1:
        raise InputError(f"{len(ids)} problem ids begin with {prefix}, such as {', '.join(ids[:_IDS_NAMED])}")
    return ids[0] if ids else prefix


def where_to_look(db: duckdb.DuckDBPyConnection, given: Problem | str) -> tuple[str, list[str]]:
    """The column to look the problem up in, and its values there. A consumer's key may stand for several problems."""
    if isinstance(given, str):
        text = given.strip()
        keyed = db.execute("SELECT DISTINCT problem_id FROM keys WHERE key = ? ORDER BY ALL", [text]).fetchall()
        if keyed:
            return "problem_id", [row[0] for row in keyed]
        if _ID.fullmatch(text):
            return "problem_id", [_whole_id(db, text.lower())]
        try:
            given = parse_problem(text)
        except InputError as error:
            raise InputError(f"expected a problem's id, a key or a driver command: {error}") from None
    key = find_key(given)
    return ("find_key", [key]) if key else ("problem_id", [given.id])


def raced_problem(db: duckdb.DuckDBPyConnection, row: _Row) -> Problem:
    # The stored graph is that of one find key, and the race may be under the problem's other one.
    if row["find_key"]:
        keyed = stored_problem(None, row["find_key"])
        if keyed.id == row["problem_id"]:
            return keyed
    stored = records(db, _STORED_PROBLEM, [row["problem_id"], row["find_key"]])[0]
    with suppress(InputError):
        problem = problem_from_row(stored)
        if problem.id == row["problem_id"]:
            return problem
    raise InputError(
        f"problem {row['problem_id']} was stored in a form that does not give it back. Tuning it again stores it anew, "
        "and `tunery sql` shows its results"
    )


def _exact_driver_line(problem: Problem) -> str | None:
    """A driver line says less than a graph can, so it counts only if it reads back as the same problem."""
    line = notation(DRIVER).write(problem)
    try:
        return line if line and read_as(DRIVER, line) == problem else None
    except InputError:
        return None


def run_settings(row: _Row) -> MeasureSettings:
    """Those of the race's run, without the choice of devices, which a command for one machine has no use for."""
    recorded = json.loads(row["settings"] or "{}").get("measure", {})
    names = {field.name for field in fields(MeasureSettings)} - {"rules", "devices"}
    return MeasureSettings(**{name: value for name, value in recorded.items() if name in names})


def _command(problem_line: str, row: _Row, settings: MeasureSettings) -> str:
    words = ["tunery", "tune", "-", "--no-prefect", "--no-ray", f"--provider={row['provider']}", *flags_for(settings)]
    if not settings.verify or row["method"].startswith("synthetic"):
        words.append("--allow-unverified")
    return f"printf '%s\\n' {shlex.quote(problem_line)} | {shlex.join(words)} {_ELSEWHERE}"


def _shown_race(problem: Problem, rows: Sequence[_Row]) -> ShownRace:
    first = rows[0]
    driver = _exact_driver_line(problem)
    problem_line = driver or stored_text(problem)
    settings = run_settings(first)
    candidates = []
    for row in rows:
        # A row without a solver is about the whole problem.
        narrowed = replace(settings, solvers=(row["solver"],)) if row["solver"] else settings
        columns = {field.name: row[field.name] for field in fields(ShownCandidate) if field.name != "command"}
        candidates.append(ShownCandidate(**columns, command=_command(problem_line, first, narrowed)))
    return ShownRace(
        problem=problem,
        find_key=first["find_key"],
        device=first["device"],
        provider=first["provider"],
        build=first["build"],
        method=first["method"],
        source=first["source"],
        run_id=first["run_id"],
        candidates=candidates,
        driver=driver,
        command=_command(problem_line, first, settings),
    )


def show(
    problem: Problem | str,
    *,
    store: StrPath = DEFAULT_STORE,
    device: str | None = None,
    provider: str | None = None,
) -> list[ShownRace]:
    """The races that decide a problem, one for each device and provider. Raises InputError if there is none.

    Args:
        problem: A problem, its id or the start of that, a library's key, or a driver command.
        store: The store's folder.
        device: Only this device.
        provider: Only this provider.
    """
    with reading(Path(store)) as db:
        column, values = where_to_look(db, problem)
        rows = records(db, _CANDIDATES.format(column=column), [values])
        if not rows:
            raise InputError(f"{store} has no result for {', '.join(values)}")
        wanted = [row for row in rows if device in (None, row["device"]) and provider in (None, row["provider"])]
        if not wanted:
            held = dict.fromkeys(f"{row['provider']} on {row['device']}" for row in rows)
            raise InputError(f"{store} has results for {', '.join(values)} only of {', '.join(held)}")
        races = []
        for _, group in groupby(wanted, itemgetter("device", "provider", "problem_id", "find_key")):
            race_rows = list(group)
            races.append(_shown_race(raced_problem(db, race_rows[0]), race_rows))
        return races
