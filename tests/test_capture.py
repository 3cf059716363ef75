"""Capturing a stand-in application. test_applications_rocm.py does it with real MIOpen."""

import json
import os
import shlex
import signal
import subprocess
import sys
import termios
import tracemalloc
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
import stand_in_application
from hypothesis import given
from hypothesis import strategies as st
from stand_in_application import line

import tunery
from helpers import TUNERY, cli, conv, query, record, scripted
from tunery.capturing.session import capture
from tunery.consumers import LineWatcher
from tunery.consumers.hipdnn.graphs import graph_text
from tunery.consumers.miopen.log_filter import LogFilter
from tunery.formats.miopen.keys import find_key

OUT = Path("tunery-capture.jsonl")
MATMUL = tunery.matmul(m=8, n=8, k=8)


def application(*statements):
    return [sys.executable, "-S", stand_in_application.__file__, *statements]


def shell(*statements):
    return shlex.join(application(*statements))


def calls(path=OUT):
    return {entry.problem: entry.executions for entry in tunery.read_problems(path, strict=True)}


def test_ranks_that_write_at_once_are_counted_exactly_and_their_own_output_is_untouched():
    rank = "for _ in range(500): os.write(2, b'\\r\\xff50%'); call(10); call(n=3)"
    found = "call(n=5, function='LogCmdFindConvolution'); call(7, command='pool -M 0')"
    script = f"for i in 1 2 3 4; do {shell(rank)} & done; {shell(found)}; wait; cat; exit 3"
    done = subprocess.run([*TUNERY, "capture", "--", "sh", "-c", script], capture_output=True, input=b"in\0put")
    assert done.returncode == 3
    assert done.stdout == b"in\0put"
    assert done.stderr.partition(b"Captured 22000 calls of 3 problems")[0] == b"\r\xff50%" * 2000
    assert calls() == {conv(): 20000, conv(n=3): 2000, conv(n=5): 0}
    assert list(Path().iterdir()) == [OUT]
    assert len(OUT.read_text().splitlines()) == 4
    assert b"pool" in done.stderr
    scripted(OUT)
    assert query("SELECT DISTINCT workload, calls FROM workloads ORDER BY calls") == [
        ("tunery-capture", count) for count in (1, 2000, 20000)
    ]


@given(st.lists(st.integers(0, 750), max_size=12), st.booleans())
def test_it_does_not_matter_where_reads_fall(cuts, keep):
    others = ["MIOpen(HIP): Warning [x] stays\n", "50% M", "", "a line\n[2/9] ", "end M"]
    data = line().join(others).encode()
    filter = LogFilter(keep=keep)
    edges = [0, *sorted(cuts), len(data)]
    passed = [filter.feed(data[start:end], more=False) for start, end in pairwise(edges)]
    assert b"".join([*passed, filter.flush(final=True)]) == (data if keep else "".join(others).encode())
    assert list(filter.commands.values()) == [4]


@given(st.lists(st.integers(0, 40), max_size=12))
def test_a_watcher_sees_whole_lines_wherever_reads_fall(cuts):
    data = b"first\ngraphId=a-1 executionCount=1\n\nend"
    seen = []
    watcher = LineWatcher(seen.append)
    edges = [0, *sorted(cuts), len(data)]
    passed = [watcher.feed(data[start:end], more=False) for start, end in pairwise(edges)]
    assert b"".join(passed) == data
    assert b"\n".join(seen).split(b"\n")[:2] == [b"first", b"graphId=a-1 executionCount=1"]


def test_labels_go_with_their_lines_and_a_prompt_does_not_wait():
    filter, labels = LogFilter(), ["[default0]:", "[1,3]<stderr>:", "[3] ", " 3: ", "\x1b[36m(Worker pid=7)\x1b[0m "]
    assert filter.feed("".join(label + line() for label in labels).encode() + b"go? ", more=False) == b"go? "
    assert filter.feed(b"5 M", more=False) + filter.flush(final=False) == b"5 M"
    assert LogFilter(thread_ids=True).feed(f"node-1 4821 {line()}".encode(), more=False) == b""
    assert filter.commands.total() == 5


def test_memory_does_not_grow_with_calls_or_with_an_endless_line():
    filter, chunk = LogFilter(), line().encode() * 400
    tracemalloc.start()
    passed = sum(len(filter.feed(data, more=True)) for data in [chunk] * 100 + [b"x" * 60_000] * 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert filter.commands.total() == 40_000
    assert passed + len(filter.flush(final=True)) == 6e6


def test_ranks_whose_stderr_is_redirected(monkeypatch):
    monkeypatch.setenv("CAPTURE", str(os.getpid()))
    Path("appended.log").write_text(line(n=9))
    script = [
        f"""{shell("call(3); wait_until_opened('rank.log'); call(4)")} 2> rank.log""",
        f"""{shell("wait_until_opened('appended.log'); call(2, n=3)")} 2>> appended.log""",
        f"{shell('call(5, n=4)')} 2>&1 | cat",
        "sed 's/^/[default0]:/' rank.log >&2",  # as torchrun --tee does
    ]
    done = capture(["sh", "-c", "\n".join(script)])
    assert calls() == {conv(): 7, conv(n=3): 2, conv(n=4): 5}
    assert len(done.workload) == 3
    assert Path("rank.log").read_text() == line() * 7


def test_graphs_are_counted_once_also_where_miopen_runs_them(monkeypatch, caplog):
    Path("matmul.json").write_text(graph_text(MATMUL))
    Path("conv.json").write_text(graph_text(conv()))
    Path("cut.json").write_text(graph_text(conv())[:99])
    capture(application("for name in ('matmul', 'matmul', 'conv', 'cut'): finalize(f'{name}.json')", "call(6)"))
    assert calls() == {MATMUL: 2, conv(): 6}
    assert caplog.text.count("hipDNN's graph_") == 1

    monkeypatch.setenv("HIPDNN_LOG_LEVEL", "info")
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", "mine")
    logging = "for i in range(9): print(f'[info] planId=1 graphId={name} executionCount={i + 1}', file=sys.stderr)"
    capture(application("name = finalize('matmul.json')", logging))
    assert calls() == {MATMUL: 9}
    assert len(list(Path("mine").iterdir())) == 1


COUNTING = """import signal
seen = []
for number in (signal.SIGINT, signal.SIGTERM): signal.signal(number, lambda number, _: seen.append(number))
signal.signal(signal.SIGUSR1, lambda *_: (call(len(seen), n=3), sys.exit(7)))
call(2); print('ready', flush=True)
while not seen: time.sleep(0.01)
print('signalled', flush=True); time.sleep(600)"""


def started(*statements, **options):
    command = [*TUNERY, "capture", "--", *application(*statements)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options)
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_reaches_the_application_once(send, number):
    with started(COUNTING) as process:
        send(process.pid, number)
        assert process.stdout.readline() == "signalled\n"
        process.send_signal(signal.SIGUSR1)  # passed on after any second copy of the first
    assert process.returncode == 7
    assert calls() == {conv(): 2, conv(n=3): 1}


def test_dying_of_a_signal_is_passed_on_and_loses_nothing():
    with started("call(2); print('ready', 'unread' * 10**6, sep='\\n')") as process:
        process.terminate()
        assert process.wait() == -signal.SIGTERM
        assert calls() == {conv(): 2}
    cli("capture", *application("call(3); os.kill(os.getpid(), 9)"), expect=-signal.SIGKILL)
    assert calls() == {conv(): 3}


def test_the_file_is_saved_while_the_application_runs(monkeypatch):
    monkeypatch.setattr("tunery.capturing.session._SAVE_S", 0)
    assert capture(application("call(2)", f"wait_for('{OUT}')", "call()")).status == 0
    assert calls() == {conv(): 3}


def test_a_closed_reader_and_a_process_left_running_fare_as_without_capture():
    with started("import signal; signal.signal(13, signal.SIG_DFL); call()", "while True: print('ready')") as process:
        process.stdout.close()
    assert process.returncode == -signal.SIGPIPE
    assert calls() == {conv(): 1}
    with started("if os.fork(): print('ready'); sys.exit()", "wait_for('go'); print('late')") as process:
        assert process.wait() == 0
        Path("go").touch()
        assert process.stdout.read() == "late\n"


def test_a_terminal_stays_a_terminal():
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 111))
    statement = "for fd in (1, 2, 1): call(); os.write(fd, f'{fd} {os.get_terminal_size(fd).columns}\\n'.encode())"
    subprocess.run([*TUNERY, "capture", *application(statement)], stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            shown += data
    assert shown.startswith(b"1 111\r\n2 111\r\n1 111\r\nCaptured 3 calls")


def test_bad_usage_runs_nothing_and_loses_nothing(monkeypatch, capfd):
    monkeypatch.setenv("MIOPEN_ENABLE_LOGGING_CMD", "1")
    capture(application("call()"))
    assert capfd.readouterr().err == line(), "the user asked for these lines too"
    assert "nowhere: cannot be run" in cli("capture", "--", "nowhere", expect=2).stderr
    assert "is not written" in cli("capture", "--", "true").stderr
    Path("train.py").write_text("precious")
    for options, cause in (({"out": "train.py"}, "not a capture"), ({"release": "."}, "not a release")):
        with pytest.raises(tunery.InputError, match=cause):
            capture(["touch", "ran"], **options)
    assert calls() == {conv(): 1}
    assert set(Path().iterdir()) == {Path("train.py"), OUT}


def test_hits_and_misses_under_a_release():
    other = tunery.matmul(m=16, n=8, k=8)
    record({conv(): {"A": 2.0, "B": 1.0}, conv(n=3): {"A": 1.0}})
    record({MATMUL: {"ONE/ONE": 2.0, "TWO/TWO": 1.0}}, provider="hipdnn")
    tunery.publish()
    for name, problem in (("tuned", MATMUL), ("other", other)):
        Path(name).write_text(graph_text(problem))
    searched = "Path(os.environ['MIOPEN_USER_DB_PATH'], 'gfx90a68.HIP.3_4_0_.ufdb.txt')"
    statements = ["call(9); call(5, n=3); call(3, n=4); finalize('tuned'); finalize('other')"]
    statements += [f"{searched}.write_text('{find_key(conv(n=3))}=A:1,0,x')"]
    statements += ["print(*sorted(os.listdir(os.environ['MIOPEN_SYSTEM_DB_PATH'])))"]
    done = cli("capture", "--release", "tunery-releases", "--no-check", "--", *application(*statements))
    assert "gfx90a68.HIP.fdb.txt" in done.stdout
    assert "MIOpen under the release: hit 1 (9 calls), miss 1 (3 calls), ignored 1 (5 calls)" in done.stderr
    assert "hipDNN under the release: hit 1 (1 calls), miss 1 (1 calls)" in done.stderr
    missed = [text for text in OUT.read_text().splitlines() if json.loads(text)["lookup"] == "miss"]
    Path("missed").write_text("\n".join(missed))
    assert calls("missed") == {conv(n=4): 3, other: 1}


def test_a_damaged_line_of_a_capture_is_named_and_the_rest_is_read(caplog):
    command = stand_in_application.SHAPE.format(2)
    records = [{"calls": count, "miopen": command} for count in (4, -1, "3", 1.5, True, 10**30, 5.0)]
    records += [{"calls": 1}, [], {"calls": 1, "miopen": ""}, {"calls": 1, "graph": {}}, {"miopen": command}]
    OUT.write_text("\ufeff" + "\r\n".join([*map(json.dumps, records), "", '{"calls": 2, "mio']))
    assert [entry.calls for entry in tunery.read_problems(OUT)] == [9]
    assert [int(message.split(":")[1]) for message in caplog.messages] == [2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 14]
