"""The package in examples/plugin, which adds a provider and a consumer for a made-up library."""

import csv
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

import tunery
from helpers import ROOT, cli, manifest, query
from tunery.report.contents import read_contents

EXAMPLE = ROOT / "examples/plugin"
APPLICATION = [sys.executable, str(EXAMPLE / "application.py")]
SHAPES = ["256x16x64", "256x64x32"]


class Tuned(NamedTuple):
    """A folder in which the application has been captured and tuned, and the environment that has the plug-in."""

    folder: Path
    environment: dict

    @property
    def release(self):
        return (self.folder / "tunery-releases/current").resolve()

    @property
    def table(self):
        (path,) = self.release.glob("*/blocky/blocky.csv")
        return path

    def cli(self, *arguments, **options):
        return cli(*arguments, **{"cwd": self.folder, "env": self.environment} | options)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocky")
    source = shutil.copytree(EXAMPLE, folder / "source")  # building writes into it
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    paths = os.pathsep.join([str(folder / "site"), os.environ["PYTHONPATH"]])
    tuned = Tuned(folder, os.environ | {"PYTHONPATH": paths})
    tuned.cli("capture", "--", *APPLICATION)
    # The smallest blocks are about as slow as a candidate may be without being skipped.
    tuned.cli("tune", "tunery-capture.jsonl", "--provider", "blocky", "--no-ray", "--no-prefect", "--exhaustive")
    return tuned


def table_rows(path):
    with path.open(newline="") as file:
        return {row["shape"]: row for row in csv.DictReader(file)}


def test_capture_counts_the_calls(tuned):
    listed = tuned.cli("problems", "tunery-capture.jsonl", "--format", "json").stdout
    calls = {row["keys"]["blocky-shape"]: row["calls"] for row in map(json.loads, listed.splitlines())}
    assert calls == dict.fromkeys(SHAPES, 3)


def test_tune_checks_every_candidate_under_the_providers_own_names(tuned):
    ask = partial(query, store=tuned.folder / "tunery-store")
    assert ask("SELECT DISTINCT status, checked FROM results") == [("ok", True)]
    assert ("Blocks", "BLOCK_M=128;BLOCK_N=16") in ask("SELECT algorithm, params FROM results")
    assert ask("SELECT key FROM keys WHERE consumer = 'blocky' ORDER BY key") == [(shape,) for shape in SHAPES]


def test_the_release_has_the_consumers_file_and_no_other_librarys(tuned):
    assert [path.name for path in tuned.table.parent.iterdir()] == ["blocky.csv"]
    assert list(table_rows(tuned.table)) == SHAPES
    assert manifest(tuned.release)["format"] == 2
    assert manifest(tuned.release)["folders"][0]["consumers"] == {"blocky": {"rows": 2}}
    assert "2 rows in blocky.csv" in tuned.cli("publish").stderr


def test_verify_replays_the_table_and_asks_the_library(tuned):
    assert "Asked blocky about 2 problems" in tuned.cli("verify", tuned.release, "--live").stderr


def test_under_env_the_application_runs_the_winners(tuned):
    done = tuned.cli("env", tuned.release, "--format", "json")
    variables = json.loads(done.stdout)
    assert variables == {"BLOCKY_TABLE": str(tuned.table)}
    assert done.stderr == ""
    environment = tuned.environment | variables | {"BLOCKY_LOG": "1"}
    log = subprocess.run(APPLICATION, env=environment, capture_output=True, text=True, check=True).stderr
    winners = {f"blocky: matmul {shape} {row['kernel']}" for shape, row in table_rows(tuned.table).items()}
    assert set(log.splitlines()) == winners


def test_capture_under_the_release_tells_hits_from_misses(tuned, tmp_path):
    script = f"exec(open({APPLICATION[1]!r}).read()); blocky.matmul(first_weights, second_weights)"
    out = tmp_path / "again.jsonl"
    done = tuned.cli("capture", "--release", tuned.release, "--out", out, "--", sys.executable, "-c", script)
    assert "Blocky under the release: hit 2 (6 calls), miss 1 (1 calls)" in done.stderr


def test_diff_compares_releases(tuned, tmp_path):
    places = ["--store", tmp_path / "store", "--out", tmp_path / "releases"]
    (tmp_path / "one.csv").write_text(f"shape,kernel,params\n{SHAPES[0]},by_rows,\n")
    tuned.cli("tune", tmp_path / "one.csv", "--provider", "blocky", "--no-ray", "--no-prefect", *places)
    done = tuned.cli("diff", tuned.release, tmp_path / "releases", "--format", "json", expect=1)
    assert json.loads(done.stdout)[0]["verdict"] == "lost"


def test_diff_compares_tables(tuned, tmp_path):
    (tmp_path / "edited.csv").write_text(f"shape,kernel,params\n{SHAPES[0]},by_blocks,BLOCK_M=1;BLOCK_N=1\n")
    done = tuned.cli("diff", tuned.table, tmp_path / "edited.csv", "--format", "json", expect=1)
    verdicts = {row["key"]: row["verdict"] for row in json.loads(done.stdout)}
    assert verdicts == {SHAPES[0]: "changed", SHAPES[1]: "lost"}


def test_show_takes_the_librarys_key(tuned):
    assert "BLOCK_M=16;BLOCK_N=128" in tuned.cli("show", SHAPES[0]).stdout


def test_the_report_names_problems_by_the_librarys_keys(tuned, tmp_path):
    tuned.cli("report", "--out", tmp_path / "report.html")
    assert (tmp_path / "report.html").is_file()
    contents = read_contents(tunery.open_store(tuned.folder / "tunery-store"))
    assert {selection["provider"] for selection in contents.selections} == {"blocky"}
    assert sorted(contents.races["find_key"].to_pylist()) == SHAPES


def test_without_the_plug_in_the_release_opens_and_says_what_is_missing(tuned, tmp_path):
    problem = tunery.matmul(m=256, n=16, k=64)
    assert tunery.open_release(tuned.release).select(problem)[0].solver == table_rows(tuned.table)[SHAPES[0]]["kernel"]
    (fault,) = tunery.verify(tuned.release)
    assert "the consumer 'blocky' is not installed" in fault
    assert "the consumer blocky is not installed" in tunery.release_environment(tuned.release).warnings[0]
    with pytest.raises(tunery.Refused, match=r"results of blocky need a consumer.* not installed"):
        tunery.publish(store=tuned.folder / "tunery-store", out=tmp_path)
