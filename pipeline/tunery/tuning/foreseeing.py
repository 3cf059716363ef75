"""Giving a run's jobs what a selector foresees: their best candidates, and how much there is to gain."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from tunery.errors import InputError, log
from tunery.measure.jobs import Job
from tunery.problems.costs import cost_of
from tunery.providers.info import ProviderInfo
from tunery.selecting.keeping import Kept, kept_selectors, selector_for, why_none
from tunery.selecting.selector import Selector
from tunery.selecting.sketches import sketch_of
from tunery.store.store import Store, reading

# Of a ranking, so that a job stays small. Some of them may not apply.
_SENT = 48
# A default is never sure to be the best.
_LEAST_GAIN = 0.01


def import_names(info: ProviderInfo) -> list[str]:
    """As `ChosenBuild.import_names`."""
    return [info.device.name, info.device.db_name, info.facts.get("db_name", info.device.db_name)]


def selector_of(store: Store | None, info: ProviderInfo) -> Selector | str:
    """The target's, or why it has none."""
    if info.brings_data:
        return f"{info.provider} takes no predictions"
    kept: list[Kept] = []
    if store is not None:
        with reading(store.path) as db:
            kept = kept_selectors(db)
    own = selector_for(kept, info.target, import_names(info))
    if store is None or own is None:
        return why_none(kept, info.device.name, info.provider)
    try:
        return own.load(store)
    except InputError as error:
        log.warning("%s", error)
        return f"the selector of {info.provider} cannot be read"


def _foreseen(job: Job, selector: Selector) -> tuple[Job, float | None]:
    """With the milliseconds that tuning is expected to save in each call."""
    sketch = sketch_of(job.problem)
    ranking = selector.answer(sketch).ranking
    if not ranking:
        return replace(job, is_unpredictable=True), None
    predicted = tuple((guess.solver, guess.params) for guess in ranking[:_SENT])
    gain = max(_LEAST_GAIN, selector.kinds[sketch.kind].default_loss(sketch))
    return replace(job, predicted=predicted), gain * ranking[0].time_ms


def with_predictions(jobs: Sequence[Job], selector: Selector, *, by_gain: bool) -> list[Job]:
    """`by_gain` weighs and orders them by their expected gain over all calls, for a run under a budget."""
    foreseen = [_foreseen(job, selector) for job in jobs]
    if not by_gain:
        return [job for job, _ in foreseen]
    # A job's weight is its calls times its cost. Where the selector abstains, that cost gains what it usually does.
    gains_per_cost = [gain_ms and gain_ms / max(1, cost_of(job.problem)) for job, gain_ms in foreseen]
    usual = median(list(filter(None, gains_per_cost)) or [1.0])
    weighed = []
    for (job, _), gain_per_cost in zip(foreseen, gains_per_cost, strict=True):
        weighed.append(replace(job, weight=job.weight * (gain_per_cost or usual)))
    return sorted(weighed, key=lambda job: job.weight, reverse=True)
