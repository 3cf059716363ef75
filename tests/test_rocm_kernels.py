"""Real MIOpen on the null device compiles nothing under a release. Its log and its cache are the witnesses."""

import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

import tunery
from helpers import ROOT, manifest, query
from null_device import MI210
from test_rocm import GROUPED, POINTWISE, STRIDED, UNVERIFIED, bundled_miopen, log_of
from tunery.formats.miopen.keys import perf_key
from tunery.store.schema import table_of

pytestmark = pytest.mark.rocm

LAYER = "conv -n 4 -c 16 -H 12 -W 12 -k 32 -y 3 -x 3 -p 1 -q 1 -F {}"
DIRECTIONS = [LAYER.format(bit) for bit in (1, 2, 4)]
SHARERS = [STRIDED.format(13), STRIDED.format(14)]
NORMS = [
    "bnorm -n 2 -c 8 -H 4 -W 4 -m 1 --forw 1 -b 0 -s 1 -r 1",
    "bnorm -n 2 -c 8 -H 4 -W 4 -m 1 --forw 2 -b 0 -r 1",
    "bnorm -n 2 -c 8 -H 4 -W 4 -m 1 --forw 0 -b 1 -s 1",
]
FOLDER = Path("tunery-releases/current", MI210.name, "miopen")
WITHOUT_KERNELS = ("--consumer-option", "precompiled_kernels=no")


def kernels_in(*databases):
    """The name and the options of each kernel in these files."""
    keys = set()
    for path in databases:
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
            keys.update(db.execute("SELECT kernel_name, kernel_args FROM kern_db"))
    return keys


def report():
    return manifest()["folders"][0]["databases"]["kernels"]


def run_with_empty_cache(*command, **more):
    """Run a command under the current release. Returns how it ended, and the kernels that it has left in its cache."""
    folder = Path(tempfile.mkdtemp(dir="."))
    printed = MI210.tunery("env", "tunery-releases", "--format", "json", "--user-folder", folder / "user").stdout
    variables = json.loads(printed) | {"MIOPEN_CUSTOM_CACHE_DIR": str(folder / "cache"), "MIOPEN_LOG_LEVEL": "6"}
    done = MI210.run(*command, **variables, **more)
    return done, kernels_in(*folder.rglob("*.ukdb"))


def application(commands, **more):
    """Run convolutions through all of MIOpen's interfaces. Returns what each call did, and the cached kernels."""
    shutil.copy(Path(os.environ["ROCM_NULL"], "miopen_c.py"), ".")
    script = ROOT / "tests/doubles/miopen_application.py"
    done, cached = run_with_empty_cache(sys.executable, script, ".", *commands, **more)
    return [json.loads(line) for line in done.stdout.splitlines()], cached


def assert_nothing_is_compiled(commands, **more):
    """Returns the kernels that were loaded."""
    calls, cached = application(commands, **more)
    assert {call["command"] for call in calls} == set(commands)
    assert [call for call in calls if call["compiled"]] == []
    assert cached == set()
    loaded = {line for call in calls for line in call["loaded"]}
    return {re.fullmatch(r'"(.*)"; args: (.*)', line).groups() for line in loaded}


def norms(**more):
    script = " && ".join(f"MIOpenDriver {command} -V 0 -i 1" for command in NORMS)
    return run_with_empty_cache("sh", "-c", script, **more)


def test_miopen_compiles_nothing_for_tuned_problems():
    commands = [*DIRECTIONS, POINTWISE, GROUPED, *SHARERS]
    assert len({perf_key(tunery.parse_problem(command)) for command in SHARERS}) == 1
    MI210.tune(log_of(*commands), *UNVERIFIED)
    assert report()["problems"] == len(commands)
    assert report()["synthetic"]

    loaded = assert_nothing_is_compiled(commands)
    published = kernels_in(FOLDER / "gfx90a68.kdb")
    assert loaded
    assert loaded <= published
    assert len(published) < len(kernels_in(*Path("cache").rglob("*.ukdb"))) / 4, "the losers' kernels stay out"
    assert tunery.verify("tunery-releases") == []

    # Another limit has other winners, and needs no device.
    tunery.publish(allow_unverified=True, max_workspace_bytes=0, force=True)
    assert_nothing_is_compiled(commands)

    MI210.tunery("publish", "--allow-unverified", "--force", *WITHOUT_KERNELS)
    calls, cached = application(commands)
    assert cached == loaded
    assert any(call["compiled"] for call in calls)


def store_race_with_order(solvers):
    """Repeat the store's only race with made-up times, since the null device's cannot be chosen."""
    store = tunery.open_store()
    by_solver = {row["solver"]: row for row in store.query("FROM stored_results").to_pylist()}
    rows = []
    for place, solver in enumerate(solvers, 1):
        later = by_solver[solver]["finished_at"] + timedelta(microseconds=1)
        made_up = {"place": place, "time_ms": place / 1000, "samples_ms": [place / 1000], "finished_at": later}
        rows.append(by_solver[solver] | made_up)
    store.append(results=table_of("results", rows))


def test_miopen_builds_the_winner_with_its_helpers_or_else_the_first_entry_that_fits():
    command = DIRECTIONS[0]
    MI210.tune(log_of(command), *UNVERIFIED, *WITHOUT_KERNELS)
    store_race_with_order(["GemmFwdRest", "ConvDirectNaiveConvFwd", "ConvOclDirectFwd"])
    assert "Measured 0 problems" in MI210.tune("model.log", *UNVERIFIED, "--force").stdout
    loaded = assert_nothing_is_compiled([command])
    for kernels in (loaded, kernels_in(FOLDER / "gfx90a68.kdb")):
        assert {name for name, _ in kernels} == {"MIOpenIm2d2Col.cl.o", "naive_conv.cpp.o"}


def test_batch_norms_alone_get_their_kernels():
    MI210.tune(log_of(*NORMS), *UNVERIFIED)
    done, cached = norms()
    assert "Successfully loaded binary" in done.stderr
    assert "Saving binary" not in done.stderr
    assert cached == set()

    control = MI210.run("MIOpenDriver", *NORMS[0].split(), "-V", "0", MIOPEN_LOG_LEVEL="6", MIOPEN_CUSTOM_CACHE_DIR="c")
    assert "Saving binary" in control.stderr


def test_a_store_without_kernels_gets_them_on_a_new_machine_and_keeps_the_installed_ones():
    untuned = f"{POINTWISE} -n 2"
    driver = ("MIOpenDriver", *untuned.split(), "-V", "0", "-i", "1")
    MI210.run(*driver, MIOPEN_CUSTOM_CACHE_DIR="compiled", MIOPEN_USER_DB_PATH="compiled")
    Path("db").mkdir()
    with closing(sqlite3.connect("compiled/gfx90a68.ukdb")) as db:
        db.execute("VACUUM INTO 'db/gfx90a.kdb'")
    MI210.tune(log_of(*DIRECTIONS), *UNVERIFIED, *WITHOUT_KERNELS, MIOPEN_SYSTEM_DB_PATH="db")
    assert query("FROM stored_compiled") == []

    shutil.rmtree("cache")
    assert "Measured 0 problems" in MI210.tune("model.log", *UNVERIFIED, MIOPEN_SYSTEM_DB_PATH="db").stdout
    assert report()["laid_over"] == ["gfx90a.kdb"]
    assert kernels_in("db/gfx90a.kdb") < kernels_in(FOLDER / "gfx90a68.kdb")
    assert_nothing_is_compiled(DIRECTIONS)
    done, cached = run_with_empty_cache(*driver)
    assert "Successfully loaded binary" in done.stderr
    assert cached == set()


def test_another_build_shares_no_cache_and_is_refused_the_kernels():
    MI210.tune(log_of(NORMS[0]), *UNVERIFIED)
    other = bundled_miopen("wheel", tail=b"another build")
    refusal = MI210.tunery("env", "tunery-releases/current", "--miopen-lib", other, expect=1)
    assert "gfx90a68.kdb are for another build" in refusal.stderr
    assert refusal.stdout == ""

    MI210.tune("model.log", *UNVERIFIED, "--miopen-lib", other)
    caches = [kernels_in(path) for path in Path("cache").rglob("*.ukdb")]
    assert len(caches) == 2
    assert caches[0] == caches[1], "each has compiled the same kernels for itself"


def test_the_published_kernels_compute_the_right_result(tmp_path_factory):
    """They are really compiled here, and the driver compares their output with its own on the CPU."""
    command = "conv -n 2 -c 8 -H 10 -W 12 -k 8 -y 3 -x 3 -F 1"
    executing = {
        "ROCM_NULL_EXECUTE": "1",
        "ROCM_NULL_COMPILE": "1",
        "MIOPEN_DRIVER_USE_GPU_REFERENCE": "0",
        "MIOPEN_DEBUG_GCN_ASM_KERNELS": "0",
        "MIOPEN_DEBUG_CONV_WINOGRAD": "0",
        "MIOPEN_DEBUG_CONV_IMPLICIT_GEMM": "0",
    }
    MI210.tune(log_of(command), "--provider", "miopen", "--allow-unverified", **executing)
    done, cached = run_with_empty_cache("MIOpenDriver", *command.split(), "-V", "1", "-i", "1", **executing)
    assert "Verifies OK" in done.stdout
    assert "Successfully loaded binary" in done.stderr
    assert cached == set()
