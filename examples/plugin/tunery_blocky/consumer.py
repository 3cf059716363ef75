"""Writing Blocky's table into a release, and reading it back as Blocky would."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tunery import Problem
from tunery.consumers import (
    Consumer,
    Diagnostics,
    Draft,
    FileWinner,
    Pick,
    PublishedFolder,
    ReleaseFiles,
    Source,
    Written,
)
from tunery_blocky.log import BlockyCollector
from tunery_blocky.shapes import SHAPE_NOTATION, shape_of
from tunery_blocky.table import TABLE_NAME, TABLE_VARIABLE, TableReader, write_table


class BlockyFiles(ReleaseFiles):
    """The table of one folder of a release."""

    @cached_property
    def _picks(self) -> Mapping[str | None, Pick]:
        path = self.folder.path / TABLE_NAME
        diagnostics = Diagnostics(strict=True)
        winners = list(TableReader().winners(Source(path, str(path)), diagnostics))
        diagnostics.finish()
        return {winner.key: Pick(winner.solver, winner.params) for winner in winners}

    def look_up(self, problem: Problem) -> Pick | None:
        return self._picks.get(shape_of(problem))

    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        return {TABLE_VARIABLE: str(self.folder.path / TABLE_NAME)}


class BlockyConsumer(Consumer):
    """All that Tunery knows about Blocky's files."""

    title = "Blocky"
    notations = (SHAPE_NOTATION,)
    readers = (TableReader(),)

    def write(self, draft: Draft) -> Written:
        rows = []
        listed = []
        for race in draft.races:
            shape = shape_of(race.problem)
            if shape is None or not race.ranked:
                continue
            winner = race.ranked[0]
            rows.append(FileWinner(shape, winner.candidate.solver, winner.candidate.params))
            listed.append(winner)
        write_table(draft.path / TABLE_NAME, rows)
        return Written(listed, report={"rows": len(rows)})

    def open(self, folder: PublishedFolder) -> BlockyFiles:
        return BlockyFiles(folder)

    def collector(self, scratch: Path) -> BlockyCollector:
        return BlockyCollector()

    def summary(self, report: Mapping[str, Any]) -> str:
        return f"{report['rows']} rows in {TABLE_NAME}"
