"""Judging a selector by the time that its choices lose, on problems that it has not seen."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from tunery.selecting.examples import Examples
from tunery.selecting.selector import Answer, Guess, Losses, Score, Selector

# A first choice that loses no more than this counts as nearly the best.
_NEARLY_BEST = 1.05
_CALIBRATION_BINS = 12
_MIN_BIN = 20


class _Recorded(NamedTuple):
    solver: str
    params: str | None
    time_ms: float
    workspace_bytes: int
    is_default: bool


class Outcome(NamedTuple):
    """Of one held-out problem. The slowdowns are ratios to its best time."""

    first: float
    better_of_two: float
    is_passed_over: bool
    lead: float
    bounded: int
    """How many recorded candidates were ranked."""
    too_small: int
    """For how many of those the bound on the workspace was."""


def _outcome(answer: Answer, record: Sequence[_Recorded]) -> Outcome:
    """An imported time is its solver's, whatever the parameters. So is the best time for a guess without any."""
    by_choice = {(one.solver, one.params): one for one in record}
    by_solver = {one.solver: one for one in sorted(record, key=lambda one: -one.time_ms)}
    matches: dict[_Recorded, Guess] = {}
    for guess in answer.ranking:
        is_any = guess.params is None or (guess.solver, None) in by_choice
        if match := by_solver.get(guess.solver) if is_any else by_choice.get((guess.solver, guess.params)):
            matches.setdefault(match, guess)
    # With no choice left, a library takes its default.
    times_ms = [match.time_ms for match in matches] or [max((one.is_default, one.time_ms) for one in record)[1]]
    best_ms = min(one.time_ms for one in record)
    return Outcome(
        first=times_ms[0] / best_ms,
        better_of_two=min(times_ms[:2]) / best_ms,
        is_passed_over=answer.ranking[0] not in matches.values(),
        lead=answer.lead,
        bounded=len(matches),
        too_small=sum(match.workspace_bytes > guess.workspace_bytes for match, guess in matches.items()),
    )


def _records(examples: Examples) -> Iterator[list[_Recorded]]:
    names = ("solver", "params", "time_ms", "workspace_bytes", "is_default")
    starts = np.searchsorted(examples.outcomes["example"], np.arange(len(examples) + 1))
    for index, is_imported in enumerate(examples.problems["is_imported"]):
        columns = [examples.outcomes[name][starts[index] : starts[index + 1]].tolist() for name in names]
        record = []
        for solver, params, time_ms, *others in zip(*columns, strict=True):
            text = None if is_imported or params < 0 else examples.params[params]
            if math.isfinite(time_ms):
                record.append(_Recorded(examples.solvers[solver].solver, text, time_ms, *others))
        yield record


def outcomes_on(selector: Selector, examples: Examples) -> Iterator[Outcome | None]:
    """None where it abstains."""
    for index, record in enumerate(_records(examples)):
        answer = selector.answer(examples.sketch(index))
        yield _outcome(answer, record) if answer.ranking else None


def losses_of(slowdowns: Sequence[float]) -> Losses:
    return Losses(math.expm1(np.log(slowdowns).mean()), float(np.percentile(slowdowns, 99)) - 1, max(slowdowns) - 1)


def score_of(outcomes: Sequence[Outcome | None]) -> Score | None:
    """None if it abstained on all."""
    answered = [outcome for outcome in outcomes if outcome]
    if not answered:
        return None
    return Score(
        problems=len(outcomes),
        abstained=len(outcomes) - len(answered),
        first=losses_of([outcome.first for outcome in answered]),
        better_of_two=losses_of([outcome.better_of_two for outcome in answered]),
        passed_over=sum(outcome.is_passed_over for outcome in answered) / len(answered),
        workspace_too_small=sum(one.too_small for one in answered) / max(1, sum(one.bounded for one in answered)),
    )


def calibration_of(outcomes: Sequence[Outcome | None]) -> tuple[list[float], list[float]]:
    """As `Selector.calibration`. A first choice that was passed over is a miss, and few outcomes give about a half."""
    pairs = sorted((one.lead, one.first <= _NEARLY_BEST and not one.is_passed_over) for one in outcomes if one)
    if not pairs:
        return [0.0], [0.5]
    bins = np.array_split(np.array(pairs), np.clip(len(pairs) // _MIN_BIN, 1, _CALIBRATION_BINS))
    shares = [(one[:, 1].sum() + 1) / (len(one) + 2) for one in bins]
    return [float(np.median(one[:, 0])) for one in bins], isotonic_regression(shares).x.tolist()
