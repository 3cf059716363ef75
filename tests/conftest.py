import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

DOUBLES = Path(__file__).parent / "doubles"
sys.path.insert(0, str(DOUBLES))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(DOUBLES), os.environ.get("PYTHONPATH")]))
os.environ.pop("PREFECT_API_URL", None)
# Idle BLAS threads spin, at the cost of the tests that run beside. Children that measure set their own limit.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# These have single tests of half a minute or more. They go first, so that no worker ends the run alone with one.
LONG_FILES = ("test_schedule.py", "test_tutorial.py", "test_flow.py", "test_cluster.py", "test_report.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG_FILES)


def pytest_collection_finish():
    """The modules and the tests live to the end, so the garbage collector need not walk through them again."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ.setdefault("TUNERY_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """So that the default store and release folders are the test's own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the sample data in ../shared is not there")
    return folder


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """The options that name the stand-ins for hipBLASLt and cuBLASLt."""
    if not shutil.which("g++"):
        pytest.skip("the stand-in library needs g++")
    folder = tmp_path_factory.mktemp("blaslt")
    for name, flags in (("hipblaslt", []), ("cublaslt", ["-DCUDA"])):
        subprocess.run(
            ["g++", "-w", "-shared", "-fPIC", *flags, DOUBLES / "host_blaslt.cpp", "-o", folder / name], check=True
        )
    return {f"{name}_lib": str(folder / name) for name in ("hipblaslt", "cublaslt")}


@pytest.fixture
def blaslt_on_the_host(monkeypatch):
    monkeypatch.syspath_prepend(DOUBLES / "as_blaslt")
    monkeypatch.setenv("PYTHONPATH", f"{DOUBLES / 'as_blaslt'}:{os.environ['PYTHONPATH']}")
