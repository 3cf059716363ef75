"""`tunery learn`: a selector for each device and provider of a store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tunery.errors import InputError, log
from tunery.options.places import DEFAULT_STORE
from tunery.selecting.examples import FOLDS, Examples, read_examples
from tunery.selecting.fitting import fit_kind
from tunery.selecting.keeping import keep_selectors
from tunery.selecting.scoring import Outcome, calibration_of, outcomes_on, score_of
from tunery.selecting.selector import Origin, Score, Selector
from tunery.store.chosen_builds import ChosenBuild, choose_builds, named_builds
from tunery.store.store import Store, reading
from tunery.support.files import StrPath

MIN_LAYERS = 3
# A tenth of a small store says little, so further tenths are held out in turn until this many problems are scored.
_ENOUGH_SCORED = 500
_MAX_FOLDS = 5
# Beyond this limit DuckDB works on disk.
_SETTINGS = {"memory_limit": "600MB"}


@dataclass(frozen=True)
class Learned:
    """One selector that `learn` has kept."""

    device: str
    provider: str
    build: str
    synthetic: bool
    problems: int
    layers: int
    held_out: Score | None
    """None if it abstained on all that was held out."""
    path: Path


def _fitted(origin: Origin, kinds: Sequence[Examples]) -> Selector:
    return Selector(origin, {examples.kind: fit_kind(examples) for examples in kinds if len(examples)})


def held_out_outcomes(origin: Origin, kinds: Sequence[Examples], fold: int) -> list[Outcome | None]:
    """Of one tenth of the layers, under a selector that is fitted to the others."""
    selector = _fitted(origin, [examples.where(examples.problems["fold"] != fold) for examples in kinds])
    unseen = [examples.where(examples.problems["fold"] == fold) for examples in kinds]
    return [outcome for examples in unseen for outcome in outcomes_on(selector, examples)]


def origin_of(build: ChosenBuild, kinds: Sequence[Examples]) -> Origin:
    layers = len(np.unique(np.concatenate([[], *(examples.problems["layer"] for examples in kinds)])))
    return Origin(
        build.device, build.provider, build.build, build.method, build.synthetic, sum(map(len, kinds)), layers
    )


def _selector(origin: Origin, kinds: Sequence[Examples]) -> Selector:
    outcomes: list[Outcome | None] = []
    for fold in range(min(_MAX_FOLDS, FOLDS, origin.layers)):
        if len(outcomes) < _ENOUGH_SCORED:
            outcomes += held_out_outcomes(origin, kinds, fold)
    return replace(_fitted(origin, kinds), held_out=score_of(outcomes), calibration=calibration_of(outcomes))


def learn(
    *,
    store: StrPath = DEFAULT_STORE,
    device: str | None = None,
    provider: str | None = None,
    builds: str | Sequence[str] = (),
) -> list[Learned]:
    """Fit a selector for each device and provider, and keep it in the store. It needs no GPU.

    Raises InputError if the store has too little for any.

    Args:
        store: The store's folder. Its measured and imported results are both used.
        device: Only this device.
        provider: Only this provider.
        builds: As for `publish`. By default each selector is for the newest build.
    """
    opened = Store(store)
    with reading(opened.path) as db:
        chosen = named_builds(choose_builds(db, [builds] if isinstance(builds, str) else builds), device, provider)
    selectors = []
    too_small = []
    for build in chosen:
        with reading(opened.path, settings=_SETTINGS) as db:
            kinds = read_examples(db, build)
        origin = origin_of(build, kinds)
        if origin.layers < MIN_LAYERS:
            too_small.append(f"{build.provider} on {build.device} has times for {origin.layers} layers")
            continue
        log.info("Learning %s on %s from %d problems", build.provider, build.device, origin.problems)
        selectors.append(_selector(origin, kinds))
    if too_small or not selectors:
        message = f"{'; '.join(too_small) or f'{store} has no results'}, and a selector needs {MIN_LAYERS} layers"
        if not selectors:
            raise InputError(f"nothing is learned: {message}")
        log.warning("Left out: %s", message)
    learned = []
    for selector, kept in zip(selectors, keep_selectors(opened, selectors), strict=True):
        origin = selector.origin
        facts = origin.device, origin.provider, origin.build, origin.synthetic, origin.problems, origin.layers
        learned.append(Learned(*facts, selector.held_out, opened.blob_path(kept.digest)))
    return learned
