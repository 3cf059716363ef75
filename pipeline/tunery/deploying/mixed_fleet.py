"""Choosing among the releases that a folder has for several builds of the libraries."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from tunery.cluster.workers import LocalWorker
from tunery.errors import log
from tunery.options.measuring import MeasureSettings
from tunery.providers import ProviderInfo
from tunery.release.layout import BUILDS, CURRENT, intact_release
from tunery.release.manifest import MANIFEST, Manifest, read_manifest
from tunery.support.files import StrPath


def find_installed(providers: Sequence[str], settings: MeasureSettings) -> Mapping[str, ProviderInfo | str]:
    """Each provider as this machine has it, or why it is unavailable."""
    with closing(LocalWorker(settings, [providers])) as worker:
        return worker.found


def _folder_builds(manifest: Manifest) -> set[tuple[str, str, str]]:
    return {(record["device"], record["provider"], record["build"]) for record in manifest["folders"]}


def fitting_release(release: StrPath, settings: MeasureSettings, *, check: bool = True) -> Path:
    """Of a folder's current release and those under its `builds`, the one that has the most of this machine's builds.

    The current one wins a tie, and is taken without `check`. Raises Refused if the release is not as it was published.
    """
    others = [path.parent for path in Path(release, BUILDS).glob(f"*/{CURRENT}/{MANIFEST}")]
    if not (check and others):
        return intact_release(release)
    others.sort(key=lambda path: path.resolve().name, reverse=True)  # the newest first
    current = [path for path in [Path(release, CURRENT)] if (path / MANIFEST).is_file()]
    builds = {path: _folder_builds(read_manifest(path)) for path in [*current, *others]}
    differing = set.union(*builds.values()) - set.intersection(*builds.values())
    found = find_installed(sorted({provider for _, provider, _ in differing}), settings)
    here = {info.target[:3] for info in found.values() if isinstance(info, ProviderInfo)}
    chosen = max(builds, key=lambda path: len(builds[path] & here))
    if chosen in others:
        log.info("This machine's build gets the release %s", chosen)
    return intact_release(chosen)
