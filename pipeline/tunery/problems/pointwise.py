"""The modes of the pointwise operation. What each computes is in `tunery.ops.pointwise`."""

POINTWISE = "pointwise"

_ACTIVATIONS = ("elu", "gelu", "gelu_approx_tanh", "relu", "sigmoid", "softplus", "swish", "tanh")
UNARY_MODES = (
    *(f"{activation}_fwd" for activation in _ACTIVATIONS),
    "abs",
    "ceil",
    "erf",
    "exp",
    "floor",
    "gen_index",
    "identity",
    "log",
    "logical_not",
    "neg",
    "reciprocal",
    "rsqrt",
    "sin",
    "sqrt",
    "tan",
)
COMPARISONS = ("cmp_eq", "cmp_ge", "cmp_gt", "cmp_le", "cmp_lt", "cmp_neq")
# A backward mode takes the gradient first, and then the input of the forward pass.
_BINARY_MODES = (
    *(f"{activation}_bwd" for activation in _ACTIVATIONS),
    *COMPARISONS,
    "add",
    "add_square",
    "div",
    "logical_and",
    "logical_or",
    "max_op",
    "min_op",
    "mul",
    "sub",
)
# The roles of each mode's inputs, in the order in which the mode takes them.
INPUT_ROLES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(UNARY_MODES, ("in_0",)),
    **dict.fromkeys(_BINARY_MODES, ("in_0", "in_1")),
    "binary_select": ("in_0", "in_1", "in_2"),
}
