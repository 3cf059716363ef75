"""What a loaded MIOpen has: its solvers, its keys and the names of its files. No call tells, but its log does."""

import re
from contextlib import suppress
from ctypes import c_int, c_uint64
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tunery.errors import Unavailable
from tunery.formats.hipdnn.engines import MIOPEN_ENGINE
from tunery.formats.miopen.names import MiopenTarget
from tunery.problems.conv import TF32, Conv, convolution
from tunery.providers import CandidateError, Solver
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.miopen.log import Log, captured_log
from tunery_kernels.miopen.operations import MAX_SOLVERS, Convolution
from tunery_kernels.miopen.process import Process

# miopenConvAlgorithm_t
_ALGORITHMS = {0: "GEMM", 1: "Direct", 2: "FFT", 3: "Winograd", 5: "ImplicitGEMM"}


class DatabaseNames(NamedTuple):
    """How this MIOpen names its user databases on this device."""

    device: str
    """What the names begin with, such as `gfx90a68`."""
    target: MiopenTarget


class Survey:
    """Asks the MIOpen of this process about itself. Each question is put once, when its answer is first needed."""

    def __init__(self, process: Process, runtime: GpuRuntime) -> None:
        self._process = process
        self._runtime = runtime

    def _open_sample(self, variant: str = "") -> Convolution:
        """A small convolution to ask with. It is never run."""
        problem = convolution(n=1, c=8, k=8, image=(8, 8), filter=1)
        node = problem.nodes[0]
        conv = Conv.at(node, problem.operands(node))._replace(variant=variant)
        return Convolution(self._process.library, self._runtime.driver, problem, conv)

    def _log_of_lookup(self, variant: str = "") -> Log:
        """It names the keys and files that MIOpen uses for this device and build."""
        with captured_log() as log, suppress(CandidateError), self._open_sample(variant) as sample:
            sample.listed_solvers()
        return log

    @cached_property
    def _first_lookup(self) -> Log:
        return self._log_of_lookup()

    @cached_property
    def has_tf32_keys(self) -> bool:
        return TF32 in self._log_of_lookup(TF32).text

    @property
    def takes_nearest(self) -> bool:
        """Whether MIOpen reads the databases of the nearest CU count when the device's own are missing.

        No version number tells, since that came in the middle of 3.5.2. So we see whether it read the decoy.
        """
        return f'in file "{self._process.decoy}"' in self._first_lookup.text

    @cached_property
    def db_names(self) -> DatabaseNames:
        match = re.search(r"(gfx\w+)\.HIP\.([\w.+-]*?)\.ufdb\.txt", self._first_lookup.text)
        if not match:
            raise Unavailable("this MIOpen was built without user databases")
        device, version = match.groups()
        return DatabaseNames(device, MiopenTarget(user=True, user_version=version))

    @property
    def user_find_db(self) -> Path:
        names = self.db_names
        return self._process.user_folder / names.target.find_db(names.device)

    def user_perf_db(self, *, is_norm: bool) -> Path:
        names = self.db_names
        name = names.target.batchnorm_db(names.device) if is_norm else names.target.perf_db(names.device)
        return self._process.user_folder / name

    @cached_property
    def conv_solvers(self) -> dict[int, Solver]:
        """By id. Every id is tried, so this finds whatever the build has, even solvers that are newer than Tunery."""
        solvers = {}
        with self._open_sample() as sample:
            for solver_id in range(1, MAX_SOLVERS):
                solver = self._conv_solver(sample, solver_id)
                if solver is not None:
                    solvers[solver_id] = solver
        return solvers

    def _conv_solver(self, sample: Convolution, solver_id: int) -> Solver | None:
        """The convolution solver with this id, if there is one. MIOpen logs its name when asked for its workspace."""
        algorithm = "Direct"
        with captured_log() as log, suppress(CandidateError):
            # This fails for ids of other kinds of solver, on which the next call would crash.
            algorithm_number = self._process.library.get(c_int, "GetSolverIdConvAlgorithm", c_uint64(solver_id))
            algorithm = _ALGORITHMS.get(algorithm_number, algorithm)
            sample.workspace_bytes(solver_id)
        name = log.find(r"\] solver_id = (\S+)")
        if name is None:
            return None
        return Solver(name, solver_id, algorithm, MIOPEN_ENGINE, dynamic=None, tunable=None)
