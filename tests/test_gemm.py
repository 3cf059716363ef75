"""Matrix products in the terms of BLAS: their problems, and the check of their outputs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from helpers import check_candidates
from operations import gemms, node
from tunery.measure.problem_data import draw_inputs, reference_outputs, why_uncheckable
from tunery.problems.describe import describe
from tunery.problems.gemm.call import TRANSPOSES, gemm_call
from tunery.problems.gemm.problems import gemm_of, problem_of, stated_gemm
from tunery.providers import Kernel, Setup
from tunery.runtime import numpy_type
from tunery.store.problem_texts import stored_problem, stored_text
from tunery_kernels.cpu.provider import CpuProvider


@st.composite
def calls(draw):
    """Sizes of 1 are frequent, since tensors then say the least."""
    m, n, k, batch = (draw(st.integers(1, 3)) for _ in range(4))
    choices = {
        "trans": TRANSPOSES,
        **dict.fromkeys(("lda", "ldb", "ldc", "ldd"), (None, 3, 5)),
        **dict.fromkeys(("stride_a", "stride_b", "stride_c"), (None, 0, 40)),
        "stride_d": (None, 40),
        "c_type": (None, "fp16"),
        "d_type": (None, "bf16"),
        "compute_type": (None, "tf32"),
        "alpha": (1, 0.3),
        "beta": (0, 1, -2),
        "bias_type": (None, "fp32"),
        "activation": (None, "relu"),
        **dict.fromkeys(("scale_a", "scale_b"), (None, "scalar", "row")),
        "max_workspace": (None, 0, 1024),
    }
    chosen = {name: draw(st.sampled_from(values)) for name, values in choices.items()}
    return gemm_call(m=m, n=n, k=k, batch=batch, **chosen)


def by_the_book(call, storages):
    """D[batch, row, column], from flat storage by name and with BLAS's column-major indices."""
    batch, row, column, term = np.ogrid[: call.batch, : call.m, : call.n, : call.k]
    in_a = row + term * call.lda if call.trans[0] == "N" else term + row * call.lda
    in_b = term + column * call.ldb if call.trans[1] == "N" else column + term * call.ldb
    products = storages["a"][batch * call.stride_a + in_a] * storages["b"][batch * call.stride_b + in_b]
    d = call.alpha * products.sum(axis=3, keepdims=True)
    for name, kind, index in (("scale_a", call.scale_a, row), ("scale_b", call.scale_b, column)):
        if kind != "none":
            d = d * storages[name][index if kind == "row" else 0]
    if call.bias_type != "none":
        d = d + storages["bias"][row]
    if call.beta:
        d = d + call.beta * storages["c"][batch * call.stride_c + row + column * call.ldc]
    return np.maximum(d[..., 0], 0) if call.activation == "relu" else d[..., 0]


@settings(max_examples=300)
@given(calls())
def test_a_call_comes_back_from_its_stored_problem_and_means_what_blas_says(call):
    problem = stored_problem(stored_text(problem_of(call)), None)
    recognised = stated_gemm(problem)
    assert recognised.call == call

    storages = draw_inputs(problem)
    by_name = {name: storages[tensor.uid].astype(float) for name, tensor in recognised.inputs.items()}
    (expected,) = reference_outputs(problem, storages).values()
    np.testing.assert_allclose(expected.transpose(0, 2, 1), by_the_book(call, by_name), atol=1e-12)


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("batch", [1, 3])
def test_the_same_work_has_the_id_that_it_always_had(rows, batch):
    sizes = {"k": 8, "batch": batch, "dtype": "bf16"}
    assert tunery.gemm(m=32, n=rows, **sizes) == tunery.matmul(m=rows, n=32, **sizes)
    linear = tunery.matmul(m=rows, n=32, linear=True, **sizes)
    assert tunery.gemm(m=32, n=rows, trans="TN", stride_a=0, **sizes) == linear
    with_steps = tunery.gemm(m=32, n=rows, trans="TN", stride_a=0, bias_type="bf16", activation="relu", **sizes)
    assert with_steps == tunery.fused(linear, "bias", "relu_fwd")


def test_batch_axes_that_step_as_one_are_one_batch():
    nested = node("matmul", "fp16", {"a": (2, 3, 8, 16), "b": (16, 4)}, {"c": (2, 3, 8, 4)})
    assert gemm_of(nested) == gemm_call(m=4, n=8, k=16, batch=6, stride_a=0, dtype="fp16")


def test_what_blas_cannot_state_is_no_gemm():
    plain = tunery.matmul(m=4, n=4, k=4)
    (matmul,) = plain.nodes
    others = [
        node("matmul", "fp16", {"a": (2, 1, 8, 16), "b": (3, 16, 8)}, {"c": (2, 3, 8, 8)}),
        tunery.fused(plain, "gelu_fwd"),
        tunery.fused(plain, "relu_fwd", "bias"),
        tunery.fused(plain, "gate"),
        tunery.Problem(plain.tensors.values(), [replace(matmul, attributes={"blas_lda": 2})]),
        tunery.Problem(plain.tensors.values(), [replace(matmul, attributes={"blas_trans": "XY"})]),
    ]
    assert [gemm_of(problem) for problem in others] == [None] * len(others)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"lda": 3}, "lda is 3, which is less than the matrix's 4 rows"),
        ({"trans": "NC"}, "trans must be one of NN, NT, TN, TT"),
        ({"batch": 2, "stride_d": 0}, "stride_d must be 1 to"),
        ({"alpha": float("nan")}, "alpha must be finite"),
        ({"a_type": "e4m3"}, "did you mean fp8"),
        ({"k": 0}, "k must be 1 to"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(tunery.InputError, match=message):
        tunery.gemm(**{"m": 4, "n": 4, "k": 4} | arguments)


def test_a_description_leaves_out_what_is_usual():
    problems = gemms("bf16")
    assert describe(problems["gemm gelu"]) == "bf16 TN m24 n10 k520 bias gelu"
    assert describe(problems["gemm fp8"]) == "fp8/bf8>bf16 TN m24 n10 k520 bias scale_a=scalar scale_b=scalar"


def test_an_fp8_output_cannot_be_checked():
    assert why_uncheckable(tunery.gemm(m=4, n=4, k=4, dtype="fp8")) == "there is no reference for fp8 tensors"


class MistakenProvider(CpuProvider):
    """Computes a call by the book, after `mistake` has changed the call or its inputs."""

    def __init__(self, mistake):
        super().__init__(Setup(Path()))
        self._mistake = mistake

    def prepare(self, problem, candidate, code):
        recognised = stated_gemm(problem)
        d = recognised.tensors["d"]

        def launch(addresses):
            def stored(tensor):
                return self.runtime.download(addresses[tensor.uid], tensor.nbytes).view(numpy_type(tensor.dtype))

            storages = {name: stored(tensor).astype(np.float32) for name, tensor in recognised.inputs.items()}
            call = self._mistake(recognised.call, storages) or recognised.call
            result = by_the_book(call, storages).transpose(0, 2, 1)
            self.runtime.upload(addresses[d.uid], result.ravel().astype(numpy_type(d.dtype)).view(np.uint8))

        return Kernel(lambda addresses, workspace: lambda: launch(addresses))


def changing(name, change):
    return lambda call, storages: storages.update({name: change(storages[name])})


MISTAKES = {
    "none": lambda call, storages: None,
    "the last term is dropped": lambda call, storages: call._replace(k=call.k - 1),
    "beta is taken for 1": lambda call, storages: call._replace(beta=1),
    "alpha is left out": lambda call, storages: call._replace(alpha=1),
    "the bias is left out": lambda call, storages: call._replace(bias_type="none"),
    "one scale serves all rows": lambda call, storages: call._replace(scale_a="scalar"),
    "a scale is left out": lambda call, storages: call._replace(scale_b="none"),
    "the bias of the other FP8 form": changing("a", lambda values: 2 * values),
    "the scale goes through FP16": changing("scale_a", lambda values: values.astype(np.float16)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fp8", ["fp8", "fp8_e4m3_fnuz"])
@pytest.mark.parametrize("name", MISTAKES)
def test_the_check_finds_mistakes_in_a_scaled_product(name, fp8):
    steps = {"alpha": 0.25, "beta": 0.5, "bias_type": "bf16", "scale_a": "row", "scale_b": "scalar"}
    problem = tunery.gemm(m=8, n=4, k=2048, trans="TN", dtype=fp8, d_type="bf16", **steps)
    (check,) = check_candidates(MistakenProvider(MISTAKES[name]), problem).values()
    assert bool(check.fault) == (name != "none")
