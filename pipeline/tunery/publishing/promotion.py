"""Putting a finished draft in its place: through the gate, and then as the current release."""

import os
import shutil
from pathlib import Path

from tunery.comparing.differences import Difference
from tunery.comparing.gate import Regression, Retime, regressions
from tunery.errors import InputError, Refused, log
from tunery.options.publishing import PublishOptions
from tunery.release.history import make_current
from tunery.release.layout import CURRENT, changed_files, release_files, release_name
from tunery.release.manifest import Forced, read_manifest, write_manifest
from tunery.support.locks import locked

REJECTED = ".rejected"
_REASONS_RECORDED = 1000


def _is_repeat(current: Path, draft: Path) -> bool:
    """Publishing the same again must not wipe out the record that it was forced."""
    if not current.exists() or changed_files(current.resolve()):
        return False
    manifest = read_manifest(current)
    manifest.pop("forced", None)
    return manifest == read_manifest(draft)


def _regressions(current: Path, draft: Path, options: PublishOptions, retime: Retime | None) -> list[Difference]:
    """Raises InputError if the current release cannot be read."""
    if not current.exists() or current.resolve().name == release_name(draft):
        return []
    return regressions(current, draft, options.thresholds, retime)


def _pass_gate(current: Path, draft: Path, options: PublishOptions, retime: Retime | None) -> None:
    """Raises Refused. A draft that is worse than the current release is kept for a look at it."""
    try:
        found = _regressions(current, draft, options, retime)
    except InputError as error:
        raise Refused(f"{current} cannot be compared with: {error}. --force publishes all the same") from None
    if found:
        rejected = current.with_name(REJECTED)
        shutil.rmtree(rejected, ignore_errors=True)
        draft.rename(rejected)
        raise Regression(found, current, rejected)


def _force_gate(current: Path, draft: Path, options: PublishOptions, retime: Retime | None) -> None:
    """Records in the draft's manifest what the gate has against it."""
    over = current.resolve().name if current.exists() else None
    manifest = read_manifest(draft)
    try:
        found = _regressions(current, draft, options, retime)
    except InputError:
        manifest["forced"] = Forced(over=over, unreadable=True, regressions=0, reasons=[])
    else:
        if found:
            log.warning("Publishing by force, although %d problems are worse than in %s", len(found), over)
        reasons = [str(difference) for difference in found[:_REASONS_RECORDED]]
        manifest["forced"] = Forced(over=over, regressions=len(found), reasons=reasons)
    write_manifest(draft, manifest)


def promote(out: Path, draft: Path, options: PublishOptions, retime: Retime | None) -> Path:
    """`draft` is in a temporary folder within `out`. Returns the release's folder."""
    for name in release_files(draft):
        with (draft / name).open("rb") as file:
            os.fsync(file.fileno())
    current = out / CURRENT
    with locked(out):
        if _is_repeat(current, draft):
            return out / current.resolve().name
        if options.force:
            _force_gate(current, draft, options, retime)
        else:
            _pass_gate(current, draft, options, retime)
        release = out / release_name(draft)
        if release.exists() and changed_files(release):
            release.rename(draft.with_name("damaged"))  # it goes with the temporary folder
        if not release.exists():
            draft.rename(release)
        make_current(out, release.name)
    return release
