"""Finding the shared libraries that an application uses: its system's, or those that its Python packages bundle."""

import ctypes
import importlib
import os
import subprocess
from collections.abc import Iterable, Mapping
from ctypes import byref, c_void_p
from pathlib import Path
from typing import Any

from tunery.errors import Unavailable
from tunery_kernels.gpu.vendors import BUNDLED_HIP

# Run by the application's Python. Nothing is imported, so it takes no time and needs no GPU.
_FIND_IN_PYTHON = """
import pathlib, sys
for folder in filter(None, sys.path):
    for place in ("torch/lib", "_rocm_sdk_*/lib", "nvidia/*/lib"):
        for path in sorted(pathlib.Path(folder).glob(f"{place}/{sys.argv[1]}*")):
            print(path)
"""
# hip-python opens these by their names without a version, which a bundle may not have.
_RUNTIME_LIBRARIES = ("libamdhip64.so", "libhiprtc.so")


def _wheel_folder() -> Path | None:
    """Where MIOpen and the other libraries are, if ROCm's wheels are installed beside Tunery."""
    try:
        return Path(importlib.import_module("rocm_sdk").find_libraries("miopen")[0]).parent
    except Exception:  # rocm_sdk has several ways to say that a wheel is missing
        return None


def rocm_library(name: str) -> str:
    """What to load for a library of ROCm.

    It is looked for where hip-python looks for HIP: in ROCm's wheels, and then in ROCm's folder. If it is in neither,
    the bare name is returned, for the dynamic loader to find.
    """
    wheel_folder = None if BUNDLED_HIP in os.environ else _wheel_folder()
    if wheel_folder is not None:
        in_wheel = find_library([wheel_folder], name)
        if in_wheel is not None:
            return str(in_wheel)
    rocm_folder = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm"
    path = Path(rocm_folder, "lib", name)
    return str(path) if path.exists() else name


def find_library(folders: Iterable[Path], name: str) -> Path | None:
    """The file of that name, with or without a version behind it, in the first folder that has one."""
    for folder in folders:
        matches = sorted(folder.glob(f"{name}*"))
        if matches:
            return matches[0]
    return None


def bundled_library(python: str, name: str) -> Path | None:
    """The library of that name, with or without a version behind it, among the packages of a Python."""
    try:
        done = subprocess.run([python, "-c", _FIND_IN_PYTHON, name], capture_output=True, text=True, check=True)
    except OSError as error:
        raise Unavailable(f"{python} cannot be run: {error}") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"{python} cannot be run: {error.stderr or error}") from None
    return Path(done.stdout.splitlines()[0]).absolute() if done.stdout else None


def library_by_options(options: Mapping[str, str], title: str, name: str) -> Path | None:
    """The library that the option `from_python` names, or its own option, such as `miopen_lib`. None without either."""
    if python := options.get("from_python"):
        bundled = bundled_library(python, name)
        if bundled is None:
            raise Unavailable(
                f"the packages of {python} bundle no {title}; leave --from-python out to use the system's"
            )
        return bundled
    given = options.get(f"{title.lower()}_lib")
    if not given:
        return None
    if not Path(given).is_file():
        raise Unavailable(f"{given}: no such library")
    return Path(given).absolute()


def bundle_environment(library: Path, scratch: Path) -> dict[str, str]:
    """The variables that make a new process load the HIP runtime that is bundled with the library.

    Two HIP runtimes in one process would clash. So hip-python is led to the bundled one, by a folder of links that
    is made in `scratch` and passed off as ROCm's.
    """
    # ROCm's wheels keep HIP in a package beside the library's.
    site_packages = library.parent.parent.parent
    folders = [library.parent, *site_packages.glob("_rocm_sdk_core/lib")]
    search_path = [str(folder) for folder in folders]
    if inherited := os.environ.get("LD_LIBRARY_PATH"):
        search_path.append(inherited)
    environment = {"LD_LIBRARY_PATH": ":".join(search_path)}

    links = scratch / "rocm" / "lib"
    links.mkdir(parents=True, exist_ok=True)
    for name in _RUNTIME_LIBRARIES:
        bundled: list[Path] = []
        for folder in folders:
            bundled += folder.glob(f"{name}*")
        if bundled and not (links / name).exists():
            (links / name).symlink_to(min(bundled))
    if any(links.iterdir()):
        environment["ROCM_PATH"] = str(links.parent)
        environment[BUNDLED_HIP] = "1"
    return environment


def loaded_path(name: str) -> Path | None:
    """The file of a library that this process has loaded. It is called `name`, with or without a version behind it."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        path = Path(line.split(maxsplit=5)[-1])
        if path.name == name or path.name.startswith(f"{name}."):
            return path
    return None


class _SymbolOrigin(ctypes.Structure):
    """`Dl_info`, which `dladdr` fills in."""

    _fields_ = (("file", ctypes.c_char_p), ("base", c_void_p), ("symbol", ctypes.c_char_p), ("address", c_void_p))


def file_of(function: Any) -> Path:
    """The shared library that a C function was loaded from."""
    origin = _SymbolOrigin()
    ctypes.CDLL(None).dladdr(function, byref(origin))
    return Path(os.fsdecode(origin.file)).resolve()
