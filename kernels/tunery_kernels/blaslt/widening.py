"""Searching beyond the few algorithms that cuBLASLt's heuristic gives.

All combinations of an algorithm's settings are too many to try, so the heuristic's are varied, one setting at a time.
"""

from collections.abc import Iterator, Sequence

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
    yield from (config._replace(tile=tile) for tile in capabilities.tiles)
    yield from (config._replace(stages=stages) for stages in capabilities.stages)
    yield from (config._replace(custom=custom) for custom in range(1 + min(capabilities.max_custom, _MAX_CUSTOM)))
    if config.cluster:
        yield from (config._replace(cluster=cluster) for cluster in _CLUSTERS)
    if capabilities.can_swizzle:
        yield config._replace(swizzle=1 - config.swizzle)
    if capabilities.can_split:
        yield config._replace(splitk=1, red=0)
        yield from (config._replace(splitk=parts, red=_ADD_IN_COMPUTE_TYPE) for parts in _SPLITS)


def widened(algorithms: Algorithms, suggested: Sequence[AlgoConfig]) -> dict[AlgoConfig, Solution]:
    """The suggested ones and their variations, as far as they can run the call."""
    capabilities = {algo_id: algorithms.capabilities(algo_id) for algo_id in {config.id for config in suggested}}
    configs = dict.fromkeys(suggested)
    for config in suggested:
        configs.update(dict.fromkeys(_variations(config, capabilities[config.id])))
    solutions = {config: algorithms.solution(config) for config in configs}
    return {config: solution for config, solution in solutions.items() if solution is not None}
