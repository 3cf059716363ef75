"""The records of one find-db or perf-db, as the store takes them."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tunery.consumers import ParameterRecord, Ranking
from tunery.errors import InputError
from tunery.formats.miopen.keys import conv_perf_key, parse_find_key, parse_perf_key
from tunery.formats.miopen.records import read_find_db, read_perf_db, repeated_keys
from tunery.formats.miopen.sqlite import is_sqlite, read_sqlite_perf_db
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import COMPRESSED_SUFFIXES, Source


@contextmanager
def _for_reading_twice(file: Source) -> Iterator[Source]:
    """Gives a decompressed copy of a compressed file, since decompressing takes a fifth of an import's time."""
    if file.path.suffix not in COMPRESSED_SUFFIXES:
        yield file
        return
    with tempfile.NamedTemporaryFile(prefix="tunery-") as copy:
        try:
            with file.open() as original:
                shutil.copyfileobj(original, copy)
                copy.flush()
            readable = Source(Path(copy.name), file.name)
        except InputError:  # it is cut off, which its reader reports with the line, or the copy has no room
            readable = file
        yield readable


def _sqlite_parameters(file: Source, diagnostics: Diagnostics) -> Iterator[ParameterRecord]:
    for key, shape, params in read_sqlite_perf_db(file, diagnostics):
        yield ParameterRecord(shape, key, params)


def lone_rankings(file: Source, diagnostics: Diagnostics) -> Iterator[Ranking]:
    """Those of a find-db that is no node's, but may have been joined from nodes' files."""
    with _for_reading_twice(file) as text:
        repeated = repeated_keys(text)
        for key, conv, entries in read_find_db(text, diagnostics, with_repeats=True):
            perf_key = conv_perf_key(conv) if conv else None
            yield Ranking(conv, entries, None, key, perf_key, key in repeated)


def lone_parameters(file: Source, diagnostics: Diagnostics) -> Iterator[ParameterRecord]:
    """As `lone_rankings`, for a perf-db."""
    if is_sqlite(file):
        yield from _sqlite_parameters(file, diagnostics)
        return
    with _for_reading_twice(file) as text:
        repeated = repeated_keys(text)
        for key, shape, params in read_perf_db(text, diagnostics, with_repeats=True):
            yield ParameterRecord(shape, key, params, key in repeated)


class NodeReader:
    """Reads the databases of many nodes. They have much the same keys, so each key is parsed once."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._parse_find_key = cache(parse_find_key)
        self._parse_perf_key = cache(parse_perf_key)
        self._perf_key_of = cache(conv_perf_key)

    def rankings(self, file: Source) -> Iterator[Ranking]:
        records = read_find_db(file, self._diagnostics, with_repeats=True, parse_key=self._parse_find_key)
        for key, conv, entries in records:
            perf_key = self._perf_key_of(conv) if conv else None
            yield Ranking(conv, entries, None, key, perf_key)

    def parameters(self, file: Source) -> Iterator[ParameterRecord]:
        if is_sqlite(file):
            yield from _sqlite_parameters(file, self._diagnostics)
            return
        records = read_perf_db(file, self._diagnostics, with_repeats=True, parse_key=self._parse_perf_key)
        for key, shape, params in records:
            yield ParameterRecord(shape, key, params)
