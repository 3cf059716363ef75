"""Runs the portable GPU kernels on the host, compiled by g++, so that their logic is tested without a GPU."""

import ctypes
import re
import subprocess
import tempfile
import time
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

from tunery.runtime import Device, HostRuntime
from tunery_kernels.custom.provider import CustomProvider
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.driver import Compiler, Driver
from tunery_kernels.gpu.generating import GpuGenerator
from tunery_kernels.gpu.own_kernels import OwnKernels
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.provider import KernelsProvider

HEADER = (Path(__file__).parent / "emulated_gpu.h").read_text()
KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\((?:const )?(\w+) p\)")


class HostCompiler(Compiler):
    """Compiles to a shared library, which has a function `launch_<name>` for each kernel."""

    version = f"g++ with {HEADER}"  # so that a change of the header misses the cache

    def compile(self, source, options, arch):
        entry_points = "".join(f"ENTRY({name}, {argument})\n" for name, argument in KERNEL.findall(source))
        flags = ["-O1", "-w", "-shared", "-fPIC", "-fno-gnu-unique", *options]
        with tempfile.NamedTemporaryFile() as library:
            command = ["g++", *flags, "-xc++", "-", "-o", library.name]
            subprocess.run(command, input=f"{HEADER}{source}\n{entry_points}", text=True, check=True)
            return Path(library.name).read_bytes()


class HostDriver(Driver):
    """Runs each launch at once. A graph is a list of nodes, and nodes and events are namespaces."""

    device = Device("emulated", "emulated", "amd", "host", 8, "host_8", synthetic=True)
    device_count = 1
    version = "0"
    stream = 0
    cache_bytes = 1 << 20
    end_marker = 0

    def __init__(self):
        self._memory = HostRuntime()

    def allocate(self, nbytes):
        return self._memory.allocate(nbytes)

    def free(self, address):
        self._memory.free(address)

    def upload(self, address, data):
        self._memory.upload(address, data)

    def download(self, address, data):
        data[:] = self._memory.download(address, data.nbytes)

    def copy(self, to, source, nbytes):
        ctypes.memmove(to, source, nbytes)

    def fill(self, address, nbytes, byte):
        self._memory.fill(address, nbytes, byte)

    def synchronize(self):
        pass

    def load_module(self, code):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(code)
            return ctypes.CDLL(file.name)

    def function(self, module, name):
        return module[f"launch_{name}"]

    def launch(self, launch):
        packed = launch.arguments.packed
        status = launch.function(packed, len(packed), *launch.grid, launch.block[0])
        assert status == 0, "the arguments have another size"

    def new_graph(self, launches):
        nodes = [SimpleNamespace(launch=launch) for launch in launches]
        return nodes, nodes

    def set_node(self, executable, node, launch):
        node.launch = launch

    def node_grid(self, node):
        return node.launch.grid

    def launch_graph(self, executable):
        for node in executable:
            node.launch()

    def new_event(self):
        return SimpleNamespace(time_s=0.0)

    def record(self, event):
        event.time_s = time.perf_counter()

    def has_happened(self, event):
        return False  # as if the stream were still held, so that no timing is tried again

    def elapsed_ms(self, start, stop):
        return 1e3 * (stop.time_s - start.time_s)


class Emulated:
    """Makes a compiling provider run on the emulated GPU. It teaches `vendors` the architecture `host` for good."""

    needs_gpu = False
    automatic = None

    def __init__(self, setup):
        super().__init__(setup)
        real_compiler_for = vendors.compiler_for
        vendors.compiler_for = lambda arch: HostCompiler() if arch == "host" else real_compiler_for(arch)

    @cached_property
    def runtime(self):
        runtime = GpuRuntime(HostDriver(), graphs=True)
        if "device_data" in self.setup.options:  # as on a real GPU
            runtime.generator = GpuGenerator(OwnKernels(runtime.driver))
        return runtime


class EmulatedKernelsProvider(Emulated, KernelsProvider):
    """The provider `emulated`."""


class EmulatedCustomProvider(Emulated, CustomProvider):
    """The provider `emulated-custom`."""
