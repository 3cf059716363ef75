"""Opening a release's folders through their consumers."""

from functools import partial
from pathlib import Path

from tunery.consumers import PublishedFolder, ReleaseFiles
from tunery.consumers.registry import consumer_named, installed_consumers
from tunery.release.manifest import FolderRecord, Manifest, consumer_reports
from tunery.release.plans import read_plans
from tunery.support.plugins import blamed_on, passed_over_if_broken


def open_folder(root: Path, manifest: Manifest, record: FolderRecord, consumer_name: str) -> ReleaseFiles:
    """One consumer's files in one folder. Raises Unavailable if that consumer is not installed."""
    consumer = consumer_named(consumer_name)
    device_folder = root / record["device"]
    folder = PublishedFolder(
        path=device_folder / record["provider"],
        device=record["device"],
        provider=record["provider"],
        consumer=consumer_name,
        library=consumer.title,
        is_measured=record["measured"] > 0,
        facts=record["facts"],
        reports=consumer_reports(record),
        options=manifest["options"],
        plans=partial(read_plans, device_folder, record["provider"], consumer_name),
    )
    with blamed_on(f"the consumer {consumer_name}"):
        return consumer.open(folder)


def opened_folders(root: Path, manifest: Manifest, record: FolderRecord) -> list[ReleaseFiles]:
    """The files of each of a folder's consumers that is installed."""
    names = [name for name in consumer_reports(record) if name in installed_consumers()]
    return [open_folder(root, manifest, record, name) for name in names]


def loaded_folders(root: Path, manifest: Manifest, record: FolderRecord) -> list[ReleaseFiles]:
    """Those of `opened_folders` that applications are meant to load."""
    return [files for files in opened_folders(root, manifest, record) if files.is_loaded]


def folder_summary(record: FolderRecord) -> str:
    """One line on what a folder holds, with what each of its consumers has to say."""
    parts = [f"{record['measured']} measured and {record['imported']} imported problems"]
    if "predicted" in record:
        parts.append(f"{record['predicted']['problems']} predicted and unchecked")
    for name, report in consumer_reports(record).items():
        with passed_over_if_broken(f"the consumer {name}"):
            summary = consumer_named(name).summary(report)
            if summary:
                parts.append(summary)
    return f"{record['device']}/{record['provider']}: {'; '.join(parts)}"
