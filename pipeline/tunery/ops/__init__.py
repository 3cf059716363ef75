"""The operations that Tunery can check. Each module of this package adds some, in its OPERATIONS."""

from tunery.problems.operations import Operation, operation

__all__ = ["Operation", "operation"]
