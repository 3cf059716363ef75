"""Copying the databases and models of a worker's library into the store. A release lays its records over them."""

import os
from collections.abc import Callable
from pathlib import PurePath

from tunery.cluster.workers import Worker
from tunery.errors import MachineFault, log
from tunery.measure.child import Arguments, Reply
from tunery.measure.supervisor import Supervisor
from tunery.providers.info import ProviderInfo
from tunery.store.store import Store
from tunery.support.files import replacing, sha256

_ANSWER_S = 600.0


def _fetch(worker: Worker, info: ProviderInfo, index: int, store: Store) -> str:
    """Copy one file unless the store has it intact, as it mostly does after the first run. Returns its digest."""
    path = info.installed_files[index]

    def ask(method: Callable[[Supervisor, *Arguments], Reply], *arguments: *Arguments) -> Reply:
        try:
            return worker.call(method, *arguments).result(_ANSWER_S)
        except Exception as error:  # Ray has a different type for each way to lose a worker
            raise MachineFault(f"{path} could not be fetched: {error!r}") from error

    digest = ask(Supervisor.installed_digest, info.provider, index)
    if not store.blob_damage(digest):
        return digest
    if store.blob_path(digest).exists():
        log.warning("%s is damaged, so %s is fetched again", store.blob_path(digest), path)
    with replacing(store.blob_path(digest)) as staged:
        with staged.open("wb") as copy:
            while part := ask(Supervisor.installed_part, info.provider, index, copy.tell()):
                copy.write(part)
        if sha256(staged) != digest:
            raise MachineFault(f"{path} changed while it was fetched")
    return digest


def fetch_installed_files(worker: Worker, info: ProviderInfo, store: Store) -> dict[str, str]:
    """Copy a provider's installed files. Returns their digests, by their paths within the folder that holds them all.

    Raises MachineFault if the worker cannot deliver one.
    """
    paths = [PurePath(path) for path in info.installed_files]
    if not paths:
        return {}
    folder = os.path.commonpath([path.parent for path in paths])
    digests = {}
    for index, path in enumerate(paths):
        digests[str(path.relative_to(folder))] = _fetch(worker, info, index, store)
    return digests
