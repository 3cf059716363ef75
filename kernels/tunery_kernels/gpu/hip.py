"""AMD's HIP runtime and hiprtc, through hip-python."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rocm.bindings import hip, hiprtc

from tunery.errors import Unavailable
from tunery.formats.miopen.names import base_name
from tunery.providers import CandidateError, Status
from tunery.runtime import Array, Conditions, Device
from tunery.support.names import slug
from tunery_kernels.gpu.driver import Compiler, Driver, Extent, checked, is_done
from tunery_kernels.gpu.launches import KernelLaunch
from tunery_kernels.gpu.sensors import amd_conditions

# For GPUs that report no rate. It is the highest in use, so a hold is at worst too long.
_USUAL_WALL_CLOCK_HZ = 100e6


class Hiprtc(Compiler):
    def __init__(self) -> None:
        try:
            # hiprtc's own number has been 9.0 for years; the runtime's tells releases apart.
            major, minor = checked(hiprtc.hiprtcVersion())
            self.version = f"hiprtc {major}.{minor} of hip {hip.hipRuntimeGetVersion()[1]}"
        except RuntimeError as error:
            raise Unavailable(f"hiprtc cannot be loaded: {error}") from None

    def compile(self, source: str, options: list[str], arch: str) -> bytes:
        program = checked(hiprtc.hiprtcCreateProgram(source.encode(), b"kernel.hip", 0, [], []))
        try:
            words = [word.encode() for word in (f"--offload-arch={arch}", "-std=c++17", "-O3", *options)]
            if int(hiprtc.hiprtcCompileProgram(program, len(words), words)[0]):
                log = bytearray(checked(hiprtc.hiprtcGetProgramLogSize(program)) + 1)
                checked(hiprtc.hiprtcGetProgramLog(program, log))
                raise CandidateError(Status.COMPILE_ERROR, log.decode(errors="replace").strip("\0\n")[:2000])
            code = bytearray(checked(hiprtc.hiprtcGetCodeSize(program)))
            checked(hiprtc.hiprtcGetCode(program, code))
            return bytes(code)
        finally:
            hiprtc.hiprtcDestroyProgram(program.createRef())


def _wall_clock_hz() -> float:
    status, kilohertz = hip.hipDeviceGetAttribute(hip.hipDeviceAttribute_t.hipDeviceAttributeWallClockRate, 0)
    if int(status) or not kilohertz:
        hip.hipGetLastError()  # or a library would take the failure for its own
        return _USUAL_WALL_CLOCK_HZ
    return 1e3 * float(kilohertz)


class HipDriver(Driver):
    end_marker = 3

    def __init__(self) -> None:
        try:
            self.device_count = checked(hip.hipGetDeviceCount())
        except RuntimeError:
            raise Unavailable("libamdhip64.so cannot be loaded (install ROCm, or set ROCM_PATH)") from None
        except CandidateError as error:
            raise Unavailable(f"HIP finds no device ({error.message})") from None
        properties = checked(hip.hipGetDeviceProperties(0))
        product, target, units = properties.name, properties.gcnArchName, properties.multiProcessorCount
        base = base_name(target, units)
        # A partitioned card keeps its product's name, so the CU count is part of ours.
        name, synthetic = slug(f"{product} {base}"), "synthetic" in product
        self.device = Device(name, product, "amd", target.partition(":")[0], units, base, synthetic)
        self.version = f"hip {checked(hip.hipRuntimeGetVersion())}"
        # HIP does not report the Infinity Cache, which is 256 MiB on the largest parts.
        self.cache_bytes = max(properties.l2CacheSize, 256 << 20)
        self.hold_clock_hz = _wall_clock_hz()
        self._bus_id = f"{properties.pciDomainID:04x}:{properties.pciBusID:02x}:{properties.pciDeviceID:02x}.0"
        self._stream = checked(hip.hipStreamCreate())
        self.stream = int(self._stream)

    def allocate(self, nbytes: int) -> int:
        return int(checked(hip.hipMalloc(nbytes)))

    def free(self, address: int) -> None:
        checked(hip.hipFree(address))

    def upload(self, address: int, data: Array) -> None:
        checked(hip.hipMemcpy(address, data.ctypes.data, data.nbytes, hip.hipMemcpyKind.hipMemcpyHostToDevice))

    def download(self, address: int, data: Array) -> None:
        checked(hip.hipMemcpy(data.ctypes.data, address, data.nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToHost))

    def copy(self, to: int, source: int, nbytes: int) -> None:
        checked(hip.hipMemcpyAsync(to, source, nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToDevice, self._stream))

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        checked(hip.hipMemsetAsync(address, byte, nbytes, self._stream))

    def synchronize(self) -> None:
        checked(hip.hipDeviceSynchronize())

    def load_module(self, code: bytes) -> Any:
        return checked(hip.hipModuleLoadData(code))

    def function(self, module: Any, name: str) -> Any:
        return checked(hip.hipModuleGetFunction(module, name.encode()))

    def launch(self, launch: KernelLaunch) -> None:
        shape = *launch.grid, *launch.block, launch.shared_bytes
        checked(hip.hipModuleLaunchKernel(launch.function, *shape, self._stream, None, launch.arguments.address))

    @staticmethod
    def _node_parameters(launch: KernelLaunch) -> Any:
        parameters = hip.hipKernelNodeParams()
        parameters.func, parameters.sharedMemBytes = launch.function, launch.shared_bytes
        parameters.gridDim.x, parameters.gridDim.y, parameters.gridDim.z = launch.grid
        parameters.blockDim.x, parameters.blockDim.y, parameters.blockDim.z = launch.block
        parameters.extra = launch.arguments.address
        return parameters

    def new_graph(self, launches: Sequence[KernelLaunch]) -> tuple[Any, list[Any]]:
        graph = checked(hip.hipGraphCreate(0))
        nodes: list[Any] = []
        for launch in launches:
            before = ctypes.c_void_p(int(nodes[-1]) if nodes else None)
            after = (ctypes.addressof(before), 1) if nodes else (None, 0)
            nodes.append(checked(hip.hipGraphAddKernelNode(graph, *after, self._node_parameters(launch))))
        return checked(hip.hipGraphInstantiateWithFlags(graph, 0)), nodes

    def set_node(self, executable: Any, node: Any, launch: KernelLaunch) -> None:
        parameters = self._node_parameters(launch)
        checked(hip.hipGraphKernelNodeSetParams(node, parameters))
        checked(hip.hipGraphExecKernelNodeSetParams(executable, node, parameters))

    def node_grid(self, node: Any) -> Extent:
        grid = checked(hip.hipGraphKernelNodeGetParams(node)).gridDim
        return grid.x, grid.y, grid.z

    def launch_graph(self, executable: Any) -> None:
        checked(hip.hipGraphLaunch(executable, self._stream))

    def conditions(self) -> Conditions:
        return amd_conditions(Path("/sys/bus/pci/devices", self._bus_id))

    def new_event(self) -> Any:
        return checked(hip.hipEventCreate())

    def record(self, event: Any) -> None:
        checked(hip.hipEventRecord(event, self._stream))

    def has_happened(self, event: Any) -> bool:
        return is_done(hip.hipEventQuery(event))

    def elapsed_ms(self, start: Any, stop: Any) -> float:
        checked(hip.hipEventSynchronize(stop))
        return float(checked(hip.hipEventElapsedTime(start, stop)))
