"""The variables that make libraries load a release, and what would stop them."""

import hashlib
import json
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tunery.consumers import Loading, ReleaseFiles
from tunery.consumers.registry import any_library, installed_consumers
from tunery.deploying.mixed_fleet import find_installed, fitting_release
from tunery.errors import InputError
from tunery.options.measuring import MeasureSettings
from tunery.providers import ProviderInfo
from tunery.release.folders import loaded_folders, opened_folders
from tunery.release.manifest import FolderRecord, Manifest, consumer_reports, read_manifest
from tunery.support.caches import cache_root
from tunery.support.files import StrPath
from tunery.support.plugins import blamed_on

_WRITABLE_FOLDER_PREFIX = "tunery-user-db-"


class LoadedFiles(NamedTuple):
    """One consumer's files, and how they are brought to its library."""

    files: ReleaseFiles
    loading: Loading


@dataclass(frozen=True)
class Environment:
    """What an application needs in order to run under a release."""

    variables: Mapping[str, str]
    warnings: Sequence[str]
    """Why a library would not load the release, or might not run as it was measured."""
    folders: Mapping[str, Path]
    """Those that the libraries are pointed at, by provider."""
    find_db_ignored: bool = False
    """It is known that one of this machine's libraries will not read its files."""
    loaded: Sequence[LoadedFiles] = field(default=(), repr=False, compare=False)

    def exports(self) -> list[str]:
        """Lines for a POSIX shell."""
        return [f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()]


class _Folder(NamedTuple):
    record: FolderRecord
    files: ReleaseFiles


def _records_for(root: Path, manifest: Manifest, device: str | None) -> list[FolderRecord]:
    """`device` may also be a name that a library has for it."""
    records = manifest["folders"]
    if device is None:
        return records
    named = {record["device"] for record in records if record["device"] == device}
    if not named:
        for record in records:
            if any(device in files.device_names for files in opened_folders(root, manifest, record)):
                named.add(record["device"])
    if not named:
        devices = ", ".join(sorted({record["device"] for record in records}))
        raise InputError(f"the release has no device {device}, only {devices}")
    return [record for record in records if record["device"] in named]


def _folders_to_load(root: Path, manifest: Manifest, records: Sequence[FolderRecord]) -> list[_Folder]:
    folders = []
    for record in records:
        folders += [_Folder(record, files) for files in loaded_folders(root, manifest, record)]
    devices = sorted({folder.record["device"] for folder in folders})
    if len(devices) > 1:
        raise InputError(f"the release is for several devices; choose with --device: {', '.join(devices)}")
    return folders


def _missing_consumer_warnings(records: Sequence[FolderRecord]) -> list[str]:
    named = {name for record in records for name in consumer_reports(record)}
    missing = sorted(named - installed_consumers().keys())
    return [f"the consumer {name} is not installed, so its files are not loaded" for name in missing]


def _writable_folder(given: StrPath | None, root: Path) -> Path:
    if given is None:
        return Path(tempfile.mkdtemp(prefix=_WRITABLE_FOLDER_PREFIX))
    folder = Path(given).resolve()
    if root in folder.parents:
        raise InputError(f"{given} is inside the release, and libraries write to their user folder")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{given} is not an empty folder, and an old user record would hide the release's")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _lasting_folder(manifest: Manifest, record: FolderRecord) -> Path:
    """One for each content of a release and each GPU model."""
    digest = hashlib.sha256(json.dumps([record["device"], manifest["checksums"]]).encode()).hexdigest()
    folder = cache_root().resolve() / "releases" / digest[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _build_warnings(folder: _Folder, installed: ProviderInfo | str | None) -> Iterator[str]:
    record = folder.record
    library = folder.files.folder.library
    if isinstance(installed, str):
        yield f"the device and the build of {library} are not checked here: {installed}"
    elif installed and record["measured"] and record["build"] != installed.build:
        changed = [name for name, value in installed.build_facts.items() if record["facts"].get(name) != value]
        names = ", ".join(changed)
        yield f"the release was measured with another build of {library} than this one (it differs in {names})"


def _merged_variables(loaded: Sequence[LoadedFiles]) -> tuple[dict[str, str], list[str]]:
    """All variables, and a warning for each that two folders need. The first folder gets it."""
    variables: dict[str, str] = {}
    warnings = []
    for files, loading in loaded:
        for name, value in loading.variables.items():
            if variables.setdefault(name, value) != value:
                warnings.append(f"{name} can name only one folder, so that of {files.folder.provider} is not loaded")
    return variables, warnings


def _replaced_variable_warnings(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        before = os.environ.get(name)
        if not before or before == value:
            continue
        if not Path(before).name.startswith(_WRITABLE_FOLDER_PREFIX):  # that of an earlier call is no loss
            yield f"{name}={before} is replaced"


def _nothing_to_load(manifest: Manifest, device: str | None) -> str:
    held = ", ".join(f"{record['device']}/{record['provider']}" for record in manifest["folders"])
    which = f"no folder for {device}" if device else "no folder"
    return f"{which} is one that {any_library()} reads; the release has {held}"


def release_environment(
    release: StrPath,
    *,
    device: str | None = None,
    user_folder: StrPath | None = None,
    check: bool = True,
    settings: MeasureSettings | None = None,
    keep_caches: bool = False,
) -> Environment:
    """The environment variables that load a release. Raises Refused if the release is not as it was published.

    Args:
        release: A release, or the folder that it is current in.
        device: Which of the release's devices, if it has several.
        user_folder: An empty folder for libraries that write beside their files. By default a temporary one is made
            if it is needed, and is left for the application.
        check: Compare the release with this machine's GPU and libraries, and take a folder's release for their build.
        settings: For `check`. Its `options` can name the libraries.
        keep_caches: A library that compiles kernels gets a lasting folder for this release, as it does without a
            `user_folder`.
    """
    settings = settings or MeasureSettings()
    root = fitting_release(release, settings, check=check)
    manifest = read_manifest(root)
    records = _records_for(root, manifest, device or None)
    warnings = _missing_consumer_warnings(records)
    folders = _folders_to_load(root, manifest, records)
    if not folders:
        return Environment({}, [*warnings, _nothing_to_load(manifest, device)], {})

    paths = {folder.record["provider"]: folder.files.folder.path for folder in folders}
    found = find_installed(list(paths), settings) if check else {}
    writable_folder = cache(partial(_writable_folder, user_folder, root))
    loaded = []
    for folder in folders:
        installed = found.get(folder.record["provider"])
        is_lasting = folder.files.keeps_writable_folder and (keep_caches or user_folder is None)
        lasting_folder = partial(_lasting_folder, manifest, folder.record)
        with blamed_on(f"the consumer {folder.files.folder.consumer}"):
            loading = Loading(
                variables=folder.files.variables(lasting_folder if is_lasting else writable_folder),
                installed=installed if isinstance(installed, ProviderInfo) else None,
            )
            warnings += folder.files.warnings(loading)
        loaded.append(LoadedFiles(folder.files, loading))
        warnings += _build_warnings(folder, installed)
    if any("predicted" in folder.record for folder in folders):
        warnings.append("the release holds predicted entries, which are neither timed nor checked")
    if any(folder.record["unverified"] or folder.record["synthetic"] for folder in folders):
        warnings.append("the release holds results that are unchecked or synthetic")
    variables, clashes = _merged_variables(loaded)
    warnings += [*clashes, *_replaced_variable_warnings(variables)]
    is_ignored = any(files.is_ignored(loading) for files, loading in loaded)
    return Environment(variables, warnings, paths, is_ignored, loaded)
