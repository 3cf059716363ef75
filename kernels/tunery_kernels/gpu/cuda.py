"""NVIDIA's driver and NVRTC, through cuda-bindings."""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu
from cuda.bindings import nvrtc

from tunery.errors import Unavailable
from tunery.providers import CandidateError
from tunery.runtime import Array, Conditions, Device
from tunery.support.names import slug
from tunery_kernels.gpu.driver import Compiler, Driver, Extent, KernelLaunch, checked, compile_error, is_done
from tunery_kernels.gpu.sensors import nvidia_conditions


class Nvrtc(Compiler):
    """NVIDIA's run-time compiler."""

    def __init__(self) -> None:
        try:
            major, minor = checked(nvrtc.nvrtcVersion())
        except RuntimeError as error:
            raise Unavailable(f"NVRTC cannot be loaded: {str(error).splitlines()[0]}") from None
        self.version = f"nvrtc {major}.{minor}"

    def compile(self, source: str, options: list[str], arch: str) -> bytes:
        program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            words = [word.encode() for word in (f"--gpu-architecture={arch}", "--std=c++17", *options)]
            status = nvrtc.nvrtcCompileProgram(program, len(words), words)[0]
            if int(status) != 0:
                log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
                checked(nvrtc.nvrtcGetProgramLog(program, log))
                raise compile_error(log)
            code = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
            checked(nvrtc.nvrtcGetCUBIN(program, code))
            return bytes(code)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def _attribute(handle: Any, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(cu.cuDeviceGetAttribute(attribute, handle)))


def _c_string(buffer: bytes) -> str:
    return buffer.partition(b"\0")[0].decode()


def _describe_device(handle: Any) -> Device:
    product = _c_string(checked(cu.cuDeviceGetName(256, handle)))
    major = _attribute(handle, "COMPUTE_CAPABILITY_MAJOR")
    minor = _attribute(handle, "COMPUTE_CAPABILITY_MINOR")
    compute_units = _attribute(handle, "MULTIPROCESSOR_COUNT")
    arch = f"sm_{major}{minor}"
    db_name = f"sm{major}{minor}_{compute_units}"
    return Device(slug(product), product, "nvidia", arch, compute_units, db_name)


class CudaDriver(Driver):
    """One of the visible NVIDIA GPUs."""

    end_marker = 0  # CU_LAUNCH_PARAM_END

    def __init__(self, ordinal: int = 0) -> None:
        try:
            checked(cu.cuInit(0))
        except RuntimeError:
            raise Unavailable("NVIDIA's driver is not installed") from None
        except CandidateError as error:
            raise Unavailable(f"CUDA finds no device ({error.message})") from None
        handle = checked(cu.cuDeviceGet(ordinal))
        # The primary context is the one that cuDNN and PyTorch use too.
        context = checked(cu.cuDevicePrimaryCtxRetain(handle))
        checked(cu.cuCtxSetCurrent(context))
        self.device = _describe_device(handle)
        self.device_count = checked(cu.cuDeviceGetCount())
        self.version = f"cuda {checked(cu.cuDriverGetVersion())}"
        self.cache_bytes = _attribute(handle, "L2_CACHE_SIZE")
        self.bus_id = _c_string(checked(cu.cuDeviceGetPCIBusId(32, handle)))
        self._stream = checked(cu.cuStreamCreate(0))
        self.stream = int(self._stream)

    def allocate(self, nbytes: int) -> int:
        return int(checked(cu.cuMemAlloc(nbytes)))

    def free(self, address: int) -> None:
        checked(cu.cuMemFree(address))

    def upload(self, address: int, data: Array) -> None:
        checked(cu.cuMemcpyHtoD(address, data.ctypes.data, data.nbytes))

    def download(self, address: int, data: Array) -> None:
        checked(cu.cuMemcpyDtoH(data.ctypes.data, address, data.nbytes))

    def copy(self, to: int, source: int, nbytes: int) -> None:
        checked(cu.cuMemcpyDtoDAsync(to, source, nbytes, self._stream))

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        checked(cu.cuMemsetD8Async(address, byte, nbytes, self._stream))

    def synchronize(self) -> None:
        checked(cu.cuCtxSynchronize())

    def load_module(self, code: bytes) -> Any:
        return checked(cu.cuModuleLoadData(code))

    def function(self, module: Any, name: str) -> Any:
        return checked(cu.cuModuleGetFunction(module, name.encode()))

    def launcher(
        self, function: Any, grid: Extent, block: Extent, packed: bytes, shared_bytes: int = 0
    ) -> KernelLaunch:
        if shared_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(function, limit, shared_bytes))
        return super().launcher(function, grid, block, packed, shared_bytes)

    def launch(self, launch: KernelLaunch) -> None:
        shape = *launch.grid, *launch.block, launch.shared_bytes
        checked(cu.cuLaunchKernel(launch.function, *shape, self._stream, 0, launch.arguments.address))

    @staticmethod
    def _node_parameters(launch: KernelLaunch) -> Any:
        parameters = cu.CUDA_KERNEL_NODE_PARAMS()
        parameters.func = launch.function
        parameters.sharedMemBytes = launch.shared_bytes
        parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = launch.grid
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = launch.block
        parameters.extra = launch.arguments.address
        return parameters

    def new_graph(self, launches: Sequence[KernelLaunch]) -> tuple[Any, list[Any]]:
        graph = checked(cu.cuGraphCreate(0))
        nodes: list[Any] = []
        for launch in launches:
            dependencies = [nodes[-1]] if nodes else []
            parameters = self._node_parameters(launch)
            node = checked(cu.cuGraphAddKernelNode(graph, dependencies, len(dependencies), parameters))
            nodes.append(node)
        executable = checked(cu.cuGraphInstantiate(graph, 0))
        return executable, nodes

    def set_node(self, executable: Any, node: Any, launch: KernelLaunch) -> None:
        parameters = self._node_parameters(launch)
        checked(cu.cuGraphKernelNodeSetParams(node, parameters))
        checked(cu.cuGraphExecKernelNodeSetParams(executable, node, parameters))

    def node_grid(self, node: Any) -> Extent:
        parameters = checked(cu.cuGraphKernelNodeGetParams(node))
        return parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ

    def launch_graph(self, executable: Any) -> None:
        checked(cu.cuGraphLaunch(executable, self._stream))

    def conditions(self) -> Conditions:
        return nvidia_conditions(self.bus_id)

    def new_event(self) -> Any:
        return checked(cu.cuEventCreate(0))

    def record(self, event: Any) -> None:
        checked(cu.cuEventRecord(event, self._stream))

    def has_happened(self, event: Any) -> bool:
        return is_done(cu.cuEventQuery(event))

    def elapsed_ms(self, start: Any, stop: Any) -> float:
        checked(cu.cuEventSynchronize(stop))
        return float(checked(cu.cuEventElapsedTime(start, stop)))
