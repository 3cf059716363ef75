"""The ways to start work: Prefect flows and the command line."""

from functools import partial
from typing import TYPE_CHECKING

from tunery.support import lazy

# Each name is imported on first use, as in `tunery`, because most commands need none of them.
if TYPE_CHECKING:
    from tunery_flows.campaign import Campaign, read_campaign
    from tunery_flows.flow import tune
    from tunery_flows.scheduling import schedule
else:
    __getattr__ = partial(lazy.public_name, __name__)
    __dir__ = partial(lazy.all_names, __name__)

__all__ = ["Campaign", "read_campaign", "schedule", "tune"]
