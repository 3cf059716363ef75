"""Times, sizes, shares and counts as people write them. Each parser raises InputError."""

from tunery.errors import InputError


def parse_seconds(text: str) -> float:
    """Read a time such as `90s`, `10m` or `2h`. A bare number counts seconds."""
    import humanfriendly  # only now, so that commands without a time start sooner

    try:
        return float(humanfriendly.parse_timespan(text))
    except (ValueError, humanfriendly.InvalidTimespan):
        raise InputError(f"expected a time such as 90s, 10m or 2h, got {text!r}") from None


def parse_bytes(text: str) -> int:
    """Read a size such as `512MiB` or `2GB`. A bare number counts bytes."""
    import humanfriendly

    try:
        return int(humanfriendly.parse_size(text))
    except (ValueError, humanfriendly.InvalidSize):
        raise InputError(f"expected a size such as 0, 512MiB or 2GB, got {text!r}") from None


def parse_share(text: str) -> float:
    """Read a percentage or a fraction: `1%` and `0.01` both give 0.01."""
    try:
        if text.endswith("%"):
            return float(text.removesuffix("%")) / 100
        return float(text)
    except ValueError:
        raise InputError(f"expected 1% or 0.01, got {text!r}") from None


def format_share(share: float) -> str:
    """Write 0.01 as `1%`."""
    return f"{100 * share:g}%"


def parse_count(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"expected a whole number, got {text!r}") from None
