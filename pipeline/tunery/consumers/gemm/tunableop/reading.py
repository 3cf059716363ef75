"""TunableOp's files as inputs, and as results to import."""

import math
import re
from collections.abc import Iterator
from functools import partial

from tunery.consumers import Application, Diagnostics, FileWinner, Reader, ResultSet, Source
from tunery.consumers.gemm.importing import ImportedRow, result_set, row_problem
from tunery.consumers.gemm.tunableop import NAME
from tunery.formats.gemm.tunableop_files import is_tunableop_file, read_tunableop
from tunery.formats.gemm.tunableop_keys import keyed_call, solver_and_params
from tunery.formats.gemm.validators import Validators
from tunery.problems.problem import Problem

_HAS_VALIDATORS = re.compile(rb"Validator\W+PT_VERSION", re.IGNORECASE)


class UntunedReader(Reader):
    """Reads what PyTorch writes under PYTORCH_TUNABLEOP_RECORD_UNTUNED=1."""

    title = "TunableOp's untuned calls"

    def recognises(self, file: Source, head: bytes) -> bool:
        return is_tunableop_file(head) and not _HAS_VALIDATORS.search(head)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        for row in read_tunableop(file, diagnostics).rows:
            if problem := row_problem(partial(keyed_call, row.key), row.where, diagnostics):
                yield problem, 0


class ResultsReader(UntunedReader):
    """Reads a results file, whose validators also tell of the application."""

    title = "TunableOp's results"
    holds_results = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return is_tunableop_file(head) and _HAS_VALIDATORS.search(head) is not None

    def applications(self, file: Source) -> list[Application]:
        return [Application(NAME, read_tunableop(file, Diagnostics(is_silent=True)).validators)]

    def winners(self, file: Source, diagnostics: Diagnostics) -> Iterator[FileWinner]:
        first_rows = {row.key: row for row in reversed(read_tunableop(file, diagnostics).rows) if row.solution}
        for key, row in first_rows.items():
            time_ms = row.time_ms if math.isfinite(row.time_ms) else None
            yield FileWinner(str(key), *solver_and_params(row.solution or ""), time_ms)


def imported_results(file: Source, device: str | None, diagnostics: Diagnostics) -> ResultSet:
    results = read_tunableop(file, diagnostics)
    rows = []
    for row in results.rows:
        if row.solution is None:
            diagnostics.damaged(row.where, "it names no solution")
            continue
        problem = row_problem(partial(keyed_call, row.key), row.where, diagnostics)
        rows.append(ImportedRow(problem, str(row.key), *solver_and_params(row.solution), row.time_ms))
    validators = Validators(results.validators)
    return result_set(file, NAME, validators.provider, device or validators.device, rows)
