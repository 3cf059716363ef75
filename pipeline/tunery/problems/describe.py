"""Problems as people and programs read them."""

from tunery.errors import Unavailable
from tunery.problems.conv import Conv
from tunery.problems.gemm.call import Gemm, gemm_call
from tunery.problems.gemm.problems import gemm_of
from tunery.problems.graph import Dims
from tunery.problems.operations import Operation, is_built_in, operation
from tunery.problems.problem import Problem

_SHOWN_TENSORS = 2


def describe(problem: Problem) -> str:
    """The problem's type and shape in a few words, to be shown beside its `op`."""
    conv = Conv.of(problem)
    if conv is not None:
        return _describe_convolution(conv)
    call = gemm_of(problem)
    if call is not None:
        return _describe_gemm(call)

    tensors = problem.inputs or list(problem.tensors.values())
    largest = sorted(tensors, key=lambda tensor: tensor.size, reverse=True)[:_SHOWN_TENSORS]
    shape = _plug_in_features(problem)
    if not shape:
        shape = ", ".join(_by(tensor.dims) for tensor in largest if tensor.value is None)
    words = [largest[0].dtype, shape]
    first = problem.nodes[0]
    if "kernel" in first.attributes:  # all users' kernels of one language have one `op`
        words.insert(0, str(first.attributes["kernel"]))
    if any(tensor.ragged_offset_uid is not None for tensor in problem.tensors.values()):
        words.append("ragged")
    return " ".join(words)


def _plug_in_features(problem: Problem) -> str:
    """Such as `rows=8 length=1024`, if the first operation is another package's and names its own features."""
    node = problem.nodes[0]
    if is_built_in(node.op):
        return ""
    try:
        known = operation(node.op)
    except Unavailable:  # a broken plug-in must not keep a store's problems from being listed
        return ""
    if known is None or type(known).features is Operation.features:
        return ""
    features = known.features(node, problem.operands(node))
    return " ".join(f"{name}={size:.12g}" for name, size in features.items())


def _describe_convolution(conv: Conv) -> str:
    """Such as `fp16 NHWC n8 64>128 56x56 f3x3 p1 s2`: batch, channels in and out, image, filter, padding, stride."""
    layouts = "/".join(dict.fromkeys(conv.layouts)) or "strided"
    words = [conv.dtypes[0], layouts, f"n{conv.n}", f"{conv.c}>{conv.k}", _by(conv.image), f"f{_by(conv.filter)}"]
    for letter, sizes, usual in (("p", conv.pad, 0), ("s", conv.stride, 1), ("d", conv.dilation, 1)):
        if len(set(sizes)) > 1:
            words.append(f"{letter}{_by(sizes)}")
        elif sizes[0] != usual:
            words.append(f"{letter}{sizes[0]}")
    if conv.groups > 1:
        words.append(f"g{conv.groups}")
    return " ".join(words) + conv.variant


def _describe_gemm(call: Gemm) -> str:
    """Such as `bf16 TN m4096 n16 k1024 bias relu`, in the terms of BLAS. What is usual is left out."""
    types = "/".join(dict.fromkeys([call.a_type, call.b_type]))
    if call.d_type != types:
        types += f">{call.d_type}"
    words = [types, call.trans, f"m{call.m}", f"n{call.n}", f"k{call.k}"]
    if call.batch > 1:
        words.append(f"b{call.batch}")
    shown = ("trans", "m", "n", "k", "batch", "a_type", "b_type", "d_type")
    packed = gemm_call(**{name: getattr(call, name) for name in shown})
    with_gaps = gemm_call(**{name: getattr(call, name) for name in (*shown, "lda", "ldb", "ldc", "ldd")})
    for name, value in call._asdict().items():
        if name == "bias_type" and value == call.d_type:
            words.append("bias")
        elif value != getattr(with_gaps if name.startswith("stride_") else packed, name):
            text = f"{value:g}" if isinstance(value, float) else str(value)
            words.append(text if name == "activation" else f"{name}={text}")
    return " ".join(words)


def _by(dims: Dims) -> str:
    return "x".join(map(str, dims))
