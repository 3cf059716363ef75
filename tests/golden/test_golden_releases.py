"""The store of 0.2.0 publishes to the same bytes, and the releases of 0.2.0 stay in use."""

import json
from contextlib import chdir

import golden_observations as observe
import pyarrow.parquet as pq
import pytest
from golden_support import FIXTURES, copy_fixture, departures, expected, run_tunery

import tunery

# Between them these use nearly all flags of `publish`. The rest go through Python, which is quicker.
BY_COMMAND = ("compact", "user-db", "narrow")


@pytest.fixture(scope="module", params=observe.PUBLICATIONS)
def releases(request, tmp_path_factory):
    """What 0.2.0 published with some options, and what the code under test publishes with them."""
    flags, keywords = observe.PUBLICATIONS[request.param]
    folder = observe.with_fixtures(tmp_path_factory.mktemp("publish"))
    if request.param in BY_COMMAND:
        run_tunery("publish", "--store", "store", "--out", "out", *flags.split(), folder=folder)
    else:
        with chdir(folder):
            tunery.publish(store="store", out="out", **keywords)
    return (folder / "releases" / request.param / "current").resolve(), (folder / "out" / "current").resolve()


def test_a_release_has_the_same_files(releases):
    old, new = releases
    assert observe.files_of(new) == observe.files_of(old)


def test_the_libraries_files_are_the_same(releases):
    old, new = releases
    for name in observe.files_of(old):
        if name != "manifest.json" and not name.endswith(".parquet"):
            assert observe.content(new / name) == observe.content(old / name), name


def test_plans_keep_their_columns_and_rows(releases):
    old, new = releases
    for path in old.glob("*/plans.parquet"):
        before = pq.read_table(path)
        after = pq.read_table(new / path.relative_to(old))
        assert list(after.schema)[: before.num_columns] == list(before.schema)
        assert departures(before.to_pylist(), after.to_pylist(), path.parent.name) == []


def test_the_manifest_keeps_its_keys_and_values(releases):
    old, new = releases
    assert departures(observe.manifest(old), observe.manifest(new), "manifest") == []


def test_the_old_release_is_sound(releases):
    old, _ = releases
    assert tunery.verify(old) == []


def test_the_new_release_is_sound(releases):
    _, new = releases
    assert tunery.verify(new) == []


def test_the_new_release_has_the_old_winners(releases):
    old, new = releases
    assert list(tunery.diff(old, new).differences) == []


def test_an_old_release_gives_the_same_plans():
    assert departures(expected("plans"), observe.selections(FIXTURES / observe.OLD_RELEASE)) == []


def test_an_old_release_gives_its_manifest_as_a_dict():
    release = FIXTURES / observe.OLD_RELEASE
    assert departures(json.loads((release / "manifest.json").read_text()), tunery.open_release(release).manifest) == []


def test_an_old_user_database_is_loaded_as_one(tmp_path):
    release = FIXTURES / "releases" / "user-db"
    found = tunery.release_environment(release, device="made-up-gfx942", user_folder=tmp_path / "user", check=False)
    assert "MIOPEN_SYSTEM_DB_PATH" not in found.variables
    assert "gfx110060.HIP.3_4_0_mine.ufdb.txt" in observe.files_of(tmp_path / "user")


def test_an_old_release_can_be_replaced_and_brought_back(tmp_path):
    out = copy_fixture("releases/default", tmp_path)
    old = (out / "current").resolve()
    tunery.publish(store=copy_fixture("store", tmp_path), out=out, use_base=False)
    assert (out / "current").resolve() != old
    tunery.rollback(out=out)
    assert (out / "current").resolve() == old
