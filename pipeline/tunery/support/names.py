"""Making free text safe as the name of a file or folder."""

import re


def slug(text: str) -> str:
    """Lower-case words joined by hyphens, without trademark signs: `Big(R) Chip 9` becomes `big-chip-9`."""
    without_trademarks = re.sub(r"\((r|tm)\)", "", text.lower())
    hyphenated = re.sub(r"[^a-z0-9_]+", "-", without_trademarks)
    return hyphenated.strip("-")
