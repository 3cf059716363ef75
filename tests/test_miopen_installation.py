"""What the `miopen` provider does with an installation, as far as that shows without ROCm."""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import tunery
from helpers import MI210, conv
from tunery.cluster.workers import LocalWorker
from tunery.errors import Unavailable
from tunery.formats.miopen.keys import find_key, keyed_conv, perf_key
from tunery.formats.miopen.names import Base
from tunery.formats.miopen.system_folder import databases_read, files_read
from tunery.measure import supervisor
from tunery.options.measuring import MeasureSettings
from tunery.providers import Setup, Solver
from tunery.providers.info import ProviderInfo
from tunery.store.rows import job_perf_key
from tunery.store.store import Store
from tunery.tuning.installed_files import fetch_installed_files
from tunery.tuning.planning import jobs_for
from tunery_kernels.miopen import installation
from tunery_kernels.miopen.library import Log, captured_log
from tunery_kernels.miopen.operations import Convolution
from tunery_kernels.miopen.process import clear_overruled_variables
from tunery_kernels.miopen.provider import MiopenProvider, loaded_params

SHIPPED = [
    f"{base}{ending}" for base in ("gfx942130", "gfx942e4", "gfx90a68") for ending in (".HIP.fdb.txt", ".db.txt")
]
TF32 = tunery.parse_problem(f"{find_key(conv())}_cxTF32")


@pytest.mark.parametrize(
    "device, takes_nearest, stem",
    [
        (Base("gfx942e4", "gfx942", 228), False, "gfx942e4"),
        (Base("gfx94298", "gfx942", 152), False, None),
        (Base("gfx94298", "gfx942", 152), True, "gfx942e4"),
        (Base("gfx94250", "gfx942", 80), True, "gfx942130"),
        (Base("gfx942_38", "gfx942", 38), True, "gfx942130"),
        (Base("gfx90a6e", "gfx90a", 110), True, "gfx90a68"),
        (Base("gfx950100", "gfx950", 256), True, None),
    ],
)
def test_the_databases_that_miopen_reads(device, takes_nearest, stem):
    expected = [f"{stem}.HIP.fdb.txt", f"{stem}.db.txt"] if stem else []
    assert databases_read(SHIPPED, device, takes_nearest=takes_nearest) == expected


def test_all_but_other_devices_files_may_be_read():
    wanted = ["gfx908.tn.model", "gfx90a.kdb", "gfx90a68.HIP.fusion.fdb.txt", "gfx90a68.kdb", "lgbm_rank.bin", "new/a"]
    others = ["gfx90a6e.kdb", "gfx942.kdb", "gfx942e4.HIP.fusion.fdb.txt", "gfx90a68.HIP.fdb.txt.bz2"]
    read = files_read(SHIPPED + others + wanted, Base("gfx90a68", "gfx90a", 104), takes_nearest=True)
    assert read == [*wanted, "gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt"]


def test_a_workers_files_arrive_in_parts_and_only_once(monkeypatch):
    Path("db/models").mkdir(parents=True)
    contents = {"a.kdb": bytes(range(250)), "models/b.model": b""}
    for name, data in contents.items():
        Path("db", name).write_bytes(data)
    monkeypatch.setattr(supervisor, "_PART_BYTES", 100)
    store = Store("store", create=True)
    with closing(LocalWorker(MeasureSettings(), [["scripted"]])) as worker:
        profile = replace(worker.profiles["scripted"], installed_files=tuple(f"db/{name}" for name in contents))
        worker._supervisor._profiles["scripted"] = profile
        digests = fetch_installed_files(worker, profile, store)
        assert {name: store.blob_path(digest).read_bytes() for name, digest in digests.items()} == contents
        damaged = store.blob_path(digests["a.kdb"])
        damaged.write_bytes(b"oops")
        fetch_installed_files(worker, profile, store)
        assert damaged.read_bytes() == contents["a.kdb"]
        monkeypatch.delattr(supervisor.Supervisor, "installed_part")
        assert fetch_installed_files(worker, profile, store) == digests


def test_parameters_with_colons_are_read_from_the_log():
    params = "Xdl_V3<64, BlkGemmPipelineScheduler: Intrawave, BlkGemmPipelineVersion: v3>"
    log = Log(f"Info [GetValues] 2x8=Ck:{params}\nInfo2 [FindSolutionImpl] Perf Db: record loaded: Ck\n")
    assert loaded_params(log, "Ck") == params


def test_the_plugin_is_found_before_miopen_loads_it(monkeypatch):
    for name in ("lib/libMIOpenCKGroupedConv_gfx942.so.1", "other/libMIOpenCKGroupedConv_gfx942.so"):
        Path(name).parent.mkdir()
        Path(name).touch()
    library = Path("lib/libMIOpen.so.1")
    assert installation.ck_plugin(library, "gfx950") is None
    assert installation.ck_plugin(library, "gfx942").parent.name == "lib"
    monkeypatch.setenv("MIOPEN_CK_LIB_PATH", "other")
    assert installation.ck_plugin(library, "gfx942").parent.name == "other"


def test_rocms_wheels_come_before_its_folder_unless_they_lack_miopen(monkeypatch):
    for name in ("wheel/libMIOpen.so.1", "rocm/lib/libMIOpen.so.1"):
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    monkeypatch.setenv("ROCM_PATH", "rocm")
    sdk = SimpleNamespace(find_libraries=Mock(side_effect=[[Path("wheel/libMIOpen.so.1")], ModuleNotFoundError()]))
    monkeypatch.setitem(sys.modules, "rocm_sdk", sdk)
    assert installation.rocm_library("libMIOpen.so.1") == "wheel/libMIOpen.so.1"
    assert installation.rocm_library("libMIOpen.so.1") == "rocm/lib/libMIOpen.so.1"


def test_variables_that_would_change_keys_or_searches_are_cleared(monkeypatch):
    cleared = ["MIOPEN_TF32_OVERRIDE", "NVIDIA_TF32_OVERRIDE", "MIOPEN_SEARCH_CUTOFF"]
    cleared += ["MIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC", "MIOPEN_FIND_MODE"]
    monkeypatch.setattr(os, "environ", dict.fromkeys([*cleared, "MIOPEN_DEBUG_CONV_GEMM"], "1"))
    clear_overruled_variables()
    assert list(os.environ) == ["MIOPEN_DEBUG_CONV_GEMM"]


@pytest.mark.parametrize("problem, attributes", [(conv(), []), (TF32, [(3, 0)])])
def test_a_problem_that_allows_tf32_sets_the_math_type(problem, attributes):
    library = Mock()
    Convolution(library, Mock(), problem, keyed_conv(problem))
    calls = [call.args for call in library.call.call_args_list]
    assert [arguments[2:] for arguments in calls if arguments[0] == "SetConvolutionAttribute"] == attributes


@pytest.mark.parametrize("has_tf32_keys, filed_as", [(True, TF32), (False, conv())])
def test_a_job_has_the_keys_that_its_library_looks_up(has_tf32_keys, filed_as):
    profile = ProviderInfo("miopen", MI210, 1, {}, "made-up", (), has_tf32_keys=has_tf32_keys)
    (job,) = jobs_for(tunery.read_problems(TF32), profile, set())
    assert job.problem == TF32
    assert job.find_key == find_key(filed_as)
    assert job_perf_key(job) == perf_key(filed_as)
    assert jobs_for(tunery.read_problems(TF32), profile, {(TF32.id, job.find_key)}) == []


def test_the_log_is_captured_wherever_stderr_goes():
    with captured_log() as log:
        os.write(2, b"a line\n")
    assert log.text == "a line\n"


def test_miopens_last_words_outlive_its_abort():
    """A supervisor gives its children such a file as stderr, and quotes its end in the row of a crash."""
    script = """
import os
from tunery_kernels.miopen.library import captured_log
with captured_log():
    os.write(2, b"terminate called: the cause")
    os.abort()
"""
    with tempfile.TemporaryFile() as stderr:
        subprocess.run([sys.executable, "-c", script], stderr=stderr)
        assert os.pread(stderr.fileno(), 100, 0) == b"terminate called: the cause"


@pytest.mark.parametrize("problem", [conv(), TF32], ids=["plain", "tf32"])
def test_miopen_is_loaded_with_the_settings_of_a_search(problem, monkeypatch, tmp_path):
    """It reads its variables only once."""
    load = Mock(side_effect=Unavailable("loaded"))
    monkeypatch.setattr("tunery_kernels.miopen.provider.Process", load)
    monkeypatch.setattr(MiopenProvider, "runtime", Mock())
    with pytest.raises(Unavailable, match="loaded"):
        MiopenProvider(Setup(tmp_path)).search(problem, Solver("A", 7, "Direct", "MIOPEN_ENGINE"), 2.0)
    settings = load.call_args.args[-1]
    assert settings == {
        "MIOPEN_TUNING_TIME_MS_MAX": "2000",
        "MIOPEN_FIND_MODE": "NORMAL",
        "MIOPEN_DEBUG_FIND_ONLY_SOLVER": "7",
    }
