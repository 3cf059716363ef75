"""Writing a folder's `BASE.kdb`: the compiled kernels that its records lead to, laid over those of the base."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunery.consumers import Draft, Race, Result
from tunery.consumers.draft import KERNELS_OPTION
from tunery.consumers.miopen import PROVIDER
from tunery.consumers.miopen.base_files import BaseFiles, copy_companion
from tunery.consumers.miopen.parameter_choice import Choice
from tunery.errors import InputError, log
from tunery.formats.miopen import kernel_db
from tunery.formats.miopen.names import MiopenTarget

# SQLite may keep a database's latest rows in a file with this ending beside it.
_LOG_ENDING = "-wal"


@dataclass
class _Gathered:
    """The kernels of a folder's measured problems."""

    code_paths: dict[kernel_db.Key, Path] = field(default_factory=dict)
    complete: list[str] = field(default_factory=list)
    """The ids of the problems that have all their kernels."""
    incomplete: list[str] = field(default_factory=list)


def _record_of(race: Race, choice: Choice) -> Sequence[Result]:
    """What MIOpen chooses from for a problem. A batch norm has no record, and gets the parameters of its perf key."""
    if race.find_key:
        own = set(race.ranked)  # another problem may have written the record of this key
        return [entry.result for entry in choice.records.get(race.find_key, ()) if entry.result in own]
    chosen = choice.params.get(race.perf_key or "", {})
    return [result for result in race.ranked if chosen.get(result.candidate.solver) == result.candidate.params][:1]


def _built_entries(record: Sequence[Result]) -> Iterator[Result]:
    """MIOpen builds only the first entry that fits the application's workspace, whatever the size of that."""
    least_bytes = math.inf
    for result in record:
        if result.workspace_bytes < least_bytes:
            least_bytes = result.workspace_bytes
            yield result


def _gather(draft: Draft, choice: Choice) -> _Gathered:
    gathered = _Gathered()
    for race in draft.races:
        record = _record_of(race, choice) if race.is_measured else []
        if not record:
            continue
        answers = [draft.compiled(race, result) for result in _built_entries(record)]
        for kernels in answers:
            for kernel in kernels or ():
                gathered.code_paths.setdefault((kernel.name, kernel.options), kernel.path)
        problems = gathered.incomplete if None in answers else gathered.complete
        problems.append(race.problem_id)
    return gathered


def _is_wanted(draft: Draft) -> bool:
    value = draft.options.consumer_options.get(KERNELS_OPTION, "yes")
    if value not in ("yes", "no"):
        raise InputError(f"the consumer option {KERNELS_OPTION} must be yes or no, got {value!r}")
    return value == "yes"


def _measured_db_name(draft: Draft) -> str:
    return draft.facts.get("db_name", draft.db_name)


def _have_one_miopen(rocm: str, other_rocm: str) -> bool:
    """Several releases of ROCm may come with one version of MIOpen, for which its user databases are named."""
    return MiopenTarget(rocm, user=True).find_db("") == MiopenTarget(other_rocm, user=True).find_db("")


def _why_unusable(draft: Draft, db_name: str) -> str | None:
    """Why the MIOpen that the release is for would not read the kernels, or must not."""
    asked = draft.options.miopen
    if asked.user:
        return "MIOpen reads no kernels beside user databases"
    measured_rocm = draft.facts.get("rocm")
    if asked.rocm and not (measured_rocm and _have_one_miopen(asked.rocm, measured_rocm)):
        return f"they were not compiled by the MIOpen of ROCm {asked.rocm}"
    measured = _measured_db_name(draft)
    if kernel_db.target_of(db_name) != kernel_db.target_of(measured):
        return f"they were compiled for {measured}, and do not run on {db_name}"
    return None


def _files_beneath(draft: Draft, base: BaseFiles, db_name: str) -> list[str]:
    """The base's database that MIOpen would read and ours would hide, and then its log if it has one."""
    for name in kernel_db.system_names(db_name) + kernel_db.system_names(_measured_db_name(draft)):
        if name in base.companions:
            return [file for file in (name, name + _LOG_ENDING) if file in base.companions]
    return []


def _write(path: Path, code_paths: Mapping[kernel_db.Key, Path], base: BaseFiles, beneath: Sequence[str]) -> int:
    """Returns how many kernels the file holds. If it raises, no file is left."""
    own_files = [path, path.with_name(path.name + _LOG_ENDING)]
    for name, copy in zip(beneath, own_files, strict=False):
        copy_companion(base.companions[name], copy)
    try:
        return kernel_db.add_kernels(path, ((key, code_paths[key].read_bytes()) for key in sorted(code_paths)))
    except InputError:
        for file in own_files:
            file.unlink(missing_ok=True)
        raise


def _left_out(draft: Draft, reason: str) -> dict[str, Any]:
    log.warning("The compiled kernels of %s are left out: %s", draft.device, reason)
    return {"left_out": reason}


def write_kernels(draft: Draft, choice: Choice, base: BaseFiles, db_name: str) -> dict[str, Any]:
    """Returns what the manifest says of the kernels. That is nothing if the store has none, or none are wanted."""
    if not _is_wanted(draft) or draft.provider != PROVIDER:
        return {}
    gathered = _gather(draft, choice)
    if not gathered.code_paths:
        return {}
    if reason := _why_unusable(draft, db_name):
        return _left_out(draft, reason)

    name = kernel_db.system_names(db_name)[0]
    beneath = _files_beneath(draft, base, db_name)
    try:
        total = _write(draft.path / name, gathered.code_paths, base, beneath)
    except InputError as error:
        if not beneath:
            raise
        return _left_out(draft, f"they cannot be added to the base's {beneath[0]}, which is carried as it is ({error})")
    if gathered.incomplete:
        message = "%s lacks kernels of %d problems, so MIOpen may compile for them; `tunery tune` collects them"
        log.warning(message, name, len(gathered.incomplete))
    if draft.synthetic:
        log.warning("The kernels in %s come from a stand-in device, and must never be loaded on a GPU", name)
    return {
        "file": name,
        "synthetic": draft.synthetic,
        "problems": len(gathered.complete),
        "incomplete_problems": gathered.incomplete,
        "own": len(gathered.code_paths),
        "total": total,
        "laid_over": beneath,
    }
