"""Tuning and publishing with `hipblaslt` and `cublaslt`, on the library of doubles/host_blaslt.py."""

import json
from pathlib import Path

import pytest
from host_blaslt import CACHE_BYTES

import tunery
from commands import cli_here
from helpers import conv, manifest, query
from tunery import gemm
from tunery.cluster.workers import Wanted
from tunery.inputs.workload import Workload

SIZES = {"m": 8, "n": 4, "k": 24, "trans": "TN"}
PLAIN = gemm(**SIZES)
BIAS = gemm(**SIZES, bias_type="fp32")
RELU = gemm(**SIZES, bias_type="fp32", activation="relu")
PLAIN_KEY = "GemmTunableOp_float_TN,tn_8_4_24_ld_24_24_8"
BIAS_KEY = "GemmAndBiasTunableOp_float_TN,tn_8_4_24_ld_24_24_8"
ROCM = {
    "PT_VERSION": "2.11.0",
    "HIPBLASLT_VERSION": "100200-2a3887e159",
    "GCN_ARCH_NAME": "gfx1151",
    "HIP_VERSION": "702",
}
CUDA = {"PT_VERSION": "2.14.1", "CUBLASLT_VERSION": "130100", "CUDA_DEVICE": "9.0:NVIDIA Host"}
pytestmark = pytest.mark.usefixtures("blaslt_on_the_host")
both = pytest.mark.parametrize("provider", ["hipblaslt", "cublaslt"])


@pytest.fixture
def tune(libraries):
    def run(*inputs, provider="hipblaslt", options=(), **more):
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in dict(options).items()}
        settings = tunery.MeasureSettings(options=libraries | texts)
        return tunery.tune(*inputs, providers=provider, use_ray=False, measure=settings, **more)

    return run


@pytest.fixture
def environment(libraries):
    return lambda: tunery.release_environment("tunery-releases", settings=tunery.MeasureSettings(options=libraries))


def results_file(validators, *rows, name="results.csv"):
    Path(name).write_text(
        "".join(f"{line}\n" for line in (*(f"Validator,{k},{v}" for k, v in validators.items()), *rows))
    )
    return name


def override_indices():
    (path,) = Path("tunery-releases/current").glob("host*/hipblaslt/hipblaslt_override.txt")
    return [int(line.split(",")[34]) for line in path.read_text().splitlines()[2::2]]


def tunableop_rows(device="*"):
    (path,) = Path("tunery-releases/current").glob(f"{device}/*/tunableop_results7.csv")
    lines = [line for line in path.read_text().splitlines() if not line.startswith("Validator")]
    return dict(line.rsplit(",", 2)[:2] for line in lines)


@both
def test_every_form_of_call_is_launched_rightly_and_a_wrong_solution_is_found(tune, provider):
    fp8 = {"dtype": "fp8", "d_type": "bf16", "bias_type": "bf16"}
    problems = [
        gemm(m=5, n=3, k=40, trans="NT", lda=7, ldb=4, ldc=6, ldd=9, alpha=0.5, beta=-2, batch=2, stride_a=0),
        gemm(**SIZES, dtype="bf16", d_type="fp32", bias_type="bf16", activation="relu", beta=1),
        gemm(**SIZES, **fp8, scale_a="row", scale_b="scalar"),
        gemm(m=8, n=1, k=24, trans="TT", ldb=3, **fp8, scale_b="row"),
        tunery.fused(tunery.matmul(m=3, n=4, k=16, linear=True), "bias"),
    ]
    summary = tune(*problems, conv(), gemm(**SIZES, dtype="fp16"), provider=provider)
    assert summary.statuses["wrong_result"] == len(problems)
    assert query("SELECT DISTINCT time_ms, check_level, method FROM best") == [(5, "thorough", "scripted+rotated")]
    assert query("SELECT count(*) FROM results WHERE message LIKE 'no solver%'") == [(2,)]
    assert not tunery.verify(summary.release)


@both
def test_all_solutions_within_the_workspace_limit_race_and_the_default_is_the_heuristics(tune, provider):
    tune(PLAIN, gemm(**SIZES | {"n": 5}, max_workspace=4 << 20), provider=provider, options={"workspace": "1MiB"})
    extra = 1 if provider == "cublaslt" else 0  # its default, and the same algorithm built from its numbers
    statement = (
        "SELECT count(*), min(time_ms), max(time_ms) FILTER (is_default) FROM results GROUP BY problem_id ORDER BY 1"
    )
    assert query(statement) == [(39 + extra, 6, 10.1), (40 + extra, 5, 10.1)]


def test_timed_launches_go_round_copies_of_the_weights_that_exceed_the_cache(tune):
    tune(PLAIN, options={"launches": str(Path("launches").resolve())})
    addresses = [int(line.split()[1]) for line in Path("launches").read_text().splitlines()]
    checked_at = addresses[0]
    addresses = [address for address in addresses if address != checked_at]
    copies = len(set(addresses))
    assert copies * PLAIN.inputs[1].nbytes >= 2 * CACHE_BYTES
    assert addresses[copies:] == addresses[:-copies]


@pytest.fixture
def swept(monkeypatch):
    monkeypatch.setattr("tunery.measure.sweep.MAX_ENTERING", 8)
    monkeypatch.setattr("tunery.measure.job_runner.BATCH", 16)


def test_of_many_solutions_only_the_best_of_a_sweep_are_checked_even_if_the_fastest_is_wrong(tune, swept):
    tune(PLAIN)
    assert query("SELECT params, status FROM results WHERE status <> 'skipped' ORDER BY place") == [
        ("1009", "ok"),
        ("1007", "ok"),  # which needs no workspace
        ("1001", "ok"),
        ("1013", "wrong_result"),
    ]
    assert query("SELECT skip_reason, rejected_ms, message FROM results WHERE params = '1020'") == [
        ("slow", 12, "in the sweep it took 2.40 times as long as the best")
    ]


def test_a_sweep_lets_few_in_however_many_are_near(tune, swept):
    tune(PLAIN, options={"times": {"plain": {str(number): 5 - number / 100 for number in range(14, 41)}}})
    near = "SELECT arg_min(params, place), count(*) FROM results WHERE status = 'ok' AND params::INT > 1013"
    assert query(near) == [("1040", 8 + 3)]  # besides the 8, one has taken the lead in each batch


def test_a_solution_that_crashes_a_sweep_is_blamed_alone(tune, swept, monkeypatch):
    monkeypatch.setenv("HOST_BLASLT_CRASHES", "20")
    tune(PLAIN)
    assert query("SELECT params FROM results WHERE status = 'crash'") == [("1020",)]
    assert override_indices() == [1009]


@pytest.mark.parametrize("sweeps", [False, True])
def test_problems_with_one_key_get_the_best_solution_for_all_and_it_is_checked_on_each(tune, sweeps, request):
    """Each has five favourites of its own, so 30 is in neither's shortlist."""
    if sweeps:
        request.getfixturevalue("swept")
    plain = {str(number): 2 + number / 100 for number in range(20, 25)} | {"30": 3}
    relu = {str(number): 2 + number / 100 for number in range(25, 30)} | {"30": 3}
    options = {"times": {"plain": plain, "relu": relu}}
    assert tune(PLAIN, RELU, options=options).measured == 4
    assert override_indices() == [1030]
    assert query("SELECT DISTINCT check_level FROM latest WHERE params = '1030'") == [("thorough",)]
    assert manifest()["folders"][0]["gain"]["tuned_ms"] == 6
    assert tune(PLAIN, RELU, options=options).measured == 0

    often_plain = Workload("often", [(PLAIN, 1000)])
    tune(often_plain, options=options, publish=tunery.PublishOptions(force=True))
    assert override_indices() == [1020]


def test_a_solution_that_one_sharer_lacks_is_not_published(tune):
    tune(results_file(ROCM, f"{PLAIN_KEY},Default,1"), BIAS, RELU, options={"workspace": "0"})
    assert tunableop_rows() == {PLAIN_KEY: "Gemm_Hipblaslt_1007", BIAS_KEY: "Default"}
    assert override_indices() == [1001]


def test_a_key_gets_nothing_while_one_of_its_problems_is_not_raced(tune):
    tune(Workload("elsewhere", [(RELU, 1)]), provider="cublaslt")
    assert tune(PLAIN).measured == 2, "the store's other problem with that key is raced too"
    assert override_indices() == [1009]

    tune(Workload("later", [(BIAS, 1)]), provider="cublaslt", publish=tunery.PublishOptions(force=True))
    assert override_indices() == []


def test_a_new_build_tries_the_old_winner_first_by_its_name(tune, monkeypatch, environment):
    times = {"plain": {"33": 2}}
    tune(PLAIN, options={"times": times})
    monkeypatch.setenv("HOST_BLASLT_BUILD", "1")
    assert any("will ignore the override file" in warning for warning in environment().warnings)

    launches = Path("launches").resolve()
    settings = {"times": times, "launches": str(launches)}
    tune(PLAIN, options=settings, budget_s=600)  # under a budget, each is timed as soon as it is launched
    assert list(dict.fromkeys(line.split()[0] for line in launches.read_text().splitlines()))[:2] == ["1", "33"]
    assert override_indices() == [2033]
    assert query("SELECT DISTINCT solver FROM results WHERE place = 1") == [("Cijk_Host_Solution_33",)]


@pytest.mark.parametrize(
    "provider, validators, row",
    [
        ("hipblaslt", ROCM, {PLAIN_KEY: "Gemm_Hipblaslt_1009"}),
        (
            "hipblaslt",
            ROCM | {"PT_VERSION": "2.4.0", "HIPBLASLT_VERSION": "1.2.0-2a3887e159"},
            {"GemmTunableOp_float_TN,tn_8_4_24": "Gemm_Hipblaslt_TN_1009"},
        ),
        (
            "cublaslt",
            CUDA,
            {PLAIN_KEY: "Gemm_Cublaslt_id_66_tile_9_stages_0_splitk_1_red_0_swizzle_0_custom_0_inner_0_cluster_0"},
        ),
    ],
)
def test_tunableops_file_is_for_the_applications_pytorch(tune, environment, provider, validators, row):
    release = tune(results_file(validators, f"{PLAIN_KEY},Default,1"), provider=provider).release
    assert tunableop_rows() == row
    variables = environment().variables
    first = Path(variables["PYTORCH_TUNABLEOP_FILENAME"] % 0)
    assert first.read_text().startswith(Path(results_file(validators)).read_text())
    assert (variables["PYTORCH_TUNABLEOP_ENABLED"], variables["PYTORCH_TUNABLEOP_TUNING"]) == ("1", "0")
    assert variables.get("CUBLASLT_WORKSPACE_SIZE") == ("2048" if provider == "cublaslt" else None)
    assert not tunery.verify(release)


def test_a_pytorch_that_can_load_only_default_is_told_so(tune, environment):
    tune(results_file({"PT_VERSION": "2.11.0"}, f"{PLAIN_KEY},Default,1"), provider="cublaslt")
    assert tunableop_rows() == {PLAIN_KEY: "Default"}
    found = environment()
    assert found.variables == {}
    assert any("PyTorch 2.11.0 on CUDA can load no solution but Default" in one for one in found.warnings)
    assert "can load no solution but Default" in "".join(cli_here("publish")[1:])


def test_without_fitting_validators_there_is_no_file_and_the_reason_is_given(tune):
    tune(PLAIN)
    assert "no TunableOp file, since the application's PyTorch is not known" in "".join(cli_here("publish")[1:])

    other = results_file(ROCM | {"HIPBLASLT_VERSION": "100200-other"})
    said = "".join(cli_here("publish", "--consumer-option", f"tunableop_validators={other}")[1:])
    assert "PyTorch 2.11.0 has hipBLASLt 100200-other and not hipBLASLt 100200-2a3887e159" in said

    options = {"tunableop_validators": results_file(ROCM), "tunableop_devices": "16"}
    assert len(list(tunery.publish(consumer_options=options).glob("*/*/*.csv"))) == 16


def test_env_warns_of_another_pytorch(tune, environment, monkeypatch):
    tune(results_file(CUDA, f"{PLAIN_KEY},Default,1"), provider="cublaslt")
    for version, expected in (("2.14.1+cu130", []), ("2.15.0", ["it is for PyTorch 2.14.1 and not 2.15.0"])):
        metadata = Path(version, "torch-0.dist-info/METADATA")
        metadata.parent.mkdir(parents=True)
        metadata.write_text(f"Name: torch\nVersion: {version}\n")
        monkeypatch.syspath_prepend(Path(version).resolve())
        assert [warning.partition(": ")[2] for warning in environment().warnings] == expected


def test_measured_rows_lie_over_imported_ones_of_the_same_build(tune):
    other_key = "GemmTunableOp_Half_NN,nn_8_8_8_ld_8_8_8"
    tunery.import_files(results_file(ROCM, f"{PLAIN_KEY},Gemm_Rocblas_4,1", f"{other_key},Gemm_Rocblas_5,1"))
    release = tune(PLAIN).release
    assert tunableop_rows("host*") == {other_key: "Gemm_Rocblas_5", PLAIN_KEY: "Gemm_Hipblaslt_1009"}
    assert not tunery.verify(release)


def test_sql_show_the_report_and_the_gate_cover_them(tune, monkeypatch):
    first = tune(PLAIN).release
    assert set(query("SELECT notation, key FROM keys")) == {
        ("hipblaslt-key", "T,N,1,8,4,24,f32_r,f32_r,f32_r,f32_r"),
        ("tunableop", PLAIN_KEY),
    }
    assert "Cijk_Host_Solution_9" in cli_here("show", PLAIN_KEY).stdout
    cli_here("report")

    monkeypatch.setenv("HOST_BLASLT_BUILD", "1")
    slower = tune(PLAIN, options={"times": {"plain": {"7": 6}}})
    assert slower.release is None
    assert "slower" in slower.refusal
    tunery.publish(force=True)
    assert "2007" in cli_here("diff", first, "tunery-releases", expect=1).stdout


def test_they_run_unasked_only_where_there_is_a_matrix_product():
    assert "hipblaslt" not in Wanted.of((), [conv()]).gpu[0]
    assert {"hipblaslt", "cublaslt"} <= set(Wanted.of((), [conv(), PLAIN]).gpu[0])


def test_miopen_stays_out_of_a_run_of_matrix_products():
    assert "miopen" not in Wanted.of((), [PLAIN]).gpu[0]
    for problem in (conv(), tunery.parse_problem("bnorm -n 2 -c 8 -H 4 -W 4 -m 1 --forw 2 -b 0")):
        assert "miopen" in Wanted.of((), [PLAIN, problem]).gpu[0]


def test_a_problem_of_another_kind_is_left_to_another_provider_or_else_gets_a_row(tune):
    summary = tune(conv(), PLAIN, provider=["cublaslt", "cpu"])
    counts = {work.profile.provider: (len(work.jobs), work.already_done, work.left_to_others) for work in summary.work}
    assert counts == {"cublaslt": (1, 0, 1), "cpu": (2, 0, 0)}
    of_convolution = "SELECT status FROM results WHERE provider = 'cublaslt' AND find_key NOT NULL"
    assert query(of_convolution) == []
    tune(conv(), PLAIN, provider="cublaslt")
    assert query(of_convolution) == [("skipped",)]


def test_a_predicted_solution_gets_a_row_only_once_a_worker_has_confirmed_it(tune, libraries):
    tune(*(gemm(**SIZES | {"m": m}) for m in (4, 12, 16)), options={"times": {"plain": {"5": 2.0}}})
    measured = override_indices()
    tunery.learn()
    settings = tunery.MeasureSettings(options=libraries)
    tunery.cover(PLAIN, confirm=False, measure=settings)
    assert override_indices() == measured
    release = tunery.cover(PLAIN, measure=settings).release
    assert override_indices() == [*measured, 1005]
    assert tunery.verify(release) == []
    tunery.publish()
    assert override_indices() == measured


def test_the_list_of_solvers_says_why_it_has_none_of_hipblaslts(libraries, caplog):
    assert tunery.solvers("hipblaslt", settings=tunery.MeasureSettings(options=libraries)) == {"hipblaslt": []}
    assert "hipblaslt names its solvers only for a given problem" in caplog.text
