"""Checking and timing the configs of one captured call."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import triton
from triton.runtime.errors import OutOfResources

from tunery.formats.triton.calls import dtype_of
from tunery.providers import Candidate, CandidateError, Status, Trial, Verdict
from tunery.runtime import Launch
from tunery_kernels.triton.archive import Archive
from tunery_kernels.triton.buffers import Buffers
from tunery_kernels.triton.clocks import Clock
from tunery_kernels.triton.expecting import Expected, kernel_tolerance
from tunery_kernels.triton.launching import BoundCall
from tunery_kernels.triton.tuning_file import Extras

# How PyTorch and Triton begin the message of a failure that has cost the process its GPU context.
_DEVICE_ERRORS = ("CUDA error", "HIP error", "Triton Error")


@contextmanager
def _as_results() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from None
    except OutOfResources as error:
        raise CandidateError(Status.SKIPPED, str(error)) from None
    except RuntimeError as error:
        if str(error).startswith(_DEVICE_ERRORS):
            raise CandidateError(Status.CRASH, str(error).splitlines()[0]) from None
        raise


def _called_by_name(function: Any, arguments: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return function(**{name: value for name, value in arguments.items() if takes_all or name in parameters})


class TritonTrial(Trial):
    """Every launch begins on the same data, so `restore_value` needs nothing more."""

    @_as_results()
    def __init__(self, archive: Archive, extras: Extras, clock: Clock, seed: int) -> None:
        self._clock = clock
        self._extras = extras
        self._buffers = Buffers(archive, clock.device, seed)
        self._call = BoundCall(archive, list(self._buffers.tensors.values()))
        dtypes = {dtype_of(outline["dtype"]) for outline in archive.tensors}
        longest_axis = max(size for outline in archive.tensors for size in (1, *outline["shape"]))
        self._tolerance_for = partial(kernel_tolerance, dtypes, longest_axis=longest_axis)
        self._launches: dict[Candidate, Launch] = {}
        self._math: dict[Candidate, str] = {}
        self._expected_math = ""
        self._expected: dict[str, Expected] = {}
        self._written: list[str] = list(self._buffers.tensors)
        """The tensors that a right kernel writes. Until that is known, all."""
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=clock.device))
        if extras.reference:
            self._expect_reference(archive.name)

    def _expect_reference(self, kernel: str) -> None:
        buffers = self._buffers
        try:
            with torch.no_grad():
                outputs = _called_by_name(self._extras.reference, self._call.arguments)
        except Exception as error:
            raise CandidateError(Status.ERROR, f"the reference of {kernel} fails: {error!r}") from None
        given = {name: one for name, one in outputs.items() if one is not None} if isinstance(outputs, Mapping) else {}
        if not given or not outputs.keys() <= buffers.tensors.keys():
            names = ", ".join(buffers.tensors)
            raise CandidateError(Status.ERROR, f"the reference of {kernel} must return a dict with some of {names}")
        for name, output in given.items():
            values = torch.as_tensor(output)
            initial = buffers.initial(name)
            if values.numel() != initial.numel():
                shapes = f"{list(values.shape)} for {name}, which is {list(initial.shape)}"
                raise CandidateError(Status.ERROR, f"the reference of {kernel} gives {shapes}")
            if values.double().isnan().any():
                raise CandidateError(Status.SKIPPED, f"cannot be checked: the reference gives NaN in {name}")
            self._expected[name] = Expected(values.reshape(initial.shape), initial)
        self._written = list(outputs)
        buffers.restore_all()

    @_as_results()
    def load(self, candidate: Candidate, code: bytes) -> str:
        self._launches[candidate] = self._call.launcher(candidate.params)
        compiled = self._call.compile(candidate.params)
        if compiled is not None:
            compiled._init_handles()
        self._buffers.restore_all()  # the config's hook has run
        self._math[candidate] = code.decode()
        return self._math[candidate]

    @_as_results()
    def adopt(self, candidate: Candidate) -> None:
        buffers = self._buffers
        buffers.restore_all()
        with self._call.tuning_hooks(candidate.params):
            self._launches[candidate]()
            self._written = buffers.changed()
            self._expected = {name: Expected(buffers.tensors[name], buffers.initial(name)) for name in self._written}
        self._expected_math = self._math[candidate]

    def _judged(self, candidate: Candidate) -> Verdict:
        """By the output that is furthest beyond its tolerance."""
        if not self._expected:
            return Verdict(0.0, 0.0, "it changes nothing")
        of_kernel = max(map(self._tolerance_for, (self._math[candidate], self._expected_math)))
        verdicts = []
        for name, expected in self._expected.items():
            error = expected.error(self._buffers.tensors[name])
            tolerance = expected.tolerance(of_kernel) if self._extras.tolerance is None else self._extras.tolerance
            other = "the reference" if self._extras.reference else "what most configs give"
            fault = f"its {name} differs from {other} by {error:.3g}, and the tolerance is {tolerance:.3g}"
            verdicts.append(Verdict(error, tolerance, fault if error > tolerance else ""))
        return max(verdicts, key=lambda verdict: verdict.error - verdict.tolerance)

    @_as_results()
    def check(self, candidate: Candidate) -> Verdict:
        buffers = self._buffers
        buffers.restore_all()
        with self._call.tuning_hooks(candidate.params):
            self._launches[candidate]()
            verdict = self._judged(candidate)
        buffers.restore(self._written)
        touched = buffers.touched()
        if touched is None:
            return verdict
        changed = buffers.changed()
        buffers.restore_all()
        if changed:
            other = "the reference does not give" if self._extras.reference else "most configs leave alone"
            fault = f"it wrote to {changed[0]}, which {other}"
            return verdict._replace(fault=fault)
        return verdict._replace(fault=f"it wrote outside {touched}", failed_check="bounds")

    @contextmanager
    def _readied(self, candidate: Candidate) -> Iterator[None]:
        self._buffers.restore(self._written)
        with self._call.tuning_hooks(candidate.params):
            yield

    @_as_results()
    def sample(self, candidate: Candidate, rough: bool) -> float:
        return self._clock.sample_ms(self._launches[candidate], partial(self._readied, candidate), rough)

    def close(self) -> None:
        """Other providers share the device, so PyTorch must not keep the memory."""
        del self._buffers, self._call, self._expected, self._launches
        torch.cuda.empty_cache()
