"""The convolutions that an application is most likely to meet next: the measured layers at other batch sizes."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from tunery.problems.conv import Conv
from tunery.problems.problem import Problem

_MOST = 120_000
# A batch size is usual if this share of the problems have it.
_USUAL_SHARE = 0.005
_FEW_SIZES = 3


def problems_like(measured: Sequence[Problem]) -> list[Problem]:
    """Each layer at the usual batch sizes that it lacks, from half its smallest to twice its largest."""
    convs = [conv for conv in map(Conv.of, measured) if conv and conv.layouts]
    usual = {n for n, count in Counter(conv.n for conv in convs).items() if count >= _USUAL_SHARE * len(convs)}
    sizes_by_layer: dict[Conv, set[int]] = defaultdict(set)
    for conv in convs:
        sizes_by_layer[conv._replace(n=0)].add(conv.n)
    if len(usual) < _FEW_SIZES:
        usual |= {other for n in usual for other in (max(1, n // 2), 2 * n)}
    else:  # among layers that vary, one that has a single batch size is likely to keep it
        sizes_by_layer = {layer: sizes for layer, sizes in sizes_by_layer.items() if len(sizes) > 1}
    made = []
    for layer, sizes in sorted(sizes_by_layer.items()):
        made += [layer._replace(n=n) for n in sorted(usual - sizes) if min(sizes) / 2 <= n <= 2 * max(sizes)]
    return [conv.problem() for conv in random.Random(0).sample(made, min(len(made), _MOST))]
