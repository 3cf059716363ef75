"""Reporting damaged input without ending the read."""

from collections import Counter
from dataclasses import dataclass, field

from tunery.errors import InputError, log, some_of

# A wrong file has a fault on every line; the first ones say all there is to say.
MAX_REPORTED_LINES = 200


@dataclass
class Diagnostics:
    """Collects what readers pass over, so that one bad line never ends a read."""

    strict: bool = False
    damaged_lines: int = 0
    other_operations: Counter[str] = field(default_factory=Counter)
    unused_variables: dict[str, str] = field(default_factory=dict)
    """Those that are set for a command and play no part in its problem, with where each was first seen."""
    commands_not_run: list[str] = field(default_factory=list)
    """Where those stand that a shell would not run."""
    _warnings: int = 0

    def damaged(self, where: str | None, cause: object) -> None:
        """`where` is file:line, or None if the cause begins with it."""
        self.damaged_lines += 1
        if self.damaged_lines <= MAX_REPORTED_LINES:
            log.warning("%s", f"{where}: {cause}" if where else cause)

    def warn(self, where: str, cause: object) -> None:
        """Of something that is sound, but may not be read as it was meant. Strict reading allows it."""
        self._warnings += 1
        if self._warnings <= MAX_REPORTED_LINES:
            log.warning("%s: %s", where, cause)

    def finish(self) -> None:
        """Give the closing messages and, if strict, refuse damaged input."""
        if self.damaged_lines > MAX_REPORTED_LINES:
            log.warning("%d more damaged lines are not shown", self.damaged_lines - MAX_REPORTED_LINES)
        if self._warnings > MAX_REPORTED_LINES:
            log.warning("%d more warnings are not shown", self._warnings - MAX_REPORTED_LINES)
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
