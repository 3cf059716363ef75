"""The wildcard rules that compaction may choose from, and the problems that each would capture.

A wildcard rule tells problems apart by their dims, and by one stride: that of the first tensor's channel axis, which is
1 in a channels-last layout. It leaves all other strides open.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunery.consumers.hipdnn.synthesis import Observation, choose_engine, exact_key
from tunery.formats.hipdnn.table import WILDCARD, Key, Pattern, Rule

# Positions in a family's list of subgroups.
Indices = NDArray[np.intp]
# A number for each of a family's subgroups, which is the same for those that belong together.
Labels = NDArray[np.int32]

# Every subset of the dims is tried as the fixed part of a rule, so their number is capped.
_MAX_DIMS = 8


class Subgroup(NamedTuple):
    """Problems that any rule of ours captures together or not at all. Mostly, this is a whole collision group."""

    key: Key
    """That of the subgroup's exact rule."""
    channel_stride: int
    members: Sequence[Observation]
    exact_engine: str | None
    """What the exact table gives them. None is no rule."""
    is_imagined: bool = False
    """Its problems are made up, and their times predicted."""


def split_groups(groups: Mapping[Key, Sequence[Observation]]) -> list[Subgroup]:
    """The subgroups of all the collision groups."""
    subgroups: list[Subgroup] = []
    for key, members in groups.items():
        subgroups += _split_group(key, members)
    return subgroups


def _split_group(key: Key, members: Sequence[Observation]) -> Iterator[Subgroup]:
    """With one channel, a group's members may differ in the channel stride, and a rule that fixes it parts them."""
    engine = choose_engine(members)
    stride = _channel_stride(key)
    if stride != WILDCARD:
        yield Subgroup(key, stride, members, engine)
        return

    members_by_stride = defaultdict(list)
    for member in members:
        literal_key = next(candidate for candidate in member.keys if exact_key(candidate) == key)
        members_by_stride[_channel_stride(literal_key)].append(member)
    for stride, members_with_stride in members_by_stride.items():
        subgroup_key = _with_channel_stride(key, stride) if len(members_by_stride) > 1 else key
        yield Subgroup(subgroup_key, stride, members_with_stride, engine)


def _channel_axis(tensor: Pattern) -> int:
    """Dims are in N, C, ... order. A vector has only one axis to take."""
    return min(1, len(tensor.dim) - 1)


def _channel_stride(key: Key) -> int:
    first = key.tensors[0]
    return first.stride[_channel_axis(first)]


def _with_channel_stride(key: Key, stride: int) -> Key:
    """The key with this channel stride. The other strides stay as they are, or open if the key has none."""
    first, *others = key.tensors
    strides = list(first.stride) if first.stride else [WILDCARD] * len(first.dim)
    strides[_channel_axis(first)] = stride
    return key._replace(tensors=(first._replace(stride=tuple(strides)), *others))


def sort_into_families(subgroups: Iterable[Subgroup]) -> list[list[Subgroup]]:
    """Subgroups with the same operation, criteria, tensor roles and ranks. No rule can span two such families."""
    families = defaultdict(list)
    for subgroup in subgroups:
        key = subgroup.key
        ranks = tuple((pattern.tensor_id, len(pattern.dim)) for pattern in key.tensors)
        families[key.op, key.criteria, ranks].append(subgroup)
    return list(families.values())


class Partition(NamedTuple):
    """How a family falls into parts when rules fix a certain choice of dims. Each part is what one rule captures."""

    parts: Labels
    """The part that each subgroup is in."""
    channels_last: bool = False
    """Whether the rules also ask for a channel stride of 1."""


class Family:
    """Subgroups that one wildcard rule could span, and the ways in which rules can divide them."""

    def __init__(self, subgroups: Sequence[Subgroup]) -> None:
        self.subgroups = subgroups
        self.engines: list[str | None] = [None, *_timed_engines(subgroups)]
        """What a subgroup can be given: no rule, or a rule for one of the engines that were timed in the family."""
        self.is_channels_last: NDArray[np.bool_] = np.array([subgroup.channel_stride == 1 for subgroup in subgroups])
        self._dims = np.array([_all_dims(subgroup.key) for subgroup in subgroups])
        """A row for each subgroup, and a column for each axis of each tensor."""
        self.partitions = self._list_partitions()

    def _list_partitions(self) -> list[Partition]:
        count = len(self.subgroups)
        one_part_each = Partition(np.arange(count, dtype=np.int32))

        # Begin with no dim fixed. Each dim then doubles the list, since a rule may fix it or not.
        by_dims = [np.zeros(count, dtype=np.int32)]
        for labels in self._telling_dims():
            by_dims += [_subdivide(parts, labels) for parts in by_dims]
        partitions = [one_part_each, *(Partition(parts) for parts in by_dims)]

        has_both_layouts = self.is_channels_last.any() and not self.is_channels_last.all()
        if has_both_layouts:
            layouts = self.is_channels_last.astype(np.intp)
            partitions += [Partition(_subdivide(parts, layouts), channels_last=True) for parts in by_dims]
        return partitions

    def _telling_dims(self) -> list[NDArray[np.intp]]:
        """The dims that a rule may fix, each as a label for every subgroup's value of it.

        A dim that never varies tells nothing, and dims that vary together count once. Of the rest, those with the
        fewest values are kept, since they make the broadest rules.
        """
        labels_by_division = {}
        for column in self._dims.T:
            _, first_with_value, labels = np.unique(column, return_index=True, return_inverse=True)
            if len(first_with_value) > 1:
                # Label each value by the first subgroup that has it. Dims that vary together then get equal labels.
                division = first_with_value[labels].tobytes()
                labels_by_division[division] = labels
        fewest_values_first = sorted(labels_by_division.values(), key=np.max)
        return fewest_values_first[:_MAX_DIMS]

    def rule(self, captured: Indices, engine_index: int, *, channels_last: bool = False) -> Rule:
        """The narrowest rule that spans these subgroups, so that it captures few problems that nobody measured."""
        key = self.subgroups[captured[0]].key
        engine = str(self.engines[engine_index])
        if len(captured) == 1:
            return Rule(key, engine)

        dims = self._dims[captured]
        is_shared = (dims == dims[0]).all(axis=0)
        rule_dims = np.where(is_shared, dims[0], WILDCARD).tolist()
        patterns = []
        start = 0
        for tensor in key.tensors:
            stop = start + len(tensor.dim)
            patterns.append(Pattern(tensor.tensor_id, tuple(rule_dims[start:stop])))
            start = stop
        key = key._replace(tensors=tuple(patterns))
        if channels_last:
            key = _with_channel_stride(key, 1)
        return Rule(key, engine)


def _timed_engines(subgroups: Iterable[Subgroup]) -> list[str]:
    engines: set[str] = set()
    for subgroup in subgroups:
        for member in subgroup.members:
            engines.update(member.times_ms)
    return sorted(engines)


def _all_dims(key: Key) -> list[int]:
    dims: list[int] = []
    for tensor in key.tensors:
        dims += tensor.dim
    return dims


def _subdivide(parts: Labels, labels: NDArray[np.intp]) -> Labels:
    """Finer parts, in which subgroups stay together only if they also have the same label."""
    pairs = parts.astype(np.int64) * (labels.max() + 1) + labels
    _, finer_parts = np.unique(pairs, return_inverse=True)
    return finer_parts.astype(np.int32)
