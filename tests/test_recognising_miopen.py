"""Telling MIOpen's logs and commands from other files and texts."""

import gzip
import random
from pathlib import Path

import pytest

from tunery.formats.miopen.logs import read_log
from tunery.formats.miopen.recognising import holds_commands, looks_like_command, looks_like_log
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

FLAGS = "-n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -F 1"
KEY = "4-8-8-3x3-4-8-8-2-1x1-1x1-1x1-0-NCHW-FP32-F"
LOGGED = f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv {FLAGS}"

LOGS = [
    LOGGED,
    f"[rank3] 12:00:01 \x1b[32m{LOGGED}\x1b[0m",
    f"miopenConvolutionForward: ./bin/MIOpenDriver conv {FLAGS}",
    "rank 0: Command [LogCmdFusion] ./bin/MIOpenDriver fp16-J 4 -n 2 -c 4",
    f'[0] MIOpen(HIP): Info2 [FindRecord] Looking for key {KEY} in file "a.txt"',
    f'[0] MIOpen(HIP): Info2 [FindRecord] Looking for key\n{KEY} in file "a.txt"',
    "MIOpenDriver conv",
    "MIOpenDriver pool -n 1",
    "MIOpenDriver convolution n 1",
    "./MIOpenDriver \\\n  gemm -m 8",
    "./MIOpenDriver\nconv -n 1",
    '"MIOpenDriver.exe" "conv" "-n" "1"',
    "DRIVER=./MIOpenDriver\n$DRIVER pool -n 1",
    "OP=conv\n$OP -n 1",
    "conv -n 1",
    "convfp61 -n 1",
    "convolution -n 1 -c 3",
    "me@node:~$ bnormfp16 --batchsize 8",
    "Try `CBAInfer -J 4`.",
    "$TOOL conv -n 1",
    "c 4 -H 8 -W 8 -k 4",
]
OTHER_FILES = {
    "empty.txt": "",
    "notes.md": "The conv layer feeds a pool and a gemm.\n`conv -> relu`\n# conv - the slow part\nconv is slow",
    "about.txt": "MIOpenDriver is a program that comes with MIOpen.",
    "layers.csv": "name,op,n,c\nconv1,conv,-1,3\npool1,pool,1,64",
    "config.json": '{\n  "conv": {"n": 1},\n  "args": "--lr 0.1 -n 4",\n  "backend": "miopen"\n}',
    "model.py": "import torch\nconv = torch.nn.Conv2d(3, 8, 3)\nconv -= 1\nconverged - 1\n",
    "run.sh": "#!/bin/bash\nexport MIOPEN_FIND_MODE=1\nconvert -resize 50% a.png b.png\npython train.py -n 4 -c 3",
    "rocblas.log": "./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB T -m 64 -n 64 -k 8 --alpha 1",
}


def written(name, content):
    path = Path(name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Source(path, name)


def reader_finds_something(file):
    diagnostics = Diagnostics()
    problems = list(read_log(file, diagnostics))
    return bool(problems or diagnostics.damaged_lines or diagnostics.other_operations)


@pytest.mark.parametrize("text", LOGS)
def test_what_the_reader_takes_is_recognised(text):
    file = written("input.txt", text)
    assert reader_finds_something(file)
    assert looks_like_log(file.head())
    assert holds_commands(file)


@pytest.mark.parametrize("name", OTHER_FILES)
def test_other_text_is_not_recognised(name):
    file = written(name, OTHER_FILES[name])
    assert not looks_like_log(file.head())
    assert not holds_commands(file)


@pytest.mark.parametrize("content", [random.Random(0).randbytes(100_000), bytes(2 << 20)], ids=["random", "zeros"])
def test_binary_files_are_not_recognised_and_not_reported(content, caplog):
    file = written("weights.bin", content)
    assert not looks_like_log(file.head())
    assert not holds_commands(file)
    assert caplog.messages == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_late_command_is_found_by_searching_the_file(encoding):
    text = "step 1 loss 2.5\n" * 5000 + LOGGED
    file = written("train.log.gz", gzip.compress(text.encode(encoding)))
    assert not looks_like_log(file.head())
    assert holds_commands(file)


def test_a_log_of_miopen_without_commands_is_still_a_log():
    file = written("train.log", "MIOpen(HIP): Info [get_device_name] Raw device name: gfx1151")
    assert looks_like_log(file.head())
    assert not holds_commands(file)


def test_a_command_that_is_commented_out_counts():
    assert holds_commands(written("run.sh", f"# ./MIOpenDriver conv {FLAGS}"))


@pytest.mark.parametrize(
    "text", [LOGGED, f"conv {FLAGS}", "conv", "convfp16 n 1", "MIOpenDriver", "MIOpenDriver pool", "`conv -n`"]
)
def test_a_typed_command_is_recognised_even_if_faulty(text):
    assert looks_like_command(text)


@pytest.mark.parametrize(
    "text", ["", KEY, "resnet50", "convnext", "conv.txt", "MIOpenDriver.log", "hipblaslt-bench -m 8 -n 8 -k 8"]
)
def test_other_typed_text_is_no_command(text):
    assert not looks_like_command(text)


def real_files(shared, *patterns):
    paths = []
    for pattern in patterns:
        paths += sorted(shared.glob(pattern))
    return [Source(path, path.name) for path in paths]


def test_real_logs_and_lists_of_commands_are_recognised(shared):
    for file in real_files(shared, "miopen/commands/*", "*/*.log", "miopen-2026/flux*", "user-inputs/pasted*"):
        assert looks_like_log(file.head()), file.name


def test_real_files_of_other_libraries_are_not_recognised(shared):
    for file in real_files(shared, "gemm/*/*", "hipdnn/graphs/*", "miopen/solvers.csv"):
        assert not looks_like_log(file.head()), file.name
        assert not holds_commands(file), file.name
