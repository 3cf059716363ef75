"""Reading problems from whatever the user names: files, folders, data sets, and problems themselves."""

import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tunery.consumers import Application
from tunery.consumers.registry import notations
from tunery.errors import InputError, some_of
from tunery.inputs.datasets import dataset_names, read_dataset
from tunery.inputs.registry import alternatives, known_readers, name_of, readers_of
from tunery.inputs.workload import Workload
from tunery.problems.problem import Problem
from tunery.problems.serialisation import is_own_text, problem_from_text
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, as_path, files_in, source
from tunery.support.plugins import blamed_on

Input = StrPath | Problem | Workload
"""A file, a folder, `-` for standard input, a data set such as `resnet50:batch=64`, a problem or a workload."""

Calls = Iterable[tuple[Problem, int]]


class _Unrecognised(InputError):
    """No reader knows a file."""


def _expected() -> str:
    return f"Expected {alternatives(known.reader for known in known_readers())}"


def _file_calls(
    path: StrPath, diagnostics: Diagnostics, applications: list[Application]
) -> Iterator[tuple[Problem, int]]:
    """What the file says of its application is added to `applications`."""
    with source(path) as file:
        readers = readers_of(file)
        if not readers and file.head().strip():
            raise _Unrecognised(file.name)
        for reader in readers:
            with blamed_on(name_of(reader)):
                yield from reader.problems(file, diagnostics)
                applications += reader.applications(file)


def _folder_calls(
    folder: StrPath, diagnostics: Diagnostics, applications: list[Application]
) -> Iterator[tuple[Problem, int]]:
    """One file does not spoil a folder."""
    unrecognised = []
    without_problems = []
    for path in files_in(folder):
        has_problems = False
        try:
            for calls in _file_calls(path, diagnostics, applications):
                has_problems = True
                yield calls
        except _Unrecognised:
            unrecognised.append(str(path))
        except InputError as error:
            diagnostics.damaged(None, error)
        else:
            if not has_problems:
                without_problems.append(str(path))
    if unrecognised:
        diagnostics.warn(
            str(folder), f"no problem found in files of no kind that Tunery recognises: {some_of(unrecognised)}"
        )
    if without_problems:
        diagnostics.warn(str(folder), f"no problem found in {some_of(without_problems)}")


def _no_such_input(given: str, dataset: str) -> InputError:
    close = difflib.get_close_matches(dataset, dataset_names(), n=1)
    hint = f"did you mean {close[0]}?" if close else f"the data sets are {', '.join(dataset_names())}"
    return InputError(f"{given}: no such file, folder or data set; {hint}")


def _open(
    given: Input, batch: int | None, diagnostics: Diagnostics, applications: list[Application]
) -> tuple[str, Calls]:
    """The input's default workload name, and its calls."""
    if isinstance(given, Problem):
        return "problems", [(given, 1)]
    if isinstance(given, Workload):
        applications += given.applications
        return given.name, [(entry.problem, entry.calls) for entry in given]
    if given == "-":
        return "stdin", _file_calls(given, diagnostics, applications)
    path = as_path(given, "a file, a folder, a data set, a Problem or a Workload")
    if path.exists():
        name = Path(Source(path, path.resolve().name).plain_name).stem
        read = _folder_calls if path.is_dir() else _file_calls
        return name, read(given, diagnostics, applications)
    dataset = str(given).partition(":")[0].lower()
    if dataset not in dataset_names():
        raise _no_such_input(str(given), dataset)
    return read_dataset(str(given), batch)


def _add_calls(workload: Workload, calls: Calls) -> str | None:
    """Returns why the input gave no problem, if it gave none."""
    remaining = iter(calls)
    try:
        first = next(remaining, None)
    except _Unrecognised:
        return ", as it is of no kind that Tunery recognises"
    if first is None:
        return ""
    workload.add([first])
    workload.add(remaining)
    return None


def read_workloads(
    *inputs: Input,
    name: str | None = None,
    batch: int | None = None,
    strict: bool = False,
) -> list[Workload]:
    """One workload for each input, named after it; or one of all inputs, under `name`."""
    diagnostics = Diagnostics(strict)
    workloads: dict[str, Workload] = {}
    causes: dict[str, str] = {}
    for given in inputs:
        applications: list[Application] = []
        default_name, calls = _open(given, batch, diagnostics, applications)
        workload_name = name or default_name
        workload = workloads.setdefault(workload_name, Workload(workload_name))
        cause = _add_calls(workload, calls)
        workload.applications += applications
        if cause is not None:
            causes[given.name if isinstance(given, Workload) else str(given)] = cause

    found = [workload for workload in workloads.values() if workload]
    if found:
        for input_name, cause in causes.items():
            diagnostics.damaged(input_name, f"no problem found{cause}. {_expected()}")
    diagnostics.finish()
    if not found:
        places = "; or in ".join(input_name + cause for input_name, cause in causes.items())
        raise InputError(f"no problem found in {places or 'the input'}. {_expected()}")
    return found


def read_problems(*inputs: Input, batch: int | None = None, strict: bool = False) -> Workload:
    """The distinct problems of some inputs, with their calls.

    Args:
        inputs: Files of any kind that a reader recognises, folders of them, `-`, data sets, problems or workloads.
        batch: The batch size of data sets.
        strict: Raise InputError if a line is damaged. Otherwise it is logged and passed over.
    """
    return read_workloads(*inputs, name="problems", batch=batch, strict=strict)[0]


def parse_problem(text: str) -> Problem:
    """One problem from one line of text: a library's key, or a command of its driver. Raises InputError."""
    text = text.strip()
    if is_own_text(text):
        return problem_from_text(text)
    for _, notation in notations().values():
        if notation.read and notation.recognises(text):
            return notation.read(text)
    raise InputError(f"{text[:80]!r} is neither a library's key nor a driver command")
