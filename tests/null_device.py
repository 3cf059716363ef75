"""Running commands against real ROCm libraries on the null device, which `make test-rocm` sets up."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from helpers import ROOT, TUNERY


@dataclass(frozen=True)
class NullDevice:
    """A made-up AMD GPU. `base` is what its MIOpen databases are called."""

    arch: str = "gfx90a"
    units: int = 104
    base: str = "gfx90a68"
    executing_cache: Path | None = None
    """With this folder for compiled code, kernels execute on the CPU."""

    @property
    def name(self):
        return f"null-device-synthetic-times-{self.base}"

    def run(self, *command, expect=0, **variables):
        """Run a command with these further variables, and check that its exit status is `expect`.

        MIOpen's kernels are placeholders unless ROCM_NULL_COMPILE=1. Of the test's files, the command sees only the
        current folder.
        """
        launcher = Path(os.environ["ROCM_NULL"], "run")
        environment = os.environ | self._variables() | variables
        done = subprocess.run([launcher, *map(str, command)], env=environment, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def _variables(self):
        visible_folders = ":".join({str(ROOT), sys.prefix, sys.base_prefix})
        variables = {
            "ROCM_NULL_BIND": visible_folders,
            "ROCM_NULL_COMPILE": "0",
            "ROCM_NULL_ARCH": self.arch,
            "ROCM_NULL_CUS": str(self.units),
            "TUNERY_CACHE": str(Path("cache").resolve()),
            "HOME": str(Path("home").resolve()),
        }
        if self.executing_cache is None:
            return variables
        return variables | {
            "ROCM_NULL_EXECUTE": "1",
            "ROCM_NULL_COMPILE": "1",
            "ROCM_NULL_BIND": f"{visible_folders}:{self.executing_cache}",
            "TUNERY_CACHE": str(self.executing_cache),
            "MIOPEN_CUSTOM_CACHE_DIR": str(self.executing_cache / "miopen"),
            "MIOPEN_DRIVER_USE_GPU_REFERENCE": "0",
            # These kinds of solver cannot execute on the CPU.
            "MIOPEN_DEBUG_GCN_ASM_KERNELS": "0",
            "MIOPEN_DEBUG_CONV_WINOGRAD": "0",
            "MIOPEN_DEBUG_CONV_IMPLICIT_GEMM": "0",
        }

    def tunery(self, *arguments, **more):
        return self.run(*TUNERY, *arguments, **more)

    def tune(self, *arguments, **more):
        return self.tunery("tune", *arguments, "--no-prefect", "--no-ray", "--option", "miopen_iterations=2", **more)

    def ask(self, folder, command, *flags):
        """What MIOpen answers from a folder of databases."""
        tool = [Path(os.environ["ROCM_NULL"], "ask-miopen"), "--json", "--arch", self.arch, "--cus", str(self.units)]
        done = subprocess.run([*tool, *flags, folder, *command.split()], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["solvers"]


MI210 = NullDevice()
MI300X = NullDevice("gfx942", 304, "gfx942130")
W7900 = NullDevice("gfx1100", 48, "gfx1100_48")
