"""A folder's override file, as hipBLASLt would read it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from tunery.consumers import Loading, Pick
from tunery.consumers.gemm.notations import OVERRIDE_KEY
from tunery.consumers.gemm.release_files import GemmFiles
from tunery.formats.gemm.override import OVERRIDE_NAME, OVERRIDE_VARIABLE, library_indices
from tunery.problems.problem import Problem


class OverrideFiles(GemmFiles):
    """The override file of one folder, if it has one."""

    @cached_property
    def _indices(self) -> Mapping[str, int]:
        if not self.is_loaded:
            return {}
        text = (self.folder.path / OVERRIDE_NAME).read_bytes().decode(errors="replace")
        return library_indices(text, self.folder.report["revision"])

    def look_up(self, problem: Problem) -> Pick | None:
        index = self._indices.get(OVERRIDE_KEY.write(problem) or "")
        return None if index is None else Pick(params=str(index))

    def record_keys(self) -> Mapping[str, Iterable[str]]:
        return {"override rows": self.unpredicted([*self._indices, *self.folder.report.get("keys_without_row", ())])}

    @property
    def is_loaded(self) -> bool:
        return "revision" in self.folder.report

    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        return {OVERRIDE_VARIABLE: str(self.folder.path / OVERRIDE_NAME)}

    def is_ignored(self, loading: Loading) -> bool:
        installed = loading.installed
        return installed is not None and installed.facts["revision"] != self.folder.report["revision"]

    def warnings(self, loading: Loading) -> Iterator[str]:
        yield from super().warnings(loading)
        if loading.installed and self.is_ignored(loading):
            revisions = f"{self.folder.report['revision']!r}, and this one is {loading.installed.facts['revision']!r}"
            yield f"hipBLASLt will ignore the override file: it is for the revision {revisions}"
        if "HIPBLASLT_TUNING_FILE" in os.environ:
            yield "HIPBLASLT_TUNING_FILE is set, so hipblaslt-bench searches again; unset it"
