"""The time of day, as stores and releases record it."""

from datetime import UTC, datetime


def now() -> datetime:
    """All times in a store are UTC."""
    return datetime.now(UTC).replace(tzinfo=None)
