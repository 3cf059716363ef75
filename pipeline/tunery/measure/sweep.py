"""A first, unchecked look at thousands of candidates, many to a request, which picks the few that are worth a check."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tunery.measure.device_buffers import DeviceBuffers
from tunery.providers import Candidate, CandidateError, Status

# A job with more candidates than this is swept, if its provider allows it. About as many then get into its race.
MAX_UNSWEPT = 64
# How many candidates one request has.
BATCH = 128
# A first launch is cold. If it is this many times behind even so, there is no second.
_FAR_BEHIND = 2.0


class Swept(NamedTuple):
    """What a sweep saw of one candidate."""

    time_ms: float
    """Of a single launch, so it has more overhead than a sample has."""
    workspace_bytes: int


def sweep(buffers: DeviceBuffers, candidates: Sequence[Candidate], best_ms: float = math.inf) -> list[Swept | None]:
    """Runs in the child. None for one that the library declines. `best_ms` is that of the earlier batches."""
    results: list[Swept | None] = []
    for candidate in candidates:
        try:
            buffers.load(candidate, b"")
            time_ms = buffers.time_one_launch(candidate)
            if time_ms < _FAR_BEHIND * best_ms:
                time_ms = min(time_ms, buffers.time_one_launch(candidate))
        except CandidateError as error:
            if error.status is not Status.SKIPPED:
                raise
            results.append(None)
        else:
            best_ms = min(best_ms, time_ms)
            results.append(Swept(time_ms, buffers.kernel(candidate).workspace_bytes))
    return results
