"""The databases that a release lays its records over.

MIOPEN_SYSTEM_DB_PATH hides the installed folder, so without them every shape that we did not tune would slow down.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tunery.consumers import Draft
from tunery.consumers.hipdnn import TABLE_NAME
from tunery.consumers.miopen import PROVIDER
from tunery.errors import InputError, log, some_of
from tunery.formats.miopen.databases import database_kind
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.system_folder import in_order_of_precedence, is_backup, is_companion, is_database
from tunery.options.publishing import PublishOptions
from tunery.support.files import Source, files_in


@dataclass
class BaseFiles:
    """The files of a base, by what becomes of them."""

    find_dbs: list[Source] = field(default_factory=list)
    perf_dbs: list[Source] = field(default_factory=list)
    companions: dict[str, Source] = field(default_factory=dict)
    """Heuristic models and the like, which are copied as they are, by their path in the folder."""
    left_out: list[str] = field(default_factory=list)
    """The names of files that are for other devices, or of no known use."""

    @property
    def by_name(self) -> dict[str, Source]:
        return {file.plain_name: file for file in self.find_dbs + self.perf_dbs} | self.companions

    def add_database(self, file: Source) -> None:
        """Raises InputError for any other file."""
        kind = database_kind(file, file.head())
        if kind == "find-db":
            self.find_dbs.append(file)
        elif kind == "perf-db":
            self.perf_dbs.append(file)
        else:
            raise InputError(f"{file.name}: neither a find-db nor a perf-db, so it cannot be a base")


def copy_companion(file: Source, path: Path) -> None:
    """Piece by piece, since compiled kernels can take gigabytes. A compressed file is unpacked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with file.open() as original, path.open("wb") as copy:
        shutil.copyfileobj(original, copy)


def _installed(draft: Draft) -> BaseFiles:
    """Workers send only what MIOpen may read on their device."""
    found = BaseFiles()
    for name, file in draft.installed_files.items():
        if is_database(name) and ".fusion." not in name:
            found.add_database(file)
        elif name != TABLE_NAME:  # a worker that ran under an earlier release
            found.companions[name] = file
    return found


def _add_given(found: BaseFiles, file: Source, db_name: str, *, in_folder: bool) -> None:
    name = file.plain_name
    base = base_in(name)
    # A file whose name tells no device counts only if the user named that very file.
    is_for_device = base.name == db_name if base else not in_folder
    if is_companion(name, db_name):
        if name in found.companions:
            found.left_out.append(found.companions[name].name)
        found.companions[name] = file
    elif not is_for_device or ".OpenCL." in name or (in_folder and is_backup(name)):
        found.left_out.append(name)
    else:
        try:
            found.add_database(file)
        except InputError:
            if not in_folder:
                raise
            found.left_out.append(name)


def _given(options: PublishOptions, db_name: str) -> BaseFiles:
    found = BaseFiles()
    for given in options.bases:
        if not Path(given).exists():
            raise InputError(f"{given}: no such file or folder")
        for path in in_order_of_precedence(files_in(given)):
            _add_given(found, Source(Path(path), str(path)), db_name, in_folder=path is not given)
    if not found.by_name:
        log.warning("No file of the base is for %s, so its databases stand alone", db_name)
    if found.left_out:
        message = "Left out of the base for %s, as they are for other devices, replaced, or of no known use: %s"
        log.warning(message, db_name, some_of(found.left_out))
    return found


def base_files(draft: Draft, db_name: str) -> BaseFiles:
    """The user's `--base`, or else the files of the MIOpen that was measured."""
    options = draft.options
    if draft.provider != PROVIDER or not options.use_base:
        return BaseFiles()
    if options.bases:
        return _given(options, db_name)
    if options.miopen.user:
        return BaseFiles()  # a user database hides the system's record by record, so it needs no copy of it
    return _installed(draft)
