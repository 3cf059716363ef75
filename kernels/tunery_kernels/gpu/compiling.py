"""Compiling kernels through a cache that all problems, devices and runs on a machine share."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib import resources
from pathlib import Path

from filelock import FileLock

from tunery.support.caches import cache_root
from tunery.support.files import replacing
from tunery_kernels.gpu import vendors

# The data types that our kernels support, as the sources number them in DTYPE.
TYPE_NUMBERS = {"fp32": 0, "fp16": 1, "bf16": 2}


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    return cache_root() / "kernels"


@cache
def read_source(package: str, *names: str) -> str:
    """The files joined, after the prelude that they all use."""
    files = [resources.files("tunery_kernels.gpu") / "prelude.cu"]
    files += [resources.files(package) / name for name in names]
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def cached(key: tuple[object, ...], produce: Callable[[], bytes]) -> bytes:
    """What `produce` gives, from the cache if it is there. `key` must hold all that the result depends on."""
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    path = cache_folder() / digest[:2] / digest
    if not path.exists():
        # Candidates that differ only in launch settings arrive together, and want the same code.
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with replacing(path) as staged:
                    staged.write_bytes(produce())
    return path.read_bytes()


def compiled(source: str, defines: Mapping[str, object], arch: str) -> bytes:
    """The code object for a GPU architecture, with `defines` as macros."""
    compiler = vendors.compiler_for(arch)
    options = [f"-D{name}={value}" for name, value in sorted(defines.items())]
    key = (source, options, compiler.version, arch)
    return cached(key, lambda: compiler.compile(source, options, arch))
