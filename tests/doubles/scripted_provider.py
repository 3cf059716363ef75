"""A provider whose solvers misbehave as their names say, on a clock that is made up.

Its options:
- `solvers`: their names, with commas between them.
- `times`: JSON that gives a solver's time in milliseconds, by its name or by "solver params".
- `params`: JSON that gives a solver's list of parameter sets.
- `wrong`: a solver that gives wrong results, whatever its name.
- `scatter`: by how much its samples vary, as the deviation of their logarithms.
- `algorithm`: that of every solver.
- `build`: its version.
- `sleep_s`: how long each problem is held up.
- `journal`: a file that gets a line for each step.
- `says`: what it prints as it loads a candidate.
- `launches`: a file that gets a line for each launch, with the solver and its parameters.
- `workspaces`: JSON that gives a solver's workspace in bytes.
- `loading_ms`: JSON that gives how much longer a solver's first launch takes.
- `host_ms`: JSON that gives how much of a solver's time the host spends in every call.
- `held_up`: JSON that gives by how many milliseconds others hold up a solver, and for how many of its first launches.
- `compile_s`: JSON that gives how long a solver takes to compile, by "solver k", for the problem with k outputs.
- `load_s`: how long each parameter set of the solver Bowl takes to load.
- `sweeps`: any value makes it a provider that sweeps.
- `reserves`: JSON that gives a solver's list of parameter sets that are reserves.
- `applies_from_k`: JSON that gives the fewest output channels that a solver can do.

With the variable SCRIPTED_GPUS, the device is one of that many NVIDIA GPUs, and first launches have made-up times too.

The file that the variable SCRIPTED_HEALTH names may say that the device is `slow` or `wrong`.
"""

import ctypes
import json
import math
import os
import random
import signal
import time
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

from tunery.measure.problem_data import buffered_inputs, reference_outputs
from tunery.providers import CandidateError, Kernel, Provider, Solver, Status
from tunery.runtime import HostRuntime, OneLaunch, Probe, host_array, numpy_type

TIMES_MS = {"Slow": 4.0, "Fast": 2.0, "ZeroTime": 0.0}
# All other solvers are faster, so that a faulty one would win if its fault went unnoticed.
OTHER_TIME_MS = 1.0
WORKSPACE_BYTES = {"OverrunsWorkspace": 64, "Greedy": 1 << 50, "Roomy": 1 << 20}
# The others need no compiling, which saves a test a process, unless there is the option `compile_s`.
COMPILED = {"BadSource", "GarbledMessage", "CompilerKilledOnce", "DiskFullOnce", "Bowl", "Long"}
# The solver Bowl has a large space with holes in it, and is slower the further it is from this point.
BOWL_BOTTOM = (13, 4, 7)
# The solver Long has 60 parameter sets that are slow to load. The best two are far apart in its list.
LONG_LEADERS_MS = {"7": 1.02, "58": 1.0}


def health():
    path = Path(os.environ.get("SCRIPTED_HEALTH", "/nowhere"))
    return path.read_text() if path.exists() else ""


def first_time(marker):
    """True only once for each marker file, in whichever process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class ScriptedRuntime(HostRuntime):
    """A launch returns its own time."""

    timing = "scripted"
    min_sample_ms = 1e-9
    usual_repeating_s = 0.0

    def __init__(self):
        super().__init__()
        name = os.environ.get("SCRIPTED_DEVICE", "scripted")
        self.device = replace(self.device, name=name, product=name, db_name=f"{name}_1")
        if "SCRIPTED_GPUS" in os.environ:
            self.device = replace(self.device, vendor="nvidia")
            self.device_count = int(os.environ["SCRIPTED_GPUS"])

    def time_once(self, launch):
        if self.device.vendor == "cpu":
            return super().time_once(launch)
        time_ms = self.time_ms(launch, 1)
        return OneLaunch(time_ms, host_ms=launch.host_ms)

    def time_ms(self, launch, repeats):
        slowdown = 3 if health() == "slow" else 1
        time_ms = slowdown * launch()
        self.held_up_ms = getattr(launch, "held_up_ms", 0)
        return time_ms + self.held_up_ms

    def probe(self):
        time_ms = 3.0 if health() == "slow" else 1.0
        fault = "a wrong answer" if health() == "wrong" else ""
        return Probe(time_ms, allowed_slowdown=1.25, fault=fault)


def right_answer(runtime, problem, addresses):
    """A function that writes the right outputs. It computes them again whenever the inputs have changed."""
    inputs = buffered_inputs(problem)
    outputs_by_inputs = {}

    def write():
        storages = {tensor.uid: runtime.download(addresses[tensor.uid], tensor.nbytes) for tensor in inputs}
        key = b"".join(storage.tobytes() for storage in storages.values())
        if key not in outputs_by_inputs:
            typed = {tensor.uid: storages[tensor.uid].view(numpy_type(tensor.dtype)) for tensor in inputs}
            outputs_by_inputs[key] = reference_outputs(problem, typed)
        for tensor in problem.outputs:
            host_array(addresses[tensor.uid], tensor)[...] = outputs_by_inputs[key][tensor.uid]

    return write


class ScriptedProvider(Provider):
    """Computes with the reference, and then misbehaves as the solver's name says."""

    compiles = True

    def __init__(self, setup):
        super().__init__(setup)
        self.sweeps = "sweeps" in setup.options
        self.poisoned = False
        """Every launch in this process fails from now on, as after an illegal address on a GPU."""

    @cached_property
    def runtime(self):
        return ScriptedRuntime()

    def build(self):
        return {"version": self.setup.options.get("build", "1")}

    def all_solvers(self):
        names = self.setup.options.get("solvers", "Slow,Fast").split(",")
        algorithm = self.setup.options.get("algorithm", "Direct")
        return [Solver(name, number, algorithm, f"{name.upper()}_ENGINE") for number, name in enumerate(names)]

    def is_applicable(self, problem, solver):
        fewest = self._table("applies_from_k").get(solver.name)
        return solver.name != "Inapplicable" and not (fewest and problem.outputs[0].dims[1] < fewest)

    def _table(self, option):
        return json.loads(self.setup.options.get(option, "{}"))

    def all_params(self, problem, solver):
        if solver.name == "Long":
            return [str(number) for number in range(60)]
        if solver.name == "Bowl":
            points = product(range(16), range(8), range(12))
            return [",".join(map(str, point)) for point in points if sum(point) % 4 != 1]
        return self._table("params").get(solver.name, [""])

    def reserves(self, problem):
        table = self._table("reserves")
        return [solver.candidate(params) for solver in self.all_solvers() for params in table.get(solver.name, [])]

    def default_params(self, problem, solver):
        return self.all_params(problem, solver)[0]

    def _note(self, step, problem, params=""):
        if journal := self.setup.options.get("journal"):
            names = ("TEST_NODE", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
            entry = {"step": step, "problem": problem.id, "params": params, "supervisor": os.getppid()}
            with Path(journal).open("a") as file:
                print(json.dumps(entry | {name: os.environ.get(name) for name in names}), file=file)

    def default(self, problem):
        self._note("begin", problem)
        time.sleep(float(self.setup.options.get("sleep_s", 0)))
        return super().default(problem)

    def needs_compiling(self, problem, candidate):
        return candidate.solver in COMPILED or "compile_s" in self.setup.options

    def compile(self, problem, candidate, arch):
        if candidate.solver == "BadSource":
            raise CandidateError(Status.COMPILE_ERROR, "expected ';'")
        if candidate.solver == "GarbledMessage":
            raise CandidateError(Status.COMPILE_ERROR, os.fsdecode(b"stray \xff in program"))
        if candidate.solver == "CompilerKilledOnce" and first_time(self.setup.scratch / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        if candidate.solver == "DiskFullOnce" and first_time(self.setup.scratch / "full"):
            Path("/dev/full").write_bytes(b"code")
        self._note("compile", problem, candidate.solver)
        if slow := self._table("compile_s"):
            time.sleep(slow.get(f"{candidate.solver} {problem.outputs[0].dims[1]}", 0))
        return candidate.solver.encode()

    def _time_ms(self, name, params):
        if name == "Bowl":
            point = [int(word) for word in params.split(",")]
            return 1 + math.dist(point, BOWL_BOTTOM) / 5
        if name == "Long":
            return LONG_LEADERS_MS.get(params, 1.5 + int(params) / 100)
        times_ms = TIMES_MS | self._table("times")
        return times_ms.get(f"{name} {params}", times_ms.get(name, OTHER_TIME_MS))

    def prepare(self, problem, candidate, code):
        if says := self.setup.options.get("says"):
            print(says, flush=True)
        name = candidate.solver
        assert code == (name.encode() if self.needs_compiling(problem, candidate) else b"")
        time_ms = self._time_ms(name, candidate.params)
        launches = 0
        scatter = float(self.setup.options.get("scatter", 0))
        loading_ms = self._table("loading_ms").get(name, 0)
        workspace_bytes = (WORKSPACE_BYTES | self._table("workspaces")).get(name, 0)
        held_up_ms, held_up_launches = self._table("held_up").get(name, (0, 0))
        chance = random.Random(name)
        if name == "Long":
            self._note("load", problem, candidate.params)
            time.sleep(0.3)
        if name == "Bowl" and "load_s" in self.setup.options:
            self._note("load", problem, candidate.params)
            time.sleep(float(self.setup.options["load_s"]))

        def bind(addresses, workspace):
            write = right_answer(self.runtime, problem, addresses)
            output = problem.outputs[0]
            address = addresses[output.uid]

            def launch():
                nonlocal launches
                launches += 1
                if self.poisoned:
                    raise CandidateError(Status.CRASH, "illegal address")
                if path := self.setup.options.get("launches"):
                    with Path(path).open("a") as file:
                        print(f"{name} {candidate.params}".strip(), file=file)
                write()
                launch.held_up_ms = held_up_ms if launches <= held_up_launches else 0
                self._misbehave(name, launches, host_array(address, output), address + output.nbytes, workspace)
                return time_ms * chance.lognormvariate(0, scatter) + (loading_ms if launches == 1 else 0)

            launch.host_ms = loading_ms + self._table("host_ms").get(name, 0)
            return launch

        return Kernel(bind, workspace_bytes=workspace_bytes, math="tf32" if name == "Tf32" else "")

    def _misbehave(self, name, launches, out, out_end, workspace):
        if name == "Segfault" or (name == "LateSegfault" and launches > 3):
            ctypes.string_at(0)
        elif name == "AlwaysKilled" or (name == "KilledOnce" and first_time(self.setup.scratch / "killed")):
            os.kill(os.getpid(), signal.SIGKILL)
        elif name == "RarelyWrong" and launches % 23 == 0:
            out *= 1.1
        elif name == "Hang":
            ctypes.PyDLL(None).sleep(3600)  # in C, and holding the GIL
        elif name == "Poison":
            self.poisoned = True
        elif name == "Raises":
            raise ValueError("no such mode")
        elif name in ("Wrong", self.setup.options.get("wrong")) or (name == "SometimesWrong" and launches > 2):
            out *= 1.1
        elif name == "Overruns":
            ctypes.memset(out_end, 0, 1)
        elif name == "OverrunsWorkspace":
            ctypes.memset(workspace, 0, WORKSPACE_BYTES[name] + 1)


class ScriptedGpuProvider(ScriptedProvider):
    """The same, but a cluster starts it once for each GPU."""

    needs_gpu = True
