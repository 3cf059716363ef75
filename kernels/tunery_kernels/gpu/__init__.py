"""One thin layer over the HIP and CUDA runtimes.

A provider that runs on a GPU returns `GpuRuntime(open_driver())` as its `runtime`. Importing this package loads no
vendor's library; `open_driver` does.
"""

from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.gpu.vendors import open_driver

__all__ = ["GpuRuntime", "open_driver"]
