"""Override files as inputs, and as results to import."""

import math
from collections.abc import Iterator

from tunery.consumers import Diagnostics, FileWinner, Reader, ResultSet, Source
from tunery.consumers.gemm.importing import ImportedRow, result_set, row_problem
from tunery.errors import InputError
from tunery.formats.gemm.override import is_override_file, read_override
from tunery.formats.gemm.solutions import HIPBLASLT, UNNAMED_HIPBLASLT
from tunery.problems.problem import Problem


class OverrideReader(Reader):
    """Reads what `hipblaslt-bench` writes to HIPBLASLT_TUNING_FILE, and files of the same form."""

    title = "a hipBLASLt override file"
    holds_results = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return is_override_file(head)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        for row in read_override(file, diagnostics).rows:
            if problem := row_problem(row.call, row.where, diagnostics):
                yield problem, 0

    def winners(self, file: Source, diagnostics: Diagnostics) -> Iterator[FileWinner]:
        first_rows = {row.key: row for row in reversed(read_override(file, diagnostics).rows)}
        for key, row in first_rows.items():
            yield FileWinner(key, UNNAMED_HIPBLASLT, str(row.index), None if math.isnan(row.time_ms) else row.time_ms)


def imported_overrides(file: Source, device: str | None, diagnostics: Diagnostics) -> ResultSet:
    override = read_override(file, diagnostics)
    if override.revision is None:
        raise InputError(f"{file.name}:1: it has no `Git Version:`, so it is not known which build its indices are for")
    archs = {row.arch for row in override.rows} - {""}
    if len(archs) > 1:
        raise InputError(f"{file.name}: it has rows for {' and '.join(sorted(archs))}; import a file for each")
    rows = []
    for row in override.rows:
        problem = row_problem(row.call, row.where, diagnostics)
        rows.append(ImportedRow(problem, row.key, UNNAMED_HIPBLASLT, str(row.index), row.time_ms))
    return result_set(file, "override", HIPBLASLT, device or min(archs, default=None), rows)
