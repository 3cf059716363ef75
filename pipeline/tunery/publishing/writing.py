"""Writing a release's files: each consumer's, the plans, and last the manifest."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq

from tunery import __version__
from tunery.consumers import Draft, Written
from tunery.consumers.registry import consumer_named
from tunery.errors import Refused, Unavailable, log, some_of
from tunery.options.publishing import PublishOptions
from tunery.providers import Status
from tunery.publishing.gains import gain_of
from tunery.publishing.plan_rows import plan_tables, unshadowed
from tunery.publishing.selection import FAR_SLOWER, Selection, selected
from tunery.release.layout import release_files, selector_path
from tunery.release.manifest import (
    FIRST_FORMAT,
    FolderRecord,
    Manifest,
    Predictions,
    RunRecord,
    format_for,
    is_unverified,
    with_reports,
    write_manifest,
)
from tunery.release.plans import PLANS_NAME, plans_schema
from tunery.store.chosen_builds import ChosenBuild, choose_builds
from tunery.store.store import Store
from tunery.support.files import sha256
from tunery.support.plugins import blamed_on

# The options that change a release's files. They are named here, so that a new or renamed field changes no format.
_RECORDED_OPTIONS = ("builds", "max_workspace_bytes", "allow_unverified", "miopen", "bases", "use_base", "compact")
_RUNS = "SELECT run_id, kind, started_at, inputs FROM runs WHERE run_id IN (SELECT unnest(?)) ORDER BY started_at"


def _recorded_options(options: PublishOptions) -> dict[str, Any]:
    values = asdict(options)
    recorded = {name: values[name] for name in _RECORDED_OPTIONS}
    recorded["bases"] = [Path(base).name for base in options.bases]  # where they lay changes nothing
    if options.replace_rejected_defaults:
        recorded["replace_rejected_defaults"] = True
    if options.predicted:
        recorded["predicted"] = True
    if options.consumer_options:
        recorded["consumer_options"] = dict(sorted(options.consumer_options.items()))
    return recorded


def _written_by(consumer: str, draft: Draft) -> Written:
    try:
        writer = consumer_named(consumer)
    except Unavailable as error:
        raise Refused(
            f"nothing is published, since the results of {draft.provider} need a consumer: {error}. "
            "Install it, or take that provider's runs out with `tunery withdraw`"
        ) from None
    with blamed_on(f"the consumer {consumer}"):
        written = writer.write(draft)
        json.dumps(written.report, allow_nan=False)  # the manifest must hold it as it is
    return written


def _folder_record(selection: Selection, imported_keys: int, written: Mapping[str, Written]) -> FolderRecord:
    build = selection.build
    won = [race for race in selection.races if race.ranked]
    measured = [race for race in won if race.is_measured]
    unchecked = [race for race in measured if not race.ranked[0].checked]
    without_winner = [race.problem_id for race in selection.races if not race.ranked]
    record = FolderRecord(
        device=build.device,
        provider=build.provider,
        build=build.build,
        method=build.method,
        facts=dict(build.facts),
        measured=len(measured),
        imported=len(won) - len(measured) + imported_keys,
        unverified=len(unchecked),
        synthetic=build.synthetic and bool(measured),
        without_winner=[*without_winner, *selection.unreadable],
        gain=gain_of(measured, written.values()),
    )
    if predicted := unshadowed(selection, written):
        record["predicted"] = Predictions(
            problems=len(predicted), confirmed=sum(race.is_confirmed for race in predicted)
        )
    return with_reports(record, {consumer: files.report for consumer, files in written.items()})


class ReleaseWriter:
    """Writes one release into an empty folder."""

    def __init__(self, root: Path, store: Store, db: duckdb.DuckDBPyConnection, options: PublishOptions) -> None:
        self._root = root
        self._store = store
        self._db = db
        self._options = options
        self._builds = choose_builds(db, options.builds)
        self._format = max((format_for(build.consumers) for build in self._builds), default=FIRST_FORMAT)
        self._run_ids: set[str] = set()
        self._folders: list[FolderRecord] = []
        self._withheld = 0
        """Problems whose every sound result is unchecked, synthetic or over the workspace limit."""

    def write(self) -> None:
        """Raises Refused if the store has nothing that may be published."""
        for device, builds in groupby(self._builds, key=lambda build: build.device):
            self._write_device(self._root / device, list(builds))
        if not self._folders:
            message = f"nothing is published: {self._store.path} holds no checked winner"
            if self._withheld:
                message += f"; {self._withheld} problems have only unchecked, synthetic or oversized results"
            raise Refused(message)
        write_manifest(self._root, self._manifest())

    def _write_device(self, path: Path, builds: Sequence[ChosenBuild]) -> None:
        path.mkdir(parents=True)
        folders_before = len(self._folders)
        with pq.ParquetWriter(path / PLANS_NAME, plans_schema(self._format), compression="zstd") as plans:
            for build in builds:
                with selected(self._db, build, self._options) as selection:
                    self._write_folder(path / build.provider, selection, plans)
        if len(self._folders) == folders_before:
            shutil.rmtree(path)

    def _write_folder(self, path: Path, selection: Selection, plans: pq.ParquetWriter) -> None:
        if selection.too_slow:
            log.warning(
                "Warning: %d problems of %s get no record, so the library keeps its default, which is wrong. "
                "Their right kernels are over %dx slower, and --replace-rejected-defaults publishes them: %s",
                len(selection.too_slow),
                selection.build.provider,
                FAR_SLOWER,
                some_of(selection.too_slow),
            )
        for race in selection.races:
            if not race.ranked and race.results[0].status is Status.OK and race.problem_id not in selection.too_slow:
                self._withheld += 1
        keys_by_run = dict(selection.imported.rankings.aggregate("run_id, count(DISTINCT find_key)").fetchall())
        run_ids = set(keys_by_run)
        run_ids.update(race.run_id for race in selection.races if race.ranked)
        run_ids.update(entry.run_id for entry in selection.imported.parameters)
        if not run_ids:
            return
        self._run_ids |= run_ids

        path.mkdir()
        draft = selection.draft(path, self._store, self._options)
        written = {name: _written_by(name, draft) for name in selection.build.consumers}
        for table in plan_tables(self._db, selection, written, plans.schema):
            plans.write_table(table)
        self._run_ids.update(race.run_id for race in unshadowed(selection, written))
        self._folders.append(_folder_record(selection, sum(keys_by_run.values()), written))
        self._copy_selector(path, selection)

    def _copy_selector(self, path: Path, selection: Selection) -> None:
        kept = selection.selector
        if kept is None:
            return
        if self._store.blob_damage(kept.digest):
            log.warning("The selector of %s is damaged, and is left out; `tunery learn` makes a new one", path.name)
        else:
            shutil.copyfile(self._store.blob_path(kept.digest), selector_path(path.parent, path.name))

    def _manifest(self) -> Manifest:
        runs = []
        inputs: set[str] = set()
        for run_id, kind, started_at, run_inputs in self._db.execute(_RUNS, [sorted(self._run_ids)]).fetchall():
            runs.append(RunRecord(run_id=run_id, kind=kind, started_at=str(started_at), inputs=run_inputs))
            inputs.update(run_inputs)
        return Manifest(
            format=self._format,
            tunery_version=__version__,
            unverified=any(map(is_unverified, self._folders)),
            inputs=sorted(inputs),
            runs=runs,
            options=_recorded_options(self._options),
            folders=self._folders,
            checksums={name: sha256(self._root / name) for name in release_files(self._root)},
        )
