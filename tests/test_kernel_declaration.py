"""What a TunableKernel refuses, and what makes it another problem."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from tunery.errors import InputError
from tunery.problems.describe import describe
from tunery_kernels.custom import TunableKernel
from tunery_kernels.custom.declaration import from_options
from tunery_kernels.custom.function_hash import function_hash


def declare(**changes):
    Path("scale.cu").write_text('extern "C" __global__ void scale(float factor, const float* x, float* y) {}')
    declaration = {
        "source": "scale.cu",
        "name": "scale",
        "inputs": {"x": ((256,), "fp32")},
        "outputs": {"y": ((256,), "fp32")},
        "arguments": [np.float32(3), "x", "y"],
        "space": {"THREADS": [32, 64, 128]},
        "grid": lambda point: [256 // point.THREADS],
        "block": lambda point: [point.THREADS],
        "reference": lambda x: 3 * x,
    }
    return TunableKernel(**declaration | changes)


def reference_in(source, file_name="kernel.py"):
    """The `reference` that a user's script defines."""
    names = {"__name__": Path(file_name).stem, "__file__": file_name}
    exec(compile(source, file_name, "exec"), names)
    return names["reference"]


@pytest.mark.parametrize(
    "changes",
    [
        {"grid": lambda point: [max(4, 256 // point.THREADS)]},  # differs in the last combination only
        {"block": lambda point: [point.THREADS, 2]},
        {"shared_bytes": lambda point: 4 * point.THREADS},
        {"reference": lambda x: 4 * x},
        {"arguments": [np.float32(4), "x", "y"]},
        {"arguments": [np.float64(3), "x", "y"]},
        {"arguments": [np.float32(3), "y", "x"]},
        {"space": {"THREADS": [64, 32, 128]}},
        {"constraints": [lambda point: point.THREADS < 128]},
        {"terms": 2},
        {"input_ranges": {"x": (0, 1)}},
        {"name": "other"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_what_affects_results_makes_another_problem(changes):
    assert declare(**changes).problem != declare().problem


@pytest.mark.parametrize(
    "changes",
    [
        {"grid": lambda p: (np.int64(512 // (2 * p.THREADS)), 1, 1)},
        {"space": {"THREADS": (32, 64, 128)}},
        {"constraints": [lambda point: True]},
        {"inputs": {"x": ([np.int64(256)], "fp32")}},
        {"reference": lambda x: 3 * x},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_another_way_to_say_the_same_is_the_same_problem(changes):
    assert declare(**changes).problem == declare().problem


def test_a_launch_follows_the_values_that_it_closes_over():
    def covering(size):
        return declare(grid=lambda point: [size // point.THREADS])

    assert covering(256).problem != covering(512).problem


def test_a_grid_that_fails_for_one_combination_is_left_to_that_candidate():
    assert declare(grid=lambda point: [256 // (point.THREADS - 64)]).problem != declare().problem


# Scripts in which VALUE affects the reference, each in another way.
SCRIPTS = {
    "constant": "reference = lambda x: VALUE * x",
    "global": "FACTOR = VALUE\nreference = lambda x: FACTOR * x",
    "closure": "reference = (lambda factor: lambda x: factor * x)(VALUE)",
    "default": "def reference(x, factor=VALUE): return factor * x",
    "keyword's name": "reference = lambda x: x.sum(axis_VALUE=0)",
    "attribute's name": "reference = lambda x: x.method_VALUE()",
    "comprehension": "FACTOR = VALUE\nreference = lambda x: [FACTOR * item for item in x]",
    "helper": "FACTOR = VALUE\nhelper = lambda x: FACTOR * x\nreference = lambda x: helper(x)",
    "recursion": "def reference(x, depth=2): return reference(x, depth - 1) if depth else VALUE * x",
    "array": "import numpy as np\nW = np.ones(5000)\nW[2500] = VALUE\nreference = lambda x: W * x",
    "dict": "TABLE = {'factor': [VALUE]}\nreference = lambda x: TABLE['factor'][0] * x",
    "set": "MODES = {'a', 'b', 'c', 'VALUE'}\nreference = lambda x: x * (len(MODES) if x in {'p', 'q', 'r'} else 0)",
    "partial": "from functools import partial\nreference = partial(lambda x, factor: factor * x, factor=VALUE)",
    "cached helper": "from functools import cache\nget = cache(lambda: VALUE)\nreference = lambda x: get() * x",
    "vectorized": "import numpy as np\nreference = np.vectorize(lambda x: VALUE * x)",
    "decorated": "import numpy as np\nreference = np.errstate(all='ignore')(lambda x: VALUE * x)",
    "ufunc": "import numpy as np\nf = {3: np.sin, 4: np.cos}[VALUE]\nreference = lambda x: f(x)",
    "built-in": "import math\nf = {3: math.sin, 4: math.cos}[VALUE]\nreference = lambda x: f(x)",
    "library function": "import numpy as np\nf = {3: np.sum, 4: np.mean}[VALUE]\nreference = lambda x: f(x)",
    "object": "class Scale:\n def __call__(self, x): return self.by * x\nreference = Scale()\nreference.by = VALUE",
    "method": "class Scale:\n def apply(self, x): return VALUE * x\nreference = Scale().apply",
    "dataclass": (
        "import dataclasses\nSettings = dataclasses.make_dataclass('Settings', [('factor', int)])\n"
        "SETTINGS = Settings(VALUE)\nreference = lambda x: SETTINGS.factor * x"
    ),
    "enum": "import enum\nclass Mode(enum.Enum):\n FAST = VALUE\nreference = lambda x: Mode.FAST.value * x",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_reference_follows_all_that_it_uses(name):
    three = reference_in(SCRIPTS[name].replace("VALUE", "3"))
    four = reference_in(SCRIPTS[name].replace("VALUE", "4"))
    assert function_hash(three) != function_hash(four)


def test_a_reference_follows_a_users_module_as_far_as_it_uses_it():
    def hash_with(**members):
        config = ModuleType("config")
        vars(config).update(members)
        return function_hash(lambda x: config.FACTOR * x)

    assert hash_with(FACTOR=3) != hash_with(FACTOR=4)
    assert hash_with(FACTOR=3) == hash_with(FACTOR=3, UNUSED=1)


def test_a_reference_follows_a_files_content_and_not_its_path():
    def hash_with(path, content):
        path.write_text(content)
        return function_hash(lambda x: float(path.read_text()) * x)

    assert hash_with(Path("a.txt"), "3") != hash_with(Path("a.txt"), "4")
    assert hash_with(Path("a.txt"), "3") == hash_with(Path("b.txt"), "3")


def test_comments_docstrings_lines_and_other_globals_play_no_part():
    short = "def reference(x):\n    for _ in range(2):\n        if x.any(): x = 3 * x\n    return x"
    long = """
UNUSED = 1

def reference(x):
    "Three times."
    for _ in range(2):
        pass  # a comment
        if x.any():
            x = (
                3
                * x
            )

    return x
"""
    assert function_hash(reference_in(short, "/a/one.py")) == function_hash(reference_in(long, "/b/two.py"))


def identities(file_name):
    """A line for a whole kernel, and one for each script's reference."""
    lines = [declare().problem.id]
    for name, source in SCRIPTS.items():
        reference = reference_in(source.replace("VALUE", "3"), file_name)
        lines.append(f"{name}: {function_hash(reference)}")
    return "\n".join(lines)


def test_the_id_is_the_same_in_other_processes_whatever_their_hash_seed():
    script = """
from test_kernel_declaration import identities
print(identities("/elsewhere/moved.py"))
"""
    search_path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": search_path}
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert printed.splitlines() == identities("kernel.py").splitlines()


def test_workers_get_the_reference_that_the_id_stands_for():
    factors = [3]
    kernel = declare(reference=lambda x: factors[0] * x)
    problem = kernel.problem
    factors[0] = 4
    [(workers_problem, workers_kernel)] = from_options(kernel.options).items()
    assert workers_problem == problem
    assert workers_kernel.reference(x=1) == 3


def test_a_function_that_cannot_reach_a_worker_is_refused():
    lock = threading.Lock()
    kernel = declare(reference=lambda x: x if lock else None)
    with pytest.raises(InputError, match="must be picklable"):
        kernel.tune()


def test_a_value_may_hold_any_character_but_a_comma():
    values = ["a;b", "x=1", "std::size_t", "é"]
    kernel = declare(space={"THREADS": [32], "MODE": values})
    assert [kernel.point(params).MODE for params in kernel.param_sets()] == values


def test_a_description_names_the_kernel():
    assert describe(declare().problem) == "scale fp32 256"


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"source": "absent.cu"}, "path of a text file.*absent.cu"),
        ({"inputs": {"x": ((256,), "float32")}}, "did you mean fp32"),
        ({"inputs": {"x": (256, "fp32")}}, "the dims of the buffer 'x' must be a list"),
        ({"inputs": {"x": ((0,), "fp32")}}, "the buffer 'x' must be 1 to"),
        ({"inputs": {"x": (256,)}}, "its dims and its data type"),
        ({"inputs": ["x"]}, "inputs must be a dict"),
        ({"arguments": "xy"}, "arguments must be a list"),
        ({"arguments": [["x"]]}, "neither a buffer's name"),
        ({"space": {"THREADS": "32"}}, "THREADS must be a list"),
        ({"space": {"THREADS": 32}}, "THREADS must be a list"),
        ({"space": {"THREADS": [32], "MODE": {"a", "b"}}}, "no fixed order"),
        ({"space": {"THREADS": ["1,2"]}}, "holds a comma"),
        ({"grid": (8, 1)}, "grid must be a function"),
        ({"constraints": lambda point: True}, "constraints must be a list"),
        ({"constraints": ["THREADS < 64"]}, "each of constraints must be a function"),
        ({"terms": 0}, "terms must be 1 to"),
        ({"input_ranges": {"y": (0, 1)}}, "must be one of x"),
        ({"input_ranges": {"x": (0, np.inf)}}, "two finite numbers"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(changes, cause):
    with pytest.raises(InputError, match=cause):
        declare(**changes)
