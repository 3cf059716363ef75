import pytest

import tunery
from tunery.errors import InputError
from tunery.inputs.reading import read_workloads
from tunery.problems.conv import Conv


@pytest.mark.parametrize(
    "name, layers, giga_multiplies, mega_weights",
    [("resnet50", 53, 4.09, 23.45), ("mobilenetv2", 52, 0.30, 2.19), ("unet3d", 18, None, 19.07)],
)
def test_sets_add_up_to_their_architectures(name, layers, giga_multiplies, mega_weights):
    convs = [(Conv.of(e.problem), e) for e in tunery.read_problems(f"{name}:batch=1,mode=inference")]
    assert sum(entry.calls for _, entry in convs) == layers
    if giga_multiplies:  # the papers' figures; the U-Net's depends on its patch
        assert sum(entry.calls * conv.flops for conv, entry in convs) / 2e9 == pytest.approx(giga_multiplies, rel=0.01)
    weights = sum(entry.calls * entry.problem.tensors[2].size for _, entry in convs)
    assert weights / 1e6 == pytest.approx(mega_weights, rel=0.01)


def test_variants():
    (workload,) = read_workloads("ResNet50:layout=NHWC,dtype=fp16", batch=7)
    assert workload.name == "resnet50:batch=7,dtype=fp16,layout=nhwc"
    assert len(workload) == 3 * 23 - 1
    assert all("-7-" in entry.find_key and "NHWC-FP16" in entry.find_key for entry in workload)


@pytest.mark.parametrize(
    "spec, cause", [("resnet5", "did you mean resnet50"), ("demo:bach=3", "batch=N"), ("demo:batch=0", "1 or more")]
)
def test_mistakes(spec, cause):
    with pytest.raises(InputError, match=cause):
        tunery.read_problems(spec)
