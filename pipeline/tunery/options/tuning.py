"""What can be chosen about a tuning run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tunery.errors import InputError
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.publishing import PublishOptions
from tunery.support.files import StrPath

_CLUSTER_PATIENCE_S, _LOCAL_PATIENCE_S = 600.0, 60.0


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    store: StrPath = DEFAULT_STORE
    out: StrPath = DEFAULT_OUT
    providers: Sequence[str] = ()
    """By default a GPU's own, or else `cpu`."""
    workload: str | None = None
    batch: int | None = None
    """For data sets."""
    strict: bool = False
    address: str | None = None
    """Of a Ray cluster. By default Ray starts embedded."""
    use_ray: bool = True
    """Without Ray, only this machine's first GPU is used."""
    budget_s: float | None = None
    dry_run: bool = False
    remeasure: bool = False
    retry_failed: bool = False
    max_age_s: float | None = None
    """An older race is run again."""
    patience_s: float | None = None
    """How long work waits for a worker, or for room in the store. By default 10 minutes on a cluster, and else 1."""
    node_timeout_s: float = 30.0
    """A node that is silent for longer is taken for lost."""
    probe_every_s: float = 60.0
    """0 turns the probe kernel off."""
    measure: MeasureSettings = field(default_factory=MeasureSettings)
    publish: PublishOptions = field(default_factory=PublishOptions)

    def __post_init__(self) -> None:
        if self.address and not self.use_ray:
            raise InputError("a cluster's address needs Ray")
        if self.budget_s is not None and not self.budget_s > 0:
            raise InputError("the budget must be more than zero")
        if not self.node_timeout_s > 0:
            raise InputError("the node timeout must be more than zero")

    @property
    def patience(self) -> float:
        """`patience_s`, or its default."""
        usual_s = _CLUSTER_PATIENCE_S if self.address else _LOCAL_PATIENCE_S
        return usual_s if self.patience_s is None else self.patience_s
