"""The data sets that ship with Tunery."""

import pytest

import tunery
from tunery.errors import InputError
from tunery.inputs.datasets import read_dataset
from tunery.inputs.reading import read_workloads
from tunery.problems.conv import Conv


@pytest.mark.parametrize(
    "name, layers, giga_multiplies, mega_weights",
    [("resnet50", 53, 4.09, 23.45), ("mobilenetv2", 52, 0.30, 2.19), ("unet3d", 18, None, 19.07)],
)
def test_sets_add_up_to_their_architectures(name, layers, giga_multiplies, mega_weights):
    entries = list(tunery.read_problems(f"{name}:batch=1,mode=inference"))
    assert sum(entry.calls for entry in entries) == layers
    if giga_multiplies:  # the papers' figures; the U-Net's depends on its patch
        flops = sum(entry.calls * Conv.of(entry.problem).flops for entry in entries)
        assert flops / 2e9 == pytest.approx(giga_multiplies, rel=0.01)
    weights = sum(entry.calls * entry.problem.tensors[2].size for entry in entries)
    assert weights / 1e6 == pytest.approx(mega_weights, rel=0.01)


def linear_weights(name, rows):
    """The weights of the linear layers that see this many rows."""
    total = 0
    for entry in tunery.read_problems(name):
        first = entry.problem.nodes[0]
        operands = entry.problem.operands(first)
        if first.op == "matmul" and operands["a"].dims[1] == rows:
            total += entry.calls * operands["b"].size
    return total


def test_the_transformers_have_their_papers_weights():
    assert linear_weights("bert-base", rows=8 * 512) == 12 * 12 * 768**2
    assert linear_weights("decoder-7b", rows=1) == pytest.approx(6.74e9, rel=0.001)


def test_a_set_may_be_made_of_others():
    assert len(tunery.read_problems("transformer")) == 18


def test_resnets_other_sets_cover_each_of_its_layers():
    entries = tunery.read_problems("resnet50-fused", "resnet50-batchnorm")
    assert sum(entry.calls for entry in entries) == 3 * 53


def test_variants():
    (workload,) = read_workloads("ResNet50:layout=NHWC,dtype=fp16", batch=7)
    assert workload.name == "resnet50:batch=7,dtype=fp16,layout=nhwc"
    assert len(workload) == 3 * 23 - 1
    convs = [Conv.of(entry.problem) for entry in workload]
    assert {conv.n for conv in convs} == {7}
    assert {conv.layouts for conv in convs} == {("NHWC",) * 3}
    assert {conv.dtypes for conv in convs} == {("fp16",) * 3}


def test_a_batch_size_in_the_spec_overrides_the_callers():
    name, _ = read_dataset("demo:batch=3", batch=7)
    assert name == "demo:batch=3"


def test_a_batch_size_that_is_no_whole_number_is_refused():
    with pytest.raises(InputError, match="batch size must be a whole number"):
        read_dataset("demo", batch="8")


@pytest.mark.parametrize(
    "spec, cause", [("resnet5", "did you mean resnet50"), ("demo:bach=3", "batch=N"), ("demo:batch=0", "1 or more")]
)
def test_mistakes(spec, cause):
    with pytest.raises(InputError, match=cause):
        tunery.read_problems(spec)
