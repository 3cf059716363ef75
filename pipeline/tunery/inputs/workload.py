"""A named set of problems with call counts."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from tunery.consumers import Application
from tunery.consumers.registry import find_key
from tunery.problems.problem import Problem

# A problem's id and its find key. With size-1 axes, NCHW and NHWC can be the same work under two keys.
Identity = tuple[str, str | None]


@dataclass(slots=True)
class Entry:
    """One distinct problem of a workload, under one find key."""

    problem: Problem
    find_key: str | None
    executions: int
    """How often the input says that it ran."""

    @property
    def identity(self) -> Identity:
        return self.problem.id, self.find_key

    @property
    def calls(self) -> int:
        """The problem's weight. One that the input names but never runs still counts once."""
        return max(1, self.executions)


class Workload:
    """The distinct problems of a model or an application, with their calls. Iterating gives its entries."""

    def __init__(self, name: str, calls: Iterable[tuple[Problem, int]] = ()) -> None:
        self.name = name
        self.applications: list[Application] = []
        """What its inputs say of the applications that they come from."""
        self.untuned_flops: Counter[str] = Counter()
        """The FLOPs of a model's operations that cannot be tuned, by name."""
        self._entries: dict[Identity, Entry] = {}
        self.add(calls)

    def add(self, calls: Iterable[tuple[Problem, int]]) -> None:
        """Count these calls too."""
        # A key takes a while to build, and readers of logs give the same few objects again and again.
        known: dict[int, Entry] = {}
        for problem, count in calls:
            entry = known.get(id(problem))
            if entry is None:
                entry = Entry(problem, find_key(problem), 0)
                entry = self._entries.setdefault(entry.identity, entry)
                if entry.problem is problem:  # only then is it kept alive, and its address not reused
                    known[id(problem)] = entry
            entry.executions += count

    def take_from(self, other: "Workload") -> None:
        """Count another workload's calls too. It must not be used afterwards."""
        for identity, entry in other._entries.items():
            if self._entries.setdefault(identity, entry) is not entry:
                self._entries[identity].executions += entry.executions
        self.applications += other.applications
        self.untuned_flops.update(other.untuned_flops)

    def keep_only(self, identities: Container[Identity]) -> None:
        self._entries = {identity: entry for identity, entry in self._entries.items() if identity in identities}

    @classmethod
    def union(cls, name: str, workloads: Iterable["Workload"]) -> "Workload":
        """One workload with the calls of all."""
        united = cls(name)
        for workload in workloads:
            united.add((entry.problem, entry.calls) for entry in workload)
            united.applications += workload.applications
            united.untuned_flops.update(workload.untuned_flops)
        return united

    @property
    def problems(self) -> list[Problem]:
        """Each problem once, also if it has two find keys."""
        return list(dict.fromkeys(entry.problem for entry in self))

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)
