"""The hipdnn provider against a strict stand-in. It has not met a real hipDNN."""

import json
import os
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import pytest
from strict_hipdnn import DoubledHipdnnProvider

import tunery
from helpers import check_candidates, cli, conv, faults, manifest, query
from tunery.errors import Unavailable
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, graph_keys
from tunery.formats.hipdnn.table import Rule, table_lines
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.problem_data import write_problem_data
from tunery.problems.problem import Problem
from tunery.providers import CandidateError, Setup
from tunery_kernels.hipdnn import backend as api

LINE = "conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1"
PLUGIN = "Plugin1::CustomEngine"
MIOPEN, DETERMINISTIC = "MIOPEN_ENGINE", "MIOPEN_ENGINE_DETERMINISTIC"


@pytest.fixture(autouse=True)
def plug_in():
    Path("plugins").mkdir()
    Path("plugins/libcustom.so").write_text("engine")
    Path("model.txt").write_text(LINE)


@pytest.fixture
def provider_with(tmp_path):
    with patch.dict(os.environ):
        (tmp_path / "databases").mkdir()
        yield lambda **options: DoubledHipdnnProvider(Setup(tmp_path, {"plugin_dir": "plugins", **options}))


@pytest.fixture
def provider(provider_with):
    return provider_with()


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
    assert list(provider.double.handles) == [provider._backend.handle]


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
    assert rules() == [PLUGIN]
    assert "libcustom.so" in report["facts"]["plugins"]
    assert report["gain"]["weighted"] == 6 / 4, "only the gain that a rule can deliver"
    assert [win["params"] for win in report["overrides"]["wins_that_need_knobs"]] == ["global.benchmarking,1"]
    assert "Asked hipdnn about 1" in with_doubles("verify", "--live", "tunery-releases").stderr


def test_engines_are_timed_on_the_miopen_records_that_are_published():
    tune("--provider", "miopen")
    assert query("SELECT time_ms FROM results WHERE provider = 'hipdnn' AND is_default") == [(2.0,)]
    assert rules() == []


def test_an_engine_that_hipdnn_replaces_is_not_credited():
    tune("--option", f"swaps={PLUGIN}")
    assert query("SELECT engine, status FROM results WHERE status <> 'ok'") == [(PLUGIN, "error")]
    assert rules() == []


def test_doctor_lists_the_plug_ins():
    assert "libcustom.so" in with_doubles("doctor", "--provider", "hipdnn").stdout


def engines(provider, problem=None):
    return [solver.engine for solver in provider.applicable(problem or conv())]


@pytest.mark.parametrize(
    "options, lack",
    [
        ({"lacks": "hipdnnVersionString_ext"}, "^this hipDNN is too old: it lacks hipdnnVersionString_ext"),
        (
            {"lacks": "hipdnnGetEngineCount_ext,hipdnnGetEngineInfo_ext"},
            "^hipDNN 0.1.0.double is too old: it lacks hipdnnGetEngineCount_ext, hipdnnGetEngineInfo_ext",
        ),
        ({"knobs": "none"}, "no knob descriptors"),
        ({"knobs": "unlisted"}, "no knob descriptors"),
        ({"rules": "ignored"}, "ignores the override file that HIPDNN_HEUR_CONFIG_PATH names"),
        ({"rules": "positional"}, "version 2"),
    ],
)
def test_an_old_library_is_unavailable_for_what_it_lacks(provider_with, options, lack):
    with pytest.raises(Unavailable, match=f"{lack}.*ROCm 7.14 or later"):
        provider_with(**options).build()


def test_doctor_says_which_version_is_needed():
    found = with_doubles("doctor", "--provider", "hipdnn", "--option", "lacks=hipdnnVersionString_ext")
    assert "ROCm 7.14" in found.stdout


@pytest.mark.parametrize("options", [{"engines": MIOPEN}, {"no_workspace": f"{MIOPEN},{DETERMINISTIC}"}])
def test_a_library_whose_rules_cannot_be_checked_is_usable_and_says_so(provider_with, options):
    assert provider_with(**options).build()["override_rules"].startswith("not checked")


def test_the_probes_leave_nothing_behind(provider):
    assert "override_rules" not in provider.build()
    assert CONFIG_VARIABLE not in os.environ
    assert provider.double.live == {}


def test_a_releases_rules_apply_after_the_probes(provider_with):
    Path("engine_overrides.json").write_text("\n".join(table_lines([Rule(graph_keys(conv().graph)[0], PLUGIN)])))
    provider = provider_with(release=".")
    provider.build()
    assert provider.default(conv()).engine == PLUGIN


def test_the_exact_match_cache_does_not_choose_the_default(provider):
    os.environ["HIPDNN_DISABLE_EXACT_ENGINE_CACHE"] = "0"
    assert engines(provider) == [MIOPEN, PLUGIN, DETERMINISTIC]


def test_each_candidate_runs_its_own_kernel_while_the_others_are_prepared(provider):
    miopen, _, deterministic = provider.applicable(conv())
    kernels = {
        miopen.candidate(): (MIOPEN, {}),
        miopen.candidate("global.workspace_size_limit,0"): (MIOPEN, {"global.workspace_size_limit": 0}),
        deterministic.candidate(): (DETERMINISTIC, {}),
    }
    ran = {}
    with closing(DeviceBuffers(provider, conv(), write_problem_data(conv(), Path("case"), verify=False))) as bench:
        for candidate in kernels:
            bench.prepare(candidate, b"")
        for candidate in kernels:
            bench.sample(candidate)
            ran[candidate] = provider.double.last_kernel
    assert ran == kernels


@pytest.mark.parametrize("failing", [MIOPEN, PLUGIN, f"{DETERMINISTIC},{MIOPEN}"])
def test_an_engine_without_a_config_keeps_its_place(provider_with, failing):
    provider = provider_with(no_workspace=failing)
    assert engines(provider) == [MIOPEN, PLUGIN, DETERMINISTIC]
    assert engines(provider, conv(direction="data")) == [MIOPEN, DETERMINISTIC]


def test_an_engine_without_a_config_fails_alone():
    tune("--option", f"no_workspace={DETERMINISTIC}")
    ((engine, message),) = query("SELECT engine, message FROM results WHERE status <> 'ok'")
    assert engine == DETERMINISTIC
    assert "the workspace size is not known" in message
    assert rules() == [PLUGIN]


@pytest.mark.parametrize("key, value", [("miopen_variant", "_cxTF32"), ("groups", 2)])
def test_no_engine_applies_to_what_hipdnn_cannot_be_told(provider, key, value):
    document = graph_to_json(conv().graph)
    document["nodes"][0][key] = value
    assert engines(provider, Problem.of(graph_from_json(document))) == []
