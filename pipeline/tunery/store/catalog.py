"""The list of a store's files. Replacing it is the one step that makes a write visible."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from tunery.errors import InputError, TuneryError
from tunery.files import write_lines
from tunery.store.schema import FORMAT

CATALOG = "catalog.json"
_LOCK_WAIT_S = 600


@dataclass
class Catalog:
    format: int = FORMAT
    tables: dict[str, list[str]] = field(default_factory=dict)
    """Each table's files, relative to the store."""
    retired: dict[str, float] = field(default_factory=dict)
    """Replaced files, as version 0.1 listed them. The next change moves them to `retired/`."""

    @classmethod
    def read(cls, store: Path) -> "Catalog":
        path = store / CATALOG
        try:
            document = json.loads(path.read_bytes())
            if document["format"] > FORMAT:
                raise TuneryError(
                    f"{store} has store format {document['format']}, and this Tunery reads up to {FORMAT}; upgrade it"
                )
            return cls(**document)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{store} is not a store; `tunery tune` or `tunery import` makes one") from None
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None

    def write(self, store: Path) -> None:
        write_lines(store / CATALOG, [json.dumps(asdict(self), indent=0)])


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Writers take turns. Readers need no lock."""
    lock = FileLock(folder / ".lock", timeout=_LOCK_WAIT_S)
    try:
        with lock:
            yield
    except Timeout:
        raise TuneryError(f"{folder} has been locked by another process for {_LOCK_WAIT_S} s") from None
