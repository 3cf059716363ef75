"""MIOpen's system folder: which of its files MIOpen reads for a device.

Beside find-dbs and perf-dbs it holds companions: heuristic models, compiled kernels and the find-db of fusions.
"""

from collections.abc import Callable, Collection, Iterable
from pathlib import PurePath

from tunery.formats.miopen.names import Base, MiopenTarget, base_in
from tunery.support.files import COMPRESSED_SUFFIXES, StrPath

# Some builds of MIOpen, if there is no database for the device, take that of the nearest number of compute units.
# This is the name of the fact that says so of a build.
TAKES_NEAREST = "takes_nearest_cu_count"

_TEXT_DATABASE_ENDINGS = (".db.txt", ".fdb.txt", ".udb.txt", ".ufdb.txt", ".pdb.txt", ".updb.txt")
_DATABASE_ENDINGS = (*_TEXT_DATABASE_ENDINGS, ".db", ".udb")
_MODEL_ENDINGS = (".model", ".model.json", "_embeddings.bin")
# MIOpen takes the small gfx942 parts, which are MI308X and the partitions of others, for the whole MI300X.
_SMALL_GFX942_UNITS = 80
_MI300X_UNITS = 304


def is_database(file_name: str) -> bool:
    """Whether the name is that of a find-db or a perf-db, of any device."""
    return file_name.endswith(_DATABASE_ENDINGS)


def is_backup(file_name: str) -> bool:
    """Whether the name is that of a database's copy, such as `gfx90a68.db.txt.orig`, which MIOpen never reads."""
    if is_database(file_name):
        return False
    return any(ending in file_name for ending in _TEXT_DATABASE_ENDINGS)


def in_order_of_precedence(paths: Iterable[StrPath]) -> list[StrPath]:
    """A folder's files, with the one that wins last: MIOpen prefers user databases, and looks into no subfolder."""

    def precedence(path: StrPath) -> tuple[int, bool]:
        depth = len(PurePath(path).parts)
        name = PurePath(path).name
        is_user_database = ".udb" in name or ".ufdb" in name
        return -depth, is_user_database

    return sorted(paths, key=precedence)


def _holds_kernels(file_name: str) -> bool:
    return file_name.endswith(".kdb")


def _holds_fusions(file_name: str) -> bool:
    return ".fusion." in file_name


def _holds_model(file_name: str) -> bool:
    return file_name.endswith(_MODEL_ENDINGS) or file_name.startswith("lgbm_")


def is_for_another_device(file_name: str, db_name: str) -> bool:
    """Whether the name says that MIOpen never reads this companion on the device. A model's name never says so."""
    named_device = PurePath(file_name).name.partition(".")[0]
    if named_device == db_name:
        return False
    if not _holds_kernels(file_name):
        return _holds_fusions(file_name)
    # Compiled kernels may also be filed under the architecture alone.
    base = base_in(db_name)
    if base is None:
        return True
    return named_device not in (base.arch, f"{base.arch}_xnack", f"{base.arch}_nosramecc")


def is_companion(file_name: str, db_name: str) -> bool:
    """Whether MIOpen is known to look for this file beside a device's databases.

    That takes in the models of all architectures, because some builds load gfx908's on any GPU.
    """
    is_known = _holds_model(file_name) or _holds_kernels(file_name) or _holds_fusions(file_name)
    return is_known and not is_for_another_device(file_name, db_name)


def nearest_base(arch: str, compute_units: int, available: Iterable[Base]) -> Base | None:
    """The device whose databases MIOpen falls back on: that of the same architecture and the nearest size."""
    if arch == "gfx942" and compute_units <= _SMALL_GFX942_UNITS:
        compute_units = _MI300X_UNITS
    relatives = sorted(base for base in available if base.arch == arch)
    return min(relatives, key=lambda base: abs(base.compute_units - compute_units), default=None)


def databases_read(file_names: Collection[str], device: Base, *, takes_nearest: bool) -> list[str]:
    """The find-db and the perf-dbs that MIOpen reads of these files."""
    target = MiopenTarget()
    databases = [
        _database_read(file_names, target.find_db, device, takes_nearest=takes_nearest),
        _database_read(file_names, target.perf_db, device, takes_nearest=takes_nearest),
        _database_read(file_names, target.batchnorm_db, device, takes_nearest=False),
    ]
    return [name for name in databases if name is not None]


def _database_read(
    file_names: Collection[str], name_for: Callable[[str], str], device: Base, *, takes_nearest: bool
) -> str | None:
    """The one database of a kind that MIOpen reads. `name_for` gives that kind's file name for a device's name."""
    if name_for(device.name) in file_names:
        return name_for(device.name)
    if not takes_nearest:
        return None
    available = set()
    for file_name in file_names:
        base = base_in(file_name)
        if base is not None and name_for(base.name) in file_names:
            available.add(base)
    nearest = nearest_base(device.arch, device.compute_units, available)
    if nearest is None:
        return None
    return name_for(nearest.name)


def files_read(file_names: Collection[str], device: Base, *, takes_nearest: bool) -> list[str]:
    """All that MIOpen may read of an installed folder. A file of unknown use counts, as a newer MIOpen may need it."""
    companions = [name for name in file_names if _may_be_companion(name, device.name)]
    return sorted(companions) + databases_read(file_names, device, takes_nearest=takes_nearest)


def _may_be_companion(file_name: str, db_name: str) -> bool:
    if is_database(file_name) and not _holds_fusions(file_name):
        return False
    if file_name.endswith(COMPRESSED_SUFFIXES):  # MIOpen opens no compressed file
        return False
    return not is_for_another_device(file_name, db_name)
