"""Which of a release's winners are worth running in place of PyTorch's kernels. It needs no PyTorch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

from tunery.options.applying import ApplyOptions
from tunery.problems.conv import Conv
from tunery.problems.gemm.call import UNSTATED
from tunery.problems.gemm.problems import gemm_of
from tunery.problems.problem import Problem
from tunery.providers import Candidate
from tunery.release.manifest import FolderRecord, read_manifest
from tunery.release.plans import PlanRow, plans_table
from tunery.store.problem_texts import stored_problem
from tunery.store.schema import MEASURED

# A call that is handed back to PyTorch costs about this share of one that runs a winner.
_FALLBACK_SHARE = 0.5


class Kind(StrEnum):
    """A group of PyTorch's operators, which are all intercepted or all left alone."""

    CONVOLUTIONS = "convolutions"
    PRODUCTS = "matrix products"


# PyTorch calls these libraries itself, so a gain over their default is a gain over PyTorch.
_PROVIDERS = {Kind.CONVOLUTIONS: "cudnn", Kind.PRODUCTS: "cublaslt"}


def _kind_of(problem: Problem) -> Kind | None:
    if Conv.of(problem):
        return Kind.CONVOLUTIONS
    return Kind.PRODUCTS if gemm_of(problem) else None


def lookup_key(problem: Problem) -> object:
    """A product's workspace limit is PyTorch's own, and a winner brings its workspace."""
    call = gemm_of(problem)
    return problem.id if call is None else call._replace(max_workspace=UNSTATED)


class Choice(NamedTuple):
    """A problem's winner."""

    problem: Problem
    candidate: Candidate
    math: str | None
    gain_s: float
    """In each call, over the default. It is 0 if the default has no time, or if the winner is unchecked."""
    calls: int


def _choice(rows: Sequence[PlanRow]) -> Choice:
    winner = rows[0]
    default_ms = next((row["time_ms"] for row in rows if row["is_default"]), winner["time_ms"])
    return Choice(
        problem=stored_problem(winner["graph"], winner["find_key"], winner["perf_key"]),
        candidate=Candidate(winner["engine"], winner["solver"], winner["params"] or ""),
        math=winner["math"],
        gain_s=(default_ms - winner["time_ms"]) / 1e3 if winner["checked"] else 0.0,
        calls=winner["calls"],
    )


def _choices(root: Path, record: FolderRecord) -> Iterator[Choice]:
    table = plans_table(root / record["device"], provider=record["provider"], source=MEASURED)
    for _, rows in groupby(table.to_pylist(), key=itemgetter("problem_id", "find_key")):
        yield _choice(list(rows))


@dataclass(frozen=True)
class Offer:
    """One provider's winners for one kind of operator, on one GPU model."""

    kind: Kind
    record: FolderRecord
    choices: Mapping[object, Choice]
    """By `lookup_key`."""
    dispatch_cost_s: float

    def is_worth_running(self, choice: Choice) -> bool:
        return choice.gain_s > self.dispatch_cost_s

    @property
    def _gain_s(self) -> float:
        return sum(choice.calls * choice.gain_s for choice in self.choices.values() if self.is_worth_running(choice))

    @property
    def _cost_s(self) -> float:
        """Intercepting an operator slows all its calls, also those that PyTorch then runs."""
        choices = self.choices.values()
        calls = sum(choice.calls * (1 if self.is_worth_running(choice) else _FALLBACK_SHARE) for choice in choices)
        return calls * self.dispatch_cost_s

    @property
    def pays(self) -> bool:
        return self._gain_s > self._cost_s

    @property
    def verdict(self) -> str:
        """A sentence for the user."""
        count = sum(map(self.is_worth_running, self.choices.values()))
        subject = f"{self.kind.capitalize()} on {self.record['device']}"
        sums = f"in all they gain {1e3 * self._gain_s:.3g} ms, and dispatch costs {1e3 * self._cost_s:.3g} ms"
        if self.pays:
            return f"{subject}: {count} of {len(self.choices)} winners are run; {sums}"
        if count == 0:
            return f"{subject}: Tunery stands aside, as no winner gains more than its dispatch costs"
        return f"{subject}: Tunery stands aside; {count} of {len(self.choices)} winners are faster, but {sums}"


def read_offers(root: Path, options: ApplyOptions) -> list[Offer]:
    """`root` is what `intact_release` gives."""
    wanted = dict.fromkeys(Kind, options.provider) if options.provider else _PROVIDERS
    offers = []
    for record in read_manifest(root)["folders"]:
        if record["synthetic"] or record["provider"] not in wanted.values():
            continue
        # Of two with one key, the last stays.
        choices = sorted(_choices(root, record), key=attrgetter("gain_s"))
        for kind in Kind:
            of_kind = {lookup_key(choice.problem): choice for choice in choices if _kind_of(choice.problem) is kind}
            if of_kind and wanted[kind] == record["provider"]:
                offers.append(Offer(kind, record, of_kind, options.dispatch_cost_s))
    return offers
