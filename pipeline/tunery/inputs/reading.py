"""Reading problems from whatever the user names: its kind is recognised."""

import difflib
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from tunery.errors import InputError, some_of
from tunery.formats.hipdnn.graph_files import is_graph_file, read_graph_problems
from tunery.formats.miopen.databases import database_kind, read_any_perf_db
from tunery.formats.miopen.keys import parse_find_key
from tunery.formats.miopen.logs import read_log, read_one_command
from tunery.formats.miopen.records import read_find_db
from tunery.inputs.captures import is_capture, read_capture
from tunery.inputs.datasets import dataset_names, read_dataset
from tunery.inputs.workload import Workload
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, files_in, source

Input = StrPath | Problem | Workload

_EXPECTED = (
    "Expected MIOpenDriver lines (MIOPEN_ENABLE_LOGGING_CMD=1 logs them), "
    "a MIOpen database, Fin output or hipDNN graphs"
)


def _problems_of(shapes: Iterable[Conv | BatchNorm | None], diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    for shape in shapes:
        if shape:
            yield shape.problem(), 0  # a database says nothing about calls
        else:
            diagnostics.damaged_lines += 1  # its reader has named it, and here it is lost


def _read_file(file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
    head = file.head()
    if is_capture(head):
        return read_capture(file, diagnostics)
    shapes: Iterable[Conv | BatchNorm | None]
    match database_kind(file, head):
        case "find-db":
            shapes = (record.conv for record in read_find_db(file, diagnostics))
        case "perf-db":
            shapes = (record.shape for record in read_any_perf_db(file, diagnostics))
        case "fin":
            from tunery.formats.miopen.fin import read_fin  # pydantic is slow to import

            shapes = (job.record.conv for job in read_fin(file, diagnostics))
        case _ if is_graph_file(file, head):
            return ((problem, 1) for problem in read_graph_problems(file, diagnostics))
        case _:
            return read_log(file, diagnostics)
    return _problems_of(shapes, diagnostics)


def _read_files(name: StrPath, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    without_problems = []
    for path in files_in(name):
        is_empty = True
        try:
            with source(path) as file:
                for calls in _read_file(file, diagnostics):
                    is_empty = False
                    yield calls
        except InputError as error:
            if path is name:
                raise
            diagnostics.damaged(None, error)  # one file does not spoil a folder
        else:
            if is_empty and path is not name:
                without_problems.append(str(path))
    if without_problems:
        diagnostics.warn(str(name), f"no problem found in {some_of(without_problems)}")


def _read(given: Input, batch: int | None, diagnostics: Diagnostics) -> tuple[str, Iterable[tuple[Problem, int]]]:
    """The input's default workload name, and its calls."""
    if isinstance(given, Problem):
        return "problems", [(given, 1)]
    if isinstance(given, Workload):
        return given.name, [(entry.problem, entry.calls) for entry in given]
    if given == "-":
        return "stdin", _read_files(given, diagnostics)
    path, name = Path(given), str(given).partition(":")[0].lower()
    if path.exists():
        return Path(Source(path, path.resolve().name).plain_name).stem, _read_files(given, diagnostics)
    if name in dataset_names():
        return read_dataset(str(given), batch)
    close = difflib.get_close_matches(name, dataset_names(), n=1)
    hint = f"did you mean {close[0]}?" if close else f"the data sets are {', '.join(dataset_names())}"
    raise InputError(f"{given}: no such file, folder or data set; {hint}")


def read_workloads(
    *inputs: Input, name: str | None = None, batch: int | None = None, strict: bool = False
) -> list[Workload]:
    """One workload for each input, named after it; or one of all inputs, under `name`."""
    diagnostics = Diagnostics(strict)
    workloads: dict[str, Workload] = {}
    without_problems = []
    for given in inputs:
        own_name, calls = _read(given, batch, diagnostics)
        workload = workloads.setdefault(name or own_name, Workload(name or own_name))
        calls = iter(calls)
        if first := next(calls, None):
            workload.add(chain([first], calls))
        else:
            without_problems.append(given.name if isinstance(given, Workload) else str(given))
    if any(workloads.values()):
        for input_name in without_problems:
            diagnostics.damaged(input_name, f"no problem found. {_EXPECTED}")
    diagnostics.finish()
    if not any(workloads.values()):
        raise InputError(f"no problem found in {', '.join(without_problems) or 'the input'}. {_EXPECTED}")
    return [workload for workload in workloads.values() if workload]


def read_problems(*inputs: Input, batch: int | None = None, strict: bool = False) -> Workload:
    """The distinct problems of files, folders, `-` and data sets. Damaged lines are logged and passed over."""
    return read_workloads(*inputs, name="problems", batch=batch, strict=strict)[0]


def parse_problem(text: str) -> Problem:
    """One problem from a driver command or a find key."""
    if re.match(r"[0-9]+-", text):
        return parse_find_key(text).problem()
    problems = read_one_command(text)
    if len(problems) > 1:
        raise InputError("the command stands for several passes; choose one with -F 1, 2 or 4")
    return problems[0]
