"""Finding the MIOpen that an application uses, with its HIP runtime and its plug-in."""

import importlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tunery.errors import Unavailable
from tunery_kernels.gpu.vendors import BUNDLED_HIP

# Run by the application's Python. Nothing is imported, so it takes no time and needs no GPU.
_FIND_IN_PYTHON = """
import pathlib, sys
for folder in filter(None, sys.path):
    for pattern in ("torch/lib/libMIOpen.so*", "_rocm_sdk_*/lib/libMIOpen.so*"):
        for path in sorted(pathlib.Path(folder).glob(pattern)):
            print(path)
"""
# Those that hip-python opens by their unversioned names.
_RUNTIME_LIBRARIES = ("libamdhip64.so", "libhiprtc.so")


def _wheel_folder() -> Path | None:
    """Where MIOpen is, if ROCm's wheels are installed beside Tunery."""
    try:
        return Path(importlib.import_module("rocm_sdk").find_libraries("miopen")[0]).parent
    except Exception:  # rocm_sdk has several ways to say that a wheel is missing
        return None


def rocm_library(name: str) -> str:
    """From where hip-python takes HIP: ROCm's wheels, ROCm's folder, or else wherever the loader finds it."""
    wheel = None if BUNDLED_HIP in os.environ else _wheel_folder()
    in_wheel = sorted(wheel.glob(f"{name}*")) if wheel else []
    if in_wheel:
        return str(in_wheel[0])
    path = Path(os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm", "lib", name)
    return str(path) if path.exists() else name


def chosen_library(options: Mapping[str, str]) -> Path | None:
    """The library that `miopen_lib` or `from_python` names."""
    if python := options.get("from_python"):
        try:
            found = subprocess.run([python, "-c", _FIND_IN_PYTHON], capture_output=True, text=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"{python} cannot be run: {getattr(error, 'stderr', None) or error}") from None
        if not found:
            raise Unavailable(f"the packages of {python} bundle no MIOpen; leave --from-python out to use ROCm's")
        return Path(found.splitlines()[0]).absolute()
    given = options.get("miopen_lib")
    if given and not Path(given).is_file():
        raise Unavailable(f"{given}: no such library")
    return Path(given).absolute() if given else None


def bundle_environment(library: Path, scratch: Path) -> dict[str, str]:
    """Makes a new process load the HIP runtime that lies beside the library. Two in one process would clash."""
    folders = [library.parent, *library.parent.parent.parent.glob("_rocm_sdk_core/lib")]
    environment = {"LD_LIBRARY_PATH": ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))}
    links = scratch / "rocm" / "lib"
    links.mkdir(parents=True, exist_ok=True)
    for name in _RUNTIME_LIBRARIES:
        bundled = sorted(path for folder in folders for path in folder.glob(f"{name}*"))
        if bundled and not (links / name).exists():
            (links / name).symlink_to(bundled[0])
    if any(links.iterdir()):
        environment |= {"ROCM_PATH": str(links.parent), BUNDLED_HIP: "1"}
    return environment


def loaded_path(name: str) -> Path | None:
    """Of the library in this process whose file is called `name`, with or without a version behind it."""
    paths = (Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    return next((path for path in paths if path.name == name or path.name.startswith(f"{name}.")), None)


def ck_plugin(library: Path, arch: str) -> Path | None:
    """The library that holds Composable Kernel's solvers from ROCm 7.13 on. MIOpen may not have loaded it yet."""
    name = f"libMIOpenCKGroupedConv_{arch}.so"
    folders = [Path(given) for given in [os.environ.get("MIOPEN_CK_LIB_PATH")] if given] + [library.parent]
    installed = (path for folder in folders for path in sorted(folder.glob(f"{name}*")))
    return loaded_path(name) or next(installed, None)
