"""Choosing a sweep's configs, and confirming each on the shapes that it is to serve.

A race times its losers only roughly and checks few of them thoroughly. So each chosen config meets the shape's winner
again, with the thorough check. If it then loses too much or is wrong, the choice is made anew.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tunery.errors import log
from tunery.inputs.workload import Workload
from tunery.measure.jobs import THOROUGH, Job
from tunery.options.tuning import TuneOptions
from tunery.problems.problem import Problem
from tunery.providers import ProviderInfo
from tunery.store.store import reading
from tunery.tuning.run import Progress, Tuning
from tunery_kernels.custom.covering import Cover, smallest_cover

_MAX_ROUNDS = 8
_OF_THE_SWEEP = """
    (device, provider, build, method) = ($device, $provider, $build, $method)
    AND problem_id IN (SELECT unnest($problems::TEXT[]))"""
# A confirmation counts if it came after the deciding race, and has that race's winner in it.
_TIMES = f"""
    WITH raced AS MATERIALIZED (
        FROM latest WHERE {_OF_THE_SWEEP} AND status = 'ok'
    ), winners AS (
        SELECT problem_id, params, time_ms, finished_at FROM raced WHERE rank = 1
    ), again AS MATERIALIZED (
        FROM stored_retimed ANTI JOIN (FROM runs WHERE status = 'withdrawn') USING (run_id)
        WHERE {_OF_THE_SWEEP} AND complete
    ), confirmations AS (
        SELECT own.problem_id, own.params, own.time_ms, other.time_ms AS best_ms
        FROM again own JOIN again other USING (problem_id, finished_at) JOIN winners USING (problem_id)
        WHERE other.params = winners.params AND other.status = 'ok' AND own.finished_at > winners.finished_at
            AND (own.check_level = '{THOROUGH}' OR own.status <> 'ok')
        QUALIFY own.finished_at = max(own.finished_at) OVER (PARTITION BY own.problem_id, own.params)
    )
    SELECT problem_id, raced.params, raced.rank = 1,
        if(confirmations.best_ms IS NULL, raced.time_ms, confirmations.time_ms) AS own_ms,
        coalesce(confirmations.best_ms, winners.time_ms),
        confirmations.best_ms NOT NULL OR (raced.rank = 1 AND raced.check_level = '{THOROUGH}')
    FROM raced LEFT JOIN confirmations USING (problem_id, params) JOIN winners USING (problem_id)
    WHERE own_ms NOT NULL ORDER BY ALL"""


class Timing(NamedTuple):
    """One config on one shape, beside that shape's winner."""

    is_winner: bool
    time_ms: float
    best_ms: float
    is_confirmed: bool

    @property
    def loss(self) -> float:
        return max(0.0, self.time_ms / self.best_ms - 1)


Choices = dict[str, dict[str, Timing]]
"""By the id of a shape's problem, the configs that lose little enough."""


class Selection(NamedTuple):
    """The configs for one GPU model."""

    info: ProviderInfo
    chosen: Mapping[str, tuple[str, Timing]]
    """A config by the problem's id. A shape that nothing has solved is missing."""
    is_fewest: bool


def _choices(store: Path, info: ProviderInfo, problems: Sequence[Problem], max_loss: float) -> Choices:
    parameters = info.target.parameters
    parameters["problems"] = [problem.id for problem in problems]
    with reading(store) as db:
        rows = db.execute(_TIMES, parameters).fetchall()
    choices: Choices = {}
    for problem_id, params, *values in rows:
        timing = Timing(*values)
        if timing.loss <= max_loss:
            choices.setdefault(problem_id, {})[params] = timing
    return choices


def _only_confirmed(choices: Choices) -> Choices:
    confirmed = {}
    for problem_id, timings in choices.items():
        if kept := {params: timing for params, timing in timings.items() if timing.is_confirmed}:
            confirmed[problem_id] = kept
    return confirmed


def _cover(choices: Choices) -> Cover:
    return smallest_cover([{params: one.loss for params, one in timings.items()} for timings in choices.values()])


def _assigned(choices: Choices, cover: Cover) -> dict[str, tuple[str, Timing]]:
    """Each shape takes the best of the cover's configs."""
    assigned = {}
    for problem_id, timings in choices.items():
        _, params = min((timings[params].loss, params) for params in cover.configs & timings.keys())
        assigned[problem_id] = params, timings[params]
    return assigned


class SweepTuning(Tuning):
    """A run that chooses the configs for each GPU model before it publishes, while the devices are still there."""

    def __init__(self, workload: Workload, options: TuneOptions, progress: Progress | None, max_loss: float) -> None:
        # A config that is screened out has only a rough time, which must not decide whether it is good enough.
        rules = replace(options.measure.rules, screen_loss=max(options.measure.rules.screen_loss, 2 * max_loss))
        super().__init__([workload], replace(options, measure=replace(options.measure, rules=rules)), progress)
        self._max_loss = max_loss
        self.selections: list[Selection] = []

    def publish(self) -> None:
        with self._timed_stage("confirm"):
            self.selections = [self._select(work.profile) for work in self.summary.work]
        super().publish()

    def _read_choices(self, info: ProviderInfo) -> Choices:
        return _choices(Path(self.options.store), info, self.summary.workload.problems, self._max_loss)

    def _select(self, info: ProviderInfo) -> Selection:
        assert self._dispatcher is not None
        for _ in range(_MAX_ROUNDS):
            choices = self._read_choices(info)
            cover = _cover(choices)
            jobs = self._confirming_jobs(info, choices, cover)
            if not jobs:
                return Selection(info, _assigned(choices, cover), cover.is_fewest)
            log.info("Confirming %d configs on %d shapes", len(cover.configs), len(jobs))
            self._dispatcher.race_apart(info, jobs)
        choices = _only_confirmed(self._read_choices(info))
        settled = _cover(choices)
        return Selection(
            info, _assigned(choices, settled), cover.is_fewest and len(settled.configs) <= len(cover.configs)
        )

    def _confirming_jobs(self, info: ProviderInfo, choices: Choices, cover: Cover) -> list[Job]:
        (solver,) = info.solvers
        jobs = []
        for problem in self.summary.workload.problems:
            timings = choices.get(problem.id, {})
            doubtful = [params for params, one in timings.items() if params in cover.configs and not one.is_confirmed]
            if doubtful:
                winner = [params for params, timing in timings.items() if timing.is_winner]
                candidates = tuple(map(solver.candidate, dict.fromkeys(winner + doubtful)))
                jobs.append(Job(info.provider, problem, None, candidates=candidates, is_final=True, checks_all=True))
        return jobs
