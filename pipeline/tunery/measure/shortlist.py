"""Which of a race's candidates get the thorough check. Only those can be published."""

from collections.abc import Sequence

from tunery.measure.hopeless import CLEAR_LOSS
from tunery.measure.jobs import Timed
from tunery.providers import Candidate

# Problems that share their parameters may need another set than their best.
_FASTEST = 8
# Slow candidates take the longest to check. A slow fallback must be this many times as fast as the one after it.
_MIN_FALLBACK_GAIN = 1.5


def _best_of_each_solver(ranking: Sequence[Timed]) -> list[Timed]:
    best: dict[str, Timed] = {}
    for timed in ranking:
        best.setdefault(timed.candidate.solver, timed)
    return list(best.values())


def _workspace_fallbacks(ranking: Sequence[Timed]) -> list[Timed]:
    """Those that need less workspace than every faster one. Under any limit on the workspace, one of them wins."""
    fallbacks: list[Timed] = []
    for timed in ranking:
        if not fallbacks or timed.workspace_bytes < fallbacks[-1].workspace_bytes:
            fallbacks.append(timed)
    return fallbacks


def _useful_fallbacks(ranking: Sequence[Timed]) -> list[Timed]:
    """Without the slow ones that gain little on another which needs less workspace."""
    useful: list[Timed] = []
    for timed in reversed(_workspace_fallbacks(ranking)):
        is_slow = timed.time_ms > CLEAR_LOSS * ranking[0].time_ms
        if not (useful and is_slow and _MIN_FALLBACK_GAIN * timed.time_ms > useful[0].time_ms):
            useful.insert(0, timed)
    return useful


def shortlist(ranking: Sequence[Timed], default: Candidate | None, runners_up: int) -> list[Candidate]:
    """`ranking` has the winner first, and so has the result. `runners_up` is as `Provider.runners_up`."""
    leaders = _best_of_each_solver(ranking)[: 1 + runners_up]
    leading_solvers = {timed.candidate.solver for timed in leaders}
    # Some files cannot state parameters, and then need the solver as it is without any.
    plain = [timed for timed in ranking if timed.candidate.solver in leading_solvers and not timed.candidate.params]
    chosen = [
        *ranking[:1],
        *(timed for timed in ranking if timed.candidate == default),
        *_useful_fallbacks(ranking),
        *leaders,
        *plain,
        *ranking[: min(_FASTEST, runners_up)],
    ]
    return list(dict.fromkeys(timed.candidate for timed in chosen))
