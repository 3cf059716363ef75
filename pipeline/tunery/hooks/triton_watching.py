"""Watching `triton.autotune`, for a capture. It benchmarks nothing meanwhile."""

import functools
import importlib.util
import math
import sys
import threading
import uuid
from pathlib import Path
from typing import Any

from tunery.hooks.counting import CallCounter
from tunery.hooks.triton_calls import KernelCall
from tunery.hooks.triton_tensors import NotCaptured
from tunery.hooks.triton_versions import why_unsupported

# Calls with one tuning key get one config. Past this many, a call is kept only if its size is far from theirs.
MAX_CALLS_PER_KEY = 16
MAX_PROCESS_BYTES = 512 << 20


class _NotCached(Exception):
    """Triton was about to benchmark."""


def _refuse_to_benchmark() -> None:
    raise _NotCached


def _import_cloudpickle(folder: Path) -> None:
    """The application's own, or else the copy in the capture's folder."""
    if importlib.util.find_spec("cloudpickle") is None:
        sys.path.append(str(folder))
        try:
            importlib.import_module("cloudpickle")
        finally:
            sys.path.remove(str(folder))


def _is_recording_graph(call: KernelCall) -> bool:
    import torch

    return any(tensor.is_cuda for _, tensor in call.tensors) and torch.cuda.is_current_stream_capturing()


class _TunerWatcher:
    """Stands in for `Autotuner.run`."""

    def __init__(self, folder: str, run: Any) -> None:
        self._folder = Path(folder)
        self._run = run
        self._counter = CallCounter(folder)
        self._lock = threading.RLock()
        self._sizes: dict[Any, dict[Any, int]] = {}
        """By tuner and tuning key, the size of each call that is kept, by its signature."""
        self._was_cached: dict[Any, bool] = {}
        self._saved_bytes = 0

    def run(self, tuner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs.get("warmup"):
            return self._run(tuner, *args, **kwargs)
        if unsupported := why_unsupported(sys.modules["triton"].__version__):
            self._count_as_untunable(tuner, f"cannot be captured: {unsupported}")
            return self._run(tuner, *args, **kwargs)
        call = KernelCall(tuner, args, kwargs)
        with self._lock:
            configs = self._configs_to_try(call)
            self._count(call)
        if not configs:
            return self._run(tuner, *args, **kwargs)
        return self._run_first_that_compiles(call, configs, args, kwargs)

    def _configs_to_try(self, call: KernelCall) -> list[Any]:
        """Empty if Triton has a config for the call, in memory or in its cache on disk."""
        tuner = call.tuner
        if len(tuner.configs) == 1 or call.tuning_key in tuner.cache:
            return []
        configs = call.pruned_configs()
        if call.has_no_choice(configs):
            return []
        try:
            is_cached = tuner.cache_results and tuner.check_disk_cache(call.tuning_key, configs, _refuse_to_benchmark)
        except _NotCached:
            is_cached = False
        self._was_cached[tuner, call.tuning_key] = is_cached
        return [] if is_cached else configs

    def _run_first_that_compiles(self, call: KernelCall, configs: list[Any], args: Any, kwargs: Any) -> Any:
        tuner = call.tuner
        errors = []
        for config in configs:
            tuner.cache[call.tuning_key] = config
            try:
                tuner.pre_hook({**call.arguments, **config.all_kwargs()}, reset_only=True)  # as after tuning
                return self._run(tuner, *args, **kwargs)
            except Exception as error:
                errors.append(error)
        del tuner.cache[call.tuning_key]
        raise errors[0]

    def _count(self, call: KernelCall) -> None:
        sizes = self._sizes.setdefault((call.tuner, call.tuning_key), {})
        signature = call.signature
        if signature not in sizes and len(sizes) >= MAX_CALLS_PER_KEY:
            doublings = {kept: abs(math.log2((1 + size) / (1 + call.size))) for kept, size in sizes.items()}
            nearest = min(doublings, key=doublings.__getitem__)
            signature = nearest if doublings[nearest] <= 1 else signature
        if signature not in sizes and _is_recording_graph(call):  # no value can be read now
            self._count_as_untunable(call.tuner, "was first met while a CUDA graph was recorded")
            return
        sizes.setdefault(signature, call.size)
        self._counter.count((call.tuner, signature), lambda: self._described(call))

    def _count_as_untunable(self, tuner: Any, reason: str) -> None:
        self._counter.count((tuner, reason), lambda: {"kernel": tuner.base_fn.__name__, "untunable": reason})

    def _described(self, call: KernelCall) -> dict[str, Any]:
        path = self._folder / f"{uuid.uuid4().hex}.zip"
        try:
            if self._saved_bytes > MAX_PROCESS_BYTES:
                raise NotCaptured(f"came after its process had saved {MAX_PROCESS_BYTES >> 20} MiB")
            _import_cloudpickle(self._folder)
            described = call.save(path)
            self._saved_bytes += path.stat().st_size
        except Exception as error:  # the application must run all the same
            reason = str(error) if isinstance(error, NotCaptured) else f"cannot be saved: {error!r}"
            return {"kernel": call.tuner.base_fn.__name__, "untunable": reason}
        return {**described, "archive": path.name, "was_cached": self._was_cached.get((call.tuner, call.tuning_key))}


def watch_triton(folder: str) -> None:
    from triton.runtime.autotuner import Autotuner

    watcher = _TunerWatcher(folder, Autotuner.run)

    @functools.wraps(Autotuner.run)
    def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return watcher.run(tuner, args, kwargs)

    Autotuner.run = run
