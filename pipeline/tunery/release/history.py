"""The releases of a folder, in the order of their publication, and going back to one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunery.errors import InputError, Refused, log
from tunery.options.places import DEFAULT_OUT
from tunery.release.layout import CURRENT, MANIFEST, intact_release, point_current, read_manifest
from tunery.support.files import StrPath, write_lines
from tunery.support.locks import locked

# A release's name tells when its results were measured, and not when it was published.
_ORDER = ".published"


@dataclass(frozen=True)
class Listed:
    name: str
    current: bool
    devices: list[str]
    problems: int
    gain: float | None
    """Over the defaults, weighted by calls."""
    unverified: bool
    forced: bool


def _names(out: Path) -> list[str]:
    found = {path.parent.name for path in out.glob(f"[!.]*/{MANIFEST}") if not path.parent.is_symlink()}
    noted = (out / _ORDER).read_text(encoding="utf-8").splitlines() if (out / _ORDER).exists() else []
    return [*sorted(found.difference(noted)), *(name for name in noted if name in found)]


def make_current(out: Path, name: str) -> None:
    """As the latest publication. The caller holds the folder's lock."""
    write_lines(out / _ORDER, [*(other for other in _names(out) if other != name), name])
    point_current(out, name)


def _listed(release: Path, manifest: dict[str, Any]) -> Listed:
    folders = manifest["folders"]
    gains = [folder["gain"] for folder in folders if folder["gain"]]
    return Listed(
        release.name,
        release.resolve() == (release.parent / CURRENT).resolve(),
        sorted({folder["device"] for folder in folders}),
        sum(folder["measured"] + folder["imported"] for folder in folders),
        sum(own["default_ms"] for own in gains) / sum(own["tuned_ms"] for own in gains) if gains else None,
        manifest["unverified"],
        "forced" in manifest,
    )


def _existing_names(out: Path) -> list[str]:
    if not (names := _names(out)):
        raise InputError(f"{out} holds no release; `tunery tune` or `tunery publish` writes one")
    return names


def releases(out: StrPath = DEFAULT_OUT) -> list[Listed]:
    """The oldest first."""
    found = []
    for release in (Path(out, name) for name in _existing_names(Path(out))):
        try:
            found.append(_listed(release, read_manifest(release)))
        except InputError as error:
            log.warning("%s", error)
    return found


def rollback(release: StrPath | None = None, *, out: StrPath = DEFAULT_OUT) -> Path:
    """Make a release current: the one named, or the one published before the current one."""
    out = Path(out)
    names = _existing_names(out)
    with locked(out):
        current = (out / CURRENT).resolve().name
        if release is not None:
            name = Path(release).name
        elif earlier := names[: names.index(current)] if current in names else names:
            name = earlier[-1]
        else:
            raise Refused(f"{current} is the first release of {out}, so there is none to go back to")
        if name not in names:
            raise InputError(f"{out} has no release {name}; `tunery releases` lists them")
        intact_release(out / name)
        point_current(out, name)
    return out / name
