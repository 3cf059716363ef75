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
    arch: str = "gfx90a"
    units: int = 104
    base: str = "gfx90a68"
    executing_cache: Path | None = None
    """With this folder for compiled code, kernels execute on the CPU."""

    @property
    def name(self):
        return f"null-device-synthetic-times-{self.base}"

    def run(self, *command, expect=0, **variables):
        """MIOpen's kernels are placeholders unless ROCM_NULL_COMPILE=1. Only the current folder is shared."""
        folders = {str(ROOT), sys.prefix, sys.base_prefix}
        environment = os.environ | {"ROCM_NULL_BIND": ":".join(folders), "ROCM_NULL_COMPILE": "0"}
        environment |= {"ROCM_NULL_ARCH": self.arch, "ROCM_NULL_CUS": str(self.units)}
        environment |= {"TUNERY_CACHE": str(Path("cache").resolve()), "HOME": str(Path("home").resolve())}
        if self.executing_cache:
            environment |= self._executing(environment["ROCM_NULL_BIND"])
        launcher = Path(os.environ["ROCM_NULL"], "run")
        done = subprocess.run(
            [launcher, *map(str, command)], env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def _executing(self, bound):
        """Assembly, Winograd and implicit-GEMM solvers cannot execute there, so they are turned off."""
        off = ("MIOPEN_DEBUG_GCN_ASM_KERNELS", "MIOPEN_DEBUG_CONV_WINOGRAD", "MIOPEN_DEBUG_CONV_IMPLICIT_GEMM")
        return dict.fromkeys(off, "0") | {
            "ROCM_NULL_EXECUTE": "1",
            "ROCM_NULL_COMPILE": "1",
            "ROCM_NULL_BIND": f"{bound}:{self.executing_cache}",
            "TUNERY_CACHE": str(self.executing_cache),
            "MIOPEN_CUSTOM_CACHE_DIR": str(self.executing_cache / "miopen"),
            "MIOPEN_DRIVER_USE_GPU_REFERENCE": "0",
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


MI210, MI300X, W7900 = NullDevice(), NullDevice("gfx942", 304, "gfx942130"), NullDevice("gfx1100", 48, "gfx1100_48")
