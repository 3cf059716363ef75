"""The output of Fin, MITuna's worker."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tunery.errors import InputError
from tunery.formats.miopen.driver import parse_command
from tunery.formats.miopen.keys import find_key, parse_find_key
from tunery.formats.miopen.names import base_name
from tunery.formats.miopen.records import FindEntry, FindRecord, parse_find_item, why_unwritable
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

MAX_FIN_BYTES = 1 << 30
_RESULT_LISTS = ("miopen_find_result", "miopen_find_eval_result", "miopen_perf_eval_result")
_SHAPE_PREFIXES = ("batchsize", "in_", "out_", "fil_", "pad_", "conv_stride_", "dilation_", "group_", "spatial_")


class _Item(BaseModel):
    solver: str = Field("", validation_alias=AliasChoices("solver_name", "solver_id"))
    algorithm: str = ""
    evaluated: bool = True  # the oldest form lists only what was
    time: float = -1
    workspace: int = 0
    params: str | None = None


class _Input(BaseModel):
    num_cu: int | None = None
    config: dict[str, Any] | None = None


class _Job(BaseModel):
    """Only these fields are read. `process_env`, the worker's environment with its secrets, is not."""

    arch: str | None = None
    db_key: str | None = None
    direction: int | None = None
    input: _Input = _Input()
    miopen_find_result: list[_Item] | None = None
    miopen_find_eval_result: list[_Item] | None = None
    miopen_perf_eval_result: list[_Item] | None = None


class FinJob(NamedTuple):
    device: str | None
    record: FindRecord
    params: dict[str, str]


def read_fin(file: Source, diagnostics: Diagnostics) -> Iterator[FinJob]:
    try:
        elements = json.loads(file.read(MAX_FIN_BYTES).decode("utf-8-sig", errors="replace"))
    except json.JSONDecodeError as error:
        raise InputError(f"{file.name}:{error.lineno}: invalid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{file.name}: the JSON is nested too deeply") from None
    for number, element in enumerate(elements, 1):
        where = f"{file.name}: element {number}"
        try:
            if job := _read_job(_Job.model_validate(element)):
                yield job
        except ValidationError as error:
            first = error.errors()[0]  # without the value, which might be anything
            diagnostics.damaged(where, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
        except InputError as error:
            diagnostics.damaged(where, error)


def _key_of(job: _Job) -> str | None:
    """Fin does not swap a transposed problem's tensors, so its `db_key` is trusted over its `config`."""
    config = job.input.config
    if job.db_key or not config:
        return job.db_key
    flags = {name: value for name, value in config.items() if name.startswith(_SHAPE_PREFIXES)}
    flags["fil_layout"] = config.get("wei_layout", "")
    flags["forw"] = {"F": 1, "B": 2, "W": 4}.get(str(config.get("direction")), job.direction)
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return find_key(parse_command([str(config.get("cmd")), *words], logged=True)[0])


def _read_job(job: _Job) -> FinJob | None:
    if str((job.input.config or {}).get("cmd")).startswith("bnorm"):
        raise InputError("Fin's batch norm jobs cannot be imported")
    items = [item for name in _RESULT_LISTS for item in getattr(job, name) or []]
    key = _key_of(job)
    if key is None:
        if items:
            raise InputError("results without a db_key or a config belong to no known problem")
        return None
    conv = parse_find_key(key)
    entries: dict[str, FindEntry] = {}
    params = {}
    for item in items:
        if item.evaluated and item.time > 0:
            if reason := why_unwritable(item.solver, item.params or ""):
                raise InputError(reason)
            text = f"{item.solver}:{item.time},{item.workspace},{item.algorithm}"
            entries[item.solver], params[item.solver] = parse_find_item(text, conv.op), item.params or ""
    device = base_name(job.arch, job.input.num_cu) if job.arch and job.input.num_cu else None
    return FinJob(device, FindRecord(key, conv, list(entries.values())), params)
