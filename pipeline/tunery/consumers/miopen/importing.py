"""Find-dbs, perf-dbs and Fin output as results for the store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tunery.consumers import ImportedFile, ParameterRecord, Ranking, ResultSet
from tunery.consumers.miopen import PROVIDER
from tunery.errors import InputError, log
from tunery.formats.hipdnn.engines import MIOPEN_ENGINE
from tunery.formats.miopen.databases import database_kind, read_any_perf_db
from tunery.formats.miopen.keys import conv_perf_key
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.records import FindEntry, read_find_db
from tunery.formats.miopen.system_folder import in_order_of_precedence, is_backup
from tunery.problems.conv import Conv
from tunery.runtime import Device
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


class _FinEntry(NamedTuple):
    entry: FindEntry
    params: str


def _as_miopen_reads_them(folder_files: Sequence[Source]) -> Iterator[Source]:
    """The files of one folder, with the one that MIOpen prefers last, and without those that it never reads."""
    by_name = {file.name: file for file in folder_files}
    for name in in_order_of_precedence(by_name):
        file = by_name[str(name)]
        if is_backup(file.plain_name) or ".OpenCL." in file.plain_name:
            cause = "a backup or the OpenCL backend's, which would replace records that MIOpen reads"
            log.warning("%s: %s; it is not imported", file.name, cause)
        else:
            yield file


def _in_order(files: Sequence[ImportedFile]) -> Iterator[Source]:
    for folder, group in groupby(files, key=lambda file: file.folder):
        sources = [file.source for file in group]
        if folder is None:
            yield from sources
        else:
            yield from _as_miopen_reads_them(sources)


def _device_name(file: Source, known: str | None) -> str:
    if known:
        return known
    base = base_in(file.plain_name)
    if base is None:
        raise InputError(f"{file.name}: its name does not say which device it is for; give --device, such as gfx90a68")
    return base.name


def _empty_set(device_name: str, kind: str, files: Sequence[Source]) -> ResultSet:
    device = Device(device_name, device_name, "amd", arch="", compute_units=0, db_name=device_name)
    base = base_in(device_name) or base_in(files[0].plain_name)
    if base:
        device = replace(device, arch=base.arch, compute_units=base.compute_units, db_name=base.name)
    return ResultSet(device=device, provider=PROVIDER, engine=MIOPEN_ENGINE, kind=kind, files=files, consumers=None)


def _find_db_rankings(file: Source, diagnostics: Diagnostics) -> Iterator[Ranking]:
    for key, conv, entries in read_find_db(file, diagnostics):
        perf_key = conv_perf_key(conv) if conv else None
        yield Ranking(conv, entries, None, key, perf_key)


def _perf_db_parameters(file: Source, diagnostics: Diagnostics) -> Iterator[ParameterRecord]:
    for record in read_any_perf_db(file, diagnostics):
        yield ParameterRecord(record.shape, record.key, record.params)


def _fin_ranking(key: str, conv: Conv | None, found: Sequence[_FinEntry]) -> Ranking:
    return Ranking(
        shape=conv,
        entries=[one.entry for one in found],
        params=[one.params for one in found],
        find_key=key,
        perf_key=conv_perf_key(conv) if conv else None,
    )


def _fin_sets(files: Sequence[Source], device: str | None, diagnostics: Diagnostics) -> Iterator[ResultSet]:
    """MITuna runs one solver in a job, so all jobs for one key make one record, whichever file they are in."""
    from tunery.formats.miopen.fin import read_fin  # pydantic is slow to import

    convs: dict[str, Conv | None] = {}
    # By device, key and solver.
    found: dict[str, dict[str, dict[str, _FinEntry]]] = defaultdict(lambda: defaultdict(dict))
    for file in files:
        for stated_device, record, params in read_fin(file, diagnostics):
            convs[record.key] = record.conv
            for entry in record.entries:
                device_name = _device_name(file, device or stated_device)
                found[device_name][record.key][entry.solver] = _FinEntry(entry, params[entry.solver])
    for device_name, by_key in found.items():
        rankings = [_fin_ranking(key, convs[key], list(by_solver.values())) for key, by_solver in by_key.items()]
        yield replace(_empty_set(device_name, "fin", files), rankings=rankings)


def result_sets(files: Sequence[ImportedFile], device: str | None, diagnostics: Diagnostics) -> Iterator[ResultSet]:
    """One set for each database, in the user's order, and then one for each device of the Fin output."""
    fin_files = []
    for file in _in_order(files):
        kind = database_kind(file, file.head())
        if kind == "find-db":
            empty = _empty_set(_device_name(file, device), kind, [file])
            yield replace(empty, rankings=_find_db_rankings(file, diagnostics))
        elif kind == "perf-db":
            empty = _empty_set(_device_name(file, device), kind, [file])
            yield replace(empty, parameters=_perf_db_parameters(file, diagnostics))
        else:
            fin_files.append(file)
    if fin_files:
        yield from _fin_sets(fin_files, device, diagnostics)
