"""Prints each command's flags and arguments as JSON. Run it as a script, since it replaces a method of Typer."""

import json
import runpy
from contextlib import suppress

import typer
from golden_names import plain

# A flag that reads a number must go on accepting those of these that it accepted.
SAMPLES = ("8", "0.05", "90s", "10m", "6h", "90d", "5%", "512MiB", "2GB")
FORMATS = ("table", "csv", "json", "shell", "driver", "find-key", "perf-key", "graph")
POLICIES = ("fastest", "first", "last", "replace")
NO_CHOICE = "anything"


def _repeats(parameter):
    return parameter.multiple or parameter.nargs == -1


def _converted(parameter, context, text):
    return plain(parameter.process_value(context, [text] if _repeats(parameter) else text))


def _default(parameter, context):
    default = plain(parameter.default)
    if default in (None, [], "<object>"):
        return None
    if isinstance(default, str):
        return _converted(parameter, context, default)
    return default


def _accepted_numbers(parameter, context):
    accepted = {}
    for text in SAMPLES:
        try:
            value = _converted(parameter, context, text)
        except typer.BadParameter:
            continue
        if isinstance(value, int | float):
            accepted[text] = value
    return accepted


def _accepted_choices(parameter, context):
    """Which of the words that 0.2.0 had as choices it takes. Empty if it takes any word."""
    accepted = {}
    for word in (*FORMATS, *POLICIES, NO_CHOICE):
        with suppress(typer.BadParameter):
            accepted[word] = _converted(parameter, context, word)
    return {} if NO_CHOICE in accepted else accepted


def _describe_parameter(parameter, context):
    takes_value = not getattr(parameter, "is_flag", False)
    described = {
        "takes_value": takes_value,
        "repeats": _repeats(parameter),
        "required": parameter.required,
        "default": _default(parameter, context),
        "environment_variable": parameter.envvar,
    }
    if takes_value:
        described["reads"] = _accepted_numbers(parameter, context)
        described["choices"] = _accepted_choices(parameter, context)
    return described


def _describe_command(command):
    context = typer.Context(command)
    flags = {}
    arguments = []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments.append(_describe_parameter(parameter, context))
            continue
        for name in [*parameter.opts, *parameter.secondary_opts]:
            flags[name] = _describe_parameter(parameter, context)
    flags_end_at_first_argument = command.context_settings.get("allow_interspersed_args") is False
    return {"arguments": arguments, "flags": flags, "flags_end_at_first_argument": flags_end_at_first_argument}


def _print_commands(app, *arguments, **keywords):
    group = typer.main.get_command(app)
    commands = {"tunery": _describe_command(group)}
    context = typer.Context(group)
    for name in group.list_commands(context):
        commands[name] = _describe_command(group.get_command(context, name))
    print(json.dumps(commands))


if __name__ == "__main__":
    typer.Typer.__call__ = _print_commands
    runpy.run_module("tunery_flows", run_name="__main__")
