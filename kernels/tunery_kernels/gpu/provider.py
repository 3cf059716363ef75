"""What providers have in common that compile kernels with hiprtc or NVRTC."""

from collections.abc import Mapping
from functools import cached_property

from tunery.providers import Provider, Setup
from tunery.runtime import Device
from tunery_kernels.fingerprint import source_digest
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.own_kernels import generating_code, measuring_code
from tunery_kernels.gpu.probe import probe_code
from tunery_kernels.gpu.runtime import GpuRuntime


class CompilingProvider(Provider):
    """A provider that compiles kernels from source, for its own GPU or for one that is elsewhere."""

    needs_gpu = True
    compiles = True
    consumers = ("hipdnn", "miopen")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._target: Device | None = None

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver(), graphs=True)

    @property
    def device(self) -> Device:
        """The device that `aim_at` named, or else the one that is here."""
        if self._target is not None:
            return self._target
        return self.runtime.device

    def aim_at(self, device: Device) -> None:
        self._target = device
        # Compiling these puts them into the cache, where a later run on the device finds them.
        measuring_code(device.arch)
        generating_code(device.arch)
        probe_code(device.arch)

    def build(self) -> Mapping[str, str]:
        return {
            "compiler": vendors.compiler_for(self.device.arch).version,
            "driver": self.runtime.driver.version,
            "runtime": source_digest("tunery_kernels.gpu"),
        }
