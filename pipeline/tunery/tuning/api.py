"""The function `tunery.tune`."""

from typing import Unpack

from tunery.inputs.reading import Input
from tunery.options.keywords import keywords_of
from tunery.options.tuning import TuneKeywords, TuneOptions
from tunery.tuning.run import Progress, Tuning
from tunery.tuning.summary import TuneSummary


@keywords_of(TuneOptions)
def tune(*inputs: Input, progress: Progress | None = None, **options: Unpack[TuneKeywords]) -> TuneSummary:
    """Measure what the store lacks of the inputs' problems, and publish a release. This does not use Prefect.

    An input is a file, a folder, the name of a data set, a Problem or a Workload. `progress` is called with the
    number of problems that are done and their total. If nothing is published, the summary's `refusal` says why.
    """
    return Tuning(inputs, TuneOptions(**options), progress).run()
