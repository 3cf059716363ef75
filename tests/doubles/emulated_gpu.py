"""Runs the portable GPU kernels on the host, compiled by g++, so that their logic is tested without a GPU."""

import ctypes
import re
import subprocess
import tempfile
import time
from functools import cached_property
from pathlib import Path

from tunery.runtime import Device, HostRuntime
from tunery_kernels.custom.provider import CustomProvider
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.driver import Compiler, Driver
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.provider import KernelsProvider

HEADER = (Path(__file__).parent / "emulated_gpu.h").read_text()
KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\((?:const )?(\w+) p\)")


class HostCompiler(Compiler):
    version = f"g++ with {HEADER}"

    def compile(self, source, options, arch):
        entries = "".join(f"ENTRY({name}, {argument})\n" for name, argument in KERNEL.findall(source))
        with tempfile.NamedTemporaryFile() as out:
            command = [
                "g++",
                "-O1",
                "-w",
                "-shared",
                "-fPIC",
                "-fno-gnu-unique",
                *options,
                "-xc++",
                "-",
                "-o",
                out.name,
            ]
            subprocess.run(command, input=f"{HEADER}{source}\n{entries}", text=True, check=True)
            return Path(out.name).read_bytes()


class HostDriver(Driver):
    device = Device("emulated", "emulated", "amd", "host", 8, "host_8", synthetic=True)
    device_count, version, stream, cache_bytes = 1, "0", 0, 1 << 20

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
        assert launch.function(packed, len(packed), *launch.grid, launch.block[0]) == 0, (
            "the arguments have another size"
        )

    def new_graph(self, launches):
        nodes = [[launch] for launch in launches]
        return nodes, nodes

    def set_node(self, executable, node, launch):
        node[0] = launch

    def node_grid(self, node):
        return node[0].grid

    def launch_graph(self, executable):
        for (launch,) in executable:
            launch()

    def new_event(self):
        return [0.0]

    def record(self, event):
        event[0] = time.perf_counter()

    def has_happened(self, event):
        return False

    def elapsed_ms(self, start, stop):
        return 1e3 * (stop[0] - start[0])


class Emulated:
    needs_gpu, automatic = False, None

    def __init__(self, setup):
        super().__init__(setup)
        real = vendors.compiler_for
        vendors.compiler_for = lambda arch: HostCompiler() if arch == "host" else real(arch)

    @cached_property
    def runtime(self):
        return GpuRuntime(HostDriver(), graphs=True)


class EmulatedKernelsProvider(Emulated, KernelsProvider):
    pass


class EmulatedCustomProvider(Emulated, CustomProvider):
    pass
