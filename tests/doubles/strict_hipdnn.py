"""A stand-in for libhipdnn_backend behind real C prototypes, which refuses every misuse.

It has three engines. MIOPEN_ENGINE is the default, and is quicker when its user find-db has the problem. The two
MIOpen engines share one kernel for each handle and problem, so all their plans on a handle run the latest plan's.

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
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from scripted_provider import ScriptedProvider, ScriptedRuntime, right_answer

from tunery.formats.hipdnn.engines import hash_name, static_order
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, ConfigPolicy, decide, graph_keys
from tunery.formats.hipdnn.table import parse_table
from tunery.formats.miopen.keys import find_key
from tunery.problems.problem import Problem
from tunery_kernels.hipdnn.provider import HipdnnProvider

# hipDNN's numbers are written out here, and not imported from the provider, so that a wrong one there is noticed.

# The types of attributes' elements.
HANDLE = 0
INT64 = 3
POINTER_TYPE = 6
MODE = 7
DESCRIPTOR = 13
CHAR = 19
C_TYPES = {
    HANDLE: c_void_p,
    INT64: c_int64,
    POINTER_TYPE: c_void_p,
    MODE: c_int,
    DESCRIPTOR: c_void_p,
    CHAR: ctypes.c_ubyte,
}

# The kinds of descriptor. A caller cannot create the last two by number.
ENGINE = 1
CONFIG = 2
HEURISTIC = 3
PLAN = 4
CHOICE = 6
PACK = 11
GRAPH = "graph"
KNOB = "knob"

# The attributes.
HEURISTIC_MODE = 100
HEURISTIC_GRAPH = 101
HEURISTIC_RESULTS = 102
CONFIG_ENGINE = 200
CONFIG_KNOBS = 202
PLAN_HANDLE = 300
PLAN_CONFIG = 301
PLAN_WORKSPACE = 302
CHOICE_KNOB = 500
CHOICE_VALUE = 501
GRAPH_HANDLE = 600
PACK_UIDS = 700
PACK_POINTERS = 701
PACK_WORKSPACE = 703
KNOB_NAME = 900
KNOB_MAXIMUM = 901
KNOB_MINIMUM = 902
KNOB_STEP = 903
KNOB_DEFAULT = 905
KNOB_VALID = 907
KNOB_TYPE = 910
ENGINE_GRAPH = 1000
ENGINE_ID = 1001
ENGINE_KNOBS = 1002


class Settable(NamedTuple):
    """What a caller may set an attribute to."""

    element_type: int
    refers_to: int | str | None = None
    """The kind of descriptor that its elements are, if they are descriptors."""
    required: bool = True
    several: bool = False


# Both tables are by kind of descriptor, and then by attribute.
SETTABLE = {
    GRAPH: {GRAPH_HANDLE: Settable(HANDLE)},
    HEURISTIC: {HEURISTIC_MODE: Settable(MODE), HEURISTIC_GRAPH: Settable(DESCRIPTOR, GRAPH)},
    ENGINE: {ENGINE_GRAPH: Settable(DESCRIPTOR, GRAPH), ENGINE_ID: Settable(INT64)},
    CHOICE: {CHOICE_KNOB: Settable(CHAR, several=True), CHOICE_VALUE: Settable(INT64)},
    CONFIG: {
        CONFIG_ENGINE: Settable(DESCRIPTOR, ENGINE),
        CONFIG_KNOBS: Settable(DESCRIPTOR, CHOICE, required=False, several=True),
    },
    PLAN: {PLAN_HANDLE: Settable(HANDLE, required=False), PLAN_CONFIG: Settable(DESCRIPTOR, CONFIG)},
    PACK: {
        PACK_UIDS: Settable(INT64, several=True),
        PACK_POINTERS: Settable(POINTER_TYPE, several=True),
        PACK_WORKSPACE: Settable(POINTER_TYPE, required=False),
    },
}
READABLE_TYPES = {
    HEURISTIC: {HEURISTIC_RESULTS: DESCRIPTOR},
    ENGINE: {ENGINE_ID: INT64, ENGINE_KNOBS: DESCRIPTOR},
    CONFIG: {CONFIG_ENGINE: DESCRIPTOR},
    PLAN: {PLAN_CONFIG: DESCRIPTOR, PLAN_WORKSPACE: INT64},
    KNOB: {
        KNOB_NAME: CHAR,
        KNOB_MAXIMUM: INT64,
        KNOB_MINIMUM: INT64,
        KNOB_STEP: INT64,
        KNOB_DEFAULT: INT64,
        KNOB_VALID: INT64,
        KNOB_TYPE: INT64,
    },
}


class KnobRange(NamedTuple):
    """The values of one knob."""

    minimum: int
    maximum: int
    default: int


MIOPEN = "MIOPEN_ENGINE"
DETERMINISTIC = "MIOPEN_ENGINE_DETERMINISTIC"
PLUGIN = "Plugin1::CustomEngine"
BUILT_IN = [DETERMINISTIC, MIOPEN]
# Only MIOPEN_ENGINE has knobs.
KNOBS = {
    "global.benchmarking": KnobRange(minimum=0, maximum=1, default=0),
    "global.workspace_size_limit": KnobRange(minimum=0, maximum=1 << 40, default=1 << 40),
}
BAD_PARAMETER = 2


@dataclass(eq=False)
class Descriptor:
    """Its `values` are lists, by attribute. An element that refers to another descriptor is that Descriptor itself."""

    kind: int | str
    values: dict = field(default_factory=dict)
    finalized: bool = False
    problem: Problem | None = None
    """Only a graph has one."""

    def only(self, attribute):
        """The value of an attribute that has one element."""
        (value,) = self.values[attribute]
        return value


def finalized_engine(graph, name):
    return Descriptor(ENGINE, {ENGINE_GRAPH: [graph], ENGINE_ID: [hash_name(name)]}, finalized=True)


def knob_descriptor(name):
    limits = KNOBS[name]
    values = {
        KNOB_NAME: list(name.encode() + b"\0"),
        KNOB_MAXIMUM: [limits.maximum],
        KNOB_MINIMUM: [limits.minimum],
        KNOB_STEP: [1],
        KNOB_DEFAULT: [limits.default],
        KNOB_VALID: [],
        KNOB_TYPE: [INT64],
    }
    return Descriptor(KNOB, values, finalized=True)


def name_and_value(choice):
    """Of the knob that a knob choice sets."""
    return bytes(choice.values[CHOICE_KNOB]).decode(), choice.only(CHOICE_VALUE)


def accepts(engine_name, problem):
    if engine_name == PLUGIN:
        return problem.op == "conv_fprop"
    return problem.op.startswith("conv")


def api(*argument_types, returns=c_int):
    """Gives a method its C prototype."""

    def register(function):
        function.prototype = CFUNCTYPE(returns, *argument_types)
        return function

    return register


class StrictHipdnn:
    """The library. Its methods assert what hipDNN demands, and `exported` turns a failure into a status."""

    def __init__(self, runtime, options):
        self.runtime = runtime
        self.options = options
        self.plugins = []
        self.error = ""
        self.live = {}
        """The descriptors that the caller has yet to destroy, by address."""
        self.handles = {}
        """For each handle and then each problem, the plan whose kernel MIOpen has."""
        self.last_kernel = None
        """The engine and the knobs of what ran last."""
        self._addresses = count(0x7F10_0000_0000, 64)  # beyond 32 bits, so that a bare int would be cut
        self._version = ctypes.create_string_buffer(b"0.1.0.double")

    def exported(self):
        """The functions, as ctypes would give them."""
        names = [name for name in dir(self) if name.startswith("hipdnn") and name not in self._listed("lacks")]
        return SimpleNamespace(**{name: self._as_c_function(getattr(self, name)) for name in names})

    def _as_c_function(self, method):
        def call(*arguments):
            try:
                result = method(*arguments)
            except Exception as error:
                self.error = f"{method.__name__}: {error!r}"
                return BAD_PARAMETER
            return 0 if result is None else result

        return method.prototype(call)

    def _listed(self, option):
        return [name for name in self.options.get(option, "").split(",") if name]

    def _hand_out(self, descriptor):
        address = next(self._addresses)
        self.live[address] = descriptor
        return address

    def _finalized(self, address, kind):
        descriptor = self.live[address]
        assert descriptor.finalized, "not finalized"
        assert descriptor.kind == kind, "another kind of descriptor"
        return descriptor

    @property
    def _engines(self):
        """Their names, by id."""
        if "engines" in self.options:
            names = self._listed("engines")
        elif self.plugins:
            names = [*BUILT_IN, PLUGIN]
        else:
            names = BUILT_IN
        return {hash_name(name): name for name in names}

    def _name_of(self, engine):
        return self._engines[engine.only(ENGINE_ID)]

    def _accepting(self, graph):
        """The names of the engines that accept the graph, in the heuristic's order."""
        names = [name for name in self._engines.values() if accepts(name, graph.problem)]
        if os.environ.get("HIPDNN_DISABLE_EXACT_ENGINE_CACHE") != "1":
            # The exact-match cache, as if it had another ranking for every graph.
            return list(reversed(static_order(names)))
        if ruled_order := self._ruled_order(graph.problem, names):
            return ruled_order
        return static_order(names)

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
        message = self.error.encode()[: size - 1] + b"\0"
        ctypes.memmove(buffer, message, len(message))

    @api(c_size_t, POINTER(c_char_p), c_int)
    def hipdnnSetEnginePluginPaths_ext(self, path_count, paths, mode):
        assert not self.handles
        assert mode == 0
        self.plugins = []
        for path in paths[:path_count]:
            self.plugins += Path(path.decode()).glob("*.so")

    @api(POINTER(c_void_p))
    def hipdnnCreate(self, handle_out):
        handle = next(self._addresses)
        self.handles[handle] = {}
        handle_out[0] = handle

    @api(c_void_p)
    def hipdnnDestroy(self, handle):
        graphs = [descriptor for descriptor in self.live.values() if descriptor.kind == GRAPH]
        assert all(graph.values.get(GRAPH_HANDLE) != [handle] for graph in graphs), "a graph outlives its handle"
        del self.handles[handle]

    @api(c_void_p, c_void_p)
    def hipdnnSetStream(self, handle, stream):
        assert handle in self.handles

    @api(c_void_p, POINTER(c_size_t), POINTER(c_void_p), POINTER(c_size_t))
    def hipdnnGetLoadedEnginePluginPaths_ext(self, handle, path_count, buffers, longest):
        paths = [bytes(path) + b"\0" for path in self.plugins]
        if buffers:
            for index, path in enumerate(paths):
                assert longest[0] >= len(path)
                assert index < path_count[0]
                ctypes.memmove(buffers[index], path, len(path))
        path_count[0] = len(paths)
        longest[0] = max(map(len, paths), default=0)

    @api(c_void_p, POINTER(c_size_t))
    def hipdnnGetEngineCount_ext(self, handle, count_out):
        count_out[0] = len(self._engines)

    @api(c_void_p, c_size_t, POINTER(c_int64), *[c_void_p, POINTER(c_size_t)] * 4)
    def hipdnnGetEngineInfo_ext(self, handle, index, id_out, *buffers_and_sizes):
        engine_id, name = list(self._engines.items())[index]
        id_out[0] = engine_id
        buffers = buffers_and_sizes[0::2]
        sizes = buffers_and_sizes[1::2]
        for text, buffer, size in zip((name, "plug-in", "1.0", "engine"), buffers, sizes, strict=True):
            data = text.encode() + b"\0"
            if all(buffers):
                assert size[0] >= len(data)
                ctypes.memmove(buffer, data, len(data))
            size[0] = len(data)

    @api(c_int, POINTER(c_void_p))
    def hipdnnBackendCreateDescriptor(self, kind, address_out):
        assert kind in SETTABLE
        if self.options.get("knobs") == "none":
            assert kind != CHOICE, "not supported"
        address_out[0] = self._hand_out(Descriptor(kind))

    @api(POINTER(c_void_p), c_void_p, c_size_t)
    def hipdnnBackendCreateAndDeserializeGraph_ext(self, address_out, data, size):
        graph = graph_from_flatbuffer(ctypes.string_at(data, size))
        address_out[0] = self._hand_out(Descriptor(GRAPH, problem=Problem.of(graph)))

    @api(c_void_p)
    def hipdnnBackendDestroyDescriptor(self, address):
        del self.live[address]

    @api(c_void_p, c_int, c_int, c_int64, c_void_p)
    def hipdnnBackendSetAttribute(self, address, attribute, element_type, length, data):
        descriptor = self.live[address]
        settable = SETTABLE[descriptor.kind][attribute]
        assert not descriptor.finalized, "already finalized"
        assert element_type == settable.element_type, "wrong type"
        assert length >= 1, "wrong count"
        if not settable.several:
            assert length == 1, "wrong count"
        values = ctypes.cast(data, POINTER(C_TYPES[element_type]))[:length]
        if element_type == HANDLE:
            assert values[0] in self.handles
        if settable.refers_to is not None:
            values = [self._finalized(value, settable.refers_to) for value in values]
        descriptor.values[attribute] = values

    @api(c_void_p)
    def hipdnnBackendFinalize(self, address):
        descriptor = self.live[address]
        assert not descriptor.finalized, "already finalized"
        for attribute, settable in SETTABLE[descriptor.kind].items():
            if settable.required:
                assert attribute in descriptor.values, "incomplete"
        if descriptor.kind == ENGINE:
            self._finalize_engine(descriptor)
        elif descriptor.kind == CHOICE:
            name, value = name_and_value(descriptor)
            assert KNOBS[name].minimum <= value <= KNOBS[name].maximum
        elif descriptor.kind == CONFIG:
            name = self._name_of(descriptor.only(CONFIG_ENGINE))
            assert name not in self._listed("no_workspace"), "the workspace size is not known"
        elif descriptor.kind == PLAN:
            self._finalize_plan(descriptor)
        descriptor.finalized = True

    def _finalize_engine(self, engine):
        name = self._name_of(engine)
        assert name in self._accepting(engine.only(ENGINE_GRAPH)), "the engine does not accept the graph"
        engine.values[ENGINE_KNOBS] = []
        if name == MIOPEN:
            engine.values[ENGINE_KNOBS] = [knob_descriptor(knob) for knob in KNOBS]

    def _finalize_plan(self, plan):
        engine = plan.only(PLAN_CONFIG).only(CONFIG_ENGINE)
        graph = engine.only(ENGINE_GRAPH)
        handle = graph.only(GRAPH_HANDLE)
        if PLAN_HANDLE in plan.values:
            assert plan.only(PLAN_HANDLE) == handle, "the graph has another handle"
        plan.values[PLAN_WORKSPACE] = [256]
        if self._name_of(engine) in BUILT_IN:
            self.handles[handle][graph.problem] = plan
        if self._name_of(engine) == self.options.get("swaps"):  # as the frontend would, silently
            other_config = Descriptor(CONFIG, {CONFIG_ENGINE: [finalized_engine(graph, MIOPEN)]}, finalized=True)
            plan.values[PLAN_CONFIG] = [other_config]

    @api(c_void_p, c_int, c_int, c_int64, POINTER(c_int64), c_void_p)
    def hipdnnBackendGetAttribute(self, address, attribute, element_type, capacity, length_out, data):
        descriptor = self.live[address]
        assert descriptor.finalized, "not finalized"
        assert element_type == READABLE_TYPES[descriptor.kind][attribute], "wrong type"
        if "knobs" in self.options:
            assert attribute != ENGINE_KNOBS, "not supported"
        array = ctypes.cast(data, POINTER(C_TYPES[element_type]))
        if attribute == HEURISTIC_RESULTS:
            length_out[0] = self._fill_configs(descriptor.only(HEURISTIC_GRAPH), array, capacity)
            return
        values = descriptor.values[attribute]
        length_out[0] = len(values)
        for index, value in enumerate(values[:capacity]):
            array[index] = self._hand_out(value) if element_type == DESCRIPTOR else value

    def _fill_configs(self, graph, config_addresses, capacity):
        """Put the heuristic's engines into empty configs that the caller made. Returns how many engines there are."""
        names = self._accepting(graph)
        for index, name in enumerate(names[:capacity]):
            config = self.live[config_addresses[index]]
            assert config.kind == CONFIG
            assert not config.finalized
            config.values[CONFIG_ENGINE] = [finalized_engine(graph, name)]
        return len(names)

    @api(c_void_p, c_void_p, c_void_p)
    def hipdnnBackendExecute(self, handle, plan_address, pack_address):
        config = self._finalized(plan_address, PLAN).only(PLAN_CONFIG)
        pack = self._finalized(pack_address, PACK)
        engine = config.only(CONFIG_ENGINE)
        graph = engine.only(ENGINE_GRAPH)
        problem = graph.problem
        assert graph.only(GRAPH_HANDLE) == handle, "the plan has another handle"
        if self._name_of(engine) in BUILT_IN:
            latest_plan = self.handles[handle][problem]
            config = latest_plan.only(PLAN_CONFIG)

        addresses = dict(zip(pack.values[PACK_UIDS], pack.values[PACK_POINTERS], strict=True))
        assert pack.only(PACK_WORKSPACE)
        assert set(addresses) == {tensor.uid for tensor in problem.inputs + problem.outputs if tensor.value is None}
        write_outputs = right_answer(self.runtime, problem, addresses)
        write_outputs()

        name = self._name_of(config.only(CONFIG_ENGINE))
        knobs = dict(name_and_value(choice) for choice in config.values.get(CONFIG_KNOBS, []))
        self.runtime.last_ms = self._run_ms(problem, name, knobs)
        self.last_kernel = name, knobs

    @staticmethod
    def _run_ms(problem, engine_name, knobs):
        """How long a launch takes. With the benchmarking knob, it also writes to MIOpen's user find-db."""
        folder = Path(os.environ["MIOPEN_USER_DB_PATH"])
        record = f"{find_key(problem)}="
        if knobs.get("global.benchmarking"):
            (folder / "searched.ufdb.txt").write_text(record)
        is_tuned = any(record in file.read_text() for file in folder.glob("*.ufdb.txt"))
        times_ms = {MIOPEN: 2.0 if is_tuned else 6.0, DETERMINISTIC: 9.0, PLUGIN: 4.0}
        return times_ms[engine_name]


class ClockedRuntime(ScriptedRuntime):
    """Reports the time that the double leaves in `last_ms` at each launch."""

    def time_ms(self, launch, repeats):
        launch()
        return self.last_ms


class DoubledHipdnnProvider(HipdnnProvider):
    """The real provider on the stand-in, which is its `double` once the library has been loaded."""

    needs_gpu = False
    automatic = None
    _stream = 0

    def __init__(self, setup):
        super().__init__(setup)
        self.double = None

    @cached_property
    def runtime(self):
        return ClockedRuntime()

    def load_library(self):
        self.double = StrictHipdnn(self.runtime, self.setup.options)
        return self.double.exported()


class ScriptedMiopenProvider(ScriptedProvider):
    """Stands in for `miopen`, which `hipdnn` follows. It names a version, so that user databases can be written."""

    def build(self):
        return {"user_version": "3_4_0_"}
