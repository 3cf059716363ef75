"""Which reader a file is given to. A file that none knows is named as such."""

import json
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv

FOREIGN_FILES = {
    "vllm.json": json.dumps({"1": {"BLOCK_SIZE_M": 16, "num_warps": 4}}).encode(),
    "config.json": json.dumps({"model_type": "llama", "nodes": 4}).encode(),
    "records.json": json.dumps([{"name": "a", "time": 1.5}]).encode(),
    "results.csv": b"layer,m,n,k,time\nqkv,8,8,8,0.1\n",
    "weights.bin": bytes(range(256)) * 4,
    "notes.txt": b"Try a larger batch.\nAsk about the convolution.\n",
    "table.html": b"<html><body>conv</body></html>",
}


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_a_file_of_no_known_kind_is_named_as_such(name):
    Path(name).write_bytes(FOREIGN_FILES[name])
    with pytest.raises(tunery.InputError, match=f"{name}, as it is of no kind that Tunery recognises. Expected a"):
        tunery.read_problems(name)


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_it_is_not_imported_either(name):
    Path(name).write_bytes(FOREIGN_FILES[name])
    with pytest.raises(tunery.InputError, match=name):
        tunery.import_files(name, device="gfx90a68")


def test_it_spoils_no_other_input(caplog):
    Path("notes.txt").write_bytes(FOREIGN_FILES["notes.txt"])
    assert tunery.read_problems(conv(), "notes.txt").problems == [conv()]
    assert "notes.txt: no problem found, as it is of no kind that Tunery recognises" in caplog.text


def test_tunerys_own_form_is_an_input():
    Path("problems.jsonl").write_text(cli_here("problems", "transformer", "--format", "tunery").stdout)
    assert tunery.read_problems("problems.jsonl", strict=True).problems == tunery.read_problems("transformer").problems
