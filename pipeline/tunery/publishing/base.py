"""The databases that a release lays its records over.

MIOPEN_SYSTEM_DB_PATH hides the installed folder, so without them every shape that we did not tune would slow down.
"""

from dataclasses import dataclass, field
from pathlib import Path

from tunery.errors import InputError, log
from tunery.files import Source, files_in
from tunery.formats.miopen.databases import database_kind
from tunery.formats.miopen.names import base_in, is_companion
from tunery.publishing.options import PublishOptions
from tunery.publishing.selection import Folder
from tunery.store.store import Store


@dataclass
class BaseFiles:
    find_dbs: list[Source] = field(default_factory=list)
    perf_dbs: list[Source] = field(default_factory=list)
    companions: list[Source] = field(default_factory=list)
    """Heuristic models and the like, which are copied as they are."""

    @property
    def all(self) -> list[Source]:
        return self.find_dbs + self.perf_dbs + self.companions


def _given(options: PublishOptions, db_name: str) -> list[Source]:
    files = []
    for given in options.bases:
        if not Path(given).exists():
            raise InputError(f"{given}: no such file or folder")
        for name in files_in(given):
            file = Source(Path(name), str(name))
            base = base_in(file.plain_name)
            named_for_us = base.name == db_name if base else name is given
            if is_companion(file.plain_name, db_name) or (named_for_us and ".OpenCL." not in file.plain_name):
                files.append(file)
    if not files:
        log.warning("No file of the base is for %s, so its databases stand alone", db_name)
    return files


def base_files(store: Store, folder: Folder, db_name: str, options: PublishOptions) -> BaseFiles:
    found = BaseFiles()
    if folder.provider != "miopen" or not options.use_base:
        return found
    # A user database hides the system's record by record, so it needs no copy of the installed one.
    installed = {} if options.miopen.user else folder.files
    files = [Source(store.blob_path(digest), name) for name, digest in installed.items()]
    for file in _given(options, db_name) if options.bases else files:
        if is_companion(file.plain_name, db_name):
            found.companions.append(file)
        elif (kind := database_kind(file, file.head())) in ("find-db", "perf-db"):
            (found.find_dbs if kind == "find-db" else found.perf_dbs).append(file)
        elif str(file.path) in map(str, options.bases):
            raise InputError(f"{file.name}: neither a find-db nor a perf-db, so it cannot be a base")
    return found
