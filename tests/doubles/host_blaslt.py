"""The providers `hipblaslt` and `cublaslt` on a library that computes on the host, and on a clock that is made up.

It has the solutions 1 to 40, of which 1 is the heuristic's first. In cuBLASLt they are the tiles of the algorithm 66,
and the heuristic gives only two. In hipBLASLt their indices begin after 1000, or after 2000 with HOST_BLASLT_BUILD=1.

- 7 cannot do a ReLU.
- 9 needs 2 MiB of workspace.
- 13 is the fastest, and drops the last term.
- The one that HOST_BLASLT_CRASHES names crashes.

The option `times` is JSON that gives times by solution for `plain`, `bias` and `relu` calls. Others take 10 ms or more.
The option `launches` is a file that gets the solution and the address of A for each timed launch.
"""

import ctypes
import json
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

from tunery.runtime import Device, HostRuntime, OneLaunch
from tunery_kernels.blaslt.cublaslt import CublasltProvider
from tunery_kernels.blaslt.hipblaslt import HipblasltProvider

CACHE_BYTES = 4096
USUAL_TIMES_MS = {7: 6.0, 9: 5.0, 13: 1.0}


class HostBlasltRuntime(HostRuntime):
    timing = "scripted"
    min_sample_ms = 1e-9
    usual_repeating_s = 0.0
    cache_bytes = CACHE_BYTES
    driver = SimpleNamespace(stream=0, version="0")

    def __init__(self, provider):
        super().__init__()
        self.device = provider.device
        self._provider = provider
        self._times_ms = json.loads(provider.setup.options.get("times", "{}"))

    def _last(self, name, c_type=ctypes.c_int):
        return c_type.in_dll(self._provider.library.functions, f"last_{name}").value

    def _last_time_ms(self):
        number = self._last("number")
        kind = "relu" if self._last("had_relu") else "bias" if self._last("had_bias") else "plain"
        if kind in self._times_ms:
            return self._times_ms[kind].get(str(number), 10 + number / 10)
        return USUAL_TIMES_MS.get(number, 10 + number / 10)

    def time_once(self, launch):
        return OneLaunch(self.time_ms(launch, 1), host_ms=0.0)

    def time_ms(self, launch, repeats):
        launch()
        if "launches" in self._provider.setup.options:
            with Path(self._provider.setup.options["launches"]).open("a") as file:
                print(self._last("number"), self._last("a", ctypes.c_void_p), file=file)
        return self._last_time_ms()

    def probe(self):
        return None


class OnTheHost:
    @cached_property
    def runtime(self):
        return HostBlasltRuntime(self)


class HostHipblaslt(OnTheHost, HipblasltProvider):
    device = Device("host-gfx1151", "Host", "amd", "gfx1151", 20, "gfx1151_20")


class HostCublaslt(OnTheHost, CublasltProvider):
    device = Device("nvidia-host", "NVIDIA Host", "nvidia", "sm_90", 8, "sm90_8")
