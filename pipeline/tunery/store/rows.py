"""Problems, runs and races as rows of the store, and problems read back from them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from tunery.formats.hipdnn.json_graph import graph_from_json
from tunery.formats.miopen.keys import parse_find_key, parse_perf_key, perf_key
from tunery.inputs.workload import Entry
from tunery.measure.jobs import Failed, Job, RaceResult, Timed
from tunery.ops import operation
from tunery.problems.conv import TF32, Conv
from tunery.problems.describe import graph_text
from tunery.problems.graph import ELEMENT_BYTES
from tunery.problems.problem import Problem
from tunery.providers import Status
from tunery.providers.info import ProviderInfo
from tunery.store.runs import recorded_run as recorded_run
from tunery.store.schema import MEASURED, SHAPE_COLUMNS, TABLES, table_of, table_of_columns
from tunery.support.clock import now


def flops(problem: Problem) -> int | None:
    counts = [known.flops(node, problem.operands(node)) for node in problem.nodes if (known := operation(node.op))]
    return sum(counts) if len(counts) == len(problem.nodes) else None


def moved_bytes(problem: Problem) -> int:
    """Each input read once, and each output written once."""
    return sum(t.size * t.element_bytes for t in problem.inputs + problem.outputs if t.value is None)


def conv_columns(convs: Sequence[Conv]) -> dict[str, Any]:
    """The shape columns of many convolutions at once. A 2D one has a depth of 1."""
    op, *sizes, image, filter, out, pad, stride, dilation, dtypes, layouts, _ = zip(*convs, strict=True)

    def axes(values: Sequence[tuple[int, ...]], absent: int) -> Any:
        codes: dict[tuple[int, ...], int] = {}  # few are distinct
        index = [codes.setdefault(value, len(codes)) for value in values]
        return np.array([(absent, *value)[-3:] for value in codes], dtype=np.int32)[index].T

    groups = [axes(values, int(values is not pad)) for values in (image, filter, out, pad, stride, dilation)]
    numbers = [*np.array(sizes, dtype=np.int32), *(column for group in groups for column in group)]
    n, c, k, g = np.array(sizes, dtype=np.float64)
    pixels_in, taps, pixels_out = (group.prod(axis=0, dtype=np.float64) for group in groups[:3])
    x, w, y = axes([tuple(ELEMENT_BYTES.get(t, 1) for t in own) for own in dtypes], 0)
    return dict(zip(SHAPE_COLUMNS, numbers, strict=True)) | {
        "op": op,
        "dtype": [own[0] for own in dtypes],
        "layout": [own[0] if own else None for own in layouts],
        "flops": 2 * n * k * c / g * pixels_out * taps,
        "bytes": x * n * c * pixels_in + w * k * c / g * taps + y * n * k * pixels_out,
    }


def problem_table(entries: Sequence[Entry]) -> pa.Table:
    tables = [TABLES["problems"].empty_table()]
    convs = [(entry, Conv.of(entry.problem)) for entry in entries]

    def identity(entry: Entry) -> dict[str, Any]:
        problem = entry.problem
        return {
            "problem_id": problem.id,
            "find_key": entry.find_key,
            "perf_key": perf_key(problem),
            "graph": graph_text(problem),
        }

    if shaped := [(identity(entry), conv) for entry, conv in convs if conv]:
        columns = {name: [row[name] for row, _ in shaped] for name in shaped[0][0]}
        tables.append(table_of_columns("problems", columns | conv_columns([conv for _, conv in shaped]), {}))
    others = []
    for entry, conv in convs:
        if not conv:
            problem = entry.problem
            dtype = max(problem.inputs or problem.tensors.values(), key=lambda tensor: tensor.size).dtype
            work = {"flops": (count := flops(problem)) and float(count), "bytes": float(moved_bytes(problem))}
            others.append(identity(entry) | work | {"op": problem.op, "dtype": dtype})
    return pa.concat_tables([*tables, table_of("problems", others)])


def problem_from_row(row: Mapping[str, Any]) -> Problem:
    if row["graph"]:
        return Problem.of(graph_from_json(json.loads(row["graph"])))
    return (parse_find_key(row["find_key"]) if row["find_key"] else parse_perf_key(row["perf_key"])).problem()


def build_row(run_id: str, profile: ProviderInfo, files: Mapping[str, str]) -> dict[str, Any]:
    return asdict(profile.device) | {
        "run_id": run_id,
        "device": profile.device.name,
        "provider": profile.provider,
        "source": MEASURED,
        "build": profile.build,
        "method": profile.method,
        "facts": json.dumps(profile.facts, sort_keys=True),
        "files": json.dumps(files, sort_keys=True),
        "recorded_at": now(),
    }


def _outcome_columns(outcome: Timed | Failed) -> dict[str, Any]:
    if isinstance(outcome, Failed):
        return {"status": outcome.status.value, "message": outcome.message, "checked": False}
    return {
        "status": Status.OK.value,
        "time_ms": outcome.time_ms,
        "workspace_bytes": outcome.workspace_bytes,
        "samples_ms": outcome.samples_ms,
        "tolerance": outcome.tolerance,
        "checked": outcome.tolerance is not None,
        "tied": outcome.tied,
        "math": outcome.math,
    }


def job_perf_key(job: Job) -> str | None:
    """The perf key that goes with the job's find key. On a device without TF32 both differ from the problem's own."""
    key = perf_key(job.problem)
    if key and job.find_key and TF32 not in job.find_key:
        return key.removesuffix("xTF32")
    return key


def race_rows(
    run_id: str,
    profile: ProviderInfo,
    job: Job,
    result: RaceResult,
    scope: str = "",
    finished_at: datetime | None = None,
) -> list[dict[str, Any]]:
    shared = dict(zip(("device", "provider", "build", "method"), profile.target, strict=True)) | {
        "run_id": run_id,
        "source": MEASURED,
        "scope": scope,
        "finished_at": finished_at or now(),
        "complete": result.complete,
        **asdict(result.conditions),
        "problem_id": job.problem.id,
        "find_key": job.find_key,
        "perf_key": job_perf_key(job),
    }
    outcomes: list[Timed | Failed] = [*result.timed, *result.failed]
    return [
        {
            **shared,
            "place": place,
            "engine": outcome.candidate.engine,
            "solver": outcome.candidate.solver,
            "algorithm": outcome.candidate.algorithm,
            "params": outcome.candidate.params,
            "is_default": outcome.candidate == result.default,
            "error": outcome.error,
            **_outcome_columns(outcome),
        }
        for place, outcome in enumerate(outcomes, 1)
    ]
