"""The names of MIOpen's database files. MIOpen ignores a file whose name is not exactly right."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

from tunery.errors import InputError
from tunery.support.declarations import Option, check_options, documented
from tunery.support.value_types import SWITCH, Text

_BASE = re.compile(
    r"""
    (?P<arch> gfx (?: 1[0-9]{2} | [6-9][0-9] ) [0-9a-f] )
    (?: _xnack | _nosramecc )?
    (?: _ (?P<decimal_units> [0-9]{1,2} ) | (?P<hex_units> [0-9a-f]{2,3} ) )
    (?! [0-9a-z] )
    """,
    re.VERBOSE,
)
# MIOpen writes a larger count of compute units in hexadecimal, and without an underscore.
_MOST_DECIMAL_UNITS = 64

# MIOpen's versions, by the first ROCm release that had each.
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
_LATER_THAN_ANY_ROCM = (99, 0)
_ROCM_VERSION = re.compile(r"[0-9]{1,2}(\.[0-9]{1,2}){1,2}")
_USER_VERSION = re.compile(r"\.HIP\.([0-9]+_[0-9]+_[0-9]+[\w+-]*)\.(?:fusion\.)?uf?db\.txt")


class Base(NamedTuple):
    """The start of a database's name, such as `gfx90a68`, and the device that it stands for."""

    name: str
    arch: str
    compute_units: int


def base_name(target: str, compute_units: int) -> str:
    """The start of a device's database names, from a target such as `gfx90a:sramecc+:xnack-`.

    `compute_units` is HIP's count of multiprocessors.
    """
    arch, *features = target.split(":")
    if arch in ("gfx906", "gfx908") and {"sramecc-", "sram-ecc-"} & set(features):
        arch += "_nosramecc"
    if "xnack+" in features:
        arch += "_xnack"
    if compute_units <= _MOST_DECIMAL_UNITS:
        return f"{arch}_{compute_units}"
    return f"{arch}{compute_units:x}"


def base_in(file_name: str) -> Base | None:
    """The device that a database's name stands for, if it names one."""
    match = _BASE.search(file_name.lower())
    if match is None:
        return None
    if match["decimal_units"]:
        return Base(match[0], match["arch"], int(match["decimal_units"]))
    return Base(match[0], match["arch"], int(match["hex_units"], 16))


def _numbers(version: str, separator: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(separator))


def rocm_of(miopen_version: tuple[int, ...]) -> str:
    """The first ROCm that came with this MIOpen, or the latest that is known."""
    major, minor = max(rocm for rocm, miopen in _MIOPEN_VERSIONS.items() if _numbers(miopen, "_") <= miopen_version)
    return f"{major}.{minor}"


def user_version_in(file_name: str) -> str | None:
    """The version and build tag of the MIOpen that wrote a user database, such as `3_6_0_8d1ae90e`."""
    match = _USER_VERSION.search(file_name)
    return match[1] if match else None


def _check_rocm(version: str) -> None:
    if not version:
        return
    if not _ROCM_VERSION.fullmatch(version) or _numbers(version, ".") < _OLDEST_ROCM:
        raise InputError(f"expected a ROCm version from 5.0 on, such as 6.4 or 10.0, got {version!r}")


def _check_name_part(text: str) -> None:
    if text and not re.fullmatch(r"\w[\w.+-]*", text, re.ASCII):
        raise InputError(f"{text!r} cannot be part of a database's file name")


@documented
@dataclass(frozen=True)
class MiopenTarget:
    """Which MIOpen is to read the databases. That decides their formats and their names."""

    rocm: Annotated[
        str | None,
        Option(
            "Write the database formats of this ROCm, such as 6.1. By default those of the MIOpen that was measured, "
            "or else today's.",
            Text("VERSION", _check_rocm),
            flag="--rocm",
            key="publish.rocm",
        ),
    ] = None
    user: Annotated[
        bool,
        Option("Name the databases as user databases.", SWITCH, flag="--user-db", key="publish.user_db"),
    ] = False
    user_version: Annotated[
        str | None,
        Option(
            "The version in user databases' names, as the installed MIOpen writes it: 3_4_0_ and its build tag.",
            Text("VER", _check_name_part),
            flag="--user-version",
            key="publish.user_version",
            implies="user",
        ),
    ] = None
    db_name: Annotated[
        str | None,
        Option(
            "Name the databases for this device, such as gfx110060, and not for the one that was measured.",
            Text("BASE", _check_name_part),
            flag="--db-name",
            key="publish.db_name",
        ),
    ] = None

    def __post_init__(self) -> None:
        check_options(self)

    def completed(self, facts: Mapping[str, str]) -> "MiopenTarget":
        """A copy in which whatever was not chosen comes from the facts of the MIOpen that was measured."""
        target = replace(self, db_name=self.db_name or facts.get("db_name"))
        measured_version = facts.get("user_version")
        user_version = self.user_version or measured_version
        if not self.rocm:
            return replace(target, rocm=facts.get("rocm"), user_version=user_version)
        # The measured build's tag holds only if the chosen ROCm has that version of MIOpen.
        if measured_version and f"{measured_version}_".startswith(self._untagged_version):
            return replace(target, user_version=user_version)
        return target

    @property
    def _untagged_version(self) -> str:
        """The version in the user databases' names of this ROCm's MIOpen, if it has no build tag, as in Debian."""
        first_release = max(rocm for rocm in _MIOPEN_VERSIONS if rocm <= self._version)
        return f"{_MIOPEN_VERSIONS[first_release]}_"

    @property
    def _version(self) -> tuple[int, ...]:
        """ROCm's major and minor version."""
        if not self.rocm:
            return _LATER_THAN_ANY_ROCM
        return _numbers(self.rocm, ".")[:2]

    @property
    def legacy_find_db(self) -> bool:
        """Whether its find-db has the old form, which holds one entry for each algorithm and not for each solver."""
        return self._version < (5, 6)

    @property
    def sqlite_perf_db(self) -> bool:
        """Whether its perf-db is an SQLite file, and not text."""
        return self._version < (6, 2)

    @property
    def has_batchnorm_db(self) -> bool:
        """Whether it reads a perf-db for batch norms."""
        return self._version >= (6, 4)

    def _user_stem(self, base: str) -> str:
        if not (self.user_version or self.rocm):
            raise InputError("user databases are named for one MIOpen build: give --user-version or --rocm")
        return f"{base}.HIP.{self.user_version or self._untagged_version}"

    def find_db(self, base: str) -> str:
        """The find-db's file name, for a base such as `gfx90a68`."""
        return f"{self._user_stem(base)}.ufdb.txt" if self.user else f"{base}.HIP.fdb.txt"

    def perf_db(self, base: str) -> str:
        """The file name of the convolutions' perf-db."""
        if self.sqlite_perf_db:
            return f"{base}_1.1.0.udb" if self.user else f"{base}.db"
        return f"{self._user_stem(base)}.udb.txt" if self.user else f"{base}.db.txt"

    def batchnorm_db(self, base: str) -> str:
        """The file name of the batch norms' perf-db."""
        return f"batchnorm_{self.perf_db(base)}"
