"""Using a release from Python: the ranked plan for a problem, and running it."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tunery.errors import InputError
from tunery.formats.miopen.keys import find_key
from tunery.inputs.reading import parse_problem
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Provider, Setup, provider_class
from tunery.release.layout import read_manifest, release_folder
from tunery.release.plans import PLANS_NAME
from tunery.runtime import Array, numpy_type, strided
from tunery.support.files import StrPath


@dataclass(frozen=True)
class Ranked:
    rank: int
    engine: str
    solver: str
    params: str | None
    time_ms: float
    workspace_bytes: int
    source: str
    checked: bool
    is_default: bool


class LoadedPlan:
    """A plan's winner, compiled and loaded in this process."""

    def __init__(self, problem: Problem, provider: Provider, kernel: Kernel, workspace: int) -> None:
        self._problem, self._runtime, self._kernel, self._workspace = (problem, provider.runtime, kernel, workspace)
        self.inputs = [tensor for tensor in problem.inputs if tensor.value is None]
        self.outputs = problem.outputs

    @staticmethod
    def _match(tensors: Sequence[Tensor], given: Mapping[str, Any]) -> dict[int, Any]:
        names = [tensor.name or f"t{tensor.uid}" for tensor in tensors]
        if sorted(names) != sorted(given):
            raise InputError(f"expected the tensors {', '.join(names)}, got {', '.join(given) or 'none'}")
        return {tensor.uid: given[name] for tensor, name in zip(tensors, names, strict=True)}

    def launch(self, **addresses: int) -> None:
        """Start the kernel on device memory: the address of each input and output, by the tensor's name."""
        self._kernel.bind(self._match(self.inputs + self.outputs, addresses), self._workspace)()

    def synchronize(self) -> None:
        self._runtime.synchronize()

    def run(self, **arrays: Array) -> Array | tuple[Array, ...]:
        """Run on NumPy arrays, by the tensors' names. They have the tensors' dims, in any layout."""
        given, runtime = self._match(self.inputs, arrays), self._runtime
        with ExitStack() as stack:
            addresses = {}
            for tensor in self.inputs + self.outputs:
                addresses[tensor.uid] = runtime.allocate(tensor.nbytes)
                stack.callback(runtime.free, addresses[tensor.uid])
            for tensor in self.inputs:
                if np.shape(given[tensor.uid]) != tensor.dims:
                    raise InputError(
                        f"{tensor.name} must have the shape {tensor.dims}, got {np.shape(given[tensor.uid])}"
                    )
                storage = np.zeros(tensor.span, numpy_type(tensor.dtype))
                strided(storage, tensor)[...] = given[tensor.uid]
                runtime.upload(addresses[tensor.uid], storage)
            self._kernel.bind(addresses, self._workspace)()
            results = tuple(
                strided(runtime.download(addresses[t.uid], t.nbytes).view(numpy_type(t.dtype)).copy(), t)
                for t in self.outputs
            )
        return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Plan(Sequence[Ranked]):
    """The published candidates for one problem, the winner first."""

    problem: Problem
    device: str
    provider: str
    candidates: Sequence[Ranked]

    @overload
    def __getitem__(self, index: int) -> Ranked: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Ranked]: ...
    def __getitem__(self, index: int | slice) -> Ranked | Sequence[Ranked]:
        return self.candidates[index]

    def __len__(self) -> int:
        return len(self.candidates)

    @contextmanager
    def load(self, options: Mapping[str, str] | None = None) -> Iterator[LoadedPlan]:
        """Compile the winner once, to run it many times. `options` are the provider's."""
        if not self.candidates:
            raise InputError(f"the release has no plan for problem {self.problem.id}")
        candidate = Candidate(self[0].engine, self[0].solver, self[0].params or "")
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tunery-")))
            provider = provider_class(self.provider)(Setup(scratch, options or {}))
            runtime = provider.runtime
            kernel = provider.prepare(
                self.problem, candidate, provider.compile(self.problem, candidate, runtime.device.arch)
            )
            stack.callback(kernel.close)
            workspace = runtime.allocate(max(1, kernel.workspace_bytes))
            stack.callback(runtime.free, workspace)
            stack.callback(runtime.synchronize)
            yield LoadedPlan(self.problem, provider, kernel, workspace)

    def run(self, **arrays: Array) -> Array | tuple[Array, ...]:
        """Load the winner and run it once on NumPy arrays, such as `run(x=image, w=filter)`."""
        with self.load() as loaded:
            return loaded.run(**arrays)


class Release:
    def __init__(self, path: StrPath) -> None:
        self.path = release_folder(path)
        self.manifest = read_manifest(self.path)

    def select(
        self,
        problem: Problem | str,
        *,
        device: str | None = None,
        provider: str | None = None,
        max_workspace_bytes: int | None = None,
    ) -> Plan:
        """The plan for a problem, a driver command or a find key. It is empty if the release lacks the problem."""
        problem = parse_problem(problem) if isinstance(problem, str) else problem
        held = [(folder["device"], folder["provider"]) for folder in self.manifest["folders"]]
        wanted = [own for own in held if device in (None, own[0]) and provider in (None, own[1])]
        plans = [Plan(problem, *own, self._candidates(problem, *own, max_workspace_bytes)) for own in wanted]
        found = [plan for plan in plans if plan] or plans[:1]
        if len(found) != 1:
            choices = ", ".join(f"device={d!r} provider={p!r}" for d, p in wanted or held)
            raise InputError(f"choose one of the release's folders: {choices}")
        return found[0]

    def _candidates(self, problem: Problem, device: str, provider: str, limit: int | None) -> list[Ranked]:
        filters = [("provider", "==", provider), ("problem_id", "==", problem.id)]
        # With a file of Python's, Arrow's threads need the GIL to let go of it, and abort a process that is exiting.
        with pa.OSFile(str(self.path / device / PLANS_NAME)) as file:
            rows = pq.read_table(file, filters=filters).to_pylist()
        keys = [row["find_key"] for row in rows]
        key = find_key(problem) if find_key(problem) in keys else next(iter(keys), None)
        rows = [row for row in rows if row["find_key"] == key and (limit is None or row["workspace_bytes"] <= limit)]
        return [Ranked(*(row[field.name] for field in fields(Ranked))) for row in rows]


def open_release(path: StrPath) -> Release:
    """A release, or the current one of a folder of releases."""
    return Release(path)
