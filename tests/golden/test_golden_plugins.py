"""A provider and a program that were written against 0.2.0 work unchanged."""

import golden_observations as observe
import pytest
from golden_support import PLUGIN, departures, expected, run_tunery

TUNED = expected("plugin")
PROGRAM = expected("program")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plugin")


@pytest.fixture(scope="module")
def tuned(folder):
    return observe.tune_with_plugin(folder)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return observe.user_program(tmp_path_factory.mktemp("program"))


def test_the_providers_races_end_the_same(tuned):
    assert tuned["results"] == TUNED["results"]


def test_the_flags_of_tune_are_recorded_as_the_same_settings(tuned):
    assert departures(TUNED["settings"], tuned["settings"], "settings") == []


def test_a_provider_that_names_no_consumer_gets_its_old_files(tuned):
    assert tuned["files"] == TUNED["files"]
    assert tuned["texts"] == TUNED["texts"]


def test_the_manifest_says_the_same_of_the_providers(tuned):
    assert departures(TUNED["folders"], tuned["folders"], "folders") == []


def test_the_providers_results_publish_and_verify(tuned, folder):
    run_tunery("publish", "--store", "new-store", "--out", "again", folder=folder, plugins=[PLUGIN])
    assert run_tunery("verify", "again", folder=folder, plugins=[PLUGIN]) == ""
    assert observe.files_of(folder / "again" / "current") == TUNED["files"]


@pytest.mark.parametrize("step", PROGRAM)
def test_the_program_sees_the_same(program, step):
    assert departures(PROGRAM[step], program[step], step) == []
