"""Where Tunery keeps what it can make again."""

import os
from pathlib import Path


def cache_root() -> Path:
    """TUNERY_CACHE, or else a folder among the user's caches."""
    if chosen := os.environ.get("TUNERY_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tunery"
