"""What has changed between two releases, or between two of a library's files."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import duckdb
import numpy as np

from tunery.comparing.winners import load_winners
from tunery.errors import InputError
from tunery.options.publishing import Thresholds
from tunery.providers import Candidate
from tunery.store.databases import new_connection
from tunery.support.files import StrPath

# The worst first.
Verdict = Literal["lost", "slower", "inconclusive", "faster", "changed", "new"]
_VERDICTS: tuple[Verdict, ...] = get_args(Verdict)

# The old and the new winner of each problem on which they differ. Coverage is by key, so a record is not lost if
# another problem now stands for its key.
_PAIRS = """
    CREATE TABLE pairs AS
    SELECT o, n, row_number() OVER () - 1 AS number FROM old o FULL JOIN new n
        ON (o.device, o.provider, o.problem_id, o.key) IS NOT DISTINCT FROM (n.device, n.provider, n.problem_id, n.key)
    WHERE (o.engine, o.solver, o.params, o.time_ms, o.samples_ms, o.predicted)
        IS DISTINCT FROM (n.engine, n.solver, n.params, n.time_ms, n.samples_ms, n.predicted);
    DELETE FROM pairs WHERE n.solver IS NULL AND EXISTS (
        FROM new WHERE new.key = o.key AND NOT new.predicted
            AND (new.device, new.provider) IS NOT DISTINCT FROM (o.device, o.provider)
    )"""
# The variance is that of the samples' logarithms, with the slowest quarter clipped to the next sample.
_SAMPLED_PAIRS = """
    CREATE MACRO clipped_variance(samples) AS
        list_var_samp([ln(least(x, list_sort(samples)[-1 - (len(samples) + 1) // 4])) FOR x IN samples]);
    SELECT number, ln(n.time_ms / o.time_ms) AS shift, len(o.samples_ms) AS old_count, len(n.samples_ms) AS new_count,
        clipped_variance(o.samples_ms) AS old_variance, clipped_variance(n.samples_ms) AS new_variance
    FROM pairs WHERE o.basis = n.basis AND len(o.samples_ms) > 2 AND len(n.samples_ms) > 2"""


@dataclass(frozen=True, slots=True)
class Winner:
    """What one side of a comparison picks for a problem."""

    candidate: Candidate
    time_ms: float | None
    build: str | None
    """None for an imported or a predicted record."""
    predicted: bool = False

    def __str__(self) -> str:
        name = f"{self.candidate.solver} {self.candidate.params}".strip()
        return f"{name} (predicted, unchecked)" if self.predicted else name


def _with_time(winner: Winner) -> str:
    return f"{winner} at {winner.time_ms:.4g} ms" if winner.time_ms else str(winner)


@dataclass(frozen=True, slots=True)
class Difference:
    """One problem on which the two sides differ."""

    verdict: Verdict
    """`changed` is another winner that is as fast, and `inconclusive` a difference that noise may explain."""
    device: str | None
    provider: str | None
    problem_id: str | None
    key: str | None
    old: Winner | None
    new: Winner | None
    graph: str | None = None
    """The problem, as the store holds it."""

    @property
    def ratio(self) -> float | None:
        """New time over old."""
        if self.old and self.new and self.old.time_ms and self.new.time_ms:
            return self.new.time_ms / self.old.time_ms
        return None

    def __str__(self) -> str:
        folder = f"{self.device}/{self.provider}" if self.device else None
        name = " ".join(part for part in (folder, self.problem_id, self.key) if part)
        change = f" by {self.ratio - 1:+.0%}" if self.ratio else ""
        winners = ", now ".join(_with_time(winner) for winner in (self.old, self.new) if winner)
        return f"{name}: {self.verdict}{change} ({winners})"


@dataclass(frozen=True)
class Diff:
    """The result of a comparison."""

    differences: list[Difference]
    """The worst first."""
    compared: int
    """The number of problems that the old side has."""

    @property
    def regressions(self) -> list[Difference]:
        """The problems that are lost or slower. A predicted entry is there only on request, so its loss is none."""
        worse = [difference for difference in self.differences if difference.verdict in ("lost", "slower")]
        return [difference for difference in worse if not (difference.old and difference.old.predicted)]

    @property
    def counts(self) -> dict[str, int]:
        """By verdict. `changed winners` counts those of every verdict."""
        by_verdict = Counter(difference.verdict for difference in self.differences)
        counts: dict[str, int] = {verdict: by_verdict[verdict] for verdict in _VERDICTS if verdict != "changed"}
        counts["changed winners"] = 0
        for difference in self.differences:
            if difference.old and difference.new and difference.old.candidate != difference.new.candidate:
                counts["changed winners"] += 1
        return counts


class _Side(NamedTuple):
    """A row of the table that `load_winners` makes."""

    device: str | None
    provider: str | None
    problem_id: str | None
    key: str | None
    engine: str | None
    solver: str
    params: str | None
    time_ms: float | None
    samples_ms: list[float] | None
    basis: str | None
    build: str | None
    graph: str | None
    predicted: bool

    @property
    def winner(self) -> Winner:
        candidate = Candidate(self.engine or "", self.solver, self.params or "")
        return Winner(candidate, None if self.predicted else self.time_ms, self.build, self.predicted)


def _side(fields: dict[str, object] | None) -> _Side | None:
    if fields is None or fields["solver"] is None:
        return None
    return _Side._make(fields[name] for name in _Side._fields)


def _sureness(db: duckdb.DuckDBPyConnection, threshold: float) -> dict[int, bool]:
    """For each pair that has samples, by its number: whether its change surely exceeds the threshold."""
    sampled = {name: np.asarray(column) for name, column in db.sql(_SAMPLED_PAIRS).fetchnumpy().items()}
    if not len(sampled["number"]):
        return {}
    from tunery.comparing.significance import beyond  # SciPy is slow to import

    counts = (sampled["old_count"], sampled["new_count"])
    variances = (sampled["old_variance"], sampled["new_variance"])
    is_sure = beyond(threshold, sampled["shift"], counts, variances)
    return dict(zip(sampled["number"].tolist(), is_sure.tolist(), strict=True))


def _log_ratio(old: _Side, new: _Side) -> float:
    """Zero where a side has no time that means anything."""
    if old.basis and new.basis and old.time_ms and new.time_ms:
        return math.log(new.time_ms / old.time_ms)
    return 0.0


def _classify(old: _Side | None, new: _Side | None, is_sure: bool | None, thresholds: Thresholds) -> Verdict | None:
    """`is_sure` is None where there are no samples. Returns None if nothing has changed that counts."""
    if old is None:
        return "new"
    if new is None:
        return "lost"
    if old.predicted != new.predicted:
        return "new" if old.predicted else "lost"
    shift = _log_ratio(old, new)
    threshold = thresholds.unsampled if is_sure is None else thresholds.sampled
    if abs(shift) <= math.log1p(threshold):
        is_same_winner = (old.engine, old.solver, old.params) == (new.engine, new.solver, new.params)
        return None if is_same_winner else "changed"
    if is_sure is False or old.basis != new.basis:
        return "inconclusive"
    return "slower" if shift > 0 else "faster"


def _difference(verdict: Verdict, old: _Side | None, new: _Side | None) -> Difference:
    named = new or old
    assert named
    return Difference(
        verdict=verdict,
        device=named.device,
        provider=named.provider,
        problem_id=named.problem_id,
        key=named.key,
        old=old.winner if old else None,
        new=new.winner if new else None,
        graph=named.graph,
    )


def _worst_first(difference: Difference) -> tuple[int, float, str, str]:
    size = abs(math.log(difference.ratio or 1))
    return _VERDICTS.index(difference.verdict), -size, str(difference.key), str(difference.problem_id)


def diff(old: StrPath, new: StrPath, thresholds: Thresholds | None = None) -> Diff:
    """Compare what two releases pick, or two files of one library.

    Args:
        old: A release, or a file from which a library picks kernels.
        new: Another of the same kind.
        thresholds: By how much a time must differ to count.
    """
    thresholds = thresholds or Thresholds()
    with new_connection() as db:
        old_kind = load_winners(db, "old", old)
        new_kind = load_winners(db, "new", new)
        if old_kind != new_kind:
            raise InputError(f"{old} is {old_kind} and {new} {new_kind}; give two of a kind")
        db.execute(_PAIRS)
        sureness = _sureness(db, thresholds.sampled)
        compared = len(db.table("old"))
        pairs = db.execute("SELECT o, n, number FROM pairs").fetchall()
    differences = []
    for old_fields, new_fields, number in pairs:
        old_side = _side(old_fields)
        new_side = _side(new_fields)
        verdict = _classify(old_side, new_side, sureness.get(number), thresholds)
        if verdict:
            differences.append(_difference(verdict, old_side, new_side))
    return Diff(sorted(differences, key=_worst_first), compared)
