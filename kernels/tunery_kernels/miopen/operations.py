"""A problem on a MIOpen handle of its own. A handle keeps the first kernel that it builds for a solver."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_uint64, c_void_p

from tunery.ops.batchnorm import BACKWARD_EPSILON
from tunery.problems.batchnorm import BACKWARD, TRAINING, BatchNorm
from tunery.problems.conv import DGRAD, FPROP, ROLES, TF32, WGRAD, Conv
from tunery.problems.problem import Problem
from tunery.runtime import Launch
from tunery_kernels.gpu.driver import Driver
from tunery_kernels.miopen.library import Library, integers

MAX_SOLVERS = 512
# MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE, and its value miopenMathDefault.
_MATH_TYPE, _ALLOW_TF32 = 3, 0
# Each direction's name in the API, and the order in which its functions take x, w and y.
_DIRECTIONS = {FPROP: ("Forward", (1, 0, 2)), DGRAD: ("BackwardData", (2, 1, 0)), WGRAD: ("BackwardWeights", (2, 0, 1))}


class _Solution(ctypes.Structure):
    _fields_ = (("time_ms", c_float), ("workspace_bytes", c_size_t), ("id", c_uint64), ("algorithm", c_int))


class Convolution(ExitStack):
    def __init__(self, library: Library, driver: Driver, problem: Problem, conv: Conv) -> None:
        super().__init__()
        self._library, self._op, self._handle = library, conv.op, library.handle(self, driver.stream)
        operands = problem.operands(problem.nodes[0])
        self._tensors = [operands[role] for role in ROLES[conv.op]]
        self._descriptors = [
            library.tensor(self, tensor.dtype, tensor.dims, layout)
            for tensor, layout in zip(self._tensors, conv.layouts, strict=True)
        ]
        self._conv = library.make(self, "CreateConvolutionDescriptor", "DestroyConvolutionDescriptor")
        geometry = map(integers, (conv.pad, conv.stride, conv.dilation))
        library.call("InitConvolutionNdDescriptor", self._conv, len(conv.image), *geometry, 0)
        library.call("SetConvolutionGroupCount", self._conv, conv.groups)
        if conv.variant == TF32:
            library.call("SetConvolutionAttribute", self._conv, _MATH_TYPE, _ALLOW_TF32)

    def _call(self, verb: str, *arguments: object) -> None:
        direction, order = _DIRECTIONS[self._op]
        a, b, c = (self._descriptors[index] for index in order)
        self._library.call(f"Convolution{direction}{verb}", self._handle, a, b, self._conv, c, *arguments)

    def listed_solvers(self) -> list[int]:
        """The applicable solvers of the problem's find-db record, fastest first. Nothing is compiled."""
        found, count = (_Solution * MAX_SOLVERS)(), c_size_t()
        self._call("GetSolution", c_size_t(MAX_SOLVERS), byref(count), found)
        return [solution.id for solution in found[: count.value]]

    def workspace_bytes(self, solver: int) -> int:
        size = c_size_t()
        self._call("GetSolutionWorkspaceSize", c_uint64(solver), byref(size))
        return size.value

    def compile(self, solver: int) -> None:
        self._call("CompileSolution", c_uint64(solver))

    def find(self, *, tune: bool) -> int | None:
        """The solver that Find puts first."""
        library, direction = self._library, list(_DIRECTIONS).index(self._op)
        problem = library.make(self, "CreateConvProblem", "DestroyProblem", self._conv, direction)
        for argument, descriptor in enumerate(self._descriptors, 1):
            library.call("SetProblemTensorDescriptor", problem, argument, descriptor)
        options = library.make(self, "CreateFindOptions", "DestroyFindOptions")
        library.call("SetFindOptionTuning", options, int(tune))
        found, count = (c_void_p * MAX_SOLVERS)(), c_size_t()
        library.call("FindSolutions", self._handle, problem, options, found, byref(count), c_size_t(MAX_SOLVERS))
        solutions = list(map(c_void_p, found[: count.value]))
        for solution in solutions:
            self.callback(library.call, "DestroySolution", solution)
        return int(library.get(c_uint64, "GetSolutionSolverId", solutions[0])) if solutions else None

    def launcher(self, solver: int, addresses: Mapping[int, int], workspace: int, workspace_bytes: int) -> Launch:
        direction, order = _DIRECTIONS[self._op]
        a, b, c = ((self._descriptors[i], c_void_p(addresses[self._tensors[i].uid])) for i in order)
        space = c_void_p(workspace if workspace_bytes else None), c_size_t(workspace_bytes)
        arguments = (self._handle, *a, *b, self._conv, *c, *space, c_uint64(solver))
        return lambda: self._library.call(f"Convolution{direction}Immediate", *arguments)


class Normalization(ExitStack):
    """MIOpen picks the batch norm solver itself, and builds it at the first launch."""

    def __init__(self, library: Library, driver: Driver, problem: Problem, norm: BatchNorm) -> None:
        super().__init__()
        self._library, self._driver, self._norm = library, driver, norm
        self._handle, self._operands = library.handle(self, driver.stream), problem.operands(problem.nodes[0])
        self._data = library.tensor(self, norm.dtype, norm.dims, norm.layout)
        self._statistics = library.tensor(self, "fp32", self._operands["scale"].dims, norm.layout)

    def launch_on_scratch(self) -> None:
        with ExitStack() as buffers:
            addresses = {}
            for tensor in self._operands.values():
                addresses[tensor.uid] = self._driver.allocate(tensor.nbytes)
                buffers.callback(self._driver.free, addresses[tensor.uid])
                self._driver.fill(addresses[tensor.uid], tensor.nbytes, 0)
            self.launcher(addresses)()
            self._driver.synchronize()

    def launcher(self, addresses: Mapping[int, int]) -> Launch:
        operands, op = self._operands, self._norm.op
        at = {role: addresses.get(tensor.uid, 0) for role, tensor in operands.items()}

        def pointers(*roles: str) -> list[c_void_p]:
            return [c_void_p(at.get(role)) for role in roles]

        def data(*roles: str) -> list[c_void_p]:
            return [part for pointer in pointers(*roles) for part in (self._data, pointer)]

        def scalar(role: str, absent: float) -> c_double:
            return c_double((operands[role].value or 0.0) if role in operands else absent)

        start = [
            self._handle,
            int(self._norm.spatial),
            *[byref(c_float(1)), byref(c_float(0))] * (1 + (op == BACKWARD)),
        ]
        epsilon, saved = scalar("epsilon", BACKWARD_EPSILON), pointers("mean", "inv_variance")
        rest: list[object]
        if op == BACKWARD:
            name, rest = "Backward", [*data("x", "dy", "dx"), self._statistics, *pointers("scale", "dscale", "dbias")]
            rest += [epsilon, *saved]
        else:
            name, rest = "ForwardInference", [*data("x", "y"), self._statistics, *pointers("scale", "bias")]
            if op == TRAINING:
                name, running = "ForwardTraining", pointers("next_running_mean", "next_running_variance")
                rest += [scalar("momentum", 0), *running, epsilon, *saved]
            else:
                rest += [*pointers("mean", "variance"), epsilon]

        def launch() -> None:
            for kind in ("mean", "variance") if self._norm.running else ():  # MIOpen updates them in place
                self._driver.copy(at[f"next_running_{kind}"], at[f"prev_running_{kind}"], operands["scale"].nbytes)
            self._library.call(f"BatchNormalization{name}", *start, *rest)

        return launch
