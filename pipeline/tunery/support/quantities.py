"""Times, sizes and shares as people write them. Each parser raises InputError."""

from tunery.errors import InputError


def parse_seconds(text: str) -> float:
    import humanfriendly

    try:
        return float(humanfriendly.parse_timespan(text))
    except (ValueError, humanfriendly.InvalidTimespan):
        raise InputError(f"expected a time such as 90s, 10m or 2h, got {text!r}") from None


def parse_bytes(text: str) -> int:
    import humanfriendly

    try:
        return int(humanfriendly.parse_size(text))
    except (ValueError, humanfriendly.InvalidSize):
        raise InputError(f"expected a size such as 0, 512MiB or 2GB, got {text!r}") from None


def parse_share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"expected 1% or 0.01, got {text!r}") from None
