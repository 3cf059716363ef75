"""Each option is declared once, and means the same in Python, on the command line and in a campaign."""

import inspect
import math
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_type_hints

import pytest
import typer
from typer.testing import CliRunner

import tunery
import tunery_flows
from tunery import (
    InputError,
    LossBounds,
    MeasureSettings,
    MiopenTarget,
    PublishKeywords,
    PublishOptions,
    RaceRules,
    Thresholds,
    TuneKeywords,
    TuneOptions,
)
from tunery.options.flags import flags_for
from tunery.support.declarations import nested_option_fields, option_fields
from tunery.support.value_types import Quantity
from tunery_flows.cli.flags import with_option_flags
from tunery_flows.cli.parameters import LibraryFlags

CLASSES = [TuneOptions, MeasureSettings, RaceRules, PublishOptions, Thresholds, LossBounds, MiopenTarget]


def every_field():
    cases = []
    for options_class in CLASSES:
        for field in option_fields(options_class):
            cases.append(pytest.param(options_class, field, id=f"{options_class.__name__}.{field.name}"))
    return cases


def from_flags(*words):
    """The options that `tunery tune` would run with."""
    received = []
    app = typer.Typer()

    @app.command()
    @with_option_flags
    def tune(options: TuneOptions):
        received.append(options)

    CliRunner().invoke(app, list(words), catch_exceptions=False)
    (options,) = received
    return options


def from_campaign(text):
    Path("campaign.toml").write_text(f'inputs = "demo"\n{text}')
    return tunery_flows.read_campaign("campaign.toml").tune_options()


@pytest.mark.parametrize("options_class", CLASSES)
def test_every_field_is_a_declared_option(options_class):
    declared = [field.name for field in option_fields(options_class)]
    assert declared == [field.name for field in fields(options_class)]


@pytest.mark.parametrize("attribute", ["flag", "key"])
def test_no_two_options_share_a_flag_or_a_key(attribute):
    names = [getattr(field.option, attribute) for field in nested_option_fields(TuneOptions)]
    names = [name for name in names if name is not None]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("keywords", "options_class"), [(TuneKeywords, TuneOptions), (PublishKeywords, PublishOptions)]
)
def test_the_typed_keywords_are_the_fields(keywords, options_class):
    assert get_type_hints(keywords) == get_type_hints(options_class)


def test_flags_and_campaigns_have_pythons_defaults():
    assert from_flags() == TuneOptions(store=Path("tunery-store"), out=Path("tunery-releases"))
    here = Path.cwd()
    assert from_campaign("") == TuneOptions(store=str(here / "tunery-store"), out=str(here / "tunery-releases"))


@pytest.mark.parametrize(
    ("flags", "campaign", "settings"),
    [
        ("--timeout 2m", 'timeout = "2m"', MeasureSettings(timeout_s=120)),
        ("--search-time 7", "search_time = 7", MeasureSettings(search_s=7)),
        ("--no-tf32", "tf32 = false", MeasureSettings(allow_tf32=False)),
        ("--flush-cache", "flush_cache = true", MeasureSettings(flush_cache=True)),
        ("--max-candidates 9", "max_candidates = 9", MeasureSettings(max_candidates=9)),
        ("--solver A", 'solvers = "A"', MeasureSettings(solvers="A")),
        ("--solver A --solver B", 'solvers = ["A", "B"]', MeasureSettings(solvers=["A", "B"])),
        ("--option a=b=c", 'options.a = "b=c"', MeasureSettings(options={"a": "b=c"})),
    ],
)
def test_a_measure_setting_means_the_same_everywhere(flags, campaign, settings):
    assert from_flags(*flags.split()).measure == settings
    assert from_campaign(campaign).measure == settings


@pytest.mark.parametrize(
    ("flags", "campaign", "options"),
    [
        ("--max-workspace 0", "publish.max_workspace = 0", PublishOptions(max_workspace_bytes=0)),
        ("--no-base", "publish.base = false", PublishOptions(use_base=False)),
        ("--compact", "publish.compact = true", PublishOptions(compact=LossBounds())),
        ("--max-loss 0", "publish.max_loss = 0", PublishOptions(compact=LossBounds(0))),
        ("--max-problem-loss 2", "publish.max_problem_loss = 2", PublishOptions(compact=LossBounds(per_problem=2))),
        ("--threshold 8%", 'gate.threshold = "8%"', PublishOptions(thresholds=Thresholds(0.08))),
        ("--rocm 6.1", "publish.rocm = 6.1", PublishOptions(miopen=MiopenTarget("6.1"))),
        (
            "--user-version 3_4_0_",
            'publish.user_version = "3_4_0_"',
            PublishOptions(miopen=MiopenTarget(user=True, user_version="3_4_0_")),
        ),
        ("--consumer-option a=1", "publish.consumer_options.a = 1", PublishOptions(consumer_options={"a": "1"})),
    ],
)
def test_a_publish_option_means_the_same_everywhere(flags, campaign, options):
    assert from_flags(*flags.split()).publish == options
    assert from_campaign(campaign).publish == options


def test_settings_become_the_flags_that_give_them():
    settings = MeasureSettings(timeout_s=5.0, verify=False, solvers=["A", "B"], options={"a": "b"}, devices="gfx9*")
    words = flags_for(settings)
    assert words == ["--timeout=5.0", "--no-verify", "--solver=A", "--solver=B", "--option=a=b", "--device=gfx9*"]
    assert from_flags(*words).measure == settings


def test_default_settings_need_no_flags():
    assert flags_for(MeasureSettings(solvers=[])) == []


def test_library_flags_are_provider_options_and_an_explicit_option_wins():
    libraries = LibraryFlags(miopen_lib=Path("short"), plugin_dirs=[Path("a"), Path("b")])
    settings = libraries.added_to(MeasureSettings(options={"miopen_lib": "explicit"}))
    assert settings.options == {"miopen_lib": "explicit", "plugin_dir": "a:b"}


@pytest.mark.parametrize(
    ("options_class", "name", "item"),
    [
        (TuneOptions, "providers", "cpu"),
        (MeasureSettings, "solvers", "Gemm"),
        (MeasureSettings, "devices", "gfx94*"),
        (PublishOptions, "builds", "abc123"),
        (PublishOptions, "bases", "some/folder"),
        (PublishOptions, "bases", Path("some/folder")),
    ],
)
def test_a_lone_string_is_one_item(options_class, name, item):
    options = options_class(**{name: item})
    assert getattr(options, name) == (item,)


def test_functions_take_a_lone_string_for_one_item():
    tables = tunery.solvers("scripted", "Fast")
    assert list(tables) == ["scripted"]
    assert [solver.name for solver in tables["scripted"]] == ["Fast"]
    assert list(tunery.doctor("scripted")) == ["scripted"]
    (work,) = tunery.tune("demo", providers="scripted", dry_run=True).work
    assert work.profile.provider == "scripted"


@pytest.mark.parametrize(("options_class", "field"), every_field())
def test_a_wrong_value_is_refused_with_the_name_of_its_option(options_class, field):
    wrong_values = [object(), [None], b"bytes"]
    if field.default is not None:
        wrong_values.append(None)
    if isinstance(field.option.value_type, Quantity):
        wrong_values += ["10m", -1, math.nan, True]
    for value in wrong_values:
        with pytest.raises(InputError, match=f"^{field.name}: expected "):
            options_class(**{field.name: value})


@pytest.mark.parametrize(
    ("options_class", "name", "value"),
    [
        (TuneOptions, "measure", {}),
        (TuneOptions, "budget_s", 0),
        (TuneOptions, "batch", 1.5),
        (TuneOptions, "strict", "no"),
        (MeasureSettings, "max_candidates", 0),
        (MeasureSettings, "options", {"a": None}),
        (PublishOptions, "compact", True),
        (Thresholds, "sampled", math.inf),
    ],
)
def test_a_near_miss_is_refused(options_class, name, value):
    with pytest.raises(InputError, match=f"^{name}: expected "):
        options_class(**{name: value})


@pytest.mark.parametrize(
    ("function", "options_class"),
    [(tunery.tune, TuneOptions), (tunery_flows.tune, TuneOptions)],
)
def test_a_function_shows_each_option_as_a_documented_parameter(function, options_class):
    parameters = inspect.signature(function).parameters
    for field in option_fields(options_class):
        assert parameters[field.name].default == field.default
        assert parameters[field.name].annotation == field.annotation
        assert f"\n    {field.name}: " in function.__doc__


@pytest.mark.parametrize(
    ("keyword", "hint"),
    [("bugdet_s", "did you mean 'budget_s'"), ("timeout_s", r"did you mean measure=MeasureSettings\(timeout_s=")],
)
def test_an_unknown_keyword_gets_a_suggestion(keyword, hint):
    with pytest.raises(TypeError, match=hint):
        tunery.tune("demo", **{keyword: 3})


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("tunery", {"numpy", "tunery.options"}),
        ("tunery_flows.cli", {"numpy", "duckdb", "pyarrow", "ray", "prefect", "pydantic"}),
    ],
)
def test_starting_loads_nothing_heavy(module, unwanted):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert unwanted & set(loaded) == set()
