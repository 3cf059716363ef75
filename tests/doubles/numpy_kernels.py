"""Right kernels in NumPy, in single precision. Each takes and returns arrays by role.

`missing` leaves a term out of the long sum. `splits` takes it in parts, whose total is rounded to `split_type`.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tunery.problems.conv import Conv

# F(4,3), as Lavin and Gray give it in "Fast Algorithms for Convolutional Neural Networks".
WINOGRAD_4 = (
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
)
WINOGRAD_2 = (
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    [[1, 1, 1, 0], [0, 1, -1, -1]],
)


def rounded(values, dtype):
    return np.asarray(values).astype(dtype).astype(np.float32)


def to_tf32(values):
    """By cutting bits off, as some matrix units do."""
    return (np.ascontiguousarray(values).view(np.uint32) & 0xFFFFE000).view(np.float32)


def product(left, right, *, missing=None, splits=1, split_type=np.float32):
    """left @ right. The term at the index `missing` is left out."""
    if missing is not None:
        left = left.copy()
        left[..., missing] = 0
    terms = left.shape[-1]
    step = -(-terms // splits)
    total = 0
    for start in range(0, terms, step):
        part = left[..., start : start + step] @ right[..., start : start + step, :]
        total = part if splits == 1 else rounded(total + part, split_type)
    return total


def _padded(conv, x):
    return np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in conv.pad)])


def _columns(conv, x):
    """(image and pixel, channel and tap), for a stride of 1."""
    windows = sliding_window_view(_padded(conv, x), conv.filter, axis=(2, 3))
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, conv.c * np.prod(conv.filter))


def conv_fprop(problem, x, w, **sums):
    conv = Conv.of(problem)
    y = product(_columns(conv, x), w.reshape(conv.k, -1).T, **sums)
    return y.reshape(conv.n, *conv.out, conv.k).transpose(0, 3, 1, 2)


def conv_wgrad(problem, x, dy, **sums):
    conv = Conv.of(problem)
    dw = product(dy.swapaxes(0, 1).reshape(conv.k, -1), _columns(conv, x), **sums)
    return dw.reshape(conv.k, conv.c, *conv.filter)


def winograd(problem, x, w, matrices, between=np.float32):
    """For 3x3 filters, and outputs that whole tiles cover. What is transformed is rounded to the type `between`."""
    conv = Conv.of(problem)
    inputs, filters, outputs = (np.asarray(matrix, dtype=np.float32) for matrix in matrices)
    step, tile = outputs.shape
    tiles = sliding_window_view(_padded(conv, x), (tile, tile), axis=(2, 3))[:, :, ::step, ::step]
    u = rounded(filters @ w @ filters.T, between)
    v = rounded(inputs @ tiles @ inputs.T, between)
    m = rounded(np.einsum("kcij,nchwij->nkhwij", u, v, optimize=True), between)
    return (outputs @ m @ outputs.T).transpose(0, 1, 2, 4, 3, 5).reshape(conv.n, conv.k, *conv.out)


def fft(problem, x, w):
    conv = Conv.of(problem)
    padded = _padded(conv, x)
    size = padded.shape[2:]
    spectrum = np.einsum("nchw,kchw->nkhw", np.fft.rfft2(padded), np.fft.rfft2(w, size).conj())
    return np.fft.irfft2(spectrum, size)[:, :, : conv.out[0], : conv.out[1]]


def matmul(problem, a, b, **sums):
    return product(a, b, **sums)


def sdpa_fwd(problem, q, k, v, *, subtracts_maximum=True, missing=None, **sums):
    scores = (q * np.float32(q.shape[-1] ** -0.5)) @ k.swapaxes(2, 3)
    if problem.nodes[0].attributes.get("causal_mask"):
        scores += np.triu(np.full(scores.shape[2:], -np.inf, dtype=np.float32), 1)
    if missing is not None:
        scores[..., missing] = -np.inf
    if subtracts_maximum:
        scores -= scores.max(axis=3, keepdims=True)
    weights = np.exp(scores)
    return product(weights / weights.sum(axis=3, keepdims=True), v, **sums)


def _mean(values, **sums):
    """Of each row."""
    rows = values.reshape(len(values), -1)
    means = product(rows, np.full((rows.shape[1], 1), 1 / rows.shape[1], dtype=np.float32), **sums)
    return means.reshape(-1, *[1] * (values.ndim - 1))


def layernorm(problem, x, scale, bias, epsilon, **sums):
    centred = x - _mean(x, **sums)
    return centred / np.sqrt(_mean(centred**2, **sums) + epsilon) * scale + bias


def rmsnorm(problem, x, scale, epsilon, **sums):
    return x / np.sqrt(_mean(x**2, **sums) + epsilon) * scale
