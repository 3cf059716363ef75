"""Copying the databases and models of a worker's library into the store, where a release finds its base."""

import os
from pathlib import PurePath
from typing import Any

from tunery.cluster.workers import Worker
from tunery.errors import MachineFault
from tunery.providers.info import ProviderInfo
from tunery.store.store import Store
from tunery.support.files import replacing, sha256

_ANSWER_S = 600.0


def _fetch(worker: Worker, profile: ProviderInfo, index: int, store: Store) -> str:
    """Returns the file's digest. Workers of one kind have the same files, so most are not sent."""
    path = profile.installed_files[index]

    def ask(method: str, *arguments: object) -> Any:
        try:
            return worker.call(method, profile.provider, index, *arguments).result(_ANSWER_S)
        except Exception as error:  # Ray has a different type for each way to lose a worker
            raise MachineFault(f"{path} could not be fetched: {error!r}") from error

    digest: str = ask("installed_digest")
    if store.blob_path(digest).exists():
        return digest
    with replacing(store.blob_path(digest)) as staged:
        with staged.open("wb") as copy:
            while part := ask("installed_part", copy.tell()):
                copy.write(part)
        if sha256(staged) != digest:
            raise MachineFault(f"{path} changed while it was fetched")
    return digest


def fetch_installed_files(worker: Worker, profile: ProviderInfo, store: Store) -> dict[str, str]:
    """The files' digests, by their paths within the folder that holds them all."""
    paths = list(map(PurePath, profile.installed_files))
    if not paths:
        return {}
    folder = os.path.commonpath([path.parent for path in paths])
    return {str(path.relative_to(folder)): _fetch(worker, profile, index, store) for index, path in enumerate(paths)}
