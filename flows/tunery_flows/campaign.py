"""A campaign file: what to tune, where, when, and what a release must pass."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator, model_validator

from tunery.errors import InputError
from tunery.inputs.datasets import dataset_names, read_dataset
from tunery.inputs.reading import split_options
from tunery.options.publishing import PublishOptions
from tunery.options.tuning import TuneOptions
from tunery.providers import provider_names
from tunery.support.declarations import build_options
from tunery.support.files import StrPath, source
from tunery_flows.campaign_keys import (
    DECLARED,
    ONE_OR_MORE,
    TOP_LEVEL,
    Table,
    beside_campaign,
    option_values,
    with_option_keys,
)

_MAX_FILE_BYTES = 1 << 20
_MAX_NAME_LENGTH = 100
_MAX_LISTED_CHOICES = 30


def _unknown_word(word: str, known: Sequence[str], what: str) -> str:
    """A message that suggests the nearest of the `known` words, or else lists them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"{word!r} is no {what}; did you mean {by_lower_case[nearest[0]]}?"
    return f"{word!r} is no {what}; expected {', '.join(known[:_MAX_LISTED_CHOICES])}"


def _one_of(word: str, known: Sequence[str], what: str) -> str:
    if word not in known:
        raise ValueError(_unknown_word(word, known, what))
    return word


def _checked_input(given: str, info: ValidationInfo) -> str:
    path = beside_campaign(given, info)
    if split_options(Path(path))[0].exists():
        return path
    dataset, _, _ = given.partition(":")
    _one_of(dataset.lower(), dataset_names(), "file, folder or data set")
    read_dataset(given)  # refuses a wrong option, such as bach=2
    return given


def _checked_cron(text: str) -> str:
    expected = "expected minute, hour, day, month and weekday, as in '0 2 * * *'"
    if len(text.split()) != 5:
        raise ValueError(f"it does not have five fields; {expected}")
    try:
        next(CronSim(text, datetime.now()))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; {expected}") from None
    except StopIteration:
        raise ValueError(f"that day never comes; {expected}") from None
    return text


def _checked_timezone(name: str) -> str:
    return _one_of(name, sorted(available_timezones()), "time zone")


# Each table gets a field for every option whose key is in it, so a new option needs no line below. Those marked
# DECLARED are the attributes that version 0.2 offered. They are named to keep their order, and for type checkers.


@with_option_keys("gate")
class Gate(Table):
    """The table `[gate]`: what counts as slower than the current release."""

    threshold: float = DECLARED
    unsampled_threshold: float = DECLARED


@with_option_keys("publish")
class Publish(Table):
    """The table `[publish]`: how releases are written."""

    max_workspace: int | None = DECLARED
    max_loss: float | None = DECLARED
    rocm: str | None = DECLARED
    base: bool = DECLARED

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        self.options(Gate())
        return self

    def options(self, gate: Gate) -> PublishOptions:
        """These keys and those of the gate, as options."""
        document = {"publish": self.model_dump(), "gate": gate.model_dump()}
        return build_options(PublishOptions, option_values(document))


@with_option_keys(TOP_LEVEL)
class Campaign(Table):
    """A tuning job that is run again and again, as `read_campaign` gives it. Its fields are the file's keys."""

    name: Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=_MAX_NAME_LENGTH)]
    inputs: Annotated[list[Annotated[str, AfterValidator(_checked_input)]], Field(min_length=1), ONE_OR_MORE]
    providers: list[str] = DECLARED
    devices: list[str] = DECLARED
    cron: Annotated[str, AfterValidator(_checked_cron)] | None = None
    timezone: Annotated[str, AfterValidator(_checked_timezone)] = "UTC"
    budget: float | None = DECLARED
    max_age: float | None = DECLARED
    timeout: float = DECLARED
    search_time: float = DECLARED
    retry_failed: bool = DECLARED
    address: str | None = DECLARED
    store: str = DECLARED
    out: str = DECLARED
    options: dict[str, str] = DECLARED
    gate: Gate = Gate()
    publish: Publish = Publish()

    @field_validator("providers")
    @classmethod
    def _providers_are_installed(cls, names: list[str]) -> list[str]:
        return [_one_of(name.lower(), provider_names(), "provider") for name in names]

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        self.tune_options()
        return self

    def tune_options(self) -> TuneOptions:
        """The options of one run."""
        return build_options(TuneOptions, option_values(self.model_dump()))

    def coming_runs(self) -> Iterator[datetime]:
        """When the next runs start. There are none without `cron`."""
        if not self.cron:
            return iter(())
        return CronSim(self.cron, datetime.now(ZoneInfo(self.timezone)))


_TABLES: dict[str, type[Table]] = {"gate": Gate, "publish": Publish}


def _line_of(keys: Sequence[str], lines: Sequence[str]) -> int:
    """The line number of a key such as gate.threshold, or of as much of it as is found.

    tomllib keeps no positions, so each part is looked for from the line of the part before.
    """
    found = 0
    for key in keys:
        # The key starts a line, a table's header or an item of an inline table, or it follows a dot. It may be quoted.
        pattern = re.compile(rf"""(^\s*\[?|[{{,.])\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
        for index in range(found, len(lines)):
            if pattern.search(lines[index]):
                found = index
                break
    return found + 1


def _why_unknown(keys: Sequence[str]) -> str:
    key = keys[-1]
    if len(keys) == 1:
        return _unknown_word(key, list(Campaign.model_fields), "setting")
    table_name = keys[0]
    if key in Campaign.model_fields:
        return f"it belongs above the first table, and not in [{table_name}]"
    return _unknown_word(key, list(_TABLES[table_name].model_fields), "setting")


def _describe_fault(path: StrPath, lines: Sequence[str], error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as `file:line: key: cause`."""
    keys = [key for key in error["loc"] if isinstance(key, str)]
    if error["type"] == "extra_forbidden":
        cause = _why_unknown(keys)
    elif error["type"] == "missing":
        cause = "it is missing"
    else:
        cause = error["msg"].removeprefix("Value error, ")
    if not keys:  # two keys contradict each other
        return f"{path}: {cause}"
    return f"{path}:{_line_of(keys, lines)}: {'.'.join(keys)}: {cause}"


def _read_text(path: StrPath) -> str:
    with source(path) as file:
        data = file.read(_MAX_FILE_BYTES)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: the file is not UTF-8; save it as that") from None


def _default_name(path: StrPath) -> str:
    name = re.sub(r"[^\w.-]+", "-", Path(path).stem).strip(".-")
    return name[:_MAX_NAME_LENGTH] or "campaign"


def read_campaign(path: StrPath) -> Campaign:
    """Read and check a campaign file. Paths in it count from its folder. Raises InputError, with a line per fault."""
    text = _read_text(path)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = 'expected lines such as budget = "2h", with straight quotes and plain spaces'
        raise InputError(f"{path}: not TOML: {error}; {hint}") from None
    document.setdefault("name", _default_name(path))
    try:
        return Campaign.model_validate(document, context=Path(path).parent)
    except ValidationError as invalid:
        faults = [_describe_fault(path, text.splitlines(), error) for error in invalid.errors()]
        raise InputError("\n".join(faults)) from None
