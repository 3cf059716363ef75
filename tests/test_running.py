"""`tunery run` and `tunery prove`."""

import json
import random
import sys
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import cli, conv, record, scripted

SCRIPT = """
import sys, torch
assert (torch.ones(2, 8) @ torch.ones(8, 4)).sum() == 64
torch.ones(3, 8) @ torch.ones(8, 4)
print("done")
sys.exit(3)
"""
# Says which run it is, and prints a time that depends on that.
STEP = """
if [ -n "$MIOPEN_SYSTEM_DB_PATH" ]; then echo with >> order; ms=$1; else echo without >> order; ms=$2; fi
printf 'step 999 ms\\nstep %s ms\\rstep %s ms' $ms $ms
"""
METRIC = r"step (\S+) ms"


@pytest.fixture
def release():
    record({conv(): {"Slow": 2.0, "Fast": 1.0}})
    return tunery.publish()


def step(with_ms, without_ms):
    return ["sh", "-c", STEP, "step", str(with_ms), str(without_ms)]


def test_an_unchanged_script_runs_the_winners_under_a_launcher_and_keeps_its_status():
    scripted(tunery.gemm(trans="NN", m=4, n=2, k=8))
    Path("app.py").write_text(SCRIPT)
    before = set(Path().iterdir())
    done = cli("run", "tunery-releases", "--provider", "scripted", "--", "env", sys.executable, "app.py", expect=3)
    assert done.stdout == "done\n"
    assert "Matrix products on scripted: 1 of 1 winners are run" in done.stderr
    assert "1 calls ran winners, and 1 fell back to PyTorch\n  1: the release lacks the problem" in done.stderr
    assert set(Path().iterdir()) == before


def test_a_release_with_nothing_for_the_application_says_so(caplog):
    scripted(conv())
    assert tunery.run("tunery-releases", ["true"]) == 0
    assert "Tunery stands aside" in caplog.text


def test_the_runs_alternate_and_the_warm_up_does_not_count(release):
    proof = tunery.prove(release, step(8, 10), pairs=3, metric=METRIC, check=False)
    assert Path("order").read_text().split() == ["with", "without", "without", "with"] * 2
    assert (proof.without_release, proof.with_release) == ([10] * 3, [8] * 3)
    assert (proof.low, proof.ratio, proof.high) == pytest.approx((1.25,) * 3)
    assert proof.verdict == "faster"


def test_a_loss_is_a_check_that_says_no(release):
    flags = ["prove", release, "--no-check", "--pairs", 2, "--metric", METRIC]
    said = cli_here(*flags, "--", *step(10, 8), expect=1).stdout
    assert said == "With the release it is 0.800x as fast, 95% interval 0.800x to 0.800x: slower\n"
    as_rate = json.loads(cli_here(*flags, "--rate", "--format", "json", "--", *step(10, 8)).stdout)
    assert (as_rate["ratio"], as_rate["verdict"]) == (pytest.approx(1.25), "faster")


def test_without_a_metric_the_wall_time_counts(release):
    proof = tunery.prove(release, ["sleep", "0.05"], pairs=2, check=False)
    assert min(*proof.with_release, *proof.without_release) >= 0.05


def test_the_interval_holds_the_true_ratio_19_times_in_20():
    chance = random.Random(0)
    proofs = []
    for _ in range(400):
        without, under = ([time * chance.lognormvariate(0, 0.1) for _ in range(5)] for time in (1.02, 1))
        proofs.append(tunery.Proof.of(without, under, is_rate=False))
    assert 365 <= sum(proof.low < 1.02 < proof.high for proof in proofs) <= 395
    assert sum(proof.verdict == "inconclusive" for proof in proofs) > 350


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (["sh", "-c", "echo out of memory; exit 4"], {}, "ended with the status 4. Its output ends:\nout of memory"),
        (["echo", "fast"], {"metric": METRIC}, "printed nothing that the metric matches"),
        (step("nan", 1), {"metric": METRIC}, "'nan', which is no number above 0"),
        (["true"], {"metric": "step"}, "needs one group"),
        (["true"], {"metric": "("}, "no regular expression"),
        (["true"], {"is_rate": True}, "a rate needs a metric"),
        (["true"], {"pairs": 1}, "2 pairs or more"),
        (["no-such-program"], {}, "no-such-program"),
        ("python train.py", {}, "a list of words"),
    ],
)
def test_what_cannot_be_timed_is_refused(release, command, options, cause):
    with pytest.raises(tunery.InputError, match=cause):
        tunery.prove(release, command, check=False, **options)


def test_a_release_that_is_loaded_already_cannot_be_proved(release, monkeypatch):
    for name, value in tunery.release_environment(release, check=False).variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tunery.InputError, match="loads the release already"):
        tunery.prove(release, ["true"], check=False)
