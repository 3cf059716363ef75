"""The configs that a user's space adds to a kernel's list."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from tunery.formats.triton.configs import AMD_OPTIONS, FIELDS, Config, config_of, params_of
from tunery.providers import CandidateError, Status
from tunery_kernels.triton.archive import Archive
from tunery_kernels.triton.launching import BoundCall
from tunery_kernels.triton.tuning_file import MAX_COMBINATIONS

_NVIDIA_OPTIONS = ("maxnreg", "num_ctas")


def _pruned(archive: Archive, configs: Sequence[Config]) -> Sequence[Config]:
    """By the kernel's `early_config_prune`. Its `perf_model` only ranks, which the guided search does by measuring."""
    import triton

    if not archive.prunes:
        return configs
    if not archive.has("prune"):
        raise CandidateError(Status.ERROR, "its space cannot be widened: its early_config_prune could not be captured")
    call = BoundCall.without_data(archive)
    as_tritons = []
    for config in configs:
        kwargs = {name: value for name, value in config.items() if name not in FIELDS}
        as_tritons.append(triton.Config(kwargs, **{name: config.get(name) for name in FIELDS}))
    positional = {name: call.arguments[name] for name in archive.positional}
    keywords = {name: value for name, value in call.arguments.items() if name not in positional}
    return [config.all_kwargs() for config in call.load("prune")(as_tritons, positional, **keywords)]


def widened(archive: Archive, space: Mapping[str, Sequence[Any]], arch: str) -> list[str]:
    """Each listed config with each combination of the space's values. The other vendor's options are left out."""
    foreign = _NVIDIA_OPTIONS if arch.startswith("gfx") else AMD_OPTIONS
    space = {name: values for name, values in space.items() if name not in foreign}
    if not space:
        return []
    listed = [config_of(params) for params in archive.listed]
    known = {name for config in listed for name in config}.union(FIELDS, AMD_OPTIONS)
    if unknown := sorted(space.keys() - known):
        raise CandidateError(Status.ERROR, f"its space has {', '.join(unknown)}, which none of its configs has")
    bases = {params_of({**config, **dict.fromkeys(space)}) for config in listed}
    count = len(bases) * prod(map(len, space.values()))
    if count > MAX_COMBINATIONS:
        raise CandidateError(Status.ERROR, f"its space has {count:,} configs, and the limit is {MAX_COMBINATIONS:,}")
    combinations = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    configs = [base | combination for base in map(config_of, sorted(bases)) for combination in combinations]
    return [params for params in map(params_of, _pruned(archive, configs)) if params not in archive.grids]
