"""The rows of a results file as problems, and as results for the store."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tunery.consumers import Diagnostics, ImportedTime, ParameterRecord, Ranking, ResultSet, Source
from tunery.errors import InputError
from tunery.formats.gemm.fields import NotTuned
from tunery.formats.gemm.solutions import CONSUMERS, CUBLASLT
from tunery.problems.gemm.call import Gemm
from tunery.problems.gemm.problems import problem_of
from tunery.problems.problem import Problem
from tunery.runtime import Device


class ImportedRow(NamedTuple):
    """One row's solution."""

    problem: Problem | None
    key: str
    solver: str
    params: str
    time_ms: float


def row_problem(call_of: Callable[[], Gemm], where: str, diagnostics: Diagnostics) -> Problem | None:
    """None for a row that is damaged or that Tunery does not tune, which is reported."""
    try:
        return problem_of(call_of())
    except NotTuned as kind:
        diagnostics.other_operations[str(kind)] += 1
    except InputError as error:
        diagnostics.damaged(where, error)
    return None


def result_set(file: Source, kind: str, provider: str, device: str | None, rows: Iterable[ImportedRow]) -> ResultSet:
    """The store keeps the file too. A release carries its rows from there, also those that are no problem."""
    if device is None:
        raise InputError(f"{file.name}: it does not say which device it is for; give --device, such as gfx942")
    rankings = []
    parameters = []
    seen = set()
    for row in rows:
        if (row.problem or row.key) in seen:  # the library too takes the first
            continue
        seen.add(row.problem or row.key)
        if row.problem and 0 < row.time_ms < math.inf:
            rankings.append(Ranking(row.problem, [ImportedTime(row.solver, row.time_ms, 0, "GEMM")], [row.params]))
        else:
            parameters.append(ParameterRecord(row.problem, row.key, {row.solver: row.params}))
    is_nvidia = provider == CUBLASLT
    return ResultSet(
        device=Device(device, device, "nvidia" if is_nvidia else "amd", arch="", compute_units=0, db_name=device),
        provider=provider,
        engine=provider.upper(),
        kind=kind,
        files=[file],
        consumers=CONSUMERS[provider],
        rankings=rankings,
        parameters=parameters,
        keeps_files=True,
    )
