"""Reading, importing and writing back the logs and files of hipBLASLt, rocBLAS, cuBLASLt and TunableOp."""

import gzip
from pathlib import Path

import pytest
from hypothesis import given

import tunery
from commands import cli_here
from helpers import conv, query
from test_gemm import calls
from tunery import gemm
from tunery.formats.gemm.amd_lines import bench_command
from tunery.formats.gemm.logs import logged_call
from tunery.formats.gemm.override import library_indices
from tunery.formats.gemm.tunableop_keys import Key, keyed_call, tunableop_key
from tunery.problems.gemm.call import UNSTATED

LINEAR = gemm(m=64, n=16, k=32, trans="TN", dtype="bf16")
BENCH = "hipblaslt-bench -m 64 -n 16 -k 32 --transA T -r bf16_r"
VALIDATORS = (
    "Validator,PT_VERSION,2.11.0\nValidator,HIPBLASLT_VERSION,100200-abc\nValidator,GCN_ARCH_NAME,gfx942:xnack-\n"
)
ROW = "GemmTunableOp_BFloat16_TN,tn_64_16_32_ld_32_32_64"
HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index\n"
OVERRIDE = f"Git Version: abc\n{HEADER}T,N,1,64,16,32,bf16_r,bf16_r,bf16_r,f32_r,77\n"


def traced(function="cublasLtMatmul", a="R_16BF", layout="", compute="", beta=0):
    return (
        f"[2026-01-02 03:04:05][cublasLt][7][Trace][{function}] A=0X7F01 Adesc=[type={a} rows=32 cols=64 ld=32{layout}]"
        f" B=0X7F02 Bdesc=[type={a} rows=32 cols=16 ld=32{layout}] C=0X7F03 Cdesc=[type=R_16BF rows=64 cols=16 ld=64"
        f"{layout}] D=0X7F03 Ddesc=[type=R_16BF rows=64 cols=16 ld=64{layout}] computeDesc=[computeType=COMPUTE_32F"
        f" scaleType=R_32F transa=OP_T{compute}] algo=[algoId=66 tile=MATMUL_TILE_64x16] workSpace=0X7F04"
        f" workSpaceSizeInBytes=1024 beta={beta} outOfPlace=0 stream=0X0"
    )


def linear(**more):
    return gemm(**{"m": 64, "n": 16, "k": 32, "trans": "TN", "dtype": "bf16"} | more)


def read(text, strict=True):
    Path("input").write_bytes(text if isinstance(text, bytes) else text.encode())
    return {entry.problem: entry.executions for entry in tunery.read_problems("input", strict=strict)}


FP8 = {"dtype": "fp8", "d_type": "bf16"}
STRIDES = dict.fromkeys(("stride_a", "stride_b", "stride_c", "stride_d"), 4096)
LINES = {
    BENCH: LINEAR,
    f"$ ./clients/{BENCH} --iters=50 --a_new_flag | tee log": LINEAR,
    BENCH.replace(" -k", " \\\n  -k"): LINEAR,
    "hipblaslt-bench -m 8": gemm(m=8, n=128, k=128, dtype="fp16"),
    f"{BENCH} --alpha -0.5 --beta 2 --ldb 40": linear(alpha=-0.5, beta=2, ldb=40),
    f"{BENCH} --bias_vector --activation_type gelu": linear(bias_type="bf16", activation="gelu"),
    f"{BENCH} --bias_type f32_r": LINEAR,
    f"{BENCH} --batch_count 2 --stride_a 0": linear(batch=2),
    f"{BENCH} --batch_count 2 --stride_a 0 --any_stride": linear(batch=2, stride_a=0),
    f"{BENCH} --a_type f8_r --b_type f8_r --scaleA --scaleB 2": linear(**FP8, scale_a="scalar", scale_b="row"),
    f"{BENCH} --a_type f8_fnuz_r --b_type bf8_fnuz_r": linear(a_type="fp8_e4m3_fnuz", b_type="fp8_e5m2_fnuz"),
    f"{BENCH} -r f32_r --compute_type xf32_r": linear(dtype="fp32", compute_type="tf32"),
    "./rocblas-bench -f gemm -r d --transposeA C --transposeB N -m 64 -n 16 -k 32": linear(dtype="fp64"),
    "rocblas-bench -f gemm_strided_batched_ex -r h -m 4 -n 5 -k 6 --stride_a 0 --batch_count 3 --compute_type s": gemm(
        m=4, n=5, k=6, batch=3, stride_a=0, dtype="fp16"
    ),
    "- { rocblas_function: \"rocblas_sgemm\", transA: 'T', transB: 'N', M: 64, N: 16, K: 32, call_count: 1 }": linear(
        dtype="fp32"
    ),
    traced("cublasLtTSTMatmul", compute=" smCountTarget=132"): LINEAR,
    traced(compute=" epilogue=EPILOGUE_RELU_BIAS biasPointer=0x7f05"): linear(
        bias_type="bf16", activation="relu", max_workspace=1024
    ),
    traced(compute=" epilogue=EPILOGUE_BIAS biasPointer=0x7f05 biasDataType=0"): linear(
        bias_type="fp32", max_workspace=1024
    ),
    traced(beta="?"): linear(beta=1, max_workspace=1024),
    traced(layout=" batchCount=3 stridedBatchOffset=4096", beta=1): linear(
        batch=3, beta=1, max_workspace=1024, **STRIDES
    ),
    traced(a="R_8F_E4M3", compute=" aScalePointer=0x1 aScaleMode=OUTER_VEC_32F fastAccumulationFlag=1"): linear(
        **FP8, scale_a="row", fast_sums=True, max_workspace=1024
    ),
}


@pytest.mark.parametrize("line", LINES)
def test_a_logged_or_typed_line_is_one_call(line):
    assert read(f"Loading the model\n{line}\nDone\n") == {LINES[line]: 1}


@pytest.mark.parametrize(
    "line, problem",
    [
        (ROW, LINEAR),
        ("GemmTunableOp_BFloat16_TN,tn_64_16_32,Gemm_Hipblaslt_TN_5,0.1", LINEAR),
        (f"{ROW},BLAS_PARAMS: - {{ function: matmul, M: 64, N: 16 }}", LINEAR),
        (
            "GemmAndBiasTunableOp_tf32_TN,tn_64_16_32_ld_32_32_64",
            linear(dtype="fp32", compute_type="tf32", bias_type="fp32"),
        ),
        ("GemmStridedBatchedTunableOp_Half_TN,tn_64_16_32_B_2_ld_40_32_64", linear(dtype="fp16", batch=2, lda=40)),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,tn_64_16_32_ld_32_32_64_rw_1_bias_Float",
            linear(**FP8, b_type="bf8", scale_a="row", scale_b="row", bias_type="fp32"),
        ),
    ],
)
def test_a_row_of_tunableop_is_a_problem(line, problem):
    assert read(f"{line}\n") == {problem: 0}
    assert tunery.parse_problem(line) == problem


@given(calls())
def test_a_call_comes_back_from_its_bench_command_and_its_key_from_tunableops_row(call):
    assert logged_call(bench_command(call)).call == call._replace(max_workspace=UNSTATED)
    if key := tunableop_key(call):
        assert tunableop_key(keyed_call(key)) == key


def test_calls_are_counted_however_the_log_was_joined():
    profile = "- { function: matmul, M: 64, N: 16, K: 32, transA: T, precision: bf16_r, call_count: 100 }"
    miopen = "MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1"
    lines = [f"     40 {BENCH}", f"3: {BENCH} [rank1]: {BENCH}", f"50%|##\r{BENCH}", f"# {BENCH}", profile, miopen]
    assert read("\n".join(lines)) == {LINEAR: 143, conv(): 1}


@pytest.mark.parametrize(
    "text", [f"{VALIDATORS}{ROW},Default,0.5\n", f"{ROW}\n", OVERRIDE, f"{BENCH}\n", traced("cublasLtTSTMatmul")]
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "My GEMMs\n\n" + text.replace("\n", ",,\n,,,\n" if "," in text else "\n\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", ", "),
    ],
)
def test_a_file_reads_the_same_as_people_save_it(text, saved):
    assert list(read(saved(text))) == [LINEAR]


@pytest.mark.parametrize(
    "text, message",
    [
        (f"{BENCH}\n{BENCH} -m $M", "input:2: m must be a whole number, got '$M'"),
        (f"{BENCH}\n{BENCH} --lda 8", "input:2: lda is 8, which is less than the matrix's 32 rows"),
        (f"{BENCH}\n{BENCH} --a_type bfloat16", "input:2: a_type must be a type such as f16_r"),
        (f"{BENCH}\nhipblaslt-bench --api_method c -m 64 -n 1", "input:2: the command is cut off"),
        (f"{BENCH}\n- {{ function: matmul, M: 64, N: 1", "input:2: the line is cut off"),
        (f"{BENCH}\n{traced()[:200]}", "input:2: the line is cut off or damaged"),
        (f"{ROW}\n{ROW[:-7]}", "input:2: expected sizes such as tn_4096_16_1024_ld_1024_1024_4096"),
        (f"{ROW}\n{ROW.replace(',', ',**')}", "input:2: expected sizes such as tn_4096_16_1024_ld_1024_1024_4096"),
        (f"{OVERRIDE}{HEADER}T,N,1,64", "input:5: it has 4 columns, and its header has 11"),
        (f"{OVERRIDE}T,N,1,8,8,8,f16_r,f16_r,f16_r,f32_r,best", "input:4: its solution_index must be a whole number"),
    ],
)
def test_a_damaged_line_is_named_and_costs_no_other(text, message, caplog):
    assert list(read(text, strict=False)) == [LINEAR]
    assert message in caplog.text
    with pytest.raises(tunery.InputError, match="strict"):
        read(text)


def test_what_is_not_tuned_is_counted_by_its_kind():
    lines = [
        f"{BENCH} --scaleA 3",
        f"{BENCH} --gradient",
        "rocblas-bench -f trsm -m 4",
        traced(compute=" epilogue=EPILOGUE_DGELU"),
    ]
    Path("log").write_text("\n".join([BENCH, *lines]))
    kinds = "a GEMM with block scales (1), a GEMM with gradient (1), rocBLAS's trsm (1), a GEMM with EPILOGUE_DGELU (1)"
    assert kinds in cli_here("problems", "log", "--strict").stderr


@pytest.mark.parametrize(
    "text", [VALIDATORS + VALIDATORS.replace("abc", "def"), OVERRIDE + OVERRIDE.replace("abc", "def")]
)
def test_the_files_of_two_builds_cannot_be_joined(text):
    with pytest.raises(tunery.InputError, match="several builds"):
        read(text)


def test_the_model_of_hipblaslt_is_as_strict_as_the_library():
    key = "T,N,1,64,16,32,bf16_r,bf16_r,bf16_r,f32_r"
    other = "T,N,1,8,8,8,f16_r,f16_r,f16_r,f32_r"
    assert library_indices(f"{OVERRIDE}{HEADER}{key},78\n{other},5\n{HEADER}{other},0\n", "abc") == {key: 77}
    with pytest.raises(tunery.InputError, match="ignores"):
        library_indices(OVERRIDE.replace("\n", "\r\n"), "abc")


def test_hipblaslts_three_logs_of_one_run_agree(shared):
    names = "null-bench.log", "null-profile.yaml", "null-extended-profile.yaml"
    logs = [read((shared / "gemm/hipblaslt" / name).read_bytes()) for name in names]
    assert logs[0] == logs[1] == logs[2]
    assert logs[0][gemm(m=4096, n=16, k=4096, trans="TN", dtype="fp16", bias_type="fp16")] == 2
    assert sorted(logs[0].values()) == [1, 1, 2, 3]


@pytest.mark.parametrize(
    "name, device, rows",
    [
        ("hipblaslt/null-override-from-bench.txt", None, 1),
        ("hipblaslt/null-override-minimal.txt", "gfx90a", 1),
        ("hipblaslt/override-gfx950-v26.3.txt", None, 12),
        ("hipblaslt/override-gfx950-v26.5.txt", None, 20),
        ("tunableop/torch2.4-gfx942.csv", None, 347),
        ("tunableop/torch2.9-gfx1151-excerpt.csv", None, 58),
        ("tunableop/torch2.11-gfx1151-excerpt.csv", None, 30),
    ],
)
def test_a_real_file_is_read_whole_and_comes_back_equal(shared, name, device, rows):
    original = shared / "gemm" / name
    assert len(tunery.read_problems(original, strict=True)) == rows
    assert tunery.import_files(original, device=device, strict=True).results == rows
    release = tunery.publish()
    written = list(release.glob("*/hipblaslt/*"))
    assert len(written) == (8 if name.endswith(".csv") else 1)
    assert {path.read_bytes() for path in written} == {original.read_bytes()}
    assert not tunery.verify(release)


def imported(name, text, **options):
    Path(name).write_text(text)
    return tunery.import_files(name, **options)


def published_rows(**options):
    (path,) = tunery.publish(**options).glob("*/*/tunableop_results0.csv")
    return [line for line in path.read_text().splitlines() if not line.startswith("Validator")]


def test_later_imports_lie_over_earlier_ones_of_their_build_and_unknown_rows_are_carried():
    unknown = "GemmTunableOp_c10::complex<float>_NN,nn_8_8_8_ld_8_8_8,Gemm_Rocblas_3,0.2"
    imported("a.csv", f"{VALIDATORS}{unknown}\n{ROW},Gemm_Rocblas_-5,0.5\n")
    imported("b.csv", f"{VALIDATORS}{ROW},Gemm_Hipblaslt_7,0.25\n")
    assert published_rows() == [unknown, f"{ROW},Gemm_Hipblaslt_7,0.25"]
    assert query("SELECT device, provider, solver, params, time_ms FROM best") == [
        ("gfx942", "hipblaslt", "Hipblaslt", "7", 0.25)
    ]

    imported("c.csv", f"{VALIDATORS.replace('abc', 'def')}{ROW},Gemm_Hipblaslt_9,0.25\n")
    with pytest.raises(tunery.Refused, match="1 TunableOp rows are lost"):
        tunery.publish()
    assert "without a.csv, b.csv of other builds" in "".join(cli_here("publish", "--force")[1:])

    tunery.withdraw(query("SELECT run_id FROM runs ORDER BY started_at")[-1][0])
    assert published_rows() == [unknown, f"{ROW},Gemm_Hipblaslt_7,0.25"]


def test_a_damaged_copy_of_an_import_is_refused_until_the_file_is_imported_again():
    imported("a.txt", OVERRIDE, device="gfx942")
    (copy,) = Path("tunery-store/files").iterdir()
    copy.write_text("")
    with pytest.raises(tunery.Refused, match="Import that file again"):
        tunery.publish()
    tunery.import_files("a.txt", device="gfx942")
    assert (tunery.publish() / "gfx942/hipblaslt/hipblaslt_override.txt").read_text() == OVERRIDE


@pytest.mark.parametrize(
    "text, message",
    [(OVERRIDE, "give --device"), (OVERRIDE.partition("\n")[2], "no `Git Version:`"), (ROW, "holds no results")],
)
def test_an_import_must_say_what_it_is_for(text, message):
    with pytest.raises(tunery.InputError, match=message):
        imported("a.txt", text)


def test_two_files_can_be_compared():
    Path("a.csv").write_text(f"{VALIDATORS}{ROW},Default,0.5\n")
    Path("b.csv").write_text(f"{VALIDATORS}{ROW},Gemm_Hipblaslt_7,0.25\n")
    assert "Hipblaslt" in cli_here("diff", "a.csv", "b.csv").stdout


def test_the_language_model_has_the_same_layers_in_bf16_and_fp8():
    plain, quantised = (tunery.read_problems(f"qwen3-8b:dtype={dtype}").problems for dtype in ("bf16", "fp8"))
    assert len(plain) == len(quantised) == 23
    assert gemm(m=6144, n=16, k=4096, trans="TN", **FP8, scale_a="row", scale_b="row") in quantised
    assert {problem.outputs[0].dims[-1] for problem in {*plain} & {*quantised}} == {151936}
    with pytest.raises(tunery.InputError, match="linear layers alone"):
        tunery.read_problems("transformer:dtype=fp8")


@pytest.mark.parametrize(
    "params, lds",
    [("tn_64_1_1_ld_1_1_1", (1, 1, 64)), ("nt_64_8_1_ld_1_1_64", (64, 8, 64)), ("tn_1_1_32_ld_1_1_1", (32, 32, 1))],
)
def test_a_matrix_of_one_column_may_have_a_leading_dimension_below_its_rows(params, lds):
    call = keyed_call(Key(f"GemmTunableOp_float_{params[:2].upper()}", params))
    assert (call.lda, call.ldb, call.ldd) == lds
