"""AMD's HIP runtime and hiprtc, through hip-python."""

from typing import Any

from rocm.bindings import hip, hiprtc

from tunery.errors import Unavailable
from tunery.formats.miopen.names import base_name
from tunery.providers import CandidateError, Status
from tunery.runtime import Array, Device, Launch, slug
from tunery_kernels.gpu.driver import Arguments, Compiler, Driver, Extent, checked, is_done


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


class HipDriver(Driver):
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
        self.max_shared_bytes = properties.sharedMemPerBlock
        # HIP does not report the Infinity Cache, which is 256 MiB on the largest parts.
        self.cache_bytes = max(properties.l2CacheSize, 256 << 20)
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

    def launcher(self, function: Any, grid: Extent, block: Extent, packed: bytes, shared_bytes: int = 0) -> Launch:
        arguments = Arguments(packed, end_marker=3)
        launch = hip.hipModuleLaunchKernel
        return lambda: checked(launch(function, *grid, *block, shared_bytes, self._stream, None, arguments.address))

    def new_event(self) -> Any:
        return checked(hip.hipEventCreate())

    def record(self, event: Any) -> None:
        checked(hip.hipEventRecord(event, self._stream))

    def has_happened(self, event: Any) -> bool:
        return is_done(hip.hipEventQuery(event))

    def elapsed_ms(self, start: Any, stop: Any) -> float:
        checked(hip.hipEventSynchronize(stop))
        return float(checked(hip.hipEventElapsedTime(start, stop)))
