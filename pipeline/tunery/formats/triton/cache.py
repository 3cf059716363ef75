"""The files in which `triton.autotune` keeps its timings."""

import base64
import hashlib
import json
from typing import NamedTuple

from tunery.errors import InputError
from tunery.formats.triton.configs import FIELDS, Config

SUFFIX = ".autotune.json"
_MAX_NAME_CHARS = 150


class EntryName(NamedTuple):
    """All that Triton hashes to find an entry, in its order and as it spells each part."""

    triton_key: str
    backend: str
    cache_key: str
    """Of the kernel's source, what that calls, and their line numbers."""
    variables: str
    tuning_key: str
    configs: str
    """Those that pruning leaves, joined by `-`."""

    def path(self, kernel: str) -> str:
        """Within the cache's folder."""
        digest = hashlib.sha256("-".join(self).encode()).digest()
        return f"{base64.b32encode(digest).decode().rstrip('=')}/{kernel[:_MAX_NAME_CHARS]}{SUFFIX}"


def entry_text(tuning_key: str, config: Config, time_ms: float) -> str:
    """An entry with one config. Triton does not read the key, so it is kept as text."""
    kwargs = {name: value for name, value in config.items() if name not in FIELDS}
    fields = {"kwargs": kwargs, **{name: config.get(name) for name in FIELDS}, "pre_hook": None}
    return json.dumps({"key": tuning_key, "configs_timings": [[fields, [time_ms] * 3]]})


def winner_in(text: bytes, name: str) -> Config:
    """What Triton takes from an entry. Raises InputError where it would raise."""
    try:
        fields, _ = min(json.loads(text)["configs_timings"], key=lambda pair: pair[1])
        given = {name: fields[name] for name in FIELDS if fields.get(name) is not None}
        return {**fields["kwargs"], **given}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Triton could not read {name}: {error!r}") from None
