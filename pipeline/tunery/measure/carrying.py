"""Finding the winners of an older build among the candidates that this build lists."""

from collections.abc import Sequence

from tunery.providers import Candidate


def counterpart(old: Candidate, listed: Sequence[Candidate], *, searches: bool) -> Candidate | None:
    """None if its solver is gone. Where only its parameters are, the solver's first set stands in.

    That follows a library which numbers its kernels anew in each build. One that searches lists no parameters, and
    refuses those that it no longer takes when they are loaded.
    """
    of_solver = [candidate for candidate in listed if candidate.solver == old.solver]
    if not of_solver:
        return None
    return old if searches or old in of_solver else of_solver[0]
