"""What Tunery did not retune comes out of it as it went in, or is named."""

import string
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from commands import cli_here
from helpers import conv, manifest, query, record
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.formats.miopen.names import MiopenTarget, rocm_of

FIND_DB, PERF_DB = "gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt"
FOLDER = Path("tunery-releases/current/mi210/miopen")
RETUNED = conv(n=99)
CK_PARAMS = "Xdl_V3<64, 32, Default, BlkGemmPipelineScheduler: Intrawave, BlkGemmPipelineVersion: v3>"
NORM_KEY = "2x256x1024x14x14x1x1x1x0xNCHWxTrnxFP16x1"
PASSES = {"F": "Fwd", "B": "BwdData", "W": "BwdWeights"}


def entries(path):
    """Each key's items, as a set."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return {key: set(items.split(";")) for key, _, items in (line.partition("=") for line in lines)}


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


names = st.text(string.ascii_letters + string.digits + "<>-_", min_size=1, max_size=8)
printable = [char for char in map(chr, range(32, 127)) if char != ";"]
parameters = st.one_of(st.just(CK_PARAMS), st.text(printable, max_size=20).map(str.rstrip))
times = st.builds(format, st.floats(1e-7, 1e7), st.sampled_from(["", ".6g", ".9f", "e", ".3E"]))
# Beside today's, those of MIOpen 2 and some that no MIOpen has yet.
types = st.sampled_from(["FP32", "BF16", "INT8INT8INT32", "INT8x4INT8x4INT32", "FP4", "FP6_E2M3"])
layouts = st.sampled_from(["NCHW", "NHWC", "NCHWc"])


@st.composite
def find_dbs(draw):
    lines = []
    for batch in range(1, 1 + draw(st.integers(1, 6))):
        letter, layout = draw(st.sampled_from("FBW")), draw(layouts)
        layout = layout if layout == "NCHW" else "-".join([layout] * 3)
        suffix = draw(st.sampled_from(["", "_g2", "_cxTF32", "_g2_si_512-64-8-1", "_future"]))
        key = f"4-8-8-3x3-4-8-8-{batch}-1x1-1x1-1x1-0-{layout}-{draw(types)}-{letter}{suffix}"
        items, is_legacy = [], draw(st.booleans())
        algorithms = ["GEMM", "Direct", "Winograd", "ImplicitGEMM"]
        for solver, kind in zip(draw(st.lists(names, min_size=1, max_size=4, unique=True)), algorithms, strict=False):
            algorithm = f"miopenConvolution{PASSES[letter]}Algo{kind}"
            cost = f"{draw(times)},{draw(st.integers(0, 2**40))}"
            items.append(
                f"{algorithm}:{solver},{cost},rocBlas,<unused>" if is_legacy else f"{solver}:{cost},{algorithm}"
            )
        lines.append(f"{key}={';'.join(items)}")
    return lines


@st.composite
def perf_dbs(draw):
    lines = []
    for batch in range(1, 1 + draw(st.integers(1, 6))):
        convolution = f"2x4x8x8x1x3x3x1x4x{batch}x1x1x0x1x1x0x1x1x0x0x1x{draw(layouts)}x{draw(types)}xF"
        norm = f"2x{batch}x8x4x4x1x1x1x0xNCHWxTrnxFP16x1"
        key = draw(st.sampled_from([convolution, f"{convolution}xTF32", norm, f"{norm}x3"]))
        params = draw(st.dictionaries(names, parameters, min_size=1, max_size=4))
        lines.append(f"{key}={';'.join(f'{solver}:{values}' for solver, values in params.items())}")
    return lines


@settings(max_examples=15)
@given(find_dbs(), perf_dbs())
def test_every_entry_comes_out_byte_for_byte(find_lines, perf_lines):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        files = write(root / "in" / FIND_DB, find_lines), write(root / "in" / PERF_DB, perf_lines)
        for file in files:
            tunery.merge([file, file], root / "merged" / file.name)
        tunery.import_files(*files, store=root / "imported")
        imported = tunery.publish(store=root / "imported", out=root / "a")
        record({RETUNED: {"A(1)": 1.0}}, store=root / "tuned")
        based = tunery.publish(store=root / "tuned", out=root / "b", bases=[root / "in"])

        for folder in (root / "merged", imported / "gfx90a68/miopen", based / "mi210/miopen"):
            found = entries(folder / FIND_DB)
            found.pop(find_key(RETUNED), None)
            assert found == entries(files[0])
            assert set((folder / PERF_DB).read_text().splitlines()) - {f"{perf_key(RETUNED)}=A:1"} == set(perf_lines)
        assert tunery.verify(imported) == []
        assert tunery.verify(based) == []


def test_amds_databases_of_2026_lose_nothing(shared, caplog):
    find_db, perf_db = sorted((shared / "miopen-2026").glob("gfx950100*"), reverse=True)
    tunery.import_files(find_db, perf_db, strict=True)
    imported = tunery.publish(miopen=MiopenTarget("10.0")) / "gfx950100/miopen"
    record({RETUNED: {"A": 1.0}}, store="tuned")
    target = MiopenTarget("10.0", db_name="gfx950100")
    based = tunery.publish(store="tuned", out="b", bases=[find_db, perf_db], miopen=target) / "mi210/miopen"
    tunery.merge([find_db], "gfx950100.HIP.fdb.txt", strict=True)
    tunery.merge([perf_db], "gfx950100.db.txt", strict=True)

    assert sum(map(len, entries(perf_db).values())) == 1279
    for folder in (imported, based, Path()):
        found = entries(folder / "gfx950100.HIP.fdb.txt")
        found.pop(find_key(RETUNED), None)
        assert found == entries(find_db)
        assert (folder / "gfx950100.db.txt").read_text().splitlines() == sorted(perf_db.read_text().splitlines())
    assert caplog.messages == []


def test_a_winners_parameters_may_hold_colons():
    record({conv(): {"A": 2.0, f"Ck({CK_PARAMS})": 1.0}})
    assert tunery.verify(tunery.publish()) == []
    assert (FOLDER / PERF_DB).read_text() == f"{perf_key(conv())}=Ck:{CK_PARAMS}\n"


def test_retuning_one_solver_leaves_the_rest_of_its_record():
    write(f"base/{PERF_DB}", [f"{perf_key(conv())}=Z: {CK_PARAMS} ;no colon;A:old;B:;A:shadowed"])
    record({conv(): {"A(new)": 1.0}})
    assert tunery.verify(tunery.publish(bases=["base"])) == []
    assert (FOLDER / PERF_DB).read_text() == f"{perf_key(conv())}=Z: {CK_PARAMS} ;no colon;B:;A:new\n"


@pytest.mark.parametrize("name", [FIND_DB, PERF_DB])
def test_the_lines_of_a_base_that_miopen_would_not_load_are_named(name, caplog):
    key = find_key(conv()) if name == FIND_DB else perf_key(conv())
    write(f"base/{name}", [f"{key}=A:1", f"{key}=A:2", "cut off"])
    record({RETUNED: {"A": 1.0}})
    tunery.publish(bases=["base"])
    assert [message.split(": ")[0] for message in caplog.messages] == [f"base/{name}:2", f"base/{name}:3"]
    assert entries(FOLDER / name)[key] == {"A:1"}


def test_an_unknown_key_and_a_repeated_solver_are_named(caplog):
    tunery.import_files(
        write(PERF_DB, [f"{perf_key(conv())}=A:1;A:2", f"{perf_key(conv()).replace('FP32', 'FP4')}=A:3"])
    )
    assert "db.txt:1: A is repeated" in caplog.messages[0]
    assert "db.txt:2: the key" in caplog.messages[1]


def test_an_entrys_spelling_is_no_message_of_its_row():
    tunery.import_files(write(FIND_DB, [f"{find_key(conv())}=A:1.50,0,miopenConvolutionFwdAlgoDirect"]))
    assert query("SELECT time_ms, message FROM results") == [(1.5, None)]


def test_naming_a_rocm_converts_legacy_entries_and_keeps_their_numbers():
    tunery.import_files(write(FIND_DB, [f"{find_key(conv())}=miopenConvolutionFwdAlgoGEMM:G,0.040,8,rocBlas,<unused>"]))
    folder = tunery.publish(miopen=MiopenTarget("6.4")) / "gfx90a68/miopen"
    assert entries(folder / FIND_DB) == {find_key(conv()): {"G:0.040,8,miopenConvolutionFwdAlgoGEMM"}}


def test_files_beside_a_base_are_carried_or_named(caplog):
    carried = ["gfx90a68.kdb", "gfx90a.kdb", "gfx908.tn.model", "lgbm_rank.bin", "gfx90a68.HIP.fusion.fdb.txt"]
    left_out = ["gfx942130.db.txt", "gfx942130.kdb", "notes.md"]
    for name in carried + left_out:
        write(f"base/{name}", [name])
    record({RETUNED: {"A": 1.0}})
    assert tunery.verify(tunery.publish(bases=["base"])) == []
    assert [(FOLDER / name).read_text() for name in carried] == [f"{name}\n" for name in carried]
    assert manifest()["folders"][0]["databases"]["base_files_left_out"] == left_out
    assert caplog.messages[0].endswith(", ".join(left_out))


def test_all_that_workers_sent_is_carried_in_its_folders():
    record({RETUNED: {"A": 1.0}}, files={"models/next.onnx": b"\0", "gfx90a.kdb": b"SQLite format 3\0"})
    assert tunery.verify(tunery.publish()) == []
    assert (FOLDER / "models/next.onnx").read_bytes() == b"\0"
    assert (FOLDER / "gfx90a.kdb").exists()


def test_importing_a_folder_names_what_is_no_database(caplog):
    write(f"db/{PERF_DB}", [f"{perf_key(conv())}=A:1"])
    others = ["db/gfx90a68.HIP.fusion.fdb.txt", "db/gfx90a68.ukdb", "db/notes.md"]
    for name in others:
        write(name, ["text"])
    assert tunery.import_files("db").results == 1
    assert [message.split(": ")[0] for message in caplog.messages] == others


def test_both_system_perf_dbs_hold_convolutions_and_batch_norms():
    """A process reads one of the two for both, whichever it needs first."""
    lines = [f"{NORM_KEY}=Bn:1", f"{perf_key(conv())}=A:1"]
    tunery.import_files(write(PERF_DB, lines[1:]), write(f"batchnorm_{PERF_DB}", lines[:1]))
    folder = tunery.publish() / "gfx90a68/miopen"
    assert (folder / PERF_DB).read_text().splitlines() == lines
    assert (folder / f"batchnorm_{PERF_DB}").read_text().splitlines() == lines

    folder = tunery.publish(miopen=MiopenTarget(user=True, user_version="3_6_0_ab")) / "gfx90a68/miopen"
    assert (folder / "batchnorm_gfx90a68.HIP.3_6_0_ab.udb.txt").read_text().splitlines() == lines[:1]


@pytest.mark.parametrize(
    "miopen, rocm",
    [((3, 4, 0), "6.4"), ((3, 5, 1), "7.1"), ((3, 5, 2), "7.14"), ((3, 6, 0), "10.0"), ((3, 6, 2), "10.2")],
)
def test_the_rocm_of_each_miopen(miopen, rocm):
    assert rocm_of(miopen) == rocm
    assert MiopenTarget(rocm, user=True).find_db("gfx950100") == "gfx950100.HIP.{}_{}_{}_.ufdb.txt".format(*miopen)


@pytest.mark.parametrize("rocm", ["4.5", "10", "10.x", "100.0"])
def test_what_is_no_rocm_version(rocm):
    with pytest.raises(tunery.InputError, match="ROCm version"):
        MiopenTarget(rocm)


def test_user_databases_take_their_build_tag_from_the_import_or_say_that_they_lack_one():
    tagged = "gfx950100.HIP.3_6_0_8d1ae90e.ufdb.txt"
    cli_here("import", write(tagged, [f"{find_key(conv())}=A:1,0,miopenConvolutionFwdAlgoDirect"]))
    folder = Path("tunery-releases/current/gfx950100/miopen")
    assert "build tag" not in cli_here("publish", "--rocm", "10.0", "--user-db").stderr
    assert (folder / tagged).exists()
    assert "3_5_2_.ufdb.txt has no build tag" in cli_here("publish", "--rocm", "7.14", "--user-db").stderr


def test_imports_under_miopens_own_name_for_a_radeon_serve_the_measured_device():
    record({RETUNED: {"A": 1.0}}, facts={"db_name": "gfx110060"})
    tunery.import_files(write("gfx110060.HIP.fdb.txt", [f"{find_key(conv())}=A:1,0,miopenConvolutionFwdAlgoDirect"]))
    tunery.publish()
    assert entries(FOLDER / "gfx110060.HIP.fdb.txt").keys() == {find_key(conv()), find_key(RETUNED)}


def test_a_file_that_an_older_version_imported_is_read_again(monkeypatch):
    write(PERF_DB, [f"{perf_key(conv())}=Ck:{CK_PARAMS}"])
    with monkeypatch.context() as older:
        older.setattr("tunery.store.runs.__version__", "0.2.0")
        tunery.import_files(PERF_DB)
    assert [tunery.import_files(PERF_DB).results for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("other", [f"{FIND_DB}.bak", f"old/{FIND_DB}", "gfx90a68.OpenCL.fdb.txt", FIND_DB])
def test_no_file_of_a_folder_replaces_the_record_that_miopen_would_read(other):
    item = "{}:1.0,0,miopenConvolutionFwdAlgoDirect".format
    write(f"db/{other}", [f"{find_key(conv())}={item('Unread')}"])
    write(
        "db/gfx90a68.HIP.3_4_0_.ufdb.txt" if other == FIND_DB else f"db/{FIND_DB}", [f"{find_key(conv())}={item('A')}"]
    )
    tunery.import_files("db", store="imported")
    record({RETUNED: {"A": 1.0}})
    for folder in (tunery.publish(store="imported", out="a") / "gfx90a68", tunery.publish(bases=["db"]) / "mi210"):
        assert entries(folder / "miopen" / FIND_DB)[find_key(conv())] == {item("A")}


def test_an_unknown_key_is_damage_only_where_it_is_lost():
    write(PERF_DB, [f"{perf_key(conv())}=A:1", f"{perf_key(conv()).replace('FP32', 'FP4')}=A:3"])
    assert tunery.merge([PERF_DB], PERF_DB, strict=True).records == 2
    tunery.import_files(PERF_DB, strict=True)
    assert tunery.verify(tunery.publish(miopen=MiopenTarget("6.1"))) == []
    with pytest.raises(tunery.InputError, match="strict"):
        tunery.read_problems(PERF_DB, strict=True)
