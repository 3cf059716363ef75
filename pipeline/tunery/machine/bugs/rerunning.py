"""Running a suspect again on this machine, for its library's log."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tunery.errors import Unavailable
from tunery.machine.bugs.suspects import Suspect
from tunery.measure.jobs import Job, RaceResult
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, provider_class

# Of a longer log, this much of the start and of the end is kept.
_KEPT_BYTES = 1 << 20


class Rerun(NamedTuple):
    """What became of the candidate this time."""

    outcome: str
    log: str | None = None


def _shortened(log: Path) -> str:
    size = log.stat().st_size
    with log.open("rb") as file:
        if size <= 2 * _KEPT_BYTES:
            return file.read().decode(errors="replace")
        start = file.read(_KEPT_BYTES).rpartition(b"\n")[0]  # whole lines, so that no half of a path is left
        file.seek(size - _KEPT_BYTES)
        end = file.read().partition(b"\n")[2]
    return (start + b"\n[the middle is left out]\n" + end).decode(errors="replace")


def _outcome(candidate: Candidate, result: RaceResult) -> str:
    for timed in result.timed:
        if timed.candidate == candidate:
            return f"ok, in {timed.time_ms:.4g} ms with logging on"
    own = [failed for failed in result.failed if failed.candidate == candidate]
    return "; ".join(f"{failed.status}: {failed.message}" for failed in own or result.failed)


def rerun(suspect: Suspect, problem: Problem, settings: MeasureSettings) -> Rerun:
    """Only on the suspect's own device and build. It races the default too, and stores nothing."""
    candidate = Candidate(suspect.engine, suspect.solver, suspect.params, suspect.algorithm)
    job = Job(suspect.provider, problem, suspect.find_key, candidates=(candidate,), is_final=True, checks_all=True)
    settings = replace(settings, options={**settings.options, "logging": "on"})
    with tempfile.NamedTemporaryFile() as log:
        try:
            variables = provider_class(suspect.provider).log_variables
            with closing(Supervisor(settings, variables, transcript=Path(log.name))) as supervisor:
                info = supervisor.start(suspect.provider)
                if (info.device.name, info.build) != (suspect.device, suspect.build):
                    raise Unavailable(f"this machine has {info.device.name} with the build {info.build}")
                log.truncate(0)  # what the library said while it was asked about itself
                result = supervisor.run(job)
        except Unavailable as reason:
            return Rerun(f"not run: {reason}")
        return Rerun(_outcome(candidate, result), _shortened(Path(log.name)))
