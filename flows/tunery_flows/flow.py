"""The main job as a Prefect flow. Each stage is a task, and never each job: a task costs 300 times a Ray call.

Prefect is imported only inside a session, because it reads its settings on import.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from tunery.inputs.reading import Input
from tunery.options.keywords import keywords_of
from tunery.options.tuning import TuneKeywords, TuneOptions
from tunery.tuning.run import Progress, Tuning
from tunery.tuning.summary import TuneSummary
from tunery_flows.prefect_session import prefect_session

# In the store, for the embedded server's database and log.
STATE_FOLDER = ".prefect"


def _as_task(stage: Callable[[], None]) -> Callable[[], object]:
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    @task(name=stage.__name__, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> None:
        stage()

    return run_stage


def run_as_tasks(tuning: Tuning) -> TuneSummary:
    """Run each stage as a task of the flow that calls this."""
    return tuning.run(_as_task)


def run_as_flow(tuning: Tuning) -> TuneSummary:
    """Run the stages in a flow of their own. A dry run starts no server and leaves no record.

    Prefect takes many seconds to start, so the run has a head start.
    """
    if tuning.options.dry_run:
        return tuning.run()
    with prefect_session(Path(tuning.options.store, STATE_FOLDER), meanwhile=tuning.head_start()):
        from prefect import flow

        @flow(name="tunery-tune", persist_result=False)
        def tune_flow() -> None:
            run_as_tasks(tuning)

        tune_flow()
    return tuning.summary


@keywords_of(TuneOptions)
def tune(*inputs: Input, progress: Progress | None = None, **options: Unpack[TuneKeywords]) -> TuneSummary:
    """`tunery.tune` as a Prefect flow. Prefect's server starts embedded unless PREFECT_API_URL names one."""
    tuning = Tuning(inputs, TuneOptions(**options), progress)  # bad input fails here, before a server starts
    return run_as_flow(tuning)
