"""Asking the installed libraries what they pick under a release."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tunery.cluster.workers import LocalWorker
from tunery.consumers import Pick, ReleaseFiles
from tunery.errors import Unavailable, log
from tunery.options.measuring import MeasureSettings
from tunery.providers import Candidate
from tunery.release.folders import opened_folders
from tunery.release.manifest import FolderRecord, read_manifest

# An imported database has too many records to ask about each, so this many are, evenly spread.
_IMPORTED_SAMPLE = 200


def _as_told(picked: Candidate | str | None, expected: Pick) -> str:
    """What the library picked, in the terms of what was expected."""
    if not isinstance(picked, Candidate):
        return str(picked)
    if expected.solver is None and expected.params is None:
        return picked.engine
    return str(Pick(picked.solver, picked.params))


def _wrong_picks(worker: LocalWorker, files: ReleaseFiles, imported_count: int) -> Iterator[str]:
    provider = files.folder.provider
    step = max(1, math.ceil(imported_count / _IMPORTED_SAMPLE))
    asked = 0
    for number, plan in enumerate(files.folder.plans()):
        is_sampled = plan.is_measured or number % step == 0
        expected = files.expected(plan) if is_sampled else None
        if expected is None:
            continue
        picked = worker.default_candidate(provider, plan.read_problem())
        asked += 1
        if not (isinstance(picked, Candidate) and expected.matches(picked)):
            yield f"{provider} picks {_as_told(picked, expected)} for {plan.name}, and not {expected}"
    log.info("Asked %s about %d problems", provider, asked)


def _folder_faults(record: FolderRecord, loaded: Sequence[ReleaseFiles], settings: MeasureSettings) -> list[str]:
    """Raises Unavailable if the folder is not for this machine."""
    provider = record["provider"]
    options = {**settings.options, "release": str(loaded[0].folder.path)}
    with closing(LocalWorker(replace(settings, options=options), [[provider]])) as worker:
        installed = worker.found[provider]
        if isinstance(installed, str):
            raise Unavailable(f"{provider} is unavailable: {installed}")
        if record["device"] not in (installed.device.name, installed.facts.get("db_name")):
            raise Unavailable(f"{record['device']} is not this machine's {installed.device.name}")
        if record["measured"] and installed.build != record["build"]:
            log.warning("The release was measured with another build of %s than this one", provider)
        faults: list[str] = []
        for files in loaded:
            misses = files.misses(installed)
            faults += _wrong_picks(worker, files, record["imported"]) if misses is None else misses
        return faults


def live_faults(root: Path, settings: MeasureSettings) -> list[str]:
    """For the folders that are meant for this machine's device. Raises Unavailable if there is none."""
    manifest = read_manifest(root)
    faults = []
    reasons = []
    has_asked = False
    for record in manifest["folders"]:
        loaded = [files for files in opened_folders(root, manifest, record) if files.can_be_asked]
        if not loaded:
            continue
        try:
            faults += _folder_faults(record, loaded, settings)
        except Unavailable as reason:
            reasons.append(str(reason))
        else:
            has_asked = True
    if not has_asked:
        raise Unavailable(f"no library here reads this release: {'; '.join(reasons) or 'it has no such folder'}")
    return faults
