"""Filling the kernel cache for a GPU that this machine need not have."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tunery.errors import InputError
from tunery.formats.miopen.names import base_in
from tunery.inputs.reading import Input, read_problems
from tunery.measure.children import Children
from tunery.providers import CandidateError, Setup, provider_class
from tunery.runtime import Device

_STEP_S = 600.0


@dataclass
class CompileSummary:
    candidates: int = 0
    failures: list[str] = field(default_factory=list)


def target_device(name: str) -> Device:
    """From a database name, which has the architecture and the count of compute units."""
    if nvidia := re.fullmatch(r"sm_?([0-9]{2,3})_([0-9]{1,3})", name):
        return Device(name, name, "nvidia", f"sm_{nvidia[1]}", int(nvidia[2]), name)
    if (base := base_in(name)) and base.name == name:
        return Device(name, name, "amd", base.arch, base.compute_units, name)
    raise InputError(f"expected a target such as gfx942130, gfx1100_48 or sm90_132, got {name!r}")


def compile_kernels(
    *inputs: Input,
    target: str,
    provider: str = "kernels",
    batch: int | None = None,
    options: Mapping[str, str] | None = None,
) -> CompileSummary:
    """Compile every candidate of the inputs' problems, on all cores."""
    device, summary = target_device(target), CompileSummary()
    provider_class(provider)
    problems = read_problems(*inputs, batch=batch).problems
    cores = 1 + len(psutil.Process().cpu_affinity())  # none is kept for a device
    with (
        tempfile.TemporaryDirectory(prefix="tunery-") as scratch,
        closing(Children(provider, Setup(Path(scratch), options or {}), {}, cores, on_host=False)) as children,
    ):
        try:
            lists = [
                children.shared({}).call("candidates_for", device, problem, timeout_s=_STEP_S) for problem in problems
            ]
        except CandidateError as error:
            raise InputError(f"{provider} cannot compile for {target}: {error.message}") from None
        work = [
            (candidate, children.ahead("compile", problem, candidate, device.arch, timeout_s=_STEP_S))
            for problem, candidates in zip(problems, lists, strict=True)
            for candidate in candidates
        ]
        summary.candidates = len(work)
        while work:  # one by one, so that the code is not kept
            candidate, code = work.pop(0)
            if failure := code.exception():
                summary.failures.append(f"{candidate.solver}({candidate.params}): {failure}")
    return summary
