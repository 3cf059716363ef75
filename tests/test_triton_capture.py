"""Capturing Triton's kernels, and saying why an entry of a release is not found."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from triton_runs import APPLICATION, capture, copy_of_application, private_triton_cache, run_under, tune  # noqa: F401
from tunery.formats.triton.calls import Identity

pytestmark = pytest.mark.triton


def test_calls_are_told_apart_by_strides_and_alignment_but_not_by_seeds(capfd):
    usual, strided = capture("sm_90", "twice").entries
    assert (usual.calls, strided.calls) == (3, 1)
    assert [(tensor.dims, tensor.strides, tensor.alignment) for tensor in strided.problem.inputs] == [
        ((1000,), (2,), 4),
        ((1000,), (1,), 16),
    ]
    attributes = usual.problem.nodes[0].attributes
    assert attributes["key"] == "(1000, 'torch.float32', 'torch.float32')"
    assert attributes["listed"].startswith("BLOCK: 128, ")  # the first has been pruned
    assert capfd.readouterr().out.startswith("twice runs BLOCK: 128, ")  # and nothing is benchmarked


def test_the_interpreter_gives_the_same_problems_but_no_entries(monkeypatch):
    compiled = capture("gfx942", "update")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    interpreted = capture("interpreter", "update")
    assert interpreted.workload.problems == compiled.workload.problems
    release = tune(interpreted, "sm_90").release
    assert "no capture of it ran on a GPU with this Triton" in (release / "manifest.json").read_text()


def test_one_key_keeps_a_limited_number_of_calls_and_counts_them_all():
    entries = capture("sm_90", "many_sizes").entries
    assert (len(entries), sum(entry.calls for entry in entries)) == (17, 31)
    assert max(entry.problem.inputs[0].size for entry in entries) == 1000


def test_a_list_that_is_pruned_to_one_config_gets_an_entry_only_if_triton_would_read_it(monkeypatch):
    monkeypatch.setenv("SIZE", "8192")
    call = Identity.of(capture("sm_90", "twice").workload.problems[0])
    printed = subprocess.check_output([sys.executable, APPLICATION / "main.py", "sm_90", "twice"], text=True)
    assert call.uncached == ("" if "benchmarked" in printed else "it has one config")


def test_indices_over_the_limit_leave_the_call_out(caplog):
    assert not capture("sm_90", "huge_index").workload
    assert "gather_kernel has over 64 MiB of indices and masks, with lookup.0" in caplog.text


def test_another_version_of_triton_runs_as_ever_and_is_named(caplog, capfd):
    code = f"""
import runpy, sys, triton
sys.path.insert(0, {str(APPLICATION)!r})
sys.argv[1:] = ["sm_90", "gather"]
triton.__version__ = "3.2.0"
runpy.run_path({str(APPLICATION / "main.py")!r}, run_name="__main__")"""
    assert not tunery.capture([sys.executable, "-c", code]).workload
    assert "Triton 3.2.0 is not supported" in caplog.text
    assert "benchmarked" in capfd.readouterr().out


def test_an_application_needs_neither_tunery_nor_cloudpickle():
    code = f"""
import runpy, sys, torch
class Hiding:
    def find_spec(self, name, path=None, target=None):
        assert name.partition(".")[0] != "tunery"
sys.meta_path.insert(0, Hiding())
sys.path.insert(0, {str(APPLICATION)!r})
sys.argv[1:] = []
application = runpy.run_path({str(APPLICATION / "main.py")!r})
application["stand_in_gpu"].install("sm_90")
sys.modules.pop("cloudpickle", None)
sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
application["gather"]()
assert "-packages" not in sys.modules["cloudpickle"].__file__"""
    captured = tunery.capture([sys.executable, "-c", code])
    assert (captured.status, len(captured.workload)) == (0, 1)


def test_each_kind_of_miss_is_explained(monkeypatch):
    script = copy_of_application()
    release = tune(capture("sm_90", "twice", script=script), "sm_90").release
    original = script.read_text()

    def missed(where="sm_90", call="twice", text=original, **variables):
        script.write_text(text)
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            entry = capture(where, call, script=script, release=release, out="again.jsonl").entries[0]
        assert (entry.lookup == "miss") == bool(entry.why_missed)
        return entry.why_missed

    def live():
        return tunery.verify(release, live=True)

    assert (missed(), live()) == (None, [])
    assert missed(call="gather") == "the release has no kernel of this name"
    assert missed(SIZE="999") == "the tuning key (999, 'torch.float32', 'torch.float32') was not tuned"
    assert missed("gfx942") == "it is for another GPU architecture, or another ptxas"
    assert "DISABLE_LLVM_OPT" in missed(DISABLE_LLVM_OPT="1")
    assert missed(text=original.replace("16, 128, 256, 512", "16, 128, 512")) == "its list of configs has changed"
    assert "has been edited" in missed(text=original.replace("x + offsets * stride", "stride * offsets + x"))
    assert "has moved to another line" in missed(text="\n" + original)
    (fault,) = live()
    assert fault.startswith("Triton would not find the entry of twice_kernel (1000, ")
    assert f"the function at {script}:" in fault
    assert "benchmarked" in run_under(release, "sm_90", "twice", script=script)

    summary = tune(capture("sm_90", "twice", script=script), "sm_90")
    assert summary.measured == 0
    assert "benchmarked" not in run_under(summary.release, "sm_90", "twice", script=script)
    assert tunery.verify(summary.release, live=True) == []
    monkeypatch.setenv("DISABLE_LLVM_OPT", "1")
    assert "the compiler's variables []" in cli_here("verify", "--live", summary.release, expect=1).stdout


def test_a_capture_leaves_no_made_up_timings_in_the_users_cache(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", "1")
    capture("sm_90", "product")
    assert not list(Path(os.environ["TRITON_CACHE_DIR"]).rglob("product_kernel.autotune.json"))
    command = [sys.executable, APPLICATION / "main.py", "sm_90", "product"]
    monkeypatch.setenv("TRITON_CACHE_DIR", str(Path("own").resolve()))
    subprocess.run(command, check=True)
    assert list(Path("own").rglob("product_kernel.autotune.json"))
