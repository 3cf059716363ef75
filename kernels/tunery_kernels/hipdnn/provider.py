"""The `hipdnn` provider: every engine that accepts a graph, each chosen by its id."""

import ctypes
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import c_void_p
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tunery.errors import Unavailable
from tunery.formats.hipdnn.engines import engine_id, id_as_name
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, NO_EXACT_CACHE_VARIABLE
from tunery.formats.hipdnn.schema import BY_OP
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.providers import Candidate, CandidateError, Kernel, Provider, Purpose, Solver, Status
from tunery.runtime import Launch
from tunery.support.files import sha256
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.hipdnn import backend as api
from tunery_kernels.hipdnn.backend import Backend, DescriptorType
from tunery_kernels.hipdnn.heuristic import ranked_engines
from tunery_kernels.hipdnn.knobs import knob_choices, other_settings
from tunery_kernels.hipdnn.probes import check_knobs, check_rules
from tunery_kernels.miopen import installation
from tunery_kernels.miopen.process import clear_overruled_variables

# Set for the process in which candidates with a knob run.
_WITH_KNOBS = "TUNERY_HIPDNN_KNOBS"
# A user's setting of one of these would change which engine is the default.
_STEERING = (
    CONFIG_VARIABLE,
    "HIPDNN_HEUR_POLICY_ORDER",
    "HIPDNN_HEUR_FALLBACK_ENGINE_ORDER",
    "HIPDNN_FORCE_BENCHMARKING",
)


def _can_be_stated(problem: Problem) -> bool:
    """hipDNN's graphs have no place for MIOpen's casts and TF32, for a user's own kernel, or for some data types."""
    for node in problem.nodes:
        if node.op not in BY_OP or "miopen_variant" in node.attributes:
            return False
    try:
        graph_to_flatbuffer(problem.graph)
    except ValueError:  # hipDNN's schema has no name for a data type or a mode
        return False
    return True


def _solver(number: int, name: str) -> Solver:
    """For the engine with this id and name."""
    if engine_id(name) != number:  # a rule can use a name only if it hashes to the engine's id
        name = id_as_name(number)
    return Solver(name.replace(":", "_"), number, "Direct", name, dynamic=None, tunable=None)


class HipdnnProvider(Provider):
    """Runs hipDNN's engines. A solver is an engine, and parameters set one knob, as `name,value`.

    The option `plugin_dir` names further folders of engine plug-ins, joined by colons. The option `release` names a
    folder whose rules are to be in force, for live checks.
    """

    needs_gpu = True
    automatic = 0
    consumers = ("hipdnn", "miopen")
    follows = "miopen"
    log_variables = MappingProxyType({"HIPDNN_LOG_LEVEL": "info"})

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver("amd"))

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        if purpose == "list":
            library = installation.chosen_library(self.setup.options)
            if library is not None:
                return installation.bundle_environment(library, self.setup.scratch)
        if candidate is not None and candidate.params:
            # With its benchmarking knob an engine writes to MIOpen's user databases, which would change the other
            # candidates' times. So those with that knob get a process, and databases, apart from all others.
            return {_WITH_KNOBS: "benchmarking" if "benchmarking" in candidate.params else "other"}
        return {}

    def load_library(self) -> Any:
        """hipDNN's backend, as a ctypes library."""
        try:
            return ctypes.CDLL(installation.rocm_library("libhipdnn_backend.so"))
        except OSError as error:
            raise Unavailable(f"hipDNN cannot be loaded: {error}. {api.NEEDED}") from None

    def _set_variables(self) -> None:
        """hipDNN and MIOpen are configured only through the environment. This process is a child that is theirs."""
        private_folder = tempfile.mkdtemp(prefix="hipdnn-", dir=self.setup.scratch)
        for name in _STEERING:
            os.environ.pop(name, None)
        clear_overruled_variables()  # some engines call MIOpen
        os.environ["HIPDNN_CACHE_DIR"] = private_folder
        os.environ["MIOPEN_CUSTOM_CACHE_DIR"] = str(
            self.setup.scratch / "miopen-kernels"
        )  # a lasting one may be another build's
        os.environ[NO_EXACT_CACHE_VARIABLE] = "1"
        os.environ["MIOPEN_USER_DB_PATH"] = private_folder if _WITH_KNOBS in os.environ else str(self.setup.databases)
        if release := self.setup.options.get("release"):
            os.environ[CONFIG_VARIABLE] = str(Path(release, "engine_overrides.json"))

    @cached_property
    def _backend(self) -> Backend:
        self._set_variables()
        given_folders = self.setup.options.get("plugin_dir", "").split(":")
        plugin_folders = [str(Path(folder).absolute()) for folder in given_folders if folder]
        return Backend(self.load_library(), self._stream, plugin_folders)

    @property
    def _stream(self) -> int:
        return self.runtime.driver.stream

    def build(self) -> Mapping[str, str]:
        """Raises Unavailable for a hipDNN that has no knob descriptors, or would ignore a release."""
        check_knobs(self._backend)
        rules_are_checked = check_rules(self._backend, self.setup.scratch)
        plugins = sorted(map(Path, self._backend.plugin_paths()))
        facts = {
            "hipdnn": self._backend.version,
            "plugins": ", ".join(f"{path.name} ({sha256(path)[:12]})" for path in plugins),
            "plugin_path": ", ".join(str(path.absolute()) for path in plugins),
        }
        if not rules_are_checked:
            facts["override_rules"] = "not checked, as no two engines accept a small convolution"
        return facts

    @cached_property
    def _engines(self) -> dict[int, Solver]:
        return {number: _solver(number, name) for number, name in self._backend.engine_names().items()}

    def all_solvers(self) -> Sequence[Solver]:
        return list(self._engines.values())

    def applicable(self, problem: Problem) -> list[Solver]:
        """In the heuristic's order, so the first is the default."""
        if why_unmeasurable(problem) or not _can_be_stated(problem):
            return []
        return [self._engines[number] for number in ranked_engines(self._backend, problem)]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver in self.applicable(problem)

    def _engine(self, owner: ExitStack, problem: Problem, number: int, handle: int | None = None) -> int:
        graph = self._backend.graph(owner, graph_to_flatbuffer(problem.graph), handle)
        return self._backend.engine(owner, graph, number)

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        with ExitStack() as owner:
            engine = self._engine(owner, problem, solver.id)
            return ["", *other_settings(self._backend, owner, engine)]

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        kernel = self.prepare(problem, candidate, b"")
        kernel.close()
        return kernel.workspace_bytes

    def _plan(self, owner: ExitStack, handle: int, problem: Problem, candidate: Candidate) -> int:
        """An execution plan. Raises CandidateError if hipDNN puts another engine in the candidate's place."""
        backend = self._backend
        wanted_id = engine_id(candidate.engine)
        engine = self._engine(owner, problem, wanted_id, handle)
        knobs = knob_choices(backend, owner, candidate.params)
        config = backend.make(
            owner, DescriptorType.ENGINE_CONFIG, {api.CONFIG_ENGINE: [engine], api.CONFIG_KNOBS: knobs}
        )
        plan = backend.make(
            owner, DescriptorType.EXECUTION_PLAN, {api.PLAN_HANDLE: [handle], api.PLAN_CONFIG: [config]}
        )
        (planned_config,) = backend.get_descriptors(owner, plan, api.PLAN_CONFIG)
        planned_id = backend.engine_id_of(owner, planned_config)
        if planned_id != wanted_id:
            raise CandidateError(Status.ERROR, f"hipDNN planned the engine {id_as_name(planned_id)} in its place")
        return plan

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        backend = self._backend
        with ExitStack() as owner:
            # MIOpen's engines share one MIOpen handle for each hipDNN handle, which keeps one kernel for a problem
            # and algorithm. On a shared handle, a later plan would replace the kernel that an earlier one runs.
            handle = backend.new_handle(owner)
            plan = self._plan(owner, handle, problem, candidate)
            (workspace_bytes,) = backend.get(plan, api.PLAN_WORKSPACE)
            kernel_owner = owner.pop_all()  # nothing has failed, so all now lives until the kernel is closed

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            contents = {api.PACK_UIDS: list(addresses), api.PACK_POINTERS: list(addresses.values())}
            if workspace_bytes:
                contents[api.PACK_WORKSPACE] = [workspace]
            pack = backend.make(kernel_owner, DescriptorType.VARIANT_PACK, contents)
            return lambda: backend.call("BackendExecute", c_void_p(handle), c_void_p(plan), c_void_p(pack))

        return Kernel(bind, workspace_bytes, close=kernel_owner.close)
