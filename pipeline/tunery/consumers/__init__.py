"""Consumers: the libraries that read a release's files.

This package has their interface, and a folder for each of ours. A plug-in imports all that it needs from here.
"""

from tunery.consumers.collector import Captured, Collector, Lookup, StreamFilter
from tunery.consumers.draft import Draft, Imported, ImportedParameters, Preview, Race, Result, StoredKernel, Written
from tunery.consumers.interface import Consumer
from tunery.consumers.line_watcher import LineWatcher
from tunery.consumers.notation import Notation
from tunery.consumers.reader import Application, FileWinner, Reader
from tunery.consumers.release_files import Loading, Pick, PublishedFolder, PublishedPlan, ReleaseFiles
from tunery.consumers.result_sets import ImportedFile, ImportedTime, ParameterRecord, Ranking, ResultSet
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, write_lines

__all__ = [
    "Application",
    "Captured",
    "Collector",
    "Consumer",
    "Diagnostics",
    "Draft",
    "FileWinner",
    "Imported",
    "ImportedFile",
    "ImportedParameters",
    "ImportedTime",
    "LineWatcher",
    "Loading",
    "Lookup",
    "Notation",
    "ParameterRecord",
    "Pick",
    "Preview",
    "PublishedFolder",
    "PublishedPlan",
    "Race",
    "Ranking",
    "Reader",
    "ReleaseFiles",
    "Result",
    "ResultSet",
    "Source",
    "StoredKernel",
    "StreamFilter",
    "Written",
    "write_lines",
]
