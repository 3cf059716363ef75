"""Filling the kernel cache for a GPU that this machine need not have."""

import re
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tunery.errors import InputError
from tunery.formats.miopen.names import base_in
from tunery.inputs.reading import Input, read_problems
from tunery.measure.agent import Agent
from tunery.measure.children import Children
from tunery.options.tuning import DEFAULT_COMPILED_PROVIDER
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Setup, provider_class
from tunery.runtime import Device
from tunery.support.value_types import NAMED_VALUES, checked_as

_STEP_TIMEOUT_S = 600.0
_NVIDIA_TARGET = re.compile(r"sm_?(?P<capability>[0-9]{2,3})_(?P<compute_units>[0-9]{1,3})")


@dataclass
class CompileSummary:
    """How many candidates `compile_kernels` tried, and a line for each that did not compile."""

    candidates: int = 0
    failures: list[str] = field(default_factory=list)


def target_device(name: str) -> Device:
    """The device that a database name stands for. Such a name has the architecture and the count of compute units."""
    nvidia = _NVIDIA_TARGET.fullmatch(name)
    if nvidia:
        arch = f"sm_{nvidia['capability']}"
        units = int(nvidia["compute_units"])
        return Device(name=name, product=name, vendor="nvidia", arch=arch, compute_units=units, db_name=name)
    amd = base_in(name)
    if amd is None or amd.name != name:
        raise InputError(f"expected a target such as gfx942130, gfx1100_48 or sm90_132, got {name!r}")
    return Device(name=name, product=name, vendor="amd", arch=amd.arch, compute_units=amd.compute_units, db_name=name)


def _list_candidates(
    children: Children, problems: Sequence[Problem], device: Device
) -> list[tuple[Problem, Candidate]]:
    listed = []
    for problem in problems:
        candidates = children.shared({}).ask(Agent.candidates_for, device, problem, timeout_s=_STEP_TIMEOUT_S)
        listed += [(problem, candidate) for candidate in candidates]
    return listed


def _compile_all(children: Children, listed: Sequence[tuple[Problem, Candidate]], arch: str) -> CompileSummary:
    pending: deque[tuple[Candidate, Future[bytes]]] = deque()
    for problem, candidate in listed:
        compiling = children.compile_ahead(problem, candidate, arch, timeout_s=_STEP_TIMEOUT_S)
        pending.append((candidate, compiling))

    summary = CompileSummary(candidates=len(listed))
    while pending:
        # Each is taken off the queue, so that its compiled code does not stay in memory.
        candidate, compiling = pending.popleft()
        failure = compiling.exception()
        if failure is not None:
            summary.failures.append(f"{candidate.solver}({candidate.params}): {failure}")
    return summary


def compile_kernels(
    *inputs: Input,
    target: str,
    provider: str = DEFAULT_COMPILED_PROVIDER,
    batch: int | None = None,
    options: Mapping[str, str] | None = None,
) -> CompileSummary:
    """Compile every candidate of the inputs' problems into the kernel cache, on all cores.

    `target` names a GPU by its architecture and compute units, as in `gfx942130` or `sm90_132`. `batch` is the batch
    size of data sets, and `options` are settings for the provider.
    """
    device = target_device(target)
    provider_options = checked_as("options", NAMED_VALUES, options or {})
    provider_class(provider)  # refuses an unknown name before a process is started
    problems = read_problems(*inputs, batch=batch).problems
    # Children keeps one core free to drive the device. There is no device here, so it is told of one more.
    cores = len(psutil.Process().cpu_affinity()) + 1
    with tempfile.TemporaryDirectory(prefix="tunery-") as scratch:
        setup = Setup(Path(scratch), provider_options)
        with closing(Children(provider, setup, {}, cores, on_host=False)) as children:
            try:
                listed = _list_candidates(children, problems, device)
            except CandidateError as error:
                raise InputError(f"{provider} cannot compile for {target}: {error.message}") from None
            return _compile_all(children, listed, device.arch)
