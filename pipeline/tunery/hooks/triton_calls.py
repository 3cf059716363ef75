"""One call of a kernel under `triton.autotune`, and the archive from which a worker repeats it."""

import ast
import hashlib
import json
import platform
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunery.hooks.triton_pickling import KernelPickler, compiled_kind, stable_repr
from tunery.hooks.triton_tensors import ALIGNMENT, NotCaptured, described_tensors, named_tensors, places
from tunery.hooks.triton_versions import tunes_a_lone_survivor

MAX_CONFIGS = 4096
# A larger pickle of a function holds much of the application, as through `self`.
_MAX_FUNCTION_BYTES = 1 << 18
_PLAIN = (bool, int, float, str, type(None))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def cache_key_parts(target: Any) -> dict[str, str]:
    """What the names of all cache entries depend on in this process."""
    import triton
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.compiler.compiler import make_backend
    from triton.runtime.cache import triton_key

    return {
        "version": triton.__version__,
        "triton_key": triton_key(),
        "backend": make_backend(target).hash(),
        "variables": str(sorted(get_cache_invalidating_env_vars().items())),
    }


class KernelCall:
    """The arguments of one call, as `Autotuner.run` gets them."""

    def __init__(self, tuner: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.tuner = tuner
        self._kwargs = kwargs
        self._positional = dict(zip(tuner.arg_names, args))  # noqa: B905 (for Python 3.9)
        self.arguments = {**self._positional, **kwargs}
        self._grid = self.arguments.pop("grid")
        self.arguments.pop("warmup", None)
        self.tensors = list(named_tensors(self.arguments))

    @property
    def tuning_key(self) -> tuple[Any, ...]:
        """As Triton makes it."""
        known = {name: value for name, value in self.arguments.items() if name in self.tuner.arg_names}
        values = [known[name] for name in self.tuner.keys if name in known]
        return (*values, *(str(value.dtype) for value in known.values() if hasattr(value, "dtype")))

    def pruned_configs(self) -> list[Any]:
        if len(self.tuner.configs) == 1:
            return list(self.tuner.configs)
        self.tuner.nargs = self._positional
        return list(self.tuner.prune_configs(self._kwargs))

    @property
    def size(self) -> int:
        return int(sum(tensor.numel() for _, tensor in self.tensors))

    def _outline(self, name: str, value: Any) -> Any:
        """A number that is no constant counts only as far as the compiler sees it, since it may be a seed."""
        if hasattr(value, "stride"):
            return str(value.dtype), tuple(value.shape), value.stride(), value.data_ptr() % ALIGNMENT
        if isinstance(value, tuple):
            return tuple(self._outline(name, item) for item in value)
        if hasattr(value, "block_shape"):  # a descriptor's may be set by the config
            return self._outline(name, value.base), tuple(value.shape), tuple(value.strides)
        annotation = str(self.tuner.base_fn.__annotations__.get(name))
        is_constant = name in self.tuner.keys or name not in self.tuner.arg_names or "constexpr" in annotation
        if is_constant or type(value) not in (int, float):
            return stable_repr(value)
        return "float" if type(value) is float else ("int", value == 1, value % 16 == 0, abs(value) >= 1 << 31)

    @property
    def signature(self) -> Any:
        """It is equal for calls that are one problem."""
        outlines = tuple((name, self._outline(name, value)) for name, value in self.arguments.items())
        return outlines, tuple(places([tensor for _, tensor in self.tensors]))

    def _layers(self) -> tuple[Any, list[Any]]:
        """The function of `triton.jit`, and the heuristics above it."""
        heuristics = []
        inner = self.tuner.fn
        while type(inner).__name__ == "Heuristics":
            heuristics += inner.values.items()
            inner = inner.fn
        if compiled_kind(inner) is None:
            raise NotCaptured(f"goes through {type(inner).__name__}, which Tunery does not know")
        return inner, heuristics

    def _grid_of(self, config: Any) -> Any:
        """None if the application's function fails for this config."""
        function, heuristics = self._layers()
        parameters = compiled_kind(function).params
        known = {one.name: one.default for one in parameters if one.has_default}
        known.update({**self.arguments, **config.all_kwargs()})
        with suppress(Exception):
            for name, heuristic in heuristics:
                known[name] = heuristic(known)
            return [int(size) for size in (self._grid(known) if callable(self._grid) else self._grid)]
        return None

    def has_no_choice(self, pruned_configs: list[Any]) -> bool:
        """Triton then runs the one config that there is, whatever its cache holds."""
        import triton

        return len(self.tuner.configs if tunes_a_lone_survivor(triton.__version__) else pruned_configs) == 1

    def _why_uncached(self, configs: list[Any]) -> str:
        if self.has_no_choice(configs):
            return "it has one config"
        if any(config.pre_hook for config in configs):
            return "a config has a pre_hook"
        values = [*self.tuning_key, *(value for config in configs for value in config.all_kwargs().values())]
        if not self.tuning_key or not all(isinstance(value, _PLAIN) for value in values):
            return "its key or a config is empty or holds more than numbers and text"
        return ""

    def _pickles(self, pickler: KernelPickler, configs: list[Any]) -> dict[str, bytes]:
        tuner = self.tuner
        function, heuristics = self._layers()
        hooks = {
            "heuristics": heuristics,
            "config_hooks": [config.pre_hook for config in configs],
            "pre_hook": tuner.pre_hook if tuner.user_defined_pre_hook else None,
            "post_hook": tuner.post_hook if tuner.user_defined_post_hook else None,
        }
        pickles = {"kernel": pickler.dumps(function), "arguments": pickler.dumps(self.arguments)}
        pickles["hooks"] = pickler.dumps(hooks)
        # Only configs beyond the kernel's list need these.
        for name, value in (("grid", self._grid), ("prune", tuner.early_config_prune)):
            with suppress(Exception):
                data = pickler.dumps(value)
                if len(data) <= _MAX_FUNCTION_BYTES:
                    pickles[name] = data
        return pickles

    def save(self, path: Path) -> dict[str, Any]:
        """Write the archive. Returns its `call.json`, with what only the capture needs."""
        configs = self.pruned_configs()
        if len(configs) > MAX_CONFIGS:
            raise NotCaptured(f"has over {MAX_CONFIGS} configs")
        if not self.size or len({tensor.device for _, tensor in self.tensors}) > 1:
            raise NotCaptured("has no elements, or has them on several devices")
        tensors, values = described_tensors(self.tensors)
        pickler = KernelPickler([tensor for _, tensor in self.tensors])
        pickles = self._pickles(pickler, configs)
        are_plain = all(isinstance(value, _PLAIN) or hasattr(value, "data_ptr") for value in self.arguments.values())
        call = {
            "kernel": self.tuner.base_fn.__name__,
            "source": text_digest("".join(sorted(pickler.functions))),
            "signature": text_digest(repr(self.signature)),
            "key": str(self.tuning_key),
            "listed": "-".join(map(str, configs)),
            "uncached": self._why_uncached(configs),
            "configs": [_literal_config(config) for config in configs],
            "grids": [self._grid_of(config) for config in configs],
            "tensors": tensors,
            "positional": list(self._positional),
            "reset_to_zero": [] if self.tuner.user_defined_pre_hook else self.tuner.reset_to_zero,
            "prunes": self.tuner.early_config_prune is not None,
            "is_plain": are_plain and not self._layers()[1] and not any(config.pre_hook for config in configs),
            "python": ".".join(platform.python_version_tuple()[:2]),
        }
        members = {f"{name}.pickle": data for name, data in pickles.items()}
        members.update({f"values/{name}": data for name, data in values.items()})
        members["call.json"] = json.dumps(call).encode()
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
        return {**call, "application": self._application(pickler)}

    def _application(self, pickler: KernelPickler) -> Any:
        """What else the name of its cache entry depends on. None under the interpreter, which has no cache."""
        import triton

        function, _ = self._layers()
        if compiled_kind(function) is not function:
            return None
        parts = cache_key_parts(triton.runtime.driver.active.get_current_target())
        sources = [
            [one.fn.__code__.co_filename, one.starting_line_number, len(one.raw_src), text_digest("".join(one.raw_src))]
            for one in pickler.functions.values()
        ]
        return {
            **parts,
            "triton_key": text_digest(parts["triton_key"]),
            "cache_key": function.cache_key,
            "sources": sources,
        }


def _literal_config(config: Any) -> dict[str, str]:
    """The source text of each value."""
    texts = {name: repr(value) for name, value in config.all_kwargs().items()}
    for name, text in texts.items():
        try:
            ast.literal_eval(text)
        except (SyntaxError, ValueError):
            raise NotCaptured(f"has a config whose {name} is no literal") from None
    return texts
