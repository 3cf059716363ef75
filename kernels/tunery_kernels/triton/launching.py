"""Launching a captured call with any config, as `triton.autotune` and `triton.heuristics` would."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from tunery.formats.triton.configs import config_of
from tunery.providers import CandidateError, Status
from tunery_kernels.triton.archive import Archive, TensorOutline, torch_type


class _Pointer:
    """All that Triton's compiler asks of a tensor."""

    def __init__(self, outline: TensorOutline) -> None:
        self.dtype = outline["dtype"]
        self.data_ptr = lambda: outline["offset"]


def _meta_tensor(outline: TensorOutline) -> Any:
    import torch

    empty = torch.empty(0, dtype=torch_type(outline["dtype"]), device="meta")
    return empty.as_strided(outline["shape"], outline["strides"], outline["offset"] // outline["item_bytes"])


class BoundCall:
    """A captured call on some tensors."""

    def __init__(self, archive: Archive, tensors: Sequence[Any]) -> None:
        self._archive = archive
        self._tensors = tensors
        for tensor, outline in zip(tensors, archive.tensors, strict=True):
            tensor.ptr_range = partial(int, outline["storage_bytes"])
        self.arguments: dict[str, Any] = self.load("arguments")

    def load(self, name: str) -> Any:
        """One of the archive's pickles, with these tensors in it."""
        return self._archive.load(name, self._tensors)

    @classmethod
    def without_data(cls, archive: Archive) -> "BoundCall":
        return cls(archive, [_meta_tensor(outline) for outline in archive.tensors])

    @classmethod
    def for_compiling(cls, archive: Archive) -> "BoundCall":
        """Importing PyTorch would take each compiler longer than several kernels do."""
        if archive.is_plain:
            return cls(archive, [_Pointer(outline) for outline in archive.tensors])
        return cls.without_data(archive)

    @cached_property
    def _hooks(self) -> Any:
        return self.load("hooks")

    def _grid_for(self, params: str) -> Any:
        if grid := self._archive.grids.get(params):
            return tuple(grid)
        if not self._archive.has("grid"):
            raise CandidateError(Status.SKIPPED, "the application's function for the grid could not be captured")
        return self.load("grid")

    def _config_hook(self, params: str) -> Any:
        """A config beyond the list has that of the first."""
        listed = self._archive.listed
        return self._hooks["config_hooks"][listed.index(params) if params in listed else 0]

    def _run(self, keywords: dict[str, Any], grid: Any, warmup: bool) -> Any:
        keywords = dict(keywords)
        for name, heuristic in [] if self._archive.is_plain else self._hooks["heuristics"]:
            keywords[name] = heuristic(dict(keywords))
        return self._archive.kernel.run(grid=grid, warmup=warmup, **keywords)

    def _keywords(self, params: str) -> dict[str, Any]:
        return {**self.arguments, **config_of(params)}

    def compile(self, params: str) -> Any:
        """Triton's `CompiledKernel`, or None in the interpreter. A config's hook may set a descriptor's block."""
        keywords = self._keywords(params)
        if not self._archive.is_plain and (hook := self._config_hook(params)):
            hook(keywords)
        return self._run(keywords, grid=None, warmup=True)

    def launcher(self, params: str) -> Callable[[], None]:
        """What the application does in each call."""
        keywords = self._keywords(params)
        hook = self._config_hook(params)
        grid = self._grid_for(params)

        def launch() -> None:
            if hook:
                hook(keywords)
            self._run(keywords, grid, warmup=False)

        return launch

    @contextmanager
    def tuning_hooks(self, params: str) -> Iterator[None]:
        """What `triton.autotune` does round a launch only while it tunes."""
        pre_hook, post_hook = self._hooks["pre_hook"], self._hooks["post_hook"]
        if pre_hook:
            pre_hook(self._keywords(params))
        yield
        if post_hook:
            post_hook(self._keywords(params), exception=None)
