"""MIOpen in this process. It reads its environment once, so that is set up before it is loaded."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tunery.errors import Unavailable
from tunery.formats.miopen.kernel_db import system_names
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.system_folder import is_database
from tunery.support.files import is_sqlite_scratch, sha256, write_lines
from tunery_kernels.gpu.compiling import cache_folder
from tunery_kernels.miopen.library import Library

# A user's setting of one of these would change what is measured, its key, or what the log says.
_OVERRULED = re.compile(
    r"NVIDIA_TF32_OVERRIDE|MIOPEN_(FIND_|SEARCH_|TF32_OVERRIDE|ENABLE_LOGGING|LOG_BUFFER_SIZE|PERFORMANCE_LOGS"
    r"|DISABLE_CACHE|DEBUG_(FIND_ONLY_SOLVER|DISABLE_\w+_DB|CONVOLUTION_|COMPILE_ONLY|FORCE_IMMED_MODE_FALLBACK))"
)
_SYSTEM_DB = "MIOPEN_SYSTEM_DB_PATH"
_OLDEST_VERSION = (3, 2)


def clear_overruled_variables() -> None:
    """Remove the variables that Tunery overrules from this process's environment."""
    for name in list(os.environ):
        if _OVERRULED.match(name):
            del os.environ[name]


def kernel_cache_folder() -> Path:
    """Where MIOpen keeps the kernels that it compiles for Tunery. The user's own cache is left alone."""
    return cache_folder().with_name("miopen")


def _library_digest(library: Path, scratch: Path) -> str:
    """MIOpen can take a gigabyte, so a device's first child hashes it for all the others."""
    status = library.stat()
    note = scratch / f"library-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
    if not note.exists():
        write_lines(note, [sha256(library)])
    return note.read_text().strip()


class Process:
    """A loaded MIOpen with a user folder of its own. The user's databases are never read or written.

    With `hide` it sees no system find-db or perf-db either: an entry in any perf-db would stop a search, and
    a wrong key must not give a plausible list of solvers. It still sees the models, from which solvers take their
    default parameters, and the compiled kernels.

    Making one changes the environment of this process, which is a child that a provider has to itself.
    """

    def __init__(
        self,
        path: str,
        arch: str,
        scratch: Path,
        system_folder: str | None,
        settings: Mapping[str, str],
        *,
        hide: bool,
        runtime_name: str,
    ) -> None:
        """`runtime_name` tells apart the runtimes that must not share compiled kernels."""
        self.user_folder = Path(tempfile.mkdtemp(prefix="user-db-", dir=scratch))
        stand_in = self.user_folder / "system"
        self._cache = self.user_folder / "kernels"
        self.decoy = stand_in / MiopenTarget().find_db(f"{arch}_1")
        """An empty find-db for a CU count that no GPU has. A MIOpen that takes the nearest count's files reads it."""
        given_folder = system_folder or os.environ.get(_SYSTEM_DB)
        clear_overruled_variables()
        os.environ["MIOPEN_LOG_LEVEL"] = "6"
        os.environ["MIOPEN_USER_DB_PATH"] = str(self.user_folder)
        os.environ["MIOPEN_CUSTOM_CACHE_DIR"] = str(self._cache)
        if hide:
            os.environ[_SYSTEM_DB] = str(stand_in)
            os.environ["MIOPEN_DEBUG_CONV_IMMED_FALLBACK"] = "0"
        elif given_folder:
            os.environ[_SYSTEM_DB] = given_folder
        os.environ.update(settings)

        self.library = Library(path)
        if self.library.version < _OLDEST_VERSION:
            raise Unavailable("measuring needs the MIOpen of ROCm 6.2 or later, whose perf-dbs are text")
        self.library_digest = _library_digest(self.library.path, scratch)
        self._link_cache(f"{self.library_digest[:16]}-{runtime_name}")
        default_folder = self.library.path.parents[1] / "share/miopen/db"
        self.system_folder = Path(given_folder or default_folder).absolute()
        """The system folder that an application would see, whether it is hidden here or not."""
        if hide:
            self._fill_stand_in(stand_in)

    def _link_cache(self, build_name: str) -> None:
        """MIOpen would take another build's kernels for its own, so each build has a cache apart.

        Which build this is shows only once it is loaded, and so MIOpen was given the name of a link.
        """
        folder = kernel_cache_folder().absolute() / build_name
        folder.mkdir(parents=True, exist_ok=True)
        self._cache.symlink_to(folder)

    def kernel_databases(self, db_name: str) -> list[Path]:
        """Those that MIOpen looks into, in its order. Newer versions put the cache into a folder of their own."""
        cached = sorted(self._cache.resolve().rglob(f"{db_name}.ukdb"))
        installed = [self.system_folder / name for name in system_names(db_name)]
        return cached + [path for path in installed if path.exists()][:1]

    def _fill_stand_in(self, stand_in: Path) -> None:
        """Make the folder that MIOpen sees in place of the system folder: links to all but its databases."""
        stand_in.mkdir()
        self.decoy.touch()
        for installed in self.system_folder.glob("*"):
            if not is_database(installed.name):
                (stand_in / installed.name).symlink_to(installed)

    def installed_names(self) -> list[str]:
        """The relative paths of the files in the application's system folder and below it."""
        paths = (path for path in self.system_folder.rglob("*") if path.is_file() and not is_sqlite_scratch(path))
        return sorted(str(path.relative_to(self.system_folder)) for path in paths)
