"""Capturing, tuning and running the application in doubles/triton_application."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import tunery
from helpers import query

APPLICATION = Path(__file__).parent / "doubles" / "triton_application"
INTERPRETED = {"providers": "triton-interpreter", "publish": tunery.PublishOptions(allow_unverified=True)}


@pytest.fixture(scope="session", autouse=True)
def private_triton_cache(tmp_path_factory):
    with mock.patch.dict(os.environ, TRITON_CACHE_DIR=str(tmp_path_factory.getbasetemp() / "triton")):
        yield


def copy_of_application(folder=Path()):
    return (
        shutil.copytree(APPLICATION, folder.resolve() / "app", ignore=shutil.ignore_patterns("__pycache__")) / "main.py"
    )


def capture(where, *calls, script=APPLICATION / "main.py", **options):
    if "release" in options:
        options["check"] = False
    captured = tunery.capture([sys.executable, script, where, *calls], **options)
    assert captured.status == 0
    return captured


def tune(captured, where, *, file=None, measure=None, **more):
    options = {} if where == "cuda" else {"triton_arch": where}
    if file:
        Path("tuning.py").write_text(file)
        options["triton_file"] = "tuning.py"
    settings = tunery.MeasureSettings(options=options, **measure or {})
    return tunery.tune(
        captured.path, use_ray=False, measure=settings, **({} if where == "cuda" else INTERPRETED), **more
    )


def run_under(release, where, *calls, script=APPLICATION / "main.py"):
    """What the application prints."""
    variables = {**os.environ, **tunery.release_environment(release, check=False).variables}
    variables["TRITON_PRINT_AUTOTUNING"] = "1"
    command = [sys.executable, script, where, *calls]
    return subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout


def rows(kernel, columns, store="tunery-store"):
    return query(f"SELECT {columns} FROM latest WHERE solver = '{kernel}_kernel' ORDER BY problem_id, params", store)
