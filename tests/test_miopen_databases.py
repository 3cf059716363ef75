"""Importing and merging."""

import bz2
import json
import sqlite3
from pathlib import Path

import pytest

import tunery
from helpers import cli, conv, query
from tunery.errors import InputError
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.formats.miopen.names import MiopenTarget

KEY, PERF_KEY = find_key(conv()), perf_key(conv())
FOLDER = Path("tunery-releases/current/gfx90a68/miopen")


def item(solver, time, workspace=0):
    return f"{solver}:{time},{workspace},miopenConvolutionFwdAlgoDirect"


def write(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines))
    return name


def fin_job(problem, solver, time, params="", **more):
    result = {"solver_name": solver, "algorithm": "miopenConvolutionBwdDataAlgoDirect", "evaluated": True}
    results = [result | {"time": time, "workspace": 0, "params": params} | more]
    return {
        "arch": "gfx90a:xnack-",
        "input": {"num_cu": 104},
        "db_key": find_key(problem),
        "miopen_perf_eval_result": results,
    }


def test_winners_of_users_find_dbs(shared):
    tunery.import_files(shared / "user-inputs/gfx1201_32.HIP.3_5_1.ufdb.txt")
    tunery.import_files(shared / "user-inputs/damaged.ufdb.txt", device="gfx90a68")
    assert query("SELECT device, solver FROM best ORDER BY ALL") == [
        ("gfx1201_32", "ConvHipImplicitGemmGroupFwdXdlops"),
        ("gfx1201_32", "ConvWinoFuryRxS<2-3>"),
        ("gfx1201_32", "GemmFwd1x1_0_1"),
        *[("gfx90a68", "GemmFwd1x1_0_1")] * 2,
    ]
    assert tunery.verify(tunery.publish()) == []


def test_a_time_of_zero_or_less_never_wins_and_is_never_published():
    tunery.import_files(
        write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('Z', 0)};{item('B', 2)};{item('N', -1)};{item('A', 1.5)}")
    )
    assert query("SELECT solver, source FROM best") == [("A", "imported")]
    tunery.publish()
    assert (FOLDER / "gfx90a68.HIP.fdb.txt").read_text() == f"{KEY}={item('A', 1.5)};{item('B', 2)}\n"


def test_perf_db_rows_attach_to_their_key():
    params = "Xdl<256, 128> Filter1x1+4"
    tunery.import_files(
        write("gfx90a68.db.txt", f"{PERF_KEY}=A:{params}"), write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}")
    )
    assert query("SELECT solver, params, time_ms FROM best") == [("A", params, 1.0)]
    assert tunery.open_release(tunery.publish()).select(conv())[0].params == params
    assert (FOLDER / "gfx90a68.db.txt").read_text() == f"{PERF_KEY}=A:{params}\n"


def test_a_later_file_replaces_a_record_and_the_same_file_adds_nothing():
    system = write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}")
    user = write("gfx90a68.HIP.3_4_0_.ufdb.txt", f"{KEY}={item('B', 5)}")
    assert [tunery.import_files(file).results for file in (system, system, user)] == [1, 0, 1]
    assert query("SELECT solver FROM best") == [("B",)]


def test_two_keys_of_one_problem_are_both_kept():
    first, second = (conv(image=(1, 1), filter=1, pad=0, layout=layout) for layout in ("NCHW", "NHWC"))
    assert first == second
    assert find_key(first) != find_key(second)
    tunery.import_files(
        write("gfx90a68.HIP.fdb.txt", f"{find_key(first)}={item('A', 1)}", f"{find_key(second)}={item('B', 2)}")
    )
    release = tunery.open_release(tunery.publish())
    assert [release.select(problem)[0].solver for problem in (first, second)] == ["A", "B"]


def test_a_failed_import_adds_nothing():
    good = write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}", "junk")
    with pytest.raises(InputError, match="strict"):
        tunery.import_files(good, strict=True)
    assert query("SELECT count(*) FROM results") == [(0,)]
    assert "--device" in cli("import", write("mine.fdb.txt", f"{KEY}={item('A', 1)}"), expect=2).stderr
    assert "folder's name" in cli("import", good, "--device", "../x", expect=2).stderr


def test_amds_sqlite_and_text_perf_dbs_are_written_back(shared):
    tunery.import_files(shared / "miopen/gfx942130.db.bz2")
    theirs = bz2.decompress((shared / "miopen/gfx942130.db.txt.bz2").read_bytes()).decode()

    def records(text):
        return {line.split("=")[0]: sorted(line.split("=")[1].split(";")) for line in text.splitlines()}

    assert records((tunery.publish() / "gfx942130/miopen/gfx942130.db.txt").read_text()) == records(theirs)
    Path("amd.db").write_bytes(bz2.decompress((shared / "miopen/gfx942130.db.bz2").read_bytes()))
    ours = tunery.publish(miopen=MiopenTarget("6.1")) / "gfx942130/miopen/gfx942130.db"

    def contents(path):
        db = sqlite3.connect(path)
        rows = {
            row[1:25] + row[26:27] + row[28:]
            for row in db.execute("SELECT * FROM config JOIN perf_db ON config = config.id")
        }
        pragmas = ("table_info(config)", "table_info(perf_db)", "index_info(idx_config)", "index_info(idx_perf_db)")
        return rows, [db.execute(f"PRAGMA {pragma}").fetchall() for pragma in pragmas]

    assert contents(ours) == contents("amd.db")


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
    cli("merge", first, second, "--out", "merged.txt", *(["--policy", policy] if policy != "fastest" else []))
    assert Path("merged.txt").read_text() == f"{KEY}={';'.join(item(*entry) for entry in expected)}\n"


def test_merging_perf_dbs_through_sqlite():
    assert (
        tunery.merge([write("a.db.txt", f"{PERF_KEY}=A:1"), write("b.db.txt", f"{PERF_KEY}=A:2;B:3")], "m.db").conflicts
        == 1
    )
    tunery.merge(["m.db"], "m.txt")
    assert Path("m.txt").read_text() == f"{PERF_KEY}=A:1;B:3\n"


def test_merge_refuses_what_would_lose_or_mix():
    find, damaged = (
        write("gfx90a68.HIP.fdb.txt", f"{KEY}={item('A', 1)}"),
        write("d.fdb.txt", f"{KEY}={item('A', 1)}", "x"),
    )
    for files, out, cause in [
        ([find, write("a.db.txt", f"{PERF_KEY}=A:1")], "out", "not both"),
        ([find, write("gfx942130.HIP.fdb.txt", f"{KEY}={item('A', 1)}")], "out", "different devices"),
        ([find, damaged], damaged, "would lose"),
    ]:
        with pytest.raises(InputError, match=cause):
            tunery.merge(files, out)
    assert not Path("out").exists()
    assert Path(damaged).read_text().endswith("x")
