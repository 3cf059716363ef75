"""Hard inputs for normalisations. A group is the values that share one mean and one variance."""

import math

import numpy as np
from numpy.random import Generator

from tunery.ops.base import Array, Operands
from tunery.problems.graph import Dims, Tensor

# The smallest of the epsilons that are drawn, and the one that a problem without any is taken to have.
USUAL_EPSILON = 1e-5
# With no more spikes than this in a group, leaving one out changes the result by several percent.
_MAX_SPIKES = 12
# A group needs this many values for each spike, so that its mean stays small beside its deviation.
_VALUES_PER_SPIKE = 4
# The square of the first overflows in FP16. The second is beyond FP16 altogether.
_FP16_HEIGHT = 2.0**8
_WIDE_HEIGHT = 2.0**20
# Below this, FP16 loses digits.
_SMALLEST_FP16_AMPLITUDE = 2.0**-12


def has_room_for_spikes(group_size: int) -> bool:
    return group_size >= 2 * _VALUES_PER_SPIKE


def spike_height(operands: Operands) -> float:
    """Large, and yet such that all statistics fit their tensors' types."""
    has_fp16 = any(tensor.dtype == "fp16" for tensor in operands.values())
    return _FP16_HEIGHT if has_fp16 else _WIDE_HEIGHT


def spikes(dims: Dims, statistics: Dims, height: float, random: Generator) -> Array:
    """Zeros, with a few large values in each group. Each of those is a large part of the group's sums.

    Every group has one at its end, its start and its middle. The others move on from group to group, so that many
    groups cover every position between them. `statistics` is the shape of the means.
    """
    kept_axes = [axis for axis, size in enumerate(statistics) if size > 1]
    summed_axes = [axis for axis, size in enumerate(statistics) if size == 1]
    group_count = math.prod(statistics)
    group_size = math.prod(dims) // group_count
    spike_count = min(_MAX_SPIKES, group_size // _VALUES_PER_SPIKE)

    fixed = [group_size - 1, 0, group_size // 2][:spike_count]
    moving_count = spike_count - len(fixed)
    moving = np.resize(random.permutation(group_size), (group_count, moving_count))
    positions = np.hstack([np.tile(fixed, (group_count, 1)), moving])
    # Of two heights, since a kernel that clips equal spikes would still normalise them alike.
    heights = np.resize([height, 0.75 * height], spike_count)
    groups = np.zeros((group_count, group_size), dtype=np.float32)
    np.put_along_axis(groups, positions, heights, axis=1)

    axes = kept_axes + summed_axes
    return groups.reshape([dims[axis] for axis in axes]).transpose(np.argsort(axes))


def flat_values(x: Tensor, epsilon: Tensor | None, random: Generator) -> Array:
    """Values whose variance is below the epsilon, so that the result depends on that."""
    stated = None if epsilon is None else epsilon.value
    amplitude = math.sqrt(USUAL_EPSILON if stated is None else abs(stated))
    if x.dtype == "fp16" and amplitude < _SMALLEST_FP16_AMPLITUDE:
        amplitude = 0.0
    values = random.random(x.dims, dtype=np.float32)
    values += 0.125
    values *= 2 * amplitude
    return values
