"""AMD's HIP runtime and hiprtc, through hip-python."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rocm.bindings import hip, hiprtc

from tunery.errors import Unavailable
from tunery.formats.miopen.names import base_name
from tunery.providers import CandidateError
from tunery.runtime import Array, Conditions, Device
from tunery.support.names import slug
from tunery_kernels.gpu.driver import Compiler, Driver, Extent, KernelLaunch, checked, compile_error, is_done
from tunery_kernels.gpu.sensors import amd_conditions

# For GPUs that report no rate. It is the highest in use, so a hold is at worst too long.
_USUAL_WALL_CLOCK_HZ = 100e6
# HIP does not report the Infinity Cache. This is its size on the largest parts.
_INFINITY_CACHE_BYTES = 256 << 20


class Hiprtc(Compiler):
    """AMD's run-time compiler."""

    def __init__(self) -> None:
        try:
            # hiprtc's own number has been 9.0 for years; the runtime's tells releases apart.
            major, minor = checked(hiprtc.hiprtcVersion())
            _, runtime_version = hip.hipRuntimeGetVersion()
        except RuntimeError as error:
            raise Unavailable(f"hiprtc cannot be loaded: {error}") from None
        self.version = f"hiprtc {major}.{minor} of hip {runtime_version}"

    def compile(self, source: str, options: list[str], arch: str) -> bytes:
        program = checked(hiprtc.hiprtcCreateProgram(source.encode(), b"kernel.hip", 0, [], []))
        try:
            words = [word.encode() for word in (f"--offload-arch={arch}", "-std=c++17", "-O3", *options)]
            status = hiprtc.hiprtcCompileProgram(program, len(words), words)[0]
            if int(status) != 0:
                log = bytearray(checked(hiprtc.hiprtcGetProgramLogSize(program)) + 1)
                checked(hiprtc.hiprtcGetProgramLog(program, log))
                raise compile_error(log)
            code = bytearray(checked(hiprtc.hiprtcGetCodeSize(program)))
            checked(hiprtc.hiprtcGetCode(program, code))
            return bytes(code)
        finally:
            hiprtc.hiprtcDestroyProgram(program.createRef())


def _wall_clock_hz() -> float:
    status, kilohertz = hip.hipDeviceGetAttribute(hip.hipDeviceAttribute_t.hipDeviceAttributeWallClockRate, 0)
    if int(status) != 0 or not kilohertz:
        hip.hipGetLastError()  # clears the error, which a library would otherwise report as its own
        return _USUAL_WALL_CLOCK_HZ
    return 1e3 * float(kilohertz)


def _describe_device(properties: Any) -> Device:
    product = properties.name
    target = properties.gcnArchName  # such as gfx90a:sramecc+:xnack-
    compute_units = properties.multiProcessorCount
    arch = target.partition(":")[0]
    db_name = base_name(target, compute_units)
    # A partitioned card keeps its product's name, so our name for it includes the CU count.
    name = slug(f"{product} {db_name}")
    return Device(name, product, "amd", arch, compute_units, db_name, synthetic="synthetic" in product)


class HipDriver(Driver):
    """One of the visible AMD GPUs."""

    end_marker = 3  # HIP_LAUNCH_PARAM_END

    def __init__(self, ordinal: int = 0) -> None:
        try:
            self.device_count = checked(hip.hipGetDeviceCount())
        except RuntimeError:
            raise Unavailable("libamdhip64.so cannot be loaded (install ROCm, or set ROCM_PATH)") from None
        except CandidateError as error:
            raise Unavailable(f"HIP finds no device ({error.message})") from None
        if ordinal:
            checked(hip.hipSetDevice(ordinal))
        properties = checked(hip.hipGetDeviceProperties(ordinal))
        self.device = _describe_device(properties)
        self.version = f"hip {checked(hip.hipRuntimeGetVersion())}"
        self.cache_bytes = max(properties.l2CacheSize, _INFINITY_CACHE_BYTES)
        self.hold_clock_hz = _wall_clock_hz()
        self.bus_id = f"{properties.pciDomainID:04x}:{properties.pciBusID:02x}:{properties.pciDeviceID:02x}.0"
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
        parameters.func = launch.function
        parameters.sharedMemBytes = launch.shared_bytes
        parameters.gridDim.x, parameters.gridDim.y, parameters.gridDim.z = launch.grid
        parameters.blockDim.x, parameters.blockDim.y, parameters.blockDim.z = launch.block
        parameters.extra = launch.arguments.address
        return parameters

    def new_graph(self, launches: Sequence[KernelLaunch]) -> tuple[Any, list[Any]]:
        graph = checked(hip.hipGraphCreate(0))
        nodes: list[Any] = []
        for launch in launches:
            parameters = self._node_parameters(launch)
            if nodes:
                # The binding takes the address of an array of dependencies, which here has one element.
                previous = ctypes.c_void_p(int(nodes[-1]))
                node = checked(hip.hipGraphAddKernelNode(graph, ctypes.addressof(previous), 1, parameters))
            else:
                node = checked(hip.hipGraphAddKernelNode(graph, None, 0, parameters))
            nodes.append(node)
        executable = checked(hip.hipGraphInstantiateWithFlags(graph, 0))
        return executable, nodes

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
        return amd_conditions(Path("/sys/bus/pci/devices", self.bus_id))

    def new_event(self) -> Any:
        return checked(hip.hipEventCreate())

    def record(self, event: Any) -> None:
        checked(hip.hipEventRecord(event, self._stream))

    def has_happened(self, event: Any) -> bool:
        return is_done(hip.hipEventQuery(event))

    def elapsed_ms(self, start: Any, stop: Any) -> float:
        checked(hip.hipEventSynchronize(stop))
        return float(checked(hip.hipEventElapsedTime(start, stop)))
