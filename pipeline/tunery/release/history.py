"""The releases of a folder, in the order of their publication, and going back to one."""

from dataclasses import dataclass
from pathlib import Path

from tunery.errors import InputError, Refused, log
from tunery.options.places import DEFAULT_OUT
from tunery.release.layout import CURRENT, intact_release, point_current
from tunery.release.manifest import MANIFEST, Manifest, read_manifest
from tunery.support.files import StrPath, write_lines
from tunery.support.locks import locked

# A release's name tells when its results were measured, and not when it was published. This file has that order.
_ORDER = ".published"


@dataclass(frozen=True)
class Listed:
    """One release of a folder."""

    name: str
    current: bool
    devices: list[str]
    problems: int
    gain: float | None
    """Over the defaults, weighted by calls."""
    unverified: bool
    """It holds unchecked or synthetic results."""
    forced: bool
    """It was published with `--force`."""


def _names(out: Path) -> list[str]:
    """The oldest first. Releases that were copied into the folder come before those that were published there."""
    found = {path.parent.name for path in out.glob(f"[!.]*/{MANIFEST}") if not path.parent.is_symlink()}
    order = out / _ORDER
    noted = order.read_text(encoding="utf-8").splitlines() if order.exists() else []
    published = [name for name in noted if name in found]
    return sorted(found.difference(noted)) + published


def make_current(out: Path, name: str) -> None:
    """Note a release as the latest, and make it current. The caller holds the folder's lock."""
    earlier = [other for other in _names(out) if other != name]
    write_lines(out / _ORDER, [*earlier, name])
    point_current(out, name)


def _overall_gain(manifest: Manifest) -> float | None:
    gains = [folder["gain"] for folder in manifest["folders"] if folder["gain"]]
    if not gains:
        return None
    return sum(gain["default_ms"] for gain in gains) / sum(gain["tuned_ms"] for gain in gains)


def _listed(release: Path) -> Listed:
    manifest = read_manifest(release)
    folders = manifest["folders"]
    return Listed(
        name=release.name,
        current=release.resolve() == (release.parent / CURRENT).resolve(),
        devices=sorted({folder["device"] for folder in folders}),
        problems=sum(folder["measured"] + folder["imported"] for folder in folders),
        gain=_overall_gain(manifest),
        unverified=manifest["unverified"],
        forced="forced" in manifest,
    )


def _existing_names(out: Path) -> list[str]:
    names = _names(out)
    if not names:
        raise InputError(f"{out} holds no release; `tunery tune` or `tunery publish` writes one")
    return names


def releases(out: StrPath = DEFAULT_OUT) -> list[Listed]:
    """List the releases of a folder, the oldest first. One whose manifest is damaged is logged and left out.

    Args:
        out: The folder of releases.
    """
    found = []
    for name in _existing_names(Path(out)):
        try:
            found.append(_listed(Path(out, name)))
        except InputError as error:
            log.warning("%s", error)
    return found


def _name_before_current(out: Path, names: list[str]) -> str:
    current = (out / CURRENT).resolve().name
    if current not in names:
        return names[-1]
    if current == names[0]:
        raise Refused(f"{current} is the first release of {out}, so there is none to go back to")
    return names[names.index(current) - 1]


def rollback(release: StrPath | None = None, *, out: StrPath = DEFAULT_OUT) -> Path:
    """Make an earlier release current, and return its folder. Raises Refused if it is not as it was published.

    Args:
        release: Its name or path. By default, the one that was published before the current one.
        out: The folder of releases.
    """
    out = Path(out)
    names = _existing_names(out)
    with locked(out):
        name = _name_before_current(out, names) if release is None else Path(release).name
        if name not in names:
            raise InputError(f"{out} has no release {name}; `tunery releases` lists them")
        intact_release(out / name)
        point_current(out, name)
    return out / name
