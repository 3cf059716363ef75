"""Running code in each of an application's Python processes, as it starts."""

import inspect
import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

_OWN_IMPORT = re.compile(r"^from tunery\.hooks\..*$", re.MULTILINE)
# Python imports the first module of this name, so ours must then import the one that it hides.
_SITECUSTOMIZE = """
import sys

for code in {codes!r}:
    try:
        exec(code, {{"__name__": "tunery_capture"}})
    except Exception as error:
        print("tunery: a hook failed in this process:", repr(error), file=sys.stderr)

sys.path[:] = [folder for folder in sys.path if folder != {folder!r}]
ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError as error:
    sys.modules["sitecustomize"] = ours
    if error.name != "sitecustomize":
        raise
"""


def program(modules: Sequence[ModuleType], last_line: str) -> str:
    """The source of some of this package's modules, and then a line that may use all their names."""
    source = "\n".join([*map(inspect.getsource, modules), last_line])
    return _OWN_IMPORT.sub("", source)


def hook_variables(folder: Path, codes: Sequence[str]) -> dict[str, str]:
    """Writes the hook into a new folder, and gives the variables by which Python finds it."""
    if not codes or os.pathsep in str(folder):
        return {}
    folder.mkdir()
    text = _SITECUSTOMIZE.format(codes=list(codes), folder=str(folder))
    (folder / "sitecustomize.py").write_text(text, encoding="utf-8")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
