"""The names of databases that someone has renamed, as in `node3_gfx90a68.HIP.3_4_0_.ufdb.txt`."""

import re
from typing import NamedTuple

from tunery.formats.miopen.names import base_in

_ENDING = re.compile(r"\.(?:u?f?db\.txt|u?db(?![0-9a-z])|txt$)")
_SYSTEM_ENDINGS = (".fdb.txt", ".db.txt", ".db")
# A build tag is a commit's hash, or what `git describe` makes of one.
_BACKEND_AND_VERSION = re.compile(
    r"""
    \.HIP
    (?: \. (?P<version>
        [0-9]+_[0-9]+_[0-9]+
        (?: _ (?: [0-9a-f]+ (?: (?:-[0-9]+)* -g[0-9a-f]+ )? (?:-dirty)? (?![0-9A-Za-z]) )? )?
    ) )?
    """,
    re.VERBOSE,
)
_BATCH_NORM = "batchnorm_"
_SQLITE_VERSION = "_1.1.0"
_SEPARATORS = "._- "


class Renamed(NamedTuple):
    """A database's name, taken apart."""

    original: str
    """The name without the label."""
    label: str
    """What MIOpen would not have written, wherever in the name it stands. It may be empty."""
    version: str | None
    is_system: bool


def taken_apart(file_name: str) -> Renamed:
    """`file_name` has no folder, and no suffix of a compression."""
    ending_match = _ENDING.search(file_name)
    ending = ending_match[0] if ending_match else ""
    version_match = _BACKEND_AND_VERSION.search(file_name)
    base = base_in(file_name)
    own_parts = [
        _BATCH_NORM if _BATCH_NORM in file_name else "",
        base.name if base else "",
        version_match[0] if version_match else "",
        _SQLITE_VERSION if _SQLITE_VERSION in file_name else "",
        ending,
    ]
    rest = file_name
    for part in filter(None, own_parts):
        rest = rest.replace(part, "/", 1)
    words = [word.strip(_SEPARATORS) for word in rest.split("/")]
    return Renamed(
        original="".join(own_parts),
        label="_".join(filter(None, words)),
        version=version_match["version"] if version_match else None,
        is_system=ending in _SYSTEM_ENDINGS,
    )
