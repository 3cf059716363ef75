"""One problem's candidates, with commands that race them again."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import groupby
from operator import itemgetter
from typing import Any

import duckdb

from tunery.errors import InputError
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import find_key, parse_find_key
from tunery.inputs.reading import parse_problem
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_STORE
from tunery.problems.describe import graph_text
from tunery.problems.problem import Problem
from tunery.store.rows import problem_from_row
from tunery.store.store import Store, records
from tunery.support.files import StrPath

Row = Mapping[str, Any]

_ID = re.compile(r"[0-9a-f]{1,16}", re.IGNORECASE)
_IDS_NAMED = 5
_CANDIDATES = """
    SELECT r.*, spread(samples_ms) AS spread, settings FROM latest r LEFT JOIN runs USING (run_id)
    WHERE {column} = ? ORDER BY device, provider, problem_id, find_key, place"""
# A race of one solver would decide the problem in the user's own store, and be published from there.
_ELSEWHERE = '--store "$(mktemp -d)" --out "$(mktemp -d)"'


@dataclass(frozen=True)
class ShownCandidate:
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
    """The MIOpenDriver line, if one states the problem."""
    command: str
    """For a shell. It runs the whole race again, with the same settings, into temporary folders."""

    @property
    def synthetic(self) -> bool:
        return self.method.startswith("synthetic")


def _whole_id(db: duckdb.DuckDBPyConnection, prefix: str) -> str:
    query = "SELECT DISTINCT problem_id FROM stored_problems WHERE starts_with(problem_id, ?) ORDER BY ALL"
    ids: list[str] = [id for (id,) in db.execute(query, [prefix]).fetchall()]
    if len(ids) > 1:
        raise InputError(f"{len(ids)} problem ids begin with {prefix}, such as {', '.join(ids[:_IDS_NAMED])}")
    return ids[0] if ids else prefix


def _identity(db: duckdb.DuckDBPyConnection, given: Problem | str) -> tuple[str, str]:
    """The column to look the problem up in, and its value there."""
    if isinstance(given, str):
        text = given.strip()
        if _ID.fullmatch(text):
            return "problem_id", _whole_id(db, text.lower())
        try:
            given = parse_problem(text)
        except InputError as error:
            raise InputError(f"expected a problem's id, a find key or a driver command: {error}") from None
    key = find_key(given)
    return ("find_key", key) if key else ("problem_id", given.id)


def _problem(db: duckdb.DuckDBPyConnection, row: Row) -> Problem:
    # The stored graph is that of one key, and the race may be under the problem's other one.
    if row["find_key"] and (keyed := parse_find_key(row["find_key"]).problem()).id == row["problem_id"]:
        return keyed
    query = "FROM stored_problems WHERE problem_id = ? ORDER BY graph IS NULL, find_key IS DISTINCT FROM ? LIMIT 1"
    return problem_from_row(records(db, query, [row["problem_id"], row["find_key"]])[0])


def _exact_driver_line(problem: Problem) -> str | None:
    """A driver line says less than a graph can, so it counts only if it reads back as the same problem."""
    with suppress(InputError):
        if (line := driver_command(problem)) and parse_problem(line) == problem:
            return line
    return None


def _settings_flags(row: Row, measure: Row) -> list[str]:
    usual = MeasureSettings()
    valued = {"timeout_s": "--timeout", "search_s": "--search-time", "max_candidates": "--max-candidates"}
    switches = {"verify": "--no-verify", "allow_tf32": "--no-tf32", "flush_cache": "--flush-cache"}
    changed = {name for name in valued | switches if name in measure and measure[name] != getattr(usual, name)}
    words = [f"{flag}={measure[name]}" for name, flag in valued.items() if name in changed]
    words += [flag for name, flag in switches.items() if name in changed]
    words += [f"--option={name}={value}" for name, value in measure.get("options", {}).items()]
    return words + ["--allow-unverified"] * ("verify" in changed or row["method"].startswith("synthetic"))


def _race(problem: Problem, rows: Sequence[Row]) -> ShownRace:
    first, driver = rows[0], _exact_driver_line(problem)
    measure = json.loads(first["settings"] or "{}").get("measure", {})
    feed = f"printf '%s\\n' {shlex.quote(driver or graph_text(problem))}"
    tune = ["tunery", "tune", "-", "--no-prefect", "--no-ray", f"--provider={first['provider']}"]
    tune += _settings_flags(first, measure)

    def command(solvers: Sequence[str]) -> str:
        return f"{feed} | {shlex.join([*tune, *(f'--solver={name}' for name in solvers)])} {_ELSEWHERE}"

    whole = command(measure.get("solvers", ()))
    commanded = ({**row, "command": command([row["solver"]]) if row["solver"] else whole} for row in rows)
    candidates = [ShownCandidate(*(row[field.name] for field in fields(ShownCandidate))) for row in commanded]
    where = {name: first[name] for name in ("find_key", "device", "provider", "build", "method", "source", "run_id")}
    return ShownRace(problem, **where, candidates=candidates, driver=driver, command=whole)


def show(
    problem: Problem | str, *, store: StrPath = DEFAULT_STORE, device: str | None = None, provider: str | None = None
) -> list[ShownRace]:
    """The deciding races of a problem, its id or the start of that, a find key or a driver command."""
    with Store(store).connect() as db:
        column, value = _identity(db, problem)
        rows = records(db, _CANDIDATES.format(column=column), [value])
        if not rows:
            raise InputError(f"{store} has no result for {value}")
        wanted = [row for row in rows if device in (None, row["device"]) and provider in (None, row["provider"])]
        if not wanted:
            held = dict.fromkeys(f"{row['provider']} on {row['device']}" for row in rows)
            raise InputError(f"{store} has results for {value} only of {', '.join(held)}")
        races = [list(own) for _, own in groupby(wanted, itemgetter("device", "provider", "problem_id", "find_key"))]
        return [_race(_problem(db, own[0]), own) for own in races]
