"""What providers have in common that compile kernels with hiprtc or NVRTC."""

from collections.abc import Mapping
from functools import cached_property

from tunery.providers import Provider
from tunery.runtime import Device
from tunery_kernels.fingerprint import source_digest
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.probe import probe_code
from tunery_kernels.gpu.runtime import GpuRuntime, measuring_code


class CompilingProvider(Provider):
    needs_gpu = True
    compiles = True
    _target: Device | None = None

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver(), graphs=True)

    @property
    def device(self) -> Device:
        return self._target or self.runtime.device

    def aim_at(self, device: Device) -> None:
        self._target = device
        measuring_code(device.arch)
        probe_code(device.arch)

    def build(self) -> Mapping[str, str]:
        return {
            "compiler": vendors.compiler_for(self.device.arch).version,
            "driver": self.runtime.driver.version,
            "runtime": source_digest("tunery_kernels.gpu"),
        }
