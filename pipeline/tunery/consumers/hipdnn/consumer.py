"""hipDNN behind the consumer interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tunery.consumers import Collector, Consumer, Draft, PublishedFolder, Written
from tunery.consumers.hipdnn import collecting, writing
from tunery.consumers.hipdnn.graphs import GRAPH_NOTATION, GraphReader
from tunery.consumers.hipdnn.release_files import HipdnnFiles
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics


class HipdnnConsumer(Consumer):
    """hipDNN, which takes the engine for a graph from a table of override rules."""

    title = "hipDNN"
    notations = (GRAPH_NOTATION,)
    readers = (GraphReader(),)
    capture_field = collecting.CAPTURE_FIELD

    def write(self, draft: Draft) -> Written:
        return writing.write_table(draft)

    def open(self, folder: PublishedFolder) -> HipdnnFiles:
        return HipdnnFiles(folder)

    def collector(self, scratch: Path) -> Collector:
        return collecting.HipdnnCollector(scratch)

    def captured_problems(self, record: Mapping[str, Any], where: str, diagnostics: Diagnostics) -> Sequence[Problem]:
        return [collecting.problem_of_document(record[collecting.CAPTURE_FIELD], where, diagnostics)]

    def summary(self, report: Mapping[str, Any]) -> str:
        return f"{report['rules']} override rules, {report['weighted_loss']:.1%} behind each problem's best engine"
