"""Using a release from Python: the ranked plan for a problem."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from tunery.consumers.registry import find_key
from tunery.errors import InputError
from tunery.inputs.reading import parse_problem
from tunery.problems.problem import Problem
from tunery.providers import Candidate
from tunery.release.forecasting import Forecaster
from tunery.release.layout import release_folder
from tunery.release.manifest import Manifest, read_manifest
from tunery.release.plans import PlanRow, plans_table
from tunery.release.running import LoadedPlan, loaded
from tunery.runtime import Array
from tunery.store.schema import PREDICTED
from tunery.support.files import StrPath


@dataclass(frozen=True)
class Ranked:
    """One published candidate for a problem."""

    rank: int
    """From 1."""
    engine: str
    solver: str
    params: str | None
    """None if it was imported without its parameters."""
    time_ms: float
    workspace_bytes: int
    source: str
    """`measured`, `imported` or `predicted`."""
    checked: bool
    """Its output was compared with the reference."""
    is_default: bool
    """It is what the library picks untuned."""


@dataclass(frozen=True)
class Plan(Sequence[Ranked]):
    """The published candidates for one problem, the winner first."""

    problem: Problem
    device: str
    provider: str
    candidates: Sequence[Ranked]
    confidence: float | None = None
    """Of a plan that `select` has predicted just now: how likely its first is to be within 5% of the best."""
    abstained: str | None = None
    """Why a prediction that was asked for has not been made."""

    @overload
    def __getitem__(self, index: int) -> Ranked: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Ranked]: ...
    def __getitem__(self, index: int | slice) -> Ranked | Sequence[Ranked]:
        return self.candidates[index]

    def __len__(self) -> int:
        return len(self.candidates)

    @contextmanager
    def load(self, options: Mapping[str, str] | None = None) -> Iterator[LoadedPlan]:
        """Compile the winner once, to run it many times in a `with` block. `options` are the provider's."""
        if not self.candidates:
            raise InputError(f"the release has no plan for problem {self.problem.id}")
        winner = self.candidates[0]
        candidate = Candidate(winner.engine, winner.solver, winner.params or "")
        with loaded(self.problem, self.provider, candidate, options or {}) as plan:
            yield plan

    def run(self, **arrays: Array) -> Array | tuple[Array, ...]:
        """Load the winner and run it once on NumPy arrays, as in `run(x=image, w=weights)`."""
        with self.load() as plan:
            return plan.run(**arrays)


def _ranked(row: PlanRow) -> Ranked:
    return Ranked(
        rank=row["rank"],
        engine=row["engine"],
        solver=row["solver"],
        params=row["params"],
        time_ms=row["time_ms"],
        workspace_bytes=row["workspace_bytes"],
        source=row["source"],
        checked=row["checked"],
        is_default=row["is_default"],
    )


def _under_one_key(rows: Sequence[PlanRow], problem: Problem) -> list[PlanRow]:
    """A problem may have been raced under two find keys. Its own comes first, and else either will do."""
    if not rows:
        return []
    key = find_key(problem)
    if all(row["find_key"] != key for row in rows):
        key = rows[0]["find_key"]
    return [row for row in rows if row["find_key"] == key]


class Release:
    """A published release. `path` is its folder, and `manifest` the contents of its `manifest.json`."""

    def __init__(self, path: StrPath) -> None:
        self.path: Path = release_folder(path)
        self.manifest: Manifest = read_manifest(self.path)
        self._forecasters: dict[tuple[str, str], Forecaster] = {}

    def select(
        self,
        problem: Problem | str,
        *,
        device: str | None = None,
        provider: str | None = None,
        max_workspace_bytes: int | None = None,
        predict: bool = False,
    ) -> Plan:
        """The plan for a problem. It is empty if the release lacks the problem.

        Args:
            problem: A problem, or a library's key or driver command for it.
            device: Needed if the release has the problem for several devices.
            provider: Needed if it has the problem from several providers.
            max_workspace_bytes: Leave out the candidates that need more.
            predict: For a problem that no folder has, ask the release's selector. Its answer is unchecked.
        """
        if isinstance(problem, str):
            problem = parse_problem(problem)
        held = [(folder["device"], folder["provider"]) for folder in self.manifest["folders"]]
        wanted = [(name, owner) for name, owner in held if device in (None, name) and provider in (None, owner)]
        is_unseen = predict and not any(self._forecaster(*folder).holds(problem) for folder in wanted)
        plan_in = self._predicted_plan if is_unseen else self._plan
        plans = [plan_in(problem, name, owner, max_workspace_bytes) for name, owner in wanted]
        answers = [plan for plan in plans if plan.candidates]
        if len(answers) == 1:
            return answers[0]
        if plans and not answers:
            return plans[0]
        choices = ", ".join(f"device={name!r} provider={owner!r}" for name, owner in wanted or held)
        raise InputError(f"choose one of the release's folders: {choices}")

    def problem_ids(self) -> set[str]:
        """Of all that it has a plan for, on any device."""
        devices = {folder["device"] for folder in self.manifest["folders"]}
        tables = (plans_table(self.path / device, columns=["problem_id"]) for device in devices)
        return {problem_id for table in tables for problem_id in table["problem_id"].unique().to_pylist()}

    def _forecaster(self, device: str, provider: str) -> Forecaster:
        if (device, provider) not in self._forecasters:
            self._forecasters[device, provider] = Forecaster(self.path, self.manifest, device, provider)
        return self._forecasters[device, provider]

    def _predicted_plan(self, problem: Problem, device: str, provider: str, max_workspace_bytes: int | None) -> Plan:
        selector = self._forecaster(device, provider).selector
        if selector is None:
            return Plan(
                problem, device, provider, [], abstained="the release has no selector; learn, and publish again"
            )
        answer = selector.rank(problem)
        limit = math.inf if max_workspace_bytes is None else max_workspace_bytes
        candidates = []
        for rank, guess in enumerate(answer.ranking, 1):
            if guess.workspace_bytes <= limit:
                fields = guess.engine, guess.solver, guess.params, guess.time_ms, guess.workspace_bytes
                candidates.append(Ranked(rank, *fields, source=PREDICTED, checked=False, is_default=False))
        confidence = selector.confidence(answer) if candidates and candidates[0].rank == 1 else None
        return Plan(problem, device, provider, candidates, confidence, answer.abstained)

    def _plan(self, problem: Problem, device: str, provider: str, max_workspace_bytes: int | None) -> Plan:
        table = plans_table(self.path / device, provider=provider, problem_id=problem.id)
        rows = _under_one_key(table.to_pylist(), problem)
        if max_workspace_bytes is not None:
            rows = [row for row in rows if row["workspace_bytes"] <= max_workspace_bytes]
        return Plan(problem, device, provider, [_ranked(row) for row in rows])


def open_release(path: StrPath) -> Release:
    """Open a release for reading. Raises InputError if there is none, or if its manifest is damaged.

    Args:
        path: A release, or the folder that it is current in.
    """
    return Release(path)
