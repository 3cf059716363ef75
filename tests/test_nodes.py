"""Importing the databases of many nodes. All times here are made up."""

import gzip
import random
import shutil
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, query
from tunery.consumers.miopen.node_files import Database, node_databases
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.formats.miopen.names import MiopenTarget
from tunery.support.files import Source

STORE = Path("tunery-store")
STEM = "gfx90a68.HIP.3_5_1_5b515cf1bc"
FIND_DB = f"{STEM}.ufdb.txt"
PERF_DB = f"{STEM}.udb.txt"
KEYS = [find_key(conv(k=k)) for k in range(1, 5)]
KEY = KEYS[0]


def line(key, times):
    return f"{key}=" + ";".join(f"{solver}:{time},0,miopenConvolutionFwdAlgoDirect" for solver, time in times.items())


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{text}\n" for text in lines))
    return name


def node(name, times, speed=1, more=None, file_name=FIND_DB):
    """A find-db with `times` for the first key. Those of two other keys show the node's speed."""
    records = {KEY: times, KEYS[1]: {"A": speed, "B": 2 * speed}, KEYS[2]: {"A": 4 * speed, "B": 2 * speed}}
    return write(f"fleet/{name}/{file_name}", [line(*record) for record in (records | (more or {})).items()])


def tune_node(name, params):
    write(f"fleet/{name}/{PERF_DB}", [f"{perf_key(conv(k=1))}=A:{params}"])


def ranking(key=KEY, store=STORE):
    return query(f"SELECT solver, time_ms FROM latest WHERE find_key = '{key}' ORDER BY place", store)


def published(store=STORE):
    """The text of each database, by its name."""
    release = tunery.publish(store=store, out=f"{store}-out", miopen=MiopenTarget(user=True), force=True)
    assert tunery.verify(release) == []
    return {path.name: path.read_text() for path in release.glob("*/miopen/*db.txt")}


def nodes_of(*paths):
    databases = [Database(Source(Path("fleet", path), f"fleet/{path}"), "find-db", "gfx90a68") for path in paths]
    return node_databases(databases, "fleet")


@pytest.mark.parametrize(
    "path, host, gpu",
    [
        ("node{}/" + FIND_DB, "node1", None),
        ("gpu0{}/" + FIND_DB, "gpu01", None),
        ("node{}/gpu2/" + FIND_DB, "node1", "gpu2"),
        ("node3/gpu{}/userdb/" + FIND_DB, "node3", "gpu1"),
        ("node3_gpu{}/" + FIND_DB, "node3", "gpu1"),
        ("node{}/0/" + FIND_DB, "node1", "0"),
        ("dumps/node{}/config/miopen/" + FIND_DB, "node1", None),
        ("node{}/tmp/.config/miopen/" + FIND_DB, "node1", None),
        ("rack{0}/node{0}/" + FIND_DB, "rack1/node1", None),
        ("node{}_" + FIND_DB, "node1", None),
        ("node{}.example.org-gpu4." + FIND_DB, "node1.example.org", "gpu4"),
        (STEM + "_node{}.ufdb.txt", "node1", None),
        (STEM + "-node{}.ufdb.txt.gz", "node1", None),
        (STEM + ".node{}.ufdb.txt", "node1", None),
        (FIND_DB + ".node{}", "node1", None),
        ("node3/" + STEM + "_gpu{}.ufdb.txt", "node3", "gpu1"),
    ],
)
def test_a_path_names_its_node(path, host, gpu):
    first, second = nodes_of(path.format(1), path.format(2))
    assert first.node == ((host, gpu), FIND_DB)
    assert first.version == second.version == "3_5_1_5b515cf1bc"


@pytest.mark.parametrize("tag", ["", "ab12cd3-dirty", "20250912-42-1199-g2584e35062", "nightly"])
def test_a_build_tag_is_no_nodes_name(tag):
    name = f"gfx90a68.HIP.3_5_0_{tag}.ufdb.txt"
    first, _ = nodes_of(f"a/{name}", f"b/{name}")
    assert (first.node, first.version) == ((("a", None), name), f"3_5_0_{tag}")


@pytest.mark.parametrize(
    "other", ["system/gfx90a68.HIP.fdb.txt", FIND_DB, f"a/old/{FIND_DB}", f"c/{FIND_DB}.bak", f"a/{FIND_DB}.1"]
)
def test_what_is_no_node(other):
    assert [one.node.machine.host for one in nodes_of(f"a/{FIND_DB}", other, f"b/{FIND_DB}")] == ["a", "b"]
    assert nodes_of(f"a/{FIND_DB}", other) == []


def test_one_slow_node_of_seven_decides_nothing_and_is_named():
    for number in range(6):
        node(f"node{number}", {"A": 1, "B": 1.5})
        tune_node(f"node{number}", "good")
    node("node6", {"A": 4.5, "B": 3}, speed=3)
    tune_node("node6", "slow")
    write("fleet/gfx90a68.HIP.fdb.txt", [line(KEY, {"System": 0.1}), line(KEYS[3], {"System": 0.1})])

    assert cli_here("import", "fleet").stdout.splitlines() == [
        "Outlier: node6 takes 3.00 times as long as is usual on gfx90a68",
        "Keys on whose winner the nodes disagree: 1",
        f"  {KEY}: A wins, but loses on 1 of 7 nodes, by up to 1.50 times to B",
    ]
    assert query("SELECT find_key, hosts FROM disagreements") == [(KEY, ["node6"])]
    assert query("SELECT host, slowdown FROM cards WHERE slowdown <> 1") == [("node6", 3.0)]
    assert query(f"SELECT samples_ms FROM best WHERE find_key = '{KEY}'") == [([1.0] * 6 + [4.5],)]
    files = published()
    assert {line(KEY, {"A": 1, "B": 1.5}), line(KEYS[3], {"System": 0.1})} < set(files[FIND_DB].splitlines())
    assert files[PERF_DB] == f"{perf_key(conv(k=1))}=A:good\n"
    assert tunery.import_files("fleet") == tunery.ImportSummary()


def test_what_only_the_slower_of_two_nodes_has_is_scaled_by_its_speed():
    unknown_key = KEYS[3].replace("FP32", "FP6_E2M3")
    node("fast", {"A": 1})
    node("slow", {"A": 3, "Wins": 2.4, "Loses": 3.6}, speed=3, more={unknown_key: {"A": 6}})
    tune_node("fast", "z")
    tune_node("slow", "a")
    assert tunery.import_files("fleet").outliers == [("gfx90a68", "slow", None, 3.0)]
    files = published()
    assert line(KEY, {"Wins": 0.8, "A": 1, "Loses": 1.2}) in files[FIND_DB]
    assert line(unknown_key, {"A": 2.0}) in files[FIND_DB]
    assert files[PERF_DB].endswith("=A:z\n")


def test_one_slow_entry_does_not_make_its_neighbour_win():
    node("a", {"A": 1})
    node("b/.config/miopen", {"A": 1})
    node("c", {"A": 5, "Rare": 3})
    assert tunery.import_files("fleet").nodes == ["a", "b", "c"]
    assert ranking() == [("A", 1.0), ("Rare", 3.0)]


def test_invalid_times_have_no_vote_and_the_largest_workspace_holds():
    node("a", {"A": 0, "B": 1, "Never": -1})
    node("b", {"A": -1, "B": 1, "Never": 0})
    path = Path(node("c", {"A": 2, "B": 1}))
    path.write_text(path.read_text().replace("B:1,0,", "B:1,64,"))
    assert tunery.import_files("fleet").invalid_times == 4
    assert ranking() == [("B", 1.0), ("A", 2.0), ("Never", None)]
    assert f"{KEY}=B:1,64,miopenConvolutionFwdAlgoDirect;A:2,0," in published()[FIND_DB]


def test_of_equal_votes_the_faster_parameters_win_whatever_the_names():
    releases = []
    for names in ("abc", "cab"):
        shutil.rmtree("fleet", ignore_errors=True)
        for name, params, time in zip(names, "xyz", (1.2, 1.0, 1.1), strict=True):
            node(name, {"A": time})
            write(f"fleet/{name}/{PERF_DB}", [f"{perf_key(conv(k=1))}=Only_{params}:1;A:{params}"])
        tunery.import_files("fleet", store=names)
        releases.append(published(names))
    assert releases[0] == releases[1]
    assert "A:y" in releases[0][PERF_DB]


def test_devices_and_versions_are_pooled_apart(caplog):
    node("a", {"A": 1, "B": 2})
    node("b", {"A": 1, "B": 2})
    node("c", {"B": 0.1}, speed=0.1, more={KEYS[3]: {"B": 7}}, file_name="gfx90a68.HIP.3_6_0_ab.ufdb.txt")
    node("d", {"Other": 9}, speed=9, file_name=FIND_DB.replace("gfx90a68", "gfx942130"))
    assert tunery.import_files("fleet").outliers == []
    assert "3_5_1_5b515cf1bc on 2, 3_6_0_ab on 1" in caplog.text
    assert query("SELECT DISTINCT slowdown FROM cards WHERE compared > 0") == [(1.0,)]
    files = published()
    assert line(KEY, {"A": 1, "B": 2}) in files[FIND_DB]
    assert line(KEYS[3], {"B": 7}) in files[FIND_DB]
    assert line(KEY, {"Other": 9}) in files[FIND_DB.replace("gfx90a68", "gfx942130")]


@pytest.fixture
def three_cards():
    """With all of them, A takes 2 ms. Without the card `gpu1`, it takes 1 ms."""
    for name, time, params in (("n1/gpu0", 1, "x"), ("n1/gpu1", 2, "y"), ("n2/gpu0", 3, "y")):
        node(name, {"A": time})
        tune_node(name, params)
    assert tunery.import_files("fleet").nodes == ["n1 gpu0", "n1 gpu1", "n2 gpu0"]


def test_withdrawing_a_node_is_like_importing_without_it(three_cards):
    with_all = published()
    tunery.withdraw(host="n1", gpu="gpu1")
    assert tunery.import_files("fleet").results == 0
    shutil.rmtree("fleet/n1/gpu1")
    tunery.import_files("fleet", store="without")
    assert published() == published("without") != with_all
    tunery.withdraw(host="n1", undo=True)
    assert published() == with_all


def test_a_changed_fleet_is_imported_again(three_cards, caplog):
    tunery.withdraw(host="n2")
    shutil.rmtree("fleet/n1/gpu1")
    assert tunery.import_files("fleet").nodes == ["n1 gpu0", "n2 gpu0"]
    assert "nodes that were withdrawn before it: n2" in caplog.text
    for card, time in (("n1/gpu0", 1.0), ("n2/gpu0", 3.0)):
        assert tunery.import_files(f"fleet/{card}").results > 0
        assert ranking() == [("A", time)]


def test_combined_stores_pool_the_nodes_that_neither_has_withdrawn(three_cards):
    tunery.combine(STORE, store="other")
    assert ranking(store="other") == [("A", 2.0)]
    tunery.withdraw(host="n1", gpu="gpu0")
    tunery.withdraw(host="n1", gpu="gpu1", store="other")
    assert tunery.combine("other") == 0
    assert ranking() == [("A", 3.0)]
    tunery.withdraw(host="n2")
    assert query("FROM results") == []


def test_a_withdrawn_import_comes_back_without_a_node_that_was_withdrawn_meanwhile(three_cards):
    [(run_id,)] = query("SELECT run_id FROM runs")
    tunery.withdraw(run_id)
    tunery.withdraw(host="n1", gpu="gpu1")
    assert ranking() == []
    tunery.withdraw(run_id, undo=True)
    assert ranking() == [("A", 1.0)]


def test_repair_works_pooled_rows_out_again(three_cards):
    tunery.withdraw(host="n1", gpu="gpu1")
    shutil.rmtree(STORE / "retired")
    (STORE / "catalog.json").unlink()
    tunery.repair()
    assert ranking() == [("A", 1.0)]
    tunery.withdraw(host="n1", undo=True)
    files = "read_parquet(getvariable('catalog').results)"
    for (path,) in query(f"SELECT DISTINCT filename FROM {files} WHERE is_pooled(scope)"):
        Path(path).unlink()
    tunery.repair()
    assert ranking() == [("A", 2.0)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_slow_line_of_a_joined_file_decides_nothing(order):
    slow = line(KEY, {"A": 3, "B": 6, "C": 2.4})
    lines = [slow, line(KEYS[1], {"A": 5}), line(KEY, {"A": 1, "B": 2})]
    Path(f"{FIND_DB}.gz").write_bytes(gzip.compress("\n".join(lines[::order]).encode()))
    write(PERF_DB, [f"{perf_key(conv(k=1))}={items}" for items in ("A:a", "A:b", "A:b;B:c")][::order])
    assert tunery.import_files(f"{FIND_DB}.gz", PERF_DB, strict=True).pooled_records == 5
    assert ranking() == [("C", 0.8), ("A", 1.0), ("B", 2.0)]
    assert ranking(KEYS[1]) == [("A", 5.0)]
    assert published()[PERF_DB] == f"{perf_key(conv(k=1))}=A:b;B:c\n"


def test_files_that_are_named_one_by_one_are_not_pooled():
    files = [node("a", {"A": 1}), node("b", {"A": 3})]
    assert "import their folder" in cli_here("import", *files).stderr
    assert ranking() == [("A", 3.0)]
    assert "use `tunery import`" in cli_here("merge", "fleet", "--out", FIND_DB, expect=2).stderr


def test_noise_on_amds_database_is_no_disagreement(shared):
    (original,) = (shared / "miopen-2026").glob("*.ufdb.txt")
    records = [text.split("=") for text in original.read_text().splitlines()]
    chance = random.Random(1)

    def noisy(item, speed):
        solver, values = item.split(":")
        time, rest = values.split(",", 1)
        return f"{solver}:{float(time) * speed * chance.lognormvariate(0, 0.04):.6g},{rest}"

    for number, speed in enumerate([1, 1, 3, 1, 1]):
        lines = [f"{key}={';'.join(noisy(item, speed) for item in items.split(';'))}" for key, items in records]
        write(f"fleet/node{number}_{original.name}", lines)
    summary = tunery.import_files("fleet", strict=True)
    assert summary.outliers == [("gfx950100", "node2", None, pytest.approx(3, rel=0.03))]
    assert summary.disagreements == []
    assert len(published()[original.name].splitlines()) == len(records)
