"""`tunery import`: results that others measured, from the consumers' files."""

import gc
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from tunery import __version__
from tunery.consumers import ImportedFile, ResultSet
from tunery.consumers.registry import consumer_named
from tunery.errors import InputError, log
from tunery.inputs.registry import alternatives, known_readers, reader_of_whole_file
from tunery.options.places import DEFAULT_STORE
from tunery.store.catalog import Catalog
from tunery.store.healing import heal
from tunery.store.imported_rows import ResultSetWriter
from tunery.store.runs import recorded_run
from tunery.store.schema import IMPORTED
from tunery.store.store import Store, reading
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, as_path, files_in, replacing, sha256, source
from tunery.support.names import slug
from tunery.support.plugins import blamed_on

# Times and parameters do not replace each other, so each has its own latest import.
_LATEST_IMPORTS = f"""
    SELECT device, arg_max(facts, recorded_at)
    FROM stored_builds JOIN (SELECT run_id, tunery_version FROM runs WHERE status = 'finished') USING (run_id)
    WHERE source = '{IMPORTED}' AND recorded_at > ?::TIMESTAMP
    GROUP BY device, provider, facts ->> 'timed' HAVING arg_max(tunery_version, recorded_at) = ?"""


@dataclass
class ImportSummary:
    """What an import has added. It is all zeros if the files were those that had been imported last."""

    devices: list[str] = field(default_factory=list)
    records: int = 0
    results: int = 0
    invalid_times: int = 0
    """Results with a time of zero or less. They are kept in the store, and never published."""


def _importable_kinds() -> str:
    return alternatives(known.reader for known in known_readers() if known.reader.holds_results)


def _consumer_of(file: Source) -> str:
    known = reader_of_whole_file(file)
    if known is None or known.consumer is None or not known.reader.holds_results:
        raise InputError(f"{file.name}: holds no results that Tunery recognises; expected {_importable_kinds()}")
    return known.consumer


def _files_by_consumer(given: Sequence[StrPath], stack: ExitStack) -> dict[str, list[ImportedFile]]:
    """The files stay open until `stack` is closed."""
    files: dict[str, list[ImportedFile]] = defaultdict(list)
    for name in given:
        folder = name if as_path(name).is_dir() else None
        for path in files_in(name):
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


def _were_imported_last(store: Store, sets: Sequence[ResultSet], digests: Mapping[Source, str]) -> bool:
    """Only this version's imports count, since a newer one may read more of the same files.

    Nor do those from before a loss of rows, which importing again may make good.
    """
    heal(store)
    damaged_at = Catalog.read(store.path).damaged_at or "-infinity"
    with reading(store.path) as db:
        rows = db.execute(_LATEST_IMPORTS, [damaged_at, __version__]).fetchall()
    imported: set[tuple[str, str]] = set()
    for device, facts in rows:
        imported.update((device, digest) for digest in json.loads(facts)["files"].values())
    return all((results.device.name, digests[file]) in imported for results in sets for file in results.files)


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


def _write(
    store: Store, sets: Sequence[ResultSet], digests: Mapping[Source, str], device: str | None, diagnostics: Diagnostics
) -> ImportSummary:
    names = [file.name for file in digests]
    summary = ImportSummary(devices=list(dict.fromkeys(results.device.name for results in sets)))
    with recorded_run(store, "import", names, {"device": device}) as run, store.transaction() as add:
        for results in sets:
            counts = ResultSetWriter(add, run, results).write(
                {file.plain_name: digests[file] for file in results.files}
            )
            summary.records += counts.records
            summary.results += counts.results
            summary.invalid_times += counts.invalid_times
        diagnostics.finish()
        if not summary.results:
            raise InputError(f"no result found in {', '.join(names)}")
    return summary


def import_files(
    *files: StrPath,
    store: StrPath = DEFAULT_STORE,
    device: str | None = None,
    strict: bool = False,
) -> ImportSummary:
    """Add the results in libraries' files to a store: all of them or none.

    Args:
        files: Files or folders. For one key, a later file's record replaces an earlier one's.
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
        if _were_imported_last(target, sets, digests):
            log.info("These files are what was imported last; nothing is added")
            return ImportSummary()
        return _write(target, sets, digests, device, diagnostics)
