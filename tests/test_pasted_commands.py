"""Driver commands in scripts, terminals, Markdown and PowerShell's logs."""

import gzip
import textwrap
from pathlib import Path

import pytest

import tunery
from helpers import conv
from tunery.formats.miopen.keys import find_key

FLAGS = "-n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1"
# Two commands, and the keys of their problems.
A = f"./MIOpenDriver conv {FLAGS}"
B = A.replace("-k 4", "-k 8")
KEY_A = find_key(conv())
KEY_B = find_key(conv(k=8))
TF32_A = f"{KEY_A}_cxTF32"
TF32_B = f"{KEY_B}_cxTF32"
LOGGED = (
    "MIOpen(HIP): Command [LogCmdConvolution] MIOpenDriver.exe conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 "
    "-u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"
)


def short_id(text):
    return text.replace(FLAGS, "").replace("MIOpenDriver", "")[:60]


def keys(text, name="input.txt", strict=True):
    """The find keys that are read from a file with this content."""
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [entry.find_key for entry in tunery.read_problems(name, strict=strict)]


@pytest.mark.parametrize(
    "text",
    [
        f"{A}; {B}",
        f"{A};{B};",
        f"{A} && {B}",
        f"{A}&&{B}",
        f"{A} || {B}",
        f"{A} & {B} &",
        f"{A} | {B}",
        f"{A} 2>&1 | grep -i stats && {B} &> b.log",
        f"{A} &&\n  {B}",
        f"$ {A} ;\\\n> {B}",
        f"cd build && make -j 8 && {A} > a.log; {B} >>b.log 2>&1",
        f"({A}; {B})",
        f"{{ {A}; {B}; }} | tee log",
        f'bash -c "{A}; {B}"',
        f"docker run --rm -e HOME=/tmp image sh -c '{A} && {B}'",
        f"time {A}; out=$({B})",
        f"for i in 1 2; do {A}; {B}; done",
        f"if {A}; then {B}; fi",
        A.replace(" -k", " > out.txt -k") + "\n" + B.replace("-F 1", "-F '1' -m \"conv\""),
        f"{A} -& 0 -# 1 -$ 0; {B}",
        f'SOLVERS="A;B" {A}\nX=1 \\\n  Y=2 \\\n  {B}',
        f"DRIVER=./MIOpenDriver\nK=4\n$DRIVER conv {FLAGS} -k $K\nK=8; ${{DRIVER}} conv {FLAGS} -k ${{K}}",
        f'ARGS="{FLAGS}"\n./MIOpenDriver conv $ARGS\n./MIOpenDriver conv $ARGS -k ${{WIDE:-8}}',
        f"root@node:/work# {A}\n[root@node work]# {B}",
        f"(venv) me@node ~ % {A}\n/work # {B}",
        f"# {A}\n# {B}",
        f"host:/work # {A}\nroot ~ # {B}",
        f'echo "run #1" && {A}\nTest #2: {B}',
        f"2026-01-02T03:04:05Z ##[group]Run {A}\n$TOOL conv {FLAGS} -k 8",
        " ".join(f'"{word}"' for word in A.split()) + "\n" + B.replace(" -", "&nbsp;-"),
        A.replace(" -k", "\n-k").replace(" -p", "\n  -p") + "\n" + B.replace(" -k", " \\\n\n-k"),
        f'ARGS="{FLAGS}"\n./MIOpenDriver conv $ARGS\nARGS+=" -k 8"\n./MIOpenDriver conv $ARGS',
        f'{LOGGED}MIOpen(HIP): Info2 [FindRecord] Looking for key {KEY_B} in file "a.txt"',
        f'PS C:\\rocm> & ".\\MIOpenDriver.exe" conv `\n>> {FLAGS}\nC:\\rocm> ' + B.replace(" -y", " ^\n-y"),
        f"{LOGGED}{LOGGED.replace('-k 4', '-k 8')}",
    ],
    ids=short_id,
)
def test_both_commands_of_a_shell_are_read(text, caplog):
    assert keys(text) == [KEY_A, KEY_B]
    assert caplog.messages == []


@pytest.mark.parametrize(
    "name, text",
    [
        ("run", f"#!/bin/bash\n# {B}\n{A}"),
        ("run.sh", f"  # {B}\n{A}"),
        ("run.sh", f"#{LOGGED.replace('-k 4', '-k 8')}\n{A}"),
        ("run.sh", f"# {B} \\\n{A}"),
        ("run.sh", f'echo "{B}"\n{A}'),
        ("run.txt", f"#{B}\n{A}"),
        ("run.txt", f"## {B}; {B}\n{A}"),
        ("run.txt", f"{A} # was: {B}"),
        ("run.txt", f"{A};# {B}"),
        ("run.txt", f"true # {B}\n{A}"),
        ("run.txt", f"$ # {B}\n$ {A}"),
        ("run.sh", f": <<'END'\n{B}\nEND\n{A}"),
        ("run.sh", f": '\n{B}\n'\n{A}"),
        ("run.ps1", f"<#\n{B}\n#>\n{A}"),
        ("notes.md", f"<!-- For example:\n{B}\nThanks! -->\n{A}"),
        ("notes.md", f"```c++\nint a;\n```\nSee #12: `{A}`\n```bash title=x\n# {B}\n```"),
        ("run.bat", f"REM {B}\n{A}"),
        ("notes.md", f"```bash\n# {B}\n```\n# {A}"),
        ("notes.md", f"<!-- {B} -->\n{A}"),
    ],
)
def test_what_a_shell_would_not_run_is_named_and_not_read(name, text, caplog):
    caplog.set_level("INFO")
    assert keys(text, name) == [KEY_A]
    assert f"commented out or only printed: {name}:" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        f"`{A}` takes twice as long as `{B}`.",
        f"Compare ``{A}``, and (`{B}`)",
        f"- {A}\n* `{B}`",
        f"- {A} (slow on MI300X)\n- {B.replace('conv', '**conv**')} \u2014 1.2 ms",
        f"1. {A}\n2) {B}.",
        f"- [x] `{A}`: fast\n+ {B}, which is slow",
        f"> {A}\n> > {B}",
        "> ```\n> " + A.replace(" -k", " \\\n> -k") + f"\n> ```\n> {B}",
        f"**{A}** and __{B}__",
        f"*{A}*\n_{B}_",
        f"**`{A}`**\n***{B}***",
        f"**MIOpenDriver** conv {FLAGS}\n{A.replace('-k 4', '**-k 8**')}",
        f"{A}\n{A.replace('-k 4', '-k **8**')}",
        f"| layer | command |\n|--|--|\n| a | `{A}` |\n| b | {B} | 1.2 ms |",
        f"## {A}\n### Layer #2: `{B}`",
        f"<code>{A}</code><br>{B}<br>",
        f"Run `MIOpenDriver conv` like so: `conv {FLAGS}`\n- `{A}`\n- conv {FLAGS} -k 8",
        f"{A} --in\\_layout NCHW\n\u201c{B}\u201d",
    ],
    ids=short_id,
)
@pytest.mark.parametrize("name", ["issue.md", "pasted.txt"])
def test_both_commands_of_markdown_are_read(text, name, caplog):
    if text.startswith("#") and name == "pasted.txt":
        name = "issue.markdown"  # elsewhere these lines are comments
    assert keys(text, name) == [KEY_A, KEY_B]
    assert caplog.messages == []


@pytest.mark.parametrize("text", [f"{A}; -k 8", f"{A} | -k 8", f"`{A}` -k 8", f'"{A}" -k 8'])
def test_flags_behind_a_commands_end_are_named(text, caplog):
    assert keys(text, strict=False) == [KEY_A]
    assert caplog.messages[0].startswith("input.txt:1: the command ends before")


@pytest.mark.parametrize(
    "loop",
    [
        "for K in 4 8; do",
        "while read K; do",
        "for ((K=1; K<9; K*=2)); do",
        "if true; then K=2; else K=4; fi;",
        "K=$((K * 2));",
        "K=$(expr $K + 1);",
        "K=`expr $K + 1`;",
        "((K*=2));",
        "let K=K*2;",
    ],
)
def test_a_variable_that_is_not_followed_is_reported(loop, caplog):
    assert keys(f"K=8\n{loop} {A} -k $K\n{A}", strict=False) == [KEY_A]
    assert "input.txt:2: -k needs a whole number" in caplog.text


def test_a_variable_that_changes_in_a_loop_after_its_use_is_named(caplog):
    assert keys(f"K=4\nwhile [ $K -le 64 ]; do\n{A} -k $K\nK=$((K*2))\ndone", "a.sh") == [KEY_A]
    assert caplog.messages[0].startswith("a.sh:4: K changes in a loop")


@pytest.mark.parametrize("text", [f"{B} `cat more.txt`", f'run("{A}"\n    "-k 8 -g 2")'])
def test_a_command_whose_rest_is_elsewhere_is_reported(text):
    with pytest.raises(tunery.InputError, match="strict"):
        keys(f"{A}\n{text}")


def test_a_command_that_only_a_variable_holds_is_named(caplog):
    caplog.set_level("INFO")
    assert keys(f'USED="{A}"\nUNUSED="{B}"\n$USED', "a.sh") == [KEY_A]
    assert caplog.messages[0].endswith(": a.sh ($UNUSED)")


def test_lines_that_ray_has_merged_are_warned_of(caplog):
    keys(f"{LOGGED} [repeated 7x across cluster]")
    assert "RAY_DEDUP_LOGS" in caplog.text


def test_a_utf16_line_in_a_utf8_file_is_named(caplog):
    content = f"{LOGGED}\n".encode() + f"{B}\r\n".encode("utf-16-le")
    assert keys(content, strict=False) == [KEY_A]
    assert "input.txt:2: the line is UTF-16" in caplog.text


@pytest.mark.parametrize(
    "text, expected",
    [
        (f"MIOPEN_TF32_OVERRIDE=1 {A}\n{B}", [TF32_A, KEY_B]),
        (f"MIOPEN_TF32_OVERRIDE=1 {A[2:]}\n{A[2:]}", [TF32_A, KEY_A]),
        (f"MIOPEN_TF32_OVERRIDE=1 {A}; {B}", [TF32_A, KEY_B]),
        (f"env X=1 MIOPEN_TF32_OVERRIDE='on' {A}\nMIOPEN_TF32_OVERRIDE=0 {B}", [TF32_A, KEY_B]),
        (f"MIOPEN_TF32_OVERRIDE=1 \\\n  {A}", [TF32_A]),
        (f"`MIOPEN_TF32_OVERRIDE=1 {A}`", [TF32_A]),
        (f"MIOPEN_TF32_OVERRIDE=1 {A} -M 1\n{B} -M 0", [KEY_A, TF32_B]),
        (f"MIOPEN_TF32_OVERRIDE=1 {A.replace('conv', 'convfp16')}", [KEY_A.replace("FP32", "FP16")]),
        (f"export MIOPEN_TF32_OVERRIDE=1\n{A}\nunset MIOPEN_TF32_OVERRIDE\n{B}", [TF32_A, KEY_B]),
        (f"export MIOPEN_TF32_OVERRIDE=1; {A}; MIOPEN_TF32_OVERRIDE=0 {B}", [TF32_A, KEY_B]),
        (f"MIOPEN_TF32_OVERRIDE=1\n{A}\nexport MIOPEN_TF32_OVERRIDE\n{B}", [KEY_A, TF32_B]),
        (f'$env:MIOPEN_TF32_OVERRIDE = "1"\n{A}', [TF32_A]),
        (f"$ MIOPEN_TF32_OVERRIDE=1 python a.py 2>&1 | tee log\n{LOGGED}", [TF32_A]),
        (f"$ MIOPEN_TF32_OVERRIDE=1 {A} | tee log\n{A[2:]}\n{LOGGED}", [TF32_A]),
        (f"+ MIOPEN_TF32_OVERRIDE=1\n+ {A}\n+ {B}", [TF32_A, KEY_B]),
        (f"set -a\nMIOPEN_TF32_OVERRIDE=1\n{A}", [TF32_A]),
        (f'MIOPEN_TF32_OVERRIDE=1 bash -c "{A}; {B}"', [TF32_A, TF32_B]),
        (f"With MIOPEN_TF32_OVERRIDE=1 it is fine. Without:\n{LOGGED}", [KEY_A]),
        (f"Unlike with `MIOPEN_TF32_OVERRIDE=1`, plain `{A}` is slow", [KEY_A]),
        (f"export MIOPEN_TF32_OVERRIDE=1\nenv -u MIOPEN_TF32_OVERRIDE {A}\n{B}", [KEY_A, TF32_B]),
        (f"(export MIOPEN_TF32_OVERRIDE=1; {A})\n{B}", [TF32_A, KEY_B]),
        (f"$env:MIOPEN_TF32_OVERRIDE=1\n{A}\nRemove-Item Env:MIOPEN_TF32_OVERRIDE\n{B}", [TF32_A, KEY_B]),
        (f'set "MIOPEN_TF32_OVERRIDE=1"\n{A}', [TF32_A]),
        (f"set MIOPEN_TF32_OVERRIDE=1\n{A}", [TF32_A]),
        (f"$ MIOPEN_TF32_OVERRIDE=1 {A}\n{A[2:]}\n{LOGGED}", [TF32_A]),
        (f"$ MIOPEN_TF32_OVERRIDE=1 python a.py\n{LOGGED}\n$ python a.py\n{LOGGED}", [TF32_A, KEY_A]),
    ],
)
def test_the_variable_that_turns_tf32_on_makes_another_problem(text, expected):
    assert keys(text) == expected


def test_other_variables_are_named(caplog):
    caplog.set_level("INFO")
    keys(f"export MIOPEN_FIND_MODE=1 PATH=/bin\nMIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC=1 {A}")
    assert caplog.messages[0].endswith(
        "MIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC (input.txt:2), MIOPEN_FIND_MODE (input.txt:2)"
    )


def test_one_command_is_read_as_a_files_are():
    problem = tunery.parse_problem(f"`MIOPEN_TF32_OVERRIDE=1 {A} | tee log`")
    assert find_key(problem) == TF32_A


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
@pytest.mark.parametrize("name", ["a.log", "a.log.gz"])
def test_a_byte_order_mark_is_honoured(encoding, name):
    data = f"\ufeff{LOGGED}\r\n".encode(encoding)
    if name.endswith(".gz"):
        data = gzip.compress(data)
    assert keys(data, name) == [KEY_A]


def test_databases_graphs_and_captures_may_be_utf16_too():
    graph = next(iter(tunery.problems.describe.problem_lines(tunery.read_problems(conv()), "graph")))
    texts = [f"{KEY_A}=A:1,0,miopenConvolutionFwdAlgoGEMM", graph, f'{{"calls": 2, "miopen": "conv {FLAGS}"}}']
    for text in texts:
        assert keys(text.encode("utf-16")) == [KEY_A], text


@pytest.mark.parametrize("width", range(56, 161, 3))
def test_lines_that_powershell_broke_at_its_windows_edge(width):
    wrapped = "\r\n".join(textwrap.wrap(f"python.exe : {LOGGED} -M 0", width, break_on_hyphens=False))
    text = f"{wrapped}\r\nAt line:1 char:1\r\n+ python a.py 2> a.log\r\n+ ~~~~~~~~~~\r\n{LOGGED}\r\n"
    assert keys(text.encode("utf-16")) == [TF32_A, KEY_A]


def test_an_input_without_a_problem_is_named_beside_others(caplog):
    Path("empty.log").write_text("step 1\n")
    assert len(tunery.read_problems(conv(), "empty.log")) == 1
    assert caplog.messages[0].startswith("empty.log: no problem found")
    with pytest.raises(tunery.InputError, match="strict"):
        tunery.read_problems(conv(), "empty.log", strict=True)


def test_a_file_without_a_problem_is_named_in_a_folder(caplog):
    Path("logs").mkdir()
    Path("logs/rank0.log").write_text(LOGGED)
    Path("logs/rank1.log").write_text("step 1\n")
    assert len(tunery.read_problems("logs", strict=True)) == 1
    assert caplog.messages == ["logs: no problem found in files of no kind that Tunery recognises: logs/rank1.log"]
