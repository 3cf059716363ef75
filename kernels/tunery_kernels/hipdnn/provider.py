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
from tunery.files import sha256
from tunery.formats.hipdnn.engines import engine_id, id_as_name
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Kernel, Provider, Purpose, Solver, Status
from tunery.runtime import Launch
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.compiling import cache_folder
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.hipdnn import backend as api
from tunery_kernels.hipdnn.backend import Backend, Kind
from tunery_kernels.miopen import installation

_WITH_KNOBS = "TUNERY_HIPDNN_KNOBS"
_STEERING = (
    CONFIG_VARIABLE,
    "HIPDNN_HEUR_POLICY_ORDER",
    "HIPDNN_HEUR_FALLBACK_ENGINE_ORDER",
    "HIPDNN_FORCE_BENCHMARKING",
)
_FALLBACK_MODE = 0
# Of a wider knob, such as a workspace limit in bytes, only the ends are tried.
_MAX_KNOB_VALUES = 4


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
            raise Unavailable(f"hipDNN cannot be loaded: {error}") from None

    @cached_property
    def _backend(self) -> Backend:
        options, private = self.setup.options, tempfile.mkdtemp(prefix="hipdnn-", dir=self.setup.scratch)
        for name in _STEERING:
            os.environ.pop(name, None)
        os.environ.update(HIPDNN_CACHE_DIR=private, MIOPEN_CUSTOM_CACHE_DIR=str(cache_folder().with_name("miopen")))
        os.environ["MIOPEN_USER_DB_PATH"] = private if _WITH_KNOBS in os.environ else str(self.setup.databases)
        if release := options.get("release"):
            os.environ[CONFIG_VARIABLE] = str(Path(release, "engine_overrides.json"))
        folders = [str(Path(folder).absolute()) for folder in options.get("plugin_dir", "").split(":") if folder]
        return Backend(self.load_library(), self._stream, folders)

    @property
    def _stream(self) -> int:
        return self.runtime.driver.stream

    def build(self) -> Mapping[str, str]:
        plugins = sorted(map(Path, self._backend.plugin_paths()))
        return {
            "hipdnn": self._backend.version,
            "plugins": ", ".join(f"{path.name} ({sha256(path)[:12]})" for path in plugins),
            "plugin_path": ", ".join(map(str, plugins)),
        }

    @cached_property
    def _engines(self) -> dict[int, Solver]:
        # A rule can use a name only if it hashes to the engine's id.
        names = {n: name if engine_id(name) == n else id_as_name(n) for n, name in self._backend.engine_names().items()}
        return {n: Solver(name.replace(":", "_"), n, "Direct", name, None, None) for n, name in names.items()}

    def all_solvers(self) -> Sequence[Solver]:
        return list(self._engines.values())

    def _engine_of(self, owner: ExitStack, config: int) -> int:
        (engine,) = self._backend.get_descriptors(owner, config, api.CONFIG_ENGINE)
        return self._backend.get(engine, api.ENGINE_ID)[0]

    def applicable(self, problem: Problem) -> list[Solver]:
        """In the heuristic's order, so the first is the default."""
        backend = self._backend
        if any("miopen_variant" in node.attributes for node in problem.nodes):
            return []
        with ExitStack() as owner:
            graph = backend.graph(owner, graph_to_flatbuffer(problem.graph))
            heuristic = backend.make(
                owner, Kind.HEURISTIC, {api.HEURISTIC_GRAPH: [graph], api.HEURISTIC_MODE: [_FALLBACK_MODE]}
            )
            configs = [
                backend.empty(owner, Kind.ENGINE_CONFIG) for _ in range(backend.count(heuristic, api.HEURISTIC_RESULTS))
            ]
            filled = backend.get(heuristic, api.HEURISTIC_RESULTS, len(configs), configs)
            return [self._engines[self._engine_of(owner, backend.finalized(config, {}))] for config in filled]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver in self.applicable(problem)

    def _engine(self, owner: ExitStack, problem: Problem, number: int) -> int:
        graph = self._backend.graph(owner, graph_to_flatbuffer(problem.graph))
        return self._backend.make(owner, Kind.ENGINE, {api.ENGINE_GRAPH: [graph], api.ENGINE_ID: [number]})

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

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        backend, number = self._backend, engine_id(candidate.engine)
        with ExitStack() as owner:
            name, _, value = candidate.params.rpartition(",")
            knobs = (
                [
                    backend.make(
                        owner, Kind.KNOB_CHOICE, {api.CHOICE_KNOB: name.encode(), api.CHOICE_VALUE: [int(value)]}
                    )
                ]
                if name
                else []
            )
            settings = {api.CONFIG_ENGINE: [self._engine(owner, problem, number)], api.CONFIG_KNOBS: knobs}
            config = backend.make(owner, Kind.ENGINE_CONFIG, settings)
            plan = backend.make(
                owner, Kind.EXECUTION_PLAN, {api.PLAN_HANDLE: [backend.handle], api.PLAN_CONFIG: [config]}
            )
            planned = self._engine_of(owner, *backend.get_descriptors(owner, plan, api.PLAN_CONFIG))
            if planned != number:
                raise CandidateError(Status.ERROR, f"hipDNN planned the engine {id_as_name(planned)} in its place")
            (size,) = backend.get(plan, api.PLAN_WORKSPACE)
            kept = owner.pop_all()

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            contents = {api.PACK_UIDS: list(addresses), api.PACK_POINTERS: list(addresses.values())}
            pack = backend.make(kept, Kind.VARIANT_PACK, contents | {api.PACK_WORKSPACE: [workspace] * bool(size)})
            return lambda: backend.call("BackendExecute", *map(c_void_p, (backend.handle, plan, pack)))

        return Kernel(bind, size, close=kept.close)
