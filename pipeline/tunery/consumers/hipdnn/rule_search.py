"""The greedy search that chooses a compact table's rules.

Giving an engine to a subgroup has a cost: its shares of the two overall losses, plus a penalty if that puts a problem
over its own bound. A rule's gain is the cost that it saves when it is put in front of all the rules chosen so far.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tunery.consumers.hipdnn.rule_families import Family, Indices
from tunery.consumers.hipdnn.rule_losses import NEGLIGIBLE, NO_RULE, Floats, Losses, overall_limits
from tunery.formats.hipdnn.table import Rule
from tunery.options.publishing import LossBounds

# Scoring all rules is costly, so one round takes every rule that gains at least this share of what the best one does.
_SHARE_OF_BEST = 0.7
# Finite, so that sums and differences stay numbers; and beyond any gain, as all other costs add up to about 1.
_FORBIDDEN_COST = 1e6


def search_rules(families: Sequence[Family], losses: Sequence[Losses], bounds: LossBounds) -> list[Rule]:
    """Rules, in file order, that aim to be within the bounds. `losses` has an entry for each family."""
    search = _Search(families, losses, bounds.overall, penalty=0.0)
    rules = search.run()
    if bounds.per_problem is None:
        return rules

    # That search ignored the bound for one problem, and then spent an exact rule on each subgroup over it.
    # A second one counts that rule as a cost. A rule is worth about what the first search's last one gained.
    penalty = max(search.last_gain, NEGLIGIBLE)
    second_rules = _Search(families, losses, bounds.overall, penalty).run()
    return second_rules if len(second_rules) < len(rules) else rules


class _Offer(NamedTuple):
    """A rule that could be added. Offers sort with the greatest gain first, and the other fields break ties."""

    negated_gain: float
    family_index: int
    partition_index: int
    part: int
    engine_index: int

    @property
    def gain(self) -> float:
        return -self.negated_gain


class _Repair(NamedTuple):
    """A subgroup that an exact rule would help. Repairs sort with the greatest loss first."""

    negated_loss: float
    family_index: int
    subgroup_index: int

    @property
    def is_over_bound(self) -> bool:
        return self.negated_loss == -math.inf


class _Assignment:
    """The engine that the rules chosen so far give to each subgroup of one family."""

    def __init__(self, family_index: int, family: Family, losses: Losses, penalty: float) -> None:
        self.family = family
        self.losses = losses
        self._family_index = family_index
        self._all_subgroups = np.arange(len(family.subgroups))
        self._engines = np.full(len(family.subgroups), NO_RULE, dtype=np.intp)
        self._costs = losses.shares.sum(axis=0) + losses.imagined_costs
        """By subgroup and engine."""
        self._costs[losses.over_bound] += penalty
        self._costs[losses.forbidden] += _FORBIDDEN_COST

    def assign(self, subgroups: Indices, engine_index: int) -> None:
        self._engines[subgroups] = engine_index

    def gain(self, subgroups: Indices, engine_index: int) -> float:
        """The cost that giving this engine to these subgroups would save."""
        present_costs = self._costs[subgroups, self._engines[subgroups]]
        return float((present_costs - self._costs[subgroups, engine_index]).sum())

    def _present_shares(self) -> Floats:
        """By measure and subgroup."""
        return self.losses.shares[..., self._all_subgroups, self._engines]

    def overall_loss(self) -> Floats:
        """The family's share of the overall loss, by measure."""
        loss: Floats = self._present_shares().sum(axis=1)
        return loss

    def offers(self) -> Iterator[_Offer]:
        """Score every possible rule, and offer those that come near the best one seen so far."""
        present_costs = self._costs[self._all_subgroups, self._engines]
        gains = np.ascontiguousarray((present_costs[:, np.newaxis] - self._costs).T)  # by engine and subgroup
        # A rule can ask for a channel stride of 1, but not for "any other than 1". Parts of other layouts are given a
        # loss, so that they are never offered.
        channels_last_gains = np.where(self.family.is_channels_last, gains, -1.0)

        best_gain = NEGLIGIBLE
        for partition_index, partition in enumerate(self.family.partitions):
            subgroup_gains = channels_last_gains if partition.channels_last else gains
            for engine_index in range(NO_RULE + 1, len(self.family.engines)):
                part_gains = np.bincount(partition.parts, weights=subgroup_gains[engine_index])
                best_gain = max(best_gain, part_gains.max())
                for part in np.flatnonzero(part_gains >= _SHARE_OF_BEST * best_gain):
                    gain = float(part_gains[part])
                    yield _Offer(-gain, self._family_index, partition_index, int(part), engine_index)

    def repairs(self) -> Iterator[_Repair]:
        """The subgroups that lose something now, and need not. Being over the bound counts as an infinite loss."""
        is_over_bound = self.losses.over_bound[self._all_subgroups, self._engines]
        present_losses = np.where(is_over_bound, np.inf, self._present_shares().max(axis=0))
        can_be_repaired = self.losses.repair_engine != NO_RULE
        for subgroup_index in np.flatnonzero((present_losses > NEGLIGIBLE) & can_be_repaired):
            yield _Repair(-float(present_losses[subgroup_index]), self._family_index, int(subgroup_index))


class _Search:
    """One run of the search, from an empty table. `penalty` is the cost of a subgroup that is over its bound."""

    def __init__(
        self, families: Sequence[Family], losses: Sequence[Losses], overall_bound: float, penalty: float
    ) -> None:
        self._assignments = [
            _Assignment(index, family, losses[index], penalty) for index, family in enumerate(families)
        ]
        self._limits = overall_limits(overall_bound)
        self._penalty = penalty
        self._chosen: list[Rule] = []
        """In the order of choosing, which is the reverse of the file's."""
        self.last_gain = 0.0
        """That of the last offer that was considered."""

    def run(self) -> list[Rule]:
        """The rules, in file order."""
        # With a penalty, rules may be worth adding even where the empty table is within the overall bound.
        if self._penalty or not self._is_within_overall_bound():
            self._add_greedy_rules()
        self._add_repairs()
        return list(reversed(self._chosen))

    def _is_within_overall_bound(self) -> bool:
        loss = sum(assignment.overall_loss() for assignment in self._assignments)
        return bool((loss <= self._limits).all())

    def _has_enough_rules(self) -> bool:
        if not self._is_within_overall_bound():
            return False
        if not self._penalty:
            return True
        # Go on while a rule saves the repairs of two subgroups, since that shortens the table.
        return self.last_gain < 2 * self._penalty

    def _add_greedy_rules(self) -> None:
        """Add the most gainful rules, round after round, until there are enough or none gains anything."""
        while offers := self._score_all_rules():
            least_gain = offers[0].gain * _SHARE_OF_BEST
            while offers and offers[0].gain >= least_gain:
                offer = heapq.heappop(offers)
                assignment = self._assignments[offer.family_index]
                partition = assignment.family.partitions[offer.partition_index]
                captured = np.flatnonzero(partition.parts == offer.part)

                self.last_gain = assignment.gain(captured, offer.engine_index)
                if self.last_gain < offer.gain - NEGLIGIBLE:
                    # Rules that were added since it was scored have taken some of its gain, so it queues again.
                    heapq.heappush(offers, offer._replace(negated_gain=-self.last_gain))
                    continue

                self._add(assignment, captured, offer.engine_index, channels_last=partition.channels_last)
                if self._has_enough_rules():
                    return

    def _score_all_rules(self) -> list[_Offer]:
        """A heap, with the best offer first."""
        offers: list[_Offer] = []
        for assignment in self._assignments:
            offers += assignment.offers()
        heapq.heapify(offers)
        return offers

    def _add_repairs(self) -> None:
        """Add an exact rule for each subgroup that is over its bound, and for more while the overall loss is."""
        repairs: list[_Repair] = []
        for assignment in self._assignments:
            repairs += assignment.repairs()
        for repair in sorted(repairs):
            if not repair.is_over_bound and self._is_within_overall_bound():
                return
            assignment = self._assignments[repair.family_index]
            engine_index = int(assignment.losses.repair_engine[repair.subgroup_index])
            self._add(assignment, np.array([repair.subgroup_index]), engine_index)

    def _add(
        self, assignment: _Assignment, captured: Indices, engine_index: int, *, channels_last: bool = False
    ) -> None:
        self._chosen.append(assignment.family.rule(captured, engine_index, channels_last=channels_last))
        assignment.assign(captured, engine_index)
