"""Running the command line in the test's own process, which saves the second that a new one takes to start.

Where the process is the point, as with signals, the environment or plug-ins, use `cli` of helpers.py.
"""

import io
import signal
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from tunery.errors import log
from tunery_flows.cli import main


class Done(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


@contextmanager
def _process_restored():
    """The program sets up logging and signals, as it owns its process."""
    level = log.level
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.object(log, "handlers", []), mock.patch.object(log, "propagate", log.propagate):
            yield
    finally:
        log.setLevel(level)
        signal.signal(signal.SIGTERM, on_termination)


def cli_here(*arguments, expect=0):
    """Run `tunery` with these arguments, and check its exit status."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        _process_restored(),
        mock.patch.object(sys, "argv", ["tunery", *map(str, arguments)]),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    done = Done(ending.value.code or 0, stdout.getvalue(), stderr.getvalue())
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done
