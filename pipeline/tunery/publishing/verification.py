"""`tunery verify`: whether a release is sound."""

from pathlib import Path

from tunery.comparing.wrong_holdings import wrong_holdings
from tunery.options.measuring import MeasureSettings
from tunery.publishing.live import live_faults
from tunery.publishing.replay import replay_faults
from tunery.release.layout import changed_files, release_folder
from tunery.store.store import reading
from tunery.support.files import StrPath


def verify(
    release: StrPath, *, live: bool = False, settings: MeasureSettings | None = None, store: StrPath | None = None
) -> list[str]:
    """Check a release's checksums, and replay its files as their libraries would read them.

    Args:
        release: A release, or the folder that it is current in.
        live: Also ask the installed libraries what they pick. Raises Unavailable if none here reads the release.
        settings: For `live`. Its `options` can name the libraries to ask.
        store: Also name the release's candidates that this store has found wrong.

    Returns:
        A sentence for each fault. The list is empty if the release is sound.
    """
    root = release_folder(release)
    faults = changed_files(root)
    if faults:
        return faults
    faults = replay_faults(root)
    if store is not None:
        with reading(Path(store)) as db:
            faults += map(str, wrong_holdings(root, db))
    if live:
        faults += live_faults(root, settings or MeasureSettings())
    return faults
