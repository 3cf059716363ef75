"""Triton behind the consumer interface."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunery.consumers import Collector, Consumer, Draft, PublishedFolder, Written
from tunery.consumers.triton.collecting import TritonCollector
from tunery.consumers.triton.release_files import CacheFiles
from tunery.consumers.triton.writing import ENTRY_KEY, write_cache
from tunery.errors import some_of


class TritonConsumer(Consumer):
    """`triton.autotune`, which benchmarks nothing for a tuning key that its cache on disk has."""

    title = "Triton"
    notations = (ENTRY_KEY,)

    def write(self, draft: Draft) -> Written:
        return write_cache(draft)

    def open(self, folder: PublishedFolder) -> CacheFiles:
        return CacheFiles(folder)

    def collector(self, scratch: Path) -> Collector:
        return TritonCollector(scratch)

    def summary(self, report: Mapping[str, Any]) -> str:
        kernels = defaultdict(list)
        for entry in report["entries"]:
            kernels[entry.get("why_not")].append(entry["kernel"])
        written = f"{len(kernels.pop(None, []))} entries of Triton's cache"
        lacking = [f"none for {some_of(sorted(set(names)))}: {why_not}" for why_not, names in kernels.items()]
        return "; ".join([written, *lacking])
