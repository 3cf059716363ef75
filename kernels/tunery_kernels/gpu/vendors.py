"""Loading a vendor's bindings, which are optional."""

import importlib
import os
import sys
from functools import cache
from typing import Any

from tunery.errors import Unavailable
from tunery_kernels.gpu.driver import Compiler, Driver

# By extra: our module, its driver and its compiler.
_VENDORS = {"amd": ("hip", "HipDriver", "Hiprtc"), "nvidia": ("cuda", "CudaDriver", "Nvrtc")}
# Set for a process that must take HIP from ROCM_PATH, because that is where its MIOpen's is.
BUNDLED_HIP = "TUNERY_BUNDLED_HIP"


def _module(vendor: str) -> Any:
    if BUNDLED_HIP in os.environ:
        # hip-python asks ROCm's wheels before ROCM_PATH, unless they cannot be imported.
        sys.modules["rocm_sdk"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(f"tunery_kernels.gpu.{_VENDORS[vendor][0]}")
    except ImportError:
        raise Unavailable(f"Tunery's `{vendor}` extra is not installed") from None


@cache
def open_driver(vendor: str | None = None) -> Driver:
    """The named vendor's, or that of the first that has a device."""
    reasons = []
    for name in [vendor] if vendor else _VENDORS:
        try:
            driver: Driver = getattr(_module(name), _VENDORS[name][1])()
            return driver
        except Unavailable as reason:
            reasons.append(str(reason))
    raise Unavailable(", and ".join(reasons))


@cache
def compiler_for(arch: str) -> Compiler:
    vendor = "amd" if arch.startswith("gfx") else "nvidia"
    compiler: Compiler = getattr(_module(vendor), _VENDORS[vendor][2])()
    return compiler
