"""A release from a store: whole or not at all, and the same bytes from the same store."""

import tempfile
from pathlib import Path

from tunery.comparing.gate import Retime
from tunery.comparing.wrong_holdings import warn_of_wrong_holdings
from tunery.consumers.registry import installed_consumers
from tunery.errors import InputError, Refused, log, some_of
from tunery.options.publishing import PublishOptions
from tunery.publishing.promotion import Gate, promote
from tunery.publishing.replay import replay_faults
from tunery.publishing.whole_store import whole_store
from tunery.publishing.writing import ReleaseWriter
from tunery.release.layout import CURRENT
from tunery.store.store import Store
from tunery.support.files import StrPath

# Beyond this limit DuckDB sorts a large database on disk. More threads would need more memory.
_MEMORY_LIMIT = "700MB"
_THREADS = 2


def _warn_of_unknown_options(options: PublishOptions) -> None:
    unknown = set(options.consumer_options)
    for consumer in installed_consumers().values():
        unknown -= set(consumer.option_names)
    if unknown:
        log.warning("No installed consumer has the option %s", some_of(sorted(unknown)))


def _write_draft(draft: Path, store: Store, options: PublishOptions) -> None:
    settings = {"threads": _THREADS, "memory_limit": _MEMORY_LIMIT, "temp_directory": str(draft.parent)}
    with whole_store(store, force=options.force, settings=settings) as db:
        ReleaseWriter(draft, store, db, options).write()


def _publish(store: Store, out: Path, options: PublishOptions, retime: Retime | None) -> Path:
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as staging:
        draft = Path(staging, "release")
        _write_draft(draft, store, options)
        faults = replay_faults(draft, skip_carried=True)
        if faults:
            raise Refused(f"nothing is published, since the files would not work as planned: {some_of(faults)}")
        warn_of_wrong_holdings(out / CURRENT, store, remedy="The new release leaves them out")
        return promote(out, draft, Gate(options, store, retime))


def publish_with(store: Store, out: StrPath, options: PublishOptions, retime: Retime | None = None) -> Path:
    """Write a draft, replay it through its consumers, pass the gate, and make it current. Returns its folder."""
    _warn_of_unknown_options(options)
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    current = out / CURRENT
    if current.exists() and not current.is_symlink():
        raise InputError(f"{current} is in the way: that name is for the link to the current release")
    try:
        return _publish(store, out, options, retime)
    except Refused:
        warn_of_wrong_holdings(current, store)
        raise
