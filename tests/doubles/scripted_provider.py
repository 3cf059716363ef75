"""A provider whose solvers misbehave as their names say, on a clock that is made up.

Options: `solvers` lists them; `build` is its version; `sleep_s` slows each problem; `times` is JSON, by solver.
`journal` is a file that gets a line for each step. The file that SCRIPTED_HEALTH names may say `slow` or `wrong`.
"""

import ctypes
import json
import math
import os
import signal
import time
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

from tunery.measure.problem_data import reference_outputs
from tunery.providers import CandidateError, Kernel, Provider, Solver, Status
from tunery.runtime import HostRuntime, Probe, host_array, numpy_type


def health():
    path = Path(os.environ.get("SCRIPTED_HEALTH", "/nowhere"))
    return path.read_text() if path.exists() else ""


def first_time(marker):
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class ScriptedRuntime(HostRuntime):
    """A launch returns its own time."""

    timing = "scripted"
    min_sample_ms = 1e-9

    def __init__(self):
        super().__init__()
        name = os.environ.get("SCRIPTED_DEVICE", "scripted")
        self.device = replace(self.device, name=name, product=name, db_name=f"{name}_1")

    def time_ms(self, launch, repeats):
        return launch() * (3 if health() == "slow" else 1)

    def probe(self):
        return Probe(3.0 if health() == "slow" else 1.0, 1.25, "a wrong answer" * (health() == "wrong"))


def right_answer(runtime, problem, addresses):
    """A function that writes the right outputs."""
    storages = {
        t.uid: runtime.download(addresses[t.uid], t.nbytes).view(numpy_type(t.dtype))
        for t in problem.inputs
        if t.value is None
    }
    outputs = reference_outputs(problem, storages)

    def write():
        for tensor in problem.outputs:
            host_array(addresses[tensor.uid], tensor)[...] = outputs[tensor.uid]

    return write


class ScriptedProvider(Provider):
    compiles = True
    poisoned = False

    @cached_property
    def runtime(self):
        return ScriptedRuntime()

    def build(self):
        return {"version": self.setup.options.get("build", "1")}

    def all_solvers(self):
        names = self.setup.options.get("solvers", "Slow,Fast").split(",")
        return [Solver(name, number, "Direct", f"{name.upper()}_ENGINE") for number, name in enumerate(names)]

    def is_applicable(self, problem, solver):
        return solver.name != "Inapplicable"

    def all_params(self, problem, solver):
        """The solver Bowl has a large space, with its best point at 13,4,7. Long's 60 are slow to load."""
        if solver.name == "Long":
            return list(map(str, range(60)))
        return (
            [",".join(map(str, p)) for p in product(range(16), range(8), range(12)) if sum(p) % 4 != 1]
            if solver.name == "Bowl"
            else [""]
        )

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

    def compile(self, problem, candidate, arch):
        if candidate.solver == "BadSource":
            raise CandidateError(Status.COMPILE_ERROR, "expected ';'")
        if candidate.solver == "CompilerKilledOnce" and first_time(self.setup.scratch / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        if candidate.solver == "DiskFullOnce" and first_time(self.setup.scratch / "full"):
            Path("/dev/full").write_bytes(b"code")
        return candidate.solver.encode()

    def prepare(self, problem, candidate, code):
        name = code.decode()
        times = {"Slow": 4.0, "Fast": 2.0, "ZeroTime": 0.0} | json.loads(self.setup.options.get("times", "{}"))
        launches = 0
        if name == "Bowl":
            times[name] = 1 + math.dist(list(map(int, candidate.params.split(","))), (13, 4, 7)) / 5
        if name == "Long":
            self._note("load", problem, candidate.params)
            time.sleep(0.3)
            times[name] = {"7": 1.02, "58": 1.0}.get(candidate.params, 1.5 + int(candidate.params) / 100)

        def bind(addresses, workspace):
            write, out = right_answer(self.runtime, problem, addresses), problem.outputs[0]

            def launch():
                nonlocal launches
                launches += 1
                if self.poisoned:
                    raise CandidateError(Status.CRASH, "illegal address")
                write()
                self._misbehave(name, launches, host_array(addresses[out.uid], out), addresses[out.uid] + out.nbytes)
                if name == "OverrunsWorkspace":
                    ctypes.memset(workspace, 0, 65)
                return times.get(name, 1.0)  # the faulty ones would win

            return launch

        sizes = {"OverrunsWorkspace": 64, "Greedy": 1 << 50, "Roomy": 1 << 20}
        return Kernel(bind, sizes.get(name, 0), "tf32" if name == "Tf32" else "")

    def _misbehave(self, name, launches, out, end):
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
        elif name == "Wrong" or (name == "SometimesWrong" and launches > 2):
            out *= 1.1
        elif name == "Overruns":
            ctypes.memset(end, 0, 1)


class ScriptedGpuProvider(ScriptedProvider):
    needs_gpu = True
