"""Reading a release back through the consumers' models of their libraries."""

from collections.abc import Iterator
from pathlib import Path

from tunery.errors import InputError, Unavailable
from tunery.release.folders import open_folder
from tunery.release.manifest import FolderRecord, Manifest, consumer_reports, read_manifest
from tunery.release.plans import read_plans
from tunery.support.plugins import blamed_on


def _folder_faults(root: Path, manifest: Manifest, record: FolderRecord, skip_carried: bool) -> Iterator[str]:
    for consumer in consumer_reports(record):
        try:
            with blamed_on(f"the consumer {consumer}"):
                files = open_folder(root, manifest, record, consumer)
                device = root / record["device"]
                for plan in read_plans(device, record["provider"], consumer, skip_carried=skip_carried):
                    yield from files.faults(plan)
        except InputError as error:
            yield str(error)
        except Unavailable as error:
            yield f"its files cannot be replayed: {error}"


def replay_faults(root: Path, *, skip_carried: bool = False) -> list[str]:
    """A sentence for each problem that a library would treat otherwise than the plans say.

    `skip_carried` leaves out the imported records that are carried as they were, which can be millions.
    """
    manifest = read_manifest(root)
    faults = []
    for record in manifest["folders"]:
        for fault in _folder_faults(root, manifest, record, skip_carried):
            faults.append(f"{record['device']}/{record['provider']}: {fault}")
    return faults
