"""A provider whose solvers misbehave as their names say, on a clock that is made up.

Options: `solvers` lists them; `build` is its version; `sleep_s` slows each problem; `times` is JSON, by solver.
"""

import ctypes
import json
import math
import os
import time
from dataclasses import replace
from functools import cached_property
from itertools import product

from tunery.measure.case import reference_outputs
from tunery.providers import CandidateError, Kernel, Provider, Solver, Status
from tunery.runtime import HostRuntime, host_array, numpy_type


class ScriptedRuntime(HostRuntime):
    """A launch returns its own time."""

    timing = "scripted"
    min_sample_ms = 1e-9

    def __init__(self):
        super().__init__()
        name = os.environ.get("SCRIPTED_DEVICE", "scripted")
        self.device = replace(self.device, name=name, product=name, db_name=f"{name}_1")

    def time_ms(self, launch, repeats):
        return launch()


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
        """The solver Bowl has a large space, with its best point at 13,4,7."""
        return (
            [",".join(map(str, p)) for p in product(range(16), range(8), range(12)) if sum(p) % 4 != 1]
            if solver.name == "Bowl"
            else [""]
        )

    def default_params(self, problem, solver):
        return self.all_params(problem, solver)[0]

    def default(self, problem):
        time.sleep(float(self.setup.options.get("sleep_s", 0)))
        return super().default(problem)

    def compile(self, problem, candidate, arch):
        if candidate.solver == "BadSource":
            raise CandidateError(Status.COMPILE_ERROR, "expected ';'")
        return candidate.solver.encode()

    def prepare(self, problem, candidate, code):
        name = code.decode()
        times = {"Slow": 4.0, "Fast": 2.0, "ZeroTime": 0.0} | json.loads(self.setup.options.get("times", "{}"))
        launches = 0
        if name == "Bowl":
            times[name] = 1 + math.dist(list(map(int, candidate.params.split(","))), (13, 4, 7)) / 5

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
