"""Planning a run: which problems the store lacks, and in which order to race them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from tunery.consumers.registry import consumer_named
from tunery.inputs.workload import Entry, Identity
from tunery.measure.jobs import Job
from tunery.options.measuring import MeasureSettings
from tunery.problems.conv import TF32
from tunery.problems.costs import cost_of
from tunery.providers import ProviderInfo
from tunery.store.runs import CLOCK_LEAD
from tunery.store.store import Store, reading
from tunery.store.wrong_candidates import wrong_candidates
from tunery.support import clock

# The first word in the scope of an upgrade's race of old winners. The old build's id follows.
CARRIED = "carried="

# A problem's latest complete races. All full races replace each other, and a narrowed race is replaced only by one that
# is narrowed in the same way. A run's times may be ahead of its wall clock, and an age is by the wall clock.
# A race does not count if it was disturbed, or if its winner has been found wrong since. For an exhaustive run it
# does not count if it skipped anything as hopeless.
_LATEST_RACES = f"""
    WITH races AS (
        SELECT run_id, problem_id, find_key, finished_at, scope,
            bool_or(status NOT IN ('ok', 'skipped')) AS has_failures,
            bool_or(noise NOT NULL) AS is_noisy,
            bool_or(skip_reason NOT NULL) AS has_hopeless,
            any_value((engine, solver, params)) FILTER (place = 1 AND status = 'ok') AS winner
        FROM stored_results
        WHERE (device, provider, build, method) = ($device, $provider, $build, $method) AND complete
        GROUP BY ALL
    ), leads AS (
        SELECT run_id, max((settings ->> '{CLOCK_LEAD}')::DOUBLE) AS lead_s FROM stored_runs GROUP BY ALL
    )
    SELECT problem_id, find_key, scope, has_failures, epoch($now - finished_at) + coalesce(lead_s, 0) AS age_s
    FROM races LEFT JOIN leads USING (run_id)
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id, find_key, if(is_narrowed(scope), scope, ''))
        AND ($keep_noisy OR NOT is_noisy) AND NOT ($exhaustive AND has_hopeless)
        AND NOT EXISTS (
            FROM wrong_candidates w WHERE (w.device, w.provider, w.build) = ($device, $provider, $build)
                AND w.problem_id = races.problem_id AND (w.engine, w.solver, w.params) = winner
        )
"""


class _Scope(NamedTuple):
    """A race's scope, taken apart. `MeasureSettings.scope` makes the text."""

    limits: tuple[str, ...]
    """The words that another scope must share."""
    max_candidates: float
    search_s: float
    variant: str
    top: float

    @classmethod
    def of(cls, text: str) -> "_Scope":
        limits = []
        max_candidates: float = MeasureSettings.max_candidates
        search_s = MeasureSettings.search_s
        variant = ""
        top = math.inf
        for word in text.split():
            name, _, value = word.partition("=")
            if name == "up-to":
                max_candidates = float(value)
            elif name in ("search-time", "search-up-to"):
                search_s = float(value)
            elif name == "with":
                variant = value
            elif name == "top":
                top = float(value)
            else:
                limits.append(word)
        return cls(tuple(limits), max_candidates, search_s, variant, top)

    def covers(self, wanted: "_Scope") -> bool:
        is_as_wide = self.max_candidates >= wanted.max_candidates and self.search_s >= wanted.search_s
        is_as_wide = is_as_wide and self.top >= wanted.top
        return is_as_wide and self.limits == wanted.limits and wanted.variant in ("", self.variant)


def finished_problems(
    store: Store,
    info: ProviderInfo,
    scope: str,
    retry_failed: bool = False,
    max_age_s: float | None = None,
    keep_noisy: bool = False,
    exhaustive: bool = False,
) -> set[Identity]:
    """The problems that need no race, because the store has one of this build that did all that is asked."""
    parameters = info.target.parameters | {"now": clock.now(), "keep_noisy": keep_noisy, "exhaustive": exhaustive}
    with reading(store.path) as db:
        races = db.execute(_LATEST_RACES, parameters).fetchall()
    wanted = _Scope.of(scope)
    finished = set()
    for problem_id, find_key, race_scope, has_failures, age_s in races:
        # A race that is dated in the future was made under a wrong clock, and may be of any age.
        if max_age_s is not None and abs(age_s) > max_age_s:
            continue
        if _Scope.of(race_scope).covers(wanted) and not (retry_failed and has_failures):
            finished.add((problem_id, find_key))
    return finished


def filed_key(entry: Entry, info: ProviderInfo) -> str | None:
    """The find key that this library looks up. A key ends with its convolution's variant."""
    if entry.find_key is None or info.has_tf32_keys:
        return entry.find_key
    return entry.find_key.replace(TF32, "")


def jobs_for(entries: Iterable[Entry], info: ProviderInfo, finished: set[Identity], by_calls: bool = True) -> list[Job]:
    """The longest first, so that no long job starts last. `by_calls` spends a budget where the workload's time goes."""
    for name in info.consumers or ():
        consumer_named(name)  # so that a missing one ends the run before any time is spent
    prioritised = []
    for entry in entries:
        find_key = filed_key(entry, info)
        if (entry.problem.id, find_key) in finished:
            continue
        cost = cost_of(entry.problem)
        job = Job(info.provider, entry.problem, find_key, weight=entry.calls * cost)
        prioritised.append((job.weight if by_calls else cost, job))
    prioritised.sort(key=lambda pair: pair[0], reverse=True)
    return [job for _, job in prioritised]


def with_known_wrong(jobs: Iterable[Job], info: ProviderInfo, store: Store) -> list[Job]:
    """Each job with those of its problem's candidates that earlier races found wrong."""
    with reading(store.path) as db:
        wrong = wrong_candidates(db, info.device.name, info.provider, info.build, but_basic=True)
    return [replace(job, known_wrong=tuple(wrong.get(job.problem.id, ()))) for job in jobs]
