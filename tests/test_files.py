"""Which of a folder's files count as data."""

from pathlib import Path

import pytest

from tunery.support.files import files_in


def is_listed(name, text):
    path = Path("folder", name)
    path.parent.mkdir(parents=True)
    path.write_text(text)
    return files_in("folder") == [path]


@pytest.mark.parametrize("name", ["a.txt.lock", "a.txt.time", "a.kdb-shm", "a.db-shm", ".hidden", ".hidden/a.txt"])
def test_hidden_files_and_bookkeeping_are_left_out(name):
    assert not is_listed(name, "text")


@pytest.mark.parametrize("name", ["a.kdb-wal", "a.db-wal"])
def test_an_empty_write_ahead_log_is_left_out(name):
    assert not is_listed(name, "")


@pytest.mark.parametrize("name", ["a.kdb", "a.kdb-wal", "deeper/a.log", "run-shm", "imdb-shm"])
def test_all_else_is_listed(name):
    assert is_listed(name, "text")
