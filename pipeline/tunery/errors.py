"""The errors that users see, and the logger through which Tunery speaks to them."""

import logging
from collections.abc import Sequence

log = logging.getLogger("tunery")

_MAX_LISTED = 20


class TuneryError(Exception):
    """The base of all errors that Tunery raises on purpose. Catch it to catch them all.

    Its message is written for the user, and says what to mend. The command line prints it without a traceback and exits
    with status 2, unless the error is a `Refused`.
    """


class InputError(TuneryError, ValueError):
    """A file, a line or an argument is not what was expected.

    It is also a `ValueError`. The command line exits with status 2.
    """


class Unavailable(TuneryError):
    """A provider cannot run here, because its library or its device is missing.

    The command line exits with status 2.
    """


class MachineFault(TuneryError):
    """A worker's machine failed, for example because its disk is full.

    The job is retried, and the failure is not recorded against any candidate.
    """


class Refused(TuneryError):
    """The request was valid, but a check said no, as when a release has been changed since it was published.

    The command line exits with status 1.
    """


def some_of(names: Sequence[str]) -> str:
    """Join names for a message. A long list is cut short, and ends with the number that were left out."""
    listed = ", ".join(names[:_MAX_LISTED])
    if len(names) <= _MAX_LISTED:
        return listed
    return f"{listed} and {len(names) - _MAX_LISTED} more"


def one_of(names: Sequence[str]) -> str:
    """Alternatives for a message, as in `a, b or c`."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
