"""Small convolutions that between them have every feature."""

import pytest

import tunery

SHAPES = {
    "3x3": {"n": 2, "c": 8, "k": 16, "image": (9, 7), "filter": 3, "pad": 1},
    "1x1 strided": {"n": 3, "c": 16, "k": 8, "image": (8, 7), "filter": 1, "stride": 2},
    "stem": {"n": 2, "c": 3, "k": 8, "image": (17, 16), "filter": 7, "pad": 3, "stride": 2},
    "5x5": {"n": 1, "c": 4, "k": 6, "image": (11, 9), "filter": 5, "pad": (2, 0), "groups": 2},
    "uneven": {
        "n": 2,
        "c": 8,
        "k": 8,
        "image": (13, 12),
        "filter": (3, 2),
        "pad": (2, 1),
        "stride": (2, 3),
        "dilation": (2, 2),
    },
    "grouped": {"n": 2, "c": 16, "k": 48, "image": (6, 6), "filter": 3, "pad": 1, "groups": 2},
    "depthwise": {"n": 2, "c": 6, "k": 6, "image": (9, 9), "filter": 3, "pad": 1, "stride": 2, "groups": 6},
    "transposed": {
        "n": 2,
        "c": 8,
        "k": 8,
        "image": (4, 5),
        "filter": 3,
        "pad": 1,
        "stride": 2,
        "transposed": True,
        "output_pad": 1,
    },
    "3d": {"n": 2, "c": 8, "k": 8, "image": (4, 6, 5), "filter": (3, 2, 3), "pad": (1, 0, 1), "stride": (2, 1, 1)},
    "one pixel": {"n": 5, "c": 264, "k": 8, "image": (1, 1), "filter": 1},
    "overhanging": {"n": 2, "c": 4, "k": 2, "image": (2, 2), "filter": 4},
    "long sums": {"n": 9, "c": 32, "k": 40, "image": (7, 7), "filter": 3, "pad": 1},
}

every_shape = pytest.mark.parametrize("shape", SHAPES)
every_direction = pytest.mark.parametrize("direction", ["forward", "data", "weights"])


def shaped(shape, direction, dtype="fp32", channels_last=False):
    layout = None
    if channels_last:
        layout = "NHWC" if len(SHAPES[shape]["image"]) == 2 else "NDHWC"
    return tunery.convolution(**SHAPES[shape], direction=direction, dtype=dtype, layout=layout)
