"""Triton's files and a user's tuning file, and one short way from a capture to an application that obeys."""

import json
import math
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunery
from commands import cli_here
from triton_runs import capture, copy_of_application, private_triton_cache, run_under, tune  # noqa: F401
from tunery.formats.triton.cache import entry_text, winner_in
from tunery.formats.triton.configs import config_of, params_of
from tunery.hooks.triton_tensors import NotCaptured, described_tensors, places
from tunery.hooks.triton_versions import why_unsupported
from tunery.inputs.captures import attachment_lines
from tunery.measure.agreement import Vote
from tunery.providers import CandidateError
from tunery_kernels.triton.expecting import Expected
from tunery_kernels.triton.tuning_file import FILE_OPTION, TEXT_OPTION, extras_by_kernel, text_of_file

VALUES = st.one_of(st.integers(), st.booleans(), st.text(), st.floats(allow_nan=False, allow_infinity=False))


def test_an_unchanged_application_takes_the_winner_and_benchmarks_nothing():
    script = copy_of_application()
    captured = capture("gfx942", "update", script=script)
    script.rename("away.py")  # workers have none of the application's files
    summary = tune(captured, "gfx942", file="SPACES = {'update_kernel': {'BLOCK': [1024]}}")
    winner = config_of(tunery.open_release(summary.release).select(captured.entries[0].problem)[0].params)
    Path("away.py").rename(script)
    printed = run_under(summary.release, "gfx942", "update", script=script)
    assert printed.startswith(f"update runs BLOCK: {winner['BLOCK']}, ")
    assert tunery.verify(summary.release) == []  # the application has written nothing into it


@given(st.dictionaries(st.sampled_from(["BLOCK", "MODE", "kpack"]), VALUES), st.integers(1, 8))
def test_a_config_comes_back_from_its_params_and_from_its_entry(kwargs, warps):
    config = {"num_warps": warps, **kwargs}
    assert config_of(params_of(config)) == config
    assert params_of(winner_in(entry_text("(1,)", config, 0.5).encode(), "entry")) == params_of(config)


@pytest.mark.parametrize("params", ["1", "a=print(1)", "a=1)+(2", "a="])
def test_params_are_never_run(params):
    with pytest.raises(tunery.InputError, match="is not a config of Triton"):
        config_of(params)


def test_an_entry_that_triton_wrote_gives_its_fastest_config(shared):
    text = (shared / "gemm" / "triton" / "mm.autotune.json").read_bytes()
    timings = {json.dumps(config["kwargs"]): times for config, times in json.loads(text)["configs_timings"]}
    assert json.loads(min(timings, key=timings.get)).items() <= winner_in(text, "entry").items()
    with pytest.raises(tunery.InputError, match="Triton could not read entry"):
        winner_in(text[:-9], "entry")


def test_other_versions_of_triton_are_refused():
    assert not why_unsupported("3.6.0+git1234")
    for version in ("3.4.0", "3.50.0", "4.6.0"):
        assert why_unsupported(version) == f"Triton {version} is not supported, only 3.5 to 3.9"


def attached_capture(attachment):
    problem = tunery.matmul(m=2, n=2, k=2).with_attachment(attachment)
    return [tunery.Captured(3, None, problem, consumer="triton").line, *attachment_lines("triton", attachment)]


def test_an_attachment_of_many_lines_comes_back_in_any_order():
    attachment = random.Random(0).randbytes(1_500_000)
    lines = attached_capture(attachment)
    Path("capture.jsonl").write_text("\r\n".join([*lines[::-1], *lines]))
    (entry,) = tunery.read_problems("capture.jsonl", strict=True)
    assert (entry.problem.attachment, entry.calls) == (attachment, 6)
    assert "Tuning it runs that code" in lines[0]
    assert "Tuning it runs that code" in cli_here("problems", "capture.jsonl").stderr


def test_a_capture_that_has_lost_a_part_is_refused():
    Path("capture.jsonl").write_text("\n".join(attached_capture(bytes(1_500_000))[:-1]))
    assert "capture.jsonl:1: the lines that are part of" in cli_here("problems", "capture.jsonl", expect=2).stderr


def test_tensors_that_overlap_share_a_buffer_and_keep_their_alignment():
    packed = torch.zeros(8, 3, 4)
    apart = torch.zeros(100)
    assert places([packed[:, 1], packed[:, 0], apart[1:9], apart[50:]]) == [(1, 16), (1, 0), (2, 4), (3, 8)]


@pytest.mark.parametrize(
    ("tensor", "kind"),
    [
        (torch.arange(10), "kept"),
        (torch.arange(10) > 3, "kept"),
        (torch.ones(4, 4).tril(), "kept"),
        (torch.full((4, 4), -math.inf).triu(1), "kept"),
        (torch.zeros(100, dtype=torch.int64), "zeros"),
        (torch.arange(-100, 100).to(torch.int8), "bits"),
        (torch.linspace(1, 2, 100), "normal"),
        (torch.full((4,), math.nan), "normal"),
    ],
)
def test_only_indices_and_masks_keep_their_values(monkeypatch, tensor, kind):
    monkeypatch.setattr("tunery.hooks.triton_tensors.MAX_VALUE_BYTES", 100)
    (described,), values = described_tensors([("x", tensor)])
    assert described["recipe"]["kind"] == kind
    assert values == ({"x": tensor.numpy().tobytes()} if kind == "kept" else {})
    json.dumps(described, allow_nan=False)


def test_indices_over_the_limit_are_not_made_up(monkeypatch):
    monkeypatch.setattr("tunery.hooks.triton_tensors.MAX_VALUE_BYTES", 100)
    with pytest.raises(NotCaptured, match="of indices and masks, with second"):
        described_tensors([("first", torch.arange(10)), ("second", torch.arange(11))])


def test_an_error_is_measured_against_what_was_written():
    initial = torch.tensor([1e30, 5.0, 5.0, 5.0])
    expected = Expected(torch.tensor([1e30, 1.0, -1.0, -math.inf]), initial)
    assert expected.error(torch.tensor([1e30, 1.0, -1.0, -math.inf])) == 0
    assert expected.error(torch.tensor([1e30, 1.5, -1.0, -math.inf])) == pytest.approx(0.25)
    assert expected.error(torch.tensor([1e30, 1.0, math.nan, -math.inf])) == math.inf
    assert expected.error(torch.tensor([1e30, 1.0, -1.0, 5.0])) == math.inf
    large = torch.tensor([1 << 60])
    assert Expected(large, large * 0).error(large + 1) > Expected(large, large * 0).tolerance(0.1)


@given(st.lists(st.sampled_from(["a", "a", "b", "c", "nan", None]), max_size=12))
def test_a_vote_finds_the_majority_wherever_it_stands(outputs):
    """None fails to run, and `nan` does not agree even with itself."""
    runner = SimpleNamespace(start_compiling=lambda voter: None, adopted=None)

    def agrees(voter):
        return outputs[voter] and outputs[voter] == runner.adopted != "nan"

    def adopt(voter):
        runner.adopted = outputs[voter]
        return agrees(voter)

    runner.adopt, runner.agrees = adopt, agrees
    turnout = len(outputs) - outputs.count(None)
    majority = [one for one in "abc" if outputs.count(one) >= 2 and 2 * outputs.count(one) > turnout]
    if majority:
        Vote(range(len(outputs)), runner).hold()
        assert [runner.adopted] == majority
    else:
        with pytest.raises(CandidateError, match="cannot be checked without a reference"):
            Vote(range(len(outputs)), runner).hold()


def read_tuning_file(data):
    Path("tuning.py").write_bytes(data)
    return extras_by_kernel({FILE_OPTION: "tuning.py", TEXT_OPTION: text_of_file("tuning.py", ["kernel"])})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_tuning_file_reads_as_people_save_it(encoding):
    extras = read_tuning_file("# Größen\r\n\r\nSPACES = {'kernel': {'BLOCK': range(1, 3)}}\r\n".encode(encoding))
    assert list(extras["kernel"].space["BLOCK"]) == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nSPACES = {", "tuning.py:2: '{' was never closed"),
        ("\n\nimport absent", "tuning.py:3: ModuleNotFoundError"),
        ("spaces = {}", "tuning.py: it defines none of REFERENCES, TOLERANCES, SPACES, TRIES"),
        ("\nREFERENCES = print", "tuning.py:2: REFERENCES must be a dict by the kernel's name"),
        ("SPACES = {'kernel': {'BLOCK': 64}}", "SPACES['kernel'] must be a dict of lists"),
        ("SPACES = {'kernel': {'BLOCK': range(10**12)}}", "with up to 100,000 combinations"),
        ("TOLERANCES = {'kernel': float('nan')}", "must be a number of 0 or more"),
        ("TRIES = {'kernel': 0}", "must be a whole number of 1 or more"),
    ],
)
def test_a_bad_tuning_file_is_refused_with_its_line(text, message):
    with pytest.raises(tunery.InputError) as refusal:
        read_tuning_file(text.encode())
    assert message in str(refusal.value)


def test_a_misspelt_kernel_is_named(caplog):
    read_tuning_file(b"REFERENCES = {\n    'kernal': print}")
    assert "tuning.py:2: the input has no kernel 'kernal', only kernel" in caplog.text
