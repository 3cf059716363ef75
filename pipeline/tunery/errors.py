"""The errors that users see, and the reporting of damaged input."""

import logging
from collections.abc import Sequence

log = logging.getLogger("tunery")

_MAX_LISTED = 20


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


def some_of(names: Sequence[str]) -> str:
    """A list for a message, cut short if it is long."""
    listed = ", ".join(names[:_MAX_LISTED])
    return f"{listed} and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else listed
