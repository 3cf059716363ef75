"""Stands in for `miopen`, as a library that compiles while it runs.

With the option `collecting`, giving kernels ends in a `crash` for problems with one output channel.
"""

import os

from scripted_provider import ScriptedProvider

from tunery.providers import CompiledKernel


class CompilingProvider(ScriptedProvider):
    """Each candidate needs one kernel, which is compiled for the problem's output channels."""

    def compiled_kernels(self, problem, candidate):
        channels = problem.outputs[0].dims[1]
        self._note("collect", problem, candidate.solver)
        if self.setup.options.get("collecting") == "crash" and channels == 1:
            os.abort()
        return [CompiledKernel(candidate.solver, f"-DK={channels}", f"code for {channels}".encode())]
