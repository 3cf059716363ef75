"""Extra races for problems that must share one candidate, because a library files them under one key.

Only candidates with the thorough check are published, and each problem gives that to its own few fastest. So the best
for all of them together may need it too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tunery.consumers.registry import consumer_named, perf_key
from tunery.measure.jobs import QUICK, SLOW, Job
from tunery.problems.problem import Problem
from tunery.providers import Candidate, ProviderInfo
from tunery.providers.info import Target
from tunery.store.problem_texts import stored_problem
from tunery.store.store import Store, reading

# More than one, since times are rough and a candidate may fail the check.
_CHECKED = 3
# Rough times cannot tell a smaller gain.
_MIN_GAIN = 1.05
_GROUPS = """
    SELECT list(DISTINCT problem_id ORDER BY problem_id) FROM stored_keys SEMI JOIN weights USING (problem_id)
    WHERE notation = ? AND key IN (SELECT unnest(?::TEXT[])) GROUP BY key HAVING count(DISTINCT problem_id) > 1"""
_PERF_KEY_GROUPS = """
    SELECT list(DISTINCT problem_id ORDER BY problem_id) FROM stored_problems SEMI JOIN weights USING (problem_id)
    WHERE graph NOT NULL AND perf_key IN (SELECT unnest(?::TEXT[])) GROUP BY perf_key
    HAVING count(DISTINCT problem_id) > 1"""
_MEMBERS = """
    SELECT problem_id, best_graph(graph), any_value(calls) FROM stored_problems JOIN weights USING (problem_id)
    WHERE graph NOT NULL AND problem_id IN (SELECT unnest(?::TEXT[])) GROUP BY ALL"""
_LATEST_ROWS = f"""
    SELECT problem_id, engine, solver, params, algorithm, if(skip_reason = '{SLOW}', rejected_ms, time_ms),
        check_level = '{QUICK}' OR skip_reason NOT NULL
    FROM stored_results
    WHERE (device, provider, build, method) = (?, ?, ?, ?) AND complete AND problem_id IN (SELECT unnest(?::TEXT[]))
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id) ORDER BY place"""


@dataclass(eq=False)
class _Member:
    """One of a key's problems, with its latest race."""

    problem: Problem
    calls: int
    is_raced: bool = False
    times_ms: dict[Candidate, float] = field(default_factory=dict)
    unchecked: set[Candidate] = field(default_factory=set)
    """Those that have had only the quick check, or none."""


def _key_groups(store: Store, problems: Sequence[Problem], info: ProviderInfo) -> list[list[str]]:
    """For each shared key of these problems, the ids of all that the store's workloads have with it."""
    notations = [one for name in info.consumers or () for one in consumer_named(name).notations if one.is_shared]
    groups = []
    for notation in notations:
        keys = list({notation.write(problem) for problem in problems} - {None})
        with reading(store.path) as db:
            groups += [ids for (ids,) in db.execute(_GROUPS, [notation.name, keys]).fetchall()]
    return groups


def _all_groups(store: Store, problems: Sequence[Problem], info: ProviderInfo) -> list[list[str]]:
    """Also those of the perf keys, for a library that searches for parameters."""
    groups = _key_groups(store, problems, info)
    if info.searches:
        keys = list(set(map(perf_key, problems)) - {None})
        with reading(store.path) as db:
            groups += [ids for (ids,) in db.execute(_PERF_KEY_GROUPS, [keys]).fetchall()]
    return groups


def _with_races(store: Store, groups: Sequence[Sequence[str]], target: Target) -> list[list[_Member]]:
    if not groups:
        return []
    problem_ids = list({problem_id for ids in groups for problem_id in ids})
    with reading(store.path) as db:
        member_rows = db.execute(_MEMBERS, [problem_ids]).fetchall()
        result_rows = db.execute(_LATEST_ROWS, [*target, problem_ids]).fetchall()
    members = {problem_id: _Member(stored_problem(graph, None), calls) for problem_id, graph, calls in member_rows}
    for problem_id, *names, time_ms, is_unchecked in result_rows:
        member = members[problem_id]
        member.is_raced = True
        if time_ms is not None:
            member.times_ms[Candidate(*names)] = time_ms
        if is_unchecked:
            member.unchecked.add(Candidate(*names))
    return [[members[problem_id] for problem_id in ids] for ids in groups]


def _total_ms(group: Sequence[_Member]) -> Mapping[Candidate, float]:
    """Of the candidates that ran on all, the best first."""
    common = [one for one in group[0].times_ms if all(one in member.times_ms for member in group)]
    totals_ms = {one: sum(member.calls * member.times_ms[one] for member in group) for one in common}
    return dict(sorted(totals_ms.items(), key=lambda pair: pair[1]))


def _worth_checking(group: Sequence[_Member]) -> list[Candidate]:
    """The best for all, unless one that is checked on all is about as good."""
    totals_ms = _total_ms(group)
    best = list(totals_ms)[:_CHECKED]
    for candidate, total_ms in totals_ms.items():
        if not any(candidate in member.unchecked for member in group):
            return [] if candidate in best or total_ms <= _MIN_GAIN * totals_ms[best[0]] else best
    return best


def _jobs(groups: Iterable[Sequence[_Member]], provider: str) -> Iterator[Job]:
    wanted: dict[_Member, dict[Candidate, None]] = defaultdict(dict)
    members_to_race: dict[_Member, None] = {}
    for group in groups:
        members_to_race.update({member: None for member in group if not member.is_raced})
        best = _worth_checking(group)
        for member in group:
            wanted[member].update(dict.fromkeys(best))
            if not member.unchecked.isdisjoint(best):
                members_to_race[member] = None
    for member in members_to_race:
        yield Job(provider, member.problem, None, also_checks=tuple(wanted[member]))


def shared_candidate_jobs(store: Store, problems: Sequence[Problem], info: ProviderInfo) -> list[Job]:
    """The races that the problems' keys still need. A problem that lacks a race gets one, so ask again afterwards."""
    groups = _with_races(store, _key_groups(store, problems, info), info.target)
    return list(_jobs(groups, info.provider))


def shared_choices(
    store: Store, problems: Sequence[Problem], info: ProviderInfo, build: str
) -> dict[str, list[Candidate]]:
    """By a problem's id, the checked candidate that was the best for all problems of its key on that build."""
    choices: dict[str, list[Candidate]] = defaultdict(list)
    target = info.target._replace(build=build)
    for group in _with_races(store, _all_groups(store, problems, info), target):
        raced = [member for member in group if member.times_ms]
        if len(raced) > 1:
            checked = [one for one in _total_ms(raced) if not any(one in member.unchecked for member in raced)]
            for member in raced:
                choices[member.problem.id] += checked[:1]
    return choices


def sharing_problems(store: Store, problems: Sequence[Problem], info: ProviderInfo) -> set[str]:
    """The ids of these problems, and of those that share a key with one."""
    return {problem.id for problem in problems}.union(*_all_groups(store, problems, info))
