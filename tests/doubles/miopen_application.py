"""An application that runs convolutions through each of MIOpen's interfaces. It shares no code with Tunery.

Its arguments are the folder of the null device's tool, and then MIOpenDriver commands. For each command and interface
it prints a line of JSON with the solver that ran, and the kernels that MIOpen's log says it has compiled and loaded.
"""

import ctypes as C
import json
import sys

sys.path.insert(0, sys.argv[1])
import miopen_c


class TensorArgument(C.Structure):
    _fields_ = (("id", C.c_int), ("descriptor", C.c_void_p), ("buffer", C.c_void_p))


class AlgorithmResult(C.Structure):
    _fields_ = (("algorithm", C.c_int), ("time", C.c_float), ("workspace", C.c_size_t))


def immediate(conv):
    solver = conv.ranking()[0].id
    conv.time(solver)


def compiled_ahead(conv):
    solver = conv.ranking()[0].id
    conv.compile(solver)
    conv.time(solver)


def find_algorithm(conv, workspace_bytes=None):
    """As PyTorch does."""
    order = "xwy" if conv.direction == "Forward" else conv.order
    first, second, output = ((conv.tensors[name], conv.buffers[name]) for name in order)
    size = conv.ranking()[0].workspace if workspace_bytes is None else workspace_bytes
    workspace = (miopen_c.allocate(size) if size else None, C.c_size_t(size))
    best = AlgorithmResult()
    found = (1, C.byref(C.c_int()), C.byref(best))
    function = f"Convolution{conv.direction}"
    inputs = (*first, *second, conv.conv)
    miopen_c.call(f"Find{function}Algorithm", conv.handle, *inputs, *output, *found, *workspace, C.c_bool(False))
    one, zero = C.byref(C.c_float(1)), C.byref(C.c_float(0))
    miopen_c.call(function, conv.handle, one, *inputs, best.algorithm, zero, *output, *workspace)


def find_without_workspace(conv):
    find_algorithm(conv, workspace_bytes=0)


def run_saved(conv, handle, found):
    _, _, size, saved = found
    solution = C.c_void_p()
    miopen_c.call("LoadSolution", C.byref(solution), saved, C.c_size_t(len(saved)))
    tensors = [TensorArgument(number, None, conv.buffers[name]) for number, name in enumerate("xwy", 1)]
    workspace = (miopen_c.allocate(size) if size else None, C.c_size_t(size))
    miopen_c.call("RunSolution", handle, solution, C.c_size_t(3), (TensorArgument * 3)(*tensors), *workspace)


def find_solutions(conv):
    run_saved(conv, conv.handle, conv.find()[0])


def solution_on_another_handle(conv):
    """As MIGraphX does, which saves the solution with its compiled model."""
    run_saved(conv, miopen_c.new_handle(), conv.find()[0])


INTERFACES = (
    immediate,
    compiled_ahead,
    find_algorithm,
    find_without_workspace,
    find_solutions,
    solution_on_another_handle,
)

for command in sys.argv[2:]:
    for interface in INTERFACES:
        with miopen_c.captured_log() as log:
            interface(miopen_c.Conv(miopen_c.new_handle(), miopen_c.parse(command.split())))
        outcome = {
            "command": command,
            "interface": interface.__name__,
            "compiled": miopen_c.matches(r"Saving binary for: (.*)", log),
            "loaded": miopen_c.matches(r"Successfully loaded binary for: (.*)", log),
        }
        print(json.dumps(outcome))
