"""What can be chosen about a release."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from tunery.errors import InputError
from tunery.formats.miopen.names import MiopenTarget
from tunery.support.declarations import Option, check_options, documented
from tunery.support.files import StrPath
from tunery.support.value_types import BYTES, NAMED_VALUES, SHARE, SWITCH, Group, ListOf, Place, Text


@documented
@dataclass(frozen=True)
class LossBounds:
    """How much slower than the exact table of override rules a compact one may be: 0.01 is 1%."""

    overall: Annotated[
        float,
        Option(
            "What compact rules may lose overall: of the total time and of the geometric mean, both weighted by calls.",
            SHARE,
            flag="--max-loss",
            key="publish.max_loss",
        ),
    ] = 0.01
    per_problem: Annotated[
        float | None,
        Option(
            "What compact rules may lose on any one problem.",
            SHARE,
            flag="--max-problem-loss",
            key="publish.max_problem_loss",
        ),
    ] = None

    def __post_init__(self) -> None:
        check_options(self)


@documented
@dataclass(frozen=True)
class Thresholds:
    """By how much a time must differ to count. Whole runs and equal cards drift by a few percent."""

    sampled: Annotated[
        float,
        Option(
            "A time must differ by this much, and also stand out of its samples' noise.",
            SHARE,
            flag="--threshold",
            key="gate.threshold",
        ),
    ] = 0.05
    unsampled: Annotated[
        float,
        Option(
            "A time without samples, as in a find-db, must differ by this much.",
            SHARE,
            flag="--unsampled-threshold",
            key="gate.unsampled_threshold",
        ),
    ] = 0.10

    def __post_init__(self) -> None:
        check_options(self)
        for name, share in vars(self).items():
            if math.isinf(share):
                raise InputError(f"{name}: expected a finite threshold, got {share}")


@documented
@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    """Which results go into a release, in which form, and what it must pass to become the current one."""

    builds: Annotated[
        str | Sequence[str],
        Option(
            "Publish these builds, named by their ids or the start of those. A device and provider that has none of "
            "them takes its newest.",
            ListOf(Text("ID")),
            flag="--build",
        ),
    ] = ()
    max_workspace_bytes: Annotated[
        int | None,
        Option(
            "Publish no candidate that needs a larger workspace.",
            BYTES,
            flag="--max-workspace",
            key="publish.max_workspace",
        ),
    ] = None
    allow_unverified: Annotated[
        bool,
        Option(
            "Also publish results whose output was not checked, or whose times are synthetic. The manifest says so.",
            SWITCH,
            flag="--allow-unverified",
            key="publish.allow_unverified",
        ),
    ] = False
    miopen: Annotated[
        MiopenTarget,
        Option("Which MIOpen is to read the databases.", Group(MiopenTarget)),
    ] = field(default_factory=MiopenTarget)
    bases: Annotated[
        str | Sequence[StrPath],
        Option(
            "Databases, or folders of them, to lay the records over, in place of the workers' installed ones.",
            ListOf(Place("PATH")),
            flag="--base",
            key="publish.bases",
        ),
    ] = ()
    use_base: Annotated[
        bool,
        Option("Leave out the workers' installed databases.", SWITCH, flag="--no-base", key="publish.base"),
    ] = True
    compact: Annotated[
        LossBounds | None,
        Option(
            "Merge override rules into wildcards, within bounds on the time that this loses.",
            Group(LossBounds),
            flag="--compact",
            key="publish.compact",
        ),
    ] = None
    thresholds: Annotated[
        Thresholds,
        Option("What counts as slower for the gate, which compares with the current release.", Group(Thresholds)),
    ] = field(default_factory=Thresholds)
    force: Annotated[
        bool,
        Option("Publish even if it is worse than the current release. The manifest says so.", SWITCH, flag="--force"),
    ] = False
    replace_rejected_defaults: Annotated[
        bool,
        Option(
            "Where the library's default gives wrong results, publish a right kernel however much slower it is.",
            SWITCH,
            flag="--replace-rejected-defaults",
            key="publish.replace_rejected_defaults",
        ),
    ] = False
    consumer_options: Annotated[
        Mapping[str, str],
        Option(
            "A setting for a consumer plug-in.",
            NAMED_VALUES,
            flag="--consumer-option",
            key="publish.consumer_options",
        ),
    ] = field(default_factory=dict)
    predicted: Annotated[
        bool,
        Option(
            "Also publish the entries that `cover` has predicted. The plans and the manifest say so.",
            SWITCH,
            flag="--predicted",
            key="publish.predicted",
        ),
    ] = False

    def __post_init__(self) -> None:
        check_options(self)
        if self.bases and not self.use_base:
            raise InputError("bases (--base) and use_base=False (--no-base) contradict each other")


class PublishKeywords(TypedDict, total=False):
    """The fields of PublishOptions as keywords, for type checkers. A test keeps the two equal."""

    builds: str | Sequence[str]
    max_workspace_bytes: int | None
    allow_unverified: bool
    miopen: MiopenTarget
    bases: str | Sequence[StrPath]
    use_base: bool
    compact: LossBounds | None
    thresholds: Thresholds
    force: bool
    replace_rejected_defaults: bool
    consumer_options: Mapping[str, str]
    predicted: bool
