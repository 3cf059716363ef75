"""Finding a selector's ranking among the candidates that a provider has listed."""

from collections.abc import Sequence

from tunery.measure.jobs import Predicted
from tunery.providers import Candidate, Solver


def in_predicted_order(candidates: Sequence[Candidate], predicted: Sequence[Predicted]) -> list[Candidate]:
    """Those that the ranking names. Where it has none of a solver's listed parameters, the first set stands in."""
    listed = {(candidate.solver, candidate.params): candidate for candidate in candidates}
    firsts = {candidate.solver: candidate for candidate in reversed(candidates)}
    named_solvers = {solver for solver, params in predicted if (solver, params) in listed}
    found = []
    for solver, params in predicted:
        if params is not None and (solver, params) in listed:
            found.append(listed[solver, params])
        elif solver in firsts and solver not in named_solvers:
            found.append(firsts[solver])
    return list(dict.fromkeys(found))


def leading_solvers(solvers: Sequence[Solver], predicted: Sequence[Predicted], count: int) -> list[Solver]:
    """The first few of the ranking, and then those that it lacks."""
    places = {name: place for place, (name, _) in reversed(list(enumerate(predicted)))}
    return sorted(solvers, key=lambda solver: places.get(solver.name, len(predicted)))[:count]
