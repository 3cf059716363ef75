"""Putting a finished draft in its place: through the gate, and then as the current release."""

import os
import shutil
from pathlib import Path
from typing import Any

from tunery.comparing.gate import Regression, Retime, regressions
from tunery.errors import InputError, Refused, log
from tunery.options.publishing import PublishOptions
from tunery.release.history import make_current
from tunery.release.layout import CURRENT, changed_files, read_manifest, release_files, release_name, write_manifest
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


def _pass_gate(out: Path, draft: Path, options: PublishOptions, retime: Retime | None) -> None:
    current, found = out / CURRENT, []
    forced: dict[str, Any] = {"over": current.resolve().name if current.exists() else None}
    if current.exists() and current.resolve().name != release_name(draft):
        try:
            found = regressions(current, draft, options.thresholds, retime)
        except InputError as error:
            if not options.force:
                raise Refused(f"{current} cannot be compared with: {error}. --force publishes all the same") from None
            forced["unreadable"] = True
    if options.force:
        if found:
            log.warning("Publishing by force, although %d problems are worse than in %s", len(found), forced["over"])
        forced |= {"regressions": len(found), "reasons": list(map(str, found[:_REASONS_RECORDED]))}
        write_manifest(draft, read_manifest(draft) | {"forced": forced})
    elif found:
        shutil.rmtree(out / REJECTED, ignore_errors=True)
        draft.rename(out / REJECTED)
        raise Regression(found, current, out / REJECTED)


def promote(out: Path, draft: Path, options: PublishOptions, retime: Retime | None) -> Path:
    """`draft` is in a temporary folder within `out`."""
    for name in release_files(draft):
        with (draft / name).open("rb") as file:
            os.fsync(file.fileno())
    with locked(out):
        if _is_repeat(out / CURRENT, draft):
            return out / (out / CURRENT).resolve().name
        _pass_gate(out, draft, options, retime)
        release = out / release_name(draft)
        if release.exists() and changed_files(release):
            release.rename(draft.with_name("damaged"))
        if not release.exists():
            draft.rename(release)
        make_current(out, release.name)
    return release
