"""The selectors in a store. They are blobs, and the settings of the run that learned them say what each is for."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NamedTuple

import duckdb

from tunery.errors import InputError
from tunery.providers.info import Target
from tunery.selecting.files import read_selector, selector_bytes
from tunery.selecting.selector import Origin, Selector
from tunery.store.runs import recorded_run
from tunery.store.schema import IMPORTED
from tunery.store.store import Store

_SETTING = "selectors"
_LATEST_FIRST = "SELECT settings FROM runs WHERE kind = 'learn' AND status = 'finished' ORDER BY started_at DESC"


class Kept(NamedTuple):
    """A selector that has not been loaded."""

    origin: Origin
    digest: str

    def load(self, store: Store) -> Selector:
        """Raises InputError."""
        if cause := store.blob_damage(self.digest):
            path = store.blob_path(self.digest)
            raise InputError(f"the selector {path} is damaged: {cause}; `tunery learn` makes a new one")
        return read_selector(store.blob_path(self.digest))


def keep_selectors(store: Store, selectors: Iterable[Selector]) -> list[Kept]:
    kept = [Kept(selector.origin, store.add_blob(selector_bytes(selector))) for selector in selectors]
    settings = {_SETTING: [asdict(one.origin) | {"digest": one.digest} for one in kept]}
    with recorded_run(store, "learn", [], settings):
        return kept


def kept_selectors(db: duckdb.DuckDBPyConnection) -> list[Kept]:
    """The latest first."""
    found = []
    for (settings,) in db.execute(_LATEST_FIRST).fetchall():
        for fields in json.loads(settings).get(_SETTING, ()):
            digest = fields.pop("digest")
            found.append(Kept(Origin(**fields), digest))
    return found


def selector_for(kept: Sequence[Kept], target: Target, import_names: Sequence[str]) -> Kept | None:
    """That of a device, provider, build and timing method; or else one of the imported results that serve it."""
    own = [
        one for one in kept if (one.origin.device, one.origin.provider, one.origin.build, one.origin.method) == target
    ]
    imported = [one for one in kept if (one.origin.provider, one.origin.build) == (target.provider, IMPORTED)]
    return next(iter(own + [one for one in imported if one.origin.device in import_names]), None)


def why_none(kept: Sequence[Kept], device: str, provider: str) -> str:
    builds = [one.origin.build for one in kept if (one.origin.device, one.origin.provider) == (device, provider)]
    cause = f"the selector of {provider} on {device} is for the earlier build {builds[0]}" if builds else None
    return f"{cause or f'there is no selector of {provider} on {device}'}; `tunery learn` fits one"
