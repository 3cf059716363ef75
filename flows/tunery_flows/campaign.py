"""A campaign file: what to tune, where, when, and what a release must pass."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from tunery.errors import InputError
from tunery.formats.miopen.names import MiopenTarget
from tunery.inputs.datasets import dataset_names, read_dataset
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.publishing import LossBounds, PublishOptions, Thresholds
from tunery.options.tuning import TuneOptions
from tunery.providers import provider_names
from tunery.support.files import StrPath, source
from tunery.support.quantities import parse_bytes, parse_seconds, parse_share

_MAX_BYTES = 1 << 20


def _choice(word: str, known: Sequence[str], what: str) -> str:
    if word not in known:
        close = difflib.get_close_matches(word.lower(), [name.lower() for name in known], n=1)
        hint = next((f"did you mean {name}?" for name in known if name.lower() in close), None)
        raise ValueError(f"{word!r} is no {what}; {hint or 'expected ' + ', '.join(known[:30])}")
    return word


def _beside(path: str, info: ValidationInfo) -> str:
    return str(Path(info.context or "", Path(path).expanduser()).absolute())


def _input(given: str, info: ValidationInfo) -> str:
    if Path(path := _beside(given, info)).exists():
        return path
    _choice(given.partition(":")[0].lower(), dataset_names(), "file, folder or data set")
    read_dataset(given)
    return given


def _cron(text: str) -> str:
    try:
        if len(text.split()) != 5:
            raise CronSimError("it does not have five fields")
        next(CronSim(text, datetime.now()))
    except (CronSimError, StopIteration) as error:
        cause = str(error).lower() or "that day never comes"
        raise ValueError(f"{cause}; expected minute, hour, day, month and weekday, as in '0 2 * * *'") from None
    return text


def _written(parse: Callable[[str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(str(value)))


_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Seconds = Annotated[float, Field(gt=0), _written(parse_seconds)]
_Share = Annotated[float, Field(ge=0, allow_inf_nan=False), _written(parse_share)]
_Place = Annotated[str, AfterValidator(_beside), Field(validate_default=True)]
_Provider = Annotated[str, AfterValidator(lambda name: _choice(name.lower(), provider_names(), "provider"))]
_Zone = Annotated[str, AfterValidator(lambda name: _choice(name, sorted(available_timezones()), "time zone"))]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Gate(_Table):
    threshold: _Share = Thresholds.sampled
    unsampled_threshold: _Share = Thresholds.unsampled


class Publish(_Table):
    max_workspace: Annotated[int, _written(parse_bytes)] | None = None
    max_loss: _Share | None = None
    rocm: str | None = None
    base: bool = True

    @model_validator(mode="after")
    def _usable(self) -> "Publish":
        self.options(Gate())
        return self

    def options(self, gate: Gate) -> PublishOptions:
        return PublishOptions(
            max_workspace_bytes=self.max_workspace,
            compact=None if self.max_loss is None else LossBounds(overall=self.max_loss),
            miopen=MiopenTarget(self.rocm),
            use_base=self.base,
            thresholds=Thresholds(gate.threshold, gate.unsampled_threshold),
        )


class Campaign(_Table):
    name: Annotated[str, Field(pattern=r"^\w[\w .-]{0,99}$")]
    inputs: Annotated[list[Annotated[str, AfterValidator(_input)]], Field(min_length=1), _ONE_OR_MORE]
    providers: Annotated[list[_Provider], _ONE_OR_MORE] = []
    devices: Annotated[list[str], _ONE_OR_MORE] = []
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    timezone: _Zone = "UTC"
    budget: _Seconds | None = None
    max_age: _Seconds | None = None
    timeout: _Seconds = MeasureSettings.timeout_s
    search_time: _Seconds = MeasureSettings.search_s
    retry_failed: bool = False
    address: str | None = None
    store: _Place = DEFAULT_STORE
    out: _Place = DEFAULT_OUT
    options: dict[str, str] = {}
    gate: Gate = Gate()
    publish: Publish = Publish()

    def tune_options(self) -> TuneOptions:
        measure = MeasureSettings(self.timeout, self.search_time, options=self.options, devices=tuple(self.devices))
        return TuneOptions(
            **self.model_dump(include={"store", "out", "providers", "address", "retry_failed"}),
            budget_s=self.budget,
            max_age_s=self.max_age,
            measure=measure,
            publish=self.publish.options(self.gate),
        )

    def coming_runs(self) -> Iterator[datetime]:
        return CronSim(self.cron, datetime.now(ZoneInfo(self.timezone))) if self.cron else iter(())


def _line_of(keys: Sequence[str], lines: Sequence[str]) -> int:
    """tomllib keeps no positions. Each key is looked for from the line of the one before."""
    found = 0
    for key in keys:
        pattern = re.compile(rf"""(^\s*\[?|[{{,.])\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
        found = next((number for number in range(found, len(lines)) if pattern.search(lines[number])), found)
    return found + 1


def _cause(error: Mapping[str, Any], keys: Sequence[str]) -> str:
    if error["type"] == "extra_forbidden":
        table: type[BaseModel] = Campaign if len(keys) == 1 else Gate if keys[0] == "gate" else Publish
        if table is not Campaign and keys[-1] in Campaign.model_fields:
            return f"it belongs above the first table, and not in [{keys[0]}]"
        try:
            _choice(keys[-1], list(table.model_fields), "setting")
        except ValueError as unknown:
            return str(unknown)
    return "it is missing" if error["type"] == "missing" else str(error["msg"]).removeprefix("Value error, ")


def read_campaign(path: StrPath) -> Campaign:
    """Paths in the file count from its folder. Raises InputError, with a line for each fault."""
    with source(path) as file:
        data = file.read(_MAX_BYTES)
    try:
        text = data.decode("utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: the file is not UTF-8; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'expected lines such as budget = "2h", with straight quotes and plain spaces'
        raise InputError(f"{path}: not TOML: {error}; {hint}") from None
    try:
        name = re.sub(r"[^\w.-]+", "-", Path(path).stem).strip(".-")[:100] or "campaign"
        return Campaign.model_validate({"name": name} | document, context=Path(path).parent)
    except ValidationError as invalid:
        faults = []
        for error_ in invalid.errors():
            keys = [key for key in error_["loc"] if isinstance(key, str)]
            faults.append(f"{path}:{_line_of(keys, text.splitlines())}: {'.'.join(keys)}: {_cause(error_, keys)}")
        raise InputError("\n".join(faults)) from None
