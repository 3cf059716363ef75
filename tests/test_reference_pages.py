"""The commands, flags and campaigns in the docs are ones that Tunery has, and the links lead somewhere."""

import re
import shlex
import tomllib

import pytest
import typer.main

from helpers import ROOT
from tunery.problems.dtypes import DTYPES
from tunery.problems.serialisation import problem_from_text
from tunery_flows.campaign import Campaign, Gate, Publish, read_campaign
from tunery_flows.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = typer.main.get_command(app)
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_SHELL_OPERATORS = "();<>|&"

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, *languages):
    return [body for language, body in _FENCED.findall(text) if language in languages]


def flags_of(command):
    spellings = [spelling for param in command.params for spelling in (*param.opts, *param.secondary_opts)]
    return {"--help", *(spelling for spelling in spellings if spelling.startswith("--"))}


def shell_lines(text):
    """Those of the shell blocks, and those behind a prompt in the blocks that also show output."""
    lines = []
    for block in blocks(text, "sh", "bash", "shell"):
        lines += block.replace("\\\n", " ").splitlines()
    for block in blocks(text, "console"):
        lines += re.findall(r"^\$ (.*)", block.replace("\\\n", " "), re.MULTILINE)
    return lines


def shell_words(line):
    # A command in "$(...)" is a command too.
    unquoted = re.sub(r'"\$\((.*?)\)"', r"( \1 )", line)
    lexer = shlex.shlex(unquoted, posix=True, punctuation_chars=_SHELL_OPERATORS)
    lexer.whitespace_split = True
    return list(lexer)


def tunery_calls(line):
    """The arguments of each call of `tunery` in a line, without those that it passes on after `--`."""
    if not re.search(r"\btunery ", line):
        return []
    calls = []
    arguments = None
    for word in shell_words(line):
        if word == "--" or (word and not word.strip(_SHELL_OPERATORS)):
            arguments = None
        elif arguments is not None:
            arguments.append(word)
        elif word == "tunery" or word.endswith("bin/tunery"):
            arguments = []
            calls.append(arguments)
    return [arguments for arguments in calls if arguments]


def unknown_words(arguments):
    """The command, if Tunery lacks it. Otherwise the flags that the command lacks."""
    if arguments[0].startswith("--"):
        command = PROGRAM
    elif arguments[0] in PROGRAM.commands:
        command = PROGRAM.commands[arguments[0]]
    else:
        return [arguments[0]]
    used = [word.partition("=")[0] for word in arguments if word.startswith("--")]
    return [flag for flag in used if flag not in flags_of(command)]


def unknown_in(text):
    return [word for line in shell_lines(text) for call in tunery_calls(line) for word in unknown_words(call)]


@pytest.mark.parametrize(
    "block, unknown",
    [
        ("```sh\ntunery tunes demo\n```", ["tunes"]),
        ("```sh\ncat log | tunery tune - \\\n  --fast=1  # --slow\n```", ["--fast"]),
        ('```sh\neval "$(tunery env out --store x)"; python --version\n```', ["--store"]),
        ("```sh\ntunery capture -- python train.py --steps 2\n```", []),
        ("```console\n$ tunery releases --all\ntunery printed --this\n```", ["--all"]),
    ],
)
def test_a_wrong_command_line_would_be_noticed(block, unknown):
    assert unknown_in(block) == unknown


@for_each_page
def test_command_lines_use_commands_and_flags_that_exist(page):
    assert unknown_in(page.read_text()) == []


def flags_on_the_commands_page():
    return set(re.findall(r"`(?:tunery (?:\w+ )*)?(--[a-z][a-z0-9-]*)", text_of("commands.md")))


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_every_command_is_on_the_commands_page(name):
    assert re.search(rf"`tunery {name}\b", text_of("commands.md"))


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_every_flag_is_on_the_commands_page(name):
    assert flags_of(PROGRAM.commands[name]) - flags_on_the_commands_page() == set()


def test_the_commands_page_has_no_other_flag():
    existing = flags_of(PROGRAM).union(*map(flags_of, PROGRAM.commands.values()))
    assert flags_on_the_commands_page() - existing == set()


def campaign_examples():
    examples = [block for page in PAGES for block in blocks(page.read_text(), "toml")]
    return [example for example in examples if "inputs" in tomllib.loads(example)]


def test_the_campaign_examples_parse(tmp_path):
    campaigns = []
    for example in campaign_examples():
        (tmp_path / "example.toml").write_text(example)
        campaigns.append(read_campaign(tmp_path / "example.toml"))
    assert campaigns


@pytest.mark.parametrize("table", [Campaign, Gate, Publish])
def test_every_setting_of_a_campaign_is_documented(table):
    documented = set(re.findall(r"`\[?(\w+)\]?`", text_of("clusters.md")))
    assert set(table.model_fields) - documented == set()


def test_every_data_type_is_documented():
    documented = set(re.findall(r"`(\w+)`", text_of("formats.md")))
    assert set(DTYPES) - documented == set()


def test_the_example_of_the_problem_format_reads_back():
    (example,) = blocks(text_of("formats.md"), "json")
    assert problem_from_text(example).op == "conv_fprop"


def without_code(text):
    return _FENCED.sub("", text)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", without_code(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists():
        return False
    return not anchor or anchor in anchors_of(target)


@for_each_page
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", without_code(page.read_text()))
    links = [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]
    assert [link for link in links if not resolves(page, link)] == []
