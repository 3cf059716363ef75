"""Whether a new release may replace the current one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tunery.comparing.differences import Diff, Difference, Winner, diff
from tunery.comparing.wrong_holdings import WrongHolding
from tunery.errors import Refused, log
from tunery.measure.jobs import Job, RaceResult
from tunery.options.publishing import Thresholds
from tunery.providers import Candidate
from tunery.store.problem_texts import stored_problem

_REASONS_SHOWN = 20

Retime = Callable[[Sequence[Difference]], Sequence[RaceResult | None]]
"""Races each old and new winner side by side. A result is None where there is no such device."""


class Regression(Refused):
    """The gate has refused a release. `regressions` lists the problems on which it is worse than the current one."""

    def __init__(self, regressions: Sequence[Difference], current: Path, kept: Path) -> None:
        self.regressions = list(regressions)
        lines = [f"{current} is left as it is, because the new release is worse on {len(regressions)} problems:"]
        lines += [f"  {difference}" for difference in regressions[:_REASONS_SHOWN]]
        if len(regressions) > _REASONS_SHOWN:
            lines.append(f"  and {len(regressions) - _REASONS_SHOWN} more")
        lines.append(f"`tunery diff` on {current} and {kept} shows all changes, and --force publishes all the same")
        super().__init__("\n".join(lines))


def _winners(suspect: Difference) -> tuple[Winner, Winner]:
    """The old and the new one. Only a problem that has both is timed again."""
    assert suspect.old
    assert suspect.new
    return suspect.old, suspect.new


def retiming_job(suspect: Difference) -> Job:
    """The job that races a problem's old and new winner on one device."""
    old, new = _winners(suspect)
    assert suspect.provider
    candidates = tuple(dict.fromkeys([new.candidate, old.candidate]))
    problem = stored_problem(suspect.graph, suspect.key)
    return Job(suspect.provider, problem, suspect.key, candidates=candidates, is_final=True)


def _is_worth_retiming(difference: Difference) -> bool:
    """Whether the new winner was measured and looks slower, surely or not."""
    old = difference.old
    new = difference.new
    if old is None or new is None or new.build is None:
        return False
    if difference.verdict == "slower":
        return True
    if difference.verdict != "inconclusive" or old.build is None:
        return False
    # Timing one candidate beside itself would settle nothing.
    return (difference.ratio or 1) > 1 and old.candidate != new.candidate


def _times_ms(race: RaceResult | None) -> dict[Candidate, float]:
    return {outcome.candidate: outcome.time_ms for outcome in race.timed} if race else {}


def _is_still_slower(suspect: Difference, race: RaceResult | None, threshold: float) -> bool:
    """For a winner that is surely slower by the records. It stays a regression unless the race clears it."""
    old, new = _winners(suspect)
    times_ms = _times_ms(race)
    if race is None or new.candidate not in times_ms:
        return True
    if old.candidate not in times_ms:
        return not race.complete  # an old winner that now fails is no loss
    old_ms = times_ms[old.candidate]
    if old.build != new.build and old.time_ms:
        old_ms = min(old_ms, old.time_ms)  # the old build cannot be run again, so its recorded time counts
    return times_ms[new.candidate] > (1 + threshold) * old_ms


def _proves_slower(suspect: Difference, race: RaceResult | None, threshold: float) -> Difference | None:
    """For a winner that noise may have made look slower. If it is, returns the regression with the race's times."""
    old, new = _winners(suspect)
    times_ms = _times_ms(race)
    old_ms = times_ms.get(old.candidate)
    new_ms = times_ms.get(new.candidate)
    if old_ms is None or new_ms is None or new_ms <= (1 + threshold) * old_ms:
        return None
    return replace(suspect, verdict="slower", old=replace(old, time_ms=old_ms), new=replace(new, time_ms=new_ms))


def _without_wrong_winners(compared: Diff, wrong: Sequence[WrongHolding]) -> Diff:
    """It is no loss to lose a wrong winner, however fast it was."""
    excused = {(held.device, held.provider, held.problem_id, held.candidate) for held in wrong}
    differences = []
    for change in compared.differences:
        if not change.old or (change.device, change.provider, change.problem_id, change.old.candidate) not in excused:
            differences.append(change)
    return replace(compared, differences=differences)


def regressions(
    current: Path,
    draft: Path,
    thresholds: Thresholds,
    retime: Retime | None = None,
    wrong: Sequence[WrongHolding] = (),
) -> list[Difference]:
    """The problems that the draft loses or slows. With `retime`, a race side by side has the last word.

    `wrong` are the current release's candidates that have been found wrong.
    """
    compared = _without_wrong_winners(diff(current, draft, thresholds), wrong)
    suspects = [difference for difference in compared.differences if _is_worth_retiming(difference)]
    if retime is None or not suspects:
        return compared.regressions

    cleared = set()
    proven = []
    for suspect, race in zip(suspects, retime(suspects), strict=True):
        if suspect.verdict == "inconclusive":
            regression = _proves_slower(suspect, race, thresholds.sampled)
            if regression:
                proven.append(regression)
        elif not _is_still_slower(suspect, race, thresholds.sampled):
            cleared.add(suspect)
    if cleared:
        log.info("%d problems looked slower than in %s, and are not when timed side by side", len(cleared), current)
    return [difference for difference in compared.regressions if difference not in cleared] + proven
