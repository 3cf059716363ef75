"""Reading problems from whatever the user names: files, folders, data sets, and problems themselves."""

import difflib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tunery.consumers import Application
from tunery.consumers.registry import notations
from tunery.errors import InputError, log, some_of
from tunery.inputs.datasets import dataset_names, read_shipped
from tunery.inputs.registry import alternatives, known_readers, name_of, readers_of
from tunery.inputs.shares import heaviest, untuned_sentence
from tunery.inputs.variants import Dims, Request, VariedReader
from tunery.inputs.workload import Workload
from tunery.problems.problem import Problem
from tunery.problems.serialisation import is_own_text, problem_from_text
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, as_path, files_in, source
from tunery.support.plugins import blamed_on
from tunery.support.sweeps import DIMENSIONS, Sizes
from tunery.support.value_types import PART, checked_as

Input = StrPath | Problem | Workload
"""A file, a folder, `-` for standard input, a data set such as `resnet50:batch=64`, a problem or a workload."""

Calls = Iterable[tuple[Problem, int]]


class _Unrecognised(InputError):
    """No reader knows a file."""


def _expected() -> str:
    return f"Expected {alternatives(known.reader for known in known_readers())}"


class _Reading:
    """The reading of one input. What it learns besides the problems is there once they have all been taken."""

    def __init__(self, dims: Dims, diagnostics: Diagnostics) -> None:
        self._dims = dims
        self._diagnostics = diagnostics
        self.name = "problems"
        """The workload's, unless the user gives one."""
        self.applications: list[Application] = []
        self.untuned_flops: Counter[str] = Counter()

    def calls(self, given: Input) -> Calls:
        if isinstance(given, Problem):
            return [(given, 1)]
        if isinstance(given, Workload):
            self.name = given.name
            self.applications += given.applications
            self.untuned_flops.update(given.untuned_flops)
            return [(entry.problem, entry.calls) for entry in given]
        if given == "-":
            self.name = "stdin"
            return self._file_calls(given)
        path, options_text = split_options(as_path(given, "a file, a folder, a data set, a Problem or a Workload"))
        if path.exists():
            self.name = Path(Source(path, path.resolve().name).plain_name).stem
            if path.is_dir():
                return self._folder_calls(given)
            return self._file_calls(path if options_text else given, options_text, is_whole_input=True)
        dataset = str(given).partition(":")[0].lower()
        if dataset not in dataset_names():
            raise _no_such_input(str(given), dataset)
        self.name, calls = read_shipped(str(given), self._dims)
        return calls

    def _file_calls(
        self, path: StrPath, options_text: str = "", *, is_whole_input: bool = False
    ) -> Iterator[tuple[Problem, int]]:
        with source(path) as file:
            readers = readers_of(file)
            if not readers and file.head().strip():
                raise _Unrecognised(file.name)
            request = Request(file.name, options_text, self._dims)
            for reader in readers:
                with blamed_on(name_of(reader)):
                    if isinstance(reader, VariedReader):
                        yield from reader.variants(file, request, self._diagnostics)
                    elif request.has_options:
                        raise InputError(f"{file.name} is {reader.title}, which takes no options: {options_text}")
                    else:
                        yield from reader.problems(file, self._diagnostics)
                    self.applications += reader.applications(file)
            self.untuned_flops.update(request.untuned_flops)
            if is_whole_input:
                self.name = request.labelled(self.name)

    def _folder_calls(self, folder: StrPath) -> Iterator[tuple[Problem, int]]:
        """One file does not spoil a folder."""
        diagnostics = self._diagnostics
        unrecognised = []
        without_problems = []
        for path in files_in(folder):
            has_problems = False
            try:
                for calls in self._file_calls(path):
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


def split_options(path: Path) -> tuple[Path, str]:
    """A file and what follows its colon, as in `model.onnx:batch=8`. A path that exists has no options."""
    name, _, options_text = str(path).rpartition(":")
    if name and os.path.isfile(name) and not os.path.exists(path):  # noqa: PTH110, PTH113 (a long name is no error)
        return Path(name), options_text
    return path, ""


def _no_such_input(given: str, dataset: str) -> InputError:
    close = difflib.get_close_matches(dataset, dataset_names(), n=1)
    hint = f"did you mean {close[0]}?" if close else f"the data sets are {', '.join(dataset_names())}"
    return InputError(f"{given}: no such file, folder or data set; {hint}")


def _read(given: Input, dims: Dims, diagnostics: Diagnostics) -> Workload:
    """Raises _Unrecognised."""
    reading = _Reading(dims, diagnostics)
    workload = Workload("", reading.calls(given))
    workload.name = reading.name
    workload.applications = reading.applications
    workload.untuned_flops = reading.untuned_flops
    if workload.untuned_flops and not isinstance(given, Workload):
        log.info("%s: %s", given, untuned_sentence(workload))
    return workload


def read_workloads(
    *inputs: Input,
    name: str | None = None,
    batch: int | None = None,
    strict: bool = False,
    dims: Sizes | None = None,
    share: float | None = None,
) -> list[Workload]:
    """One workload for each input, named after it; or one of all inputs, under `name`."""
    diagnostics = Diagnostics(strict)
    sizes = Dims(checked_as("dims", DIMENSIONS, dims or {}), batch)
    workloads: dict[str, Workload] = {}
    causes: dict[str, str] = {}
    for given in inputs:
        input_name = given.name if isinstance(given, Workload) else str(given)
        try:
            workload = _read(given, sizes, diagnostics)
        except _Unrecognised:
            causes[input_name] = ", as it is of no kind that Tunery recognises"
            continue
        if not workload:
            causes[input_name] = ""
        workload.name = name or workload.name
        if workloads.setdefault(workload.name, workload) is not workload:
            workloads[workload.name].take_from(workload)

    found = [workload for workload in workloads.values() if workload]
    if found:
        for input_name, cause in causes.items():
            diagnostics.damaged(input_name, f"no problem found{cause}. {_expected()}")
    diagnostics.finish()
    if not found:
        places = "; or in ".join(input_name + cause for input_name, cause in causes.items())
        raise InputError(f"no problem found in {places or 'the input'}. {_expected()}")
    sizes.require_all_used()
    return found if share is None else heaviest(found, checked_as("share", PART, share))


def read_problems(
    *inputs: Input,
    batch: int | None = None,
    strict: bool = False,
    dims: Sizes | None = None,
    share: float | None = None,
) -> Workload:
    """The distinct problems of some inputs, with their calls.

    Args:
        inputs: Files of any kind that a reader recognises, folders of them, `-`, data sets, problems or workloads.
        batch: The batch size of data sets and models.
        strict: Raise InputError if a line is damaged. Otherwise it is logged and passed over.
        dims: Sizes for the dimensions of data sets and models, such as `{"batch": [1, 8], "tokens": "512..2048/64"}`.
        share: Keep only the heaviest problems, which make up this share of the estimated time.
    """
    return read_workloads(*inputs, name="problems", batch=batch, strict=strict, dims=dims, share=share)[0]


def parse_problem(text: str) -> Problem:
    """One problem from one line of text: a library's key, or a command of its driver. Raises InputError."""
    text = text.strip()
    if is_own_text(text):
        return problem_from_text(text)
    for _, notation in notations().values():
        if notation.read and notation.recognises(text):
            return notation.read(text)
    raise InputError(f"{text[:80]!r} is neither a library's key nor a driver command")
