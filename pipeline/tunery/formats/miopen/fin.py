"""The output of Fin, MITuna's worker: a JSON array with an element for each job."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tunery.errors import InputError
from tunery.formats.miopen.driver import parse_command
from tunery.formats.miopen.flags import PASS_BITS
from tunery.formats.miopen.keys import LETTERS, find_key, parse_find_key
from tunery.formats.miopen.names import base_name
from tunery.formats.miopen.records import FindEntry, FindRecord, parse_find_item, why_unwritable
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

MAX_FIN_BYTES = 1 << 30
# The fields of a job's `config` that begin so have the names of the driver's flags.
_SHAPE_PREFIXES = ("batchsize", "in_", "out_", "fil_", "pad_", "conv_stride_", "dilation_", "group_", "spatial_")
_PASS_BITS_BY_LETTER = {LETTERS[op]: bit for op, bit in PASS_BITS.items()}


class _Item(BaseModel):
    """One solver's result."""

    solver: str = Field("", validation_alias=AliasChoices("solver_name", "solver_id"))
    algorithm: str = ""
    evaluated: bool = True  # the oldest form lacks this field, and lists only solvers that were evaluated
    time: float = -1
    workspace: int = 0
    params: str | None = None


class _Input(BaseModel):
    """What Fin was asked to do."""

    num_cu: int | None = None
    config: dict[str, object] | None = None


class _Job(BaseModel):
    """Only these fields are read. `process_env`, the worker's environment with its secrets, is not."""

    arch: str | None = None
    db_key: str | None = None
    direction: int | None = None
    input: _Input = _Input()
    miopen_find_result: list[_Item] | None = None
    miopen_find_eval_result: list[_Item] | None = None
    miopen_perf_eval_result: list[_Item] | None = None

    def results(self) -> list[_Item]:
        """Those of all kinds of job."""
        results: list[_Item] = []
        for listed in (self.miopen_find_result, self.miopen_find_eval_result, self.miopen_perf_eval_result):
            if listed:
                results += listed
        return results


class FinJob(NamedTuple):
    """What one of Fin's jobs measured for one convolution."""

    device: str | None
    """As a database's name begins, such as `gfx90a68`. None if the job does not say."""
    record: FindRecord
    params: dict[str, str]
    """The parameters that each solver of the record ran with."""


def read_fin(file: Source, diagnostics: Diagnostics) -> Iterator[FinJob]:
    """The jobs that name a problem. Damaged ones are reported, and left out."""
    text = file.read(MAX_FIN_BYTES).decode("utf-8-sig", errors="replace")
    try:
        elements = json.loads(text)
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
            diagnostics.damaged(where, _first_fault(error))
        except InputError as error:
            diagnostics.damaged(where, error)


def _first_fault(error: ValidationError) -> str:
    """The field and what is wrong with it. Its value is left out, because that might be a secret."""
    fault = error.errors()[0]
    field = ".".join(map(str, fault["loc"]))
    return f"{field}: {fault['msg']}"


def _read_job(job: _Job) -> FinJob | None:
    config = job.input.config or {}
    if str(config.get("cmd")).startswith("bnorm"):
        raise InputError("Fin's batch norm jobs cannot be imported")
    key = _key_of(job)
    if key is None:
        if job.results():
            raise InputError("results without a db_key or a config belong to no known problem")
        return None
    conv = parse_find_key(key)

    entries: dict[str, FindEntry] = {}
    params: dict[str, str] = {}
    timed = [result for result in job.results() if result.evaluated and result.time > 0]
    for result in timed:
        params[result.solver] = result.params or ""
        if reason := why_unwritable(result.solver, params[result.solver]):
            raise InputError(reason)
        item = f"{result.solver}:{result.time},{result.workspace},{result.algorithm}"
        entries[result.solver] = parse_find_item(item, conv.op)

    device = None
    if job.arch and job.input.num_cu:
        device = base_name(job.arch, job.input.num_cu)
    return FinJob(device, FindRecord(key, conv, list(entries.values())), params)


def _key_of(job: _Job) -> str | None:
    """Fin does not swap a transposed problem's tensors, so its `db_key` is trusted over its `config`."""
    config = job.input.config
    if job.db_key or not config:
        return job.db_key
    flags = {name: value for name, value in config.items() if name.startswith(_SHAPE_PREFIXES)}
    flags["fil_layout"] = config.get("wei_layout", "")
    flags["forw"] = _PASS_BITS_BY_LETTER.get(str(config.get("direction")), job.direction)
    words = [str(config.get("cmd"))]
    for name, value in flags.items():
        words += [f"--{name}", str(value)]
    problems = parse_command(words, logged=True)
    return find_key(problems[0])
