"""The releases of a folder, in the order of their publication, and going back to one."""

from dataclasses import dataclass
from pathlib import Path

from tunery.errors import InputError, Refused, log, some_of
from tunery.options.places import DEFAULT_OUT
from tunery.release.layout import (
    PUBLISHED_NAME,
    changed_files,
    current_fault,
    current_target,
    intact_release,
    point_current,
)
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


def _noted_names(out: Path) -> list[str]:
    order = out / _ORDER
    if not order.exists():
        return []
    return list(dict.fromkeys(order.read_text(encoding="utf-8", errors="replace").splitlines()))


def _is_release(folder: Path) -> bool:
    """One that has lost its manifest is still known by its name."""
    if folder.is_symlink() or not folder.is_dir():
        return False
    return (folder / MANIFEST).exists() or PUBLISHED_NAME.fullmatch(folder.name) is not None


def _names(out: Path, *, without: str | None = None) -> list[str]:
    """The oldest first. Releases that were copied into the folder come before those that were published there."""
    found = {path.name for path in out.glob("[!.]*") if path.name != without and _is_release(path)}
    noted = [name for name in _noted_names(out) if name != without]
    published = [name for name in noted if name in found]
    others = sorted(found.difference(noted))
    if others and len(published) < len(noted):
        # A line without a release, and a release without a line, are what damage to the file leaves.
        log.warning("%s does not match the folder's releases, so they are ordered by name", out / _ORDER)
        return sorted(found)
    if others and len(found) > 1:
        log.warning("%s does not list %s, so these count as the oldest, by name", out / _ORDER, some_of(others))
    return others + published


def last_published(out: Path) -> str | None:
    """The name of the folder's latest release, which may since have been deleted. None if no release is left."""
    names = _names(out)
    if not names:
        return None
    noted = _noted_names(out)
    if set(names).issubset(noted):
        return noted[-1]
    # The order is not known for sure. A name begins with the time of the release's newest run, by the store's clock.
    return max(names)


def make_current(out: Path, name: str) -> None:
    """Note a release as the latest, and make it current. The caller holds the folder's lock."""
    earlier = _names(out, without=name)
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
        current=release.resolve() == current_target(release.parent),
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
    fault = current_fault(Path(out))
    if fault:
        log.warning("%s; `tunery rollback` makes a release current", fault)
    return found


def _newest_intact(out: Path, names: list[str]) -> str:
    for name in reversed(names):
        faults = changed_files(out / name)
        if not faults:
            return name
        log.warning("%s is passed over: %s", out / name, "; ".join(faults))
    raise Refused(f"no release of {out} is as it was published; `tunery publish --force` writes a new one")


def _name_before_current(out: Path, names: list[str]) -> str:
    current = current_target(out).name
    if current not in names:
        return _newest_intact(out, names)
    if current == names[0]:
        raise Refused(f"{current} is the first release of {out}, so there is none to go back to")
    return names[names.index(current) - 1]


def rollback(release: StrPath | None = None, *, out: StrPath = DEFAULT_OUT) -> Path:
    """Make an earlier release current, and return its folder. Raises Refused if it is not as it was published.

    Args:
        release: Its name or path. By default, the one that was published before the current one, or the newest
            intact one if none is current.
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
