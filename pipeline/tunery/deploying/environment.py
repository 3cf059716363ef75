"""The variables that make MIOpen and hipDNN load a release, and what would stop them."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunery.consumers.hipdnn.writing import TABLE_NAME
from tunery.errors import InputError
from tunery.formats.hipdnn.engines import engine_id
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, NO_EXACT_CACHE_VARIABLE
from tunery.formats.miopen.names import MiopenTarget, base_in
from tunery.formats.miopen.switches import is_switched_on
from tunery.formats.miopen.system_folder import TAKES_NEAREST
from tunery.machine.checkup import doctor
from tunery.options.measuring import MeasureSettings
from tunery.providers.info import ProviderInfo
from tunery.release.layout import intact_release, read_manifest
from tunery.support.files import StrPath

Report = Mapping[str, Any]

SYSTEM_DB, USER_DB, FIND_MODE = "MIOPEN_SYSTEM_DB_PATH", "MIOPEN_USER_DB_PATH", "MIOPEN_FIND_MODE"
_LIBRARIES = {"miopen": "MIOpen", "hipdnn": "hipDNN"}
_USER_FOLDER_PREFIX = "tunery-user-db-"
# The find modes that take a record as it is. They differ in what they do on a miss, which is the user's choice.
_TRUSTING_MODES = ("DYNAMIC_HYBRID", "HYBRID", "FAST", "5", "3", "2")
_CONFIG_POLICY = "SelectionHeuristic::Config"


@dataclass(frozen=True)
class Environment:
    variables: Mapping[str, str]
    warnings: Sequence[str]
    """Why a library would not load the release, or might not run as it was measured."""
    folders: Mapping[str, Path]
    """Those that the libraries are pointed at, by provider."""
    find_db_ignored: bool = False
    """It is known that this machine's MIOpen will not read the find-db."""

    def exports(self) -> list[str]:
        """Lines for a POSIX shell."""
        return [f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()]


def _is_read(report: Report) -> bool:
    return report["provider"] == "hipdnn" or (report["provider"] == "miopen" and bool(report["databases"]["files"]))


def _chosen(reports: Sequence[Report], device: str | None) -> dict[str, Report]:
    """One device's folders that a library reads, by provider."""
    if device:
        named = {r["device"] for r in reports if r["device"] == device}
        named = named or {r["device"] for r in reports if r["databases"]["db_name"] == device}
        if not named:
            devices = ", ".join(sorted({report["device"] for report in reports}))
            raise InputError(f"the release has no device {device}, only {devices}")
        reports = [report for report in reports if report["device"] in named]
    read = list(filter(_is_read, reports))
    if len(choices := sorted({report["device"] for report in read})) > 1:
        raise InputError(f"the release is for several devices; choose with --device: {', '.join(choices)}")
    return {report["provider"]: report for report in read}


def _fresh_folder(given: StrPath | None, root: Path) -> Path:
    if given is None:
        return Path(tempfile.mkdtemp(prefix=_USER_FOLDER_PREFIX))
    folder = Path(given).resolve()
    if root in folder.parents:
        raise InputError(f"{given} is inside the release, and MIOpen writes to its user folder")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{given} is not an empty folder, and an old user record would hide the release's")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _miopen_variables(folder: Path, report: Report, as_user_db: bool, user_folder: Path) -> dict[str, str]:
    mode = os.environ.get(FIND_MODE, "")
    variables = {USER_DB: str(user_folder), FIND_MODE: mode if mode.upper() in _TRUSTING_MODES else _TRUSTING_MODES[0]}
    if not as_user_db:
        return {SYSTEM_DB: str(folder)} | variables
    for name in report["databases"]["files"]:  # copies, because MIOpen writes to them
        shutil.copyfile(folder / name, user_folder / name)
    return variables


def _disabling(as_user_db: bool) -> tuple[str, str]:
    return "MIOPEN_DEBUG_DISABLE_FIND_DB", f"MIOPEN_DEBUG_DISABLE_{'USER' if as_user_db else 'SYSTEM'}_DB"


def _conflicts(variables: Mapping[str, str], as_user_db: bool) -> Iterator[str]:
    for name, value in variables.items():
        before = os.environ.get(name)
        if before and before != value and not Path(before).name.startswith(_USER_FOLDER_PREFIX):
            yield f"{name}={before} is replaced"
    effects: dict[str, str] = {}
    if USER_DB in variables:
        effects |= dict.fromkeys(_disabling(as_user_db), "MIOpen does not read the release's find-db")
        effects["MIOPEN_DEBUG_FIND_ONLY_SOLVER"] = "MIOpen uses no other solver"
        if os.environ.get("MIOPEN_FIND_ENFORCE", "").upper() not in ("NONE", "1"):
            effects["MIOPEN_FIND_ENFORCE"] = "MIOpen searches again"
        for name in sorted(os.environ):
            if name.startswith(("MIOPEN_DEBUG_CONV_", "MIOPEN_DEBUG_AMD_")) and not is_switched_on(name):
                yield f"{name}={os.environ[name]} is set, so MIOpen may pass over the release's winners"
    if CONFIG_VARIABLE in variables:
        effects["HIPDNN_FORCE_BENCHMARKING"] = "hipDNN's engines search again"
        first = os.environ.get("HIPDNN_HEUR_POLICY_ORDER", "").split(",")[0].strip()
        if engine_id(first) != engine_id(_CONFIG_POLICY):
            effects["HIPDNN_HEUR_POLICY_ORDER"] = "hipDNN does not ask the override table first"
    for name, effect in effects.items():
        if is_switched_on(name):
            yield f"{name}={os.environ[name]} is set, so {effect}; unset it"


def _described(db_name: str) -> str:
    base = base_in(db_name)
    return f"{db_name} ({base.arch} with {base.compute_units} CUs)" if base else db_name


def _takes_nearest(db_name: str, profile: ProviderInfo, as_user_db: bool) -> bool:
    """Whether this MIOpen reads files of that name although they are for another CU count."""
    base = base_in(db_name)
    same_arch = base is not None and base.arch == profile.device.arch
    return same_arch and TAKES_NEAREST in profile.facts and not as_user_db


def _mismatches(report: Report, profile: ProviderInfo, as_user_db: bool) -> Iterator[str]:
    library, files = _LIBRARIES[report["provider"]], report["databases"]["files"]
    ours, theirs = report["databases"]["db_name"], profile.facts.get("db_name", profile.device.db_name)
    if ours != theirs:
        effect = f"{library}'s {'records' if library == 'MIOpen' else 'rules'} may not suit it"
        if library == "MIOpen" and not _takes_nearest(ours, profile, as_user_db):
            effect = "MIOpen looks for other files"
        yield f"the release is for {_described(ours)} and this GPU is {_described(theirs)}, so {effect}"
    elif report["measured"] and report["device"] != profile.device.name:
        yield f"{library} was measured on {report['device']}, and this GPU is {profile.device.name}"
    if report["measured"] and report["build"] != profile.build:
        changed = ", ".join(name for name, value in profile.build_facts.items() if report["facts"].get(name) != value)
        yield f"the release was measured with another build of {library} than this one (it differs in {changed})"
    if library == "MIOpen" and (profile.facts.get("rocm") or not as_user_db):
        target = MiopenTarget(user=as_user_db).completed(profile.facts)
        read = target.find_db(ours), target.perf_db(ours), target.batchnorm_db(ours)
        if unread := [name for name in files if name not in read]:
            yield f"this build of MIOpen reads {read[0]} and {read[1]}, and not {', '.join(unread)}"


def _finds_records(report: Report, profile: ProviderInfo | str | None, as_user_db: bool) -> bool:
    if any(map(is_switched_on, _disabling(as_user_db))):
        return False
    if not isinstance(profile, ProviderInfo) or not profile.facts.get("rocm"):
        return True
    ours, theirs = report["databases"]["db_name"], profile.facts["db_name"]
    nearest = _takes_nearest(ours, profile, as_user_db)
    target = MiopenTarget(user=as_user_db).completed(profile.facts)
    return target.find_db(ours if nearest else theirs) in report["databases"]["files"]


def release_environment(
    release: StrPath,
    *,
    device: str | None = None,
    user_folder: StrPath | None = None,
    check: bool = True,
    settings: MeasureSettings | None = None,
) -> Environment:
    """What loads a release. It makes MIOpen's user folder: `user_folder`, or a temporary one that is left.

    `check` compares the release with this machine's GPU and libraries, which `settings` may name.
    """
    root = intact_release(release)
    manifest = read_manifest(root)
    reports, as_user_db = _chosen(manifest["folders"], device), manifest["options"]["miopen"]["user"]
    if not reports:
        held = ", ".join(f"{r['device']}/{r['provider']}" for r in manifest["folders"])
        scope = f"for {device} " if device else ""
        return Environment({}, [f"no folder {scope}is one that MIOpen or hipDNN reads; the release has {held}"], {})

    warnings, found = [], doctor(list(reports), settings) if check else {}
    for provider, profile in found.items():
        if isinstance(profile, str):
            warnings.append(f"the device and the build of {_LIBRARIES[provider]} are not checked here: {profile}")
        else:
            warnings += _mismatches(reports[provider], profile, as_user_db)
    if any(report["unverified"] or report["synthetic"] for report in reports.values()):
        warnings.append("the release holds results that are unchecked or synthetic")
    folders = {provider: root / report["device"] / provider for provider, report in reports.items()}
    variables: dict[str, str] = {}
    if report := reports.get("miopen"):
        variables |= _miopen_variables(folders["miopen"], report, as_user_db, _fresh_folder(user_folder, root))
        # Workers that had no installed databases leave nothing to hide.
        if not (as_user_db or report["databases"]["base"] or (report["measured"] and manifest["options"]["use_base"])):
            warnings.append("the release has no base and hides MIOpen's installed databases from every other shape")
    if "hipdnn" in reports:
        variables[CONFIG_VARIABLE] = str(folders["hipdnn"] / TABLE_NAME)
        variables[NO_EXACT_CACHE_VARIABLE] = "1"
    ignored = report is not None and not _finds_records(report, found.get("miopen"), as_user_db)
    return Environment(variables, [*warnings, *_conflicts(variables, as_user_db)], folders, ignored)
