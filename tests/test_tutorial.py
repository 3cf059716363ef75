"""The commands of docs/tutorial.md run, in one shell, and print what the page shows."""

import os
import re
import subprocess
import tomllib
from typing import NamedTuple

from doc_pages import blocks_of, declare_entry_points, environment_with, lines_not_printed
from helpers import ROOT

PLUGIN = ROOT / "examples/plugin"
# Marks the end of a command's output with its exit status, and leaves that in $? for the next command.
END_OF_STEP = 'status=$?; echo "@@ $status"; (exit $status)'


class Step(NamedTuple):
    command: str
    shown: str


class Outcome(NamedTuple):
    printed: str
    status: int


def tutorial_steps():
    """A `console` block has commands after `$ `, each with its output. An `sh` block is one step that shows none."""
    steps = []
    for language, text in blocks_of("docs/tutorial.md"):
        if language == "console":
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                steps.append(Step(*part.split("\n", 1)))
        elif "pip install" not in text:  # `run_steps` provides the plug-in, and leaves this Python as it is
            steps.append(Step(text, ""))
    return steps


def run_steps(steps, folder):
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    declare_entry_points(folder / "site", project["entry-points"])
    environment = environment_with(folder / "site", PLUGIN) | {"CLONE": str(ROOT)}
    # The tests that run beside disturb the races. One core keeps BLAS from starting threads, which suffer most.
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    script = "exec 2>&1\n" + "".join(f"{step.command}\n{END_OF_STEP}\n" for step in steps)
    script = script.replace("tunery tune ", "tunery tune --keep-noisy ")
    done = subprocess.run(
        [*pinned, "bash", "-c", script], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )
    parts = re.findall(r"(.*?)^@@ (\d+)\n", done.stdout, re.DOTALL | re.MULTILINE)
    return [Outcome(printed, int(status)) for printed, status in parts]


def test_the_tutorial(tmp_path):
    steps = tutorial_steps()
    outcomes = run_steps(steps, tmp_path)
    next_commands = [step.command for step in steps[1:]] + [""]
    for step, outcome, next_command in zip(steps, outcomes, next_commands, strict=True):
        transcript = f"$ {step.command}\n{outcome.printed}"
        shown = re.sub(r"(?m)^Tuning ━.*\n", "", step.shown)  # only a terminal gets the bar
        assert lines_not_printed(shown, outcome.printed) == [], transcript
        if next_command != "echo $?":
            assert outcome.status == 0, transcript


def test_the_comparison_lets_times_and_winners_vary():
    assert lines_not_printed("conv  2  CpuDirect  0.92  1.5x", "conv 2 CpuWinograd 4 3 12.25x") == []


def test_the_comparison_notices_another_count():
    assert lines_not_printed("Measured 2 problems", "Measured 3 problems") == ["Measured 2 problems"]
