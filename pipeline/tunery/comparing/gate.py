"""Whether a new release may replace the current one."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tunery.comparing.differences import Difference, diff
from tunery.errors import Refused, log
from tunery.measure.jobs import Job, RaceResult
from tunery.options.publishing import Thresholds
from tunery.store.rows import problem_from_row

_REASONS_SHOWN = 20

Retime = Callable[[Sequence[Difference]], Sequence[RaceResult | None]]
"""Races each old and new winner side by side. None where there is no such device."""


class Regression(Refused):
    def __init__(self, regressions: Sequence[Difference], current: Path, kept: Path) -> None:
        self.regressions = list(regressions)
        more = len(regressions) - _REASONS_SHOWN
        lines = [
            f"{current} is left as it is, because the new release is worse on {len(regressions)} problems:",
            *(f"  {own}" for own in regressions[:_REASONS_SHOWN]),
            *[f"  and {more} more"] * (more > 0),
            f"`tunery diff` on {current} and {kept} shows all changes, and --force publishes all the same",
        ]
        super().__init__("\n".join(lines))


def retiming_job(suspect: Difference) -> Job:
    assert suspect.old
    assert suspect.new
    assert suspect.provider
    problem = problem_from_row({"graph": suspect.graph, "find_key": suspect.key})
    candidates = tuple(dict.fromkeys([suspect.new.candidate, suspect.old.candidate]))
    return Job(suspect.provider, problem, suspect.key, candidates=candidates, is_final=True)


def _stands(suspect: Difference, race: RaceResult | None, threshold: float) -> bool:
    """An old winner that now fails is no loss. An old build cannot be run again, so its recorded time counts."""
    assert suspect.old
    assert suspect.new
    assert suspect.old.time_ms
    times_ms = {outcome.candidate: outcome.time_ms for outcome in race.timed} if race else {}
    if suspect.new.candidate not in times_ms:
        return True
    if suspect.old.candidate not in times_ms:
        return not (race and race.complete)
    old_ms = times_ms[suspect.old.candidate]
    if suspect.old.build != suspect.new.build:
        old_ms = min(old_ms, suspect.old.time_ms)
    return times_ms[suspect.new.candidate] > (1 + threshold) * old_ms


def regressions(current: Path, draft: Path, thresholds: Thresholds, retime: Retime | None = None) -> list[Difference]:
    found = diff(current, draft, thresholds).regressions
    suspects = [own for own in found if own.old and own.new and own.new.build] if retime else []
    races = zip(suspects, retime(suspects), strict=True) if retime and suspects else ()
    cleared = {suspect for suspect, race in races if not _stands(suspect, race, thresholds.sampled)}
    if cleared:
        log.info("%d problems looked slower than in %s, and are not when timed side by side", len(cleared), current)
    return [own for own in found if own not in cleared]
