"""Searching beyond the few algorithms that cuBLASLt's heuristic gives.

All combinations of an algorithm's settings are too many to try, so the heuristic's are varied, one setting at a time.
Most of those variations have another tile, and few of these win, so they are reserves. So are the combinations of the
other settings that have run on their own.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from tunery.formats.gemm.solutions import AlgoConfig
from tunery_kernels.blaslt.algorithms import Algorithms, Capabilities
from tunery_kernels.blaslt.library import Solution

# No capability lists the cluster shapes. These are the ones of up to 8 blocks whose sides are powers of two.
_CLUSTERS = (2, 3, 4, 5, 6, 7, 8, 9, 11, 12)
_SPLITS = (2, 3, 4, 6, 8, 16)
# The other ways to add up a split sum round its parts to the output's type.
_ADD_IN_COMPUTE_TYPE = 2
_MAX_CUSTOM = 32


def _variations(config: AlgoConfig, capabilities: Capabilities) -> Iterator[AlgoConfig]:
    """Those with the same tile."""
    yield config
    yield from (config._replace(stages=stages) for stages in capabilities.stages)
    yield from (config._replace(custom=custom) for custom in range(1 + min(capabilities.max_custom, _MAX_CUSTOM)))
    if config.cluster:
        yield from (config._replace(cluster=cluster) for cluster in _CLUSTERS)
    if capabilities.can_swizzle:
        yield config._replace(swizzle=1 - config.swizzle)
    if capabilities.can_split:
        yield config._replace(splitk=1, red=0)
        yield from (config._replace(splitk=parts, red=_ADD_IN_COMPUTE_TYPE) for parts in _SPLITS)


def _combinations(config: AlgoConfig, variations: Sequence[AlgoConfig]) -> Iterator[AlgoConfig]:
    """Of the custom options, cluster shapes and splits that the variations have."""
    customs = sorted({variation.custom for variation in variations})
    clusters = sorted({variation.cluster for variation in variations})
    splits = sorted({(variation.splitk, variation.red) for variation in variations})
    for custom, cluster, (splitk, red) in product(customs, clusters, splits):
        yield config._replace(custom=custom, cluster=cluster, splitk=splitk, red=red)


def widened(algorithms: Algorithms, suggested: Sequence[AlgoConfig]) -> dict[AlgoConfig, Solution]:
    """The suggested ones and their variations, as far as they can run the call."""
    capabilities = {algo_id: algorithms.capabilities(algo_id) for algo_id in {config.id for config in suggested}}
    solution_of = cache(algorithms.solution)
    near = list(suggested)
    far: list[AlgoConfig] = []
    for config in dict.fromkeys(suggested):
        variations = list(filter(solution_of, _variations(config, capabilities[config.id])))
        near += variations
        far += _combinations(config, variations)
        far += [config._replace(tile=tile) for tile in capabilities[config.id].tiles]

    solutions: dict[AlgoConfig, Solution] = {}
    for configs, is_reserve in (near, False), (far, True):
        for config in configs:
            if solution := solution_of(config):
                solutions.setdefault(config, solution._replace(is_reserve=is_reserve))
    return solutions
