"""The function `tunery.tune`."""

from typing import Any

from tunery.inputs.reading import Input
from tunery.options.tuning import TuneOptions
from tunery.tuning.run import Progress, Tuning
from tunery.tuning.summary import TuneSummary


def tune(*inputs: Input, progress: Progress | None = None, **options: Any) -> TuneSummary:
    """Plan, measure, store and publish, without Prefect. The keywords are the fields of TuneOptions."""
    return Tuning(inputs, TuneOptions(**options), progress).run()
