"""The quick check, which every candidate gets, and the thorough one, for those that may be published."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tunery.measure.checking.input_sets import INTEGERS
from tunery.measure.checking.integers import IntegerCheck
from tunery.measure.checking.limits import Limits
from tunery.measure.checking.signed_errors import MIN_ELEMENTS, SignedErrors, sample_windows
from tunery.measure.checking.sums import sums_of
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.hopeless import Cutoff, FirstLaunch
from tunery.measure.problem_data import InputSet
from tunery.problems.dtypes import SIXTEEN_BIT_FLOATS
from tunery.problems.graph import Tensor
from tunery.providers import Candidate, CandidateError
from tunery.providers.trials import REFERENCE
from tunery.runtime import Runtime

# A kernel that is wrong one time in ten survives this many launches about once in a million times.
REPEATS = 128
# After `Runtime.usual_repeating_s` these are enough. With the other steps' launches, it survives once in 1,000.
_ENOUGH_REPEATS = 60
# After `Runtime.max_repeating_s` these are.
_MIN_REPEATS = 10
# One rounding errs by less than one unit, so a kernel whose worst error is below this does not round on the way.
_FEW_UNITS = 1.25
# Rounding towards zero doubles the error of one rounding. More than that comes of rounding on the way.
_MANY_ROUNDINGS = 3
# A kernel with one rounding on the way, as attention has, still keeps the limit for nearly exact results.
_USUAL_ROUNDINGS = 1.5
# One that rounds more often gets up to this many times that limit. No more, since a mistake too looks like rounding.
_MAX_LEEWAY = 2.0
# On the same values, a right kernel's error varies only with the order of its sums. It stays within these multiples of
# its first error, of the deviation of that, and of the rounding unit.
_REPEATED_ERRORS = 3
_REPEATED_DEVIATIONS = 8
_REPEATED_UNITS = 3
# Besides poison, a workspace is filled with zeros, and with bytes that are ordinary numbers in every type.
_WORKSPACE_BYTES = (0x00, 0x3C)


@dataclass(frozen=True, slots=True)
class Check:
    """What checking a kernel showed."""

    workspace_bytes: int
    math: str
    """As `Kernel.math`, or else the 16-bit type to which it was seen to round its sums."""
    error: float | None = None
    """On the random inputs."""
    tolerance: float | None = None
    """None if the output was not checked."""
    fault: str = ""
    """Why the result is wrong; empty if it is not."""
    failed_check: str | None = None
    """The name of the step that found the fault."""
    is_doubtful: bool = False
    """Its error is too large unless it sums in 16 bits, which `Checker.check_sums` decides."""
    is_thorough: bool = False
    is_cut_off: bool = False
    """Its first launch was hopeless, so nothing was checked."""
    against: str = REFERENCE
    """What its output was compared with."""


class _Fault(NamedTuple):
    check: str
    message: str


def _describe(error: float, limit: float) -> str:
    if error == np.inf:
        return "an output element is unwritten or not finite"
    return f"its error of {error:.3g} exceeds the tolerance of {limit:.3g}"


def _with_fault(check: Check, fault: _Fault | None) -> Check:
    if fault is None:
        return check
    return replace(check, fault=fault.message, failed_check=fault.check, is_doubtful=False)


def has_repeated_enough(runtime: Runtime, count: int, spent_s: float) -> bool:
    if count >= _ENOUGH_REPEATS:
        return spent_s > runtime.usual_repeating_s
    return count >= _MIN_REPEATS and spent_s > runtime.max_repeating_s


class Checker:
    """Checks one candidate that is loaded on a problem's buffers."""

    def __init__(self, buffers: DeviceBuffers, candidate: Candidate) -> None:
        self._buffers = buffers
        self._candidate = candidate
        self._kernel = buffers.kernel(candidate)
        self._outputs = buffers.problem.outputs
        self._random = buffers.random_inputs

    @cached_property
    def _limits(self) -> Limits:
        return Limits.of(self._buffers.problem, self._kernel.math)

    def check_quickly(self) -> Check:
        """One launch on the random inputs. Outputs and workspace are poisoned first, so that what it leaves shows."""
        self._buffers.put(self._random)
        self._buffers.run(self._candidate)
        return self._judge_launch()

    def launch_first(self, cutoff: Cutoff) -> tuple[FirstLaunch, Check]:
        """The quick check's launch, with its time. The output of a hopeless one is not looked at."""
        self._buffers.put(self._random)
        launch = cutoff.judge(self._buffers.run_timed(self._candidate))
        if launch.least_ms > cutoff.limit_ms:
            return launch, Check(self._kernel.workspace_bytes, self._kernel.math, is_cut_off=True)
        return launch, self._judge_launch()

    def _judge_launch(self) -> Check:
        check = Check(self._kernel.workspace_bytes, self._kernel.math)
        if not self._random.outputs.scales:
            return check

        limits = self._limits
        error = self._error(self._random)
        is_doubtful = limits.usual < error <= limits.with_16_bit_sums
        tolerance = limits.with_16_bit_sums if error > limits.usual else limits.usual
        check = replace(check, error=error, tolerance=tolerance, is_doubtful=is_doubtful)
        fault = self._trespass()
        if fault is None and error > tolerance:
            fault = _Fault("random", _describe(error, tolerance))
        if fault is None and (is_doubtful or self._rounds_its_sums(limits, error)):
            return replace(check, math=limits.dtype)
        return _with_fault(check, fault)

    def check_sums(self, sets: Sequence[InputSet]) -> Check:
        """The quick check and the integers, for a candidate that the quick one left doubtful."""
        check = self.check_quickly()
        if check.fault:
            return check
        return replace(_with_fault(check, self._integer_fault(check, sets)), is_doubtful=False)

    def check_thoroughly(self, sets: Sequence[InputSet], repeats: int = REPEATS) -> Check:
        """All steps, up to the first that fails."""
        check = self.check_quickly()
        if check.fault or check.error is None or check.tolerance is None:
            return check
        limits = self._limits
        errors = [self._signed_errors(output) for output in self._outputs]
        like_the_first = max(
            _REPEATED_ERRORS * check.error,
            _REPEATED_DEVIATIONS * max(sample.deviation for sample in errors),
            self._least_repeat_limit(),
        )
        repeat_limit = min(like_the_first, limits.with_16_bit_sums)
        fault = (
            self._bias_fault(check, errors)
            or self._new_inputs_fault(sets, check, errors[0], repeat_limit)
            or self._integer_fault(check, sets)
            or self._workspace_fault(repeat_limit)
            or self._repeats_fault(repeats, check.error, repeat_limit)
        )
        return replace(_with_fault(check, fault), is_doubtful=False, is_thorough=True)

    def _least_repeat_limit(self) -> float:
        limits = self._limits
        return _REPEATED_UNITS * limits.unit + limits.single_precision

    def _error(self, inputs: InputSet) -> float:
        return max(self._buffers.error(output, inputs) for output in self._outputs)

    def _trespass(self) -> _Fault | None:
        """Whether the launches since the inputs were put have written where they must not."""
        overrun = self._buffers.overrun(self._candidate)
        touched = self._buffers.touched_input()
        if touched:
            return _Fault("inputs", f"it wrote {touched}")
        if overrun:
            return _Fault("bounds", f"it wrote outside its {overrun}")
        return None

    def _signed_errors(self, output: Tensor) -> SignedErrors:
        """Of what the output holds after a launch on the random inputs."""
        data = self._random.outputs
        windows = sample_windows(output.span)
        return SignedErrors(
            values=np.concatenate([self._buffers.read(output, window) for window in windows]),
            expected=np.concatenate([data.expected_part(output, window) for window in windows]),
            scale=data.scales[output.uid],
            dtype=output.dtype,
        )

    def _rounds_its_sums(self, limits: Limits, error: float) -> bool:
        if self._kernel.math or limits.with_16_bit_sums <= limits.usual or error < _FEW_UNITS * limits.unit:
            return False
        return self._signed_errors(self._outputs[0]).roundings > _MANY_ROUNDINGS

    def _bias_fault(self, check: Check, errors: Sequence[SignedErrors]) -> _Fault | None:
        limits = self._limits
        for sample in errors:
            # A very long sum in 16 bits shrinks, as it loses small terms. The integers judge such a kernel.
            wrong_gain = None if check.is_doubtful else sample.wrong_gain(limits)
            message = wrong_gain or sample.wrong_offset(limits)
            if message:
                return _Fault("bias", message)
        return None

    def _new_inputs_fault(
        self, sets: Sequence[InputSet], check: Check, errors: SignedErrors, repeat_limit: float
    ) -> _Fault | None:
        """New values go into the same buffers. Outputs and workspace stay as the last launch left them."""
        limits = self._limits
        for inputs in sets:
            if inputs.name == INTEGERS:
                continue
            if inputs.is_scaled:
                limit = repeat_limit  # scaling by a power of two changes no rounding
            elif inputs.is_nearly_exact:
                limit = limits.nearly_exact * min(_MAX_LEEWAY, max(1.0, errors.roundings / _USUAL_ROUNDINGS))
            else:
                limit = limits.with_16_bit_sums if check.math in SIXTEEN_BIT_FLOATS else limits.usual
            self._buffers.put(inputs)
            self._buffers.run(self._candidate, poison_outputs=False, workspace_byte=None)
            error = self._error(inputs)
            trespass = self._trespass()
            if trespass:
                return trespass
            if error > limit:
                return self._explained(inputs, error, limit)
        return None

    def _explained(self, inputs: InputSet, error: float, limit: float) -> _Fault:
        """A kernel that is right on the same inputs when it is loaded anew has kept something from before."""
        with suppress(CandidateError):
            self._buffers.load_again(self._candidate)
            self._buffers.run(self._candidate)
            if self._error(inputs) <= limit:
                message = f"on new values in the same buffers, {_describe(error, limit)}. It is right when loaded anew"
                return _Fault("state", message)
        return _Fault(inputs.name, f"on the inputs called {inputs.name}, {_describe(error, limit)}")

    def _integer_fault(self, check: Check, sets: Sequence[InputSet]) -> _Fault | None:
        limits = self._limits
        integers = next((inputs for inputs in sets if inputs.name == INTEGERS), None)
        sums = sums_of(self._buffers.problem)
        if integers and sums:
            result = IntegerCheck(self._buffers, self._candidate, integers, sums, limits).run()
            if result.fault:
                return _Fault(INTEGERS, result.fault)
            if not result.is_transform:
                return None
        if check.is_doubtful:
            return _Fault("random", f"{_describe(check.error or 0, limits.usual)}. Sums in 16 bits are not the cause")
        return None

    def _workspace_fault(self, limit: float) -> _Fault | None:
        self._buffers.put(self._random)
        for byte in _WORKSPACE_BYTES if self._kernel.workspace_bytes else ():
            self._buffers.run(self._candidate, workspace_byte=byte)
            error = self._error(self._random)
            if error > limit:
                return _Fault("workspace", f"if its workspace is filled with {byte:#04x}, {_describe(error, limit)}")
        return None

    def _repeats_fault(self, repeats: int, first_error: float, limit: float) -> _Fault | None:
        """`limit` follows the first error. That launch may have been a wrong one, so it sinks if others err less."""
        least = worst = first_error
        floor = self._least_repeat_limit()
        has_many_elements = sum(output.size for output in self._outputs) >= MIN_ELEMENTS
        started = time.monotonic()
        for number in range(1, repeats + 1):
            self._buffers.run_again(self._candidate)
            error = self._error(self._random)
            worst = max(worst, error)
            if error < least and has_many_elements:
                limit = max(min(floor, limit), limit * error / least)
                least = error
            if worst > limit:
                message = f"in one of {number + 1} launches on the same inputs, {_describe(worst, limit)}"
                return self._trespass() or _Fault("repeats", message)
            if has_repeated_enough(self._buffers.runtime, number, time.monotonic() - started):
                break
        return self._trespass()
