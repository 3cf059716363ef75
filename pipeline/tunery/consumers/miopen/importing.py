"""Find-dbs, perf-dbs and Fin output as results for the store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tunery.consumers import ImportedFile, Ranking, ResultSet
from tunery.consumers.miopen import PROVIDER
from tunery.consumers.miopen.import_order import ImportOrder, Step, warn_of_unread
from tunery.consumers.miopen.imported_records import NodeReader, lone_parameters, lone_rankings
from tunery.consumers.miopen.node_files import Database
from tunery.errors import InputError
from tunery.formats.hipdnn.engines import MIOPEN_ENGINE
from tunery.formats.miopen.databases import database_kind
from tunery.formats.miopen.keys import conv_perf_key
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.records import FindEntry
from tunery.formats.miopen.system_folder import in_order_of_precedence, is_backup
from tunery.problems.conv import Conv
from tunery.runtime import Device
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


class _FinEntry(NamedTuple):
    entry: FindEntry
    params: str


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


def _database_set(step: Step, nodes: NodeReader, diagnostics: Diagnostics) -> ResultSet:
    file, kind, device_name = step.database
    empty = replace(_empty_set(device_name, kind, [file]), pool=step.pool, node=step.node)
    if kind == "find-db":
        return replace(empty, rankings=nodes.rankings(file) if step.node else lone_rankings(file, diagnostics))
    return replace(empty, parameters=nodes.parameters(file) if step.node else lone_parameters(file, diagnostics))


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


def _of_a_folder(files: Sequence[Source], device: str | None) -> Iterator[Source]:
    """In MIOpen's order of precedence. What seems a backup may be a node's, if it is known for which device."""
    by_name = {file.name: file for file in files}
    for name in in_order_of_precedence(by_name):
        file = by_name[str(name)]
        has_device = device is not None or base_in(file.plain_name) is not None
        if ".OpenCL." in file.plain_name or (is_backup(file.plain_name) and not has_device):
            warn_of_unread(file)
        else:
            yield file


def result_sets(files: Sequence[ImportedFile], device: str | None, diagnostics: Diagnostics) -> Iterator[ResultSet]:
    """One set for each database, in the user's order, and then one for each device of the Fin output."""
    order = ImportOrder()
    fin_files = []
    for folder, group in groupby(files, key=lambda file: file.folder):
        sources = [file.source for file in group]
        databases = []
        for file in sources if folder is None else _of_a_folder(sources, device):
            kind = database_kind(file, file.head())
            if kind in ("find-db", "perf-db"):
                databases.append(Database(file, kind, _device_name(file, device)))
            else:
                fin_files.append(file)
        if folder is None:
            order.add_alone(databases)
        else:
            order.add_folder(databases, folder)
    order.mention_unpooled()
    nodes = NodeReader(diagnostics)
    for step in order.steps:
        yield _database_set(step, nodes, diagnostics)
    if fin_files:
        yield from _fin_sets(fin_files, device, diagnostics)
