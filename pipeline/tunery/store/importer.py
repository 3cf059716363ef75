"""`tunery import`: results that others measured, from the consumers' files."""

import gc
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from tunery.consumers import ImportedFile, ResultSet
from tunery.consumers.registry import consumer_named
from tunery.errors import InputError, log, some_of
from tunery.inputs.registry import alternatives, known_readers, reader_of_whole_file
from tunery.options.places import DEFAULT_STORE
from tunery.store.barring import apply_card_withdrawals
from tunery.store.changes import changing, unlisted_removed
from tunery.store.imported_rows import ProblemIds, ResultSetWriter
from tunery.store.last_import import were_imported_last
from tunery.store.parts import table_of_file, write_part
from tunery.store.pool_findings import Disagreement, OutlierNode, disagreements, outlier_nodes, withdrawn_before
from tunery.store.pooling import refresh_pools
from tunery.store.runs import Run, recorded_run
from tunery.store.store import Add, Store, reading
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, as_path, files_in, replacing, sha256, source
from tunery.support.names import slug
from tunery.support.plugins import blamed_on


@dataclass
class ImportSummary:
    """What an import has added. It is all zeros if the files were those that had been imported last."""

    devices: list[str] = field(default_factory=list)
    records: int = 0
    results: int = 0
    invalid_times: int = 0
    """Results with a time of zero or less. They are kept in the store, and never published."""
    nodes: list[str] = field(default_factory=list)
    """The hosts, or hosts and cards, whose files were pooled."""
    pooled_records: int = 0
    """Those of `records` that were pooled: the nodes', and the lines of keys that one file repeats."""
    outliers: list[OutlierNode] = field(default_factory=list)
    """The nodes that are over 1.25 times as slow or as fast as is usual, the slowest first."""
    disagreements: list[Disagreement] = field(default_factory=list)
    """The keys on whose winner the nodes disagree, the widest gap first."""


def _importable_kinds() -> str:
    return alternatives(known.reader for known in known_readers() if known.reader.holds_results)


def _consumer_of(file: Source) -> str:
    known = reader_of_whole_file(file)
    if known is None or known.consumer is None or not known.reader.holds_results:
        raise InputError(f"{file.name}: holds no results that Tunery recognises; expected {_importable_kinds()}")
    return known.consumer


def _files_named_by(name: StrPath) -> list[StrPath]:
    """Hidden folders are passed over, except `.config`, in which libraries keep a user's results."""
    files = files_in(name)
    for settings in sorted(as_path(name).rglob(".config/")):
        files += files_in(settings)
    return files


def _files_by_consumer(given: Sequence[StrPath], stack: ExitStack) -> dict[str, list[ImportedFile]]:
    """The files stay open until `stack` is closed."""
    files: dict[str, list[ImportedFile]] = defaultdict(list)
    for name in given:
        folder = name if as_path(name).is_dir() else None
        for path in _files_named_by(name):
            file = stack.enter_context(source(path))
            try:
                consumer = _consumer_of(file)
            except InputError as error:
                if folder is None:
                    raise
                log.warning("%s; it is not imported", error)  # one file does not spoil a folder
            else:
                files[consumer].append(ImportedFile(file, folder))
    return files


def _check_device_name(name: str) -> None:
    if not name or slug(name) != name.lower():
        raise InputError(f"a device's name is a folder's name: use letters, digits, - and _, got {name!r}")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """An import makes millions of tuples and no cycles. Collecting would take a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _keep(file: Source, digest: str, store: Store) -> None:
    if store.blob_damage(digest):
        with replacing(store.blob_path(digest)) as staged:
            shutil.copyfile(file.path, staged)


def _add_sets(add: Add, run: Run, sets: Sequence[ResultSet], digests: Mapping[Source, str]) -> ImportSummary:
    summary = ImportSummary(devices=list(dict.fromkeys(results.device.name for results in sets)))
    summary.nodes = sorted({str(results.node.machine) for results in sets if results.node})
    pooled_problems: ProblemIds = {}
    for results in sets:
        counts = ResultSetWriter(add, run, results, pooled_problems).write(digests)
        summary.records += counts.records
        summary.results += counts.results
        summary.invalid_times += counts.invalid_times
        summary.pooled_records += counts.pooled_records
    return summary


def _write(
    store: Store, run: Run, sets: Sequence[ResultSet], digests: Mapping[Source, str], diagnostics: Diagnostics
) -> ImportSummary:
    """Readers must never see nodes' rows without the pooled ones, so those are a part of the same change."""
    with unlisted_removed(store.path) as written:

        def add(name: str, table: pa.Table) -> None:
            if table.num_rows:
                written.append(write_part(store.path, name, [table]))

        summary = _add_sets(add, run, sets, digests)
        diagnostics.finish()
        if not summary.results:
            raise InputError(f"no result found in {', '.join(file.name for file in digests)}")
        with changing(store.path) as change:
            for file in written:
                change.list_file(table_of_file(file), file)
            if summary.pooled_records:
                apply_card_withdrawals(change)  # a node may have been withdrawn while its file was being read
                refresh_pools(change)
    return summary


def _add_findings(summary: ImportSummary, store: Store, run_id: str) -> None:
    with reading(store.path) as db:
        summary.outliers = outlier_nodes(db, run_id)
        summary.disagreements = disagreements(db, run_id)
        back_in_use = withdrawn_before(db, run_id)
    if back_in_use:
        log.warning("This import counts for nodes that were withdrawn before it: %s", some_of(back_in_use))


def import_files(
    *files: StrPath,
    store: StrPath = DEFAULT_STORE,
    device: str | None = None,
    strict: bool = False,
) -> ImportSummary:
    """Add the results in libraries' files to a store: all of them or none.

    Args:
        files: Files or folders. For one key, a later file's record replaces an earlier one's. But a folder's
            user databases of several nodes are pooled, and so are a file's lines for one key.
        store: The store's folder. It is made if need be.
        device: The device that the results are for. By default each file, or its name, must say.
        strict: Raise InputError if a line is damaged. Otherwise it is logged and passed over.
    """
    if device is not None:
        _check_device_name(device)
    diagnostics = Diagnostics(strict)
    with ExitStack() as stack, _without_garbage_collection():
        sets: list[ResultSet] = []
        for consumer, consumer_files in _files_by_consumer(files, stack).items():
            with blamed_on(f"the consumer {consumer}"):
                sets += consumer_named(consumer).imported_results(consumer_files, device, diagnostics)
        if not sets:
            diagnostics.finish()
            raise InputError(f"no result found in {', '.join(map(str, files))}; expected {_importable_kinds()}")
        digests: dict[Source, str] = {}
        for results in sets:
            _check_device_name(results.device.name)
            digests.update({file: sha256(file.path) for file in results.files if file not in digests})

        target = Store(store, create=True)
        for file in (file for results in sets if results.keeps_files for file in results.files):
            _keep(file, digests[file], target)
        if were_imported_last(target, sets, digests):
            log.info("These files are what was imported last; nothing is added")
            return ImportSummary()
        with recorded_run(target, "import", [file.name for file in digests], {"device": device}) as run:
            summary = _write(target, run, sets, digests, diagnostics)
    if summary.pooled_records:
        _add_findings(summary, target, run.id)
    return summary
