"""Each command keeps its flags and arguments, and a campaign file its keys. New ones are allowed."""

import json

import pytest
from golden_observations import campaign
from golden_support import HERE, departures, expected, run_python

COMMANDS = expected("flags")
# These flags had no default of their own, and their help named the one that took effect.
DEFAULTS_IN_HELP = {"--threshold": 0.05, "--unsampled-threshold": 0.10}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    return json.loads(run_python(HERE / "golden_flags.py", folder=tmp_path_factory.mktemp("flags")))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags(commands, command):
    flags = commands[command]["flags"]
    for name, default in DEFAULTS_IN_HELP.items():
        if name in flags and flags[name]["default"] == default:
            flags[name]["default"] = None
    assert departures(COMMANDS[command]["flags"], flags, command) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_arguments(commands, command):
    old = COMMANDS[command]
    new = commands[command]
    assert departures(old["arguments"], new["arguments"][: len(old["arguments"])], command) == []
    assert new["flags_end_at_first_argument"] == old["flags_end_at_first_argument"]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_requires_nothing_new(commands, command):
    old = COMMANDS[command]
    new = commands[command]
    added = [flag for name, flag in new["flags"].items() if name not in old["flags"]]
    added += new["arguments"][len(old["arguments"]) :]
    assert [parameter for parameter in added if parameter["required"]] == []


@pytest.mark.parametrize(("name", "old"), expected("campaigns").items(), ids=list(expected("campaigns")))
def test_a_campaign_file_means_the_same(name, old):
    assert departures(old, campaign(name)) == []
