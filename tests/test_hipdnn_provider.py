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
MIOPEN = "MIOPEN_ENGINE"
DETERMINISTIC = "MIOPEN_ENGINE_DETERMINISTIC"


@pytest.fixture(autouse=True)
def plug_in():
    Path("plugins").mkdir()
    Path("plugins/libcustom.so").write_text("engine")
    Path("model.txt").write_text(LINE)


@pytest.fixture
def provider_with(tmp_path):
    """Makes a provider with some options. The variables that it sets are restored after the test."""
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
    """The engine of each rule in the current release."""
    table = json.loads(Path("tunery-releases/current/scripted/hipdnn/engine_overrides.json").read_text())
    return [rule["engine_name"] for rule in table["engine_overrides"]]


def assert_nothing_is_left(provider):
    """Only the handle for questions stays."""
    assert provider.double.live == {}
    assert list(provider.double.handles) == [provider._backend.handle]


def test_every_engine_and_knob_runs_and_no_descriptor_is_left(provider):
    checks = check_candidates(provider, tunery.fused(conv(), "bias", "relu_fwd"))
    assert not faults(checks)
    assert [(candidate.engine, candidate.params) for candidate in checks] == [
        (MIOPEN, ""),
        (MIOPEN, "global.benchmarking,1"),
        (MIOPEN, "global.workspace_size_limit,0"),
        (DETERMINISTIC, ""),
    ]
    assert_nothing_is_left(provider)


def test_a_problem_that_no_engine_accepts_leaves_no_descriptor(provider):
    assert provider.applicable(tunery.matmul(m=2, n=2, k=2)) == []
    assert_nothing_is_left(provider)


def test_an_engine_that_refuses_a_problem_leaves_no_descriptor(provider):
    candidate = provider.all_solvers()[-1].candidate()
    problem = conv(direction="data")
    with pytest.raises(CandidateError, match="does not accept"):
        provider.prepare(problem, candidate, b"")
    assert_nothing_is_left(provider)


def test_the_double_refuses_misuse(provider):
    backend = provider._backend
    with ExitStack() as owner:
        unfinalized = backend.empty(owner, api.DescriptorType.ENGINE)
        mistyped = api.CONFIG_ENGINE._replace(element_type=api.ElementType.INT64)
        attributes_by_cause = {
            "not finalized": {api.CONFIG_ENGINE: [unfinalized]},
            "wrong type": {mistyped: [1]},
            "incomplete": {},
        }
        for cause, attributes in attributes_by_cause.items():
            with pytest.raises(CandidateError, match=cause):
                backend.make(owner, api.DescriptorType.ENGINE_CONFIG, attributes)


def test_a_win_that_needs_a_knob_is_reported_and_the_rule_names_the_best_without():
    tune()
    assert query("SELECT engine, params, time_ms FROM results WHERE rank = 1 OR is_default ORDER BY rank") == [
        ("MIOPEN_ENGINE", "global.benchmarking,1", 2.0),
        ("MIOPEN_ENGINE", "", 6.0),
    ]
    assert query("SELECT params FROM results WHERE time_ms = 2") == [("global.benchmarking,1",)], "it tuned no other"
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


def engines(provider, problem):
    return [solver.engine for solver in provider.applicable(problem)]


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
    provider = provider_with(**options)
    with pytest.raises(Unavailable, match=f"{lack}.*ROCm 7.14 or later"):
        provider.build()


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
    (key,) = graph_keys(conv().graph)
    lines = table_lines([Rule(key, PLUGIN)])
    Path("engine_overrides.json").write_text("\n".join(lines))
    provider = provider_with(release=".")
    provider.build()
    assert provider.default(conv()).engine == PLUGIN


def test_the_exact_match_cache_does_not_choose_the_default(provider):
    os.environ["HIPDNN_DISABLE_EXACT_ENGINE_CACHE"] = "0"
    assert engines(provider, conv()) == [MIOPEN, PLUGIN, DETERMINISTIC]


def test_each_candidate_runs_its_own_kernel_while_the_others_are_prepared(provider):
    miopen, _, deterministic = provider.applicable(conv())
    kernels = {
        miopen.candidate(): (MIOPEN, {}),
        miopen.candidate("global.workspace_size_limit,0"): (MIOPEN, {"global.workspace_size_limit": 0}),
        deterministic.candidate(): (DETERMINISTIC, {}),
    }
    ran = {}
    data = write_problem_data(conv(), Path("data"), verify=False)
    with closing(DeviceBuffers(provider, conv(), data)) as buffers:
        for candidate in kernels:
            buffers.load(candidate, b"")
            buffers.run(candidate)
        for candidate in kernels:
            buffers.sample(candidate)
            ran[candidate] = provider.double.last_kernel
    assert ran == kernels


@pytest.mark.parametrize("failing", [MIOPEN, PLUGIN, f"{DETERMINISTIC},{MIOPEN}"])
def test_an_engine_without_a_config_keeps_its_place(provider_with, failing):
    provider = provider_with(no_workspace=failing)
    assert engines(provider, conv()) == [MIOPEN, PLUGIN, DETERMINISTIC]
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


def test_no_engine_applies_to_a_data_type_that_hipdnn_lacks(provider):
    assert engines(provider, conv(dtype="int8x4")) == []


def test_the_path_of_a_plug_in_is_absolute_wherever_hipdnn_found_it(provider, monkeypatch):
    """A relative one would count as a part of the build."""
    monkeypatch.setattr(api.Backend, "plugin_paths", lambda backend: ["plugins/libcustom.so"])
    assert provider.build()["plugin_path"] == str(Path.cwd() / "plugins/libcustom.so")
