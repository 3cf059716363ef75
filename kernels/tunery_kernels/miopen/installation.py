"""Finding the MIOpen that an application uses, and its plug-in."""

import os
from collections.abc import Mapping
from pathlib import Path

from tunery_kernels.libraries import bundle_environment, find_library, library_by_options, loaded_path, rocm_library

__all__ = ["bundle_environment", "chosen_library", "ck_plugin", "loaded_path", "rocm_library"]


def chosen_library(options: Mapping[str, str]) -> Path | None:
    """The library that the option `from_python` or `miopen_lib` names, or None if neither is given."""
    return library_by_options(options, "MIOpen", "libMIOpen.so")


def ck_plugin(library: Path, arch: str) -> Path | None:
    """The library that holds Composable Kernel's solvers from ROCm 7.13 on. MIOpen may not have loaded it yet."""
    name = f"libMIOpenCKGroupedConv_{arch}.so"
    loaded = loaded_path(name)
    if loaded is not None:
        return loaded
    folders = [library.parent]
    if given := os.environ.get("MIOPEN_CK_LIB_PATH"):
        folders.insert(0, Path(given).absolute())
    return find_library(folders, name)
