"""Checking and timing captured kernels: in Triton's interpreter, and on a GPU."""

from contextlib import chdir
from pathlib import Path

import pytest

import tunery
from helpers import query
from triton_runs import capture, private_triton_cache, rows, run_under, tune  # noqa: F401
from tunery.formats.triton.configs import config_of

WHERE = [pytest.param("sm_90", marks=pytest.mark.triton), pytest.param("cuda", marks=pytest.mark.gpu)]
CALLS = ["twice", "flawed", "update", "tuning_hook", "gather", "hooked", "product", "split"]
REFERENCES = """
def update(same, total):
    return {"x": 3 * same, "total": total + same.square().sum()}

def gather(table, lookup, bias):
    index, is_wanted = lookup
    return {"y": (table[index * is_wanted] * is_wanted + bias).exp()}

REFERENCES = {
    "update_kernel": update,
    "gather_kernel": gather,
    "flawed_kernel": lambda x, **others: {"y": x + 1},
    "product_kernel": lambda a, b: {"c": a.double() @ b.double()},
    "twice_kernel": lambda x: {"y": 3 * x},
}
"""


@pytest.fixture(scope="module", params=WHERE)
def agreed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreed")
    with chdir(folder):
        captured = capture(request.param, *CALLS, out=folder / "capture.jsonl")
        summary = tune(captured, request.param)
    return request.param, folder / "tunery-store", folder / summary.release, captured


def by_flaw(store, columns, configs=9):
    found = query(
        f"""SELECT params, {columns} FROM latest WHERE solver = 'flawed_kernel'
            QUALIFY count(*) OVER (PARTITION BY problem_id) = {configs}""",
        store,
    )
    return {config_of(params)["FLAW"]: tuple(rest) for params, *rest in found}


def test_right_configs_agree_and_their_rows_say_so(agreed):
    _, store, _, _ = agreed
    for kernel, count in {"twice": 6, "update": 6, "gather": 3, "hooked": 3}.items():
        assert rows(kernel, "status, checked, checked_against", store) == [("ok", True, "agreement")] * count


def test_each_flaw_is_a_row_even_in_the_first_config(agreed):
    _, store, _, _ = agreed
    assert by_flaw(store, "status, failed_check") == {
        "": ("ok", None),
        "drops_the_tail": ("wrong_result", "agreement"),
        "overruns": ("wrong_result", "bounds"),
        "writes_its_input": ("wrong_result", "agreement"),
        "fails_to_compile": ("compile_error", None),
        "declines": ("skipped", None),
    }


def test_configs_that_would_not_fit_never_reach_the_device(agreed):
    _, store, _, _ = agreed
    assert sorted(rows("product", "status, coalesce(message, math)", store)) == [
        *[("ok", "tf32")] * 3,
        ("skipped", "it needs 2048 threads, and a block has 1024"),
        ("skipped", "it needs 480 KiB of shared memory, and sm_90 has 227"),
    ]


def test_without_a_majority_nothing_is_published(agreed):
    _, store, release, _ = agreed
    ((problem_id, message),) = query("SELECT problem_id, message FROM results WHERE solver = ''", store)
    assert "cannot be checked without a reference" in message
    assert tunery.open_release(release).manifest["folders"][0]["without_winner"] == [problem_id]


def test_the_application_takes_the_winners(agreed):
    where, store, release, _ = agreed
    printed = run_under(release, where, "flawed", "gather", "product").splitlines()
    for line in printed:
        kernel, _, config = line.partition(" runs ")
        ((params,),) = query(f"SELECT params FROM best WHERE solver = '{kernel}_kernel'", store)
        assert all(f"{name}: {value}," in config for name, value in config_of(params).items())
    assert len(printed) == 3


def test_a_kernel_that_triton_does_not_cache_has_a_winner_but_no_entry(agreed):
    _, _, release, captured = agreed
    hooked = next(problem for problem in captured.workload.problems if problem.name == "hooked_kernel")
    assert tunery.open_release(release).select(hooked)[0].checked
    assert not list(release.rglob("hooked_kernel.*"))
    assert "Triton does not cache it, since a config has a pre_hook" in (release / "manifest.json").read_text()


@pytest.mark.parametrize("where", WHERE)
def test_a_reference_decides_where_there_is_one(where):
    captured = capture(where, "update", "gather", "split", "product", "twice")
    tune(captured, where, file=REFERENCES)
    for kernel in ("update", "gather", "product"):
        assert rows(kernel, "status, checked_against").count(("ok", "reference")) == 3
    assert by_flaw("tunery-store", "status", configs=2) == {"": ("ok",), "drops_the_tail": ("wrong_result",)}
    assert set(rows("twice", "status, failed_check")) == {("wrong_result", "reference")}

    # The reference of `twice` was the wrong party, and mending it clears the kernel.
    summary = tune(capture(where, "twice"), where, file=REFERENCES.replace("3 * x}", "2 * x}"))
    assert (summary.refusal, set(rows("twice", "status"))) == (None, {("ok",)})
    assert tune(capture(where, "twice"), where).measured == 0


@pytest.mark.parametrize("where", WHERE)
def test_a_crash_is_a_row_and_the_others_go_on(where):
    tune(capture(where, "crashing"), where)
    assert by_flaw("tunery-store", "status", configs=4) == {"": ("ok",), "crashes": ("crash",)}


@pytest.mark.triton
def test_so_is_a_hang():
    tune(capture("sm_90", "hanging"), "sm_90", measure={"timeout_s": 5})
    assert by_flaw("tunery-store", "status", configs=4) == {"": ("ok",), "hangs": ("timeout",)}


@pytest.mark.parametrize("where", [pytest.param("gfx942", marks=pytest.mark.triton), WHERE[1]])
def test_a_wider_space_is_pruned_and_searched_after_the_kernels_list(where):
    space = {"BLOCK": [16, 32, 64, 128, 1024], "num_warps": [1, 2, 4, 8], "waves_per_eu": [0, 2]}
    tune(capture(where, "twice"), where, file=f"SPACES = {{'twice_kernel': {space}}}; TRIES = {{'twice_kernel': 4}}")
    race = query("SELECT params, status FROM results QUALIFY finished_at = min(finished_at) OVER ()")
    configs = [config_of(params) for params, _ in race]
    assert [status for _, status in race] == ["ok"] * 7
    assert {128, 256, 512} <= {config["BLOCK"] for config in configs}
    assert min(config["BLOCK"] for config in configs) >= 64
    assert sum("waves_per_eu" in config for config in configs) == (4 if where == "gfx942" else 0)
    assert len(list(Path("tunery-releases/current").rglob("twice_kernel.autotune.json"))) == 1


@pytest.mark.triton
def test_the_store_keeps_the_code_for_a_recheck():
    captured = capture("sm_90", "gather")
    tune(captured, "sm_90")
    captured.path.unlink()
    summary = tunery.recheck(providers="triton-interpreter", use_ray=False)
    assert (summary.passed, summary.wrong, summary.unchecked) == (3, [], [])
