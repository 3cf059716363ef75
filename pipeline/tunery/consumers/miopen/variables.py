"""The environment variables that make MIOpen load a folder, and those that would stop it."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tunery.consumers import PublishedFolder
from tunery.formats.miopen.switches import is_switched_on

SYSTEM_DB = "MIOPEN_SYSTEM_DB_PATH"
USER_DB = "MIOPEN_USER_DB_PATH"
FIND_MODE = "MIOPEN_FIND_MODE"
_USUAL_FIND_MODE = "DYNAMIC_HYBRID"
# The find modes that take a record as it is. They differ in what they do on a miss, which is the user's choice.
_TRUSTING_MODES = (_USUAL_FIND_MODE, "HYBRID", "FAST", "5", "3", "2")
# Variables with these beginnings turn single solvers off.
_SOLVER_SWITCHES = ("MIOPEN_DEBUG_CONV_", "MIOPEN_DEBUG_AMD_")


def is_user_db(folder: PublishedFolder) -> bool:
    """Whether the databases were published under the names of user databases."""
    return bool(folder.options["miopen"]["user"])


def loading_variables(folder: PublishedFolder, user_folder: Path) -> dict[str, str]:
    """User databases are copied into `user_folder`, because MIOpen writes to them."""
    variables = {}
    if is_user_db(folder):
        for name in folder.report["files"]:
            shutil.copyfile(folder.path / name, user_folder / name)
    else:
        variables[SYSTEM_DB] = str(folder.path)
    variables[USER_DB] = str(user_folder)
    mode = os.environ.get(FIND_MODE, "")
    variables[FIND_MODE] = mode if mode.upper() in _TRUSTING_MODES else _USUAL_FIND_MODE
    return variables


def _disabling_variables(folder: PublishedFolder) -> tuple[str, str]:
    kind = "USER" if is_user_db(folder) else "SYSTEM"
    return "MIOPEN_DEBUG_DISABLE_FIND_DB", f"MIOPEN_DEBUG_DISABLE_{kind}_DB"


def is_find_db_disabled(folder: PublishedFolder) -> bool:
    return any(is_switched_on(name) for name in _disabling_variables(folder))


def conflicts(folder: PublishedFolder) -> Iterator[str]:
    """A warning for each variable of this process that works against the release."""
    for name, value in sorted(os.environ.items()):
        if name.startswith(_SOLVER_SWITCHES) and not is_switched_on(name):
            yield f"{name}={value} is set, so MIOpen may pass over the release's winners"
    effects = dict.fromkeys(_disabling_variables(folder), "MIOpen does not read the release's find-db")
    effects["MIOPEN_DEBUG_FIND_ONLY_SOLVER"] = "MIOpen uses no other solver"
    if os.environ.get("MIOPEN_FIND_ENFORCE", "").upper() not in ("NONE", "1"):
        effects["MIOPEN_FIND_ENFORCE"] = "MIOpen searches again"
    for name, effect in effects.items():
        if is_switched_on(name):
            yield f"{name}={os.environ[name]} is set, so {effect}; unset it"
