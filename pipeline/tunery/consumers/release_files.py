"""A published folder, as its library would read it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tunery.consumers.collector import Captured, Lookup
from tunery.problems.problem import Problem
from tunery.providers import Candidate, ProviderInfo


class Pick(NamedTuple):
    """What a library takes from its files for one problem. A part that the files do not state is None."""

    solver: str | None = None
    params: str | None = None
    engine: str | None = None

    def matches(self, other: "Pick | Candidate") -> bool:
        """Whether the two agree in every part that both state."""
        pairs = [(self.solver, other.solver), (self.params, other.params), (self.engine, other.engine)]
        return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)

    def __str__(self) -> str:
        if self.solver is None:
            return str(self.params or self.engine)
        return f"{self.solver}({self.params or ''})"


@dataclass(frozen=True, slots=True, kw_only=True)
class PublishedPlan:
    """What a release's plans say of one problem."""

    problem_id: str
    find_key: str | None
    perf_key: str | None
    graph: str | None
    is_measured: bool
    ranked: Sequence[Pick]
    """The published candidates, the winner first."""
    listed: Sequence[Pick]
    """Those of them that the consumer's files hold, as `Written.listed` said."""
    engine: str | None
    """As `Written.engines` said."""
    read_problem: Callable[[], Problem]
    """A function, since most checks of a large database need only the keys."""
    is_predicted: bool = False

    @property
    def name(self) -> str:
        """For messages."""
        return self.find_key or self.problem_id


@dataclass(frozen=True, kw_only=True)
class PublishedFolder:
    """One provider's folder in a release, as one of its consumers sees it."""

    path: Path
    device: str
    provider: str
    consumer: str
    library: str
    """The consumer's title."""
    is_measured: bool
    """It holds results that Tunery measured, and not only imported ones."""
    facts: Mapping[str, str]
    """What `Provider.build` returned for the published build."""
    reports: Mapping[str, Mapping[str, Any]]
    """The `Written.report` of each of the folder's consumers."""
    options: Mapping[str, Any]
    """The manifest's record of the publishing options."""
    plans: Callable[[], Iterable[PublishedPlan]]

    @property
    def report(self) -> Mapping[str, Any]:
        """This consumer's `Written.report`."""
        return self.reports[self.consumer]


@dataclass(frozen=True)
class Loading:
    """How a folder is being brought to its library on this machine."""

    variables: Mapping[str, str]
    """What `ReleaseFiles.variables` returned."""
    installed: ProviderInfo | None
    """The folder's provider as this machine has it. None if it is unavailable, or was not asked."""


class ReleaseFiles(ABC):
    """A model of what one library does with one folder of a release. It loads no library.

    Making one must be cheap, so read the files when they are first needed.
    """

    keeps_writable_folder: ClassVar[bool] = False
    """What the library writes is worth keeping, and hides no record. Each start then gets the same folder."""

    def __init__(self, folder: PublishedFolder) -> None:
        self.folder = folder

    @abstractmethod
    def look_up(self, problem: Problem) -> Pick | None:
        """What the library would take from the files, or None. Raises InputError if it could not read them."""

    @abstractmethod
    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        """The environment variables that make the library load the files.

        A library must never write into a release. If it writes beside its files, call `writable_folder` for an empty
        folder.
        """

    @property
    def is_loaded(self) -> bool:
        """Whether applications are meant to load this folder. If not, `env` passes it over."""
        return True

    @property
    def can_be_asked(self) -> bool:
        """Whether `verify --live` asks the folder's provider what its library picks."""
        return self.is_loaded

    @property
    def device_names(self) -> Sequence[str]:
        """The names by which `--device` finds the folder."""
        return [self.folder.device]

    def expected(self, plan: PublishedPlan) -> Pick | None:
        """What the library is meant to pick for a problem. None if the files are not meant to answer it."""
        return plan.listed[0] if plan.listed else None

    def faults(self, plan: PublishedPlan) -> Iterable[str]:
        """A sentence for each way in which the files differ from the plan. A release with one is not published."""
        if plan.is_predicted and not plan.listed:
            return []  # another problem's record may answer it
        found = self.look_up(plan.read_problem())
        expected = self.expected(plan)
        if found is None and expected is None:
            return []
        if found is not None and expected is not None and found.matches(expected):
            return []
        library = self.folder.library
        return [f"{library} would pick {found or 'nothing'} for {plan.name}, and not {expected or 'nothing'}"]

    def record_keys(self) -> Mapping[str, Iterable[str]]:
        """The keys of all that the files hold, by a plural for their kind, such as `table rows`.

        The gate refuses a release that lacks a key of the current one. It knows the plans itself, so this is for files
        that also carry other people's records. Those can be millions, so yield the keys and parse nothing else.
        """
        return {}

    def warnings(self, loading: Loading) -> Iterable[str]:
        """Why the library would not load the files here, or might not run as it was measured.

        Tunery itself warns of another build and of variables that are replaced.
        """
        folder = self.folder
        installed = loading.installed
        if installed and folder.is_measured and installed.device.name != folder.device:
            yield f"{folder.library} was measured on {folder.device}, and this GPU is {installed.device.name}"

    def misses(self, installed: ProviderInfo) -> Iterable[str] | None:
        """For `verify --live`: why the installed library would not find each record that it would not.

        None has the provider asked what it picks for each problem instead.
        """
        return None

    def is_ignored(self, loading: Loading) -> bool:
        """Whether it is known that this machine's library will not read the files."""
        return False

    def with_lookups(self, entries: Sequence[Captured], loading: Loading) -> list[Captured]:
        """The entries of a capture that ran under the release, with `lookup` set on this consumer's."""
        is_ignored = self.is_ignored(loading)
        marked = []
        for entry in entries:
            if entry.consumer != self.folder.consumer or not entry.problem:
                marked.append(entry)
            elif self.look_up(entry.problem) is None:
                marked.append(replace(entry, lookup=Lookup.MISS))
            else:
                marked.append(replace(entry, lookup=Lookup.IGNORED if is_ignored else Lookup.HIT))
        return marked
