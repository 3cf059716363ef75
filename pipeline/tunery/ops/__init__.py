"""The built-in operations. Each module adds some in its OPERATIONS, where `tunery.problems.operations` finds them."""

from tunery.problems.operations import Operation, operation

__all__ = ["Operation", "operation"]
