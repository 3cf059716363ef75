"""All readers of files, and finding the one that knows a given file."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from tunery.consumers import Reader
from tunery.consumers.registry import installed_consumers
from tunery.errors import InputError, one_of
from tunery.inputs.captures import CaptureReader
from tunery.inputs.datasets import DatasetReader
from tunery.inputs.models.readers import ExportedProgramReader, OnnxReader
from tunery.inputs.problem_files import ProblemFileReader
from tunery.support.files import Source
from tunery.support.plugins import PluginGroup, passed_over_if_broken

ENTRY_POINT_GROUP = "tunery.inputs"


class KnownReader(NamedTuple):
    """A reader, and whose it is."""

    reader: Reader
    consumer: str | None
    """None for a kind of file that is no consumer's."""


@cache
def known_readers() -> Sequence[KnownReader]:
    """In the order in which they are asked."""
    plugins = PluginGroup[Reader](ENTRY_POINT_GROUP, Reader).one_of_each()
    readers = [
        CaptureReader(),
        ProblemFileReader(),
        *plugins.values(),
        OnnxReader(),
        ExportedProgramReader(),
        DatasetReader(),
    ]
    known = [KnownReader(reader, None) for reader in readers]
    for name, consumer in installed_consumers().items():
        known += [KnownReader(reader, name) for reader in consumer.readers]
    return known


def name_of(reader: Reader) -> str:
    """For a message that blames it."""
    return f"the reader {type(reader).__module__}.{type(reader).__name__}"


def _recognises(reader: Reader, file: Source, head: bytes) -> bool:
    """One broken reader must not keep the others from their files."""
    with passed_over_if_broken(name_of(reader)):
        return reader.recognises(file, head)
    return False


def reader_of_whole_file(file: Source) -> KnownReader | None:
    """The first reader that recognises the file, leaving out those of logs."""
    head = file.head()
    refusals = []
    for known in known_readers():
        try:
            if not known.reader.is_log and _recognises(known.reader, file, head):
                return known
        except InputError as refusal:
            refusals.append(refusal)  # it counts only if no other reader wants the file
    if refusals:
        raise refusals[0]
    return None


def readers_of(file: Source) -> list[Reader]:
    """None, one, or several for a log that holds the lines of several libraries."""
    known = reader_of_whole_file(file)
    if known:
        return [known.reader]
    head = file.head()
    return [reader for reader, _ in known_readers() if reader.is_log and _recognises(reader, file, head)]


def alternatives(readers: Iterable[Reader]) -> str:
    """Their titles for a message, as in `a capture, a graph or a log`."""
    return one_of([reader.title for reader in readers])
