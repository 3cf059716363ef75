"""The time of day, as stores and releases record it."""

from datetime import UTC, datetime


def now() -> datetime:
    """The time in UTC. It carries no time zone, like all times in a store."""
    return datetime.now(UTC).replace(tzinfo=None)
