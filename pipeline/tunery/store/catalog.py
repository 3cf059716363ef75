"""The list of a store's files. Replacing it is the one step that makes a write visible."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tunery.errors import InputError, TuneryError
from tunery.store.parts import table_of_file
from tunery.store.schema import FORMAT
from tunery.support.files import write_lines

CATALOG = "catalog.json"


class DamagedCatalog(InputError):
    """A store's catalog is damaged or missing, and can be rebuilt from the store's files."""


def has_table_files(store: Path) -> bool:
    """Whether the folder is a store, judging by all but its catalog."""
    # Version 0.1 gave each table an `empty.parquet` before it wrote the catalog.
    return any(path.name != "empty.parquet" for path in store.glob("results/*.parquet"))


def _checksum(document: Mapping[str, object]) -> str:
    """Without one, a changed letter could hide a whole table. Later formats must work it out in the same way."""
    return f"{zlib.crc32(json.dumps(document, sort_keys=True).encode()):08x}"


@dataclass
class Catalog:
    """The contents of a store's `catalog.json`. A Parquet file is part of the store only if it is listed here."""

    format: int = 1
    """The version of the store's format. `write` raises it to this Tunery's."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """Each table's files, relative to the store. A store of an older version may lack a table altogether."""
    retired: dict[str, float] = field(default_factory=dict)
    """Replaced files, as version 0.1 listed them. The next change moves this list to a note in `retired/`."""
    lost: list[str] = field(default_factory=list)
    """Damaged files that were set aside, and whose loss has been neither made good nor accepted by `tunery repair`."""
    damaged_at: str | None = None
    """When a loss was last found, by the store's clock, in ISO form."""

    @classmethod
    def read(cls, store: Path) -> "Catalog":
        """Read the catalog of the store in this folder.

        Raises InputError if it is missing or damaged, and TuneryError if its format is newer than this Tunery's.
        """
        path = store / CATALOG
        try:
            document = dict(json.loads(path.read_bytes()))
            stated_checksum = document.pop("checksum", None)  # format 1 has none
            if stated_checksum is not None and stated_checksum != _checksum(document):
                raise ValueError("its checksum has changed")
            if document["format"] > FORMAT:
                raise TuneryError(
                    f"{store} has store format {document['format']}, and this Tunery reads up to {FORMAT}; upgrade it"
                )
            catalog = cls(**document)
            catalog._check_names()
        except (FileNotFoundError, NotADirectoryError):
            if has_table_files(store):
                raise DamagedCatalog(f"{path} is missing; `tunery repair` rebuilds it") from None
            raise InputError(f"{store} is not a store; `tunery tune` or `tunery import` makes one") from None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise DamagedCatalog(f"{path} is damaged: {error}; `tunery repair` rebuilds it") from None
        return catalog

    def _check_names(self) -> None:
        for table, files in self.tables.items():
            for file in files:
                if table_of_file(file) != table:
                    raise ValueError(f"it lists {file} under {table}")

    @property
    def files(self) -> list[str]:
        """Those of all tables."""
        return [file for files in self.tables.values() for file in files]

    def write(self, store: Path) -> None:
        """Replace the store's catalog in one step. The caller must hold the store's lock.

        The store takes this version's format, so that an older version, which would misread the new files, refuses it.
        """
        self.format = FORMAT
        document = asdict(self)
        document["checksum"] = _checksum(document)
        write_lines(store / CATALOG, [json.dumps(document, indent=0)])
