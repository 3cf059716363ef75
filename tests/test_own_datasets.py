"""Users' data sets."""

from pathlib import Path

import pytest

import tunery
from doc_pages import blocks_of
from helpers import ROOT, conv
from tunery.inputs.datasets import dataset_names

TEXT = """# A model.
defaults = { batch = 2, mode = "inference" }
convolutions = [
    { c = 4, k = 4, image = [8, 8], filter = 3, pad = 1, calls = 5 },
]
linears = [
    { tokens = 16, inputs = 32, outputs = 64 },
]
"""
EXPECTED = {conv(): 5, tunery.matmul(m=32, n=64, k=32, linear=True): 1}


def calls(text, options="", name="model.toml"):
    Path(name).write_bytes(text.encode())
    return {entry.problem: entry.calls for entry in tunery.read_problems(name + options, strict=True)}


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), TEXT.upper(), "\n\n" + TEXT])
@pytest.mark.parametrize("name", ["model.toml", "model.txt"])
def test_it_reads_however_it_is_saved(text, name):
    assert calls(text, name=name) == EXPECTED


def test_the_example_of_the_docs_is_valid():
    (text,) = (text for language, text in blocks_of("docs/models.md") if language == "toml")
    assert list(calls(text).values()) == [1, 4, 12]


def test_it_takes_options():
    assert set(calls(TEXT, ":batch=1+3,image=16,tokens=4")) == {
        *(conv(n=n, image=(16, 16)) for n in (1, 3)),
        *(tunery.matmul(m=4 * n, n=64, k=32, linear=True) for n in (1, 3)),
    }


@pytest.mark.parametrize("name", dataset_names())
def test_ours_read_as_a_users_would(name):
    shipped = {entry.problem: entry.calls for entry in tunery.read_problems(name)}
    assert calls((ROOT / "datasets" / f"{name}.toml").read_text()) == shipped


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("k = 4, ", "", r"model.toml:4: in convolutions, it lacks k"),
        ("filter", "fliter", r"model.toml:4: .*fliter"),
        ("[8, 8]", "8", r"model.toml:4: .*image"),
        ("filter = 3", "filter = 30", r"model.toml:4: .*larger than the padded image"),
        ("filter = 3", 'filter = "3x3"', r"model.toml:4: .*filter"),
        ("calls = 5", "calls = 0", r"model.toml:4: .*calls must be 1"),
        ("inputs = 32", "inputs = 3.5", r"model.toml:7: .*inputs"),
        ("outputs = 64", 'outputs = 64, then = ["frob"]', r"model.toml:7: .*frob"),
        ("linears", "linear", r"model.toml:6: .*linear"),
        ('"inference"', '"infer"', r"model.toml:2: .*mode"),
        ("outputs = 64 }", "outputs = }", r"model.toml:7: invalid TOML"),
        ("# A model.", 'parts = ["/etc/other"]', r"model.toml:1: .*parts"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(tunery.InputError, match=message):
        calls(TEXT.replace(old, new))


def test_all_faults_are_named_at_once_in_tables_with_headers_too():
    text = "[[norms]]\ntokens = 1\n\n[[norms]]\ntokens = 1\nfeatures = 8\n\n[[norms]]\nfeatures = 8\n"
    with pytest.raises(tunery.InputError) as raised:
        calls(text)
    assert str(raised.value).splitlines() == [
        "model.toml:1: in norms, it lacks features",
        "model.toml:8: in norms, it lacks tokens",
    ]
