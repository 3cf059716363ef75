"""Selectors in `tune`, in releases, and in compact tables."""

import json
from itertools import product
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, manifest, outcome, query, record, scripted
from test_selectors import CHANNELS, FEW, MANY, crossing, layers, learned, write_find_db
from tunery.errors import InputError
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.hipdnn.table import parse_table
from tunery.formats.miopen.keys import find_key
from tunery.measure.leaders import in_predicted_order, leading_solvers
from tunery.providers import Candidate, Solver
from tunery.selecting.imagining import problems_like

SETS = list("abcdefgh")
SCRIPT = {
    "solvers": "Slow,Tuned,Picky",
    "params": json.dumps({"Tuned": SETS}),
    "times": json.dumps({f"Tuned {name}": 3 - place / 5 for place, name in enumerate(SETS)} | {"Picky": 1.0}),
    "applies_from_k": json.dumps({"Picky": 4}),
    "workspaces": json.dumps({"Picky": 1000}),
}
SEEN = [conv(k=k) for k in (4, 6, 8, 10)]
# Picky has applied to all that was seen, and does not apply to this.
UNSEEN = conv(k=3)
CURRENT = Path("tunery-releases/current")


@pytest.fixture
def taught():
    scripted(*SEEN, options=SCRIPT)
    tunery.learn()


def raced(problem):
    rows = query(f"SELECT solver, params, scope FROM latest WHERE problem_id = '{problem.id}' ORDER BY place")
    return [f"{solver} {params}".strip() for solver, params, _ in rows], {scope for *_, scope in rows}


def test_the_predicted_best_go_first_and_all_others_still_race(taught):
    scripted(UNSEEN, options=SCRIPT | {"launches": "launches"})
    launched = list(dict.fromkeys(Path("launches").read_text().splitlines()))
    assert launched[:4] == ["Slow", "Tuned h", "Tuned g", "Tuned f"]
    assert len(launched) == 9


def test_a_quick_race_has_the_default_and_the_top_few_that_apply(taught):
    quick = {"quick": True, "top": 2}
    far = conv(dtype="fp16")
    summary = scripted(UNSEEN, far, *SEEN, options=SCRIPT, measure=quick)
    assert summary.measured == 2
    assert raced(UNSEEN) == (["Tuned h", "Tuned g", "Slow"], {"top=2"})
    assert (len(raced(far)[0]), raced(far)[1]) == (10, {""})
    assert tunery.open_release(summary.release).select(UNSEEN)[0].checked
    assert scripted(UNSEEN, far, options=SCRIPT, measure=quick).measured == 0
    assert scripted(UNSEEN, far, options=SCRIPT).measured == 1


def test_a_quick_race_of_a_provider_that_sweeps_checks_only_its_leaders(monkeypatch):
    monkeypatch.setenv("SCRIPTED_GPUS", "1")
    sweeping = SCRIPT | {"sweeps": "yes"}
    scripted(*SEEN, options=sweeping, measure={"exhaustive": True})
    tunery.learn()
    scripted(UNSEEN, options=sweeping, measure={"quick": True})
    rows = query(f"SELECT params, check_level FROM latest WHERE problem_id = '{UNSEEN.id}' ORDER BY place")
    assert len(rows) == 9
    assert [row for row in rows if row[1]] == [("h", "thorough"), ("g", "quick"), ("", "thorough")]


def test_a_quick_run_without_a_selector_of_this_build_is_refused(taught):
    with pytest.raises(InputError, match="a quick run needs a selector, and there is no selector of scripted"):
        scripted(UNSEEN, store="empty", measure={"quick": True})
    with pytest.raises(InputError, match="is for the earlier build"):
        scripted(UNSEEN, options=SCRIPT | {"build": "2"}, measure={"quick": True})


def test_a_solvers_first_set_stands_in_for_parameters_that_it_lacks():
    listed = [Candidate("E", solver, params) for solver, params in product("AB", "12")]
    found = in_predicted_order(listed, [("C", "1"), ("B", "9"), ("A", "9"), ("A", "2"), ("B", None)])
    assert [one.solver + one.params for one in found] == ["B1", "A2"]
    solvers = [Solver(name, 1, "Direct", "E") for name in "ABC"]
    assert [one.name for one in leading_solvers(solvers, [("D", None), ("C", "1"), ("C", "2")], 2)] == ["C", "A"]


def test_under_a_budget_the_most_expected_gain_goes_first():
    """Large problems have a default that is the best, and small ones one that is three times as slow."""
    small, large = [conv(k=k) for k in range(4, 10)], [conv(k=k) for k in range(40, 46)]
    scripted(*small, options={"times": json.dumps({"Slow": 3.0, "Fast": 1.0})})
    scripted(*large, options={"times": json.dumps({"Slow": 3.0, "Fast": 3.5})})

    def order(**options):
        (work,) = scripted(conv(k=3), conv(k=50), dry_run=True, **options).work
        return [job.problem for job in work.jobs]

    assert order(budget_s=60) == [conv(k=50), conv(k=3)]
    tunery.learn()
    assert order(budget_s=60) == [conv(k=3), conv(k=50)]
    assert order() == [conv(k=50), conv(k=3)]


def test_select_predicts_only_when_asked_and_only_what_the_release_lacks():
    record({FEW: {"Plain": 1.0}})
    assert "has no selector" in tunery.open_release(tunery.publish()).select(MANY, predict=True).abstained
    learned()
    release = tunery.open_release(tunery.publish())
    assert not release.select(MANY)
    plan = release.select(MANY, predict=True)
    assert (plan[0].solver, plan[0].source, plan[0].checked) == ("Wide", "predicted", False)
    assert plan.confidence > 0.5
    assert [one.source for one in release.select(FEW, predict=True)] == ["measured"]
    assert "bf16" in release.select(conv(dtype="bf16"), predict=True).abstained
    assert tunery.verify(release.path) == []
    (release.path / "mi210/miopen.selector.npz").write_bytes(b"other")
    with pytest.raises(InputError, match="is not as it was published"):
        tunery.open_release(release.path).select(MANY, predict=True)


def find_records():
    (path,) = CURRENT.glob("*/miopen/*.fdb.txt")
    return dict(line.split("=") for line in path.read_text().splitlines())


def test_covered_shapes_are_marked_everywhere_and_replace_nothing(caplog):
    in_base = conv(c=21, k=21)
    learned(files={"gfx90a68.HIP.fdb.txt": Path(write_find_db([(in_base, {"Old": 9.0})])).read_bytes()})
    plain = tunery.publish()
    before = find_records()
    summary = tunery.cover(FEW, in_base, layers()[0][0], conv(dtype="bf16"))
    (folder,) = summary.folders
    assert (folder.confirmed, folder.already_held, len(folder.left_out)) == (False, 1, 1)
    added = find_records()
    assert added.pop(find_key(FEW)).startswith("Narrow:")
    assert added == before

    release = tunery.open_release(summary.release)
    assert {(one.source, one.checked) for one in release.select(FEW)} == {("predicted", False)}
    assert not release.select(in_base)
    assert manifest()["folders"][0]["predicted"] == {"problems": 1, "confirmed": 0}
    assert manifest()["unverified"]
    assert tunery.verify(summary.release) == []
    assert any("predicted" in text for text in tunery.release_environment(summary.release, check=False).warnings)
    assert "Narrow (predicted, unchecked)" in cli_here("diff", plain, summary.release).stdout
    assert query("SELECT count(*) FROM best") == [(30,)]

    assert tunery.publish(predicted=True) == summary.release
    assert tunery.publish() == plain
    assert "--predicted keeps them" in caplog.text


def test_a_race_replaces_a_prediction_and_never_the_reverse():
    learned()
    covered = tunery.cover(FEW).release
    run = record({FEW: {"Plain": 1.0}})
    measured = tunery.publish(predicted=True)
    assert find_records()[find_key(FEW)].startswith("Plain:")
    assert (query("FROM predictions"), "predicted" in manifest()["folders"][0]) == ([], False)
    assert [one.verdict for one in tunery.diff(covered, measured).differences] == ["new"]
    tunery.withdraw(run)
    with pytest.raises(tunery.Regression, match="lost"):
        tunery.publish(predicted=True)


def test_a_worker_confirms_what_applies_and_launches_nothing(taught):
    def covered(**options):
        settings = tunery.MeasureSettings(options=SCRIPT | {"launches": "launches"} | options.pop("script", {}))
        summary = tunery.cover(UNSEEN, conv(k=5), measure=settings, **options)
        release = tunery.open_release(summary.release)
        return summary.folders[0].confirmed, release.select(UNSEEN)[0].solver, release.select(conv(k=5))[0]

    assert covered(confirm=False)[:2] == (False, "Picky")
    assert covered(script={"build": "2"})[:2] == (False, "Picky")
    is_confirmed, solver, other = covered()
    assert (is_confirmed, solver, other.solver, other.workspace_bytes) == (True, "Tuned", "Picky", 1000)
    assert manifest()["folders"][0]["predicted"] == {"problems": 2, "confirmed": 2}
    assert not Path("launches").exists()


def test_a_predicted_rule_never_captures_a_measured_problem():
    """A rule sees no type, so the one for a measured FP32 problem also serves its FP16 twin."""

    def times(channels, dtype):
        fast = "A" if dtype == "fp32" else "B"
        return {f"{name}_ENGINE/{name}": 1.0 if name == fast else 2.0 for name in "CAB"}

    races = {conv(c=c, k=c, dtype="fp32"): times(c, "fp32") for c in CHANNELS}
    races |= {conv(c=c + 1, k=c, dtype="fp16"): times(c, "fp16") for c in CHANNELS}
    record(races, provider="hipdnn")
    tunery.learn()
    tunery.cover(conv(c=8, k=8, dtype="fp16"), conv(c=20, k=20, dtype="fp16"))
    table = parse_table((CURRENT / "mi210/hipdnn/engine_overrides.json").read_bytes())
    engines = [table.rules[table.first_match(graph_keys(conv(c=c, k=c).graph)[0])].engine for c in (8, 20)]
    assert engines == ["A_ENGINE", "B_ENGINE"]


def test_cover_needs_a_selector():
    record({FEW: crossing(20)})
    assert "`tunery learn` fits one" in cli_here("cover", "demo", expect=2).stderr


def test_imagined_problems_fill_the_gaps_between_a_layers_batch_sizes():
    measured = [conv(n=n, c=c) for n, c in product((1, 2, 4, 8, 64), (4, 8)) if (n, c) not in ((4, 8), (64, 8))]
    assert problems_like(measured) == [conv(n=4, c=8)]
    assert set(problems_like([conv(n=8)])) == {conv(n=4), conv(n=16)}


def test_with_a_selector_compact_rules_serve_other_batch_sizes():
    def race(channels):
        return [outcome("SLOW_ENGINE/Slow", 2.0), outcome("FAST_ENGINE/Fast", 1.0 if channels > 100 else 3.0)]

    def is_served(batch):
        release = tunery.publish(compact=tunery.LossBounds(), force=True)
        table = parse_table((release / "mi210/hipdnn/engine_overrides.json").read_bytes())
        return table.first_match(graph_keys(conv(n=batch, c=256, k=8).graph)[0]) is not None

    record({conv(n=8, c=c, k=k): race(c) for c, k in product(CHANNELS, (8, 16, 24))}, provider="hipdnn")
    assert is_served(8)
    assert not is_served(32)
    tunery.learn()
    assert is_served(32)
