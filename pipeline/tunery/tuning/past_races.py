"""What a run remembers of a race, its own or the store's: how far behind the winner each family was."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from tunery.measure.hopeless import HOPELESS, Family
from tunery.measure.jobs import SLOW, RaceResult
from tunery.problems.costs import cost
from tunery.providers import ProviderInfo, Status
from tunery.store.store import Store, reading

_STORED = f"""
    WITH launched AS MATERIALIZED (
        SELECT problem_id, find_key, place, status, solver, params, time_ms,
            if(status = 'timeout', 'inf'::DOUBLE, coalesce(list_min(samples_ms), time_ms, rejected_ms)) AS least_ms,
            workspace_bytes IS DISTINCT FROM 0 AS needs_workspace
        FROM latest
        WHERE (device, provider, build, method) = ($device, $provider, $build, $method) AND complete AND noise IS NULL
            AND problem_id IN (SELECT unnest($problems::TEXT[]))
            AND (status = 'ok' OR skip_reason = '{SLOW}' OR status = 'timeout' AND $with_timeouts)
    ), winners AS (
        SELECT DISTINCT ON (problem_id) problem_id, find_key, solver AS winner, time_ms AS best_ms FROM launched
        WHERE place = 1 AND status = 'ok' ORDER BY problem_id, find_key
    ), findings AS (
        SELECT l.problem_id, list(struct_pack(slowdown := least_ms / best_ms, needs_workspace, solver, params))
            AS findings
        FROM launched l JOIN winners w ON l.problem_id = w.problem_id AND l.find_key IS NOT DISTINCT FROM w.find_key
        GROUP BY ALL
    ), sizes AS (
        SELECT problem_id, coalesce(max(flops), 0) AS flops, max(bytes) AS bytes FROM stored_problems GROUP BY ALL
    )
    SELECT problem_id, winner, best_ms, flops, bytes, findings
    FROM winners JOIN findings USING (problem_id) JOIN sizes USING (problem_id)"""


class Finding(NamedTuple):
    """How a candidate did that was launched."""

    slowdown: float
    """Its best sample over the winner's time. Infinite if it ran out of time.

    A loser has few samples, so one that was disturbed would move their median.
    """
    needs_workspace: bool
    solver: str
    params: str


class PastRace:
    """One race, by families."""

    def __init__(self, problem_id: str, winning_solver: str, ms_per_cost: float, findings: Iterable[Finding]) -> None:
        """`ms_per_cost` is the winner's time over the problem's `cost_of`."""
        self.ms_per_cost = ms_per_cost
        self.problem_id = problem_id
        self.winning_solver = winning_solver
        self.fastest: dict[Family, Finding] = {}
        """The fastest member of each family that was launched."""
        for finding in sorted(findings, reverse=True):
            self.fastest[Family(finding.solver, finding.params)] = finding
            self.fastest[Family(finding.solver)] = finding
        self.hopeless = [family for family, finding in self.fastest.items() if finding.slowdown > HOPELESS]


def findings_of(result: RaceResult, *, with_timeouts: bool) -> Iterator[Finding]:
    """Of a race that has a winner."""
    best_ms = result.timed[0].time_ms
    for timed in result.timed:
        names = timed.candidate.solver, timed.candidate.params
        yield Finding(min(timed.samples_ms) / best_ms, timed.workspace_bytes != 0, *names)
    for failed in result.failed:
        names = failed.candidate.solver, failed.candidate.params
        if failed.skip_reason == SLOW and failed.rejected_ms is not None:
            yield Finding(failed.rejected_ms / best_ms, failed.workspace_bytes != 0, *names)
        elif failed.status is Status.TIMEOUT and with_timeouts:
            yield Finding(math.inf, True, *names)


class StoredRaces:
    """The store's undisturbed races of one target for some problems. They stay in Arrow until they are asked for."""

    def __init__(self, store: Store, info: ProviderInfo, problem_ids: Collection[str], *, with_timeouts: bool) -> None:
        self._row_of: dict[str, int] = {}
        if problem_ids:
            parameters = info.target.parameters | {"problems": list(problem_ids), "with_timeouts": with_timeouts}
            with reading(store.path) as db:
                table: pa.Table = db.sql(_STORED, params=parameters).to_arrow_table()
            self._table = table
            self._row_of = {problem_id: row for row, problem_id in enumerate(table["problem_id"].to_pylist())}

    def get(self, problem_id: str) -> PastRace | None:
        if problem_id not in self._row_of:
            return None
        (row,) = self._table.slice(self._row_of[problem_id], 1).to_pylist()
        ms_per_cost = row["best_ms"] / max(1, cost(row["flops"], row["bytes"]))
        return PastRace(problem_id, row["winner"], ms_per_cost, (Finding(**finding) for finding in row["findings"]))
