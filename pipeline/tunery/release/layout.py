"""The layout of releases on disk, and their manifests."""

import json
import re
from pathlib import Path
from typing import Any
from uuid import uuid4

from tunery.errors import InputError, Refused
from tunery.support.files import StrPath, is_sqlite_scratch, sha256, write_lines

FORMAT = 1
MANIFEST = "manifest.json"
CURRENT = "current"
_PUBLISHED_NAME = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{10}")


def release_folder(path: StrPath) -> Path:
    """A release, given itself or the folder that it is current in."""
    for folder in (Path(path), Path(path, CURRENT)):
        if (folder / MANIFEST).is_file():
            return folder.resolve()
    raise InputError(f"{path} is not a release: it has no {MANIFEST}")


def read_manifest(release: Path) -> dict[str, Any]:
    path = release / MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        newer = manifest["format"] > FORMAT
        if not newer and not (manifest["checksums"].keys() and manifest["folders"] and manifest["runs"]):
            raise ValueError("it lists nothing")
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    if newer:
        raise InputError(f"{release} has release format {manifest['format']}, and this Tunery reads up to {FORMAT}")
    return manifest


def write_manifest(release: Path, manifest: dict[str, Any]) -> None:
    write_lines(release / MANIFEST, [json.dumps(manifest, indent=1, default=str, allow_nan=False)])


def release_files(release: Path) -> list[str]:
    """All but the manifest."""
    paths = (path for path in release.rglob("*") if not (path.is_dir() or is_sqlite_scratch(path)))
    files = (path.relative_to(release).as_posix() for path in paths)
    return sorted(name for name in files if name != MANIFEST)


def release_name(release: Path) -> str:
    """When its newest run began, and the checksum of its manifest, which holds those of the rest."""
    newest = read_manifest(release)["runs"][-1]["run_id"]
    return f"{newest.rpartition('-')[0]}-{sha256(release / MANIFEST)[:10]}"


def changed_files(release: Path) -> list[str]:
    """A sentence for each file that is not as it was published."""
    try:
        expected = read_manifest(release)["checksums"]
    except InputError as error:
        return [str(error)]
    present = release_files(release)
    faults = [f"{name} is missing" for name in expected if name not in present]
    faults += [f"{name} is not in the manifest" for name in present if name not in expected]
    faults += [
        f"{name} has changed" for name in present if name in expected and sha256(release / name) != expected[name]
    ]
    if _PUBLISHED_NAME.fullmatch(release.name) and release.name != release_name(release):
        faults.append(f"{MANIFEST} has changed")
    return faults


def intact_release(release: StrPath) -> Path:
    """The release's folder. Raises Refused if a file is not as it was published."""
    root = release_folder(release)
    if faults := changed_files(root):
        raise Refused(f"{release} is not as it was published: {'; '.join(faults)}")
    return root


def point_current(out: Path, name: str) -> None:
    link = out / f".{uuid4().hex}.tmp"
    link.symlink_to(name)
    link.replace(out / CURRENT)
