"""The main job: plan, measure, store and publish."""

from tunery.options.tuning import TuneOptions
from tunery.tuning.api import tune
from tunery.tuning.run import Tuning
from tunery.tuning.summary import TuneSummary, Work

__all__ = ["TuneOptions", "TuneSummary", "Tuning", "Work", "tune"]
