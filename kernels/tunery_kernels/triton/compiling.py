"""Compiling a config with no device, and turning away what would not fit one."""

import re
from typing import Any

from tunery.formats.triton.configs import config_of
from tunery.problems.dtypes import TF32_MATH
from tunery.providers import CandidateError, Status
from tunery_kernels.triton.launching import BoundCall

_MAX_THREADS = 1024
# The most that one block can have. On other GPUs, Triton itself refuses a config as it is loaded.
_SHARED_KIB = {
    **dict.fromkeys(["sm_75", "gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1101", "gfx1200", "gfx1201"], 64),
    **dict.fromkeys(["sm_86", "sm_89", "sm_120", "sm_121"], 99),
    "gfx950": 160,
    **dict.fromkeys(["sm_80", "sm_87"], 163),
    **dict.fromkeys(["sm_90", "sm_100", "sm_103"], 227),
}
_TF32_DOT = re.compile(r"tt\.dot .*inputPrecision = tf32\b.* : tensor<\S*xf32")
_MAX_MESSAGE_CHARS = 600


def target_of(arch: str) -> Any:
    """`arch` is as `Device.arch`."""
    from triton.backends.compiler import GPUTarget

    if arch.startswith("gfx"):
        return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)


class _AbsentDevice:
    """As much of Triton's driver as compiling needs."""

    def __init__(self, arch: str) -> None:
        self._arch = arch

    def get_current_target(self) -> Any:
        return target_of(self._arch)

    def get_current_device(self) -> str:
        return self._arch

    def get_current_stream(self, device: str) -> int:
        return 0


def _hidden_math(ir: str, dtypes: set[str]) -> str:
    """A type that it computes in although no tensor has it."""
    for name, spelling in (("bf16", "bf16"), ("fp16", "f16")):
        if name not in dtypes and re.search(rf"truncf .* to (tensor<\S*x)?{spelling}\b", ir):
            return name
    return TF32_MATH if _TF32_DOT.search(ir) else ""


def _explained(error: BaseException) -> str:
    """The first cause, and then the end of the message, which shows the kernel's line."""
    cause = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    first = "" if cause is error else f"{cause}\n"
    return f"{type(cause).__name__}: {first[:_MAX_MESSAGE_CHARS]}{str(error)[-_MAX_MESSAGE_CHARS:]}"


def compile_config(call: BoundCall, params: str, arch: str, dtypes: set[str]) -> str:
    """Leaves the kernel in Triton's cache, where the device's process finds it. Returns its `Kernel.math`."""
    import triton
    from triton.compiler.errors import CompileTimeAssertionFailure

    threads = config_of(params).get("num_warps", 1) * target_of(arch).warp_size
    if threads > _MAX_THREADS:
        raise CandidateError(Status.SKIPPED, f"it needs {threads} threads, and a block has {_MAX_THREADS}")
    triton.runtime.driver.set_active(_AbsentDevice(arch))
    try:
        compiled = call.compile(params)
    except Exception as error:  # its passes, its assembler and the user's heuristics each raise their own
        is_declined = isinstance(error, CompileTimeAssertionFailure)
        raise CandidateError(Status.SKIPPED if is_declined else Status.COMPILE_ERROR, _explained(error)) from None
    needed_kib = compiled.metadata.shared / 1024
    if needed_kib > _SHARED_KIB.get(arch, needed_kib):
        message = f"it needs {needed_kib:.0f} KiB of shared memory, and {arch} has {_SHARED_KIB[arch]}"
        raise CandidateError(Status.SKIPPED, message)
    return _hidden_math(compiled.asm.get("ttir", ""), dtypes)
