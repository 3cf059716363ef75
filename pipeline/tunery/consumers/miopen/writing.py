"""Writing MIOpen's part of a folder, step by step. What was not retuned comes out byte for byte."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from tunery.consumers import Draft, Written
from tunery.consumers.miopen import PROVIDER, find_db, perf_dbs
from tunery.consumers.miopen.base_files import BaseFiles, base_files, copy_companion
from tunery.consumers.miopen.parameter_choice import Choice, add_predicted, choose_parameters
from tunery.consumers.miopen.precompiled import write_kernels
from tunery.errors import log
from tunery.formats.miopen.names import MiopenTarget, user_version_in
from tunery.formats.miopen.perf_db import PerfDb
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import sha256


def _imported_user_version(draft: Draft) -> str | None:
    """That in the name of the user database which was imported last."""
    for name in draft.imported.file_names:
        version = user_version_in(name)
        if version:
            return version
    return None


def _target(draft: Draft) -> MiopenTarget:
    """What the user has not chosen is as the measured MIOpen has it, or else as the imported files have it."""
    facts = {"db_name": draft.db_name, **draft.facts}
    if draft.options.miopen.user and "user_version" not in facts:
        version = _imported_user_version(draft)
        if version:
            facts["user_version"] = version
    target = draft.options.miopen.completed(facts)
    if target.user and target.rocm and not target.user_version and draft.provider == PROVIDER:
        log.warning(
            "%s has no build tag, so AMD's builds of MIOpen will not read it. Give --user-version as it stands "
            "in a file that the target wrote, such as 3_6_0_8d1ae90e",
            target.find_db(facts["db_name"]),
        )
    return target


def _perf_db_beneath(draft: Draft, base: BaseFiles, diagnostics: Diagnostics) -> PerfDb:
    """The parameters that hold wherever nothing was retuned."""
    perf_db = PerfDb()
    for file in base.perf_dbs:
        perf_db.add_file(file, diagnostics)
    for entry in draft.imported.parameters:
        perf_db.set(entry.perf_key, entry.solver, entry.params)
    return perf_db


def _copy_companions(folder: Path, base: BaseFiles, carried_already: Collection[str]) -> None:
    for name, file in base.companions.items():
        if name not in carried_already:
            copy_companion(file, folder / name)


def _warn_of_unwritable(draft: Draft, choice: Choice) -> None:
    if choice.unwritable:
        log.warning(
            "MIOpen's files cannot state the winners of %d problems of %s, so only the plans have them: %s",
            len(choice.unwritable),
            draft.provider,
            next(iter(choice.unwritable.values())),
        )


def write_databases(draft: Draft) -> Written:
    """Write the find-db, the perf-dbs and the kernels, and copy the files that MIOpen expects beside them."""
    target = _target(draft)
    db_name = target.db_name or draft.db_name
    base = base_files(draft, db_name)
    choice = choose_parameters(draft.races)
    _warn_of_unwritable(draft, choice)

    diagnostics = Diagnostics()
    perf_db = _perf_db_beneath(draft, base, diagnostics)
    changed = perf_dbs.apply_choice(perf_db, choice)
    find_db_path = draft.path / target.find_db(db_name)
    beneath = find_db.base_records(base.find_dbs, diagnostics)
    shadowed = [race.problem_id for race in draft.predicted if race.find_key in beneath]
    add_predicted(choice, [race for race in draft.predicted if race.find_key not in beneath])
    ours = find_db.our_records(choice, draft.imported, target, convert=draft.options.miopen.rocm is not None)
    kept = find_db.write_find_db(find_db_path, ours, beneath)
    diagnostics.finish()
    find_db.warn_of_unread_form(kept, target)
    if find_db_path.exists() or perf_db.keys():
        perf_dbs.write_perf_dbs(draft.path, db_name, perf_db, target)
    names = {target.find_db(db_name), target.perf_db(db_name), target.batchnorm_db(db_name)}
    databases = sorted(name for name in names if (draft.path / name).exists())
    kernels = write_kernels(draft, choice, base, db_name)
    _copy_companions(draft.path, base, carried_already=kernels.get("laid_over", ()))

    affected = perf_dbs.affected_records(draft.imported, kept, changed)
    if affected:
        log.warning(
            "%d records that were not retuned now load other parameters; the manifest lists them", len(affected)
        )
    report: dict[str, Any] = {
        "db_name": db_name,
        "files": databases,
        "shared_perf_keys": choice.shared_keys,
        "shared_perf_key_loss": choice.loss,
        "base": {name: sha256(file.path) for name, file in base.by_name.items()},
        "base_records_kept": len(kept),
        "records_with_changed_parameters": affected,
    }
    if kernels:
        report["kernels"] = kernels
    if base.left_out:
        report["base_files_left_out"] = base.left_out
    if choice.unwritable:
        report["unwritable"] = dict(sorted(choice.unwritable.items()))
    listed = [entry.result for entries in choice.records.values() for entry in entries]
    # What shared parameters cost is reported on its own, and is not taken off the gain.
    return Written(listed, report, out_of_reach=(), shadowed=shadowed)
