"""A release's manifest: what it holds, where that came from, and the checksum of every file."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from tunery.consumers.registry import DEFAULT_CONSUMERS
from tunery.errors import InputError
from tunery.support.files import write_lines

MANIFEST = "manifest.json"
# In format 1 every folder is for the default consumers. A release has format 2 only if one is not, so that older
# versions go on reading all that they can.
FIRST_FORMAT = 1
FORMAT = 2


class Gain(TypedDict):
    """The winners against the defaults, over the problems whose default ran."""

    problems: int
    default_ms: float
    """Weighted by calls, as are the next two."""
    tuned_ms: float
    weighted: float
    geomean: float


class Predictions(TypedDict):
    """The problems whose entries are predicted, and so neither timed nor checked."""

    problems: int
    confirmed: int
    """For how many of them a worker has found that the solvers apply."""


class FolderRecord(TypedDict):
    """One provider's results on one device. The default consumers' reports are under further keys."""

    device: str
    provider: str
    build: str
    method: str
    facts: dict[str, Any]
    measured: int
    """The count of problems, as are the next two."""
    imported: int
    unverified: int
    synthetic: bool
    without_winner: list[str]
    """The ids of problems that were raced, but have nothing that may be published."""
    gain: Gain | None
    predicted: NotRequired[Predictions]
    consumers: NotRequired[dict[str, dict[str, Any]]]
    """In format 2: the reports of the other consumers, by name."""


class RunRecord(TypedDict):
    """A run whose results the release holds."""

    run_id: str
    kind: str
    started_at: str
    inputs: list[str]


class Forced(TypedDict):
    """What the gate had against a release that was published by force."""

    over: str | None
    """The release that was current."""
    unreadable: NotRequired[bool]
    """That release could not be compared with."""
    regressions: int
    reasons: list[str]


class Manifest(TypedDict):
    """The contents of `manifest.json`."""

    format: int
    tunery_version: str
    unverified: bool
    """Some results are unchecked, synthetic or predicted."""
    inputs: list[str]
    runs: list[RunRecord]
    """The oldest first."""
    options: dict[str, Any]
    folders: list[FolderRecord]
    checksums: dict[str, str]
    """The SHA-256 of every other file, by its path."""
    forced: NotRequired[Forced]


_MANIFEST_TYPE = TypeAdapter(Manifest)


def format_for(consumers: Collection[str]) -> int:
    """The oldest format that can hold a folder with these consumers."""
    return FIRST_FORMAT if set(consumers) == set(DEFAULT_CONSUMERS) else FORMAT


def is_unverified(folder: FolderRecord) -> bool:
    return bool(folder["unverified"] or folder["synthetic"] or "predicted" in folder)


def consumer_reports(folder: FolderRecord) -> dict[str, Mapping[str, Any]]:
    """The report of each of a folder's consumers, in the order of their names."""
    fields: Mapping[str, Any] = folder
    reports = {name: fields[key] for name, key in DEFAULT_CONSUMERS.items() if key in fields}
    reports.update(folder.get("consumers", {}))
    return dict(sorted(reports.items()))


def with_reports(folder: FolderRecord, reports: Mapping[str, Mapping[str, Any]]) -> FolderRecord:
    """The record, with each consumer's report in its place."""
    fields: Any = dict(folder)
    for name, report in reports.items():
        if name in DEFAULT_CONSUMERS:
            fields[DEFAULT_CONSUMERS[name]] = report
        else:
            fields.setdefault("consumers", {})[name] = report
    completed: FolderRecord = fields
    return completed


def _fault_of(document: Any) -> str | None:
    try:
        manifest = _MANIFEST_TYPE.validate_python(document, strict=True)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'the whole'}: {first['msg']}"
    if not (manifest["checksums"] and manifest["folders"] and manifest["runs"]):
        return "it lists nothing"
    return None


def read_manifest(release: Path) -> Manifest:
    """With every key that the file has. Raises InputError if it is damaged, or of a newer format."""
    path = release / MANIFEST
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    stated_format = document.get("format") if isinstance(document, dict) else None
    if isinstance(stated_format, int) and stated_format > FORMAT:
        raise InputError(f"{release} has release format {stated_format}, and this Tunery reads up to {FORMAT}")
    fault = _fault_of(document)
    if fault:
        raise InputError(f"{path} is damaged: {fault}")
    manifest: Manifest = document
    return manifest


def write_manifest(release: Path, manifest: Manifest) -> None:
    write_lines(release / MANIFEST, [json.dumps(manifest, indent=1, default=str, allow_nan=False)])
