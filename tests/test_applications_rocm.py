"""`env` and `capture` with real MIOpen on the null device. No kernel executes, and every time is synthetic."""

import json
import re
import shlex
from pathlib import Path

import pytest

import tunery
from helpers import TUNERY
from null_device import MI210, NullDevice
from tunery.formats.miopen.keys import find_key

pytestmark = pytest.mark.rocm

TUNED, UNTUNED = (f"conv -n {n} -c 64 -H 28 -W 28 -k 64 -y 1 -x 1 -F 1" for n in (16, 2))
NORM = "bnorm -n 2 -c 8 -H 4 -W 4 -m 1 --forw 2 -b 0"
# MIOpen's own search never picks this solver here.
WINNER = "ConvDirectNaiveConvFwd"
MI250 = NullDevice("gfx90a", 110, "gfx90a6e")
both_kinds = pytest.mark.parametrize("user", [False, True], ids=["system", "user"])


def driver(command, calls=1):
    return f"MIOpenDriver {command} -V 0 -i {calls}"


def publish(user):
    key = find_key(tunery.parse_problem(TUNED))
    Path("gfx90a68.HIP.fdb.txt").write_text(f"{key}={WINNER}:0.125,0,miopenConvolutionFwdAlgoDirect")
    tunery.import_files("gfx90a68.HIP.fdb.txt")
    return tunery.publish(out="my releases", miopen=tunery.MiopenTarget("6.4", user=user))


def chosen(log):
    return re.findall(r"Chosen Algorithm: (\w+)", log)


@both_kinds
def test_the_printed_variables_make_miopen_load_the_release(user):
    release = publish(user)
    # This also leaves a record in the user's own find-db, which would hide the release's.
    assert chosen(MI210.run("sh", "-c", driver(TUNED), MIOPEN_LOG_LEVEL="5").stderr) not in ([], [WINNER])
    script = f"""eval "$({shlex.join(TUNERY)} env 'my releases')"; {driver(TUNED)}; {driver(UNTUNED)}"""
    log = MI210.run("sh", "-ec", script, MIOPEN_LOG_LEVEL="5", MIOPEN_FIND_MODE="NORMAL").stderr
    assert chosen(log)[0] == WINNER
    assert "MIOPEN_FIND_MODE=NORMAL is replaced" in log
    assert "this GPU" not in log
    assert tunery.verify(release) == []
    log = MI250.run("sh", "-ec", script, MIOPEN_LOG_LEVEL="5").stderr
    assert chosen(log)[0] != WINNER
    assert "this GPU is gfx90a6e (gfx90a with 110 CUs)" in log


def test_ranks_of_the_driver_are_captured_and_tuned():
    ranks = [driver(TUNED, 3000)] * 3 + [driver(f"{TUNED} -S 0", 500), driver(NORM, 7)]
    ranks += [f"{driver(UNTUNED, 3000)} 2> rank.log", f"{driver(UNTUNED, 1000)} 2>&1"]
    # One kernel cache for each rank, as they would otherwise wait for each other's locks.
    script = "".join(f"MIOPEN_CUSTOM_CACHE_DIR=cache/{i} {rank} &\n" for i, rank in enumerate(ranks)) + "wait"
    done = MI210.tunery("capture", "--", "sh", "-c", script)
    assert "Command [" not in done.stdout + done.stderr
    assert done.stdout.count("PRNG seed") >= 6
    calls = {entry.problem.id: entry.calls for entry in tunery.read_problems("tunery-capture.jsonl", strict=True)}
    assert calls == {tunery.parse_problem(c).id: n for c, n in ((TUNED, 9500), (UNTUNED, 4000), (NORM, 7))}

    MI210.tune("tunery-capture.jsonl", "--provider", "miopen", "--no-verify", "--allow-unverified")
    done = MI210.tunery("capture", "--release", "tunery-releases", "--", "sh", "-c", driver(TUNED, 4))
    assert "hit 1 (4 calls), miss 0" in done.stderr
    assert re.findall("Warning: .*", done.stderr) == [
        "Warning: the release holds results that are unchecked or synthetic"
    ]


@both_kinds
def test_hits_and_misses_agree_with_what_miopen_says(user):
    release = publish(user)

    def lookups(device, prefix=""):
        script = f"{prefix} {driver(TUNED, 5)}; {driver(UNTUNED, 2)}"
        log = device.tunery("capture", "--release", release, "--", "sh", "-c", script, MIOPEN_LOG_LEVEL="5").stderr
        records = map(json.loads, Path("tunery-capture.jsonl").read_text().splitlines())
        return [(record["calls"], record["lookup"]) for record in records], log.count("Find-db regenerating")

    assert lookups(MI210) == ([(5, "hit"), (2, "miss")], 1)
    # The mode that PyTorch asks for under cudnn.benchmark.
    assert lookups(MI210, "MIOPEN_FIND_MODE=NORMAL") == ([(5, "ignored"), (2, "miss")], 2)
    assert lookups(MI250) == ([(5, "ignored"), (2, "miss")], 2)


def test_a_miss_that_the_log_misstates_is_taken_from_the_user_database():
    padded = "conv -n 2 -c 8 -H 7 -W 7 -k 8 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -Y 1 -X 1 -m trans -F 1"
    MI210.tunery("capture", "--release", publish(False), "--no-check", "--", *driver(padded).split())
    keys = [entry.find_key for entry in tunery.read_problems("tunery-capture.jsonl", strict=True)]
    assert len(keys) == 2
    assert keys[1] == find_key(tunery.parse_problem(padded))


def test_a_rank_that_discards_its_log_is_reported():
    done = MI210.tunery("capture", "--", "sh", "-c", f"{driver(TUNED, 200_000)} 2> /dev/null")
    assert "1 processes with MIOpen sent stderr to /dev/null" in done.stderr
