"""What MIOpen's log says beyond plain commands: the keys that it looked up, fusions, and old types and layouts."""

import sys
from pathlib import Path

import pytest

import tunery
from helpers import conv, query
from tunery.formats.miopen.keys import find_key, parse_perf_key, perf_key
from tunery.store.problem_texts import problem_from_row

GEOMETRY = "-n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1"
PLAIN = f"conv {GEOMETRY} -m conv -g 1 -F 1 -t 1"
TRANSPOSED = f"conv {GEOMETRY} -u 2 -v 2 -m trans -g 1 -F 1 -t 1"
# The command TRANSPOSED is logged for both of these keys.
PADDED = find_key(conv(transposed=True, stride=2, output_pad=1))
UNPADDED = find_key(conv(transposed=True, stride=2, output_pad=0))
KEY = find_key(conv())


def logged(command, function="LogCmdConvolution"):
    return f"MIOpen(HIP): Command [{function}] ./bin/MIOpenDriver {command}"


def lookup(key, file="gfx90a68.HIP.3_4_0_.ufdb.txt"):
    return f'MIOpen(HIP): Info2 [FindRecordUnsafe] Looking for key {key} in cache for file "/db/{file}"'


def read(*lines):
    Path("a.log").write_text("\n".join(lines))
    return tunery.read_problems("a.log", strict=True)


def calls(*lines):
    return {entry.find_key: entry.calls for entry in read(*lines)}


@pytest.mark.parametrize(
    "command, key",
    [
        (TRANSPOSED, PADDED),
        (TRANSPOSED, UNPADDED),
        (TRANSPOSED.replace("-F 1", "-F 2"), find_key(conv(transposed=True, stride=2, output_pad=1, direction="data"))),
        (PLAIN, f"{KEY}_cxTF32"),
        (f"{PLAIN} -M 0", KEY),
        (PLAIN, f"{KEY}_si_512-64-8-1"),
        (PLAIN, KEY.replace("FP32", "FP8")),
        (PLAIN, find_key(conv(layout="NHWC"))),
        (PLAIN.replace("conv", "convint8", 1), KEY.replace("FP32", "INT8INT8INT32")),
        (PLAIN.replace("conv", "convfp16", 1), KEY.replace("FP32", "FP16") + "_ciFP8_cwFP8"),
    ],
)
@pytest.mark.parametrize("key_first", [True, False])
def test_the_key_that_miopen_looked_up_wins_and_gets_the_calls(command, key, key_first, caplog):
    lines = [f"[rank1]: {lookup(key)}", logged(command), logged(command), logged(command)]
    if not key_first:
        lines.reverse()
    assert calls(*lines) == {key: 3}
    assert caplog.messages == []


def test_one_command_may_stand_for_two_keys():
    five_calls = [logged(TRANSPOSED)] * 5
    assert calls(lookup(PADDED), lookup(UNPADDED), *five_calls) == {PADDED: 3, UNPADDED: 2}


def test_a_command_does_not_take_another_commands_key():
    channels_last = f"{PLAIN} --in_layout NHWC --fil_layout NHWC --out_layout NHWC"
    nhwc = find_key(conv(layout="NHWC"))
    assert calls(logged(PLAIN), logged(channels_last), logged(channels_last), lookup(nhwc)) == {KEY: 1, nhwc: 2}


def test_a_typed_command_keeps_its_layouts():
    nhwc = find_key(conv(layout="NHWC"))
    assert calls(f"$ MIOpenDriver {PLAIN} -I NHWC -f NHWC -O NHWC", "$ python a.py", lookup(KEY)) == {nhwc: 1, KEY: 1}


def test_a_lookup_may_be_broken_over_lines():
    lines = [lookup(PADDED), lookup(KEY, "gfx90a68.HIP.3_4_0_.fusion.ufdb.txt")]
    broken = [line.replace("key ", "key\n").replace(" file ", " file\n") for line in lines]
    assert calls(*broken) == {PADDED: 1}


def test_a_key_without_a_command_is_a_problem_but_a_fusions_is_not():
    fusion = lookup(KEY, "gfx90a68.HIP.3_4_0_.fusion.ufdb.txt")
    assert calls(lookup(PADDED), fusion, lookup(perf_key(conv()), "gfx90a68.db.txt")) == {PADDED: 1}


@pytest.mark.parametrize(
    "command, lacks", [(TRANSPOSED, "output padding"), (PLAIN.replace("conv", "convint8", 1), "result's type")]
)
def test_a_command_that_cannot_determine_its_key_is_warned_of_once(command, lacks, caplog):
    read("step 1", logged(command), logged(command))
    (message,) = caplog.messages
    assert message.startswith("a.log:2: ")
    assert lacks in message


def capture_of(*lines):
    tunery.capture([sys.executable, "-c", "import sys; print(sys.argv[1], file=sys.stderr)", "\n".join(lines)])
    return {entry.find_key: entry.calls for entry in tunery.read_problems("tunery-capture.jsonl", strict=True)}


def test_a_capture_takes_the_key_too(caplog):
    assert capture_of(lookup(PADDED), logged(TRANSPOSED), logged(TRANSPOSED)) == {PADDED: 2}
    assert caplog.messages == []


def test_a_capture_without_the_key_warns(caplog):
    assert capture_of(logged(TRANSPOSED)) == {UNPADDED: 1}
    assert "output padding" in caplog.text


def test_a_capture_knows_that_tf32_is_on_where_the_logger_does_not_say(monkeypatch):
    monkeypatch.setenv("MIOPEN_TF32_OVERRIDE", "1")
    assert capture_of(logged(PLAIN), logged(f"{PLAIN} -k 8 -M 1")) == {f"{KEY}_cxTF32": 1, find_key(conv(k=8)): 1}


@pytest.mark.parametrize(
    "flags, layout",
    [
        ("-c 48 -H 1 -W 1 -k 12 -y 1 -x 1 --fil_layout NHWC", "NHWC-NHWC-NHWC"),
        ("-c 48 -H 1 -W 1 -k 12 -y 1 -x 1 --in_layout NHWC", "NHWC-NHWC-NHWC"),
        ("-c 48 -H 1 -W 1 -k 12 -y 1 -x 1", "NCHW"),
        ("-c 48 -H 3 -W 3 -k 12 -y 3 -x 3 --in_layout NHWC --fil_layout NHWC", "NHWC-NHWC-NHWC"),
        ("-c 1 -H 5 -W 1 -k 1 -y 3 -x 1 --in_layout NHWC --fil_layout NHWC --out_layout NHWC", "NCHW"),
    ],
)
def test_the_layout_of_one_pixel_tensors_follows_from_their_strides(flags, layout):
    problem = tunery.parse_problem(f"conv -n 6 {flags} -F 1")
    assert find_key(problem).endswith(f"-0-{layout}-FP32-F")


def test_a_logged_layout_may_have_its_size_1_axes_anywhere():
    flags = "conv -n 3 -c 1 -H 3 -W 1 -k 4 -y 3 -x 1 -p 1 --in_layout {0} --fil_layout {0} --out_layout NHWC -F 1"
    assert calls(logged(flags.format("NHCW"))) == calls(flags.format("NHWC"))


def test_mixed_layouts_that_versions_file_differently_are_warned_of(caplog):
    read("conv -n 1 -c 1 -H 1 -W 2 -k 1 -y 1 -x 1 --in_layout NHWC -F 1")
    assert "mixed layouts" in caplog.text


BIAS = "pointwise"
NORM = "batchnorm_inference_variance_ext"
RELU = "pointwise"


def test_logged_fusions_are_graphs_that_can_be_tuned():
    channels_last = "--in_layout NHWC --fil_layout NHWC --out_layout NHWC"
    ops_by_command = {
        f"CBAInfer -F 0 {GEOMETRY}": ["conv_fprop", BIAS, NORM, RELU],
        f"CBAInferfp16 -F 1 {GEOMETRY}": ["conv_fprop", NORM, RELU],
        "CBAInfer -J 2 -n 2 -c 4 -D 3 -H 8 -W 8 -m 1 -I 0": [NORM, RELU],
        f"fp16 -J 3 {GEOMETRY} -g 1": ["conv_fprop", NORM],
        f"CBAInferbfp16 -J 4 {GEOMETRY} {channels_last}": ["conv_fprop", BIAS, RELU],
        f"CAInfer -J 5 {GEOMETRY} --in_d 4 --fil_d 1 --spatial_dim 3 -g 2": ["conv_fprop", RELU],
        f" -J 6 {GEOMETRY}": ["conv_fprop", BIAS],
        "bnormfp16 -n 2 -c 4 -H 8 -W 8 -f 7 -x 6 -y 0 -z 0 -m 1 -I 0 --forw 2 -b 0": [NORM, RELU],
    }
    problems = []
    for command, ops in ops_by_command.items():
        (problem,) = read(logged(command, "LogCmdFusion")).problems
        assert [node.op for node in problem.nodes] == ops, command
        problems.append(problem)
    tunery.tune(*problems, providers=["cpu"], use_ray=False)
    assert dict(query("SELECT problem_id, checked FROM best")) == {problem.id: True for problem in problems}


def test_a_logged_fusion_is_taken_for_relu_and_says_so(caplog):
    workload = read(logged(f"CBAInfer -J 4 {GEOMETRY}", "LogCmdFusion"))
    assert workload.problems == [tunery.fused(conv(), "bias", "relu_fwd")]
    assert "taken as ReLU" in caplog.text


@pytest.mark.parametrize("flag", ["-n", "-c", "-D", "-H", "-W"])
def test_a_logged_fusion_of_batch_norm_names_the_flag_that_is_no_number(flag):
    command = logged(f"CBAInfer -J 2 -n 2 -c 4 -D 3 -H 8 -W 8 -m 1 {flag} x", "LogCmdFusion")
    with pytest.raises(tunery.InputError, match=f"{flag} needs a whole number"):
        tunery.parse_problem(command)


def test_a_typed_fusion_has_its_own_activation():
    assert tunery.parse_problem(f"CAInfer -J 5 {GEOMETRY} -m 1") == tunery.fused(conv(), "sigmoid_fwd")


def test_an_old_data_type_has_its_keys():
    key = "8-6-6-3x3-4-4-4-2-0x0-1x1-1x1-0-NCHW-INT8x4INT8x4INT32-F"
    problem = tunery.parse_problem(key)
    assert find_key(problem) == key
    assert parse_perf_key(perf_key(problem)).problem() == problem


def test_what_cannot_be_tuned_is_a_skipped_problem_of_its_own():
    commands = [
        f"convint8x4 {GEOMETRY} -F 1",
        f"conv {GEOMETRY} -F 1 -Z 1 -L 4",
        f"conv {GEOMETRY} -F 1 --in_layout NCHWc --fil_layout NCHWc --out_layout NCHWc",
        f"CAInfer -J 5 {GEOMETRY} -m 6",
        "bnorm -n 2 -c 4 -H 8 -W 8 -m 1 --forw 0 -b 1 -f 3",
    ]
    *problems, _plain = read(*commands, PLAIN).problems
    summary = tunery.tune("a.log", providers=["cpu"], use_ray=False)
    assert summary.remaining == 0
    skipped = query("SELECT problem_id FROM results WHERE status = 'skipped' AND message LIKE '%no reference for%'")
    assert sorted(skipped) == sorted((problem.id,) for problem in problems)
    assert len(skipped) == len(commands)
    for row in tunery.sql("FROM problems").to_pylist():
        assert problem_from_row(row).id == row["problem_id"]
    assert tunery.write_report().exists()


def test_a_problem_that_allows_tf32_is_tuned_and_published_under_its_key():
    read(f"{PLAIN} -M 0")
    release = tunery.tune("a.log", providers=["cpu"], use_ray=False).release
    choices = tunery.open_release(release).select(f"{KEY}_cxTF32")
    assert choices[0].checked
