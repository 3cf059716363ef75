"""A provider that behaves as MIOpen does: it cannot list parameters, and reads its environment once."""

import os
from functools import cached_property

from scripted_provider import ScriptedRuntime, right_answer

from tunery.providers import Kernel, Provider, Solver

# As the library would, on loading. Later changes are not seen.
ONLY_SOLVER = os.environ.get("SEARCHING_ONLY_SOLVER")
PARAMS = os.environ.get("SEARCHING_PARAMS", "")
INSTALLED_DB = os.environ.get("SEARCHING_DB") == "installed"
TIMES_MS = {"": 8.0, "shipped": 5.0, "tuned-A": 3.0, "tuned-B": 2.0}
searched = False


class SearchingProvider(Provider):
    """Its search finds a better set for the solvers A and B. C has nothing to tune, and the search of D crashes."""

    searches = True

    @cached_property
    def runtime(self):
        return ScriptedRuntime()

    def build(self):
        return {"version": "1"}

    def all_solvers(self):
        return [Solver(name, ord(name), "GEMM", "LIBRARY_ENGINE", tunable=name != "C") for name in "ABCD"]

    def is_applicable(self, problem, solver):
        return True

    def environment(self, purpose, candidate=None):
        if purpose == "search":
            return {"SEARCHING_ONLY_SOLVER": candidate.solver}
        if purpose == "run":
            return {"SEARCHING_PARAMS": candidate.params} if candidate.params else {}
        return {"SEARCHING_DB": "installed" if purpose == "default" else "private"}

    def default(self, problem):
        assert INSTALLED_DB
        return self.solvers(["A"])[0].candidate("shipped")

    def search(self, problem, solver, budget_s):
        global searched
        assert not searched, "a process can search once"
        searched = True
        if ONLY_SOLVER == "D":
            os.abort()
        return [f"tuned-{ONLY_SOLVER}"]

    def prepare(self, problem, candidate, code):
        loaded = "shipped" if INSTALLED_DB else PARAMS
        assert loaded == candidate.params

        def bind(addresses, workspace):
            write = right_answer(self.runtime, problem, addresses)

            def launch():
                write()
                return TIMES_MS[loaded]

            return launch

        return Kernel(bind)
