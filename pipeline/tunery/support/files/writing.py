"""Writing a file so that a reader sees the old one or the new one, and never a part."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tunery.errors import MachineFault

_MIN_FREE_BYTES = 4 << 20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Staged beside the target, because a rename is atomic only within one file system.
    staged = path.with_name(f".{uuid4().hex}.tmp")
    try:
        yield staged
        with staged.open("rb") as file:
            os.fsync(file.fileno())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Replace `path` with a UTF-8 file of these lines. Each is given its line end here."""
    with replacing(path) as staged, staged.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def need_room(folder: Path) -> None:
    """Raise MachineFault if the folder's disk is full, or nearly so."""
    if shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
        raise MachineFault(f"the disk of {folder} is full")
