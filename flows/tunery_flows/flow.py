"""The main job as a Prefect flow. Each stage is a task, and never each job: a task costs 300 times a Ray call."""

from pathlib import Path
from typing import Any

from tunery.inputs.reading import Input
from tunery.options.tuning import TuneOptions
from tunery.tuning.run import Progress, Tuning
from tunery.tuning.summary import TuneSummary
from tunery_flows.prefect_session import prefect_session

STATE_FOLDER = ".prefect"


def run_as_tasks(tuning: Tuning) -> TuneSummary:
    """To be called inside a flow."""
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    def as_task(stage: Any) -> Any:
        return task(name=stage.__name__, cache_policy=NO_CACHE, persist_result=False)(lambda: stage())

    return tuning.run(as_task)


def tune(*inputs: Input, progress: Progress | None = None, **options: Any) -> TuneSummary:
    """`tunery.tune` as a flow. Prefect's server starts embedded unless PREFECT_API_URL names one."""
    tuning = Tuning(inputs, TuneOptions(**options), progress)  # bad input fails before anything starts
    if tuning.options.dry_run:
        return tuning.run()
    with prefect_session(Path(tuning.options.store, STATE_FOLDER)):
        from prefect import flow

        @flow(name="tunery-tune", persist_result=False)
        def tune_flow() -> None:
            run_as_tasks(tuning)

        tune_flow()
    return tuning.summary
