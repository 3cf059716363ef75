"""Importing cuDNN's frontend."""

import importlib
import sys
from typing import Any

from tunery.errors import Unavailable

# cuDNN and its frontend open these by name. The dynamic loader does not look in Python's packages for them.
_NEEDED_LIBRARIES = ("cudart", "nvrtc", "cublasLt")


def _import_without_torch(name: str) -> Any:
    """The frontend imports PyTorch wherever that is installed, which takes a second in each process."""
    if "torch" in sys.modules:
        return importlib.import_module(name)
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules["torch"]


def load_frontend() -> Any:
    """The module `cudnn`. Raises Unavailable."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        for name in _NEEDED_LIBRARIES:
            load_nvidia_dynamic_lib(name)
        cudnn = _import_without_torch("cudnn")
        cudnn.backend_version()
    except (ImportError, RuntimeError) as error:
        raise Unavailable(f"cuDNN or nvidia-cudnn-frontend cannot be loaded: {error}") from None
    return cudnn
