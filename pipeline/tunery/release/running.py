"""Running a published candidate in this process."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from tunery.errors import InputError
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Provider, Setup, provider_class
from tunery.runtime import Array, numpy_type, strided

Value = TypeVar("Value")


def _by_uid(tensors: Sequence[Tensor], given: Mapping[str, Value]) -> dict[int, Value]:
    """What the caller gave by the tensors' names. A tensor without a name is called `t` and its uid."""
    names = {tensor.uid: tensor.name or f"t{tensor.uid}" for tensor in tensors}
    if sorted(names.values()) != sorted(given):
        raise InputError(f"expected the tensors {', '.join(names.values())}, got {', '.join(given) or 'none'}")
    return {uid: given[name] for uid, name in names.items()}


class LoadedPlan:
    """A plan's winner, compiled and loaded in this process. `inputs` and `outputs` are the tensors that it takes."""

    def __init__(self, problem: Problem, provider: Provider, kernel: Kernel, workspace: int) -> None:
        self._runtime = provider.runtime
        self._kernel = kernel
        self._workspace = workspace
        self.inputs = [tensor for tensor in problem.inputs if tensor.value is None]
        self.outputs = problem.outputs

    def launch(self, **addresses: int) -> None:
        """Start the kernel on device memory. Give the address of each input and output, by the tensor's name."""
        self._launch(_by_uid(self.inputs + self.outputs, addresses))

    def _launch(self, addresses: Mapping[int, int]) -> None:
        launch = self._kernel.bind(addresses, self._workspace)
        launch()

    def synchronize(self) -> None:
        """Wait for earlier launches."""
        self._runtime.synchronize()

    def _upload(self, address: int, tensor: Tensor, values: Array) -> None:
        if np.shape(values) != tensor.dims:
            raise InputError(f"{tensor.name} must have the shape {tensor.dims}, got {np.shape(values)}")
        storage = np.zeros(tensor.span, numpy_type(tensor.dtype))
        strided(storage, tensor)[...] = values
        self._runtime.upload(address, storage)

    def _download(self, address: int, tensor: Tensor) -> Array:
        storage = self._runtime.download(address, tensor.nbytes).view(numpy_type(tensor.dtype))
        return strided(storage.copy(), tensor)

    def run(self, **arrays: Array) -> Array | tuple[Array, ...]:
        """Run on NumPy arrays, by the tensors' names. Returns the output, or a tuple if there are several.

        The arrays have their tensors' dims, in any layout.
        """
        given = _by_uid(self.inputs, arrays)
        with ExitStack() as stack:
            addresses = {}
            for tensor in self.inputs + self.outputs:
                addresses[tensor.uid] = self._runtime.allocate(tensor.nbytes)
                stack.callback(self._runtime.free, addresses[tensor.uid])
            for tensor in self.inputs:
                self._upload(addresses[tensor.uid], tensor, given[tensor.uid])
            self._launch(addresses)
            results = tuple(self._download(addresses[tensor.uid], tensor) for tensor in self.outputs)
        return results[0] if len(results) == 1 else results


@contextmanager
def loaded(
    problem: Problem, provider_name: str, candidate: Candidate, options: Mapping[str, str]
) -> Iterator[LoadedPlan]:
    """Compile and load a candidate. It is unloaded when the block ends."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tunery-")))
        provider = provider_class(provider_name)(Setup(scratch, options))
        runtime = provider.runtime
        code = provider.compile(problem, candidate, runtime.device.arch)
        kernel = provider.prepare(problem, candidate, code)
        stack.callback(kernel.close)
        workspace = runtime.allocate(max(1, kernel.workspace_bytes))
        stack.callback(runtime.free, workspace)
        stack.callback(runtime.synchronize)
        yield LoadedPlan(problem, provider, kernel, workspace)
