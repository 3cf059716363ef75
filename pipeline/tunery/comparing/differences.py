"""What has changed between two releases, or two MIOpen databases."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tunery.comparing.winners import load_winners
from tunery.errors import InputError
from tunery.options.publishing import Thresholds
from tunery.providers import Candidate
from tunery.runtime import Array
from tunery.store.store import new_connection, records
from tunery.support.files import StrPath

Verdict = Literal["lost", "slower", "inconclusive", "faster", "changed", "new"]
_ORDER = "lost", "slower", "inconclusive", "faster", "changed", "new"

# Coverage is by key: a record is not lost if another problem now stands for its find key.
_PAIRS = """
    CREATE MACRO clipped_variance(samples) AS
        list_var_samp([ln(least(x, list_sort(samples)[-1 - (len(samples) + 1) // 4])) FOR x IN samples]);
    CREATE TABLE pairs AS
    SELECT o, n, row_number() OVER () - 1 AS number FROM old o FULL JOIN new n
        ON (o.device, o.provider, o.problem_id, o.key) IS NOT DISTINCT FROM (n.device, n.provider, n.problem_id, n.key)
    WHERE (o.engine, o.solver, o.params, o.time_ms, o.samples_ms)
        IS DISTINCT FROM (n.engine, n.solver, n.params, n.time_ms, n.samples_ms);
    DELETE FROM pairs WHERE n.solver IS NULL AND EXISTS (
        FROM new WHERE new.key = o.key AND (new.device, new.provider) IS NOT DISTINCT FROM (o.device, o.provider)
    )"""
_SAMPLED = """
    SELECT number, ln(n.time_ms / o.time_ms) AS shift, len(o.samples_ms) AS old_count, len(n.samples_ms) AS new_count,
        clipped_variance(o.samples_ms) AS old_variance, clipped_variance(n.samples_ms) AS new_variance
    FROM pairs WHERE o.basis = n.basis AND len(o.samples_ms) > 2 AND len(n.samples_ms) > 2"""


@dataclass(frozen=True, slots=True)
class Winner:
    candidate: Candidate
    time_ms: float | None
    build: str | None

    def __str__(self) -> str:
        return f"{self.candidate.solver} {self.candidate.params}".strip()


@dataclass(frozen=True, slots=True)
class Difference:
    verdict: Verdict
    """`changed` is another winner that is as fast, and `inconclusive` a difference that noise may explain."""
    device: str | None
    provider: str | None
    problem_id: str | None
    key: str | None
    old: Winner | None
    new: Winner | None
    graph: str | None = None

    @property
    def ratio(self) -> float | None:
        """New time over old."""
        old_ms, new_ms = (winner and winner.time_ms for winner in (self.old, self.new))
        return new_ms / old_ms if isinstance(old_ms, float) and isinstance(new_ms, float) else None

    def __str__(self) -> str:
        name = " ".join(filter(None, [self.device and f"{self.device}/{self.provider}", self.problem_id, self.key]))
        times = [f"{own}" + (f" at {own.time_ms:.4g} ms" if own.time_ms else "") for own in (self.old, self.new) if own]
        return f"{name}: {self.verdict}{f' by {self.ratio - 1:+.0%}' if self.ratio else ''} ({', now '.join(times)})"


@dataclass(frozen=True)
class Diff:
    differences: list[Difference]
    """The worst first."""
    compared: int
    """Problems that the old side has."""

    @property
    def regressions(self) -> list[Difference]:
        return [own for own in self.differences if own.verdict in ("lost", "slower")]

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(own.verdict for own in self.differences)
        changed = sum(bool(d.old and d.new and d.old.candidate != d.new.candidate) for d in self.differences)
        return {name: counts[name] for name in _ORDER if name != "changed"} | {"changed winners": changed}  # type: ignore[index]


def _winner(row: dict[str, Any] | None) -> Winner | None:
    if not row or row["solver"] is None:
        return None
    return Winner(Candidate(row["engine"] or "", row["solver"], row["params"] or ""), row["time_ms"], row["build"])


def _sureness(sampled: dict[str, Array], threshold: float) -> dict[int, bool]:
    if not len(sampled["number"]):
        return {}
    from tunery.comparing.significance import beyond  # SciPy is slow to import

    counts = sampled["old_count"], sampled["new_count"]
    sure = beyond(threshold, sampled["shift"], counts, (sampled["old_variance"], sampled["new_variance"]))
    return dict(zip(sampled["number"].tolist(), np.asarray(sure).tolist(), strict=True))


def _verdict(old: dict[str, Any], new: dict[str, Any], sure: bool | None, limits: Thresholds) -> Verdict | None:
    """`sure` is None where there are no samples."""
    shift = math.log(new["time_ms"] / old["time_ms"]) if old["basis"] and new["basis"] else 0.0
    if abs(shift) <= math.log1p(limits.unsampled if sure is None else limits.sampled):
        return "changed" if any(old[name] != new[name] for name in ("engine", "solver", "params")) else None
    if sure is False or old["basis"] != new["basis"]:
        return "inconclusive"
    return "slower" if shift > 0 else "faster"


def diff(old: StrPath, new: StrPath, thresholds: Thresholds | None = None) -> Diff:
    """Compare two releases, two find-dbs or two perf-dbs."""
    limits, found = thresholds or Thresholds(), []
    with new_connection() as db:
        kinds = load_winners(db, "old", old), load_winners(db, "new", new)
        if kinds[0] != kinds[1]:
            raise InputError(f"{old} is a {kinds[0]} and {new} a {kinds[1]}; give two of a kind")
        db.execute(_PAIRS)
        sure = _sureness({k: np.asarray(v) for k, v in db.sql(_SAMPLED).fetchnumpy().items()}, limits.sampled)
        compared = len(db.table("old"))
        rows = records(db, "FROM pairs")
    for row in rows:
        before, after = _winner(row["o"]), _winner(row["n"])
        verdict = _verdict(row["o"], row["n"], sure.get(row["number"]), limits) if before and after else None
        if verdict := verdict or (None if before and after else "lost" if before else "new"):
            own = row["n" if after else "o"]
            names = (own[name] for name in ("device", "provider", "problem_id", "key"))
            found.append(Difference(verdict, *names, old=before, new=after, graph=own["graph"]))  # type: ignore[misc]
    found.sort(key=lambda d: (_ORDER.index(d.verdict), -abs(math.log(d.ratio or 1)), str(d.key), str(d.problem_id)))
    return Diff(found, compared)
