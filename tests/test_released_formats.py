"""A store and a release that format 1 wrote. The fixtures are never written again: a new format gets new ones."""

import json
import shutil
from pathlib import Path

import pytest

import tunery
from helpers import ROOT, query

MEASURED = "MIOpenDriver conv -n 2 -c 8 -H 12 -W 12 -k 8 -y 3 -x 3 -p 1 -q 1 -F 1"
IMPORTED = "16-14-14-1x1-32-14-14-4-0x0-1x1-1x1-0-NCHW-FP32-F"  # with made-up times


@pytest.fixture(autouse=True)
def fixtures(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path, dirs_exist_ok=True)


def winners(release):
    return [tunery.open_release(release).select(problem)[0].solver for problem in (MEASURED, IMPORTED)]


def test_the_store_opens_whole_and_publishes():
    assert query("SELECT source, count(*) FROM results GROUP BY ALL ORDER BY ALL", "store") == [
        ("imported", 2),
        ("measured", 7),
    ]
    assert winners(tunery.publish(store="store")) == ["CpuIm2colGemm", "GemmFwd1x1_0_1"]


def test_the_release_is_sound():
    assert tunery.verify("release") == []
    assert winners("release") == ["CpuIm2colGemm", "GemmFwd1x1_0_1"]


@pytest.mark.parametrize("file", ["store/catalog.json", "release/manifest.json"])
def test_a_newer_format_is_refused(file):
    path = Path(file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 1000}))
    with pytest.raises(tunery.TuneryError, match=f"{path.parent} format 1000"):
        query("FROM results", "store")
        tunery.open_release("release")
