"""The errors that users see, and the reporting of damaged input."""

import logging
from collections import Counter
from dataclasses import dataclass, field

log = logging.getLogger("tunery")

# A wrong file has a fault on every line; the first ones say all there is to say.
MAX_REPORTED_LINES = 200


class TuneryError(Exception):
    """Something that the user can mend. The command line prints it and exits with 2."""


class InputError(TuneryError, ValueError):
    """A file, a line or an argument is not what was expected."""


class Unavailable(TuneryError):
    """A provider cannot run here: its library or its device is missing."""


class MachineFault(TuneryError):
    """A worker's machine failed, as by a full disk. The job is tried again, and no candidate is blamed."""


class Refused(TuneryError):
    """A check said no. The command line exits with 1."""


@dataclass
class Diagnostics:
    """Collects what readers pass over, so that one bad line never ends a read."""

    strict: bool = False
    damaged_lines: int = 0
    other_operations: Counter[str] = field(default_factory=Counter)

    def damaged(self, where: str | None, cause: object) -> None:
        """`where` is file:line, or None if the cause begins with it."""
        self.damaged_lines += 1
        if self.damaged_lines <= MAX_REPORTED_LINES:
            log.warning("%s", f"{where}: {cause}" if where else cause)

    def finish(self) -> None:
        """Give the closing messages and, if strict, refuse damaged input."""
        if self.damaged_lines > MAX_REPORTED_LINES:
            log.warning("%d more damaged lines are not shown", self.damaged_lines - MAX_REPORTED_LINES)
        if self.other_operations:
            counts = ", ".join(f"{name} ({count})" for name, count in self.other_operations.most_common())
            log.info("Passed over operations that Tunery does not tune: %s", counts)
        if self.strict and self.damaged_lines:
            raise InputError(f"strict reading refuses damaged input: {self.damaged_lines} reported above")
