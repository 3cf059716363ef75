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


def winners(folder):
    release = tunery.open_release(folder)
    return [release.select(problem)[0].solver for problem in (MEASURED, IMPORTED)]


def test_the_store_opens_whole_and_publishes():
    counts = query("SELECT source, count(*) FROM results GROUP BY ALL ORDER BY ALL", "store")
    assert counts == [("imported", 2), ("measured", 7)]
    release = tunery.publish(store="store")
    assert winners(release) == ["CpuIm2colGemm", "GemmFwd1x1_0_1"]


def test_the_release_is_sound():
    assert tunery.verify("release") == []
    assert winners("release") == ["CpuIm2colGemm", "GemmFwd1x1_0_1"]


def claim_a_newer_format(path):
    document = json.loads(path.read_text())
    document["format"] = 1000
    path.write_text(json.dumps(document))


def test_a_store_of_a_newer_format_is_refused():
    claim_a_newer_format(Path("store/catalog.json"))
    with pytest.raises(tunery.TuneryError, match="store format 1000"):
        tunery.open_store("store")


def test_a_release_of_a_newer_format_is_refused():
    claim_a_newer_format(Path("release/manifest.json"))
    with pytest.raises(tunery.TuneryError, match="release format 1000"):
        tunery.open_release("release")
