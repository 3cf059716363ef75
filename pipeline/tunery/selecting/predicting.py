"""`tunery predict`: asking a store's selectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunery.errors import InputError
from tunery.inputs.reading import Input, read_problems
from tunery.inputs.workload import Entry
from tunery.options.places import DEFAULT_STORE
from tunery.problems.problem import Problem
from tunery.selecting.keeping import kept_selectors, selector_for, why_none
from tunery.selecting.selector import Answer, Guess, Selector
from tunery.store.chosen_builds import ChosenBuild, choose_builds, named_builds
from tunery.store.store import Store, reading
from tunery.support.files import StrPath
from tunery.support.sweeps import Sizes


@dataclass(frozen=True)
class Prediction:
    """What one selector says of one problem. Nothing in it has been measured or checked."""

    problem: Problem
    find_key: str | None
    device: str
    provider: str
    ranking: Sequence[Guess]
    """The best first. It is empty if the selector abstains."""
    confidence: float | None
    """How likely the first is to be within 5% of the best, as such a lead was on held-out layers."""
    abstained: str | None
    """Why there is no ranking."""
    synthetic: bool
    """The selector has learned from times that are made up."""


class Adviser(NamedTuple):
    """One device and provider of a store, with its selector or the reason why it has none."""

    build: ChosenBuild
    selector: Selector | str

    def prediction(self, entry: Entry) -> Prediction:
        selector = self.selector
        answer = Answer(abstained=selector) if isinstance(selector, str) else selector.rank(entry.problem)
        return Prediction(
            problem=entry.problem,
            find_key=entry.find_key,
            device=self.build.device,
            provider=self.build.provider,
            ranking=answer.ranking,
            confidence=None if isinstance(selector, str) else selector.confidence(answer),
            abstained=answer.abstained,
            synthetic=self.build.synthetic,
        )


def advisers(store: Store, device: str | None, provider: str | None, builds: Sequence[str]) -> Iterator[Adviser]:
    with reading(store.path) as db:
        chosen = named_builds(choose_builds(db, builds), device, provider)
        kept = kept_selectors(db)
    if not chosen:
        raise InputError(f"{store.path} has no results, and so no selector")
    for build in chosen:
        own = selector_for(kept, build.target, build.import_names)
        yield Adviser(build, own.load(store) if own else why_none(kept, build.device, build.provider))


def predict(
    *inputs: Input,
    store: StrPath = DEFAULT_STORE,
    device: str | None = None,
    provider: str | None = None,
    builds: str | Sequence[str] = (),
    batch: int | None = None,
    dims: Sizes | None = None,
    strict: bool = False,
) -> list[Prediction]:
    """Rank each problem's candidates, for each device and provider of the store. It needs no GPU.

    Args:
        inputs: As for `read_problems`, as are `batch`, `dims` and `strict`.
        store: The folder of a store on which `learn` has run.
        device: Only this device.
        provider: Only this provider.
        builds: As for `learn`.
    """
    opened = Store(store)
    workload = read_problems(*inputs, batch=batch, dims=dims, strict=strict)
    found = advisers(opened, device, provider, [builds] if isinstance(builds, str) else builds)
    return [adviser.prediction(entry) for adviser in found for entry in workload]
