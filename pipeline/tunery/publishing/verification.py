"""Reading a release back as its consumers would."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tunery.consumers.hipdnn.writing import TABLE_NAME
from tunery.errors import InputError
from tunery.formats.hipdnn.policy import decide, graph_keys
from tunery.formats.hipdnn.table import parse_table
from tunery.formats.miopen.databases import database_kind
from tunery.formats.miopen.keys import parse_find_key
from tunery.formats.miopen.perf_db import PerfDb
from tunery.formats.miopen.records import FindEntry, is_legacy, parse_find_item, split_lines
from tunery.options.measuring import MeasureSettings
from tunery.publishing.live import live_faults
from tunery.publishing.selection import Row
from tunery.release.layout import changed_files, read_manifest, release_folder
from tunery.release.plans import read_plans
from tunery.store.rows import problem_from_row
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath


class _Consumer:
    """One folder's files, as MIOpen and hipDNN load them."""

    def __init__(self, folder: Path, report: Mapping[str, Any]) -> None:
        self._table = parse_table((folder / TABLE_NAME).read_bytes())
        self._records: dict[str, str] = {}
        self._perf_db = PerfDb()
        diagnostics = Diagnostics(strict=True)
        for name in report["databases"]["files"]:
            file = Source(folder / name, str(folder / name))
            if database_kind(file, file.head()) == "find-db":
                self._records |= {key: items for _, key, items in split_lines(file, diagnostics)}
            else:
                self._perf_db.add_file(file, diagnostics)
        diagnostics.finish()

    def _ranking(self, key: str) -> list[FindEntry]:
        op = parse_find_key(key).op
        items = self._records[key].split(";") if key in self._records else []
        return sorted((parse_find_item(item, op) for item in items), key=lambda entry: entry.time_ms)

    def faults(self, plan: list[Row]) -> Iterator[str]:
        first = plan[0]
        if listed := {row["solver"]: row for row in plan if row["in_find_db"]}:
            key = first["find_key"]
            entries = self._ranking(key)
            found = [entry.solver for entry in entries]
            legacy = is_legacy(self._records.get(key, ""))
            expected = [solver for solver in listed if not legacy or solver in found or solver == next(iter(listed))]
            if found != expected or entries[0].time_ms <= 0:
                yield f"MIOpen would rank {found} for {key}, and the plan is {expected}"
            for solver, row in listed.items():
                loaded = self._perf_db.params(row["perf_key"]).get(solver, "")
                if row["source"] == "measured" and loaded != row["params"]:
                    yield f"MIOpen would load {loaded!r} for {solver} on {key}, which ran with {row['params']!r}"
        if first["source"] == "measured":
            engines = list(dict.fromkeys(row["engine"] for row in plan))
            order = decide(self._table, graph_keys(problem_from_row(first).graph), engines).order
            if (engine := order[0] if order else None) != first["override_engine"]:
                yield f"hipDNN would pick {engine} for {first['problem_id']}, and not {first['override_engine']}"


def verify(release: StrPath, *, live: bool = False, settings: MeasureSettings | None = None) -> list[str]:
    """What is wrong with a release: nothing, if the list is empty. `live` also asks the installed libraries."""
    root = release_folder(release)
    if faults := changed_files(root):
        return faults
    for report in read_manifest(root)["folders"]:
        folder = Path(report["device"], report["provider"])
        try:
            consumer = _Consumer(root / folder, report)
            for plan in read_plans(root / report["device"], report["provider"]):
                faults += [f"{folder}: {fault}" for fault in consumer.faults(plan)]
        except InputError as error:
            faults.append(f"{folder}: {error}")
    return faults + (live_faults(root, settings or MeasureSettings()) if live else [])
