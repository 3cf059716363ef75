"""What can be chosen about running a release's winners in PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from tunery.support.declarations import Option, check_options, documented
from tunery.support.value_types import NAMED_VALUES, SECONDS, Text

# Of `tunery prove`.
DEFAULT_PAIRS = 5


@documented
@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    """Which of a release's winners PyTorch runs."""

    dispatch_cost_s: Annotated[
        float,
        Option(
            "The host's time that a call through Tunery adds. A winner must gain more. Give 0 for CUDA graphs.",
            SECONDS,
            flag="--dispatch-cost",
        ),
    ] = 50e-6
    provider: Annotated[
        str | None,
        Option("Run this provider's winners, and not those of cudnn and cublaslt.", Text("NAME"), flag="--provider"),
    ] = None
    options: Annotated[
        Mapping[str, str],
        Option("Settings, by name, for a provider.", NAMED_VALUES, flag="--option"),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_options(self)
