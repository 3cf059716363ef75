"""Asking the installed libraries what they pick under a release."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tunery.cluster.workers import LocalWorker
from tunery.errors import Unavailable, log
from tunery.options.measuring import MeasureSettings
from tunery.providers import Candidate
from tunery.release.layout import read_manifest
from tunery.release.plans import read_plans
from tunery.store.rows import problem_from_row

# The folders of other providers are read by Tunery alone.
_CONSUMERS = ("miopen", "hipdnn")
# An imported database has too many records to ask about each, so this many are, evenly spread.
_IMPORTED_SAMPLE = 200


def _faults(worker: LocalWorker, device: Path, provider: str, imported: int) -> list[str]:
    faults, asked = [], 0
    for number, plan in enumerate(read_plans(device, provider)):
        first = plan[0]
        if first["source"] != "measured" and number % -(-imported // _IMPORTED_SAMPLE):
            continue
        if provider == "hipdnn":
            wanted = first["override_engine"]
        else:
            row = next((row for row in plan if row["in_find_db"]), None if first["find_key"] else first)
            wanted = row and f"{row['solver']}({row['params'] or ''})"
        if not wanted:
            continue
        picked = worker.default_candidate(provider, problem_from_row(first))
        asked += 1
        if isinstance(picked, Candidate):
            # A find-db says nothing of parameters, so an imported record may rest on the base's.
            params = picked.params if first["source"] == "measured" or first["params"] else ""
            picked = picked.engine if provider == "hipdnn" else f"{picked.solver}({params})"
        if picked != wanted:
            faults.append(f"{provider} picks {picked} for {first['find_key'] or first['problem_id']}, and not {wanted}")
    log.info("Asked %s about %d problems", provider, asked)
    return faults


def live_faults(release: Path, settings: MeasureSettings) -> list[str]:
    """For the folders that are meant for this machine's device. Raises Unavailable if there is none."""
    faults: list[str] = []
    passed_over = []
    reports = [report for report in read_manifest(release)["folders"] if report["provider"] in _CONSUMERS]
    for report in reports:
        device, provider = release / report["device"], report["provider"]
        options = {**settings.options, "release": str(device / provider)}
        with closing(LocalWorker(replace(settings, options=options), [[provider]])) as worker:
            profile = worker.found[provider]
            if isinstance(profile, str):
                passed_over.append(f"{provider} is unavailable: {profile}")
            elif report["device"] not in (profile.device.name, profile.facts.get("db_name")):
                passed_over.append(f"{report['device']} is not this machine's {profile.device.name}")
            else:
                if report["measured"] and profile.build != report["build"]:
                    log.warning("The release was measured with another build of %s than this one", provider)
                faults += _faults(worker, device, provider, report["imported"])
    if len(passed_over) == len(reports):
        raise Unavailable("no library here reads this release: " + ("; ".join(passed_over) or "it has no such folder"))
    return faults
