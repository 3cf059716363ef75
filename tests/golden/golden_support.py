"""What the golden tests share: their data, a way to run the command line, and a comparison that allows additions."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
EXPECTED = HERE / "expected"
FIXTURES = HERE.parent / "fixtures" / "0.2.0"
INPUTS = FIXTURES / "inputs"
PLUGIN = FIXTURES / "plugin"


def expected(name):
    """What 0.2.0 answered."""
    return json.loads((EXPECTED / f"{name}.json").read_text())


def copy_fixture(name, folder):
    """Reading a store may leave locks in it, so tests work on copies."""
    return shutil.copytree(FIXTURES / name, folder / name, symlinks=True)


def run_python(*arguments, folder, plugins=()):
    """Run Python in `folder`, with the packages in the folders `plugins` installed. Gives its stdout."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MIOPEN_", "HIPDNN_"))}
    paths = [*map(str, plugins), os.environ.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        raise AssertionError(f"{command} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def run_tunery(*arguments, folder, plugins=()):
    return run_python("-m", "tunery_flows", *arguments, folder=folder, plugins=plugins)


def departures(old, new, where="value"):
    """A sentence for each place in which `new` does not keep `old`. Dicts may have gained keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = []
        for key, value in old.items():
            if key in new:
                found += departures(value, new[key], f"{where}.{key}")
            else:
                found.append(f"{where}.{key} is gone")
        return found
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        found = []
        for index, value in enumerate(old):
            found += departures(value, new[index], f"{where}[{index}]")
        return found
    # The last bits of a sum depend on its order.
    if isinstance(old, float) and isinstance(new, float) and math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12):
        return []
    if old == new:
        return []
    return [f"{where} was {old!r} and is {new!r}"]
