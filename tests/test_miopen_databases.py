"""Importing and merging."""

import bz2
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, query
from tunery.errors import InputError
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.formats.miopen.names import MiopenTarget

KEY = find_key(conv())
PERF_KEY = perf_key(conv())
FOLDER = Path("tunery-releases/current/gfx90a68/miopen")


def item(solver, time, workspace=0):
    return f"{solver}:{time},{workspace},miopenConvolutionFwdAlgoDirect"


def write(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines))
    return name


def fin_job(problem, solver, time, params="", evaluated=True):
    result = {
        "solver_name": solver,
        "algorithm": "miopenConvolutionBwdDataAlgoDirect",
        "evaluated": evaluated,
        "time": time,
        "workspace": 0,
        "params": params,
    }
    return {
        "arch": "gfx90a:xnack-",
        "input": {"num_cu": 104},
        "db_key": find_key(problem),
        "miopen_perf_eval_result": [result],
    }


def test_winners_of_users_find_dbs(shared):
    tunery.import_files(shared / "user-inputs/gfx1201_32.HIP.3_5_1.ufdb.txt")
    tunery.import_files(shared / "user-inputs/damaged.ufdb.txt", device="gfx90a68")
    assert query("SELECT device, solver FROM best ORDER BY ALL") == [
        ("gfx1201_32", "ConvHipImplicitGemmGroupFwdXdlops"),
        ("gfx1201_32", "ConvWinoFuryRxS<2-3>"),
        ("gfx1201_32", "GemmFwd1x1_0_1"),
        ("gfx90a68", "GemmFwd1x1_0_1"),
        ("gfx90a68", "GemmFwd1x1_0_1"),
    ]
    assert tunery.verify(tunery.publish()) == []


def test_a_time_of_zero_or_less_never_wins_and_is_never_published():
    find_db = write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('Z', 0)};{item('B', 2)};{item('N', -1)};{item('A', 1.5)}")
    tunery.import_files(find_db)
    assert query("SELECT solver, source FROM best") == [("A", "imported")]
    tunery.publish()
    assert (FOLDER / "gfx90a68.HIP.fdb.txt").read_text() == f"{KEY}={item('A', 1.5)};{item('B', 2)}\n"


def test_perf_db_rows_attach_to_their_key():
    params = "Xdl<256, 128> Filter1x1+4"
    perf_db = write("gfx90a68.db.txt", f"{PERF_KEY}=A:{params}")
    find_db = write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}")
    tunery.import_files(perf_db, find_db)
    assert query("SELECT solver, params, time_ms FROM best") == [("A", params, 1.0)]
    release = tunery.open_release(tunery.publish())
    assert release.select(conv())[0].params == params
    assert (FOLDER / "gfx90a68.db.txt").read_text() == f"{PERF_KEY}=A:{params}\n"


def test_a_later_file_replaces_a_record_and_the_same_file_adds_nothing():
    system = write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}")
    user = write("gfx90a68.HIP.3_4_0_.ufdb.txt", f"{KEY}={item('B', 5)}")
    assert tunery.import_files(system).results == 1
    assert tunery.import_files(system).results == 0
    assert tunery.import_files(user).results == 1
    assert query("SELECT solver FROM best") == [("B",)]


def test_two_keys_of_one_problem_are_both_kept():
    first = conv(image=(1, 1), filter=1, pad=0, layout="NCHW")
    second = conv(image=(1, 1), filter=1, pad=0, layout="NHWC")
    assert first == second
    assert find_key(first) != find_key(second)
    find_db = write("gfx90a68.HIP.fdb.txt", f"{find_key(first)}={item('A', 1)}", f"{find_key(second)}={item('B', 2)}")
    tunery.import_files(find_db)
    release = tunery.open_release(tunery.publish())
    assert release.select(first)[0].solver == "A"
    assert release.select(second)[0].solver == "B"


def test_a_failed_import_adds_nothing():
    damaged = write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}", "junk")
    with pytest.raises(InputError, match="strict"):
        tunery.import_files(damaged, strict=True)
    assert query("SELECT count(*) FROM results") == [(0,)]


def test_a_file_that_is_named_for_no_device_needs_one():
    find_db = write("mine.fdb.txt", f"{KEY}={item('A', 1)}")
    assert "--device" in cli_here("import", find_db, expect=2).stderr


def test_a_device_must_be_able_to_name_a_folder():
    find_db = write("mine.fdb.txt", f"{KEY}={item('A', 1)}")
    assert "folder's name" in cli_here("import", find_db, "--device", "../x", expect=2).stderr


def text_records(path):
    """The sorted items of each key."""
    records = {}
    for line in path.read_text().splitlines():
        key, _, items = line.partition("=")
        records[key] = sorted(items.split(";"))
    return records


def sqlite_entries(path):
    """Each entry's key fields, solver and parameters, without the ids of its rows."""
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT config.*, solver, params FROM config JOIN perf_db ON config = config.id")
        return {tuple(fields) for _config_id, *fields in rows}


def sqlite_schema(path):
    pragmas = ("table_info(config)", "table_info(perf_db)", "index_info(idx_config)", "index_info(idx_perf_db)")
    with closing(sqlite3.connect(path)) as db:
        return [db.execute(f"PRAGMA {pragma}").fetchall() for pragma in pragmas]


def decompressed(archive, name):
    path = Path(name)
    path.write_bytes(bz2.decompress(archive.read_bytes()))
    return path


def test_amds_sqlite_and_text_perf_dbs_are_written_back(shared):
    tunery.import_files(shared / "miopen/gfx942130.db.bz2")

    their_text = decompressed(shared / "miopen/gfx942130.db.txt.bz2", "amd.db.txt")
    our_text = tunery.publish() / "gfx942130/miopen/gfx942130.db.txt"
    assert text_records(our_text) == text_records(their_text)

    their_sqlite = decompressed(shared / "miopen/gfx942130.db.bz2", "amd.db")
    our_sqlite = tunery.publish(miopen=MiopenTarget("6.1")) / "gfx942130/miopen/gfx942130.db"
    assert sqlite_entries(our_sqlite) == sqlite_entries(their_sqlite)
    assert sqlite_schema(our_sqlite) == sqlite_schema(their_sqlite)


def test_the_legacy_form_is_read_and_written():
    legacy = "miopenConvolutionFwdAlgoGEMM:GemmFwdRest,2.5,64,rocBlas,<unused>"
    tunery.import_files(write("gfx90a68.HIP.fdb.txt", f"{KEY}={legacy};{item('A', 3, 8)};{item('B', 4)}"))
    release = tunery.publish(miopen=MiopenTarget("5.5"))
    assert (FOLDER / "gfx90a68.HIP.fdb.txt").read_text() == (
        f"{KEY}=miopenConvolutionFwdAlgoGEMM:GemmFwdRest,2.5,64,rocBlas,<unused>;"
        "miopenConvolutionFwdAlgoDirect:B,4.0,0,miopenConvolutionFwdAlgoDirect,<unused>\n"
    )
    assert tunery.verify(release) == []


@pytest.mark.parametrize(
    "target, names",
    [
        (MiopenTarget(), "gfx90a68.HIP.fdb.txt gfx90a68.db.txt batchnorm_gfx90a68.db.txt"),
        (MiopenTarget("6.1", user=True), "gfx90a68.HIP.3_1_0_.ufdb.txt gfx90a68_1.1.0.udb"),
        (MiopenTarget("6.2.4", db_name="gfx90a6e"), "gfx90a6e.HIP.fdb.txt gfx90a6e.db.txt"),
        (
            MiopenTarget(user=True, user_version="3_5_1_ab"),
            "gfx90a68.HIP.3_5_1_ab.ufdb.txt gfx90a68.HIP.3_5_1_ab.udb.txt batchnorm_gfx90a68.HIP.3_5_1_ab.udb.txt",
        ),
    ],
)
def test_file_names(target, names):
    write("db/gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}")
    write("db/gfx90a68.HIP.fdb.txt.time", "123")
    write("db/gfx90a68.db.txt", f"{PERF_KEY}=A:1")
    write("db/batchnorm_gfx90a68.db.txt", "2x256x1024x14x14x1x1x1x0xNCHWxTrnxFP16x1=BnFwdTrainingSpatial:Variant1-4")
    tunery.import_files("db")
    assert tunery.verify(tunery.publish(miopen=target)) == []
    assert {path.name for path in FOLDER.iterdir()} == {"engine_overrides.json", *names.split()}


def test_fin_output(shared, caplog):
    tunery.import_files(shared / "miopen/fin")
    assert query("SELECT device, solver, params FROM best ORDER BY solver") == [
        ("gfx906_60", "ConvAsm1x1UV2", "32,1,16,2,1,1,2,4,4,1"),
        ("gfx906_60", "ConvHipImplicitGemmV4R1Fwd", "16,64,8,2,2,2,4,4,4,4,8,2,16,1,4,64"),
    ]
    assert "belong to no known problem" in caplog.text
    (entry,) = tunery.read_problems(shared / "miopen/fin/fin_output_applicability.json")
    assert entry.find_key == "2048-7-7-1x1-1024-14-14-128-0x0-2x2-1x1-0-NCHW-FP32-B"


def test_fins_environment_is_dropped_and_its_jobs_make_one_record():
    problem = conv(direction="data")
    jobs = [fin_job(problem, "A", 2, "1,2"), fin_job(problem, "B", "1.5"), fin_job(problem, "C", 1, evaluated=False)]
    tunery.import_files(write("out.json", json.dumps([{"process_env": ["TOKEN=hunter2"]}, *jobs])))
    assert query("SELECT solver FROM latest ORDER BY rank") == [("B",), ("A",)]
    for view in ("runs", "builds", "results"):
        assert "hunter2" not in str(query(f"FROM {view}"))
    assert tunery.verify(tunery.publish()) == []
    assert (FOLDER / "gfx90a68.db.txt").read_text() == f"{perf_key(problem)}=A:1,2\n"


def test_obsolete_perf_dbs_are_refused(shared):
    with pytest.raises(InputError, match="before 2020"):
        tunery.import_files(shared / "miopen/gfx900_64.head1000.cd.pdb.txt.bz2")


@pytest.mark.parametrize(
    "policy, expected",
    [
        ("fastest", [("A", 1), ("B", 2), ("C", 3), ("D", 7)]),
        ("first", [("A", 1), ("C", 3), ("B", 4), ("D", 7)]),
        ("last", [("B", 2), ("C", 3), ("D", 7), ("A", 9)]),
        ("replace", [("B", 2), ("D", 7), ("A", 9)]),
    ],
)
def test_merging_find_dbs(policy, expected):
    first = write("a.fdb.txt", f"{KEY}={item('A', 1)};{item('B', 4)};{item('C', 3)}")
    second = write("b.fdb.txt", f"{KEY}={item('A', 9)};{item('B', 2)};{item('C', 0)};{item('D', 7)}")
    options = [] if policy == "fastest" else ["--policy", policy]  # fastest is the default
    cli_here("merge", first, second, "--out", "merged.txt", *options)
    items = ";".join(item(solver, time) for solver, time in expected)
    assert Path("merged.txt").read_text() == f"{KEY}={items}\n"


@pytest.mark.parametrize(
    "policy, expected",
    [("fastest", "A:1;C:4;B:3"), ("first", "A:1;C:4;B:3"), ("last", "A:2;C:4;B:3"), ("replace", "A:2;B:3")],
)
def test_merging_perf_dbs_through_sqlite(policy, expected):
    first = write("a.db.txt", f"{PERF_KEY}=A:1;C:4")
    second = write("b.db.txt", f"{PERF_KEY}=A:2;B:3")
    summary = tunery.merge([first, second], "merged.db", policy=policy)
    assert summary.conflicts == 1
    tunery.merge(["merged.db"], "merged.txt")
    assert Path("merged.txt").read_text() == f"{PERF_KEY}={expected}\n"


@pytest.mark.parametrize("path_type", [str, Path])
def test_merge_takes_a_lone_path_as_one_file(path_type):
    find_db = write("a.fdb.txt", f"{KEY}={item('B', 2)};{item('A', 1)}")
    tunery.merge(path_type(find_db), "merged.txt")
    assert Path("merged.txt").read_text() == f"{KEY}={item('A', 1)};{item('B', 2)}\n"


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.db.txt", f"{PERF_KEY}=A:1", "not both"),
        ("gfx942130.HIP.fdb.txt", f"{KEY}={item('A', 1)}", "different devices"),
        ("notes.txt", "hello", "notes.txt: neither a find-db nor a perf-db"),
        ("commands.txt", "MIOpenDriver conv -n 1", "commands.txt: neither a find-db nor a perf-db"),
        ("fin.json", '[{"arch": "gfx90a"}]', "fin.json: neither a find-db nor a perf-db"),
    ],
)
def test_merge_refuses_a_file_that_does_not_fit(name, content, cause):
    files = [write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}"), write(name, content)]
    with pytest.raises(InputError, match=cause):
        tunery.merge(files, "out")
    assert not Path("out").exists()


def test_merge_does_not_overwrite_a_file_with_damaged_lines():
    sound = write("a.fdb.txt", f"{KEY}={item('A', 1)}")
    damaged = write("b.fdb.txt", f"{KEY}={item('A', 1)}", "x")
    with pytest.raises(InputError, match="would lose"):
        tunery.merge([sound, damaged], damaged)
    assert Path(damaged).read_text().endswith("x")


def test_merge_needs_a_file():
    with pytest.raises(InputError, match="at least one file"):
        tunery.merge([], "out")


def test_merge_lists_its_policies_if_it_is_given_another():
    find_db = write("a.fdb.txt", f"{KEY}={item('A', 1)}")
    with pytest.raises(InputError, match="fastest, first, last, replace"):
        tunery.merge(find_db, "out", policy="best")
