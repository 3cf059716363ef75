"""Learning from a store, and predicting."""

import io
import json
import pickle
import random
import shutil
import zipfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import tunery
from commands import cli_here
from helpers import MI210, conv, outcome, query, record
from tunery.errors import InputError
from tunery.formats.miopen.keys import find_key
from tunery.selecting.examples import read_examples
from tunery.selecting.files import read_selector
from tunery.selecting.forest import MAX_DEPTH, Forest
from tunery.selecting.scoring import losses_of
from tunery.selecting.sketches import sketch_of
from tunery.store.chosen_builds import choose_builds

CHANNELS = (8, 16, 24, 32, 48, 256, 320, 384, 512, 640)
FEW, MANY = conv(c=20, k=20), conv(c=400, k=400)


def crossing(channels):
    """Narrow wins on few channels, and Wide on many."""
    return {"Plain": 30.0, "Narrow": channels / 20, "Wide": 5.0}


def layers():
    return [(conv(n=n, c=channels, k=channels), channels) for n, channels in product((1, 2, 4), CHANNELS)]


def learned(times_of=crossing, **more):
    record({problem: times_of(channels) for problem, channels in layers()}, **more)
    return tunery.learn(store=more.get("store", "tunery-store"))[0]


def ranking(problem, **options):
    (prediction,) = tunery.predict(problem, **options)
    return [f"{guess.solver} {guess.params or ''}".strip() for guess in prediction.ranking]


def write_find_db(records, name="gfx90a68.HIP.fdb.txt"):
    lines = []
    for problem, times in records:
        items = (f"{solver}:{ms},0,miopenConvolutionFwdAlgoDirect" for solver, ms in times.items())
        lines.append(f"{find_key(problem)}={';'.join(items)}\n")
    Path(name).write_text("".join(lines))
    return name


def test_it_ranks_unseen_layers_and_scores_itself_by_time_lost():
    selector = learned()
    assert (ranking(FEW), ranking(MANY)) == (["Narrow", "Wide", "Plain"], ["Wide", "Narrow", "Plain"])
    assert (selector.problems, selector.layers, selector.held_out.problems) == (30, 10, 15)
    assert selector.held_out.better_of_two.worst == 0
    losses = losses_of([1.0, 1.0, 1.0, 16.0])
    assert (losses.geomean, losses.worst) == (pytest.approx(1.0), 15.0)


def test_the_command_line_gives_the_fields_of_the_contract():
    record({problem: crossing(channels) for problem, channels in layers()})
    assert "geometric mean    99th percentile    worst" in cli_here("learn").stdout
    Path("new.txt").write_text("conv -n 2 -c 20 -H 8 -W 8 -k 20 -y 3 -x 3 -p 1 -q 1 -F 3")
    forward, backward = map(json.loads, cli_here("predict", "new.txt", "--format", "json").stdout.splitlines())
    assert [forward[name] for name in ("problem_id", "find_key", "device", "provider")] == [
        FEW.id,
        find_key(FEW),
        "mi210",
        "miopen",
    ]
    assert (forward["ranking"][0]["solver"], forward["ranking"][0]["params"]) == ("Narrow", "")
    assert 0.5 < forward["confidence"] < 1
    assert (backward["ranking"], backward["confidence"]) == ([], None)
    assert "none: it has learned no conv_dgrad" in cli_here("predict", "new.txt").stdout
    assert "only of miopen on mi210" in cli_here("predict", "new.txt", "--device", "mi300x", expect=2).stderr


def test_one_layer_is_in_one_fold_whatever_its_batch_type_layout_or_direction():
    forms = product((1, 4), ("fp32", "fp16"), ("NCHW", "NHWC"), ("forward", "data", "weights"))
    problems = [conv(n=n, c=c, dtype=t, layout=a, direction=d) for n, t, a, d in forms for c in range(2, 22)]
    problems += [conv(c=c, image=(1, 8, 8), filter=(1, 3, 3), pad=(0, 1, 1)) for c in range(2, 22)]
    record({problem: {"Plain": 1.0} for problem in problems})
    with tunery.open_store().connect() as db:
        kinds = read_examples(db, choose_builds(db, ())[0])
    pairs = {pair for kind in kinds for pair in zip(kind.problems["sizes"][:, 1], kind.problems["fold"], strict=True)}
    assert len(pairs) == 20
    assert len({fold for _, fold in pairs}) == 10


def test_a_linear_layer_is_one_layer_in_all_passes():
    passes = [
        tunery.gemm(trans="TN", m=11008, n=7, k=4096),
        tunery.gemm(trans="NN", m=4096, n=512, k=11008, dtype="bf16"),
        tunery.gemm(trans="NT", m=4096, n=11008, k=33),
        tunery.matmul(m=5, n=11008, k=4096),
    ]
    assert len({sketch_of(problem).layer for problem in passes}) == 1


def test_matrix_products_and_parameters_that_recur():
    def times(tokens):
        tiles = {f"Tiled({tile})": 1 + abs(np.log2(tokens / tile)) for tile in (8, 64, 512)}
        return {"Plain": 9.0, **tiles, f"Odd({random.random()})": 8.0}

    sizes = product((8, 64, 512), (128, 256, 512, 1024))
    record({tunery.gemm(m=width, n=tokens, k=width): times(tokens) for tokens, width in sizes})
    tunery.learn()
    assert ranking(tunery.gemm(m=300, n=10, k=300))[:2] == ["Tiled 8", "Tiled 64"]
    assert ranking(tunery.gemm(m=300, n=400, k=300))[0] == "Tiled 512"
    (prediction,) = tunery.predict(tunery.gemm(m=300, n=10, k=300))
    assert [guess.params for guess in prediction.ranking if guess.solver == "Odd"] == [None]


def test_other_operations_are_learned_too():
    def norm(features):
        return tunery.layer_norm(rows=16, features=features)

    record({norm(features): crossing(features) for features in CHANNELS})
    tunery.learn()
    assert (ranking(norm(20))[0], ranking(norm(400))[0]) == ("Narrow", "Wide")


def test_imported_records_teach_a_device_and_its_own_races_replace_them():
    tunery.import_files(write_find_db((problem, crossing(channels)) for problem, channels in layers()))
    (imported,) = tunery.learn()
    assert (imported.device, imported.build) == ("gfx90a68", "imported")
    record({problem: {"Plain": 30.0, "Own": 3.0} for problem, channels in layers() if channels < 100})
    assert ranking(FEW, device="mi210")[0] == "Narrow"
    assert {one.device: one.problems for one in tunery.learn()} == {"gfx90a68": 30, "mi210": 30}
    assert (ranking(FEW, device="mi210")[0], ranking(MANY, device="mi210")[0]) == ("Own", "Wide")


def test_a_solver_is_not_taken_to_be_slow_where_it_is_absent_nor_offered_there():
    def times(channels):
        return {"Plain": 2.0} | ({"Special": 1.0} if channels > 100 else {})

    tunery.import_files(write_find_db((problem, times(channels)) for problem, channels in layers()))
    tunery.learn()
    assert (ranking(FEW)[0], ranking(MANY)[0]) == ("Plain", "Special")


def test_a_narrowed_race_does_not_say_that_the_others_are_absent():
    record({conv(n=n, c=c, k=c): crossing(c) for n, c in product((1, 2, 4), CHANNELS[::2])})
    record({conv(n=n, c=c, k=c): {"Plain": 30.0} for n, c in product(range(1, 9), CHANNELS[1::2])}, scope="top=1")
    tunery.learn()
    assert ranking(conv(c=17, k=17))[0] == "Narrow"


def test_a_rough_time_counts_for_less_than_a_raced_one():
    """The selector cannot tell these problems apart, and on half of them Flaky was screened out on one slow sample."""
    races = {}
    for c, limit in product((8, 16, 24), range(8)):
        problem = tunery.gemm(m=c, n=8, k=8, alpha=2.0 + limit)
        races[problem] = [outcome("Steady", 1.0), outcome("Flaky", [1.6] if limit % 2 else 0.7)]
    record(races)
    tunery.learn()
    assert ranking(tunery.gemm(m=12, n=8, k=8))[0] == "Flaky"


def test_what_failed_or_was_found_wrong_is_not_offered():
    learned(lambda channels: {"Plain": 2.0, "Tiled(good)": 1.5, "Tiled(bad)": 0.5, "Broken": "crash"})
    assert ranking(FEW)[0] == "Tiled bad"
    record({problem: {"Plain": 2.0, "Tiled(bad)": "wrong_result"} for problem, _ in layers()}, scope="Tiled")
    tunery.learn()
    assert ranking(FEW) == ["Tiled good", "Plain"]


def test_the_bound_on_a_workspace_holds_for_larger_problems():
    def race(problem):
        return [outcome("Copying", 1.0, workspace=2 * problem.inputs[0].nbytes), outcome("Plain", 2.0)]

    record({problem: race(problem) for problem, _ in layers()})
    tunery.learn()
    copying, plain = tunery.predict(conv(n=3, c=400, k=400))[0].ranking
    assert copying.workspace_bytes >= 2 * conv(n=3, c=400, k=400).inputs[0].nbytes
    assert plain.workspace_bytes == 0


@pytest.mark.parametrize(
    "problem, why",
    [
        (conv(dtype="bf16"), "no conv_fprop in bf16 NCHW"),
        (conv(n=4096, image=(512, 512)), "doublings away, and the limit is 12"),
        (tunery.gemm(m=8, n=8, k=8), "no gemm"),
    ],
)
def test_it_abstains_and_says_why(problem, why):
    learned()
    (prediction,) = tunery.predict(problem)
    assert not prediction.ranking
    assert why in prediction.abstained


def test_a_selector_is_tied_to_its_build_and_goes_with_its_run():
    record({FEW: crossing(20)}, device=replace(MI210, name="other", db_name="gfx942130"))
    old = learned()
    assert "there is no selector of miopen on other" in tunery.predict(FEW, device="other")[0].abstained
    record({FEW: crossing(20)}, version="2")
    assert f"is for the earlier build {old.build}" in tunery.predict(FEW, device="mi210")[0].abstained
    assert ranking(FEW, device="mi210", builds=old.build)
    tunery.withdraw(query("SELECT run_id FROM runs WHERE kind = 'learn'")[0][0])
    assert not ranking(FEW, device="mi210", builds=old.build)


def test_the_same_results_give_the_same_bytes_in_any_order_and_survive_combining():
    first = learned()
    for problem, channels in reversed(layers()):
        record({problem: crossing(channels)}, store="other")
    assert tunery.learn(store="other")[0].path.read_bytes() == first.path.read_bytes()
    tunery.combine("other", store="combined")
    assert ranking(FEW, store="combined")[0] == "Narrow"


def test_too_few_layers_are_refused():
    record({conv(n=n): crossing(4) for n in range(1, 9)})
    with pytest.raises(InputError, match="has times for 1 layers, and a selector needs 3"):
        tunery.learn()


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_loading_runs_no_code_and_damage_is_named():
    path = learned().path
    shutil.copy(path, "planted.npz")
    planted = io.BytesIO()
    np.save(planted, np.array([Touching()], dtype=object))
    with zipfile.ZipFile("planted.npz", "w") as archive:
        archive.writestr("header.npy", planted.getvalue())
    Path("pickle.npz").write_bytes(pickle.dumps(Touching()))
    for name in ("planted.npz", "pickle.npz"):
        with pytest.raises(InputError, match="cannot be read"):
            read_selector(Path(name))
    assert not Path("touched").exists()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"is damaged.*`tunery learn` makes a new one"):
        tunery.predict(FEW)
    tunery.learn()
    assert ranking(FEW)


@pytest.mark.parametrize("rows", [1, 40, 3000])
def test_the_arrays_give_what_lightgbm_gives(rows):
    draw = np.random.default_rng(rows)
    features = draw.integers(-3, 50, (rows, 6)).astype(np.float32)
    settings = {"max_depth": MAX_DEPTH, "num_leaves": 63, "min_data_in_leaf": 1, "verbose": -1, "num_threads": 1}
    labels = [features[:, 0] * features[:, 1], draw.normal(size=rows)]
    boosters = [lightgbm.train(settings, lightgbm.Dataset(features, one), 20) for one in labels]
    forest = Forest.joined([Forest.of_booster(booster.model_to_string()) for booster in boosters])
    for point in draw.uniform(-5, 55, (20, 6)).astype(np.float32):
        expected = [booster.predict(point[None], num_threads=1)[0] for booster in boosters]
        assert forest.predict(point.tolist()) == pytest.approx(expected, rel=1e-4, abs=1e-4)
        assert forest.predict(point.tolist(), [1]) == pytest.approx(expected[1:], rel=1e-4, abs=1e-4)


def test_amds_database_for_gfx942(shared):
    tunery.import_files(shared / "miopen/gfx942130.HIP.fdb.txt.bz2", shared / "miopen/gfx942130.db.txt.bz2")
    score = tunery.learn()[0].held_out
    assert score.first.geomean < 0.02
    assert score.passed_over < 0.01
    (prediction,) = tunery.predict(conv(n=20, c=96, k=160, image=(28, 28), dtype="fp16"))
    assert any(guess.params for guess in prediction.ranking)
