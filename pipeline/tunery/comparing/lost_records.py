"""What one release's files hold and another's lack, beyond their plans: a base's records, and carried files."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tunery.consumers.registry import installed_consumers
from tunery.release.folders import open_folder
from tunery.release.manifest import FolderRecord, consumer_reports, read_manifest
from tunery.release.plans import read_plans
from tunery.support.plugins import blamed_on


@dataclass(frozen=True)
class LostRecords:
    """The records of one kind that one folder has lost."""

    folder: str
    kind: str
    count: int
    example: str

    def __str__(self) -> str:
        return f"{self.folder}: {self.count} {self.kind} are lost, such as {self.example}"


class _Side:
    """One of the two releases. Its folders are named DEVICE/PROVIDER."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._manifest = read_manifest(root)
        self.folders: dict[str, FolderRecord] = {}
        for record in self._manifest["folders"]:
            self.folders[f"{record['device']}/{record['provider']}"] = record

    def checksums(self, folder: str) -> dict[str, str]:
        return {name: value for name, value in self._manifest["checksums"].items() if name.startswith(f"{folder}/")}

    def consumers(self, folder: str) -> list[str]:
        if folder not in self.folders:
            return []
        return [name for name in consumer_reports(self.folders[folder]) if name in installed_consumers()]

    def record_keys(self, folder: str, consumer: str) -> Mapping[str, Iterable[str]]:
        if consumer not in self.consumers(folder):
            return {}
        return open_folder(self._root, self._manifest, self.folders[folder], consumer).record_keys()

    def measured_keys(self, folder: str, consumer: str, *, or_predicted: bool = False) -> set[str | None]:
        if consumer not in self.consumers(folder):
            return set()
        record = self.folders[folder]
        keys = set()
        for plan in read_plans(self._root / record["device"], record["provider"], consumer, skip_carried=True):
            if plan.is_measured or (or_predicted and plan.is_predicted):
                keys.update([plan.find_key, plan.perf_key])
        return keys


def _lost_in_folder(old: _Side, new: _Side, folder: str, consumer: str) -> Iterator[LostRecords]:
    new_keys = new.record_keys(folder, consumer)
    for kind, old_keys in old.record_keys(folder, consumer).items():
        lost = set(old_keys)
        lost.difference_update(new_keys.get(kind, ()))
        if lost:
            # Measured problems are judged by their plans. A new winner that has no parameters may need no record.
            lost -= old.measured_keys(folder, consumer, or_predicted=True)
            lost -= new.measured_keys(folder, consumer)
        if lost:
            yield LostRecords(folder, kind, len(lost), min(lost))


def lost_records(current: Path, draft: Path) -> list[LostRecords]:
    """What the consumers find in the current release's files, and not in the draft's."""
    old = _Side(current)
    new = _Side(draft)
    found: list[LostRecords] = []
    for folder in old.folders:
        if old.checksums(folder) == new.checksums(folder):
            continue
        for consumer in old.consumers(folder):
            with blamed_on(f"the consumer {consumer}"):
                found += _lost_in_folder(old, new, folder, consumer)
    return found
