"""Sharing one problem between devices. tests/test_cluster.py does it over Ray."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from helpers import conv, outcome, wait_for
from tunery.cluster.tickets import Split
from tunery.measure import work_stealing as sharing
from tunery.measure.jobs import Job, RaceResult
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings

WHOLE = Job("searching", conv(), None)
PART = Job("searching", conv(), None, solvers=("C",))


def race(*given_away, **values):
    outcomes = [outcome(name, value) for name, value in values.items()]
    timed = sorted((own for own in outcomes if hasattr(own, "time_ms")), key=lambda own: own.time_ms)
    return RaceResult(tuple(timed), tuple(own for own in outcomes if own not in timed), given_away=given_away)


def ranking(result):
    return [(own.candidate.solver, own.time_ms) for own in result.timed]


def test_the_final_decides_and_a_finalist_that_fails_makes_room():
    split = Split(WHOLE)
    assert split.take(WHOLE, race(PART, A=1.0, B=1.5)) == [PART]
    assert split.adopt([PART]) == []
    (final,) = split.take(PART, race(C=1.6, D=9.0))
    assert [candidate.solver for candidate in final.candidates] == ["A", "C"]
    (again,) = split.take(final, race(A="wrong_result", C=1.7))
    assert [candidate.solver for candidate in again.candidates] == ["B", "C"]
    merged = split.take(again, race(B=1.8, C=1.7))
    assert ranking(merged) == [("C", 1.7), ("B", 1.8), ("D", 9.0)]
    assert merged.complete
    assert [own.candidate.solver for own in merged.failed] == ["A"]


def test_without_time_for_a_final_one_devices_times_are_kept_as_incomplete():
    split = Split(WHOLE)
    split.take(WHOLE, race(PART, A=1.0))
    split.take(PART, race(C=0.9, D="crash"))
    result = split.so_far()
    assert (ranking(result), len(result.failed), result.complete) == ([("A", 1.0)], 1, False)


def test_a_library_that_searches_gives_away_solvers_and_the_outcome_is_the_same(monkeypatch):
    monkeypatch.setattr(sharing, "SPLIT_AFTER_S", 0.0)
    with closing(Supervisor(MeasureSettings())) as supervisor, ThreadPoolExecutor(1) as thread:
        supervisor.start("searching")
        running = thread.submit(supervisor.run, WHOLE)
        part = wait_for(lambda: supervisor.give_away(WHOLE.key) or running.done())
        assert part.solvers
        split = Split(WHOLE)
        jobs = split.take(WHOLE, running.result())
        while isinstance(jobs, list):
            jobs = split.take(jobs[0], supervisor.run(jobs[0]))
        alone = supervisor.run(WHOLE)
    for result in (jobs, alone):
        assert (result.timed[0].candidate.params, result.default.params) == ("tuned-B", "shipped")
    assert {own.candidate for own in jobs.timed + jobs.failed} == {own.candidate for own in alone.timed + alone.failed}
