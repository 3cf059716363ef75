"""The bench commands and the profile lines of hipBLASLt and rocBLAS."""

import re

from tunery.errors import InputError
from tunery.formats.gemm.fields import Fields, NotTuned, fields_of
from tunery.problems.gemm.call import NONE, Gemm

HIPBLASLT_BENCH = "hipblaslt-bench"
ROCBLAS_BENCH = "rocblas-bench"

# A flag, with a value unless another flag follows. A value may be a negative number.
_FLAG = re.compile(r"""(?<!\S)--?(?P<name>[A-Za-z]\w*)(?:(?:=|\s+(?!--?[A-Za-z]))["']?(?P<value>[^\s"'`]+))?""")
_END_OF_COMMAND = re.compile(r"[|;&`]|\s\d?>|\s#")
_OTHER_NAMES = {
    "r": "precision",
    "f": "function",
    "rocblas_function": "function",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "transposea": "transa",
    "transposeb": "transb",
    "batch": "batch_count",
}
_PROFILE_FIELD = re.compile(r"""(\w+): *["']?([^,"'}]*?)["']? *(?=[,}])""")
# As the bench and as the profile name them. Those that take arrays of pointers are left out.
_ROCBLAS_GEMM = re.compile(r"(?:rocblas_(?P<type>[hsd]?))?gemm(?:_strided_batched)?(?:_ex)?(?:_64)?")


def _named(pairs: list[tuple[str, str]]) -> dict[str, str]:
    return {_OTHER_NAMES.get(name.lower(), name.lower()): value for name, value in pairs}


def _rocblas_call(texts: dict[str, str]) -> Gemm:
    function = texts.get("function", "")
    found = _ROCBLAS_GEMM.fullmatch(function.lower())
    if found is None:
        raise NotTuned(f"rocBLAS's {function[:40].removeprefix('rocblas_') or 'unnamed function'}")
    return Fields({"precision": found["type"] or "s", **texts}).call()


def bench_call(program: str, arguments: str) -> Gemm:
    """From what follows the program's name. Raises InputError or NotTuned."""
    command = _END_OF_COMMAND.split(arguments, maxsplit=1)[0]
    texts = _named([(flag["name"], flag["value"] or "true") for flag in _FLAG.finditer(command)])
    if "yaml" in texts or not texts.keys() & {"m", "n", "k"}:
        raise NotTuned(f"{program} without sizes")
    if program == ROCBLAS_BENCH:
        return _rocblas_call(texts)
    if "api_method" in texts and "solution_index" not in texts and "compute_type" not in texts:
        raise InputError("the command is cut off: a logged one has --compute_type")
    return Fields(texts).call(zero_stride_is_packed="any_stride" not in texts)


def profiled_call(text: str) -> tuple[Gemm, int]:
    """From `{ function: matmul, ... }`, with its count of calls. Raises InputError or NotTuned."""
    if "}" not in text:
        raise InputError("the line is cut off before its }")
    pairs = _PROFILE_FIELD.findall(text)
    texts = _named(pairs)
    count = texts.get("call_count", "0")
    if not count.isdecimal() or len(count) > 15:
        raise InputError(f"call_count must be a whole number below 10^15, got {count[:40]!r}")
    is_rocblas = "rocblas_function" in dict(pairs)
    return _rocblas_call(texts) if is_rocblas else Fields(texts).call(), int(count)


def bench_command(call: Gemm) -> str:
    """A command that runs the call in hipBLASLt's own test program."""
    fields = fields_of(call)
    del fields["bias_vector"]
    words = [HIPBLASLT_BENCH]
    for name, value in fields.items():
        is_idle = (name.startswith("stride_") and call.batch == 1) or (name == "bias_type" and call.bias_type == NONE)
        if not is_idle:
            words += [f"-{name}" if len(name) == 1 else f"--{name}", value]
    if call.bias_type != NONE:
        words.append("--bias_vector")
    if call.batch > 1:
        words.append("--any_stride")
    return " ".join(words)
