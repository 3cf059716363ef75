"""`tunery bug-report`: one archive with all that a vendor needs, and nothing of the user's machine."""

import json
import shlex
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from tunery import __version__
from tunery.errors import InputError, some_of
from tunery.machine.bugs.redacting import Redactor
from tunery.machine.bugs.rerunning import Rerun, rerun
from tunery.machine.bugs.suspects import Suspect, suspects
from tunery.options.flags import flags_for
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_BUG_REPORT, DEFAULT_STORE
from tunery.options.publishing import Thresholds
from tunery.problems.describe import describe
from tunery.problems.problem import Problem
from tunery.problems.serialisation import problem_to_text
from tunery.providers import Candidate, Reproducer, provider_class
from tunery.providers.info import build_facts
from tunery.report.inspection import raced_problem, run_settings
from tunery.store.attachments import with_attachments
from tunery.store.store import Store, reading, records
from tunery.support.files import StrPath, replacing

_DEVICE = "SELECT product, vendor, arch, compute_units, synthetic FROM devices WHERE device = ?"
_FACTS = """
    SELECT build, facts FROM builds WHERE device = ? AND provider = ? AND build IN (?, ?) ORDER BY last_seen DESC"""
# The solver's results on both builds, beside the default's.
_RESULTS = """
    SELECT build, method, finished_at, solver, params, is_default, status, message, failed_check, error, tolerance,
        time_ms, samples_ms, workspace_bytes, math, clock_mhz, throttling, noise
    FROM results WHERE (device, provider, problem_id) = (?, ?, ?) AND build IN (?, ?)
        AND (is_default OR solver = ? AND (params = ? OR place = 1))
    ORDER BY finished_at, place"""


@dataclass(frozen=True)
class BugReport:
    """What `bug_report` has written."""

    path: Path
    suspect: Suspect
    files: Sequence[str]
    variables: Mapping[str, str]
    """The only environment variables that it holds."""
    rerun: str
    """How the candidate did on this machine, or why it was not run."""


class _Evidence(NamedTuple):
    """What the store knows."""

    problem: Problem
    device: dict[str, Any]
    facts: dict[str, dict[str, str]]
    """By build."""
    results: list[dict[str, Any]]
    settings: MeasureSettings
    hosts: list[str]


def _chosen(found: Sequence[Suspect], wanted: Mapping[str, str | None], store: StrPath) -> Suspect:
    """The latest that fits, if all that do are of one solver on one device."""
    if not found:
        raise InputError(f"{store} has no failed or regressed candidate of that problem; `tunery bug-report` lists all")
    fitting = [one for one in found if one.fits(**wanted)]
    if len({(one.device, one.provider, one.solver) for one in fitting}) == 1:
        return fitting[0]
    names = list(
        dict.fromkeys(f"{one.solver} ({one.fault}, {one.provider} on {one.device})" for one in fitting or found)
    )
    raise InputError(f"{'several candidates fit' if fitting else 'no candidate fits'}; choose among {some_of(names)}")


def _evidence(db: duckdb.DuckDBPyConnection, suspect: Suspect) -> _Evidence:
    target = [suspect.device, suspect.provider]
    builds = [suspect.build, suspect.old_build]
    runs = records(db, "SELECT settings FROM runs WHERE run_id = ?", [suspect.run_id])
    hosts = db.execute("SELECT DISTINCT host FROM stored_results WHERE host NOT NULL").fetchall()
    return _Evidence(
        problem=raced_problem(db, vars(suspect)),
        device=records(db, _DEVICE, [suspect.device])[0],
        facts={build: build_facts(json.loads(text)) for build, text in db.execute(_FACTS, target + builds).fetchall()},
        results=records(db, _RESULTS, [*target, suspect.problem_id, *builds, suspect.solver, suspect.params]),
        settings=run_settings(runs[0] if runs else {"settings": None}),
        hosts=[host for (host,) in hosts],
    )


def _script(reproducer: Reproducer) -> str:
    exports = [f"export {name}={shlex.quote(value)}" for name, value in reproducer.variables.items()]
    return "\n".join(["#!/bin/sh", 'cd "$(dirname "$0")" || exit', *exports, f"exec {reproducer.command}", ""])


def _tunery_command(suspect: Suspect, settings: MeasureSettings) -> str:
    """Without providers' options, which are mostly paths."""
    flags = flags_for(replace(settings, solvers=(suspect.solver,), options={}, quick=False))
    return shlex.join(
        ["tunery", "tune", "problem.jsonl", "--no-prefect", "--no-ray", "--provider", suspect.provider, *flags]
    )


def _summary(suspect: Suspect, report: Mapping[str, Any]) -> str:
    lines = [
        f"{suspect.solver} {suspect.params}".strip() + f" of {suspect.provider}: {suspect.fault}",
        "",
        f"Problem:  {report['problem']['op']} {report['problem']['shape']}",
        f"Device:   {report['device']['product']} ({report['device']['arch']})",
        f"Finding:  {report['message']}",
        f"Rerun:    {report['rerun']}",
    ]
    if report["device"]["synthetic"]:
        lines.append("Caution:  the device was a stand-in for a GPU")
    for build, facts in report["builds"].items():
        lines += ["", f"Build {build}:", *(f"  {name}: {value}" for name, value in facts.items())]
    lines += ["", "To reproduce it:"]
    if report["command"]:
        lines.append(f"  With the library's own program: sh reproduce.sh, which runs {report['command']}")
    else:
        lines.append("  No program of the library's own can run this problem.")
    lines.append(f"  With Tunery {report['tunery']} and its output check: {report['tunery_command']}")
    lines += ["", "The only paths in this archive are those of its files:", *(f"  {name}" for name in report["files"])]
    variables = [f"  {name}={value}" for name, value in report["variables"].items()]
    lines += ["The only environment variables in it:", *(variables or ["  none"])]
    return "\n".join([*lines, ""])


def _contents(suspect: Suspect, evidence: _Evidence, again: Rerun) -> tuple[dict[str, str], dict[str, Any]]:
    """The archive's files by name, and the report that is among them."""
    problem = evidence.problem
    provider = provider_class(suspect.provider)
    candidate = Candidate(suspect.engine, suspect.solver, suspect.params, suspect.algorithm)
    reproducer = provider.reproducer(problem, candidate, evidence.facts[suspect.build])
    files = {"problem.jsonl": f"{problem_to_text(problem)}\n"}
    variables = dict(provider.log_variables) if again.log is not None else {}
    if reproducer is not None:
        files |= {"reproduce.sh": _script(reproducer), **reproducer.files}
        variables |= reproducer.variables

    secrets = [*evidence.hosts, *(value for value in evidence.settings.options.values() if "/" in value)]
    public = json.dumps([evidence.device, suspect.device, suspect.provider, suspect.solver, suspect.params, "tunery"])
    clean = Redactor(variables=variables, secrets=secrets, public=public).clean
    if again.log is not None:
        files["log.txt"] = clean(again.log)
    report = {
        "fault": suspect.fault,
        "message": clean(suspect.message or ""),
        "provider": suspect.provider,
        "candidate": {"engine": suspect.engine, "solver": suspect.solver, "params": suspect.params},
        "problem": {"id": problem.id, "op": problem.op, "shape": describe(problem), "find_key": suspect.find_key},
        "device": evidence.device,
        "build": suspect.build,
        "old_build": suspect.old_build,
        "builds": {
            build: {name: clean(value) if "/" in str(value) else value for name, value in facts.items()}
            for build, facts in evidence.facts.items()
        },
        "tunery": __version__,
        "command": reproducer.command if reproducer else None,
        "tunery_command": _tunery_command(suspect, evidence.settings),
        "rerun": clean(again.outcome),
        "results": [row | {"message": row["message"] and clean(row["message"])} for row in evidence.results],
        "variables": variables,
        "files": ["README.txt", "report.json", *files],
    }
    return {
        "README.txt": _summary(suspect, report),
        "report.json": json.dumps(report, indent=1, default=str),
    } | files, report


def bug_report(
    problem: Problem | str,
    *,
    solver: str | None = None,
    params: str | None = None,
    device: str | None = None,
    provider: str | None = None,
    build: str | None = None,
    store: StrPath = DEFAULT_STORE,
    out: StrPath = DEFAULT_BUG_REPORT,
    threshold: float = Thresholds.sampled,
    run_again: bool = True,
    settings: MeasureSettings | None = None,
) -> BugReport:
    """Pack one of a problem's `suspects` as a zip file. Raises InputError unless the arguments leave just one solver.

    With `run_again`, the candidate is run on this machine for its library's log, if this has the device and the build.
    The `options` of `settings` can name the libraries.
    """
    wanted = {"solver": solver, "params": params, "device": device, "provider": provider, "build": build}
    suspect = _chosen(suspects(problem, store=store, threshold=threshold), wanted, store)
    if Path(out).is_dir():
        raise InputError(f"{out} is a folder; give the archive's name, such as {Path(out, DEFAULT_BUG_REPORT)}")
    with reading(Path(store)) as db:
        evidence = _evidence(db, suspect)
    again = Rerun("not run")
    if run_again:
        options = {**evidence.settings.options, **(settings.options if settings else {})}
        evidence = evidence._replace(settings=replace(evidence.settings, options=options))
        [attached] = with_attachments(Store(store), [evidence.problem])
        again = rerun(suspect, attached, evidence.settings)
    files, report = _contents(suspect, evidence, again)
    with replacing(Path(out)) as staged, zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return BugReport(Path(out), suspect, report["files"], report["variables"], report["rerun"])
