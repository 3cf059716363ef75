"""A driver under which real Triton compiles, caches and picks configs with no GPU. Launches do nothing."""

from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}


def benchmark(kernel_call, quantiles):
    print("benchmarked")
    return [1.0] * 3


def launcher(source, metadata):
    return lambda *arguments: None


def install(arch):
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 64 << 10},
        load_binary=lambda *arguments: (1, 1, 0, 0, 1024),
        unload_module=lambda module: None,
    )
    driver = SimpleNamespace(
        get_current_target=lambda: TARGETS[arch],
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: benchmark,
        launcher_cls=launcher,
        utils=utils,
    )
    triton.runtime.driver.set_active(driver)
