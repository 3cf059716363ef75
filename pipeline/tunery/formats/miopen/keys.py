"""MIOpen's find-db and perf-db keys, written and read back."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tunery.errors import InputError
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import DGRAD, FPROP, TF32, WGRAD, Conv, default_layout, output_size, smallest_image
from tunery.problems.graph import LAYOUTS, Dims
from tunery.problems.problem import Problem

LETTERS = {FPROP: "F", DGRAD: "B", WGRAD: "W"}
_OPS = {letter: op for op, letter in LETTERS.items()}
# As keys spell them. Only MIOpen 2 has INT8x4, and a few builds say BFP8 for BF8.
_SPELLINGS = ("FP32", "FP16", "BF16", "INT8x4", "INT8", "INT32", "FP64", "FP8", "BF8", "BFP8", "INT64")
_TYPES = {spelling.lower(): spelling for spelling in _SPELLINGS}
_TYPE = "|".join(_SPELLINGS)
_PASSES = {
    batchnorm.TRAINING: "Trn",
    batchnorm.INFERENCE: "Inf",
    batchnorm.INFERENCE_INVERSE: "Inf",
    batchnorm.BACKWARD: "Bwd",
}

_N = r"[0-9]{1,10}"
_FIND_KEY = re.compile(
    rf"({_N})-((?:{_N}-){{2,3}})({_N}(?:x{_N})+)-({_N})-((?:{_N}-){{2,3}})({_N})-"
    r"((?:[0-9x]+-){3}0-(?:[A-Z]+-|(?:[A-Z]+-){3})[A-Z0-9x]+-[FBW])(?:_g([0-9]{1,10}))?(_[\w-]+)?",
    re.ASCII,
)
PERF_KEY = re.compile(rf"((?:{_N}x){{21}})([A-Z]+)x((?:{_TYPE})+)x([FBW])(xTF32)?")
BATCHNORM_KEY = re.compile(rf"((?:{_N}x){{9}})([A-Z]+)x(Trn|Inf|Bwd)x({_TYPE})x([01])")
# What the keys of every version have in common: numbers, then words, among them the direction.
_ANY_FIND_KEY = re.compile(r"[0-9]+(?:-[0-9x]+){9,}(?:-\w+)+?-([FBW])(?:_[\w-]+)?", re.ASCII)
_ANY_PERF_KEY = re.compile(r"(?:[0-9]+x){9,}[A-Z]\w*x(?:[FBW]|(Trn|Inf|Bwd))(?:x[\w.+-]+)?", re.ASCII)


class UnknownKey(InputError):
    """A key that is well formed, but has a type, layout or field that Tunery does not know."""


def find_key_op(key: str) -> str:
    """The pass that a find key is for, also if the rest of it is not understood."""
    match = _ANY_FIND_KEY.fullmatch(key)
    if not match:
        raise InputError(f"{key[:80]!r} is not a find-db key")
    return _OPS[match[1]]


def is_batchnorm_key(key: str) -> bool:
    """Whether a perf key is a batch norm's, also if the rest of it is not understood."""
    match = _ANY_PERF_KEY.fullmatch(key)
    return bool(match and match[1])


def keyed_conv(problem: Problem) -> Conv | None:
    """The problem as a convolution, if MIOpen has keys for it."""
    conv = Conv.of(problem)
    if conv is None or not conv.layouts or problem.nodes[0].attributes["post_padding"] != conv.pad:
        return None
    if conv.variant and not conv.variant.startswith("_"):
        return None
    return conv if all(dtype in _TYPES for dtype in conv.dtypes) else None


def find_key(problem: Problem) -> str | None:
    conv = keyed_conv(problem)
    return conv and conv_find_key(conv)


def perf_key(problem: Problem) -> str | None:
    """The key in the convolution perf-db or, for batch norm, in its own."""
    if conv := keyed_conv(problem):
        return conv_perf_key(conv)
    norm = BatchNorm.of(problem)
    return batchnorm_key(norm) if norm and norm.dtype in _TYPES else None


@lru_cache(maxsize=1 << 14)
def _joined(values: Dims, separator: str) -> str:
    return separator.join(map(str, values))


@lru_cache(maxsize=1024)
def _type_field(dtypes: tuple[str, ...]) -> str:
    names = [_TYPES[dtype] for dtype in dtypes]
    return names[0] if len(set(names)) == 1 else "".join(names)


def conv_find_key(conv: Conv) -> str:
    # Keys begin with the tensor that the pass reads: x going forward, else y.
    order = 1 if conv.op == FPROP else -1
    first, second = (f"{conv.c}-{_joined(conv.image, '-')}", f"{conv.k}-{_joined(conv.out, '-')}")[::order]
    plain = set(conv.layouts) == {default_layout(len(conv.image))}
    fields = (
        *(first, _joined(conv.filter, "x"), second, str(conv.n)),
        *(_joined(conv.pad, "x"), _joined(conv.stride, "x"), _joined(conv.dilation, "x"), "0"),
        conv.layouts[0] if plain else "-".join(conv.layouts[::order]),
        *(_type_field(conv.dtypes[::order]), LETTERS[conv.op]),
    )
    return "-".join(fields) + (f"_g{conv.groups}" if conv.groups > 1 else "") + conv.variant


@lru_cache(maxsize=1 << 14)
def _depth_last(values: Dims, absent: int) -> str:
    return _joined((*values[-2:], values[0] if len(values) == 3 else absent), "x")


def conv_perf_key(conv: Conv) -> str:
    if conv.op == FPROP:
        first, size, second, layout, dtypes = conv.c, conv.image, conv.k, conv.layouts[0], conv.dtypes
    else:
        first, size, second, layout, dtypes = conv.k, conv.out, conv.c, conv.layouts[2], conv.dtypes[::-1]
    return (
        f"{len(size)}x{first}x{_depth_last(size, 1)}x{_depth_last(conv.filter, 1)}x{second}x{conv.n}x"
        f"{_depth_last(conv.pad, 0)}x{_depth_last(conv.stride, 0)}x{_depth_last(conv.dilation, 0)}x0x"
        f"{conv.groups}x{layout}x{_type_field(dtypes)}x{LETTERS[conv.op]}"
        f"{'xTF32' if TF32 in conv.variant else ''}"
    )


def batchnorm_key(norm: BatchNorm) -> str:
    flags = (norm.saved and norm.op == batchnorm.TRAINING, norm.running, norm.saved and norm.op == batchnorm.BACKWARD)
    return (
        f"{len(norm.dims) - 2}x{norm.dims[0]}x{norm.dims[1]}x{_depth_last(norm.dims[2:], 1)}x"
        f"{'x'.join(str(int(flag)) for flag in flags)}x"
        f"{norm.layout}x{_PASSES[norm.op]}x{norm.dtype.upper()}x{int(norm.spatial)}"
    )


@lru_cache(maxsize=1 << 14)
def _numbers(text: str) -> Dims:
    return tuple(map(int, re.findall(_N, text)))


def _dtypes(field: str) -> tuple[str, ...]:
    names = re.findall(_TYPE, field)
    if "".join(names) != field or len(names) not in (1, 3):
        raise UnknownKey(f"the key has the unknown data type {field!r}")
    return tuple(name.lower() for name in names) * (3 // len(names))


def _layouts(names: Sequence[str]) -> tuple[str, ...]:
    for name in names:
        if name not in LAYOUTS:
            raise UnknownKey(f"the key has the unknown layout {name!r}")
    return tuple(names) * (3 // len(names))


@lru_cache(maxsize=1 << 14)
def _settings(text: str, rank: int) -> tuple[str, Dims, Dims, Dims, tuple[str, ...], tuple[str, ...]]:
    """The part of a find key from the padding to the direction, which few keys differ in."""
    *steps, _, layouts_and_more = text.split("-", 4)
    *layouts, dtype, letter = layouts_and_more.split("-")
    pad, stride, dilation = map(_numbers, steps)
    if not len(pad) == len(stride) == len(dilation) == rank:
        raise InputError(f"a {rank}D key needs {rank} values each for padding, stride and dilation")
    order = 1 if letter == "F" else -1
    return _OPS[letter], pad, stride, dilation, _dtypes(dtype)[::order], _layouts(layouts)[::order]


def parse_find_key(key: str) -> Conv:
    match = _FIND_KEY.fullmatch(key)
    if not match:
        if _ANY_FIND_KEY.fullmatch(key):
            raise UnknownKey(f"the key {key[:80]!r} is of a form that Tunery does not know")
        raise InputError(f"{key[:80]!r} is not a find-db key")
    c, image, filter, k, out, n, settings, groups, variant = match.groups("")
    window = _numbers(filter)
    op, pad, stride, dilation, dtypes, layouts = _settings(settings, len(window))
    if op != FPROP:
        c, image, k, out = k, out, c, image
    x, y = _numbers(image), _numbers(out)
    if not len(x) == len(y) == len(window):
        raise InputError("the key's sizes and its filter differ in rank")
    sizes = int(n), int(c), int(k), int(groups or 1)
    return Conv(op, *sizes, x, window, y, pad, stride, dilation, dtypes, layouts, variant).checked()


def _depth_first(values: Dims, rank: int) -> Dims:
    return (values[2], *values[:2])[-rank:]


def parse_perf_key(key: str) -> Conv | BatchNorm:
    """A problem with this key. Strided backward keys fit several images, and give the smallest."""
    if match := BATCHNORM_KEY.fullmatch(key):
        rank, n, c, h, w, d, save, running, use_saved = _numbers(match[1])
        op = next(op for op, name in _PASSES.items() if name == match[3])
        dims = (n, c, *_depth_first((h, w, d), rank))
        layout = _layouts([match[2]])[0]
        return BatchNorm(op, dims, match[5] == "1", match[4].lower(), layout, bool(save or use_saved), bool(running))
    match = PERF_KEY.fullmatch(key)
    if not match or key[:2] not in ("2x", "3x"):
        if _ANY_PERF_KEY.fullmatch(key):
            raise UnknownKey(f"the key {key[:80]!r} is of a form that Tunery does not know")
        raise InputError(f"{key[:80]!r} is not a perf-db key")
    v = tuple(map(int, match[1][:-1].split("x")))
    size, filter, pad, stride, dilation = (_depth_first(v[at : at + 3], v[0]) for at in (2, 5, 10, 13, 16))
    conv = Conv(
        *(_OPS[match[4]], v[9], v[1], v[8], v[20], size, filter, size, pad, stride, dilation),
        dtypes=_dtypes(match[3]),
        layouts=_layouts([match[2]]),
        variant=TF32 if match[5] else "",
    ).checked()
    if conv.op == FPROP:
        return conv._replace(out=output_size(size, filter, pad, stride, dilation))
    image = smallest_image(size, filter, pad, stride, dilation)
    return conv._replace(c=conv.k, k=conv.c, image=image, dtypes=conv.dtypes[::-1])
