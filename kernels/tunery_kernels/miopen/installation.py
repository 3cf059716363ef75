"""Finding the MIOpen that an application uses, its HIP runtime, and its installed databases."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tunery.errors import Unavailable
from tunery.formats.miopen.names import MiopenTarget, base_in, is_companion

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


def rocm_library(name: str) -> str:
    """In ROCm's folder if it is there, or else wherever the loader finds it."""
    path = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib", name)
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
    return environment | ({"ROCM_PATH": str(links.parent)} if any(links.iterdir()) else {})


def loaded_path(stem: str) -> Path:
    """Of a library in this process."""
    paths = (Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in paths if path.name.startswith(stem))


def installed_databases(folder: Path, db_name: str, nearest: bool) -> list[Path]:
    """What MIOpen reads there for a device. `nearest` says that it falls back to another CU count's files."""
    own, target = base_in(db_name), MiopenTarget()
    present = sorted(folder.glob("*"))
    files = [path for path in present if is_companion(path.name, db_name)]
    relatives = {base for path in present if (base := base_in(path.name)) and own and base.arch == own.arch}
    others = sorted(relatives, key=lambda base: (abs(base.compute_units - own.compute_units), base)) if own else []
    for name_for in (target.find_db, target.perf_db, target.batchnorm_db):
        candidates = (folder / name_for(name) for name in [db_name, *(base.name for base in others if nearest)])
        files += [path for path in candidates if path.is_file()][:1]
    return files
