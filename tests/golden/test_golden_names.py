"""Every name that 0.2.0 offered still imports by its old path, and old calls of it still bind."""

import importlib.util
from importlib.metadata import entry_points

import pytest
from golden_names import POSITIONAL, VARIADIC, describe, resolve
from golden_support import departures, expected

OFFERED = expected("names")
CLASSES = [path for path, old in OFFERED.items() if old["kind"] == "class"]
CALLABLES = [path for path, old in OFFERED.items() if "parameters" in old]
ENUMS = [path for path, old in OFFERED.items() if old["kind"] == "enum"]
WITH_OPTIONS = [path for path, old in OFFERED.items() if "options" in old]


def names_of(parameters, *kinds):
    return [parameter["name"] for parameter in parameters if parameter["kind"] in kinds]


def broken_calls(old, new, label, *, options_are_listed=False):
    """A sentence for each way in which a call that bound to the parameters `old` does not bind to `new`."""
    faults = []
    old_positions = names_of(old, *POSITIONAL)
    new_positions = names_of(new, *POSITIONAL)
    if new_positions[: len(old_positions)] != old_positions:
        faults.append(f"{label} took {old_positions} by position, and takes {new_positions}")
    if names_of(old, "VAR_POSITIONAL") and not names_of(new, "VAR_POSITIONAL"):
        faults.append(f"{label} no longer takes any number of arguments")
    if names_of(old, "VAR_POSITIONAL") and len(new_positions) > len(old_positions):
        faults.append(f"{label} has a new parameter before its *arguments")
    if names_of(old, "VAR_KEYWORD") and not names_of(new, "VAR_KEYWORD") and not options_are_listed:
        faults.append(f"{label} no longer takes any keyword")

    old_by_name = {parameter["name"]: parameter for parameter in old if parameter["kind"] not in VARIADIC}
    new_by_name = {parameter["name"]: parameter for parameter in new if parameter["kind"] not in VARIADIC}
    for name, before in old_by_name.items():
        after = new_by_name.get(name)
        if after is None:
            faults.append(f"{label} lost {name}")
        elif after["kind"] == "POSITIONAL_ONLY" and before["kind"] != "POSITIONAL_ONLY":
            faults.append(f"{label} no longer takes {name} as a keyword")
        elif "default" in before:
            faults += departures({"default": before["default"]}, after, f"{label}({name})")
    for name, after in new_by_name.items():
        if name not in old_by_name and "default" not in after:
            faults.append(f"{label} requires the new parameter {name}")
    return faults


@pytest.mark.parametrize("path", OFFERED)
def test_the_name_imports_from_the_module_that_held_it(path):
    assert resolve(OFFERED[path]["home"]) is resolve(path)


@pytest.mark.parametrize(("module", "names"), expected("exports").items())
def test_a_star_import_gives_the_old_names(module, names):
    exported = importlib.import_module(module).__all__
    assert set(names) - set(exported) == set()


@pytest.mark.parametrize("path", CALLABLES)
def test_old_calls_bind(path):
    old = OFFERED[path]
    new = describe(resolve(path))
    assert broken_calls(old["parameters"], new["parameters"], path, options_are_listed="options" in old) == []


@pytest.mark.parametrize("path", WITH_OPTIONS)
def test_old_options_are_accepted(path):
    """The keywords that `**options` stood for. For a class, they are those of its method `tune`."""
    new = describe(resolve(path))
    parameters = new["methods"]["tune"] if new["kind"] == "class" else new["parameters"]
    if names_of(parameters, "VAR_KEYWORD"):
        return
    keywords = names_of(parameters, "POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
    assert set(OFFERED[path]["options"]) - set(keywords) == set()


@pytest.mark.parametrize("path", CLASSES)
def test_a_class_keeps_its_methods(path):
    old = OFFERED[path]
    methods = describe(resolve(path))["methods"]
    faults = []
    for name, parameters in old["methods"].items():
        if name in methods:
            faults += broken_calls(parameters, methods[name], name, options_are_listed="options" in old)
        else:
            faults.append(f"{name} is gone")
    assert faults == []


@pytest.mark.parametrize("path", CLASSES)
def test_a_class_keeps_its_data(path):
    old = OFFERED[path]
    new = describe(resolve(path))
    assert set(old["attributes"]) - set(new["attributes"]) == set()
    assert [name for name in new["fields"] if name in old["fields"]] == old["fields"]
    assert departures(old["constants"], new["constants"]) == []
    if old["is_dataclass"]:  # callers use `replace` and `asdict`
        assert new["is_dataclass"]


@pytest.mark.parametrize("path", CLASSES)
def test_a_class_keeps_its_place_among_classes(path):
    old = OFFERED[path]
    cls = resolve(path)
    assert [base for base in old["bases"] if not issubclass(cls, resolve(base))] == []
    assert set(describe(cls)["abstract"]) - set(old["abstract"]) == set()


@pytest.mark.parametrize("path", ENUMS)
def test_an_enum_keeps_its_members(path):
    old = OFFERED[path]
    new = describe(resolve(path))
    assert departures(old["values"], new["values"]) == []
    assert new["is_str"] == old["is_str"]


def test_the_module_of_the_deployed_flow_is_found():
    """Deployments name `run_campaign` in it. It is not imported here, because it imports Prefect."""
    assert importlib.util.find_spec("tunery_flows.campaign_flow") is not None


def test_the_providers_keep_their_names():
    installed = entry_points(group="tunery.providers").names
    assert {"cpu", "cudnn", "custom", "hipdnn", "kernels", "miopen"} - installed == set()
