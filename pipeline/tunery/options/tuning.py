"""What can be chosen about a tuning run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from tunery.errors import InputError
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.publishing import PublishOptions
from tunery.support.declarations import Option, check_options, documented
from tunery.support.files import StrPath
from tunery.support.sweeps import DIMENSIONS, Sizes
from tunery.support.value_types import (
    NAMES,
    PART,
    POSITIVE_COUNT,
    POSITIVE_SECONDS,
    SECONDS,
    SWITCH,
    Group,
    Place,
    Text,
)

# The provider whose kernels are compiled ahead of a run, unless another is named.
DEFAULT_COMPILED_PROVIDER = "kernels"

_CLUSTER_PATIENCE_S = 600.0
_LOCAL_PATIENCE_S = 60.0


@documented
@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    """Everything about a tuning run but its inputs."""

    store: Annotated[
        StrPath,
        Option("The store of results.", Place("DIR"), flag="--store", key="store"),
    ] = DEFAULT_STORE
    out: Annotated[
        StrPath,
        Option("The folder of releases.", Place("DIR"), flag="--out", key="out"),
    ] = DEFAULT_OUT
    providers: Annotated[
        str | Sequence[str],
        Option(
            "The providers to tune. By default those of the GPU, or cpu if there is none.",
            NAMES,
            flag="--provider",
            key="providers",
        ),
    ] = ()
    workload: Annotated[
        str | None,
        Option(
            "One workload name for all inputs. By default each has its own.",
            Text("NAME"),
            flag="--workload",
            key="workload",
        ),
    ] = None
    batch: Annotated[
        int | None,
        Option("The batch size of data sets and models.", POSITIVE_COUNT, flag="--batch", key="batch"),
    ] = None
    dims: Annotated[
        Sizes,
        Option(
            "Sizes for a dimension of models and data sets, such as 8, 1+8+32 or 512..2048/64.",
            DIMENSIONS,
            flag="--dim",
            key="dims",
        ),
    ] = field(default_factory=dict)
    share: Annotated[
        float | None,
        Option(
            "Keep only the heaviest problems, which make up this share of the estimated time.",
            PART,
            flag="--share",
            key="share",
        ),
    ] = None
    strict: Annotated[
        bool,
        Option("Treat a damaged line of an input as an error.", SWITCH, flag="--strict", key="strict"),
    ] = False
    address: Annotated[
        str | None,
        Option(
            "Join the Ray cluster at this address. By default Ray starts on this machine, if it is needed.",
            Text("RAY"),
            flag="--address",
            key="address",
        ),
    ] = None
    use_ray: Annotated[
        bool,
        Option("Use only the first device of this machine, without Ray.", SWITCH, flag="--no-ray", key="ray"),
    ] = True
    budget_s: Annotated[
        float | None,
        Option("Start nothing new after this long.", POSITIVE_SECONDS, flag="--budget", key="budget"),
    ] = None
    dry_run: Annotated[
        bool,
        Option("Plan the work and estimate its cost, and do none.", SWITCH, flag="--dry-run"),
    ] = False
    remeasure: Annotated[
        bool,
        Option("Also measure what the store has.", SWITCH, flag="--remeasure", key="remeasure"),
    ] = False
    retry_failed: Annotated[
        bool,
        Option("Race again wherever a candidate failed.", SWITCH, flag="--retry-failed", key="retry_failed"),
    ] = False
    keep_noisy: Annotated[
        bool,
        Option(
            "Do not race again where the store's race was disturbed.", SWITCH, flag="--keep-noisy", key="keep_noisy"
        ),
    ] = False
    max_age_s: Annotated[
        float | None,
        Option("Race again where the store's race is older than this.", SECONDS, flag="--max-age", key="max_age"),
    ] = None
    patience_s: Annotated[
        float | None,
        Option(
            "How long work waits for a worker, or for room in the store. "
            f"By default {_CLUSTER_PATIENCE_S:g} s on a cluster, and else {_LOCAL_PATIENCE_S:g} s.",
            SECONDS,
            flag="--patience",
            key="patience",
        ),
    ] = None
    node_timeout_s: Annotated[
        float,
        Option(
            "A node that is silent for longer is taken for lost.",
            POSITIVE_SECONDS,
            flag="--node-timeout",
            key="node_timeout",
        ),
    ] = 30.0
    probe_every_s: Annotated[
        float,
        Option(
            "How often each device is checked with a kernel whose answer is known; 0 for never.",
            SECONDS,
            flag="--probe-every",
            key="probe_every",
        ),
    ] = 60.0
    measure: Annotated[
        MeasureSettings,
        Option("Which candidates are raced, and how they are checked and timed.", Group(MeasureSettings)),
    ] = field(default_factory=MeasureSettings)
    publish: Annotated[
        PublishOptions,
        Option("How the release at the end of the run is written.", Group(PublishOptions)),
    ] = field(default_factory=PublishOptions)

    def __post_init__(self) -> None:
        check_options(self)
        if self.address and not self.use_ray:
            raise InputError("a cluster's address needs Ray, so it contradicts use_ray=False (--no-ray)")

    @property
    def patience(self) -> float:
        """`patience_s`, or its default."""
        if self.patience_s is not None:
            return self.patience_s
        return _CLUSTER_PATIENCE_S if self.address else _LOCAL_PATIENCE_S


class TuneKeywords(TypedDict, total=False):
    """The fields of TuneOptions as keywords, for type checkers. A test keeps the two equal."""

    store: StrPath
    out: StrPath
    providers: str | Sequence[str]
    workload: str | None
    batch: int | None
    dims: Sizes
    share: float | None
    strict: bool
    address: str | None
    use_ray: bool
    budget_s: float | None
    dry_run: bool
    remeasure: bool
    retry_failed: bool
    keep_noisy: bool
    max_age_s: float | None
    patience_s: float | None
    node_timeout_s: float
    probe_every_s: float
    measure: MeasureSettings
    publish: PublishOptions
