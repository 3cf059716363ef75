"""The alias table. The golden tests hold the names that 0.2.0 offered, and these hold the table itself."""

import importlib.util
import json

import pytest

from helpers import ROOT
from tunery._moved import MOVED, RENAMED

OLD_MODULES = json.loads((ROOT / "tests/golden/expected/modules.json").read_text())


@pytest.mark.parametrize("module", [name for name in OLD_MODULES if name.startswith("tunery.")])
def test_every_old_module_is_found(module):
    assert importlib.util.find_spec(module) is not None


@pytest.mark.parametrize("home", sorted({home for homes in MOVED.values() for home in homes}))
def test_every_new_home_exists(home):
    assert importlib.util.find_spec(f"tunery.{home}") is not None


@pytest.mark.parametrize(("module", "name"), RENAMED)
def test_an_old_name_gives_the_renamed_thing(module, name):
    renamed = getattr(importlib.import_module(f"tunery.{module}"), name)
    assert renamed.__name__ == RENAMED[module, name]
