"""The hipdnn provider against a strict stand-in. It has not met a real hipDNN."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from strict_hipdnn import DoubledHipdnnProvider

import tunery
from helpers import check_candidates, cli, conv, faults, manifest, query
from tunery.providers import CandidateError, Setup
from tunery_kernels.hipdnn import backend as api

LINE = "conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1"
PLUGIN = "Plugin1::CustomEngine"


@pytest.fixture(autouse=True)
def plug_in():
    Path("plugins").mkdir()
    Path("plugins/libcustom.so").write_text("engine")
    Path("model.txt").write_text(LINE)


@pytest.fixture
def provider(tmp_path):
    with patch.dict(os.environ):
        (tmp_path / "databases").mkdir()
        yield DoubledHipdnnProvider(Setup(tmp_path, {"plugin_dir": "plugins"}))


def with_doubles(*arguments, **more):
    """The command line, with the stand-ins under the real providers' names."""
    path = f"{Path(__file__).parent / 'doubles/as_amd'}:{os.environ['PYTHONPATH']}"
    return cli(*arguments, "--plugin-dir", "plugins", env=os.environ | {"PYTHONPATH": path}, **more)


def tune(*more):
    return with_doubles("tune", "model.txt", "--no-prefect", "--no-ray", "--provider", "hipdnn", *more)


def rules():
    table = json.loads(Path("tunery-releases/current/scripted/hipdnn/engine_overrides.json").read_text())
    return [rule["engine_name"] for rule in table["engine_overrides"]]


def test_every_engine_and_knob_runs_and_no_descriptor_is_left(provider):
    checks = check_candidates(provider, tunery.fused(conv(), "bias", "relu_fwd"))
    assert not faults(checks)
    assert [(c.engine, c.params) for c in checks] == [
        ("MIOPEN_ENGINE", ""),
        ("MIOPEN_ENGINE", "global.benchmarking,1"),
        ("MIOPEN_ENGINE", "global.workspace_size_limit,0"),
        ("MIOPEN_ENGINE_DETERMINISTIC", ""),
    ]
    assert provider.applicable(tunery.matmul(m=2, n=2, k=2)) == []
    with pytest.raises(CandidateError, match="does not accept"):
        provider.prepare(conv(direction="data"), provider.all_solvers()[-1].candidate(), b"")
    assert provider.double.live == {}


def test_the_double_refuses_misuse(provider):
    backend = provider._backend
    with ExitStack() as owner:
        unfinalized = backend.empty(owner, api.Kind.ENGINE)
        for attributes, cause in [
            ({api.CONFIG_ENGINE: [unfinalized]}, "not finalized"),
            ({(200, api.Type.INT64): [1]}, "wrong type"),
            ({}, "incomplete"),
        ]:
            with pytest.raises(CandidateError, match=cause):
                backend.make(owner, api.Kind.ENGINE_CONFIG, attributes)


def test_a_win_that_needs_a_knob_is_reported_and_the_rule_names_the_best_without():
    tune()
    assert query("SELECT engine, params, time_ms FROM results WHERE rank = 1 OR is_default ORDER BY rank") == [
        ("MIOPEN_ENGINE", "global.benchmarking,1", 2.0),
        ("MIOPEN_ENGINE", "", 6.0),
    ]
    (report,) = manifest()["folders"]
    assert rules() == [PLUGIN] and "libcustom.so" in report["facts"]["plugins"]
    assert report["gain"]["weighted"] == 6 / 4, "only the gain that a rule can deliver"
    assert [win["params"] for win in report["overrides"]["wins_that_need_knobs"]] == ["global.benchmarking,1"]
    assert "Asked hipdnn about 1" in with_doubles("verify", "--live", "tunery-releases").stderr


def test_engines_are_timed_on_the_miopen_records_that_are_published():
    tune("--provider", "miopen")
    assert query("SELECT time_ms FROM results WHERE provider = 'hipdnn' AND is_default") == [(2.0,)]
    assert rules() == []


def test_an_engine_that_hipdnn_replaces_is_not_credited():
    tune("--option", f"swaps={PLUGIN}")
    assert query("SELECT engine, status FROM results WHERE status <> 'ok'") == [(PLUGIN, "error")] and rules() == []


def test_doctor_lists_the_plug_ins():
    assert "libcustom.so" in with_doubles("doctor", "--provider", "hipdnn").stdout
