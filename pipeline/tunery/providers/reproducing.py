"""How a library's own program runs one candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reproducer:
    """For a bug report. It must name no path but those of its own files, which count from the working folder."""

    command: str
    """For a POSIX shell."""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Texts by their relative paths."""
