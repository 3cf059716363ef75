"""The command `status`."""

import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import tunery
from tunery_flows.cli.output import TextFormat, print_json, print_table, printable
from tunery_flows.cli.parameters import STORE, StorePath, TextFormatFlag

if TYPE_CHECKING:
    from tunery import JobStatus

app = typer.Typer()
_DEVICE_COLUMNS = ("host", "gpu", "device", "state", "done", "busy_s", "problem")


def _print_job(job: "JobStatus") -> None:
    from tunery.tuning.reporting import progress_sentence

    heading = " ".join(filter(None, [job.kind, job.run_id, *job.inputs]))
    stage = f" in the stage {job.stage}" if job.stage and job.state != "finished" else ""
    lines = [
        f"{heading}: {job.state}{stage}",
        progress_sentence(job),
        f"Started {job.started_at:%Y-%m-%d %H:%M:%S} UTC, last heard from {job.updated_at:%Y-%m-%d %H:%M:%S} UTC",
    ]
    if job.driver:
        lines.append(f"Driver's host and process: {job.driver}")
    if job.message:
        lines.append(job.message[:1].upper() + job.message[1:])
    if job.state in ("killed", "interrupted"):
        lines.append("What it has stored is kept, and the same command goes on from there")
    if job.other_running:
        lines.append(f"Also running, for --run: {', '.join(job.other_running)}")
    print(printable("\n".join(lines)))
    if job.devices:
        print_table(_DEVICE_COLUMNS, ([getattr(device, name) for name in _DEVICE_COLUMNS] for device in job.devices))


@app.command()
def status(
    store: StorePath = STORE,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Which job. By default the latest.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Print it again and again, until the job ends.")] = False,
    every: Annotated[float, typer.Option(min=0.1, metavar="SECONDS", help="The pause of --watch.")] = 2.0,
    output_format: TextFormatFlag = TextFormat.TABLE,
) -> None:
    """Show how far the running job has come, or how the last one ended."""
    from rich.console import Console

    while True:
        job = tunery.status(store=store, run_id=run)
        if output_format is TextFormat.JSON:
            print_json(asdict(job))
        else:
            if watch:
                Console().clear()  # it does nothing without a terminal
            _print_job(job)
        sys.stdout.flush()
        if not (watch and job.is_going_on):
            return
        run = job.run_id
        time.sleep(every)
