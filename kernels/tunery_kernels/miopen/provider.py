"""The `miopen` provider: MIOpen's solvers, through its public C API.

MIOpen reads its environment once, so each process sets its own up before loading it, for one of three roles:
finding and timing the default, searching one solver's parameters, or listing and racing solvers by id.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_int, c_uint64
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from tunery.errors import Unavailable
from tunery.formats.hipdnn.engines import MIOPEN_ENGINE
from tunery.formats.miopen.keys import conv_find_key, conv_perf_key, keyed_conv, perf_key
from tunery.formats.miopen.names import Base, MiopenTarget, rocm_of
from tunery.formats.miopen.records import FindEntry, find_line, perf_lines, read_perf_db, write_user_db
from tunery.formats.miopen.system_folder import TAKES_NEAREST, files_read
from tunery.problems.batchnorm import INFERENCE_INVERSE, BatchNorm
from tunery.problems.conv import TF32, WGRAD, Conv, convolution
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Kernel, Provider, Purpose, Solver, Status
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, sha256
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.miopen import installation
from tunery_kernels.miopen.library import DATA_TYPES, Library, Log, captured_log
from tunery_kernels.miopen.operations import MAX_SOLVERS, Convolution, Normalization
from tunery_kernels.miopen.process import Process

_ROLE, _LIBRARY = "TUNERY_MIOPEN_ROLE", "TUNERY_MIOPEN_LIBRARY"
_ALGORITHMS = {0: "GEMM", 1: "Direct", 2: "FFT", 3: "Winograd", 5: "ImplicitGEMM"}


def _norm(problem: Problem) -> BatchNorm | None:
    norm = BatchNorm.of(problem)
    return (
        norm if norm and norm.op != INFERENCE_INVERSE and norm.dtype in DATA_TYPES and norm.is_plain(problem) else None
    )


def loaded_params(log: Log, solver: str) -> str:
    """The parameters that MIOpen took from a perf-db, by its log; empty if it used the solver's own."""
    if re.search("Invalid config|Perf db record is obsolete or corrupt", log.text) or "record loaded" not in log.text:
        return ""
    return log.find(rf"\[GetValues\] \S+={re.escape(solver)}:(.*\S)") or ""


class MiopenProvider(Provider):
    """Options: `miopen_lib` or `from_python`; `miopen_iterations` caps a search; `release` is for live checks."""

    needs_gpu = True
    automatic = 0
    searches = True
    _search_settings: Mapping[str, str] = MappingProxyType({})

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver("amd"))

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        if purpose == "list" and (library := installation.chosen_library(self.setup.options)):
            return installation.bundle_environment(library, self.setup.scratch) | {_LIBRARY: str(library)}
        return {_ROLE: purpose} if purpose in ("default", "search") else {}

    @cached_property
    def _process(self) -> Process:
        arch = self.runtime.device.arch  # this loads HIP first, and MIOpen then uses the same one
        chosen = os.environ.get(_LIBRARY) or installation.chosen_library(self.setup.options)
        path = str(chosen or installation.rocm_library("libMIOpen.so.1"))
        release, hide = self.setup.options.get("release"), os.environ.get(_ROLE) != "default"
        return Process(path, arch, self.setup.scratch, release, self._search_settings, hide=hide)

    @property
    def _library(self) -> Library:
        return self._process.library

    def _conv(self, problem: Problem) -> Conv | None:
        """As this MIOpen sees it. On a GPU without TF32, a problem that allows it is plain FP32."""
        conv = keyed_conv(problem)
        if not (conv and conv.is_plain and set(conv.dtypes) <= DATA_TYPES.keys()):
            return None
        return conv if conv.variant and self.has_tf32_keys() else conv._replace(variant="")

    def _perf_key(self, problem: Problem) -> str:
        conv = self._conv(problem)
        return conv_perf_key(conv) if conv else perf_key(problem) or ""

    def _open(self, problem: Problem, conv: Conv) -> Convolution:
        return Convolution(self._library, self.runtime.driver, problem, conv)

    def _probe(self, variant: str = "") -> Convolution:
        problem = convolution(n=1, c=8, k=8, image=(8, 8), filter=1)
        conv = Conv.at(problem.nodes[0], problem.operands(problem.nodes[0]))
        return self._open(problem, conv._replace(variant=variant))

    def _look_up(self, variant: str = "") -> Log:
        """No call tells which keys and files MIOpen uses for this device and build. Looking a key up makes it say."""
        with captured_log() as log, suppress(CandidateError), self._probe(variant) as probe:
            probe.listed_solvers()
        return log

    @cached_property
    def _first_lookup(self) -> Log:
        return self._look_up()

    @cached_property
    def _tf32_lookup(self) -> Log:
        return self._look_up(TF32)

    def has_tf32_keys(self) -> bool:
        return TF32 in self._tf32_lookup.text

    @property
    def _takes_nearest(self) -> bool:
        """No version number tells: it came in the middle of 3.5.2."""
        return f'in file "{self._process.decoy}"' in self._first_lookup.text

    @cached_property
    def _db_names(self) -> tuple[str, MiopenTarget]:
        match = re.search(r"(gfx\w+)\.HIP\.([\w.+-]*?)\.ufdb\.txt", self._first_lookup.text)
        if not match:
            raise Unavailable("this MIOpen was built without user databases")
        return match[1], MiopenTarget(user=True, user_version=match[2])

    def build(self) -> Mapping[str, str]:
        library, (db_name, target) = self._library, self._db_names
        facts = {
            "miopen": ".".join(map(str, library.version)),
            "rocm": rocm_of(library.version),
            "library_path": str(library.path),
            "library_sha256": sha256(library.path),
            "hip": self.runtime.driver.version,
            "hip_path": str(installation.loaded_path("libamdhip64.so") or ""),
            "db_name": db_name,
            "user_version": target.user_version or "",
        }
        if plugin := installation.ck_plugin(library.path, self.runtime.device.arch):
            facts |= {"ck_plugin_path": str(plugin), "ck_plugin_sha256": sha256(plugin)}
        if self._takes_nearest:
            facts[TAKES_NEAREST] = "yes"
        return facts

    def installed_files(self) -> Sequence[Path]:
        device = Base(self._db_names[0], self.runtime.device.arch, self.runtime.device.compute_units)
        names = files_read(self._process.installed_names(), device, takes_nearest=self._takes_nearest)
        return [self._process.system_folder / name for name in names]

    @cached_property
    def _conv_solvers(self) -> dict[int, Solver]:
        """Whatever this build has, heard of or not."""
        table = {}
        with self._probe() as probe:
            for number in range(1, MAX_SOLVERS):
                with captured_log() as log, suppress(CandidateError):
                    # This fails for ids of other kinds of solver, on which the next call would crash.
                    algorithm = self._library.get(c_int, "GetSolverIdConvAlgorithm", c_uint64(number))
                    probe.workspace_bytes(number)
                if name := log.find(r"\] solver_id = (\S+)"):
                    table[number] = Solver(
                        name, number, _ALGORITHMS.get(algorithm, "Direct"), MIOPEN_ENGINE, None, None
                    )
        return table

    def all_solvers(self) -> Sequence[Solver]:
        return list(self._conv_solvers.values())

    def _untunable_mark(self, solver: str) -> Path:
        """A search that finds a solver has no parameters leaves this, to save the next problems a process."""
        return self.setup.scratch / f"untunable-{solver.encode().hex()}"

    def _run_norm(self, problem: Problem, norm: BatchNorm) -> tuple[Normalization, Candidate, Log]:
        opened = Normalization(self._library, self.runtime.driver, problem, norm)
        with captured_log() as log:
            opened.launch_on_scratch()
        name = log.find(r"\[FindSolutionImpl\] (Bn\w+)") or log.find(r"\] (Bn\w+): Success") or "BatchNorm"
        return opened, Candidate(MIOPEN_ENGINE, name, loaded_params(log, name)), log

    def _applicable_convs(self, problem: Problem, conv: Conv) -> list[Solver]:
        """No call lists them all. But given a find-db record of every solver, MIOpen returns those that apply."""
        key, (db_name, target) = conv_find_key(conv), self._db_names
        solvers = [s for s in self._conv_solvers.values() if (s.algorithm, conv.op) != ("FFT", WGRAD)]
        line = find_line(key, conv.op, (FindEntry(s.name, float(s.id), 0, s.algorithm) for s in solvers))
        write_user_db(self._process.user_folder / target.find_db(db_name), [line])
        with self._open(problem, conv) as opened, captured_log() as log:
            numbers = opened.listed_solvers()
        if (theirs := log.find(r"Looking for key (\S+)")) not in (None, key):
            raise CandidateError(Status.ERROR, f"this MIOpen files the problem under {theirs}, and not {key}")
        return [self._conv_solvers[number] for number in numbers]

    def applicable(self, problem: Problem) -> list[Solver]:
        solvers = []
        if conv := self._conv(problem):
            solvers = self._applicable_convs(problem, conv)
        elif norm := _norm(problem):
            opened, candidate, log = self._run_norm(problem, norm)
            opened.close()
            solvers = [Solver(candidate.solver, 0, "Direct", MIOPEN_ENGINE, None, "not searchable" not in log.text)]
        return [replace(s, tunable=False) if self._untunable_mark(s.name).exists() else s for s in solvers]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return any(own.name == solver.name for own in self.applicable(problem))

    def default(self, problem: Problem) -> Candidate | None:
        if norm := _norm(problem):
            opened, candidate, _ = self._run_norm(problem, norm)
            opened.close()
            return candidate
        if not (conv := self._conv(problem)):
            return None
        with self._open(problem, conv) as opened_conv, captured_log():
            number = opened_conv.find(tune=False)
        if number is None:
            return None
        solver = self._conv_solvers[number]
        with self._open(problem, conv) as opened_conv, captured_log() as log:
            opened_conv.compile(number)
        return solver.candidate(loaded_params(log, solver.name))

    def _user_perf_db(self, problem: Problem) -> Path:
        db_name, target = self._db_names
        return self._process.user_folder / (target.batchnorm_db if _norm(problem) else target.perf_db)(db_name)

    def search(self, problem: Problem, solver: Solver, budget_s: float) -> Sequence[str]:
        norm = _norm(problem)
        settings = {"MIOPEN_TUNING_TIME_MS_MAX": str(int(1000 * budget_s)), "MIOPEN_FIND_MODE": "NORMAL"}
        settings |= {"MIOPEN_FIND_ENFORCE": "SEARCH"} if norm else {"MIOPEN_DEBUG_FIND_ONLY_SOLVER": str(solver.id)}
        if iterations := self.setup.options.get("miopen_iterations"):
            settings["MIOPEN_DEBUG_TUNING_ITERATIONS_MAX"] = iterations
        self._search_settings = settings
        if norm:
            log = self._run_norm(problem, norm)[2]
        elif conv := self._conv(problem):  # only now, as asking about TF32 loads MIOpen
            with self._open(problem, conv) as opened, captured_log() as log:
                opened.find(tune=True)
        if f"{solver.name} (not searchable)" in log.text:
            self._untunable_mark(solver.name).touch()
        path = self._user_perf_db(problem)
        records = list(read_perf_db(Source(path, path.name), Diagnostics())) if path.exists() else []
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
        conv, norm = self._conv(problem), _norm(problem)
        if os.environ.get(_ROLE) != "default":
            # Immediate mode would run a solver that does not apply, and report success.
            if not norm and candidate.solver not in (solver.name for solver in self.applicable(problem)):
                raise CandidateError(Status.SKIPPED, f"{candidate.solver} does not apply")
            entry = {candidate.solver: candidate.params} if candidate.params else {}
            write_user_db(self._user_perf_db(problem), perf_lines({self._perf_key(problem): entry}))
        if norm:
            opened_norm, loaded, _ = self._run_norm(problem, norm)
            kernel = Kernel(lambda addresses, _: opened_norm.launcher(addresses), close=opened_norm.close)
        elif conv:
            (solver,), opened = self.solvers([candidate.solver]), self._open(problem, conv)
            with captured_log() as log:
                opened.compile(solver.id)
            loaded, size = solver.candidate(loaded_params(log, solver.name)), opened.workspace_bytes(solver.id)
            math = "tf32" if conv.variant == TF32 else ""
            kernel = Kernel(
                lambda addresses, space: opened.launcher(solver.id, addresses, space, size), size, math, opened.close
            )
        if loaded != candidate:
            kernel.close()
            raise CandidateError(Status.SKIPPED, f"MIOpen loaded {loaded.solver}({loaded.params}) in its place")
        return kernel
