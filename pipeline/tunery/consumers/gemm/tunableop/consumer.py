"""TunableOp behind the consumer interface."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunery.consumers import Collector, Consumer, Diagnostics, Draft, ImportedFile, PublishedFolder, ResultSet, Written
from tunery.consumers.gemm.notations import TUNABLEOP_KEY
from tunery.consumers.gemm.tunableop import reading, writing
from tunery.consumers.gemm.tunableop.applications import VALIDATORS_OPTION
from tunery.consumers.gemm.tunableop.collecting import TunableOpCollector
from tunery.consumers.gemm.tunableop.release_files import ResultsFiles, only_default
from tunery.errors import some_of
from tunery.formats.gemm.validators import Validators


class TunableOpConsumer(Consumer):
    """PyTorch's TunableOp, which runs the solution of hipBLASLt or cuBLASLt that a results file names."""

    title = "TunableOp"
    notations = (TUNABLEOP_KEY,)
    readers = (reading.ResultsReader(), reading.UntunedReader())
    option_names = (VALIDATORS_OPTION, writing.DEVICES_OPTION)
    why_ignored = "PyTorch reads only a file whose validators are exactly its own."

    def write(self, draft: Draft) -> Written:
        return writing.write_results(draft)

    def open(self, folder: PublishedFolder) -> ResultsFiles:
        return ResultsFiles(folder)

    def collector(self, scratch: Path) -> Collector:
        return TunableOpCollector(scratch)

    def imported_results(
        self, files: Sequence[ImportedFile], device: str | None, diagnostics: Diagnostics
    ) -> Iterator[ResultSet]:
        return (reading.imported_results(file.source, device, diagnostics) for file in files)

    def summary(self, report: Mapping[str, Any]) -> str | None:
        if "validators" not in report:
            return f"no TunableOp file, since {report['why_not']}" if report else None
        validators = Validators(report["validators"])
        if not validators.loads_solutions:
            return only_default(validators)
        rows = f"{report['rows']} TunableOp rows for PyTorch {validators.pytorch}"
        others = report["files_of_other_builds"]
        return f"{rows}, without {some_of(others)} of other builds" if others else rows
