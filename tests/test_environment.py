"""The variables that load a release. test_applications_rocm.py shows that real MIOpen obeys them."""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

import tunery
from helpers import MI210, cli, conv, record
from tunery.deploying.environment import release_environment
from tunery.formats.miopen.system_folder import TAKES_NEAREST
from tunery.providers.info import ProviderInfo

RACES = {conv(): {"A": 2.0, "B": 1.0}}
SMALLER = replace(MI210, name="mi250", compute_units=110, db_name="gfx90a6e")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("MIOPEN_", "HIPDNN_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def loading(release="tunery-releases", **options):
    return release_environment(release, **{"check": False} | options)


def test_a_shell_gets_the_paths_whatever_they_hold_and_no_gpu_is_needed():
    record(RACES)
    record(RACES, provider="hipdnn")
    release = tunery.publish(out="it's $(touch bad) `x`\n*").resolve()
    done = cli("env", release.parent, "--miopen-lib", "absent.so")
    assert "build of MIOpen are not checked here" in done.stderr
    shown = subprocess.run(["sh", "-c", 'eval "$0"; env -0', done.stdout], capture_output=True, text=True).stdout
    variables = dict(item.split("=", 1) for item in shown.split("\0") if item.startswith(("MIOPEN", "HIPDNN")))
    again = json.loads(cli("env", release, "--format", "json", "--no-check").stdout)
    folders = {printed.pop("MIOPEN_USER_DB_PATH") for printed in (variables, again)}
    assert [list(Path(folder).iterdir()) for folder in folders] == [[], []]
    assert not Path("bad").exists()
    assert variables == again
    assert variables == {
        "MIOPEN_SYSTEM_DB_PATH": f"{release}/mi210/miopen",
        "MIOPEN_FIND_MODE": "DYNAMIC_HYBRID",
        "HIPDNN_HEUR_CONFIG_PATH": f"{release}/mi210/hipdnn/engine_overrides.json",
        "HIPDNN_DISABLE_EXACT_ENGINE_CACHE": "1",
    }


def test_user_databases_are_copied_to_a_folder_that_must_be_fresh():
    record(RACES)
    release = tunery.publish(miopen=tunery.MiopenTarget("6.4", user=True))
    found = loading(user_folder="mine")
    assert found.variables == {"MIOPEN_USER_DB_PATH": str(Path("mine").resolve()), "MIOPEN_FIND_MODE": "DYNAMIC_HYBRID"}
    assert sorted(path.name for path in Path("mine").iterdir()) == [
        "gfx90a68.HIP.3_4_0_.udb.txt",
        "gfx90a68.HIP.3_4_0_.ufdb.txt",
    ]
    for folder, cause in (("mine", "not an empty folder"), (release / "new", "inside the release")):
        with pytest.raises(tunery.InputError, match=cause):
            loading(user_folder=folder)
    (release / "extra").touch()
    with pytest.raises(tunery.Refused, match="extra is not in the manifest"):
        loading()


def test_choosing_a_device():
    record(RACES, provider="kernels", device=replace(MI210, name="other"))
    tunery.publish()
    assert not loading().variables
    assert "no folder is one that hipBLASLt, hipDNN, MIOpen, Triton or TunableOp reads" in loading().warnings[0]
    record(RACES)
    tunery.publish()
    assert loading().folders["miopen"].parent.name == "mi210"
    assert not loading(device="other").variables
    record(RACES, device=SMALLER)
    tunery.publish(use_base=False)
    for device, cause in ((None, "--device: mi210, mi250"), ("mi300", "no device mi300, only mi210, mi250, other")):
        with pytest.raises(tunery.InputError, match=cause):
            loading(device=device)
    assert loading(device="gfx90a6e").folders == loading(device="mi250").folders
    assert "has no base" in loading(device="mi250").warnings[0]


def test_variables_that_are_already_set(monkeypatch):
    record(RACES)
    record(RACES, provider="hipdnn")
    tunery.publish()
    harmless = {"MIOPEN_FIND_MODE": "fast", "MIOPEN_FIND_ENFORCE": "1", "MIOPEN_DEBUG_DISABLE_FIND_DB": "0"}
    harmless |= {"HIPDNN_HEUR_POLICY_ORDER": "SelectionHeuristic::Config,Other"}
    for name, value in (loading().variables | harmless).items():
        monkeypatch.setenv(name, value)
    assert loading().warnings == []
    assert loading().variables["MIOPEN_FIND_MODE"] == "fast"
    harmful = {"MIOPEN_FIND_MODE": "NORMAL", "MIOPEN_FIND_ENFORCE": "3", "MIOPEN_DEBUG_DISABLE_FIND_DB": "1"}
    harmful |= {"HIPDNN_HEUR_POLICY_ORDER": "Other", "MIOPEN_USER_DB_PATH": "old", "MIOPEN_DEBUG_CONV_GEMM": "0"}
    for name, value in harmful.items():
        monkeypatch.setenv(name, value)
    found = loading()
    assert {warning.partition("=")[0] for warning in found.warnings} == harmful.keys()
    assert found.variables["MIOPEN_FIND_MODE"] == "DYNAMIC_HYBRID"
    assert found.find_db_ignored


@pytest.mark.parametrize(
    ("device", "facts", "target", "expected", "ignored"),
    [
        (MI210, {}, {}, None, False),
        (SMALLER, {}, {}, "gfx90a with 104 CUs) and this GPU is gfx90a6e (gfx90a with 110 CUs)", False),
        (SMALLER, {"rocm": "6.4", "db_name": "gfx90a6e"}, {}, "110 CUs", True),
        (SMALLER, {"rocm": "7.1", "db_name": "gfx90a6e"}, {}, "MIOpen looks for other files", True),
        (SMALLER, {"rocm": "10.0", "db_name": "gfx90a6e", TAKES_NEAREST: "yes"}, {}, "may not suit it", False),
        (MI210, {"version": "2"}, {}, "another build of MIOpen than this one (it differs in version)", False),
        (MI210, {}, {"rocm": "6.1"}, "reads gfx90a68.HIP.fdb.txt and gfx90a68.db.txt, and not gfx90a68.db", False),
        (MI210, {"rocm": "6.4", "db_name": "gfx90a68"}, {"rocm": "6.3", "user": True}, "reads gfx90a68.HIP.3_4", True),
    ],
)
def test_this_machine_is_compared_with_the_release(monkeypatch, device, facts, target, expected, ignored):
    record(RACES)
    tunery.publish(miopen=tunery.MiopenTarget(**target))
    profile = ProviderInfo("miopen", device, 1, {"version": "1"} | facts, "made-up", ())
    monkeypatch.setattr("tunery.deploying.environment.find_installed", lambda *_: {"miopen": profile})
    found = loading(check=True)
    if expected:
        assert expected in "\n".join(found.warnings)
    else:
        assert found.warnings == []
    assert found.find_db_ignored == ignored
