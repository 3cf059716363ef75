"""MIOpen behind the consumer interface."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunery.consumers import Collector, Consumer, Draft, ImportedFile, Preview, PublishedFolder, ResultSet, Written
from tunery.consumers.draft import KERNELS_OPTION
from tunery.consumers.miopen import collecting, importing, previewing, writing
from tunery.consumers.miopen.kernel_checks import held_kernels
from tunery.consumers.miopen.notations import NOTATIONS
from tunery.consumers.miopen.readers import READERS
from tunery.consumers.miopen.release_files import MiopenFiles
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics


class MiopenConsumer(Consumer):
    """MIOpen, which ranks solvers by a find-db and takes their parameters from a perf-db."""

    title = "MIOpen"
    notations = NOTATIONS
    readers = READERS
    option_names = (KERNELS_OPTION,)
    why_ignored = (
        "It does so under torch.backends.cudnn.benchmark or the NORMAL find mode, on another device, "
        "and where no solver of a record applies"
    )
    capture_field = collecting.CAPTURE_FIELD

    def write(self, draft: Draft) -> Written:
        return writing.write_databases(draft)

    def open(self, folder: PublishedFolder) -> MiopenFiles:
        return MiopenFiles(folder)

    def collector(self, scratch: Path) -> Collector:
        return collecting.MiopenCollector()

    def captured_problems(self, record: Mapping[str, Any], where: str, diagnostics: Diagnostics) -> Sequence[Problem]:
        return collecting.captured_problems(record, where, diagnostics)

    def imported_results(
        self,
        files: Sequence[ImportedFile],
        device: str | None,
        diagnostics: Diagnostics,
    ) -> Iterable[ResultSet]:
        return importing.result_sets(files, device, diagnostics)

    def preview(self, draft: Draft) -> Preview | None:
        return previewing.user_databases(draft)

    def summary(self, report: Mapping[str, Any]) -> str | None:
        held = held_kernels(report)
        if not held:
            return None
        kind = "stand-in" if held["synthetic"] else "precompiled"
        return f"{held['own']} {kind} kernels for {held['problems']} problems"
