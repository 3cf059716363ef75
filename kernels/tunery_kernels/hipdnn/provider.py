"""The `hipdnn` provider: every engine that accepts a graph, each chosen by its id."""

import ctypes
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from ctypes import c_void_p
from functools import cached_property
from pathlib import Path
from typing import Any

from tunery.errors import Unavailable
from tunery.formats.hipdnn.engines import engine_id, id_as_name
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, NO_EXACT_CACHE_VARIABLE
from tunery.formats.hipdnn.schema import BY_OP
from tunery.problems.graph import Node
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.providers import Candidate, CandidateError, Kernel, Provider, Purpose, Solver, Status
from tunery.runtime import Launch
from tunery.support.files import sha256
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.compiling import cache_folder
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.hipdnn import backend as api
from tunery_kernels.hipdnn.backend import Backend, Kind
from tunery_kernels.hipdnn.heuristic import ranked_engines
from tunery_kernels.hipdnn.probes import check_knobs, check_rules
from tunery_kernels.miopen import installation
from tunery_kernels.miopen.process import clear_overruled_variables

_WITH_KNOBS = "TUNERY_HIPDNN_KNOBS"
_STEERING = (
    CONFIG_VARIABLE,
    "HIPDNN_HEUR_POLICY_ORDER",
    "HIPDNN_HEUR_FALLBACK_ENGINE_ORDER",
    "HIPDNN_FORCE_BENCHMARKING",
)
# Of a wider knob, such as a workspace limit in bytes, only the ends are tried.
_MAX_KNOB_VALUES = 4


def _can_be_stated(node: Node) -> bool:
    """hipDNN's graphs have no place for MIOpen's casts and TF32, or for a user's own kernel."""
    return node.op in BY_OP and "miopen_variant" not in node.attributes


class HipdnnProvider(Provider):
    """A solver is an engine, and parameters set one knob, as `name,value`. Options: `plugin_dir`, `release`."""

    needs_gpu = True
    automatic = 0
    follows = "miopen"

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver("amd"))

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        if purpose == "list" and (library := installation.chosen_library(self.setup.options)):
            return installation.bundle_environment(library, self.setup.scratch)
        # With its benchmarking knob an engine writes to MIOpen's user databases, which would change the others.
        return {_WITH_KNOBS: "1"} if candidate and candidate.params else {}

    def load_library(self) -> Any:
        try:
            return ctypes.CDLL(installation.rocm_library("libhipdnn_backend.so"))
        except OSError as error:
            raise Unavailable(f"hipDNN cannot be loaded: {error}. {api.NEEDED}") from None

    @cached_property
    def _backend(self) -> Backend:
        options, private = self.setup.options, tempfile.mkdtemp(prefix="hipdnn-", dir=self.setup.scratch)
        for name in _STEERING:
            os.environ.pop(name, None)
        clear_overruled_variables()  # some engines call MIOpen
        os.environ.update(HIPDNN_CACHE_DIR=private, MIOPEN_CUSTOM_CACHE_DIR=str(cache_folder().with_name("miopen")))
        os.environ[NO_EXACT_CACHE_VARIABLE] = "1"
        os.environ["MIOPEN_USER_DB_PATH"] = private if _WITH_KNOBS in os.environ else str(self.setup.databases)
        if release := options.get("release"):
            os.environ[CONFIG_VARIABLE] = str(Path(release, "engine_overrides.json"))
        folders = [str(Path(folder).absolute()) for folder in options.get("plugin_dir", "").split(":") if folder]
        return Backend(self.load_library(), self._stream, folders)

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
            "plugin_path": ", ".join(map(str, plugins)),
        }
        if not rules_are_checked:
            facts["override_rules"] = "not checked, as no two engines accept a small convolution"
        return facts

    @cached_property
    def _engines(self) -> dict[int, Solver]:
        # A rule can use a name only if it hashes to the engine's id.
        names = {n: name if engine_id(name) == n else id_as_name(n) for n, name in self._backend.engine_names().items()}
        return {n: Solver(name.replace(":", "_"), n, "Direct", name, None, None) for n, name in names.items()}

    def all_solvers(self) -> Sequence[Solver]:
        return list(self._engines.values())

    def applicable(self, problem: Problem) -> list[Solver]:
        """In the heuristic's order, so the first is the default."""
        if why_unmeasurable(problem) or not all(map(_can_be_stated, problem.nodes)):
            return []
        return [self._engines[number] for number in ranked_engines(self._backend, problem)]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver in self.applicable(problem)

    def _engine(self, owner: ExitStack, problem: Problem, number: int, handle: int | None = None) -> int:
        graph = self._backend.graph(owner, graph_to_flatbuffer(problem.graph), handle)
        return self._backend.engine(owner, graph, number)

    def _other_settings(self, knob: int) -> Iterator[str]:
        backend = self._backend
        if backend.get(knob, api.KNOB_TYPE) != [api.Type.INT64]:
            return
        name = bytes(backend.get_all(knob, api.KNOB_NAME)).rstrip(b"\0").decode()
        values: Sequence[int] = sorted(backend.get_all(knob, api.KNOB_VALID))
        ends = [*backend.get_all(knob, api.KNOB_MINIMUM), *backend.get_all(knob, api.KNOB_MAXIMUM)]
        if not values and len(ends) == 2:
            values = range(ends[0], ends[1] + 1, max([1, *backend.get_all(knob, api.KNOB_STEP)]))
        tried = values if len(values[: _MAX_KNOB_VALUES + 1]) <= _MAX_KNOB_VALUES else (values[0], values[-1])
        yield from (f"{name},{value}" for value in tried if [value] != backend.get(knob, api.KNOB_DEFAULT))

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        with ExitStack() as owner:
            engine = self._engine(owner, problem, solver.id)
            knobs = self._backend.get_descriptors(
                owner, engine, api.ENGINE_KNOBS, self._backend.count(engine, api.ENGINE_KNOBS)
            )
            return ["", *(params for knob in knobs for params in self._other_settings(knob))]

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        kernel = self.prepare(problem, candidate, b"")
        kernel.close()
        return kernel.workspace_bytes

    def _knob_choices(self, owner: ExitStack, params: str) -> list[int]:
        name, _, value = params.rpartition(",")
        if not name:
            return []
        choice: dict[api.Attribute, Sequence[int]] = {api.CHOICE_KNOB: name.encode(), api.CHOICE_VALUE: [int(value)]}
        return [self._backend.make(owner, Kind.KNOB_CHOICE, choice)]

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        backend, number = self._backend, engine_id(candidate.engine)
        with ExitStack() as owner:
            # MIOpen's engines share one MIOpen handle for each hipDNN handle, which keeps one kernel for a problem
            # and algorithm. On a shared handle, a later plan would replace the kernel that an earlier one runs.
            handle = backend.new_handle(owner)
            engine = self._engine(owner, problem, number, handle)
            knobs = self._knob_choices(owner, candidate.params)
            config = backend.make(owner, Kind.ENGINE_CONFIG, {api.CONFIG_ENGINE: [engine], api.CONFIG_KNOBS: knobs})
            plan = backend.make(owner, Kind.EXECUTION_PLAN, {api.PLAN_HANDLE: [handle], api.PLAN_CONFIG: [config]})
            planned = backend.engine_id_of(owner, *backend.get_descriptors(owner, plan, api.PLAN_CONFIG))
            if planned != number:
                raise CandidateError(Status.ERROR, f"hipDNN planned the engine {id_as_name(planned)} in its place")
            (size,) = backend.get(plan, api.PLAN_WORKSPACE)
            kept = owner.pop_all()

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            contents = {api.PACK_UIDS: list(addresses), api.PACK_POINTERS: list(addresses.values())}
            if size:
                contents[api.PACK_WORKSPACE] = [workspace]
            pack = backend.make(kept, Kind.VARIANT_PACK, contents)
            return lambda: backend.call("BackendExecute", *map(c_void_p, (handle, plan, pack)))

        return Kernel(bind, size, close=kept.close)
