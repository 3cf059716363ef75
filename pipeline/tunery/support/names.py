"""Making free text safe as the name of a file or folder."""

import re


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", re.sub(r"\((r|tm)\)", "", text.lower())).strip("-")
