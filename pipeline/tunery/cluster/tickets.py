"""One problem on its way through the scheduler.

From the largest to the smallest:

- `Work` (in `tunery.tuning`) is the plan: all the jobs that one provider has to do on one GPU model.
- A `Ticket` is the driver's record of one of those jobs: its attempts so far, and whether it has finished.
- A `Split` belongs to a ticket whose job several devices share. It gathers their results, and arranges a final.
- A `Task` is an entry in the queue: a job, and the ticket that its result counts towards. A ticket usually has one
  task. One that is split has a task for each part, and one for each final.
- A `Job` (in `tunery.measure`) is what a device is sent. The others never leave the driver.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from tunery.cluster.outcomes import Tally
from tunery.cluster.splitting import Split
from tunery.measure.jobs import Job
from tunery.providers.info import ProviderInfo


@dataclass(eq=False, slots=True)
class Ticket:
    """The driver's record of one planned job, from when it is queued until its result can be trusted."""

    info: ProviderInfo
    job: Job
    """The whole job, even if it is split."""
    failed_attempts: int = 0
    """How often a machine has lost the job, or has failed a probe after it."""
    cancelled: bool = False
    """It was given up, or begun again under a new ticket. Its remaining tasks and their results are ignored."""
    finished_at: datetime | None = None
    tally: Tally | None = None
    """Set with `finished_at`."""
    advised_job: Job | None = None
    """The whole job as it is sent ahead, while it is upcoming."""
    split: Split | None = None
    """Set from when a part is given away until the ticket finishes."""


class Task(NamedTuple):
    """What one device does for a ticket: its whole job, a part of it, or the final."""

    ticket: Ticket
    job: Job
