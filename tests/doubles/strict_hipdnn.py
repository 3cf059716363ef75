"""A stand-in for libhipdnn_backend behind real C prototypes, which refuses every misuse.

It has three engines. MIOPEN_ENGINE is the default, and is quicker when its user find-db has the problem. The two
MIOpen engines share what a handle remembers: of their plans for one problem, all run the kernel of the latest.

Options make it another library:

- `lacks`: functions that it does not export, joined by commas
- `knobs`: `none` has no knob descriptors, and `unlisted` cannot list an engine's
- `rules`: `ignored`, or `positional` as before version 2
- `engines`: the only ones that it has
- `no_workspace`: engines whose configs cannot be finalized
- `swaps`: an engine that it silently replaces
"""

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from scripted_provider import ScriptedProvider, ScriptedRuntime, right_answer

from tunery.formats.hipdnn.engines import hash_name, static_order
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, ConfigPolicy, decide, graph_keys
from tunery.formats.hipdnn.table import parse_table
from tunery.formats.miopen.keys import find_key
from tunery.problems.problem import Problem
from tunery_kernels.hipdnn.provider import HipdnnProvider

HANDLE, INT64, POINTERS, MODE, DESCRIPTOR, CHAR = 0, 3, 6, 7, 13, 19
ELEMENT = {
    HANDLE: c_void_p,
    INT64: c_int64,
    POINTERS: c_void_p,
    MODE: c_int,
    DESCRIPTOR: c_void_p,
    CHAR: ctypes.c_ubyte,
}
ENGINE, CONFIG, HEURISTIC, PLAN, CHOICE, PACK, GRAPH, KNOB = 1, 2, 3, 4, 6, 11, "graph", "knob"
# By kind of descriptor: each attribute's type, the kind that it refers to, and whether it is required.
SETTABLE = {
    GRAPH: {600: (HANDLE, None, True)},
    HEURISTIC: {100: (MODE, None, True), 101: (DESCRIPTOR, GRAPH, True)},
    ENGINE: {1000: (DESCRIPTOR, GRAPH, True), 1001: (INT64, None, True)},
    CHOICE: {500: (CHAR, None, True), 501: (INT64, None, True)},
    CONFIG: {200: (DESCRIPTOR, ENGINE, True), 202: (DESCRIPTOR, CHOICE, False)},
    PLAN: {300: (HANDLE, None, False), 301: (DESCRIPTOR, CONFIG, True)},
    PACK: {700: (INT64, None, True), 701: (POINTERS, None, True), 703: (POINTERS, None, False)},
}
READABLE = {
    HEURISTIC: {102: DESCRIPTOR},
    ENGINE: {1001: INT64, 1002: DESCRIPTOR},
    CONFIG: {200: DESCRIPTOR},
    PLAN: {301: DESCRIPTOR, 302: INT64},
    KNOB: {900: CHAR, **dict.fromkeys((901, 902, 903, 905, 907, 910), INT64)},
}
KNOBS = {"global.benchmarking": (0, 1, 0), "global.workspace_size_limit": (0, 1 << 40, 1 << 40)}
BUILT_IN, PLUGIN = ["MIOPEN_ENGINE_DETERMINISTIC", "MIOPEN_ENGINE"], "Plugin1::CustomEngine"


def api(*types, returns=c_int):
    def register(function):
        function.prototype = CFUNCTYPE(returns, *types)
        return function

    return register


class StrictHipdnn:
    def __init__(self, runtime, options):
        self.runtime, self.options = runtime, options
        self.live, self.plugins, self.error = {}, [], ""
        self.handles = {}
        """For each, the plan whose kernel MIOpen has for a problem."""
        self._addresses = count(0x7F10_0000_0000, 64)  # beyond 32 bits, so that a bare int would be cut
        self._version = ctypes.create_string_buffer(b"0.1.0.double")

    def exported(self):
        def guarded(method):
            def call(*arguments):
                try:
                    return method(*arguments) or 0
                except Exception as error:
                    self.error = f"{method.__name__}: {error!r}"
                    return 2

            return method.prototype(call)

        names = [name for name in dir(self) if name.startswith("hipdnn") and name not in self._listed("lacks")]
        return SimpleNamespace(**{name: guarded(getattr(self, name)) for name in names})

    def _listed(self, option):
        return [name for name in self.options.get(option, "").split(",") if name]

    def _hand_out(self, descriptor):
        self.live[address := next(self._addresses)] = descriptor
        return address

    def _finalized(self, address, kind):
        descriptor = self.live[address]
        assert descriptor.finalized, "not finalized"
        assert descriptor.kind == kind, "another kind of descriptor"
        return descriptor

    @staticmethod
    def _new(kind, finalized=False, **values):
        return SimpleNamespace(kind=kind, finalized=finalized, values={int(name[1:]): v for name, v in values.items()})

    @property
    def _engines(self):
        names = [*BUILT_IN, PLUGIN] if self.plugins else BUILT_IN
        return {hash_name(name): name for name in self._listed("engines") or names}

    def _accepting(self, graph):
        problem = graph.problem
        names = [
            n
            for n in self._engines.values()
            if problem.op.startswith("conv") and (n != PLUGIN or problem.op == "conv_fprop")
        ]
        return self._cached_order(names) or self._ruled_order(problem, names) or static_order(names)

    @staticmethod
    def _cached_order(names):
        """The exact-match cache, as if it had a ranking for every graph."""
        if os.environ.get("HIPDNN_DISABLE_EXACT_ENGINE_CACHE") == "1":
            return None
        return static_order(names)[::-1]

    def _ruled_order(self, problem, names):
        if self.options.get("rules") == "ignored" or CONFIG_VARIABLE not in os.environ:
            return None
        if self.options.get("rules") == "positional":
            table = parse_table(Path(os.environ[CONFIG_VARIABLE]).read_bytes())
            return decide(replace(table, version=1), graph_keys(problem.graph), names).order
        return ConfigPolicy().query(problem.graph, names).order

    @api(returns=c_void_p)
    def hipdnnVersionString_ext(self):
        return ctypes.addressof(self._version)

    @api(c_void_p, c_size_t)
    def hipdnnGetLastErrorString(self, buffer, size):
        ctypes.memmove(buffer, self.error.encode()[: size - 1] + b"\0", min(size, len(self.error) + 1))

    @api(c_size_t, POINTER(c_char_p), c_int)
    def hipdnnSetEnginePluginPaths_ext(self, number, paths, mode):
        assert not self.handles
        assert mode == 0
        self.plugins = [file for path in paths[:number] for file in Path(path.decode()).glob("*.so")]

    @api(POINTER(c_void_p))
    def hipdnnCreate(self, handle):
        handle[0] = next(self._addresses)
        self.handles[handle[0]] = {}

    @api(c_void_p)
    def hipdnnDestroy(self, handle):
        graphs = [descriptor for descriptor in self.live.values() if descriptor.kind == GRAPH]
        assert all(graph.values.get(600) != [handle] for graph in graphs), "a graph outlives its handle"
        del self.handles[handle]

    @api(c_void_p, c_void_p)
    def hipdnnSetStream(self, handle, stream):
        assert handle in self.handles

    @api(c_void_p, POINTER(c_size_t), POINTER(c_void_p), POINTER(c_size_t))
    def hipdnnGetLoadedEnginePluginPaths_ext(self, handle, number, buffers, longest):
        paths = [bytes(path) + b"\0" for path in self.plugins]
        for index, path in enumerate(paths if buffers else []):
            assert longest[0] >= len(path)
            assert index < number[0]
            ctypes.memmove(buffers[index], path, len(path))
        number[0], longest[0] = len(paths), max(map(len, paths), default=0)

    @api(c_void_p, POINTER(c_size_t))
    def hipdnnGetEngineCount_ext(self, handle, number):
        number[0] = len(self._engines)

    @api(c_void_p, c_size_t, POINTER(c_int64), *[c_void_p, POINTER(c_size_t)] * 4)
    def hipdnnGetEngineInfo_ext(self, handle, index, number, *pairs):
        number[0], name = list(self._engines.items())[index]
        for text, buffer, size in zip((name, "plug-in", "1.0", "engine"), pairs[::2], pairs[1::2], strict=True):
            if all(pairs[::2]):
                assert size[0] > len(text)
                ctypes.memmove(buffer, text.encode() + b"\0", len(text) + 1)
            size[0] = len(text) + 1

    @api(c_int, POINTER(c_void_p))
    def hipdnnBackendCreateDescriptor(self, kind, out):
        assert kind in SETTABLE
        assert kind != CHOICE or self.options.get("knobs") != "none", "not supported"
        out[0] = self._hand_out(self._new(kind))

    @api(POINTER(c_void_p), c_void_p, c_size_t)
    def hipdnnBackendCreateAndDeserializeGraph_ext(self, out, data, size):
        graph = self._new(GRAPH)
        graph.problem = Problem.of(graph_from_flatbuffer(ctypes.string_at(data, size)))
        out[0] = self._hand_out(graph)

    @api(c_void_p)
    def hipdnnBackendDestroyDescriptor(self, address):
        del self.live[address]

    @api(c_void_p, c_int, c_int, c_int64, c_void_p)
    def hipdnnBackendSetAttribute(self, address, name, type, number, data):
        descriptor = self.live[address]
        expected, kind, _ = SETTABLE[descriptor.kind][name]
        assert not descriptor.finalized, "already finalized"
        assert type == expected, "wrong type"
        assert number == 1 or (number > 1 and name in (202, 500, 700, 701)), "wrong count"
        values = ctypes.cast(data, POINTER(ELEMENT[type]))[:number]
        assert type != HANDLE or values[0] in self.handles
        descriptor.values[name] = [self._finalized(value, kind) for value in values] if kind else values

    @api(c_void_p)
    def hipdnnBackendFinalize(self, address):
        descriptor = self.live[address]
        values = descriptor.values
        assert not descriptor.finalized, "already finalized"
        assert all(name in values for name, (*_, required) in SETTABLE[descriptor.kind].items() if required), (
            "incomplete"
        )
        if descriptor.kind == ENGINE:
            name = self._engines[values[1001][0]]
            assert name in self._accepting(values[1000][0]), "the engine does not accept the graph"
            values[1002] = [
                self._new(
                    KNOB,
                    True,
                    a900=[*knob.encode(), 0],
                    a901=[high],
                    a902=[low],
                    a903=[1],
                    a905=[default],
                    a907=[],
                    a910=[INT64],
                )
                for knob, (low, high, default) in KNOBS.items()
                if name == "MIOPEN_ENGINE"
            ]
        elif descriptor.kind == CHOICE:
            low, high, _ = KNOBS[bytes(values[500]).decode()]
            assert low <= values[501][0] <= high
        elif descriptor.kind == CONFIG:
            name = self._engines[values[200][0].values[1001][0]]
            assert name not in self._listed("no_workspace"), "the workspace size is not known"
        elif descriptor.kind == PLAN:
            values[302], engine = [256], values[301][0].values[200][0]
            graph = engine.values[1000][0]
            assert values.get(300, graph.values[600]) == graph.values[600], "the graph has another handle"
            if self._engines[engine.values[1001][0]] in BUILT_IN:
                self.handles[graph.values[600][0]][graph.problem] = descriptor
            if self._engines[engine.values[1001][0]] == self.options.get("swaps"):  # as the frontend would, silently
                other = self._new(ENGINE, True, a1000=engine.values[1000], a1001=[hash_name("MIOPEN_ENGINE")])
                values[301] = [self._new(CONFIG, True, a200=[other])]
        descriptor.finalized = True

    @api(c_void_p, c_int, c_int, c_int64, POINTER(c_int64), c_void_p)
    def hipdnnBackendGetAttribute(self, address, name, type, capacity, number, data):
        descriptor = self._finalized(address, self.live[address].kind)
        assert type == READABLE[descriptor.kind][name], "wrong type"
        assert name != 1002 or "knobs" not in self.options, "not supported"
        values = self._accepting(descriptor.values[101][0]) if name == 102 else descriptor.values[name]
        number[0], out = len(values), ctypes.cast(data, POINTER(ELEMENT[type]))
        for index, value in enumerate(values[:capacity]):
            if name == 102:  # into configs that the caller made
                config = self.live[out[index]]
                assert (config.kind, config.finalized) == (CONFIG, False)
                config.values[200] = [self._new(ENGINE, True, a1000=descriptor.values[101], a1001=[hash_name(value)])]
            else:
                out[index] = self._hand_out(value) if type == DESCRIPTOR else value

    @api(c_void_p, c_void_p, c_void_p)
    def hipdnnBackendExecute(self, handle, plan, pack):
        config, pack = self._finalized(plan, PLAN).values[301][0], self._finalized(pack, PACK).values
        engine = config.values[200][0].values
        problem = engine[1000][0].problem
        assert [handle] == engine[1000][0].values[600], "the plan has another handle"
        if self._engines[engine[1001][0]] in BUILT_IN:
            config = self.handles[handle][problem].values[301][0]
        name = self._engines[config.values[200][0].values[1001][0]]
        addresses = dict(zip(pack[700], pack[701], strict=True))
        assert pack[703][0]
        assert set(addresses) == {t.uid for t in problem.inputs + problem.outputs if t.value is None}
        right_answer(self.runtime, problem, addresses)()

        folder = Path(os.environ["MIOPEN_USER_DB_PATH"])
        knobs = {bytes(choice.values[500]).decode(): choice.values[501][0] for choice in config.values.get(202, [])}
        if knobs.get("global.benchmarking"):
            (folder / "searched.ufdb.txt").write_text(f"{find_key(problem)}=")
        tuned = any(f"{find_key(problem)}=" in file.read_text() for file in folder.glob("*.ufdb.txt"))
        times = {"MIOPEN_ENGINE": 2.0 if tuned else 6.0, "MIOPEN_ENGINE_DETERMINISTIC": 9.0, PLUGIN: 4.0}
        self.runtime.last_ms = times[name]
        self.last_kernel = name, knobs


class ClockedRuntime(ScriptedRuntime):
    def time_ms(self, launch, repeats):
        launch()
        return self.last_ms


class DoubledHipdnnProvider(HipdnnProvider):
    needs_gpu, automatic, _stream = False, None, 0

    @cached_property
    def runtime(self):
        return ClockedRuntime()

    def load_library(self):
        self.double = StrictHipdnn(self.runtime, self.setup.options)
        return self.double.exported()


class ScriptedMiopenProvider(ScriptedProvider):
    def build(self):
        return {"user_version": "3_4_0_"}
