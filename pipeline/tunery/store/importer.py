"""Find-dbs, perf-dbs and Fin output as results."""

import gc
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunery import __version__
from tunery.errors import InputError, log
from tunery.formats.hipdnn.engines import MIOPEN_ENGINE
from tunery.formats.miopen.databases import Kind, database_kind, read_any_perf_db
from tunery.formats.miopen.keys import conv_perf_key, find_key
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.records import FindEntry, FindRecord, PerfRecord, read_find_db
from tunery.formats.miopen.system_folder import in_order_of_precedence, is_backup
from tunery.inputs.workload import Entry
from tunery.options.places import DEFAULT_STORE
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.providers import Status
from tunery.store.rows import conv_columns, problem_table, recorded_run
from tunery.store.schema import IMPORTED, table_of, table_of_columns
from tunery.store.store import Add, Store
from tunery.support.clock import now
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, files_in, sha256, source
from tunery.support.names import slug

_BATCH_RECORDS = 50_000
Item = TypeVar("Item")


@dataclass
class ImportSummary:
    devices: list[str] = field(default_factory=list)
    records: int = 0
    results: int = 0
    invalid_times: int = 0
    """Kept in the store, and never published."""


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _BATCH_RECORDS)), [])


class _Importer:
    def __init__(self, add: Add, run_id: str) -> None:
        self._add, self._run_id = add, run_id
        self.summary = ImportSummary()

    def begin(self, device: str, files: Sequence[tuple[Source, str]], kind: Kind) -> None:
        """What follows belongs to these files, and supersedes what came before for the same keys."""
        base = base_in(device) or base_in(files[0][0].plain_name)
        self._constants: dict[str, Any] = {
            **dict.fromkeys(("source", "build", "method"), IMPORTED),
            "run_id": self._run_id,
            "device": device,
            "provider": "miopen",
            "engine": MIOPEN_ENGINE,
            "finished_at": now(),
            "complete": True,
            "checked": False,
            "is_default": False,
        }
        row = self._constants | {"product": device, "vendor": "amd", "synthetic": False, "recorded_at": now()}
        row |= (
            {"db_name": base.name, "arch": base.arch, "compute_units": base.compute_units}
            if base
            else {"db_name": device}
        )
        row |= {"facts": json.dumps({"kind": kind, "files": {file.plain_name: digest for file, digest in files}})}
        self._add("builds", table_of("builds", [row]))
        self.summary.devices = list(dict.fromkeys([*self.summary.devices, device]))

    def _add_results(self, records: int, columns: Mapping[str, Any], **constants: str) -> None:
        table = table_of_columns("results", columns, self._constants | constants)
        self._add("results", table)
        self.summary.records += records
        self.summary.results += table.num_rows

    def add_find_records(self, records: Sequence[FindRecord], params: Sequence[str] | None = None) -> None:
        """A record whose key is not understood belongs to no problem."""
        keys, convs, entries = zip(*records, strict=True)
        identity = {
            "problem_id": pa.array([conv and conv.problem().id for conv in convs], pa.string()),
            "find_key": pa.array(keys),
            "perf_key": pa.array([conv and conv_perf_key(conv) for conv in convs], pa.string()),
        }
        if understood := list(filter(None, convs)):
            named = {name: values.filter(identity["problem_id"].is_valid()) for name, values in identity.items()}
            self._add("problems", table_of_columns("problems", named | conv_columns(understood), {}))

        solvers, times, workspaces, algorithms, texts = zip(*chain.from_iterable(entries), strict=True)
        time_ms, workspace = np.array(times), np.array(workspaces)
        counts = np.array(list(map(len, entries)))
        record = np.repeat(np.arange(len(counts)), counts)
        valid = (time_ms > 0) & (workspace >= 0)
        order = np.lexsort((time_ms, ~valid, record))
        columns = {name: values.take(record) for name, values in identity.items()} | {
            "place": 1 + np.arange(len(record)) - np.repeat(counts.cumsum() - counts, counts),
            "solver": pa.array(solvers).take(order),
            "algorithm": pa.array(algorithms).take(order),
            "status": pc.if_else(valid[order], Status.OK.value, Status.INVALID_TIME.value),
            "time_ms": pa.array(time_ms[order], mask=~valid[order]),
            "workspace_bytes": workspace[order],
            "message": pa.array([text or None for text in texts], pa.string()).take(order),
        }
        self._add_results(len(keys), columns | ({} if params is None else {"params": pa.array(params).take(order)}))
        self.summary.invalid_times += int((~valid).sum())

    def add_perf_records(self, records: Sequence[PerfRecord]) -> None:
        problems = [record.shape.problem() if record.shape else None for record in records]
        self._add_perf_problems([(r, problem) for r, problem in zip(records, problems, strict=True) if problem])
        rows = []
        for record, problem in zip(records, problems, strict=True):
            for position, (solver, params) in enumerate(record.params.items()):
                # These rows have no place, so their times keep the order that they have in the record.
                finished_at = self._constants["finished_at"] + timedelta(microseconds=position)
                rows.append((problem and problem.id, record.key, solver, params, finished_at))
        names = ("problem_id", "perf_key", "solver", "params", "finished_at")
        columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        self._add_results(len(records), columns, status=Status.PARAMS_ONLY.value)

    def _add_perf_problems(self, records: Sequence[tuple[PerfRecord, Problem]]) -> None:
        shaped = [(record, problem) for record, problem in records if isinstance(record.shape, Conv)]
        if shaped:
            identity = {
                "problem_id": [problem.id for _, problem in shaped],
                "find_key": [find_key(problem) for _, problem in shaped],
                "perf_key": [record.key for record, _ in shaped],
            }
            convs = [record.shape for record, _ in shaped if isinstance(record.shape, Conv)]
            self._add("problems", table_of_columns("problems", identity | conv_columns(convs), {}))
        norms = [Entry(problem, None, 1) for record, problem in records if not isinstance(record.shape, Conv)]
        self._add("problems", problem_table(norms))


def _device_of(file: Source, given: str | None, stated: str | None = None) -> str:
    base = base_in(file.plain_name)
    if device := given or stated or (base and base.name):
        return device
    raise InputError(f"{file.name}: its name does not say which device it is for; give --device, such as gfx90a68")


def _kind_of(file: Source, *, in_folder: bool) -> Kind:
    if in_folder and (is_backup(file.plain_name) or ".OpenCL." in file.plain_name):
        raise InputError(
            f"{file.name}: a backup or the OpenCL backend's, which would replace records that MIOpen reads"
        )
    if kind := database_kind(file, file.head()):
        return kind
    raise InputError(f"{file.name}: neither a find-db, a perf-db nor Fin output")


def _import_fin(
    importer: _Importer, files: Sequence[tuple[Source, str]], device: str | None, diagnostics: Diagnostics
) -> None:
    """MITuna runs one solver in a job, so all jobs for one key make one record."""
    from tunery.formats.miopen.fin import read_fin  # pydantic is slow to import

    found: dict[str, dict[tuple[str, Conv | None], dict[str, tuple[FindEntry, str]]]]
    found = defaultdict(lambda: defaultdict(dict))
    for file, _ in files:
        for stated, (key, conv, entries), params in read_fin(file, diagnostics):
            for entry in entries:
                found[_device_of(file, device, stated)][key, conv][entry.solver] = entry, params[entry.solver]
    for name, by_key in found.items():
        importer.begin(name, files, "fin")
        records = [FindRecord(*key, [entry for entry, _ in items.values()]) for key, items in by_key.items()]
        importer.add_find_records(records, [params for items in by_key.values() for _, params in items.values()])


def _latest_imports(store: Store) -> set[tuple[str, str]]:
    """For each device and kind of file, the digests of what this version imported last. A newer one may read more."""
    query = f"""
        SELECT device, arg_max(facts, recorded_at)
        FROM stored_builds JOIN (SELECT run_id, tunery_version FROM runs) USING (run_id) WHERE source = '{IMPORTED}'
        GROUP BY device, (facts ->> 'kind') = 'perf-db' HAVING arg_max(tunery_version, recorded_at) = ?"""
    with store.connect() as db:
        rows = db.execute(query, [__version__]).fetchall()
    return {(device, digest) for device, facts in rows for digest in json.loads(facts)["files"].values()}


def import_files(
    *files: StrPath, store: StrPath = DEFAULT_STORE, device: str | None = None, strict: bool = False
) -> ImportSummary:
    """Import all the files, or none. For one key, a later file's record replaces an earlier one's."""
    if device is not None and (not device or slug(device) != device.lower()):
        raise InputError(f"a device's name is a folder's name: use letters, digits, - and _, got {device!r}")
    diagnostics = Diagnostics(strict)
    with ExitStack() as stack:
        opened: list[tuple[Source, str, Kind]] = []
        for given in files:
            for name in in_order_of_precedence(files_in(given)):
                file = stack.enter_context(source(name))
                try:
                    kind = _kind_of(file, in_folder=name is not given)
                except InputError as error:
                    if name is given:
                        raise
                    log.warning("%s; it is not imported", error)  # one file does not spoil a folder
                else:
                    opened.append((file, sha256(file.path), kind))
        if not opened:
            raise InputError(f"no find-db, perf-db or Fin output in {', '.join(map(str, files))}")
        target = Store(store, create=True)
        known = _latest_imports(target)
        # Fin output names its devices itself.
        wanted = {(device if kind == "fin" else _device_of(file, device), digest) for file, digest, kind in opened}
        if wanted <= known | {(None, digest) for _, digest in known}:
            log.info("These files are what was imported last; nothing is added")
            return ImportSummary()

        run_id = stack.enter_context(
            recorded_run(target, "import", [file.name for file, *_ in opened], {"device": device})
        )
        if gc.isenabled():  # millions of tuples and no cycles: collecting would take a third of the time
            gc.disable()
            stack.callback(gc.enable)
        importer = _Importer(stack.enter_context(target.transaction()), run_id)
        for file, digest, kind in opened:
            if kind != "fin":
                importer.begin(_device_of(file, device), [(file, digest)], kind)
            if kind == "find-db":
                for found in _batches(read_find_db(file, diagnostics)):
                    importer.add_find_records(found)
            elif kind == "perf-db":
                for tuned in _batches(read_any_perf_db(file, diagnostics)):
                    importer.add_perf_records(tuned)
        _import_fin(importer, [(file, digest) for file, digest, kind in opened if kind == "fin"], device, diagnostics)
        diagnostics.finish()
        if not importer.summary.results:
            raise InputError(f"no result found in {', '.join(file.name for file, *_ in opened)}")
    return importer.summary
