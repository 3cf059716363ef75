"""The cases of ../shared/data/failing-inputs, through the command line."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import ROOT, cli

FOLDER = ROOT.parent / "shared/data/failing-inputs"
CASES = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else []


def observed(name, expected, done):
    """What the run showed, in the form in which the case states it."""
    lines = done.stdout.splitlines()
    match name:
        case "exit":
            return done.returncode
        case "sorted_stdout_lines":
            return sorted(lines)
        case "stdout_includes":
            return [line for line in expected if line in lines]
        case "problems":
            return len(lines)
        case "stderr_mentions":
            return expected if expected in done.stderr else done.stderr
        case "sorted_lines_of":
            return {file: sorted(Path(file).read_text().splitlines()) for file in expected}
        case "release_holds":
            return [file for file in expected if list(Path(lines[0]).rglob(file))]


@pytest.mark.skipif(not CASES, reason="the sample data in ../shared is not there")
@pytest.mark.parametrize("case", CASES or [None], ids=lambda case: case and f"{case['command'][0]}-{case['file']}")
def test_each_gives_its_right_result(case):
    shutil.copy(FOLDER / case["file"], ".")
    if "before" in case:
        cli(*case["before"])
    done = cli(*case["command"])
    assert {name: observed(name, value, done) for name, value in case["expect"].items()} == case["expect"]
