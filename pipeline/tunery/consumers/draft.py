"""What a consumer is given to write a folder of a release, and what it gives back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tunery.consumers.reader import Application
from tunery.options.publishing import PublishOptions
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Status
from tunery.support.files import Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

KERNELS_OPTION = "precompiled_kernels"
"""With the value `no` for this consumer option, compiled kernels are neither collected nor published."""


@dataclass(frozen=True, eq=False, slots=True)
class Result:
    """How one candidate ended in one race. Two results are equal only if they are the same object."""

    candidate: Candidate
    place: int
    """In its race, from 1. Failures come last."""
    status: Status
    time_ms: float
    """Infinite unless the status is `ok`."""
    workspace_bytes: int
    checked: bool = False
    is_default: bool = False
    samples_ms: Sequence[float] | None = None
    tied: bool | None = None
    math: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Race:
    """The race that decides one problem."""

    problem: Problem
    problem_id: str
    find_key: str | None
    perf_key: str | None
    graph: str | None
    """The problem as the store holds it. None where a key says it all."""
    is_measured: bool
    """False for an imported one."""
    run_id: str
    finished_at: datetime
    calls: int
    """How often the store's workloads call the problem, and at least 1."""
    results: Sequence[Result]
    """Every candidate by place, failures too."""
    ranked: Sequence[Result]
    """The candidates that may be published, the winner first. Empty if there is none."""
    is_confirmed: bool = False
    """For one of `Draft.predicted`: a worker has found that its candidates apply."""

    @property
    def default(self) -> Result | None:
        """The result of what the library picks untuned."""
        return next((result for result in self.results if result.is_default), None)


class ImportedParameters(NamedTuple):
    """One solver's imported parameters under one perf key."""

    perf_key: str
    solver: str
    params: str
    run_id: str


@dataclass(frozen=True)
class Imported:
    """Imported results that make no race, because they lack either parameters or times."""

    rankings: "DuckDBPyRelation"
    """There can be millions, so they stay in DuckDB. The columns are those of the view `results`. `message` is the
    entry as its file spells it, or null. Keys that a race decides are left out."""
    parameters: Sequence[ImportedParameters]
    """The oldest first."""
    file_names: Sequence[str]
    """Of all files that were imported for the device, the latest first."""
    files: Callable[[], Sequence[Source]] = tuple
    """Gives the copies of those that a `ResultSet` has kept, the oldest first. Raises Refused if one is damaged."""


class StoredKernel(NamedTuple):
    """The store's copy of a kernel that `Provider.compiled_kernels` gave."""

    name: str
    options: str
    path: Path
    """Of its code, which has been checked for damage."""


def _not_collected(race: Race, result: Result) -> Sequence[StoredKernel] | None:
    return None


def _no_sharers(notation: str) -> Mapping[str, Collection[str]]:
    return {}


@dataclass(frozen=True, kw_only=True)
class Draft:
    """One provider's results on one device, and the folder to write them to."""

    path: Path
    """The folder exists. The provider's other consumers write to it too."""
    device: str
    db_name: str
    """As `Device.db_name`."""
    provider: str
    facts: Mapping[str, str]
    """What `Provider.build` returned for the published build. Empty if all results are imported."""
    races: Sequence[Race]
    """In the order of their problems' ids."""
    imported: Imported
    installed_files: Mapping[str, Source]
    """Copies of `Provider.installed_files`, by name. Asking for a damaged one raises Refused."""
    options: PublishOptions
    applications: Sequence[Application] = ()
    """What the inputs of the store's runs have said, the latest first."""
    sharers: Callable[[str], Mapping[str, Collection[str]]] = _no_sharers
    """Takes a notation's name. Gives, by key, the ids of all problems of the store's workloads that have it."""
    predicted: Sequence[Race] = ()
    """Rankings for problems that have no race. They are unchecked, and must replace no other record."""
    imagined: Callable[[], Sequence[Race]] = tuple
    """Gives predicted rankings for made-up problems like the measured ones, for a consumer that writes wildcards."""
    compiled: Callable[[Race, Result], Sequence[StoredKernel] | None] = _not_collected
    """Gives the kernels that the published build has compiled for a result. None if they were not collected."""
    synthetic: bool = False
    """The device is a stand-in. Its times say nothing, and its kernels may be placeholders."""


@dataclass(frozen=True)
class Written:
    """What a consumer says of the files that it has written."""

    listed: Collection[Result]
    """The results that the files hold. For each problem, the library must pick the best of these."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold. It goes into the manifest, and comes back in `PublishedFolder.report`."""
    engines: Mapping[str, str | None] = field(default_factory=dict)
    """For files that choose an engine and no solver: the engine that each problem gets, by the problem's id."""
    out_of_reach: Collection[Result] | None = None
    """The results that do not count towards the reported gain, since the library cannot be made to pick them.
    None stands for those that are ranked above their race's best listed one."""
    shadowed: Collection[str] = ()
    """The ids of predicted problems for which the files have another record. The plans leave them out."""


@dataclass(frozen=True)
class Preview:
    """A draft's winners as small files, for timing another provider on top of them. See `Provider.follows`."""

    files: Callable[[str | None, str | None], Mapping[str, Sequence[str]]]
    """Takes a problem's find key and perf key, and gives the lines of each file by its name."""
    write_file: Callable[[Path, Iterable[str]], None]
    """Writes one such file so that a running library notices. It is pickled, and called on the worker."""
