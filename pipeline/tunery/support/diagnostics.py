"""Reporting damaged input without ending the read."""

from collections import Counter
from dataclasses import dataclass, field

from tunery.errors import InputError, log, some_of

# A file of the wrong kind has a fault on every line, and the first ones are enough to show that.
MAX_REPORTED_LINES = 200


@dataclass
class Diagnostics:
    """Collects what readers skip, so that one bad line never ends a read. Call `finish` after the last file."""

    strict: bool = False
    """Whether `finish` raises InputError if any line was damaged."""
    damaged_lines: int = 0
    other_operations: Counter[str] = field(default_factory=Counter)
    """How often each operation was seen that Tunery does not tune."""
    unused_variables: dict[str, str] = field(default_factory=dict)
    """Environment variables that are set for a command but play no part in its problem, with where each first was."""
    commands_not_run: list[str] = field(default_factory=list)
    """The places of commands that a shell would not run, because they are commented out or only printed."""
    _warning_count: int = 0
    is_silent: bool = False
    """For a first look at a file, or a second reading. Its faults are for another reading to report."""

    def damaged(self, where: str | None, cause: object) -> None:
        """Report a line that cannot be used. `where` is FILE:LINE, or None if the cause already begins with that."""
        self.damaged_lines += 1
        if self.is_silent or self.damaged_lines > MAX_REPORTED_LINES:
            return
        if where:
            log.warning("%s: %s", where, cause)
        else:
            log.warning("%s", cause)

    def warn(self, where: str, cause: object) -> None:
        """Report input that is valid, but may not be read as it was meant. Strict reading allows it."""
        self._warning_count += 1
        if self._warning_count <= MAX_REPORTED_LINES and not self.is_silent:
            log.warning("%s: %s", where, cause)

    def finish(self) -> None:
        """Give the closing messages and, if strict, refuse damaged input."""
        if self.damaged_lines > MAX_REPORTED_LINES:
            log.warning("%d more damaged lines are not shown", self.damaged_lines - MAX_REPORTED_LINES)
        if self._warning_count > MAX_REPORTED_LINES:
            log.warning("%d more warnings are not shown", self._warning_count - MAX_REPORTED_LINES)
        if self.commands_not_run:
            log.info("Passed over commands that are commented out or only printed: %s", some_of(self.commands_not_run))
        if self.unused_variables:
            names = [f"{name} ({where})" for name, where in self.unused_variables.items()]
            log.info("These variables are no part of a problem, and tuning runs without them: %s", some_of(names))
        if self.other_operations:
            counts = ", ".join(f"{name} ({count})" for name, count in self.other_operations.most_common())
            log.info("Passed over operations that Tunery does not tune: %s", counts)
        if self.strict and self.damaged_lines:
            raise InputError(f"strict reading refuses damaged input: {self.damaged_lines} reported above")
