"""A provider whose kernels are wrong in realistic ways, beside right ones that are unusual. Its clock is made up.

Every wrong solver is faster than every right one, so it is published unless the check finds it out.
"""

import ctypes
import random
from functools import cached_property

import numpy as np
import numpy_kernels
from numpy_kernels import WINOGRAD_2, WINOGRAD_4, rounded, to_tf32
from scripted_provider import ScriptedRuntime

from tunery.measure.problem_data import summed_terms
from tunery.providers import Kernel, Provider, Solver
from tunery.runtime import Runtime, host_array

RIGHT = ("Plain", "SplitSums", "RoundedSums", "Truncates", "Winograd2", "Winograd4", "RoundedWinograd", "Fft", "Tf32")
# Each with the checks that may find it.
WRONG = {
    "Scaled": ("random", "bias"),
    "Offset": ("random", "bias", "small", "spikes", "peaks"),
    "MissesLastTerm": ("random", "integers", "spikes", "peaks"),
    "MissesMiddleTerm": ("random", "integers", "spikes", "peaks"),
    "WrongEdge": ("random", "integers", "spikes", "peaks"),
    "SaturatesOutput": ("random", "large"),
    "SaturatesInput": ("large", "spikes"),
    "NoMaximum": ("peaks",),
    "NoEpsilon": ("flat",),
    "KeepsWeights": ("state",),
    "KeepsResult": ("state",),
    "SkipsFinishedOutput": ("state",),
    "CountsInWorkspace": ("workspace",),
    "WritesInput": ("inputs",),
    "WritesBeyondInput": ("inputs",),
    "WrongLater": ("random", "repeats"),
    "WrongOneInTen": None,
}
_ONLY_FOR = {
    **dict.fromkeys(("Winograd2", "Winograd4", "RoundedWinograd", "Fft"), ("conv_fprop",)),
    "NoMaximum": ("sdpa_fwd",),
    "NoEpsilon": ("layernorm", "rmsnorm"),
}
_WEIGHT_ROLES = ("w", "b", "dy", "v", "scale")
_PRODUCTS = ("conv_fprop", "conv_wgrad", "matmul")
_WORKSPACE_BYTES = 64


class _Launch:
    """One solver's kernel, bound to its buffers."""

    def __init__(self, name, problem, addresses, workspace):
        self.name = name
        self.problem = problem
        (node,) = problem.nodes
        self.tensors = {role: problem.tensors[uid] for role, uid in node.inputs.items()}
        self.addresses = addresses
        self.out = host_array(addresses[problem.outputs[0].uid], problem.outputs[0])
        self.counter = ctypes.c_uint32.from_address(workspace) if name == "CountsInWorkspace" else None
        self.weight_role = next(role for role in _WEIGHT_ROLES if role in self.tensors)
        self.first_role = next(role for role in self.tensors if role != self.weight_role)
        self.launches = 0
        self.kept = None
        self.chance = random.Random(problem.id)
        self.results_by_inputs = {}

    def _read(self, tensor):
        if tensor.value is not None:
            return np.float32(tensor.value)
        return host_array(self.addresses[tensor.uid], tensor).astype(np.float32)

    def _inputs(self):
        inputs = {role: self._read(tensor) for role, tensor in self.tensors.items()}
        if self.name == "KeepsWeights":
            if self.kept is None:
                self.kept = inputs[self.weight_role]
            inputs[self.weight_role] = self.kept
        elif self.name == "SaturatesInput":
            inputs[self.weight_role] = inputs[self.weight_role].clip(-16, 16)
        elif self.name == "NoEpsilon":
            inputs["epsilon"] = 0
        elif self.name == "Tf32":
            inputs = {role: to_tf32(array) if np.ndim(array) else array for role, array in inputs.items()}
        return inputs

    def _settings(self):
        node = self.problem.nodes[0]
        terms = self.tensors["k"].dims[2] if node.op == "sdpa_fwd" else summed_terms(self.problem)
        splits = 128 if node.op in _PRODUCTS else 4
        return {
            "SplitSums": {"splits": 7},
            "RoundedSums": {"splits": splits, "split_type": self.out.dtype},
            "MissesLastTerm": {"missing": terms - 1},
            "MissesMiddleTerm": {"missing": terms // 2},
            "NoMaximum": {"subtracts_maximum": False},
        }.get(self.name, {})

    def _solve(self, inputs):
        match self.name:
            case "Winograd2":
                return numpy_kernels.winograd(self.problem, matrices=WINOGRAD_2, **inputs)
            case "Winograd4":
                return numpy_kernels.winograd(self.problem, matrices=WINOGRAD_4, **inputs)
            case "RoundedWinograd":
                return numpy_kernels.winograd(self.problem, matrices=WINOGRAD_2, between=self.out.dtype, **inputs)
            case "Fft":
                return numpy_kernels.fft(self.problem, **inputs)
        kernel = getattr(numpy_kernels, self.problem.op)
        return kernel(self.problem, **inputs, **self._settings())

    def _result(self):
        """Each set of values is computed once, which makes the many repeats cheap."""
        inputs = self._inputs()
        key = b"".join(np.asarray(array).tobytes() for array in inputs.values())
        if key not in self.results_by_inputs:
            self.results_by_inputs[key] = np.ascontiguousarray(self._solve(inputs), dtype=np.float32)
        return self.results_by_inputs[key].copy()

    def _spoilt(self, result):
        is_unlucky = self.name == "WrongOneInTen" and self.chance.random() < 0.1
        if self.name == "Scaled" or is_unlucky or (self.name == "WrongLater" and self.launches > 100):
            result *= 1.025
        elif self.name == "Offset":
            result += 0.005
        elif self.name == "WrongEdge":
            result.flat[-1] *= 1.03
        elif self.name == "SaturatesOutput":
            result = result.clip(-48, 48)
        elif self.name == "KeepsResult":
            if self.kept is None:
                self.kept = result
            result = self.kept
        elif self.name == "CountsInWorkspace":
            # It takes the poison for its sign to start, and any other number for the work that is done.
            if self.counter.value != 0xFFFFFFFF:
                result.flat[: result.size // 4] = 0
        elif self.name == "Truncates" and self.out.dtype.itemsize == 2:
            nearest = rounded(result, self.out.dtype)
            towards_zero = np.nextafter(nearest.astype(self.out.dtype), self.out.dtype.type(0)).astype(np.float32)
            result = np.where(np.abs(nearest) > np.abs(result), towards_zero, nearest)
        return result

    def _trespass(self):
        tensor = self.tensors[self.first_role]
        address = self.addresses[tensor.uid]
        if self.name == "WritesInput":
            ctypes.c_uint8.from_address(address).value ^= 1  # the lowest bit, which no output shows
        elif self.name == "WritesBeyondInput":
            ctypes.memset(address + tensor.nbytes, 0, 2)

    def __call__(self):
        self.launches += 1
        looks_finished = self.name == "SkipsFinishedOutput" and np.isfinite(self.out.astype(np.float32)).all()
        if not looks_finished:
            with np.errstate(all="ignore"):
                self.out[...] = self._spoilt(self._result()).reshape(self.out.shape)
        self._trespass()
        return 1.0 + list(WRONG).index(self.name) / 100 if self.name in WRONG else 4.0 - RIGHT.index(self.name) / 10


class FlawedProvider(Provider):
    """Its option `solvers` names some of them, with commas between. The first is the default."""

    @cached_property
    def runtime(self):
        runtime = ScriptedRuntime()
        runtime.usual_repeating_s = Runtime.usual_repeating_s  # which the scripted one cuts short
        return runtime

    def build(self):
        return {"version": "1"}

    def all_solvers(self):
        names = self.setup.options["solvers"].split(",") if "solvers" in self.setup.options else [*RIGHT, *WRONG]
        return [Solver(name, number, "Direct", "FLAWED_ENGINE") for number, name in enumerate(names)]

    def is_applicable(self, problem, solver):
        if solver.name == "Tf32" and problem.outputs[0].dtype != "fp32":
            return False
        return problem.op in _ONLY_FOR.get(solver.name, [problem.op])

    def prepare(self, problem, candidate, code):
        def bind(addresses, workspace):
            return _Launch(candidate.solver, problem, addresses, workspace)

        # Every kernel has the same workspace, so that none is bound again and forgets its state.
        return Kernel(bind, workspace_bytes=_WORKSPACE_BYTES, math="tf32" if candidate.solver == "Tf32" else "")
