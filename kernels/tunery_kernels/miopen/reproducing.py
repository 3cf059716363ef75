"""Running one candidate in MIOpenDriver."""

import shlex
from collections.abc import Mapping

from tunery.consumers.notation import DRIVER
from tunery.consumers.registry import notation
from tunery.formats.miopen.keys import perf_key
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.records import perf_lines
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Reproducer

_FOLDER = "db"


def driver_reproducer(problem: Problem, candidate: Candidate, facts: Mapping[str, str]) -> Reproducer | None:
    """The parameters reach MIOpen as the only record of a user perf-db, and no installed database is seen."""
    command = notation(DRIVER).write(problem)
    key = perf_key(problem)
    if command is None or key is None:
        return None
    target = MiopenTarget(user=True, user_version=facts["user_version"])
    is_norm = BatchNorm.of(problem) is not None
    name = target.batchnorm_db(facts["db_name"]) if is_norm else target.perf_db(facts["db_name"])
    entry = {candidate.solver: candidate.params} if candidate.params else {}
    solution = "" if is_norm else f" -S {shlex.quote(candidate.solver)}"
    return Reproducer(
        command=f"{command}{solution} -V 1",
        variables={"MIOPEN_USER_DB_PATH": _FOLDER, "MIOPEN_SYSTEM_DB_PATH": _FOLDER},
        files={f"{_FOLDER}/{name}": "".join(f"{line}\n" for line in perf_lines({key: entry}))},
    )
