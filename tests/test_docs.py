"""The docs' Python examples run, the reference is complete, and links lead somewhere.

The tutorial has test_tutorial.py, and the queries of sql.md are in test_analysis.py.
"""

import inspect
import re
import subprocess
import sys
import tomllib

import pytest

import tunery
import tunery_flows
from doc_pages import blocks_of, declare_entry_points, environment_with, lines_not_printed, page_text
from helpers import ROOT
from tunery.support.declarations import nested_option_fields

PAGES_WITH_PYTHON = ["docs/python.md", "docs/plugins.md", "docs/providers.md", "docs/gemm.md", "docs/models.md"]
REFERENCE = page_text("docs/python.md")
PUBLIC = [(name, getattr(package, name)) for package in (tunery, tunery_flows) for name in package.__all__]

# The first line of a Python block may say that it is a module to install, or that it cannot run here.
MODULE_NAME = re.compile(r"# (\w+\.py)\n")
NEEDS_GPU = "# Needs a GPU.\n"


@pytest.mark.parametrize("page", PAGES_WITH_PYTHON)
def test_a_pages_python_runs_and_prints_what_is_shown(page, tmp_path):
    """The blocks run as one program, with the page's modules and entry points installed. `text` blocks are output."""
    site = tmp_path / "site"
    site.mkdir()
    entry_points = {}
    program = ""
    shown = ""
    for language, text in blocks_of(page):
        if language == "toml" and "project" in tomllib.loads(text):
            entry_points |= tomllib.loads(text)["project"]["entry-points"]
        elif language == "text":
            shown += text
        elif module := MODULE_NAME.match(text):
            (site / module[1]).write_text(text)
        elif text.startswith(NEEDS_GPU):
            compile(text, page, "exec")
        elif language == "python":
            program += text
    declare_entry_points(site, entry_points)
    (tmp_path / "program.py").write_text(program)

    done = subprocess.run([sys.executable, "program.py"], env=environment_with(site), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert lines_not_printed(shown, done.stdout + done.stderr) == [], done.stdout + done.stderr


def test_the_reference_has_every_public_name():
    missing = [name for name, _ in PUBLIC if not re.search(rf"`{name}[`(]", REFERENCE)]
    assert missing == []


def parameter_lists(function_name):
    """The names of the parameters in each signature that the reference gives for a function."""
    signatures = re.findall(rf"`{function_name}\((.*?)\)`", REFERENCE)
    return [re.findall(r"(?:^|, )\**(\w+)", signature) for signature in signatures]


def test_the_reference_has_every_functions_parameters():
    outdated = []
    for name, function in PUBLIC:
        if inspect.isfunction(function):
            parameters = list(inspect.signature(inspect.unwrap(function)).parameters)
            if parameters not in parameter_lists(name):
                outdated.append(name)
    assert outdated == []


def test_the_reference_has_a_row_for_every_option_with_its_flag_and_key():
    rows = [set(re.findall(r"`(.+?)`", line)) for line in REFERENCE.splitlines() if line.startswith("|")]
    missing = []
    for field in (*nested_option_fields(tunery.TuneOptions), *nested_option_fields(tunery.ApplyOptions)):
        names = {field.name, field.option.flag, field.option.key} - {None}
        if not any(names <= row for row in rows):
            missing.append(field.name)
    assert missing == []


def test_the_architecture_has_every_folder_of_the_library():
    page = page_text("docs/architecture.md")
    folders = [init.parent.name for init in ROOT.glob("pipeline/tunery/*/__init__.py")]
    assert [folder for folder in folders if f"| `{folder}/` |" not in page] == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/\w+\.py)`", page_text("docs/architecture.md"))
    missing = [name for name in named if not (ROOT / name).exists() and not (ROOT / "pipeline/tunery" / name).exists()]
    assert missing == []
