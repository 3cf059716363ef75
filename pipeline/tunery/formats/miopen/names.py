"""The names of MIOpen's database files. MIOpen ignores a file whose name is not exactly right."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tunery.errors import InputError

_BASE = re.compile(
    r"(gfx(?:1[0-9]{2}|[6-9][0-9])[0-9a-f])(?:_xnack|_nosramecc)?(?:_([0-9]{1,2})|([0-9a-f]{2,3}))(?![0-9a-z])"
)

# The first ROCm release of each MIOpen version.
_MIOPEN_VERSIONS = {
    (5, 0): "2_15_0",
    (5, 1): "2_16_0",
    (5, 2): "2_17_0",
    (5, 3): "2_18_0",
    (5, 4): "2_19_0",
    (5, 6): "2_20_0",
    (6, 0): "3_0_0",
    (6, 1): "3_1_0",
    (6, 2): "3_2_0",
    (6, 3): "3_3_0",
    (6, 4): "3_4_0",
    (7, 0): "3_5_0",
    (7, 1): "3_5_1",
    (7, 14): "3_5_2",
    (10, 0): "3_6_0",
    (10, 1): "3_6_1",
    (10, 2): "3_6_2",
}
_OLDEST_ROCM = (5, 0)
_USER_VERSION = re.compile(r"\.HIP\.([0-9]+_[0-9]+_[0-9]+[\w+-]*)\.(?:fusion\.)?uf?db\.txt")


class Base(NamedTuple):
    """The start of a database's name, such as `gfx90a68`, and the device that it stands for."""

    name: str
    arch: str
    compute_units: int


def base_name(target: str, compute_units: int) -> str:
    """From a target such as `gfx90a:sramecc+:xnack-` and HIP's count of multiprocessors."""
    arch, *features = target.split(":")
    if arch in ("gfx906", "gfx908") and {"sramecc-", "sram-ecc-"} & set(features):
        arch += "_nosramecc"
    if "xnack+" in features:
        arch += "_xnack"
    return f"{arch}_{compute_units}" if compute_units <= 64 else f"{arch}{compute_units:x}"


def base_in(file_name: str) -> Base | None:
    match = _BASE.search(file_name.lower())
    return match and Base(match[0], match[1], int(match[2]) if match[2] else int(match[3], 16))


def rocm_of(miopen_version: tuple[int, ...]) -> str:
    """The first ROCm that came with this MIOpen, or the latest that is known."""
    known = (rocm for rocm, own in _MIOPEN_VERSIONS.items() if tuple(map(int, own.split("_"))) <= miopen_version)
    return ".".join(map(str, max(known)))


def user_version_in(file_name: str) -> str | None:
    """Of a user database: the version and build tag of the MIOpen that wrote it, such as `3_6_0_8d1ae90e`."""
    match = _USER_VERSION.search(file_name)
    return match and match[1]


@dataclass(frozen=True)
class MiopenTarget:
    """Which MIOpen is to read the databases."""

    rocm: str | None = None
    """Such as `6.1`. None stands for today's formats: the current find-db form and a text perf-db."""
    user: bool = False
    """Write under the names of user databases."""
    user_version: str | None = None
    """The version in those names, as the installed MIOpen writes it: `3_4_0_` and its build tag."""
    db_name: str | None = None
    """In place of the device's own, such as `gfx110060`."""

    def __post_init__(self) -> None:
        is_version = re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,2}){1,2}", self.rocm or "")
        if self.rocm and not (is_version and self._version >= _OLDEST_ROCM):
            raise InputError(f"expected a ROCm version from 5.0 on, such as 6.4 or 10.0, got {self.rocm!r}")
        for name in (self.user_version, self.db_name):
            if name and not re.fullmatch(r"\w[\w.+-]*", name, re.ASCII):
                raise InputError(f"{name!r} cannot be part of a database's file name")

    def completed(self, facts: Mapping[str, str]) -> "MiopenTarget":
        """With what is not chosen taken from the facts of the MIOpen that was measured."""
        named = replace(self, db_name=self.db_name or facts.get("db_name"))
        known_version = facts.get("user_version")
        if not self.rocm:
            return replace(named, rocm=facts.get("rocm"), user_version=self.user_version or known_version)
        if known_version and f"{known_version}_".startswith(self._untagged_version):
            return replace(named, user_version=self.user_version or known_version)
        return named

    @property
    def _untagged_version(self) -> str:
        """What stands in the user files' names of this ROCm's MIOpen, if it is built without a tag as Debian's is."""
        first_release = max(rocm for rocm in _MIOPEN_VERSIONS if rocm <= self._version)
        return f"{_MIOPEN_VERSIONS[first_release]}_"

    @property
    def _version(self) -> tuple[int, ...]:
        return tuple(map(int, (self.rocm or "99.0").split(".")[:2]))

    @property
    def legacy_find_db(self) -> bool:
        return self._version < (5, 6)

    @property
    def sqlite_perf_db(self) -> bool:
        return self._version < (6, 2)

    @property
    def has_batchnorm_db(self) -> bool:
        return self._version >= (6, 4)

    def _user_stem(self, base: str) -> str:
        if not (self.user_version or self.rocm):
            raise InputError("user databases are named for one MIOpen build: give --user-version or --rocm")
        return f"{base}.HIP.{self.user_version or self._untagged_version}"

    def find_db(self, base: str) -> str:
        return f"{self._user_stem(base)}.ufdb.txt" if self.user else f"{base}.HIP.fdb.txt"

    def perf_db(self, base: str) -> str:
        if self.sqlite_perf_db:
            return f"{base}_1.1.0.udb" if self.user else f"{base}.db"
        return f"{self._user_stem(base)}.udb.txt" if self.user else f"{base}.db.txt"

    def batchnorm_db(self, base: str) -> str:
        return f"batchnorm_{self.perf_db(base)}"
