"""The interface of consumers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tunery.consumers.collector import Collector
from tunery.consumers.draft import Draft, Preview, Written
from tunery.consumers.notation import Notation
from tunery.consumers.reader import Reader
from tunery.consumers.release_files import PublishedFolder, ReleaseFiles
from tunery.consumers.result_sets import ImportedFile, ResultSet
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics


class Consumer(ABC):
    """All that Tunery knows about one library's files. Only `title`, `write` and `open` are required.

    A consumer runs in Tunery's own process, often on a machine with no GPU, so it must not load its library.
    """

    title: ClassVar[str]
    """The library's name, for messages."""
    notations: ClassVar[Sequence[Notation]] = ()
    """The library's keys, and its other ways of writing a problem."""
    readers: ClassVar[Sequence[Reader]] = ()
    """One for each kind of the library's files that users may give to Tunery."""
    option_names: ClassVar[Sequence[str]] = ()
    """The names that it takes in `--consumer-option`."""
    capture_field: ClassVar[str | None] = None
    """For a consumer that writes its lines of a capture in a form of its own: a field that only those lines have."""
    why_ignored: ClassVar[str] = ""
    """A sentence on when the library ignores a record that it has. `tunery capture` prints it if that happens."""

    @abstractmethod
    def write(self, draft: Draft) -> Written:
        """Write the library's files into `draft.path`. The same draft must give the same bytes.

        Raise Refused if no sound files can be written.
        """

    @abstractmethod
    def open(self, folder: PublishedFolder) -> ReleaseFiles:
        """The files that `write` left, as the library would read them."""

    def collector(self, scratch: Path) -> Collector | None:
        """For `tunery capture`. `scratch` is an empty folder that the application can write to."""
        return None

    def captured_problems(self, record: Mapping[str, Any], where: str, diagnostics: Diagnostics) -> Sequence[Problem]:
        """The problems of a capture's line that has `capture_field`. `where` is file:line. Raises InputError."""
        return []

    def imported_results(
        self,
        files: Sequence[ImportedFile],
        device: str | None,
        diagnostics: Diagnostics,
    ) -> Iterable[ResultSet]:
        """For `tunery import`: the results in the files of its readers. `device` is the user's `--device`."""
        return []

    def preview(self, draft: Draft) -> Preview | None:
        """For a provider that `follows` the draft's. Nothing may be written to `draft.path`."""
        return None

    def summary(self, report: Mapping[str, Any]) -> str | None:
        """A few words on a `Written.report`, which `tunery publish` prints."""
        return None
