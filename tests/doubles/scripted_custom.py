"""The provider `scripted-custom`: a user's kernel that is never compiled, on a clock that is made up.

It triples its input. Its options are JSON, by the size of the input and then by the config:
- `times`: milliseconds. A config that has none fails to load.
- `later_times`: those after the first race of that size.
- `subtly_wrong`: configs that repeat their first output, which only the thorough check notices.
"""

import json
from functools import cached_property

from scripted_provider import ScriptedRuntime, first_time

from tunery.providers import CandidateError, Kernel, Status
from tunery.runtime import host_array
from tunery_kernels.custom.provider import CustomProvider


class ScriptedCustomProvider(CustomProvider):
    needs_gpu = False
    compiles = False

    @cached_property
    def runtime(self):
        return ScriptedRuntime()

    def build(self):
        return {"version": "1"}

    def _option(self, name, size):
        return json.loads(self.setup.options.get(name, "{}")).get(str(size), {})

    def compile(self, problem, candidate, arch):
        return b""

    def prepare(self, problem, candidate, code):
        (x,), (y,) = problem.inputs, problem.outputs
        times_ms = self._option("times", x.size)
        if not first_time(self.setup.scratch / f"{x.size}-{candidate.params}"):
            times_ms |= self._option("later_times", x.size)
        if candidate.params not in times_ms:
            raise CandidateError(Status.COMPILE_ERROR, "it has no time")
        is_wrong = candidate.params in self._option("subtly_wrong", x.size)
        outputs = []

        def bind(addresses, workspace):
            def launch():
                values = host_array(addresses[x.uid], x)
                outputs.append(3 * values)
                host_array(addresses[y.uid], y)[...] = outputs[0] if is_wrong else outputs.pop()
                return times_ms[candidate.params]

            return launch

        return Kernel(bind)
