"""Convolutions and batch norms in MIOpen's terms.

Each gets a MIOpen handle of its own. A handle keeps the first kernel that it builds for a solver, so on a shared one
a second set of parameters would run the kernel of the first.
"""

import ctypes
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from tunery.ops.batchnorm import BACKWARD_EPSILON
from tunery.problems.batchnorm import BACKWARD, TRAINING, BatchNorm
from tunery.problems.conv import DGRAD, FPROP, ROLES, TF32, WGRAD, Conv
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.runtime import Launch
from tunery_kernels.gpu.driver import Driver
from tunery_kernels.miopen.library import Library, integers

MAX_SOLVERS = 512
"""More than any MIOpen has, and above every solver's id."""

_CROSS_CORRELATION = 0  # miopenConvolution
_MATH_TYPE = 3  # MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE
_ALLOW_TF32 = 0  # miopenMathDefault
_TENSOR_ARGUMENTS = {"x": 1, "w": 2, "y": 3}  # miopenTensorArgumentId_t


class _Direction(NamedTuple):
    name: str
    """As in the names of the functions."""
    number: int
    """miopenProblemDirection_t"""
    argument_order: tuple[str, str, str]
    """The order in which its functions take the tensors: the two that are read, and the one that is written."""


_DIRECTIONS = {
    FPROP: _Direction("Forward", 0, ("w", "x", "y")),
    DGRAD: _Direction("BackwardData", 1, ("y", "w", "x")),
    WGRAD: _Direction("BackwardWeights", 2, ("y", "x", "w")),
}


class _Solution(ctypes.Structure):
    """miopenConvSolution_t"""

    _fields_ = (("time_ms", c_float), ("workspace_bytes", c_size_t), ("id", c_uint64), ("algorithm", c_int))


def launch_on_zeros(
    driver: Driver, tensors: Iterable[Tensor], bind: Callable[[Mapping[int, int], int], Launch], workspace_bytes: int
) -> None:
    """Launch once on temporary buffers. `bind` is as `Kernel.bind`."""
    with ExitStack() as buffers:

        def zeros(nbytes: int) -> int:
            address = driver.allocate(nbytes)
            buffers.callback(driver.free, address)
            driver.fill(address, nbytes, 0)
            return address

        addresses = {tensor.uid: zeros(tensor.nbytes) for tensor in tensors}
        launch = bind(addresses, zeros(workspace_bytes) if workspace_bytes else 0)
        launch()
        driver.synchronize()


class Convolution(ExitStack):
    """A convolution's handle and descriptors, which are destroyed when it is closed. Solvers are given by their ids."""

    def __init__(self, library: Library, driver: Driver, problem: Problem, conv: Conv) -> None:
        super().__init__()
        self._library = library
        self._direction = _DIRECTIONS[conv.op]
        self._handle = library.handle(self, driver.stream)
        # Both by x, w and y, which also stand for dx, dw and dy.
        self._uids: dict[str, int] = {}
        self._descriptors: dict[str, c_void_p] = {}
        operands = problem.operands(problem.nodes[0])
        for name, role, layout in zip(("x", "w", "y"), ROLES[conv.op], conv.layouts, strict=True):
            tensor = operands[role]
            self._uids[name] = tensor.uid
            self._descriptors[name] = library.tensor(self, tensor.dtype, tensor.dims, layout)
        self._conv = library.make(self, "CreateConvolutionDescriptor", "DestroyConvolutionDescriptor")
        library.call(
            "InitConvolutionNdDescriptor",
            self._conv,
            len(conv.image),
            integers(conv.pad),
            integers(conv.stride),
            integers(conv.dilation),
            _CROSS_CORRELATION,
        )
        library.call("SetConvolutionGroupCount", self._conv, conv.groups)
        if conv.variant == TF32:
            library.call("SetConvolutionAttribute", self._conv, _MATH_TYPE, _ALLOW_TF32)

    def _call(self, verb: str, *arguments: object) -> None:
        """Call a function of immediate mode, such as miopenConvolutionForwardGetSolution."""
        first, second, output = (self._descriptors[name] for name in self._direction.argument_order)
        function = f"Convolution{self._direction.name}{verb}"
        self._library.call(function, self._handle, first, second, self._conv, output, *arguments)

    def listed_solvers(self) -> list[int]:
        """The applicable solvers of the problem's find-db record, fastest first. Nothing is compiled."""
        solutions = (_Solution * MAX_SOLVERS)()
        count = c_size_t()
        self._call("GetSolution", c_size_t(MAX_SOLVERS), byref(count), solutions)
        return [solution.id for solution in solutions[: count.value]]

    def workspace_bytes(self, solver: int) -> int:
        size = c_size_t()
        self._call("GetSolutionWorkspaceSize", c_uint64(solver), byref(size))
        return size.value

    def compile(self, solver: int) -> None:
        """Build the solver's kernels, with the parameters that the perf-db has at this moment."""
        self._call("CompileSolution", c_uint64(solver))

    def find(self, *, tune: bool) -> int | None:
        """Run MIOpen's Find, and return the solver that it puts first. With `tune`, it also searches parameters."""
        library = self._library
        problem = library.make(self, "CreateConvProblem", "DestroyProblem", self._conv, self._direction.number)
        for name, descriptor in self._descriptors.items():
            library.call("SetProblemTensorDescriptor", problem, _TENSOR_ARGUMENTS[name], descriptor)
        options = library.make(self, "CreateFindOptions", "DestroyFindOptions")
        library.call("SetFindOptionTuning", options, int(tune))
        found = (c_void_p * MAX_SOLVERS)()
        count = c_size_t()
        library.call("FindSolutions", self._handle, problem, options, found, byref(count), c_size_t(MAX_SOLVERS))
        solutions = [c_void_p(address) for address in found[: count.value]]
        for solution in solutions:
            self.callback(library.call, "DestroySolution", solution)
        if not solutions:
            return None
        return library.get(c_uint64, "GetSolutionSolverId", solutions[0])

    def launcher(self, solver: int, addresses: Mapping[int, int], workspace: int, workspace_bytes: int) -> Launch:
        """What runs the solver once, on the tensors whose addresses are given by uid."""

        def tensor(name: str) -> tuple[c_void_p, c_void_p]:
            return self._descriptors[name], c_void_p(addresses[self._uids[name]])

        first, second, output = self._direction.argument_order
        arguments = (
            self._handle,
            *tensor(first),
            *tensor(second),
            self._conv,
            *tensor(output),
            c_void_p(workspace if workspace_bytes else None),
            c_size_t(workspace_bytes),
            c_uint64(solver),
        )
        function = f"Convolution{self._direction.name}Immediate"
        return lambda: self._library.call(function, *arguments)


def _overwriting() -> tuple[object, object]:
    """The factors alpha = 1 and beta = 0, with which a result replaces what its tensor held."""
    return byref(c_float(1)), byref(c_float(0))


def _pointers(addresses_by_role: Mapping[str, int], *roles: str) -> list[c_void_p]:
    """A role that the problem lacks gets a null pointer."""
    return [c_void_p(addresses_by_role.get(role)) for role in roles]


class Normalization(ExitStack):
    """A batch norm's handle and descriptors, which are destroyed when it is closed.

    MIOpen picks the solver itself, and builds it at the first launch.
    """

    def __init__(self, library: Library, driver: Driver, problem: Problem, norm: BatchNorm) -> None:
        super().__init__()
        self._library = library
        self._driver = driver
        self._norm = norm
        self._handle = library.handle(self, driver.stream)
        self._operands = problem.operands(problem.nodes[0])
        self._data_descriptor = library.tensor(self, norm.dtype, norm.dims, norm.layout)
        self._statistics_descriptor = library.tensor(self, "fp32", self._operands["scale"].dims, norm.layout)

    def launch_on_scratch(self) -> None:
        """Launch once on temporary buffers of zeros, which makes MIOpen pick its solver, build it and log it."""
        launch_on_zeros(self._driver, self._operands.values(), lambda addresses, _: self.launcher(addresses), 0)

    def launcher(self, addresses: Mapping[int, int]) -> Launch:
        """What runs the batch norm once, on the tensors whose addresses are given by uid."""
        by_role = {role: addresses.get(tensor.uid, 0) for role, tensor in self._operands.items()}
        if self._norm.op == BACKWARD:
            function = "BatchNormalizationBackward"
            arguments = self._backward_arguments(by_role)
        elif self._norm.op == TRAINING:
            function = "BatchNormalizationForwardTraining"
            arguments = self._training_arguments(by_role)
        else:
            function = "BatchNormalizationForwardInference"
            arguments = self._inference_arguments(by_role)
        mode = int(self._norm.spatial)  # miopenBatchNormMode_t
        statistics_bytes = self._operands["scale"].nbytes

        def launch() -> None:
            if self._norm.running:  # MIOpen updates these in place, where the problem has separate outputs
                self._driver.copy(by_role["next_running_mean"], by_role["prev_running_mean"], statistics_bytes)
                self._driver.copy(by_role["next_running_variance"], by_role["prev_running_variance"], statistics_bytes)
            self._library.call(function, self._handle, mode, *arguments)

        return launch

    def _with_descriptors(self, by_role: Mapping[str, int], *roles: str) -> list[c_void_p]:
        """A descriptor and a pointer for each of these tensors, which all have the shape of x."""
        arguments = []
        for pointer in _pointers(by_role, *roles):
            arguments += [self._data_descriptor, pointer]
        return arguments

    def _scalar(self, role: str, *, absent: float) -> c_double:
        if role not in self._operands:
            return c_double(absent)
        return c_double(self._operands[role].value or 0.0)

    def _inference_arguments(self, by_role: Mapping[str, int]) -> list[object]:
        return [
            *_overwriting(),
            *self._with_descriptors(by_role, "x", "y"),
            self._statistics_descriptor,
            *_pointers(by_role, "scale", "bias", "mean", "variance"),
            self._scalar("epsilon", absent=BACKWARD_EPSILON),
        ]

    def _training_arguments(self, by_role: Mapping[str, int]) -> list[object]:
        return [
            *_overwriting(),
            *self._with_descriptors(by_role, "x", "y"),
            self._statistics_descriptor,
            *_pointers(by_role, "scale", "bias"),
            self._scalar("momentum", absent=0),
            *_pointers(by_role, "next_running_mean", "next_running_variance"),
            self._scalar("epsilon", absent=BACKWARD_EPSILON),
            *_pointers(by_role, "mean", "inv_variance"),
        ]

    def _backward_arguments(self, by_role: Mapping[str, int]) -> list[object]:
        return [
            *_overwriting(),  # for dx
            *_overwriting(),  # for dscale and dbias
            *self._with_descriptors(by_role, "x", "dy", "dx"),
            self._statistics_descriptor,
            *_pointers(by_role, "scale", "dscale", "dbias"),
            self._scalar("epsilon", absent=BACKWARD_EPSILON),
            *_pointers(by_role, "mean", "inv_variance"),
        ]
