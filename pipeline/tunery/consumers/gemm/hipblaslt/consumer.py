"""hipBLASLt behind the consumer interface."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunery.consumers import (
    Captured,
    Collector,
    Consumer,
    Diagnostics,
    Draft,
    ImportedFile,
    PublishedFolder,
    ResultSet,
    Written,
)
from tunery.consumers.gemm.counting import LogFiles, captured_calls
from tunery.consumers.gemm.hipblaslt.reading import OverrideReader, imported_overrides
from tunery.consumers.gemm.hipblaslt.release_files import OverrideFiles
from tunery.consumers.gemm.hipblaslt.writing import write_overrides
from tunery.consumers.gemm.log_reader import GemmLogReader
from tunery.consumers.gemm.notations import BENCH, OVERRIDE_KEY
from tunery.errors import some_of

# A bench command for each call. The profile is shorter, but is lost if the application is killed.
_BENCH_MASK = 32


class HipblasltCollector(Collector):
    """Has each process log its calls to a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._files = LogFiles(folder, "HIPBLASLT", _BENCH_MASK)

    def variables(self) -> Mapping[str, str]:
        return self._files.variables()

    def poll(self, *, final: bool) -> None:
        self._files.poll()

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        return captured_calls(self._files.counts, diagnostics)


class HipblasltConsumer(Consumer):
    """hipBLASLt, whose heuristic puts the solution of an override file first."""

    title = "hipBLASLt"
    notations = (BENCH, OVERRIDE_KEY)
    readers = (OverrideReader(), GemmLogReader())
    why_ignored = "It reads only an override file that has its own revision."

    def write(self, draft: Draft) -> Written:
        return write_overrides(draft)

    def open(self, folder: PublishedFolder) -> OverrideFiles:
        return OverrideFiles(folder)

    def collector(self, scratch: Path) -> Collector:
        return HipblasltCollector(scratch)

    def imported_results(
        self, files: Sequence[ImportedFile], device: str | None, diagnostics: Diagnostics
    ) -> Iterator[ResultSet]:
        return (imported_overrides(file.source, device, diagnostics) for file in files)

    def summary(self, report: Mapping[str, Any]) -> str | None:
        if not report:
            return None
        others = report["files_of_other_builds"]
        return f"{report['rows']} override rows" + (f", without {some_of(others)} of other builds" if others else "")
