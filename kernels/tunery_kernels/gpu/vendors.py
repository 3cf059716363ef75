"""Loading a vendor's bindings, which are optional."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import NamedTuple

from tunery.errors import Unavailable
from tunery_kernels.gpu.driver import Compiler, Driver


class _Backend(NamedTuple):
    """Where our code for one vendor is. It is named and not imported, because it imports the vendor's bindings."""

    module: str
    driver_class: str
    compiler_class: str


# By vendor, which is also the name of the extra that installs its bindings.
_BACKENDS = {
    "amd": _Backend("tunery_kernels.gpu.hip", "HipDriver", "Hiprtc"),
    "nvidia": _Backend("tunery_kernels.gpu.cuda", "CudaDriver", "Nvrtc"),
}
# This variable is set for a process that must take HIP from ROCM_PATH, because its MIOpen uses that HIP.
BUNDLED_HIP = "TUNERY_BUNDLED_HIP"


def _import_backend(vendor: str) -> ModuleType:
    if BUNDLED_HIP in os.environ:
        # hip-python prefers ROCm's wheels to ROCM_PATH, unless they cannot be imported. This makes the import fail.
        sys.modules["rocm_sdk"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(_BACKENDS[vendor].module)
    except ImportError:
        raise Unavailable(f"Tunery's `{vendor}` extra is not installed") from None


@cache
def open_driver(vendor: str | None = None, ordinal: int = 0) -> Driver:
    """The driver of `amd` or `nvidia`, or without a vendor, of the first that has a device. Raises Unavailable."""
    vendors = [vendor] if vendor else list(_BACKENDS)
    reasons = []
    for name in vendors:
        try:
            driver_class: Callable[[int], Driver] = getattr(_import_backend(name), _BACKENDS[name].driver_class)
            return driver_class(ordinal)
        except Unavailable as reason:
            reasons.append(str(reason))
    raise Unavailable(", and ".join(reasons))


@cache
def compiler_for(arch: str) -> Compiler:
    """hiprtc for an architecture such as `gfx942`, and NVRTC for one such as `sm_90`. Raises Unavailable."""
    vendor = "amd" if arch.startswith("gfx") else "nvidia"
    compiler_class: type[Compiler] = getattr(_import_backend(vendor), _BACKENDS[vendor].compiler_class)
    return compiler_class()
