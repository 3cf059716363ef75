"""Finding all that 0.2.0 offered: the names in its docs, and the classes that those take and return."""

import ast
import dataclasses
import importlib
import inspect
import sys
import typing
from collections import deque
from functools import cached_property
from pathlib import Path

from golden_names import PACKAGES, describe, is_ours, our_bases, public_members, resolve

import tunery

WITH_ALL = ("tunery", "tunery_kernels.custom")
# By the page that names them. `tunery_flows.campaign_flow.run_campaign` of infra/prefect.yaml has a test of its own.
NAMED = {
    "docs/python.md": [
        "tunery.tuning.TuneOptions",
        "tunery.formats.hipdnn.policy.ConfigPolicy",
        "tunery_flows.tune",
        "tunery_flows.read_campaign",
        "tunery_flows.schedule",
    ],
    "docs/providers.md": [
        "tunery.providers.Provider",
        "tunery.providers.Kernel",
        "tunery.providers.CandidateError",
        "tunery.runtime.HostRuntime",
        "tunery_kernels.gpu.runtime.GpuRuntime",
        "tunery_kernels.gpu.vendors.open_driver",
    ],
    "docs/measurement.md": ["tunery.measure.race.RaceRules"],
    "docs/architecture.md": ["tunery.ops.base.Operation"],
    "the CPU provider, which docs/providers.md gives as the example": [
        "tunery_kernels.cpu.provider.CpuProvider",
        "tunery_kernels.fingerprint.source_digest",
        "tunery.measure.case.why_uncheckable",
        "tunery.ops.custom.CUSTOM",
        "tunery.problems.graph.packed_tensor",
        "tunery.runtime.host_array",
        "tunery.runtime.Launch",
    ],
    "the signatures of Provider": ["tunery.providers.Purpose", "tunery.runtime.Array"],
    "the signature of tunery.tune": ["tunery.problems.inputs.Input", "tunery.tuning.Progress", "tunery.files.StrPath"],
    "the script `tunery`": ["tunery_flows.cli.main"],
    "tunery --version": ["tunery.__version__"],
}
# The class whose fields `**options` stood for.
OPTIONS = {
    "tunery.tune": "tunery.tuning.TuneOptions",
    "tunery_flows.tune": "tunery.tuning.TuneOptions",
    "tunery_kernels.custom.TunableKernel": "tunery.tuning.TuneOptions",
    "tunery.publish": "tunery.PublishOptions",
}


def exports():
    return {module: sorted(importlib.import_module(module).__all__) for module in WITH_ALL}


def _classes_in(hint):
    if inspect.isclass(hint) and is_ours(hint) and not typing.get_args(hint):
        yield hint
    arguments = hint if isinstance(hint, list) else typing.get_args(hint)
    for argument in arguments:
        yield from _classes_in(argument)


def _annotated_parts(thing):
    if not inspect.isclass(thing):
        return [thing]
    parts = our_bases(thing)
    for member in [thing.__init__, *public_members(thing).values()]:
        if isinstance(member, property):
            parts.append(member.fget)
        elif isinstance(member, cached_property):
            parts.append(member.func)
        elif isinstance(member, classmethod | staticmethod):
            parts.append(member.__func__)
        elif inspect.isfunction(member):
            parts.append(member)
    return [part for part in parts if is_ours(part)]


def _names_for_type_checkers(module):
    """The module's names, and those that it imports only under TYPE_CHECKING."""
    names = dict(vars(module))
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
            for line in statement.body:
                names |= {alias.name: resolve(f"{line.module}.{alias.name}") for alias in line.names}
    return names


def _classes_used_by(thing):
    if not is_ours(thing):
        return
    for part in _annotated_parts(thing):
        names = _names_for_type_checkers(sys.modules[part.__module__])
        for hint in typing.get_type_hints(part, localns=names).values():
            yield from _classes_in(hint)
    if inspect.isclass(thing):
        yield from (base for base in our_bases(thing) if not base.__name__.startswith("_"))


def _home(thing):
    return f"{thing.__module__}.{thing.__name__}"


def _entry(path, reason):
    thing = resolve(path)
    entry = {"offered_by": reason, "home": _home(thing) if is_ours(thing) else path}
    entry |= describe(thing)
    if entry["kind"] == "class":
        bases = [base for base in thing.__mro__[1:] if not base.__name__.startswith("_")]
        kept = [base for base in bases if is_ours(base) or base.__module__ in ("builtins", "collections.abc")]
        entry["bases"] = [_home(base) for base in kept if base is not object]
    if path in OPTIONS:
        entry["options"] = [field.name for field in dataclasses.fields(resolve(OPTIONS[path]))]
        if entry["kind"] == "class":
            entry["options"].append("progress")
    return entry


def offered():
    waiting = deque()
    for module, names in exports().items():
        waiting += [(f"{module}.{name}", f"{module}.__all__") for name in names]
    for page, paths in NAMED.items():
        waiting += [(path, page) for path in paths]
    entries = {}
    homes = set()
    while waiting:
        path, reason = waiting.popleft()
        entry = _entry(path, reason)
        if entry["home"] in homes:
            continue
        homes.add(entry["home"])
        entries[path] = entry
        waiting += [(_home(cls), path) for cls in _classes_used_by(resolve(path))]
    return dict(sorted(entries.items()))


def _top_level_names(file):
    names = []
    for statement in ast.parse(file.read_text()).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.AnnAssign):
            names.append(statement.target.id)
        elif isinstance(statement, ast.Assign):
            parts = [part for target in statement.targets for part in ast.walk(target)]
            names += [part.id for part in parts if isinstance(part, ast.Name)]
    return sorted({name for name in names if not name.startswith("_")})


def modules():
    """Every module with the public names that it defines, offered or not."""
    found = {"tunery.datasets": []}
    for package in PACKAGES:
        folder = Path(importlib.import_module(package).__file__).parent
        for file in folder.rglob("*.py"):
            parts = file.relative_to(folder.parent).with_suffix("").parts
            found[".".join(parts).removesuffix(".__init__")] = _top_level_names(file)
    found["tunery"] = sorted(tunery.__all__)
    return dict(sorted(found.items()))
