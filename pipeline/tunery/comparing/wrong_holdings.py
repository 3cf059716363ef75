"""Which of a release's candidates a store has since found wrong."""

from pathlib import Path
from typing import NamedTuple

import duckdb

from tunery.errors import log
from tunery.providers import Candidate
from tunery.release.layout import changed_files
from tunery.release.manifest import read_manifest
from tunery.release.plans import PLANS_NAME
from tunery.store.store import Store, literal_path, reading

_HOLDINGS_SHOWN = 20
_STOP_USING_IT = "Do not use it until a new release replaces it"
_HELD = """
    SELECT problem_id, engine, solver, params, rank, run_id, message
    FROM read_parquet($plans, hive_partitioning = false) JOIN wrong_candidates
        USING (provider, problem_id, engine, solver, params)
    WHERE source = 'measured' AND (device, provider, build) = ($device, $provider, $build) ORDER BY problem_id, rank"""


class WrongHolding(NamedTuple):
    """A candidate of a release, and why it is wrong."""

    device: str
    provider: str
    problem_id: str
    candidate: Candidate
    rank: int
    run_id: str
    message: str

    def __str__(self) -> str:
        name = f"{self.candidate.solver} {self.candidate.params}".strip()
        role = "the winner" if self.rank == 1 else "a runner-up"
        return (
            f"{self.device}/{self.provider} {self.problem_id}: {name}, {role}, "
            f"gave a wrong result in run {self.run_id}: {self.message}"
        )


def wrong_holdings(release: Path, db: duckdb.DuckDBPyConnection) -> list[WrongHolding]:
    """The release must be intact."""
    found = []
    for folder in read_manifest(release)["folders"]:
        if not folder["measured"]:
            continue
        device = folder["device"]
        provider = folder["provider"]
        plans = literal_path(release / device / PLANS_NAME)
        parameters = {"plans": plans, "device": device, "provider": provider, "build": folder["build"]}
        for problem_id, engine, solver, params, rank, run_id, message in db.execute(_HELD, parameters).fetchall():
            candidate = Candidate(engine, solver, params)
            found.append(WrongHolding(device, provider, problem_id, candidate, rank, run_id, message))
    return found


def warn_of_wrong_holdings(release: Path, store: Store, remedy: str = _STOP_USING_IT) -> None:
    """It says nothing of a release that is missing or damaged."""
    if not release.is_dir() or changed_files(release.resolve(), allow_extra=True):
        return
    with reading(store.path) as db:
        found = wrong_holdings(release, db)
    if found:
        lines = "".join(f"\n  {held}" for held in found[:_HOLDINGS_SHOWN])
        log.warning(
            "Warning: %s holds %d candidates that are known to be wrong. %s:%s", release, len(found), remedy, lines
        )
