"""The `hipblaslt` provider."""

import ctypes
import os
import shlex
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from tunery.formats.gemm.amd_lines import bench_command
from tunery.formats.gemm.fields import has_named_types
from tunery.formats.gemm.override import OVERRIDE_NAME, OVERRIDE_VARIABLE
from tunery.formats.gemm.solutions import CONSUMERS, HIPBLASLT, PYTORCH_HIPBLASLT_WORKSPACE, UNNAMED_HIPBLASLT
from tunery.problems.gemm.problems import gemm_of
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Purpose, Reproducer, Solver
from tunery.support.files import sha256
from tunery_kernels.blaslt.descriptors import Descriptors
from tunery_kernels.blaslt.dialects import HIP
from tunery_kernels.blaslt.library import Solution
from tunery_kernels.blaslt.provider import BlasltProvider, Listing
from tunery_kernels.libraries import bundle_environment, rocm_library

# Asked for more than it has, the heuristic gives every solution that applies.
_ALL_SOLUTIONS = 1 << 15
_MAX_REVISION_BYTES = 256
# `hipblaslt_ext::getSolutionNameFromAlgo`, which gives a `std::string` of libstdc++.
_NAME_FUNCTION = "_ZN13hipblaslt_ext23getSolutionNameFromAlgoB5cxx11EPvR22_hipblasLtMatmulAlgo_t"


class _String(ctypes.Structure):
    """A `std::string`. A short one is held in `local`, and a longer one must be deleted."""

    _fields_ = (("text", c_void_p), ("length", c_size_t), ("local", ctypes.c_char * 16))


def _index_of(solution: Solution) -> int:
    return c_int.from_buffer(solution.algo).value


class HipblasltProvider(BlasltProvider):
    """Runs hipBLASLt's solutions. A solver is a solution's name, and its parameter is its index in this build."""

    consumers = CONSUMERS[HIPBLASLT]
    dialect = HIP
    vendor = "amd"
    file_name = "libhipblaslt.so"
    log_variables = MappingProxyType({"HIPBLASLT_LOG_LEVEL": "4"})

    @classmethod
    def reproducer(cls, problem: Problem, candidate: Candidate, facts: Mapping[str, str]) -> Reproducer | None:
        call = gemm_of(problem)
        if call is None or not has_named_types(call):
            return None
        solution = f"--algo_method index --solution_index {shlex.quote(candidate.params)}"
        return Reproducer(f"{bench_command(call)} {solution} --verify")

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        library = self.chosen_library() if purpose == "list" else None
        return bundle_environment(library, self.setup.scratch) if library else {}

    def usual_library(self) -> str:
        """Version 1 came with ROCm 7."""
        older = rocm_library(f"{self.file_name}.0")
        return older if Path(older).is_absolute() else rocm_library(f"{self.file_name}.1")

    def variables(self) -> Mapping[str, str]:
        release = self.setup.options.get("release")
        return {OVERRIDE_VARIABLE: str(Path(release, OVERRIDE_NAME))} if release else {}

    def usual_workspace(self) -> int:
        kibibytes = os.environ.get("HIPBLASLT_WORKSPACE_SIZE", "")
        return max(0, 1024 * int(kibibytes) - 1) if kibibytes.isdecimal() else PYTORCH_HIPBLASLT_WORKSPACE

    def build(self) -> Mapping[str, str]:
        library = self.library
        version = c_int()
        revision = ctypes.create_string_buffer(_MAX_REVISION_BYTES)
        library.call("GetVersion", library.handle, byref(version))
        library.call("GetGitRevision", library.handle, revision)
        return {
            **super().build(),
            "version": str(version.value),
            "revision": revision.value.decode(),
            "library_sha256": sha256(library.path),  # some builds have no revision
            "db_name": self.runtime.device.arch,  # its files name no more of a GPU
            "compute_units": str(self.runtime.device.compute_units),
        }

    def all_solvers(self) -> Sequence[Solver]:
        """There are tens of thousands, which the library names only for a given call."""
        return []

    @cached_property
    def _names(self) -> dict[int, str]:
        """By index."""
        return {}

    def _read_name(self, solution: Solution) -> str:
        functions = self.library.functions
        if not hasattr(functions, _NAME_FUNCTION):  # it is no part of the C API
            return UNNAMED_HIPBLASLT
        string = _String()
        getattr(functions, _NAME_FUNCTION)(byref(string), self.library.handle, solution.algo)
        name = ctypes.string_at(string.text, string.length).decode()
        if string.text != ctypes.addressof(string) + _String.local.offset:
            functions._ZdlPv(c_void_p(string.text))  # operator delete
        return name or UNNAMED_HIPBLASLT

    def _candidate(self, solution: Solution) -> Candidate:
        index = _index_of(solution)
        if index not in self._names:
            self._names[index] = self._read_name(solution)
        return self.solver(self._names[index]).candidate(str(index))

    def solutions(self, descriptors: Descriptors, max_workspace: int) -> dict[Candidate, Solution]:
        # Applications ask for one, and the first of many may be another.
        found = descriptors.heuristic(1, max_workspace) + descriptors.heuristic(_ALL_SOLUTIONS, max_workspace)
        solutions: dict[Candidate, Solution] = {}
        for solution in found:
            solutions.setdefault(self._candidate(solution), solution)
        return solutions

    def solution_of(self, listing: Listing, candidate: Candidate) -> Solution | None:
        """Another build's solution has another index, but the same name."""
        indices = listing.params_by_solver.get(candidate.solver)
        if candidate in listing.solutions or not indices or candidate.solver == UNNAMED_HIPBLASLT:
            return super().solution_of(listing, candidate)
        return listing.solutions[self.solver(candidate.solver).candidate(indices[0])]
