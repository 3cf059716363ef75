"""Reading a release back through the consumers' models of their libraries."""

from collections.abc import Iterator
from pathlib import Path

from tunery.errors import InputError, Unavailable
from tunery.release.folders import open_folder
from tunery.release.manifest import FolderRecord, Manifest, consumer_reports, read_manifest
from tunery.release.plans import read_plans


def _folder_faults(root: Path, manifest: Manifest, record: FolderRecord, only_measured: bool) -> Iterator[str]:
    for consumer in consumer_reports(record):
        try:
            files = open_folder(root, manifest, record, consumer)
            for plan in read_plans(root / record["device"], record["provider"], consumer, only_measured=only_measured):
                yield from files.faults(plan)
        except InputError as error:
            yield str(error)
        except Unavailable as error:
            yield f"its files cannot be replayed: {error}"


def replay_faults(root: Path, *, only_measured: bool = False) -> list[str]:
    """A sentence for each problem that a library would treat otherwise than the plans say.

    `only_measured` leaves out imported records, which are carried as they are and can be millions.
    """
    manifest = read_manifest(root)
    faults = []
    for record in manifest["folders"]:
        if only_measured and not record["measured"]:
            continue
        for fault in _folder_faults(root, manifest, record, only_measured):
            faults.append(f"{record['device']}/{record['provider']}: {fault}")
    return faults
