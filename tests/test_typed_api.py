"""A user's editor and type checker see the public names, with their real types."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tunery
import tunery_flows
from helpers import ROOT

# mypy must report exactly the errors that the comments name.
PROGRAM = """
from pathlib import Path
from typing import assert_type

import tunery
import tunery_flows
from tunery import *

settings = tunery.MeasureSettings(solvers="Gemm", devices=["gfx94*"], rules=RaceRules(max_heats=3))
summary = tunery.tune("demo", providers="cpu", budget_s=3, measure=settings)
assert_type(summary, TuneSummary)
assert_type(tunery_flows.tune("demo", providers=["cpu"]), TuneSummary)
assert_type(tunery.publish(store=Path("store"), bases="folder", force=True), Path)
assert_type(tunery.open_release("release").select(matmul(m=1, n=1, k=1)), Plan)
assert_type(tunery.doctor("cpu"), dict[str, ProviderInfo | str])
assert_type(tunery_flows.read_campaign("nightly.toml").budget, float | None)
assert_type(tunery.__all__, list[str])

tunery.publsh()  # attr-defined
tunery_flows.tun()  # attr-defined
tunery.tune("demo", bugdet_s=3)  # call-arg
tunery.tune("demo", budget_s="10m")  # arg-type
tunery_flows.tune("demo", bugdet_s=3)  # call-arg
tunery_flows.tune("demo", measure={})  # arg-type
tunery.MeasureSettings(timeout_s="long")  # arg-type
"""


@pytest.mark.parametrize("package", [tunery, tunery_flows])
def test_every_public_name_is_listed_and_loads(package):
    for name in package.__all__:
        assert name in dir(package)
        assert getattr(package, name) is not None


@pytest.mark.parametrize("package", [tunery, tunery_flows])
def test_any_other_name_is_missing(package):
    assert not hasattr(package, "publsh")


def test_mypy_knows_every_name_and_finds_each_mistake():
    lines = PROGRAM.splitlines()
    expected_errors = []
    for number, line in enumerate(lines, start=1):
        _, _, code = line.partition("  # ")
        if code:
            expected_errors.append((str(number), code))
    names = [f"tunery.{name}" for name in tunery.__all__]
    names += [f"tunery_flows.{name}" for name in tunery_flows.__all__]
    lines += [f"reveal_type({name})" for name in names]
    program = Path("user_program.py").absolute()
    program.write_text("\n".join(lines))

    # From the project's root, to share the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", "--strict", str(program)]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    errors = re.findall(r"user_program\.py:(\d+): error: .*\[([a-z-]+)\]$", report, re.MULTILINE)
    assert errors == expected_errors, report
    revealed = re.findall(r'Revealed type is "(.*)"', report)
    assert len(revealed) == len(names)
    assert "Any" not in revealed
