"""The cases of ../shared/data/failing-inputs, through the command line."""

import json
import shutil
from pathlib import Path

import pytest

from commands import cli_here
from helpers import ROOT

FOLDER = ROOT.parent / "shared/data/failing-inputs"
CASES = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else []


def case_id(case):
    return f"{case['command'][0]}-{case['file']}"


def observed(name, expected, done):
    """What the run showed for one of a case's expectations, in the form in which the case states it."""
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
            release = Path(lines[0])
            return [file for file in expected if any(release.rglob(file))]
    raise ValueError(f"expected.json has an unknown kind of expectation: {name}")


@pytest.mark.skipif(not CASES, reason="the sample data in ../shared is not there")
@pytest.mark.parametrize("case", CASES, ids=[case_id(case) for case in CASES])
def test_each_gives_its_right_result(case):
    shutil.copy(FOLDER / case["file"], ".")
    if "before" in case:
        cli_here(*case["before"])
    done = cli_here(*case["command"])
    for name, expected in case["expect"].items():
        assert observed(name, expected, done) == expected, name
