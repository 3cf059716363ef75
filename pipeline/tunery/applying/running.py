"""`tunery run`: an unchanged application under a release."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from tunery.applying.applied import NOTHING_TO_RUN
from tunery.applying.winners import read_offers
from tunery.capturing.application import Application, Filter, FilterChain, command_words
from tunery.deploying.environment import release_environment
from tunery.deploying.mixed_fleet import fitting_release
from tunery.errors import log
from tunery.hooks import importing
from tunery.hooks.python_hook import hook_variables, program
from tunery.options.applying import ApplyOptions
from tunery.options.measuring import MeasureSettings
from tunery.support.files import StrPath

_LOOK_S = 0.1
_HOOK = """
def apply_release():
    try:
        import tunery
    except ImportError:
        print("tunery: PyTorch runs without the release, as there is no Tunery in", sys.executable, file=sys.stderr)
        return
    from tunery.applying.applied import apply_until_exit

    apply_until_exit({release!r}, tunery.ApplyOptions(**{options!r}))

after_import("torch", apply_release)
"""


@contextmanager
def variables_under(
    release: StrPath, options: ApplyOptions, device: str | None, check: bool
) -> Iterator[dict[str, str]]:
    """Those that bring a release to an application's libraries and to its PyTorch. They hold within the block."""
    settings = MeasureSettings(options=options.options)
    root = fitting_release(release, settings, check=check)
    offers = read_offers(root, options)
    for offer in offers:
        log.info("%s", offer.verdict)
    # In the working folder, which ranks on other nodes are likelier to reach than our temporary one.
    parent = Path.cwd() if os.access(".", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".tunery-", dir=parent, ignore_cleanup_errors=True) as name:
        environment = release_environment(
            root, device=device, user_folder=Path(name, "user-db"), check=check, settings=settings, keep_caches=True
        )
        variables = dict(environment.variables)
        if variables:
            for warning in environment.warnings:
                log.warning("Warning: %s", warning)
        elif not offers:
            log.warning("%s, and no files that a library loads", NOTHING_TO_RUN)
        if any(offer.pays for offer in offers):
            hook = program([importing], _HOOK.format(release=str(root), options=asdict(options)))
            variables |= hook_variables(Path(name, "python"), [hook])
        yield variables


def run_to_end(command: Sequence[str], variables: Mapping[str, str], new_filter: Callable[[], Filter]) -> int:
    """The exit status, or minus the signal that ended it."""
    with Application(new_filter) as application:
        application.start(command, variables)
        while (status := application.wait(_LOOK_S)) is None:
            pass
    return status


def run(
    release: StrPath,
    command: Sequence[StrPath],
    options: ApplyOptions | None = None,
    *,
    device: str | None = None,
    check: bool = True,
) -> int:
    """Run a command under a release: its libraries load the release's files, and its PyTorch runs the winners.

    Returns the exit status, or minus the signal that ended it.

    Args:
        release: A release, or the folder that it is current in.
        command: The application or its launcher, as a list of words.
        options: Which winners PyTorch runs.
        device: Whose files the libraries load, if the release has several devices.
        check: Compare those files with this machine's GPU and libraries.
    """
    words = command_words(command)
    with variables_under(release, options or ApplyOptions(), device, check) as variables:
        return run_to_end(words, variables, lambda: FilterChain([]))
