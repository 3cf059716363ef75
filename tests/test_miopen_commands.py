"""Driver lines, logs and keys."""

import bz2
import gzip
import json
import lzma
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunery
from helpers import conv
from tunery.errors import InputError
from tunery.formats.miopen.driver import driver_command, parse_command
from tunery.formats.miopen.keys import conv_perf_key, find_key, parse_find_key, parse_perf_key, perf_key
from tunery.formats.miopen.names import base_in, base_name

LINE = "./bin/MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1 -t 1"
LOGGED = f"MIOpen(HIP): Command [LogCmdConvolution] {LINE}"
LOGGED_FIND = f"MIOpen(HIP): Command [LogCmdFindConvolution] {LINE}"


def read(text, name="input.log", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tunery.read_problems(name, **options)


def calls(workload):
    return {entry.problem: entry.calls for entry in workload}


def problems_of(command):
    """Those of a command with or without the driver's name."""
    arguments = command.rpartition("MIOpenDriver")[2]
    return parse_command(arguments.split())


def keys(command):
    """The find key and the perf key of each pass."""
    return [(find_key(problem), perf_key(problem)) for problem in problems_of(command)]


def test_key_cases(shared):
    cases = json.loads((shared / "miopen/key-cases.json").read_text())["cases"]
    for case in cases:
        expected = [(key["find_db_key"], key["perf_db_key"]) for key in case["keys"]]
        assert keys(case["command"]) == expected, case["id"]


def test_keys_that_real_miopen_was_seen_to_use(shared):
    cases = json.loads((shared / "miopen-observed/observed-keys.json").read_text())["problems"]
    for case in cases:
        if case["driver_key_for_problem"]:
            assert keys(case["problem"]) == [(case["find_db_key"], case["perf_db_key"])]
        logged_problem = problems_of(case["logged_driver_line"])[0]
        assert find_key(logged_problem) == case["driver_key_for_logged_line"]
        problem = parse_find_key(case["find_db_key"]).problem()
        assert find_key(problem) == case["find_db_key"]
        assert perf_key(problem) == case["perf_db_key"]


@pytest.mark.parametrize(
    "name, convolutions, damaged",
    [
        ("training-run.log", 5, []),
        ("pasted-terminal.txt", 3, []),
        ("defaults-and-masks.txt", 6, []),
        ("windows-vae.log", 3, []),
        ("conv3d.txt", 5, []),
        ("transposed.txt", 6, []),
        ("layouts.txt", 3, []),
        ("broken-lines.txt", 2, [2, 3, 4, 5, 6]),
        ("gfx1201_32.HIP.3_5_1.ufdb.txt", 3, []),
        ("damaged.ufdb.txt", 2, [3, 4, 5, 7]),
        ("gfx942130.db.txt", 2, []),
    ],
)
def test_files_as_users_hand_them_over(shared, caplog, name, convolutions, damaged):
    path = shared / "user-inputs" / name
    problems = tunery.read_problems(path).problems
    assert len([problem for problem in problems if problem.op.startswith("conv")]) == convolutions
    reported_places = [message.split(": ")[0] for message in caplog.messages]
    assert reported_places == [f"{path}:{line}" for line in damaged]


def test_calls_are_executions_and_neither_finds_nor_echoes():
    echo = LINE.removeprefix("./bin/")
    lines = [
        LOGGED_FIND,
        LOGGED,  # call 1
        "loss=6.9",
        f"[rank3]: {LOGGED}",  # call 2
        LINE,  # call 3
        echo,
        echo,  # call 4, since the driver repeats a command only once
    ]
    assert calls(read("\n".join(lines))) == {conv(): 4}


def test_a_problem_that_is_only_searched_for_counts_once():
    assert calls(read(LOGGED_FIND)) == {conv(): 1}


def test_an_old_prefix_names_the_pass():
    line = "miopenConvolutionBackwardWeights: " + LINE.replace("-F 1 ", "")
    assert read(line).problems == [conv(direction="weights")]


def test_a_logged_transposed_line_has_its_k_for_one_group():
    line = LINE.replace("-k 4", "-k 2 -g 2 -m trans")
    assert read(LOGGED.replace(LINE, line)).problems == [conv(groups=2, transposed=True)]
    assert read(line).problems == [conv(k=2, groups=2, transposed=True)]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + LINE.encode() + b"\r\n\r\n",
        f"My layers\n\n\t{LINE}\t\n",
        f"caf\xe9\n{LINE}".encode("latin-1"),
        f"{LINE} 2>&1 | tee out.txt",
        f"{LINE}  # the stem",
        f"\x1b[32m{LOGGED}\x1b[0m",
        f'"{LINE}"',
        LINE.replace("MIOpenDriver conv", "miopendriver CONV") + " --in_layout nchw -m CONV",
        LINE.replace("./bin/MIOpenDriver ", ""),
        LINE.replace(" conv", " \\\n conv").replace(" -k", " \\\r\n> -k"),
        LINE.replace("-n 2", "-n 2."),
    ],
)
def test_a_line_as_people_save_it(text, caplog):
    assert read(text).problems == [conv()]
    assert not caplog.messages


@pytest.mark.parametrize("suffix, compress", [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)])
def test_compressed_files(suffix, compress):
    assert read(compress(LINE.encode()), f"a.log{suffix}").problems == [conv()]


def test_a_cut_compressed_log_gives_what_it_holds(caplog):
    text = "".join(f"{LOGGED}\nstep {step * 7919}\n" for step in range(5000))  # numbers that compress badly
    data = gzip.compress(text.encode())
    assert read(data[:-500], "a.log.gz").problems == [conv()]
    assert "cut off" in caplog.messages[-1]


@pytest.mark.parametrize(
    "line, cause",
    [
        (f"{LINE} -E 1", "unknown flag"),
        (f"{LINE} -batchsize 8", "two dashes"),
        (f"{LINE} -F 8", "-F must be 0-7"),
        (f"{LINE} -n 0", "must be 1 to"),
        (f"{LINE} -n 9999999999", "must be 1 to"),
        (f"{LINE} -u 0 -z same", "must be 1 to"),
        (f"{LINE} --in_layout NCDHW", "not a layout of a 2D"),
        (f"{LINE} -m trans -Y 1", "output padding"),
        (LINE.replace(" conv", " convbf16"), "convbfp16"),
        (LOGGED.partition(" -F")[0], "cut off"),
        (LINE.partition("-n ")[2], "start is missing"),
        ("x" * (3 << 20), "longer than 1 MiB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_damaged_line_is_named_and_the_rest_is_read(caplog, line, cause):
    text = f"{LINE}\n{line}\n{LINE} -k 8\n{LINE} -n\n"
    assert read(text).problems == [conv(), conv(k=8)]
    assert caplog.messages[0].startswith("input.log:2: ")
    assert cause in caplog.messages[0]
    assert caplog.messages[1].startswith("input.log:4: ")
    with pytest.raises(InputError, match="strict"):
        read(text, strict=True)


def test_other_operations_are_counted_in_one_message(caplog):
    caplog.set_level("INFO")
    read(f"{LINE}\nMIOpenDriver pool -M 0\nMIOpenDriver pool -M 1\nMIOpenDriver activfp16 -n 1\nMIOpenDriver was built")
    assert caplog.messages == ["Passed over operations that Tunery does not tune: pool (2), activfp16 (1)"]


@pytest.mark.parametrize(
    "text, cause", [("", "no problem"), ("hello", "no problem"), ("hello".encode("utf-16"), "no problem")]
)
def test_no_problem_at_all_is_an_error(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_memory_does_not_grow_with_a_log():
    def peak_bytes(lines):
        Path("big.log").write_text(f"{LOGGED}\nstep 1\n" * lines)
        tracemalloc.start()
        try:
            workload = tunery.read_problems("big.log")
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert calls(workload) == {conv(): lines}
        return peak

    assert peak_bytes(20_000) < peak_bytes(1000) + 100_000


@pytest.mark.parametrize(
    "flags, key",
    [
        ("-m 1 --forw 1 -b 0 -s 1 -r 1", "2x256x1024x14x14x1x1x1x0xNCHWxTrnxFP16x1"),
        ("-M 1 --forw 0 -b 1 -r 1", "2x256x1024x14x14x1x0x0x1xNCHWxBwdxFP16x1"),
        ("-m 1 -b 1 -s 1", "2x256x1024x14x14x1x0x0x1xNCHWxBwdxFP16x1"),
        ("--forw 2 -s 1 --layout nhwc", "2x256x1024x14x14x1x0x0x0xNHWCxInfxFP16x0"),
        ("-D 4 -m 1", "3x256x1024x14x14x4x0x0x0xNCDHWxTrnxFP16x1"),
    ],
)
def test_batch_norm_lines_and_their_keys(flags, key):
    problem = tunery.parse_problem(f"MIOpenDriver bnormfp16 -n 256 -c 1024 -H 14 -W 14 {flags}")
    assert perf_key(problem) == key
    assert parse_perf_key(key).problem() == problem
    assert tunery.parse_problem(driver_command(problem)) == problem


@st.composite
def convolutions(draw):
    rank = draw(st.integers(2, 3))
    groups = draw(st.integers(1, 3))

    def axes(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(rank))

    return tunery.convolution(
        n=draw(st.integers(1, 3)),
        c=groups * draw(st.integers(1, 3)),
        k=groups * draw(st.integers(1, 3)),
        image=axes(5, 9),
        filter=axes(1, 3),
        pad=axes(0, 2),
        stride=axes(1, 3),
        dilation=axes(1, 2),
        groups=groups,
        direction=draw(st.sampled_from(["forward", "data", "weights"])),
        dtype=draw(st.sampled_from(["fp32", "fp16", "bf16"])),
        layout=draw(st.sampled_from([None, "NHWC" if rank == 2 else "NDHWC"])),
    )


@given(convolutions())
def test_keys_and_commands_read_back(problem):
    assert tunery.parse_problem(driver_command(problem)) == problem
    assert tunery.parse_problem(find_key(problem)) == problem
    key = perf_key(problem)
    assert conv_perf_key(parse_perf_key(key)) == key


def test_casts_survive_the_way_back_to_a_command():
    problem = tunery.parse_problem("convfp16 -F 2 --in_cast_type fp8 --out_cast_type bf8")
    assert find_key(problem).endswith("-B_ciBF8_coFP8")
    assert tunery.parse_problem(driver_command(problem)) == problem


@pytest.mark.parametrize(
    "target, units, name",
    [
        ("gfx906", 60, "gfx906_60"),
        ("gfx90a:sramecc+:xnack-", 104, "gfx90a68"),
        ("gfx942", 304, "gfx942130"),
        ("gfx90a:xnack+", 104, "gfx90a_xnack68"),
        ("gfx1030", 36, "gfx1030_36"),
        ("gfx1100", 96, "gfx110060"),
    ],
)
def test_database_names(target, units, name):
    assert base_name(target, units) == name
    base = base_in(f"batchnorm_{name}.HIP.3_4_0_.udb.txt")
    assert base.name == name
    assert base.arch == target.partition(":")[0]
    assert base.compute_units == units
