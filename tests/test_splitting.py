"""Sharing one problem between devices. tests/test_cluster.py does it over Ray."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from helpers import conv, journal, outcome, wait_for
from tunery.cluster.splitting import Split
from tunery.measure import work_stealing
from tunery.measure.jobs import Failed, Job, RaceResult, Timed
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings

WHOLE = Job("searching", conv(), None)
PART = Job("searching", conv(), None, solvers=("C",))


def race(*given_away, **values):
    """A made-up result. Each keyword is a solver, with its time or its failure."""
    outcomes = [outcome(name, value) for name, value in values.items()]
    times = [timed for timed in outcomes if isinstance(timed, Timed)]
    times.sort(key=lambda timed: timed.time_ms)
    failures = [failed for failed in outcomes if isinstance(failed, Failed)]
    return RaceResult(tuple(times), tuple(failures), given_away=given_away)


def ranking(result):
    return [(timed.candidate.solver, timed.time_ms) for timed in result.timed]


def tried_candidates(result):
    return {tried.candidate for tried in result.timed + result.failed}


def test_the_final_decides_and_a_finalist_that_fails_makes_room():
    split = Split(WHOLE)
    assert split.add_result(WHOLE, race(PART, A=1.0, B=1.5)) == [PART]
    assert split.adopt([PART]) == []

    (final,) = split.add_result(PART, race(C=1.6, D=9.0))
    assert [candidate.solver for candidate in final.candidates] == ["A", "C"]

    (second_final,) = split.add_result(final, race(A="wrong_result", C=1.7))
    assert [candidate.solver for candidate in second_final.candidates] == ["B", "C"]
    assert not split.is_decided

    assert split.add_result(second_final, race(B=1.8, C=1.7)) == []
    assert split.is_decided
    merged = split.merged()
    assert ranking(merged) == [("C", 1.7), ("B", 1.8), ("D", 9.0)]
    assert merged.complete
    assert [failed.candidate.solver for failed in merged.failed] == ["A"]


def test_without_time_for_a_final_one_devices_times_are_kept_as_incomplete():
    split = Split(WHOLE)
    split.add_result(WHOLE, race(PART, A=1.0))
    split.add_result(PART, race(C=0.9, D="crash"))
    result = split.so_far()
    assert ranking(result) == [("A", 1.0)]
    assert [failed.candidate.solver for failed in result.failed] == ["D"]
    assert not result.complete


def test_a_guided_search_gives_away_half_of_its_tries_with_what_it_has_learnt(monkeypatch):
    monkeypatch.setattr(work_stealing, "SPLIT_AFTER_S", 0.0)
    whole = Job("scripted", conv(), None)
    options = {"solvers": "Bowl", "load_s": "0.01", "journal": str(Path("journal").resolve())}
    settings = MeasureSettings(options=options, max_candidates=160)
    with closing(Supervisor(settings)) as supervisor, ThreadPoolExecutor(1) as thread:
        supervisor.start("scripted")
        running = thread.submit(supervisor.run, whole)
        wait_for(lambda: len(journal("journal", "load")) > 10)
        part = supervisor.give_away(whole.key)
        own_half = running.result()
        split = Split(whole)
        assert split.add_result(whole, own_half) == [part]
        other_half = supervisor.run(part)
        (final,) = split.add_result(part, other_half)
        split.add_result(final, supervisor.run(final))
    assert len(part.known_times_ms) >= 10
    assert len(other_half.timed) == 1 + part.tries
    assert tried_candidates(own_half) & tried_candidates(other_half) == {own_half.default}
    assert len(split.merged().timed) == 160
    assert split.merged().timed[0].candidate.params == "13,4,7"


def test_a_library_that_searches_gives_away_solvers_and_the_outcome_is_the_same(monkeypatch):
    monkeypatch.setattr(work_stealing, "SPLIT_AFTER_S", 0.0)
    with closing(Supervisor(MeasureSettings())) as supervisor, ThreadPoolExecutor(1) as thread:
        supervisor.start("searching")
        running = thread.submit(supervisor.run, WHOLE)
        part = wait_for(lambda: supervisor.give_away(WHOLE.key) or running.done())
        assert part.solvers

        split = Split(WHOLE)
        waiting = split.add_result(WHOLE, running.result())
        while waiting:
            job = waiting.pop()
            waiting += split.add_result(job, supervisor.run(job))
        shared = split.merged()
        alone = supervisor.run(WHOLE)
    for result in (shared, alone):
        assert result.timed[0].candidate.params == "tuned-B"
        assert result.default.params == "shipped"
    assert tried_candidates(shared) == tried_candidates(alone)
