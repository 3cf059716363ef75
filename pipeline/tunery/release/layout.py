"""The layout of releases on disk, and whether one is as it was published."""

import os
import re
from pathlib import Path
from uuid import uuid4

from tunery.errors import InputError, Refused
from tunery.release.manifest import MANIFEST, read_manifest
from tunery.support.files import StrPath, is_sqlite_scratch, sha256

CURRENT = "current"
# In a folder of releases. It holds further such folders, for machines with other builds of the libraries.
BUILDS = "builds"
PUBLISHED_NAME = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{10}")


def release_folder(path: StrPath) -> Path:
    """A release, given itself or the folder that it is current in."""
    for folder in (Path(path), Path(path, CURRENT)):
        if (folder / MANIFEST).is_file():
            return folder.resolve()
    raise InputError(f"{path} is not a release: it has no {MANIFEST}")


def release_files(release: Path) -> list[str]:
    """The paths within a release of all its files but the manifest."""
    names = []
    for path in release.rglob("*"):
        if not (path.is_dir() or is_sqlite_scratch(path) or path == release / MANIFEST):
            names.append(path.relative_to(release).as_posix())
    return sorted(names)


def release_name(release: Path) -> str:
    """When its newest run began, and the checksum of its manifest, which holds the checksums of the rest."""
    newest_run = read_manifest(release)["runs"][-1]["run_id"]
    began = newest_run.rpartition("-")[0]
    return f"{began}-{sha256(release / MANIFEST)[:10]}"


def changed_files(release: Path, *, allow_extra: bool = False) -> list[str]:
    """A sentence for each file that is not as it was published. `allow_extra` passes over those that were added."""
    try:
        checksums = read_manifest(release)["checksums"]
    except InputError as error:
        return [str(error)]
    present = release_files(release)
    faults = [f"{name} is missing" for name in checksums if name not in present]
    for name in present:
        if name not in checksums:
            if not allow_extra:
                faults.append(f"{name} is not in the manifest")
        elif sha256(release / name) != checksums[name]:
            faults.append(f"{name} has changed")
    if PUBLISHED_NAME.fullmatch(release.name) and release.name != release_name(release):
        faults.append(f"{MANIFEST} has changed")
    return faults


def intact_release(release: StrPath) -> Path:
    """The release's folder. Raises Refused if a file is not as it was published."""
    root = release_folder(release)
    faults = changed_files(root)
    if faults:
        raise Refused(f"{release} is not as it was published: {'; '.join(faults)}")
    return root


def current_target(out: Path) -> Path:
    """Where the link `current` leads, whether or not anything is there. Unlike `Path.resolve`, it survives a loop."""
    return Path(os.path.realpath(out / CURRENT))


def current_fault(out: Path) -> str | None:
    """A sentence on why `current` does not lead to a release, or None if it does."""
    link = out / CURRENT
    if (link / MANIFEST).is_file():
        return None
    if not os.path.lexists(link):
        return f"{link} is missing"
    if not link.exists():
        return f"{link} points at {link.readlink()}, which does not exist"
    return f"{link} leads to no release, since {current_target(out) / MANIFEST} is missing"


def point_current(out: Path, name: str) -> None:
    """Make the link `current` name this release, in one step."""
    link = out / f".{uuid4().hex}.tmp"
    link.symlink_to(name)
    link.replace(out / CURRENT)


def selector_path(device: Path, provider: str) -> Path:
    """Beside the provider's folder, of which a library may read every file."""
    return device / f"{provider}.selector.npz"
