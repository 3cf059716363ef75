"""MIOpen's system folder: which of its files MIOpen reads for a device.

Beside find-dbs and perf-dbs it holds companions: heuristic models, compiled kernels and the find-db of fusions.
"""

from collections.abc import Collection, Iterable
from pathlib import PurePath

from tunery.formats.miopen.names import Base, MiopenTarget, base_in
from tunery.support.files import COMPRESSED_SUFFIXES, StrPath

# A fact of the builds that, lacking a database for the device, take the one of the nearest CU count.
TAKES_NEAREST = "takes_nearest_cu_count"

_DATABASE_ENDINGS = (".db.txt", ".db", ".fdb.txt", ".udb.txt", ".udb", ".ufdb.txt", ".pdb.txt", ".updb.txt")
# MIOpen takes the small gfx942 parts, which are MI308X and the partitions of others, for the whole MI300X.
_SMALL_GFX942_UNITS, _MI300X_UNITS = 80, 304


def is_database(file_name: str) -> bool:
    """Whether the name is that of a find-db or a perf-db, of any device."""
    return file_name.endswith(_DATABASE_ENDINGS)


def is_backup(file_name: str) -> bool:
    """Such as `gfx90a68.db.txt.orig`, which MIOpen never reads."""
    return not is_database(file_name) and any(ending in file_name for ending in _DATABASE_ENDINGS if "txt" in ending)


def in_order_of_precedence(paths: Iterable[StrPath]) -> list[StrPath]:
    """A folder's files, with the one that wins last: MIOpen prefers user databases, and looks into no subfolder."""

    def precedence(path: StrPath) -> tuple[int, bool]:
        name = PurePath(path).name
        return -len(PurePath(path).parts), ".udb" in name or ".ufdb" in name

    return sorted(paths, key=precedence)


def is_for_another_device(file_name: str, db_name: str) -> bool:
    """Whether the name says that MIOpen never reads this companion on the device. No model's name does."""
    device_part = PurePath(file_name).name.partition(".")[0]
    if file_name.endswith(".kdb"):
        base = base_in(db_name)
        architectures = (base.arch, f"{base.arch}_xnack", f"{base.arch}_nosramecc") if base else ()
        return device_part != db_name and device_part not in architectures
    return ".fusion." in file_name and device_part != db_name


def is_companion(file_name: str, db_name: str) -> bool:
    """Whether MIOpen is known to look for this file beside a device's databases.

    That takes in the models of all architectures, because some builds load gfx908's on any GPU.
    """
    is_model = file_name.endswith((".model", ".model.json", "_embeddings.bin")) or file_name.startswith("lgbm_")
    is_known = is_model or file_name.endswith(".kdb") or ".fusion." in file_name
    return is_known and not is_for_another_device(file_name, db_name)


def nearest_base(arch: str, compute_units: int, available: Iterable[Base]) -> Base | None:
    """Whose files MIOpen takes when there are none for the device's CU count, if it takes any."""
    if arch == "gfx942" and compute_units <= _SMALL_GFX942_UNITS:
        compute_units = _MI300X_UNITS
    relatives = sorted(base for base in available if base.arch == arch)
    return min(relatives, key=lambda base: abs(base.compute_units - compute_units), default=None)


def databases_read(file_names: Collection[str], device: Base, *, takes_nearest: bool) -> list[str]:
    """The find-db and the perf-dbs that MIOpen reads of these files."""
    target, read = MiopenTarget(), []
    bases = {base for name in file_names if (base := base_in(name))}
    for name_for in (target.find_db, target.perf_db):
        present = [base for base in bases if name_for(base.name) in file_names]
        if name_for(device.name) in file_names:
            read.append(name_for(device.name))
        elif takes_nearest and (nearest := nearest_base(device.arch, device.compute_units, present)):
            read.append(name_for(nearest.name))
    if target.batchnorm_db(device.name) in file_names:
        read.append(target.batchnorm_db(device.name))
    return read


def files_read(file_names: Collection[str], device: Base, *, takes_nearest: bool) -> list[str]:
    """All that MIOpen may read of an installed folder. A file of unknown use counts, as a newer MIOpen may need it."""
    others = [name for name in file_names if ".fusion." in name or not is_database(name)]
    companions = [name for name in others if not is_for_another_device(name, device.name)]
    companions = [name for name in companions if not name.endswith(COMPRESSED_SUFFIXES)]  # MIOpen opens none
    return sorted(companions) + databases_read(file_names, device, takes_nearest=takes_nearest)
