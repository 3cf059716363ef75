"""Launching winners on an application's device, tensors and stream."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import torch

from tunery.applying.winners import Choice, Offer, lookup_key
from tunery.errors import TuneryError, log
from tunery.hooks.describing import allows_tf32
from tunery.problems.conv import Conv
from tunery.problems.dtypes import TF32_MATH
from tunery.problems.problem import Problem
from tunery.providers import CandidateError, Kernel, Provider, Setup, provider_class
from tunery.providers.info import build_facts

# What the libraries' kernels need of an address.
_ALIGNMENT = 16
# How a provider, or the binding of its library, fails.
_FAILURES = (CandidateError, TuneryError, RuntimeError)


class Fallback(StrEnum):
    """Why PyTorch has run a call itself."""

    MISSING = "the release lacks the problem"
    OTHER_DEVICE = "the release is for another device"
    OTHER_BUILD = "the library's build differs"
    UNAVAILABLE = "the provider is unavailable"
    SMALL_GAIN = "the winner gains less than its dispatch costs"
    UNSUITED = "no winner suits this form of call"
    DETERMINISTIC = "deterministic kernels are demanded"
    NO_TF32 = "the winner computes in TF32, which is switched off"
    MISALIGNED = "a tensor is not aligned to 16 bytes"
    NO_MEMORY = "there is no memory for the workspace"
    IN_GRAPH = "first met while a CUDA graph was captured"
    FAILED = "the winner failed to load or launch"


class LoadedWinner:
    """A winner that is ready on one device."""

    def __init__(self, choice: Choice, kernel: Kernel, provider: Provider, device: Any, lock: threading.Lock) -> None:
        self.problem = choice.problem
        self._kernel = kernel
        self._provider = provider
        self._device = device
        self._lock = lock
        self._is_on_gpu = device.type == "cuda"
        self._is_convolution = Conv.of(choice.problem) is not None
        self._needs_tf32 = self._is_convolution and choice.math == TF32_MATH
        self._has_failed = False

    def why_not_now(self) -> Fallback | None:
        """The application may change these settings at any time."""
        if self._has_failed:
            return Fallback.FAILED
        if torch._C._get_deterministic_algorithms() or (self._is_convolution and torch._C._get_cudnn_deterministic()):
            return Fallback.DETERMINISTIC
        if self._needs_tf32 and not allows_tf32("cudnn"):
            return Fallback.NO_TF32
        return None

    def launch(self, tensors: Mapping[int, Any]) -> Fallback | None:
        """`tensors` are by uid. Returns why nothing was launched, if nothing was."""
        addresses = {uid: tensor.data_ptr() for uid, tensor in tensors.items()}
        if any(address % _ALIGNMENT for address in addresses.values()):
            return Fallback.MISALIGNED
        try:
            # PyTorch's allocator keeps it for this stream, or for the graph that is being captured.
            workspace = torch.empty(max(1, self._kernel.workspace_bytes), dtype=torch.uint8, device=self._device)
        except torch.OutOfMemoryError:
            return Fallback.NO_MEMORY
        try:
            self._launch(addresses, workspace.data_ptr())
        except _FAILURES as error:
            self._has_failed = True
            log.warning("Tunery: the winner of %s fails to launch, and is no longer used: %s", self.problem.id, error)
            return Fallback.FAILED
        return None

    def _launch(self, addresses: Mapping[int, int], workspace: int) -> None:
        index = self._device.index if self._is_on_gpu else -1  # with -1 the guard does nothing
        with self._lock, torch.cuda.device(index):
            if self._is_on_gpu:
                self._provider.use_stream(torch._C._cuda_getCurrentRawStream(index))
            launch = self._kernel.bind(addresses, workspace)
            launch()


class DeviceWinners:
    """The winners of one kind for one of the application's devices. Each is loaded when it is first needed."""

    def __init__(self, offers: Sequence[Offer], device: Any, options: Mapping[str, str]) -> None:
        """`offers` are of one provider, for any number of GPU models."""
        self._device = device
        self._lock = threading.Lock()
        self._loaded: dict[object, LoadedWinner | Fallback] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="tunery-", ignore_cleanup_errors=True)
        provider_type = provider_class(offers[0].record["provider"])
        self._provider = provider_type(Setup(Path(self._scratch.name), options, ordinal=device.index or 0))
        self._offer: Offer | Fallback = Fallback.OTHER_DEVICE
        if device.type == ("cuda" if provider_type.needs_gpu else "cpu"):
            variables = dict(os.environ)
            with self._on_the_device():
                self._offer = self._fitting(offers)
            os.environ.update(variables)  # a provider removes those of its library's log, which are the application's

    def _on_the_device(self) -> Any:
        if self._device.type != "cuda":
            return torch.cuda.device(-1)
        torch.cuda.synchronize(self._device)  # this also gives a new thread the device's context
        return torch.cuda.device(self._device)

    def _fitting(self, offers: Sequence[Offer]) -> Offer | Fallback:
        name = offers[0].record["provider"]
        try:
            product = self._provider.runtime.device.name
            facts = build_facts(self._provider.build())
            self._provider.use_stream(0)
        except _FAILURES as error:
            log.warning("Tunery stands aside for %s, which is unavailable: %s", name, error)
            return Fallback.UNAVAILABLE
        offer = next((offer for offer in offers if offer.record["device"] == product), None)
        if offer is None:
            log.warning("Tunery stands aside for %s, as the release has no winners to run on %s", name, product)
            return Fallback.OTHER_DEVICE
        measured = build_facts(offer.record["facts"])
        if changed := sorted(fact for fact in facts.keys() | measured.keys() if facts.get(fact) != measured.get(fact)):
            log.warning("Tunery stands aside for %s, as the release's build differs in %s", name, ", ".join(changed))
            return Fallback.OTHER_BUILD
        return offer

    def winner_of(self, problem: Problem) -> LoadedWinner | Fallback:
        if isinstance(self._offer, Fallback):
            return self._offer
        key = lookup_key(problem)
        choice = self._offer.choices.get(key)
        if choice is None:
            return Fallback.MISSING
        if not self._offer.is_worth_running(choice):
            return Fallback.SMALL_GAIN
        with self._lock:
            if key not in self._loaded:
                self._loaded[key] = self._load(choice)
        return self._loaded[key]

    def _load(self, choice: Choice) -> LoadedWinner | Fallback:
        provider = self._provider
        try:
            with self._on_the_device():
                code = b""
                if provider.needs_compiling(choice.problem, choice.candidate):
                    code = provider.compile(choice.problem, choice.candidate, provider.runtime.device.arch)
                kernel = provider.prepare(choice.problem, choice.candidate, code)
        except _FAILURES as error:
            log.warning("Tunery: the winner of %s fails to load: %s", choice.problem.id, error)
            return Fallback.FAILED
        return LoadedWinner(choice, kernel, provider, self._device, self._lock)
