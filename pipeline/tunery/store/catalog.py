"""The list of a store's files. Replacing it is the one step that makes a write visible."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tunery.errors import InputError, TuneryError
from tunery.store.schema import FORMAT
from tunery.support.files import write_lines

CATALOG = "catalog.json"


@dataclass
class Catalog:
    """The contents of a store's `catalog.json`. A Parquet file is part of the store only if it is listed here."""

    format: int = 1
    """The version of the store's format. `write` raises it to this Tunery's."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """Each table's files, relative to the store. A store of an older version may lack a table altogether."""
    retired: dict[str, float] = field(default_factory=dict)
    """Replaced files, as version 0.1 listed them. The next change moves this list to a note in `retired/`."""

    @classmethod
    def read(cls, store: Path) -> "Catalog":
        """Read the catalog of the store in this folder.

        Raises InputError if it is missing or damaged, and TuneryError if its format is newer than this Tunery's.
        """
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
        """Replace the store's catalog in one step. The caller must hold the store's lock.

        The store takes this version's format, so that an older version, which would misread the new files, refuses it.
        """
        self.format = FORMAT
        write_lines(store / CATALOG, [json.dumps(asdict(self), indent=0)])
