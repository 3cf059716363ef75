"""Hypothesis strategies for problems of every kind that can be built."""

from dataclasses import replace

from hypothesis import strategies as st

import tunery
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.dtypes import TENSOR_DTYPES, UNSET
from tunery.problems.graph import Graph, Node, Tensor, UnknownField, packed_tensor
from tunery.problems.problem import Problem

_sizes = st.integers(1, 9)
_dtypes = st.sampled_from(TENSOR_DTYPES)
_names = st.text(max_size=6)
_roles = st.sampled_from(["a", "b", "x", "scale_a", "in[0]", "float", "é"])
_scalars = st.booleans() | st.integers() | st.floats()
_attribute_values = st.recursive(_scalars | _names, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)
_attributes = st.dictionaries(_names | st.just("float"), _attribute_values, max_size=3)
_unknown_fields = st.lists(
    st.builds(
        UnknownField,
        key=st.sampled_from(["newer", "flatbuffer_slot_12"]),
        text=st.sampled_from(["1", '"text"', "[1, 2.5]", '{"a": null}']),
        section=st.sampled_from(["", "attributes"]),
    ),
    max_size=2,
    unique_by=lambda field: field.key,
).map(tuple)


@st.composite
def _convolutions(draw):
    rank = draw(st.sampled_from([2, 3]))
    groups = draw(st.integers(1, 2))
    layouts = ["NCHW", "NHWC", "CHWN"] if rank == 2 else ["NCDHW", "NDHWC"]
    return tunery.convolution(
        n=draw(_sizes),
        c=groups * draw(_sizes),
        k=groups * draw(_sizes),
        image=draw(st.lists(st.integers(3, 9), min_size=rank, max_size=rank)),
        filter=draw(st.integers(1, 3)),
        pad=draw(st.integers(0, 1)),
        stride=draw(st.integers(1, 2)),
        groups=groups,
        transposed=draw(st.booleans()),
        direction=draw(st.sampled_from(["forward", "data", "weights"])),
        dtype=draw(_dtypes),
        layout=draw(st.sampled_from(layouts)),
    )


_matmuls = st.builds(tunery.matmul, m=_sizes, n=_sizes, k=_sizes, batch=_sizes, dtype=_dtypes, linear=st.booleans())
_batch_norms = st.builds(
    BatchNorm,
    op=st.sampled_from([batchnorm.TRAINING, batchnorm.BACKWARD, batchnorm.INFERENCE, batchnorm.INFERENCE_INVERSE]),
    dims=st.tuples(_sizes, _sizes, _sizes, _sizes),
    spatial=st.booleans(),
    dtype=_dtypes,
    layout=st.sampled_from(["NCHW", "NHWC"]),
    saved=st.booleans(),
    running=st.booleans(),
    scale_dtype=st.just("fp32"),
).map(BatchNorm.problem)
_from_builders = st.one_of(
    _convolutions(),
    _matmuls,
    _batch_norms,
    st.builds(
        tunery.layer_norm, rows=_sizes, features=_sizes, dtype=_dtypes, rms=st.booleans(), training=st.booleans()
    ),
    st.builds(
        tunery.attention,
        batch=_sizes,
        heads=_sizes,
        queries=_sizes,
        features=_sizes,
        dtype=_dtypes,
        causal=st.booleans(),
    ),
)


@st.composite
def _fusions(draw):
    steps = st.sampled_from(["bias", "residual", "gate", "relu_fwd", "gelu_fwd"])
    return tunery.fused(draw(_from_builders), *draw(st.lists(steps, min_size=1, max_size=3)))


@st.composite
def _scaled_matmuls(draw):
    """A known operation with a role and an attribute that no file format of a library has."""
    plain = draw(_matmuls)
    (node,) = plain.nodes
    scale = packed_tensor(9, "scale_a", "fp32", (1, 1, 1))
    scaled = replace(node, inputs={**node.inputs, "scale_a": 9}, attributes={"beta": draw(st.floats())})
    return Problem.of(Graph((*plain.tensors.values(), scale), (scaled,)))


@st.composite
def _tensors(draw, uid, **fields):
    dims = draw(st.lists(_sizes, min_size=1, max_size=4))
    return Tensor(
        uid=uid,
        name=draw(_names),
        dtype=draw(_dtypes | st.just(UNSET)),
        dims=tuple(dims),
        strides=tuple(draw(st.integers(0, 99)) for _ in dims),
        alignment=draw(st.sampled_from([16, 1, 256])),
        **fields,
    )


@st.composite
def _foreign_graphs(draw):
    """A chain of operations that Tunery does not know, in which any field of a tensor or a node may be set."""
    unknown_fields = _unknown_fields if draw(st.booleans()) else st.just(())
    offsets = draw(_tensors(-1))
    source = draw(
        _tensors(
            0,
            ragged_offset_uid=draw(st.sampled_from([None, offsets.uid])),
            ragged_offset_multiplier=draw(st.integers(1, 3)),
            unknown=draw(unknown_fields),
        )
    )
    scalar = draw(_tensors(2**40, value=draw(st.none() | _scalars), is_runtime_pass_by_value=draw(st.booleans())))
    tensors = [offsets, source, scalar]
    nodes = []
    length = draw(st.integers(1, 3))
    for uid in range(1, length + 1):
        tensors.append(draw(_tensors(uid, virtual=uid < length)))
        node = Node(
            op=draw(st.sampled_from(["fft", "top_k", "softmax"])),
            inputs={draw(_roles): uid - 1, "alpha": scalar.uid},
            outputs={"result": uid},
            attributes=draw(_attributes),
            compute_type=draw(st.sampled_from(["fp32", "fp16", "int32"])),
            name=draw(_names),
            unknown=draw(unknown_fields),
        )
        if node.unknown and draw(st.booleans()):
            node = replace(node, op="NewerAttributes", is_of_unknown_kind=True)
        nodes.append(node)
    return Graph(
        tensors=tuple(tensors),
        nodes=tuple(nodes),
        name=draw(_names),
        is_override_shape_enabled=draw(st.booleans()),
        min_engine_api=draw(st.sampled_from([(1, 0, 0), (1, 2, 3)])),
        unknown=draw(unknown_fields),
    )


def _trusted(graph):
    """What `Problem.of` would change: the nodes are out of order, and a tensor may be unused."""
    return Problem(graph.tensors, reversed(graph.nodes), graph.name)


def problems():
    """Problems from the builders, from `Problem.of` and from the constructor that trusts its arguments."""
    return st.one_of(
        _from_builders,
        _fusions(),
        _scaled_matmuls(),
        _foreign_graphs().map(Problem.of),
        _foreign_graphs().map(_trusted),
    )


def contents(problem):
    """All that a problem holds, for comparing. It is text, so that 1 differs from 1.0 and True, and NaN equals NaN."""
    return repr({name: getattr(problem, name) for name in Problem.__slots__})
