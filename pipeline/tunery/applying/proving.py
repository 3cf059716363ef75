"""`tunery prove`: timing an application with and without a release, in alternation."""

import math
import os
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunery.applying.running import run_to_end, variables_under
from tunery.capturing.application import command_words
from tunery.errors import InputError, log
from tunery.options.applying import DEFAULT_PAIRS, ApplyOptions
from tunery.problems.arguments import as_int
from tunery.support.files import StrPath

_CONFIDENCE = 0.95
_LINE_END = re.compile(rb"[\r\n]")
_MAX_LINE_BYTES = 1 << 16
_SHOWN_BYTES = 2000
# What a process under `tunery run` says as it ends.
_COUNTS = re.compile(r"\d+ calls ran winners.*(\n  \d+: .*)*")


@dataclass(frozen=True)
class Proof:
    """An application's speed under a release, relative to its speed without."""

    ratio: float
    """Above 1 it is faster. This is the geometric mean over the pairs of runs."""
    low: float
    """The lower end of the ratio's 95% interval, as `high` is the upper one."""
    high: float
    without_release: Sequence[float]
    """The figure of each run: its wall time in seconds, or the median of the metric."""
    with_release: Sequence[float]

    @classmethod
    def of(cls, without_release: Sequence[float], with_release: Sequence[float], *, is_rate: bool) -> "Proof":
        """Student's interval for the logarithms of the pairs' ratios."""
        from scipy import stats

        sign = -1 if is_rate else 1
        logs = [sign * math.log(before / after) for before, after in zip(without_release, with_release, strict=True)]
        mean = statistics.fmean(logs)
        margin = float(stats.t.ppf((1 + _CONFIDENCE) / 2, len(logs) - 1) * stats.sem(logs))
        return cls(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin), without_release, with_release)

    @property
    def verdict(self) -> str:
        """`faster` or `slower` if the whole interval says so, and else `inconclusive`."""
        if self.low > 1:
            return "faster"
        return "slower" if self.high < 1 else "inconclusive"


class _MetricFilter:
    """Takes the numbers that a pattern finds in one stream, and shows nothing but keeps its end."""

    def __init__(self, pattern: re.Pattern[str] | None, found: list[str], tail: bytearray) -> None:
        self._pattern = pattern
        self._found = found
        self._tail = tail
        self._unfinished = b""

    def feed(self, data: bytes, *, more: bool) -> bytes:
        self._tail[:] = (self._tail + data)[-_SHOWN_BYTES:]
        *lines, unfinished = _LINE_END.split(self._unfinished + data)
        self._unfinished = unfinished[-_MAX_LINE_BYTES:]
        if self._pattern:
            for line in lines:
                self._found += self._pattern.findall(line.decode(errors="replace"))
        return b""

    def flush(self, *, final: bool) -> bytes:
        return self.feed(b"\n", more=False) if final else b""


def _metric_pattern(metric: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(metric)
    except re.error as error:
        raise InputError(f"the metric is no regular expression: {error}") from None
    if pattern.groups != 1:
        raise InputError(f"the metric needs one group round its number, as in 'step (\\S+) ms', got {metric!r}")
    return pattern


def _as_figure(text: str) -> float:
    try:
        figure = float(text)
    except ValueError:
        figure = math.nan
    if not 0 < figure < math.inf:
        raise InputError(f"the metric has found {text[:40]!r}, which is no number above 0")
    return figure


def _figure_of_run(command: Sequence[str], variables: Mapping[str, str], pattern: re.Pattern[str] | None) -> float:
    found: list[str] = []
    tail = bytearray()
    started = time.perf_counter()
    status = run_to_end(command, variables, lambda: _MetricFilter(pattern, found, tail))
    seconds = time.perf_counter() - started
    run = "a run with the release" if variables else "a run"
    output = tail.decode(errors="replace").strip()
    if status:
        raise InputError(f"{run} ended with the status {status}. Its output ends:\n{output}")
    if pattern and not found:
        raise InputError(f"{run} printed nothing that the metric matches. Its output ends:\n{output}")
    if counts := _COUNTS.search(output):
        log.info("%s", counts[0])
    return statistics.median(map(_as_figure, found)) if pattern else seconds


def prove(
    release: StrPath,
    command: Sequence[StrPath],
    options: ApplyOptions | None = None,
    *,
    pairs: int = DEFAULT_PAIRS,
    metric: str | None = None,
    is_rate: bool = False,
    device: str | None = None,
    check: bool = True,
) -> Proof:
    """Run a command with and without a release, in alternation, after one run of each that fills the caches.

    Raises InputError if a run fails.

    Args:
        release: A release, or the folder that it is current in.
        command: The application or its launcher, as a list of words.
        options: Which winners PyTorch runs.
        pairs: How many runs of each are counted.
        metric: A regular expression with one group, which finds a time in the output. By default the wall time counts.
        is_rate: The metric is a rate, such as tokens a second, so more is better.
        device: As for `run`.
        check: As for `run`.
    """
    words = command_words(command)
    pattern = None if metric is None else _metric_pattern(metric)
    if as_int(pairs, "pairs") < 2:
        raise InputError(f"an interval needs 2 pairs or more, got {pairs}")
    if is_rate and pattern is None:
        raise InputError("a rate needs a metric that finds it")
    figures: dict[bool, list[float]] = {False: [], True: []}
    with variables_under(release, options or ApplyOptions(), device, check) as variables:
        if loaded := [name for name, value in variables.items() if os.environ.get(name) == value and os.sep in value]:
            raise InputError(f"{loaded[0]} loads the release already, so no run would be without it; unset it")
        for number in range(1 + pairs):
            # Each goes first in turn, so that a drift favours neither.
            for is_with in (False, True) if number % 2 else (True, False):
                figures[is_with].append(_figure_of_run(words, variables if is_with else {}, pattern))
            title = f"Pair {number} of {pairs}" if number else "Warm-up"
            log.info("%s: %.4g without the release, %.4g with it", title, figures[False][-1], figures[True][-1])
    return Proof.of(figures[False][1:], figures[True][1:], is_rate=is_rate)
