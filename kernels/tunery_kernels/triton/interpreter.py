"""Checking captured kernels with no GPU."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from tunery.errors import InputError
from tunery.providers import Candidate, Purpose
from tunery.runtime import Device, HostRuntime, Runtime
from tunery_kernels.triton.provider import TritonProvider, require_triton

if TYPE_CHECKING:
    from tunery_kernels.triton.clocks import Clock

ARCH_OPTION = "triton_arch"


class InterpreterProvider(TritonProvider):
    """Compiles each config for a GPU that is not here, and runs it in Triton's interpreter. Its times are synthetic."""

    needs_gpu = False
    automatic = None

    @cached_property
    def runtime(self) -> Runtime:
        require_triton()
        arch = self.setup.options.get(ARCH_OPTION, "sm_90")
        if not re.fullmatch(r"sm_[0-9]{2,3}|gfx[0-9a-f]{3,4}", arch):
            raise InputError(f"{ARCH_OPTION} must be such as sm_90 or gfx942, got {arch!r}")
        runtime = HostRuntime()
        runtime.device = Device(f"interpreter-{arch}", "Triton's interpreter", "cpu", arch, 1, arch, synthetic=True)
        runtime.max_repeating_s = runtime.usual_repeating_s = 0.0  # it runs one program at a time, so it has no races
        return runtime

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        """One process cannot both compile and interpret."""
        return {"TRITON_INTERPRET": "1" if purpose == "run" else "0"}

    @cached_property
    def clock(self) -> "Clock":
        from tunery_kernels.triton.clocks import HostClock

        return HostClock()
