"""Putting a finished draft in its place: through the gate, and then as the current release."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunery.comparing.differences import Difference
from tunery.comparing.gate import Regression, Retime, regressions
from tunery.comparing.lost_records import LostRecords, lost_records
from tunery.comparing.wrong_holdings import wrong_holdings
from tunery.errors import InputError, Refused, log, some_of
from tunery.options.publishing import PublishOptions
from tunery.release.history import last_published, make_current
from tunery.release.layout import CURRENT, changed_files, current_fault, current_target, release_files, release_name
from tunery.release.manifest import Forced, read_manifest, write_manifest
from tunery.store.store import Store, reading
from tunery.support.locks import locked

REJECTED = ".rejected"
_REASONS_RECORDED = 1000
# These versions let `--no-base` replace a release that has a base. Over their releases it still does, with a warning.
_LENIENT_VERSIONS = ("0.1.", "0.2.")


@dataclass(frozen=True)
class Gate:
    """What a draft is judged by."""

    options: PublishOptions
    store: Store
    """It knows which of the current release's candidates are wrong."""
    retime: Retime | None


@dataclass(frozen=True)
class _Objections:
    """What the gate has against a draft."""

    problems: Sequence[Difference] = ()
    records: Sequence[LostRecords] = ()


def _is_repeat(out: Path, draft: Path) -> bool:
    """Publishing the same again must not wipe out the record that it was forced."""
    current = current_target(out)
    if current.parent != out.resolve() or changed_files(current):
        return False
    manifest = read_manifest(current)
    manifest.pop("forced", None)
    return manifest == read_manifest(draft)


def _release_to_beat(out: Path, draft: Path) -> Path | None:
    """The current release or, if the link is broken, the latest. None for a folder's first, or for the same again.

    Raises InputError if that release is damaged or gone. An older one will not do, since it may hold less.
    """
    name = release_name(draft)
    if current_target(out).name == name:
        return None
    release = out / CURRENT
    link_fault = current_fault(out)
    if link_fault:
        latest = last_published(out)
        if latest is None and release.is_symlink():
            raise InputError(link_fault)
        if latest is None:
            return None
        log.warning("%s, so the gate takes %s, which was published last", link_fault, latest)
        if latest == name:
            return None
        release = out / latest
    faults = changed_files(release.resolve(), allow_extra=True)
    if faults:
        raise InputError(some_of(faults))
    return release


def _objections(old: Path | None, draft: Path, gate: Gate) -> _Objections:
    """Raises InputError if the old release cannot be read."""
    if old is None:
        return _Objections()
    with reading(gate.store.path) as db:
        wrong = wrong_holdings(old, db)
    problems = regressions(old, draft, gate.options.thresholds, gate.retime, wrong)
    records = lost_records(old, draft)
    if not gate.options.predicted and any("predicted" in folder for folder in read_manifest(old)["folders"]):
        log.warning("The predicted entries of the current release are left out; --predicted keeps them")
    if not gate.options.use_base and read_manifest(old)["tunery_version"].startswith(_LENIENT_VERSIONS):
        for lost in records:
            log.warning("With --no-base, in %s", lost)
        return _Objections(problems)
    return _Objections(problems, records)


def _pass_gate(out: Path, draft: Path, gate: Gate) -> None:
    """Raises Refused. A draft that is worse than the current release is kept for a look at it."""
    current = out / CURRENT
    try:
        old = _release_to_beat(out, draft)
        found = _objections(old, draft, gate)
    except InputError as error:
        raise Refused(
            f"{current} cannot be compared with: {error}. "
            "`tunery rollback` makes an intact release current, and --force publishes all the same"
        ) from None
    if old is None or not (found.problems or found.records):
        return
    rejected = out / REJECTED
    shutil.rmtree(rejected, ignore_errors=True)
    draft.rename(rejected)
    if found.problems:
        for lost in found.records:
            log.warning("%s", lost)
        raise Regression(found.problems, old, rejected)
    lines = [f"{current} is left as it is, because the new release's files hold less:"]
    lines += [f"  {lost}" for lost in found.records]
    lines.append(f"Check --base, --no-base and --user-db. The draft is in {rejected}; --force publishes all the same")
    raise Refused("\n".join(lines))


def _force_gate(out: Path, draft: Path, gate: Gate) -> None:
    """Records in the draft's manifest what the gate has against it."""
    over = current_target(out).name if (out / CURRENT).is_symlink() else None
    manifest = read_manifest(draft)
    try:
        old = _release_to_beat(out, draft)
        found = _objections(old, draft, gate)
    except InputError:
        manifest["forced"] = Forced(over=over, unreadable=True, regressions=0, reasons=[])
    else:
        if old is not None:
            over = old.resolve().name
        if found.problems:
            log.warning("Publishing by force, although %d problems are worse than in %s", len(found.problems), over)
        for lost in found.records:
            log.warning("Publishing by force, although in %s", lost)
        reasons = [str(reason) for reason in (*found.records, *found.problems[:_REASONS_RECORDED])]
        manifest["forced"] = Forced(over=over, regressions=len(found.problems), reasons=reasons)
    write_manifest(draft, manifest)


def promote(out: Path, draft: Path, gate: Gate) -> Path:
    """`draft` is in a temporary folder within `out`. Returns the release's folder."""
    for name in release_files(draft):
        with (draft / name).open("rb") as file:
            os.fsync(file.fileno())
    with locked(out):
        if _is_repeat(out, draft):
            return out / current_target(out).name
        if gate.options.force:
            _force_gate(out, draft, gate)
        else:
            _pass_gate(out, draft, gate)
        release = out / release_name(draft)
        if release.exists() and changed_files(release):
            release.rename(draft.with_name("damaged"))  # it goes with the temporary folder
        if not release.exists():
            draft.rename(release)
        make_current(out, release.name)
    return release
