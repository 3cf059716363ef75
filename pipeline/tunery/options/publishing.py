"""What can be chosen about a release."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tunery.errors import InputError
from tunery.formats.miopen.names import MiopenTarget
from tunery.support.files import StrPath


@dataclass(frozen=True)
class LossBounds:
    """How much slower than the exact table a compact one may be: 0.01 is 1%."""

    overall: float = 0.01
    """Holds both for the call-weighted total time and for the call-weighted geometric mean."""
    per_problem: float | None = None

    def __post_init__(self) -> None:
        if not self.overall >= 0 or not (self.per_problem or 0) >= 0:
            raise InputError("a loss bound must be 0 or more")


@dataclass(frozen=True)
class Thresholds:
    """By how much a time must differ to count. Whole runs and equal cards drift by a few percent."""

    sampled: float = 0.05
    """The difference must also stand out of the samples' noise."""
    unsampled: float = 0.10
    """For times without samples, as in a find-db."""

    def __post_init__(self) -> None:
        if not (0 <= self.sampled < math.inf and 0 <= self.unsampled < math.inf):
            raise InputError("a threshold must be 0 or more")


@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    builds: Sequence[str] = ()
    """Build ids, or their beginnings. A device and provider that has none of them takes its newest."""
    max_workspace_bytes: int | None = None
    allow_unverified: bool = False
    """Also publish results whose output was not checked, or whose times are synthetic. The manifest says so."""
    miopen: MiopenTarget = field(default_factory=MiopenTarget)
    bases: Sequence[StrPath] = ()
    """Databases, or folders of them, to lay the records over, in place of the workers' installed ones."""
    use_base: bool = True
    compact: LossBounds | None = None
    """Merge override rules into wildcards, within these bounds."""
    thresholds: Thresholds = field(default_factory=Thresholds)
    """For the gate, which compares with the current release."""
    force: bool = False
    """Publish even if the gate says no. The manifest records it."""
    consumer_options: Mapping[str, str] = field(default_factory=dict)
    """A setting for a consumer plug-in."""

    def __post_init__(self) -> None:
        if (self.max_workspace_bytes or 0) < 0:
            raise InputError("the workspace limit must be 0 or more")
        if self.bases and not self.use_base:
            raise InputError("--base and --no-base contradict each other")
