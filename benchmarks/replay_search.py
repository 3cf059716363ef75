"""The guided search beside a random order, replayed from recorded times on a simulated clock. It needs no GPU.

    OPENBLAS_NUM_THREADS=1 python benchmarks/replay_search.py [--seeds 40] [SPACE...]

The spaces are those of record_spaces.py. The clock mirrors a job on 16 cores: 15 compilers work ahead, and the device
takes whichever candidate is ready first. The guide's CPU time is measured and put on that clock, so the figures vary a
little from run to run. A loss is how much slower the winner is than the best of its space, by the medians of their
samples.
"""

import argparse
import csv
import gzip
import heapq
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from tabulate import tabulate

from tunery.measure.guide import Guide
from tunery.providers import Candidate

SPACES = Path(__file__).with_name("spaces")
COMPILERS = 15
# Loading a candidate and asking the child process to run it.
OVERHEAD_S = 0.001
# One launch for the check and two for the screen. A candidate this many times slower than the best gets only one.
LAUNCHES = 3
HOPELESS_RATIO = 3
# The budget is a fifth of the exhaustive time, and the search leaves 15% of it for the race.
SHARE_OF_EXHAUSTIVE = 0.85 / 5
# A real process also spends its budget on starting up, which leaves fewer tries.
FIXED_TRIES = (60, 100)
TRIES_BEFORE_SPLIT = 30


@dataclass(frozen=True)
class Recording:
    """What one candidate cost on the real machine."""

    compile_s: float
    samples_ms: tuple[float, ...]

    @property
    def time_ms(self) -> float:
        return median(self.samples_ms)


Space = dict[Candidate, Recording]


def read_space(name: str) -> Space:
    """The default is first."""
    space = {}
    with gzip.open(SPACES / f"{name}.csv.gz", "rt", newline="") as file:
        for row in csv.DictReader(file):
            samples_ms = tuple(float(sample) for sample in row["samples_ms"].split())
            space[Candidate("custom", name, row["params"])] = Recording(float(row["compile_s"]), samples_ms)
    return space


class RandomOrder:
    """Stands in for a `Guide`, and learns nothing."""

    def __init__(self, candidates: Sequence[Candidate], first: Iterable[Candidate], seed: int = 0) -> None:
        shuffled = random.Random(seed).sample(candidates, len(candidates))
        self._order = iter(dict.fromkeys([*first, *shuffled]))

    def ask(self) -> Candidate | None:
        return next(self._order, None)

    def tell(self, candidate: Candidate, time_ms: float | None) -> None:
        pass


Order = Guide | RandomOrder


class Device:
    """One GPU with its own compilers, which tries candidates on a simulated clock."""

    def __init__(self, space: Space, make_order: Callable[[], Order], seed: int, now_s: float = 0.0) -> None:
        self.now_s = now_s
        self.guide_s = 0.0
        self.told_ms: dict[Candidate, float] = {}
        """The noisy time of each candidate that is known, in the order of the tries."""
        self._space = space
        self._noise = random.Random(seed)
        self._compilers_free_s = [now_s] * COMPILERS
        self._compiling: dict[Candidate, float] = {}
        """Each candidate that is handed out and not yet tried, with the time at which its code is ready."""
        with self.on_the_clock():
            self.order = make_order()

    @contextmanager
    def on_the_clock(self) -> Iterator[None]:
        """The guide runs on the thread that feeds the device, so the device waits for it."""
        started_s = time.process_time()
        yield
        spent_s = time.process_time() - started_s
        self.guide_s += spent_s
        self.now_s += spent_s

    def tell(self, candidate: Candidate, time_ms: float) -> None:
        self.told_ms[candidate] = time_ms
        with self.on_the_clock():
            self.order.tell(candidate, time_ms)

    def run(self, *, until_s: float = math.inf, tries: float = math.inf) -> None:
        """Search until that time, or until that many candidates are known."""
        while self.now_s <= until_s and len(self.told_ms) < tries:
            self._feed_compilers()
            if not self._compiling:
                return
            self._try_next()

    def _feed_compilers(self) -> None:
        while len(self._compiling) <= COMPILERS:  # one for the device, and one for each compiler
            with self.on_the_clock():
                candidate = self.order.ask()
            if candidate is None:
                return
            start_s = max(self.now_s, heapq.heappop(self._compilers_free_s))
            ready_s = start_s + self._space[candidate].compile_s
            heapq.heappush(self._compilers_free_s, ready_s)
            self._compiling[candidate] = ready_s

    def _try_next(self) -> None:
        candidate = min(self._compiling, key=self._compiling.__getitem__)
        ready_s = self._compiling.pop(candidate)
        recording = self._space[candidate]
        best_ms = min(self.told_ms.values(), default=math.inf)
        self.now_s = max(self.now_s, ready_s) + device_seconds(recording, best_ms)
        self.tell(candidate, min(self._noise.sample(recording.samples_ms, 2)))


def device_seconds(recording: Recording, best_ms: float) -> float:
    launches = 1 if recording.time_ms > HOPELESS_RATIO * best_ms else LAUNCHES
    return OVERHEAD_S + launches * recording.time_ms / 1000


def exhaustive_seconds(space: Space) -> float:
    """An exhaustive search queues all compiling at once, so no compiler ever waits for the device."""
    compilers_free_s = [0.0] * COMPILERS
    now_s = 0.0
    best_ms = math.inf
    for recording in space.values():
        ready_s = heapq.heappop(compilers_free_s) + recording.compile_s
        heapq.heappush(compilers_free_s, ready_s)
        now_s = max(now_s, ready_s) + device_seconds(recording, best_ms)
        best_ms = min(best_ms, recording.time_ms)
    return now_s


def start_search(space: Space, order_type: type[Order], seed: int) -> Device:
    candidates = list(space)
    return Device(space, lambda: order_type(candidates, candidates[:COMPILERS], seed), seed)


def split(space: Space, giver: Device, seed: int) -> Device:
    """A second device, which takes every second untried candidate and the times known so far."""
    with giver.on_the_clock():
        given = giver.order.untried()[::2]
        giver.order.exclude(given)
    taker = Device(space, lambda: Guide(given, [], seed), seed, giver.now_s)
    for candidate, time_ms in giver.told_ms.items():
        taker.tell(candidate, time_ms)
    return taker


def loss(space: Space, tried: Iterable[Candidate]) -> float:
    """The race that follows a search finds the fastest of those that were tried."""
    winner_ms = min(space[candidate].time_ms for candidate in tried)
    best_ms = min(recording.time_ms for recording in space.values())
    return winner_ms / best_ms - 1


def spread(losses: Sequence[float]) -> str:
    percentiles = np.percentile(losses, [50, 90, 100], method="higher")
    return " / ".join(f"{100 * percentile:.1f}" for percentile in percentiles)


def one_device(space: Space, order_type: type[Order], seeds: int) -> dict[str, str]:
    """The cells of a row of the table, by their headings."""
    limit_s = SHARE_OF_EXHAUSTIVE * exhaustive_seconds(space)
    tried_in_time = []
    tried_in_all = []
    guide_ms = []
    for seed in range(seeds):
        device = start_search(space, order_type, seed)
        device.run(until_s=limit_s)
        tried_in_time.append(list(device.told_ms))
        guide_ms.append(1000 * device.guide_s / len(device.told_ms))
        device.run(tries=max(FIXED_TRIES))
        tried_in_all.append(list(device.told_ms))
    cells = {
        "Time": f"{limit_s:.2f} s",
        "Tried": f"{median(map(len, tried_in_time)):.0f}",
        "CPU a try": f"{median(guide_ms):.2f} ms",
        "In that time": spread([loss(space, tried) for tried in tried_in_time]),
    }
    for tries in FIXED_TRIES:
        cells[f"{tries} tries"] = spread([loss(space, tried[:tries]) for tried in tried_in_all])
    return cells


def two_devices(space: Space, seeds: int) -> str:
    """After the split, each device runs for half of the time that is left."""
    limit_s = SHARE_OF_EXHAUSTIVE * exhaustive_seconds(space)
    losses = []
    for seed in range(seeds):
        giver = start_search(space, Guide, seed)
        giver.run(until_s=limit_s, tries=TRIES_BEFORE_SPLIT)
        until_s = giver.now_s + (limit_s - giver.now_s) / 2
        taker = split(space, giver, seed)
        giver.run(until_s=until_s)
        taker.run(until_s=until_s)
        losses.append(loss(space, giver.told_ms | taker.told_ms))
    return spread(losses)


def main() -> None:
    recorded = sorted(path.name.removesuffix(".csv.gz") for path in SPACES.glob("*.csv.gz"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spaces", nargs="*", default=recorded, metavar="SPACE", help=", ".join(recorded))
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()

    rows = []
    for name in arguments.spaces:
        space = read_space(name)
        guided = one_device(space, Guide, arguments.seeds)
        guided["Two devices"] = two_devices(space, arguments.seeds)
        rows.append({"Space": name, "Order": "guided"} | guided)
        rows.append({"Space": name, "Order": "random"} | one_device(space, RandomOrder, arguments.seeds))
    print(f"Losses in percent over {arguments.seeds} seeds: median / 90th percentile / worst")
    print(tabulate(rows, headers="keys", tablefmt="github"))


if __name__ == "__main__":
    main()
