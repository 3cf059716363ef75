"""Which part of a workload matters most, and which part cannot be tuned."""

from collections import defaultdict
from collections.abc import Sequence

from tunery.errors import log, some_of
from tunery.inputs.workload import Identity, Workload
from tunery.problems.costs import cost_of, flops

# Sums of floats may fall short of their total by rounding.
_ROUNDING = 1e-12
_LEAST_SHOWN = 0.001


def heaviest(workloads: Sequence[Workload], share: float) -> list[Workload]:
    """The workloads with only the fewest problems that make up this share of their estimated time together."""
    weights: dict[Identity, float] = defaultdict(float)
    for workload in workloads:
        for entry in workload:
            weights[entry.identity] += entry.calls * cost_of(entry.problem)
    total = sum(weights.values())
    kept: set[Identity] = set()
    kept_weight = 0.0
    for identity in sorted(weights, key=weights.__getitem__, reverse=True):
        if kept and share < 1 and kept_weight >= (share - _ROUNDING) * total:
            break
        kept.add(identity)
        kept_weight += weights[identity]
    message = "Kept %d of %d problems, which make up %.1f%% of the estimated time"
    log.info(message, len(kept), len(weights), 100 * kept_weight / total if total else 100)
    for workload in workloads:
        workload.keep_only(kept)
    return [workload for workload in workloads if workload]


def untuned_sentence(workload: Workload) -> str:
    """What a model has besides its problems. An operation with no FLOPs is one whose work is not known."""
    untuned = workload.untuned_flops
    total = max(1, untuned.total() + sum(entry.calls * (flops(entry.problem) or 0) for entry in workload))
    shares = {name: count / total for name, count in untuned.most_common()}
    groups = {
        "": [f"{name} {share:.1%}" for name, share in shares.items() if share >= _LEAST_SHOWN],
        f"each under {_LEAST_SHOWN:.1%}: ": [name for name, share in shares.items() if 0 < share < _LEAST_SHOWN],
        "of unknown size: ": [name for name, share in shares.items() if share == 0],
    }
    listed = "; ".join(heading + some_of(names) for heading, names in groups.items() if names)
    return f"{untuned.total() / total:.1%} of the FLOPs cannot be tuned ({listed})"
