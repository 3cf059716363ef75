"""Lists and ranges of sizes, and keeping a share of a workload."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunery
import tunery_flows
from commands import cli_here
from helpers import conv, scripted
from tunery.problems.conv import Conv
from tunery.problems.costs import cost_of
from tunery.support.sweeps import DIMENSIONS, parse_sizes


def calls(*inputs, **options):
    return {entry.problem: entry.calls for entry in tunery.read_problems(*inputs, **options)}


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("8", [8]),
        ("1+8+32", [1, 8, 32]),
        ("512..704/64", [512, 576, 640, 704]),
        ("1..10/4", [1, 5, 9]),
        ("2..4", [2, 3, 4]),
        ("8 + 2..8/2", [8, 2, 4, 6]),
    ],
)
def test_sizes(text, sizes):
    assert parse_sizes(text) == sizes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected sizes such as"),
        ("1,8", "expected sizes such as"),
        ("-1", "expected sizes such as"),
        ("1.5", "expected sizes such as"),
        ("0", "must be 1 or more"),
        ("1..8/0", "must be 1 or more"),
        ("8..1", "ends before it begins"),
        ("1..9999999999", "9,999,999,999 points, and the limit is 4,096"),
    ],
)
def test_wrong_sizes(text, cause):
    with pytest.raises(tunery.InputError, match=cause):
        parse_sizes(text)


@given(st.integers(1, 99), st.integers(1, 99), st.integers(1, 9))
def test_a_range_or_a_list_of_python_means_its_numbers(first, count, step):
    sizes = range(first, first + count * step, step)
    for form in (sizes, list(sizes)):
        assert parse_sizes(DIMENSIONS.checked({"n": form})["n"]) == list(sizes)


def test_a_sweep_is_the_sum_of_its_points():
    points = [f"resnet50:batch={batch},image={image}" for batch in (1, 8) for image in (224, 256, 288)]
    swept = calls("resnet50:batch=1+8,image=224..288/32")
    assert swept == calls(*points)
    assert swept == calls("resnet50", dims={"batch": [1, 8], "image": range(224, 289, 32)})
    assert len(swept) == 6 * len(calls("resnet50"))


def test_the_written_image_size_and_length_change_nothing():
    assert calls("resnet50:image=224") == calls("resnet50")
    assert calls("resnet50-batchnorm:image=224") == calls("resnet50-batchnorm")
    assert calls("bert-base:tokens=77") != calls("bert-base")


def test_an_odd_image_is_rounded_up_as_the_network_does():
    sides = {Conv.of(problem).dims[0][2] for problem in calls("resnet50:image=100,mode=inference")}
    assert sides == {100, 25, 13, 7, 4}


def test_types_sweep_too():
    assert calls("demo:dtype=fp16+bf16") == calls("demo:dtype=fp16", "demo:dtype=bf16")


def test_an_inputs_own_option_overrides_a_dimension():
    assert calls("demo:batch=2", dims={"batch": "4+8"}) == calls("demo:batch=2")


def test_the_flag_repeats_and_names_the_workload():
    lines = cli_here("problems", "demo", "--dim", "batch=1", "--dim", "batch=3", "--format", "tunery").stdout
    assert len(lines.splitlines()) == len(calls("demo:batch=1+3"))
    scripted("demo:mode=inference", dims={"batch": 1})
    assert tunery.sql("SELECT DISTINCT workload FROM workloads").to_pylist() == [
        {"workload": "demo:batch=1,mode=inference"}
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["resnet50", "--dim", "bacth=8"], "no input has a dimension called bacth; they have batch, image"),
        (["resnet50:tokens=8"], "'tokens=8' is none of its options"),
        (["resnet50", "--dim", "batch"], "needs NAME=VALUE"),
        (["resnet50", "--dim", "batch=x"], "batch: expected sizes"),
        (["resnet50:batch=1..100,image=1..100"], "10,000 points, and the limit is 4,096"),
        (["resnet50", "--share", "0"], "share"),
        (["resnet50", "--share", "1.5"], "share"),
    ],
)
def test_refusals(arguments, cause):
    assert cause in cli_here("problems", *arguments, expect=2).stderr


def test_a_sweep_of_too_many_layers_is_refused_before_any_is_built():
    Path("many.toml").write_text("linears = [" + "{tokens = 1, inputs = 2, outputs = 3}," * 100 + "]")
    with pytest.raises(tunery.InputError, match="409,600 layers, and the limit is 200,000"):
        calls("many.toml:batch=1..4096")


def test_a_log_takes_no_options():
    Path("log.txt").write_text("conv -n 1 -c 2 -H 4 -W 4 -k 2 -y 1 -x 1 -F 1\n")
    with pytest.raises(tunery.InputError, match="takes no options: batch=8"):
        calls("log.txt:batch=8")


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9, 1])
def test_a_share_keeps_the_fewest_problems_that_reach_it(share):
    weights = {problem: count * cost_of(problem) for problem, count in calls("resnet50", "bert-base").items()}
    kept = [weights[problem] for problem in calls("resnet50", "bert-base", share=share)]
    assert sorted(kept, reverse=True) == sorted(weights.values(), reverse=True)[: len(kept)]
    assert sum(kept) - min(kept) < share * sum(weights.values()) <= sum(kept)


def test_a_share_weighs_calls_and_reaches_the_plan():
    workload = tunery.Workload("model", [(conv(n=1), 1000), (conv(n=8), 1)])
    (work,) = scripted(workload, share=0.9, dry_run=True).work
    assert [job.problem for job in work.jobs] == [conv(n=1)]
    assert len(workload) == 2


def test_a_campaign_sweeps():
    Path("nightly.toml").write_text(
        'inputs = ["resnet50"]\nshare = 0.9\ndims = {batch = [1, 8], image = "224..256/32"}\n'
    )
    options = tunery_flows.read_campaign("nightly.toml").tune_options()
    assert (options.dims, options.share) == ({"batch": "1+8", "image": "224..256/32"}, 0.9)
