"""A problem as a selector sees it."""

from math import ceil, prod
from typing import NamedTuple

from tunery.problems.conv import FPROP, WGRAD, Conv
from tunery.problems.costs import cost, features, flops, moved_bytes
from tunery.problems.dtypes import bytes_of
from tunery.problems.gemm.call import NONE, Gemm
from tunery.problems.gemm.problems import gemm_of
from tunery.problems.problem import Problem

# Trees are fitted to the features below, in their order. A change to them needs a new number.
SKETCH_VERSION = 1

_MOST_ALIGNMENT = 256
_TILES = (32, 128)
# Of other operations' features, these follow the batch size.
_BATCH_FEATURES = ("n", "batch", "rows")


class Sketch(NamedTuple):
    """The numbers and words of one problem that bear on its winner."""

    kind: str
    """Each kind has trees of its own, since it has solvers of its own."""
    traits: tuple[str, ...]
    """Types, layouts and the like. A selector answers only for a combination that it has seen."""
    sizes: tuple[float, ...]
    """The few by which nearness is judged."""
    features: list[float]
    layer: tuple[object, ...]
    """It is equal for one layer at any batch size, type, layout and direction."""
    cost: float
    workspace_scales: tuple[float, float]
    """The bytes that a workspace may follow: those of the tensors, and those of one unfolded image."""


def _alignment(size: float) -> int:
    whole = int(size)
    return min(whole & -whole, _MOST_ALIGNMENT)


def _fill(size: float, tile: int) -> float:
    """The share of its tiles that is no padding."""
    return size / (tile * ceil(size / tile))


def _product_features(m: int, n: int, k: int, count: int) -> list[float]:
    """Of `count` matrix products: how they divide into tiles, and their proportions."""
    found = [m * k / (m + k), m / n, k / n, k * k / (m * n)]
    for tile in _TILES:
        tiles = ceil(m / tile) * ceil(n / tile) * count
        found += [_fill(m, tile), _fill(n, tile), _fill(k, tile), tiles, tiles * k]
    return found


def _in_3d(sizes: tuple[int, ...], missing: int = 1) -> tuple[int, ...]:
    return (missing,) * (3 - len(sizes)) + sizes


def _conv_layer(conv: Conv) -> tuple[object, ...]:
    """An axis of length 1 does not count, so a 2D layer is the same as its 3D form of depth 1."""
    axes = zip(conv.image, conv.filter, conv.pad, conv.stride, conv.dilation, strict=True)
    return conv.c, conv.k, conv.groups, *(axis for axis in axes if axis[:3] != (1, 1, 0))


def _conv_sketch(conv: Conv) -> Sketch:
    n, groups = conv.n, conv.groups
    c, k = conv.c // groups, conv.k // groups
    pixels, out_pixels, taps = prod(conv.image), prod(conv.out), prod(conv.filter)
    x, w, y = map(bytes_of, map(prod, conv.dims), conv.dtypes)
    work = conv.flops
    found: list[float] = [n, conv.c, conv.k, groups, c, k, pixels, out_pixels, taps, x, w, y, x + y, x + w + y, work]
    for axes in (conv.image, conv.filter, conv.out, conv.stride, conv.dilation):
        found += _in_3d(axes)
    found += _in_3d(conv.pad, missing=0)
    found += [n * pixels, n * out_pixels, c * taps, k * taps, conv.c * k, n * conv.c, n * conv.k, x / n, y / n]
    found += [c / k, n / out_pixels, out_pixels / pixels, n * out_pixels / (conv.c * k)]
    found += [work / n, work / (x + w + y), w / (x + y)]
    found += map(_alignment, (n, c, k, out_pixels, n * out_pixels, n * pixels, c * taps, k * taps))
    found += map(_alignment, (conv.image[-1], conv.out[-1]))
    found += [_fill(size, 64) for size in (c, k, n * out_pixels, c * taps)]
    # As a product for each image, which is how GEMM solvers do it.
    if conv.op == FPROP:
        found += _product_features(k, out_pixels, c * taps, n * groups)
    elif conv.op == WGRAD:
        found += _product_features(k, c * taps, n * out_pixels, groups)
    else:
        found += _product_features(c, pixels, k * taps, n * groups)
    return Sketch(
        kind=conv.op,
        traits=("/".join(dict.fromkeys(conv.dtypes)), "/".join(dict.fromkeys(conv.layouts)) or "strided", conv.variant),
        sizes=(n, c, k, groups, out_pixels, taps, max(conv.stride) * max(conv.dilation)),
        features=found,
        layer=_conv_layer(conv),
        cost=cost(work, x + w + y),
        workspace_scales=(x + w + y, bytes_of(conv.c * taps * out_pixels, conv.dtypes[0])),
    )


def _gemm_layer(call: Gemm) -> tuple[object, ...]:
    """A linear layer's tokens are the n of BLAS, except in its weights' gradient, which sums over them."""
    widths = (call.m, call.n) if call.trans == "NT" else (call.m, call.k)
    return tuple(sorted(widths))


def _gemm_sketch(call: Gemm) -> Sketch:
    m, n, k, batch = call.m, call.n, call.k, call.batch
    a, b, d = map(bytes_of, (batch * m * k, batch * k * n, batch * m * n), (call.a_type, call.b_type, call.d_type))
    work = 2 * batch * m * n * k
    found: list[float] = [m, n, k, batch, a, b, d, a + b + d, work, work / (a + b + d), call.max_workspace]
    found += map(_alignment, (m, n, k, call.lda, call.ldb, call.ldd))
    found += _product_features(m, n, k, batch)
    types = "/".join(dict.fromkeys((call.a_type, call.b_type, call.d_type, call.compute_type)))
    extras = {"bias": call.bias_type != NONE, call.activation: call.activation != NONE, "beta": call.beta != 0}
    extras |= {f"{call.scale_a}/{call.scale_b}": (call.scale_a, call.scale_b) != (NONE, NONE)}
    return Sketch(
        kind="gemm",
        traits=(types, call.trans, "+".join(name for name, is_there in extras.items() if is_there)),
        sizes=(m, n, k, batch),
        features=found,
        layer=_gemm_layer(call),
        cost=cost(work, a + b + d),
        workspace_scales=(a + b + d, 0),
    )


def _other_sketch(problem: Problem) -> Sketch:
    named = features(problem)
    work, nbytes = flops(problem) or 0, moved_bytes(problem)
    operations = "+".join(str(node.attributes.get("kernel", node.op)) for node in problem.nodes)
    tensors = problem.inputs + problem.outputs
    words = {value for node in problem.nodes for name, value in node.attributes.items() if name.endswith("mode")}
    return Sketch(
        kind=f"{operations}({','.join(named)})",
        traits=("/".join(sorted({tensor.dtype for tensor in tensors})), "/".join(sorted(map(str, words)))),
        sizes=tuple(named.values()) or (1,),
        features=[*named.values(), *map(_alignment, named.values()), work, nbytes, work / max(1, nbytes)],
        layer=(operations, *(size for name, size in named.items() if name.rpartition(".")[2] not in _BATCH_FEATURES)),
        cost=cost(work, nbytes),
        workspace_scales=(nbytes, 0),
    )


def sketch_of(problem: Problem) -> Sketch:
    if conv := Conv.of(problem):
        return _conv_sketch(conv)
    if call := gemm_of(problem):
        return _gemm_sketch(call)
    return _other_sketch(problem)
