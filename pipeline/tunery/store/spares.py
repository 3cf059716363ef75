"""Second copies of the small files that give the results their meaning, such as those of runs and builds.

A lost race can be run again. A lost build, or the record of a withdrawal, cannot be worked out from anything else.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from tunery.store.parts import LARGE_BYTES, damage, table_of_file
from tunery.support.files import replacing

_TABLES_WITHOUT_SPARES = ("results", "withdrawn", "retimed")


def spare_path(store: Path, file: str) -> Path:
    """Where a file's spare is, if it has one."""
    return store / "spare" / file


def sound_spare(store: Path, file: str) -> Path | None:
    """The file's spare, or None if it has none that is intact."""
    spare = spare_path(store, file)
    return None if damage(spare, thorough=True) else spare


def copy_part(source: Path, target: Path) -> None:
    """Copy a file whole or not at all, with the modification time that its name records."""
    with replacing(target) as staged:
        shutil.copy2(source, staged)


def keep_spares(store: Path, files: Iterable[str]) -> None:
    """Give each of these sound files a spare, if it should have one and has none that is intact."""
    for file in files:
        if table_of_file(file) in _TABLES_WITHOUT_SPARES or (store / file).stat().st_size >= LARGE_BYTES:
            continue
        if sound_spare(store, file) is None:
            copy_part(store / file, spare_path(store, file))


def delete_part(store: Path, file: str) -> None:
    """Delete a file and its spare."""
    (store / file).unlink(missing_ok=True)
    spare_path(store, file).unlink(missing_ok=True)
