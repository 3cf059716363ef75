"""Finding out from a provider which candidates a job has."""

from collections.abc import Callable, Iterable, Sequence

from tunery.measure.agent import Agent
from tunery.measure.candidate_runner import Entrant
from tunery.measure.carrying import counterpart
from tunery.measure.child import Arguments, Reply, Variables, retry_if_killed
from tunery.measure.children import Children
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock, Phase
from tunery.measure.jobs import NO_CANDIDATE, SEARCH_PARAMS, Job
from tunery.measure.leaders import in_predicted_order, leading_solvers
from tunery.measure.work_stealing import StealableQueue
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, SearchPlan, Solver, Status

# How many solvers a library searches in a quick race.
_SEARCHED_QUICKLY = 2


class CandidateLister:
    """Lists one problem's candidates, and runs the library's own search where a provider cannot list them.

    A solver's failure is added to `failures`. A CandidateError that escapes is a failure of the whole problem.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        searches: bool,
        children: Children,
        settings: MeasureSettings,
        clock: JobClock,
        failures: Failures,
    ) -> None:
        self._problem = problem
        self._searches = searches
        self._children = children
        self._settings = settings
        self._clock = clock
        self._failures = failures
        self.default: Candidate | None = None
        """What the library picks untuned. `entrants` finds it."""
        self.leader_count = 0
        """How many predicted candidates follow the default. `entrants` finds it."""
        self.reserves: set[Candidate] = set()
        """As `Provider.reserves`, without the hints. `entrants` finds them."""
        self.search_plan: SearchPlan | None = None
        """As `Provider.search_plan`. `entrants` finds it."""
        self.unsearched: StealableQueue[Solver] = StealableQueue()
        """The solvers whose search has not begun, of which another device may take some."""

    def entrants(self, job: Job) -> list[Entrant]:
        """The default first, then the predicted best, the hints, and all other sets of every applicable solver."""
        is_quick = job.is_quick(self._settings) and not job.candidates
        solvers: list[Solver] = []
        if not job.candidates:
            applicable = self._foreseen_solvers(job) if is_quick else []
            applicable = applicable or self.ask({}, Agent.applicable, self._problem)
            if not applicable:
                return []
            solvers = self._wanted(applicable, job.solvers or self._settings.solvers)
        if job.predicted and self._searches:  # a search takes long, and a budget may not last for all
            solvers = leading_solvers(solvers, job.predicted, _SEARCHED_QUICKLY if is_quick else len(solvers))

        default_variables = self.ask({}, Agent.environment, "default")
        self.default = self._find_default(default_variables)

        named = self._carried_over(job.candidates) if job.carried_from else job.candidates
        listed = dict.fromkeys([*named, *self._candidates_of_all(solvers)])
        candidates = [candidate for candidate in listed if candidate != self.default]
        hints = set(job.hints)
        leaders = in_predicted_order(candidates, job.predicted)[: self._settings.top]
        self.leader_count = len(leaders)
        if solvers and not is_quick:
            self.reserves = set(self.ask({}, Agent.reserves, self._problem)) - hints - set(leaders)
            self.search_plan = self.ask({}, Agent.search_plan, self._problem)
        # False sorts first. A solver's parameters may have changed with the build.
        hinted_solvers = {hint.solver for hint in hints} - {candidate.solver for candidate in hints & listed.keys()}
        candidates.sort(key=lambda candidate: candidate not in hints and candidate.solver not in hinted_solvers)
        candidates = list(dict.fromkeys([*leaders, *candidates]))
        if is_quick and not self._searches:
            # The nearest problem may have been tuned in this run, which the selector has not seen.
            nearest_winner = [hint for hint in candidates if hint in job.hints[:1]]
            candidates = list(dict.fromkeys([*candidates[: self._settings.top], *nearest_winner]))
        variables = self.ask({}, Agent.environments, candidates)
        if self.default is not None:
            candidates.insert(0, self.default)
            variables.insert(0, default_variables)
        need_compiling = self.ask({}, Agent.need_compiling, self._problem, candidates)
        return list(map(Entrant, candidates, variables, need_compiling))

    def _foreseen_solvers(self, job: Job) -> list[Solver]:
        """Those that apply, of the ranking's and the nearest winner's."""
        if self._searches or self._settings.solvers:
            return []
        names = {solver for solver, _ in job.predicted} | {hint.solver for hint in job.hints[:1]}
        return self.ask({}, Agent.applicable_among, self._problem, names)

    def _carried_over(self, winners: Sequence[Candidate]) -> list[Candidate]:
        """A provider may well prepare a candidate that it would no longer list."""
        solvers = self.ask({}, Agent.applicable_among, self._problem, {old.solver for old in winners})
        sets_by_solver = zip(solvers, self.ask({}, Agent.all_listed, self._problem, solvers), strict=True)
        listed = [solver.candidate(params) for solver, sets in sets_by_solver for params in sets]
        found = []
        for old in winners:
            if new := counterpart(old, listed, searches=self._searches):
                found.append(new)
            else:
                self._failures.add(old, CandidateError(Status.SKIPPED, "in this build its solver does not apply"))
        return found

    def applicable(self) -> list[Candidate]:
        """All, as the provider lists them. The library is not asked for its default, which may take it a search."""
        return self._candidates_of_all(self._wanted(self.ask({}, Agent.applicable, self._problem), ()))

    def voters(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """As `Provider.voters`. Those that are among the entrants are the same objects."""
        candidates = self.ask({}, Agent.voters, self._problem)
        variables = self.ask({}, Agent.environments, candidates)
        need_compiling = self.ask({}, Agent.need_compiling, self._problem, candidates)
        known = {entrant.candidate: entrant for entrant in entrants}
        return [known.get(voter.candidate, voter) for voter in map(Entrant, candidates, variables, need_compiling)]

    def ask(
        self,
        variables: Variables,
        method: Callable[[Agent, *Arguments], Reply],
        *arguments: *Arguments,
        phase: Phase = "listing",
    ) -> Reply:
        """Put a question that runs no candidate to the shared child that has these variables."""

        def ask_once() -> Reply:
            return self._clock.ask(self._children.shared(variables), method, *arguments)

        with self._clock.phase(phase):
            return retry_if_killed(ask_once)

    def _wanted(self, solvers: Iterable[Solver], names: Sequence[str]) -> list[Solver]:
        """The solvers with these names, or all if there are no names."""
        wanted = []
        for solver in solvers:
            if names and solver.name not in names:
                continue
            if not self._failures.reject_if_unstorable(solver.candidate()):
                wanted.append(solver)
        return wanted

    def _find_default(self, variables: Variables) -> Candidate | None:
        try:
            default = self.ask(variables, Agent.default, self._problem)
        except CandidateError as error:
            self._failures.add(NO_CANDIDATE, CandidateError(error.status, f"finding the default: {error.message}"))
            return None
        if default is None or self._failures.reject_if_unstorable(default):
            return None
        return default

    def _sets_by_solver(self, solvers: Sequence[Solver]) -> Iterable[tuple[Solver, list[str]]]:
        if self._searches:  # only a search takes long enough to be worth sharing with another device
            self.unsearched = StealableQueue(solvers)
            return ((solver, self._parameter_sets(solver)) for solver in self.unsearched)
        try:
            return zip(solvers, self.ask({}, Agent.all_listed, self._problem, solvers), strict=True)
        except CandidateError:  # one at a time, to blame the right solver
            return ((solver, self._parameter_sets(solver)) for solver in solvers)

    def _candidates_of_all(self, solvers: Sequence[Solver]) -> list[Candidate]:
        candidates = []
        for solver, parameter_sets in self._sets_by_solver(solvers):
            for params in parameter_sets:
                candidate = solver.candidate(params)
                if not self._failures.reject_if_unstorable(candidate):
                    candidates.append(candidate)
        return candidates

    def _parameter_sets(self, solver: Solver) -> list[str]:
        """If the search fails, the sets that were listed before it still run."""
        parameter_sets: list[str] = []
        try:
            parameter_sets += self.ask({}, Agent.listed, self._problem, solver)
            may_be_tunable = solver.tunable is not False  # None means that the library does not tell
            if self._searches and may_be_tunable:
                if self._clock.is_out_of_time:
                    self._clock.skipped_work = True
                else:
                    parameter_sets += retry_if_killed(lambda: self._search(solver))
        except CandidateError as error:
            self._failures.add(solver.candidate(SEARCH_PARAMS), error)
        return parameter_sets

    def _search(self, solver: Solver) -> list[str]:
        """Run the library's search in a child of its own."""
        # At most half of what is left, so that the other solvers and the race get their turn.
        budget_s = min(self._settings.search_s, self._clock.left_s / 2)
        variables = self.ask({}, Agent.environment, "search", solver.candidate())
        child = self._children.fresh(variables)
        try:
            with self._clock.phase("search"):
                return self._clock.ask(child, Agent.search, self._problem, solver, budget_s, extra_s=budget_s)
        finally:
            child.kill()
