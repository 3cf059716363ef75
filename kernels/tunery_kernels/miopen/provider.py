"""The `miopen` provider: MIOpen's solvers, through its public C API.

MIOpen reads its environment once, so each process sets its own up before loading it, for one of three roles:
finding and timing the default, searching one solver's parameters, or listing and racing solvers by id.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from tunery.formats.hipdnn.engines import MIOPEN_ENGINE
from tunery.formats.miopen.keys import conv_find_key, conv_perf_key, keyed_conv, perf_key
from tunery.formats.miopen.names import Base, rocm_of
from tunery.formats.miopen.records import FindEntry, find_line, perf_lines, read_perf_db, write_user_db
from tunery.formats.miopen.system_folder import TAKES_NEAREST, files_read
from tunery.problems.batchnorm import INFERENCE_INVERSE, BatchNorm
from tunery.problems.batchnorm import OPS as NORM_OPS
from tunery.problems.conv import ROLES, TF32, WGRAD, Conv
from tunery.problems.problem import Problem
from tunery.providers import (
    Candidate,
    CandidateError,
    CompiledKernel,
    Kernel,
    Provider,
    Purpose,
    Reproducer,
    Setup,
    Solver,
    Status,
)
from tunery.runtime import Launch
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, sha256
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.miopen import installation
from tunery_kernels.miopen.cached_kernels import read_apart
from tunery_kernels.miopen.library import DATA_TYPES, Library
from tunery_kernels.miopen.log import Log, captured_log, loaded_params, used_kernels
from tunery_kernels.miopen.operations import Convolution, Normalization, launch_on_zeros
from tunery_kernels.miopen.process import Process
from tunery_kernels.miopen.reproducing import driver_reproducer
from tunery_kernels.miopen.survey import Survey

# These variables tell a child process its role, and which library the options chose.
_ROLE = "TUNERY_MIOPEN_ROLE"
_LIBRARY = "TUNERY_MIOPEN_LIBRARY"


class _LaunchedNorm(NamedTuple):
    """A batch norm that has run once. The caller closes `operation`."""

    operation: Normalization
    candidate: Candidate
    """The solver and parameters that MIOpen picked."""
    log: Log


def _supported_norm(problem: Problem) -> BatchNorm | None:
    """The batch norm that the problem is, if MIOpen can run it."""
    norm = BatchNorm.of(problem)
    if norm is None or norm.op == INFERENCE_INVERSE:
        return None
    if norm.dtype not in DATA_TYPES or not norm.is_plain(problem):
        return None
    return norm


def _is_default_process() -> bool:
    """Whether this is the process that finds and times the default. Only it sees the system databases."""
    return os.environ.get(_ROLE) == "default"


class MiopenProvider(Provider):
    """Runs MIOpen's solvers for convolutions and batch norms.

    The option `miopen_lib` or `from_python` chooses the library. `miopen_iterations` limits the parameter sets that a
    search tries. `release` names a folder to use as the system databases, for live checks.
    """

    needs_gpu = True
    automatic = 0
    searches = True
    consumers = ("hipdnn", "miopen")
    log_variables = MappingProxyType({"MIOPEN_LOG_LEVEL": "6"})

    @classmethod
    def is_for(cls, problem: Problem) -> bool:
        return len(problem.nodes) == 1 and problem.nodes[0].op in (*ROLES, *NORM_OPS)

    @classmethod
    def reproducer(cls, problem: Problem, candidate: Candidate, facts: Mapping[str, str]) -> Reproducer | None:
        return driver_reproducer(problem, candidate, facts)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._search_variables: Mapping[str, str] = {}
        """`search` sets these before anything makes `_process` load MIOpen."""

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver("amd"))

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        if purpose in ("default", "search"):
            return {_ROLE: purpose}
        if purpose == "list":
            library = installation.chosen_library(self.setup.options)
            if library is not None:
                return installation.bundle_environment(library, self.setup.scratch) | {_LIBRARY: str(library)}
        return {}

    def _library_to_load(self) -> str:
        if inherited := os.environ.get(_LIBRARY):
            return inherited
        if chosen := installation.chosen_library(self.setup.options):
            return str(chosen)
        return installation.rocm_library("libMIOpen.so.1")

    @cached_property
    def _process(self) -> Process:
        device = self.runtime.device  # this loads HIP first, and MIOpen then uses the same one
        return Process(
            self._library_to_load(),
            device.arch,
            self.setup.scratch,
            self.setup.options.get("release"),
            self._search_variables,
            hide=not _is_default_process(),
            runtime_name="stand-in" if device.synthetic else self.runtime.driver.version.replace(" ", "-"),
        )

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._process, self.runtime)

    @property
    def _library(self) -> Library:
        return self._process.library

    def _supported_conv(self, problem: Problem) -> Conv | None:
        """The convolution that the problem is, as this MIOpen sees it, if MIOpen can run it."""
        conv = keyed_conv(problem)
        if conv is None or not conv.is_plain:
            return None
        if any(dtype not in DATA_TYPES for dtype in conv.dtypes):
            return None
        if conv.variant == TF32 and not self.has_tf32_keys():
            return conv._replace(variant="")  # on a GPU without TF32, a problem that allows it is plain FP32
        return conv

    def _perf_key(self, problem: Problem) -> str:
        conv = self._supported_conv(problem)
        if conv is not None:
            return conv_perf_key(conv)
        return perf_key(problem) or ""

    def _open(self, problem: Problem, conv: Conv) -> Convolution:
        return Convolution(self._library, self.runtime.driver, problem, conv)

    def has_tf32_keys(self) -> bool:
        return self._survey.has_tf32_keys

    def _user_perf_db(self, problem: Problem) -> Path:
        return self._survey.user_perf_db(is_norm=_supported_norm(problem) is not None)

    def build(self) -> Mapping[str, str]:
        library = self._library
        names = self._survey.db_names
        hip_path = installation.loaded_path("libamdhip64.so")
        facts = {
            "miopen": ".".join(map(str, library.version)),
            "rocm": rocm_of(library.version),
            "library_path": str(library.path),
            "library_sha256": self._process.library_digest,
            "hip": self.runtime.driver.version,
            "hip_path": "" if hip_path is None else str(hip_path),
            "db_name": names.device,
            "user_version": names.target.user_version or "",
        }
        if plugin := installation.ck_plugin(library.path, self.runtime.device.arch):
            facts["ck_plugin_path"] = str(plugin)
            facts["ck_plugin_sha256"] = sha256(plugin)
        if self._survey.takes_nearest:
            facts[TAKES_NEAREST] = "yes"
        return facts

    def installed_files(self) -> Sequence[Path]:
        device = Base(self._survey.db_names.device, self.runtime.device.arch, self.runtime.device.compute_units)
        names = files_read(self._process.installed_names(), device, takes_nearest=self._survey.takes_nearest)
        return [self._process.system_folder / name for name in names]

    def all_solvers(self) -> Sequence[Solver]:
        return list(self._survey.conv_solvers.values())

    def _untunable_mark(self, solver: str) -> Path:
        """A search leaves this file if the solver has no parameters, so that later problems start no search for it."""
        return self.setup.scratch / f"untunable-{solver.encode().hex()}"

    def _with_known_tunability(self, solver: Solver) -> Solver:
        if self._untunable_mark(solver.name).exists():
            return replace(solver, tunable=False)
        return solver

    def _launch_norm(self, problem: Problem, norm: BatchNorm) -> _LaunchedNorm:
        operation = Normalization(self._library, self.runtime.driver, problem, norm)
        with captured_log() as log:
            operation.launch_on_scratch()
        name = log.find(r"\[FindSolutionImpl\] (Bn\w+)") or log.find(r"\] (Bn\w+): Success") or "BatchNorm"
        return _LaunchedNorm(operation, Candidate(MIOPEN_ENGINE, name, loaded_params(log, name)), log)

    def _norm_solver(self, problem: Problem, norm: BatchNorm) -> Solver:
        """The only one that can be run: the one that MIOpen picks."""
        launched = self._launch_norm(problem, norm)
        launched.operation.close()
        tunable = "not searchable" not in launched.log.text
        return Solver(launched.candidate.solver, 0, "Direct", MIOPEN_ENGINE, dynamic=None, tunable=tunable)

    def _applicable_convs(self, problem: Problem, conv: Conv) -> list[Solver]:
        """No call lists them all. But given a find-db record of every solver, MIOpen returns those that apply."""
        key = conv_find_key(conv)
        find_db = self._survey.user_find_db
        entries = []
        for solver in self._survey.conv_solvers.values():
            if solver.algorithm == "FFT" and conv.op == WGRAD:  # MIOpen has no such algorithm for that direction
                continue
            made_up_time_ms = float(solver.id)
            entries.append(FindEntry(solver.name, made_up_time_ms, 0, solver.algorithm))
        write_user_db(find_db, [find_line(key, conv.op, entries)])
        with self._open(problem, conv) as operation, captured_log() as log:
            solver_ids = operation.listed_solvers()
        logged_key = log.find(r"Looking for key (\S+)")
        if logged_key is not None and logged_key != key:
            raise CandidateError(Status.ERROR, f"this MIOpen files the problem under {logged_key}, and not {key}")
        return [self._survey.conv_solvers[solver_id] for solver_id in solver_ids]

    def applicable(self, problem: Problem) -> list[Solver]:
        solvers = []
        if conv := self._supported_conv(problem):
            solvers = self._applicable_convs(problem, conv)
        elif norm := _supported_norm(problem):
            solvers = [self._norm_solver(problem, norm)]
        return [self._with_known_tunability(solver) for solver in solvers]

    def _applies(self, problem: Problem, solver_name: str) -> bool:
        return any(solver.name == solver_name for solver in self.applicable(problem))

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return self._applies(problem, solver.name)

    def default(self, problem: Problem) -> Candidate | None:
        if norm := _supported_norm(problem):
            launched = self._launch_norm(problem, norm)
            launched.operation.close()
            return launched.candidate
        if conv := self._supported_conv(problem):
            return self._default_for_conv(problem, conv)
        return None

    def _default_for_conv(self, problem: Problem, conv: Conv) -> Candidate | None:
        with self._open(problem, conv) as operation, captured_log():
            solver_id = operation.find(tune=False)
        if solver_id is None:
            return None
        solver = self._survey.conv_solvers[solver_id]
        # Building the solver on a new handle makes MIOpen log the parameters that it loads.
        with self._open(problem, conv) as operation, captured_log() as log:
            operation.compile(solver_id)
        return solver.candidate(loaded_params(log, solver.name))

    def _variables_for_search(self, solver: Solver, budget_s: float, *, is_norm: bool) -> dict[str, str]:
        variables = {"MIOPEN_TUNING_TIME_MS_MAX": str(int(1000 * budget_s)), "MIOPEN_FIND_MODE": "NORMAL"}
        if is_norm:
            variables["MIOPEN_FIND_ENFORCE"] = "SEARCH"
        else:
            variables["MIOPEN_DEBUG_FIND_ONLY_SOLVER"] = str(solver.id)
        if iterations := self.setup.options.get("miopen_iterations"):
            variables["MIOPEN_DEBUG_TUNING_ITERATIONS_MAX"] = iterations
        return variables

    def search(self, problem: Problem, solver: Solver, budget_s: float) -> Sequence[str]:
        norm = _supported_norm(problem)
        # The variables come first: even `_supported_conv` loads MIOpen, when it has to ask about TF32.
        self._search_variables = self._variables_for_search(solver, budget_s, is_norm=norm is not None)
        if norm is not None:
            log = self._launch_norm(problem, norm).log
        elif conv := self._supported_conv(problem):
            with self._open(problem, conv) as operation, captured_log() as log:
                operation.find(tune=True)
        else:
            return []
        if f"{solver.name} (not searchable)" in log.text:
            self._untunable_mark(solver.name).touch()
        return self._saved_params(problem, solver)

    def _saved_params(self, problem: Problem, solver: Solver) -> list[str]:
        """What MIOpen's search has left in the user perf-db."""
        path = self._user_perf_db(problem)
        if not path.exists():
            return []
        records = read_perf_db(Source(path, path.name), Diagnostics())
        found = [record for record in records if solver.name in record.params]
        if found and found[0].key != self._perf_key(problem):
            raise CandidateError(Status.ERROR, f"this MIOpen files the parameters under {found[0].key}")
        return [record.params[solver.name] for record in found]

    def valid_params(self, problem: Problem, solver: Solver, params: str) -> bool:
        try:
            self.prepare(problem, solver.candidate(params), b"").close()
        except CandidateError:
            return False
        return True

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        kernel = self.prepare(problem, candidate, b"")
        kernel.close()
        return kernel.workspace_bytes

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        conv = self._supported_conv(problem)
        norm = _supported_norm(problem)
        if not _is_default_process():
            # Immediate mode would run a solver that does not apply, and report success.
            if norm is None and not self._applies(problem, candidate.solver):
                raise CandidateError(Status.SKIPPED, f"{candidate.solver} does not apply")
            self._write_params(problem, candidate)
        if norm is not None:
            kernel, loaded = self._prepare_norm(problem, norm)
        elif conv is not None:
            kernel, loaded = self._prepare_conv(problem, conv, candidate.solver)
        else:
            raise CandidateError(Status.SKIPPED, f"{candidate.solver} does not apply")
        if loaded != candidate:
            kernel.close()
            raise CandidateError(Status.SKIPPED, f"MIOpen loaded {loaded.solver}({loaded.params}) in its place")
        return kernel

    def compiled_kernels(self, problem: Problem, candidate: Candidate) -> list[CompiledKernel]:
        """The candidate is built in each way that an application may, and MIOpen's log names the kernels."""
        with captured_log() as log:
            kernel = self.prepare(problem, candidate, b"")
            kernel.close()
            if conv := self._supported_conv(problem):
                self._build_in_other_ways(problem, conv, candidate, kernel.workspace_bytes)
        keys = used_kernels(log)
        codes = read_apart(self._process.kernel_databases(self._survey.db_names.device), keys)
        return [CompiledKernel(*key, codes[key]) for key in keys]

    def _build_in_other_ways(self, problem: Problem, conv: Conv, candidate: Candidate, workspace_bytes: int) -> None:
        """MIOpen spells one kernel's options differently in different calls, and then takes it for another kernel."""
        (solver,) = self.solvers([candidate.solver])
        # A launch that nothing has prepared. It also builds the helpers that some solvers leave until then.
        with self._open(problem, conv) as operation:
            bind = partial(operation.launcher, solver.id, workspace_bytes=workspace_bytes)
            launch_on_zeros(self.runtime.driver, problem.tensors.values(), bind, workspace_bytes)

        # Find, with a record in which the candidate is the winner.
        made_up_time_ms = 1.0
        entry = FindEntry(solver.name, made_up_time_ms, workspace_bytes, solver.algorithm)
        write_user_db(self._survey.user_find_db, [find_line(conv_find_key(conv), conv.op, [entry])])
        with self._open(problem, conv) as operation:
            operation.find(tune=False)

    def _write_params(self, problem: Problem, candidate: Candidate) -> None:
        """No call takes parameters. They reach MIOpen as the only record of its user perf-db."""
        entry = {candidate.solver: candidate.params} if candidate.params else {}
        write_user_db(self._user_perf_db(problem), perf_lines({self._perf_key(problem): entry}))

    def _prepare_norm(self, problem: Problem, norm: BatchNorm) -> tuple[Kernel, Candidate]:
        """The kernel, and the candidate that MIOpen really loaded for it."""
        operation, loaded, _ = self._launch_norm(problem, norm)

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            return operation.launcher(addresses)

        return Kernel(bind, close=operation.close), loaded

    def _prepare_conv(self, problem: Problem, conv: Conv, solver_name: str) -> tuple[Kernel, Candidate]:
        """The kernel, and the candidate that MIOpen really loaded for it."""
        (solver,) = self.solvers([solver_name])
        operation = self._open(problem, conv)
        with captured_log() as log:
            operation.compile(solver.id)
        loaded = solver.candidate(loaded_params(log, solver.name))
        workspace_bytes = operation.workspace_bytes(solver.id)

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            return operation.launcher(solver.id, addresses, workspace, workspace_bytes)

        math = "tf32" if conv.variant == TF32 else ""
        return Kernel(bind, workspace_bytes, math, close=operation.close), loaded
